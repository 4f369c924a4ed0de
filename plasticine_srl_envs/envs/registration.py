"""The Gymnasium ids."""

import gymnasium as gym

from ..tasks.names import EPISODE_STEPS, TASKS


def register_envs() -> None:
    """`PlasticineRope-v0` and so on, and `Plasticine-v0`, which takes any `task=`: a name or a file."""
    for name in ("", *TASKS):
        gym.register(
            f"Plasticine{name}-v0",
            entry_point="plasticine_srl_envs.envs.single:PlasticineEnv",
            vector_entry_point="plasticine_srl_envs.envs.vector:PlasticineVectorEnv",
            max_episode_steps=EPISODE_STEPS,
            kwargs={"task": name} if name else {},
        )
