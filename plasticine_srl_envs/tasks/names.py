"""The benchmark's tasks."""

#: PlasticineLab's, which always start alike.
TASKS = ("Rope", "Chopsticks", "Move", "TripleMove", "Torus", "Writer", "Pinch", "RollingPin", "Table", "Assembly")
#: Those whose start and goal are drawn for each episode.
RANDOM_TASKS: tuple[str, ...] = ()
#: Of an episode, unless a task file says otherwise.
EPISODE_STEPS = 50
TEST_EPISODES = 100


def same_task(stored: str, identity: str) -> bool:
    """Whether a file's record of its task names this one. Version 1 recorded only the first half of a digest."""
    name, _, digest = identity.rpartition("-")
    return stored in (identity, f"{name}-{digest[:8]}")
