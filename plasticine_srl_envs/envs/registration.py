"""The Gymnasium ids."""

import gymnasium as gym

from ..tasks.names import EPISODE_STEPS, RANDOM_TASKS, TASKS


def register_envs() -> None:
    """`PlasticineRope-v0` and so on, and `Plasticine-v0`, which takes any `task=`."""
    for name in ("", *TASKS, *RANDOM_TASKS):
        gym.register(
            f"Plasticine{name}-v0",
            entry_point="plasticine_srl_envs.envs.single:PlasticineEnv",
            vector_entry_point="plasticine_srl_envs.envs.vector:PlasticineVectorEnv",
            max_episode_steps=EPISODE_STEPS if name in TASKS else None,  # The others end when their task file says.
            disable_env_checker=True,  # After a first reset that Ctrl-C cuts short, its next step fails.
            kwargs={"task": name} if name else {},
        )
