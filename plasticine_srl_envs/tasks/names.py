"""The benchmark's tasks."""

#: PlasticineLab's, which always start alike.
TASKS = ("Rope", "Chopsticks", "Move", "TripleMove", "Torus", "Writer", "Pinch", "RollingPin", "Table", "Assembly")
#: Those whose start and goal are drawn for each episode.
RANDOM_TASKS = ("RandomRope", "RandomChopsticks", "RandomPush", "RandomShape")
#: Of an episode, unless a task file says otherwise.
EPISODE_STEPS = 50
TEST_EPISODES = 100


def same_task(one: str, other: str) -> bool:
    """By their identities. Files of version 1 have only the first half of a digest."""
    shorter, longer = sorted((one, other), key=len)
    name, _, digest = longer.rpartition("-")
    return shorter in (longer, f"{name}-{digest[:8]}")
