"""Scenes, targets and rewards. `task.Task` is the functional core under every env, agent and trainer."""
