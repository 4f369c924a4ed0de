"""The benchmark's tasks."""

TASKS = ("Rope", "Chopsticks", "Move", "TripleMove", "Torus", "Writer", "Pinch", "RollingPin", "Table", "Assembly")
EPISODE_STEPS = 50
