"""Configurations for RL Baselines3 Zoo. Its `--conf-file` takes the module `td3`, `sac` or `ppo` of this package."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from ..agents import algorithms
from ..agents.algorithms import TUNINGS, Algorithm, TD3Settings
from ..representation import shipped
from ..tasks.names import RANDOM_TASKS, TASKS
from ..tasks.task import Task
from ..wrappers.vec import VecRewardChange


class LearnFromRewardChange(BaseCallback):
    """Wraps the training env alone. The Zoo's `enjoy` sums the outermost rewards, and should report the env's."""

    def _on_training_start(self) -> None:
        self.model.env = VecRewardChange(self.training_env)

    def _on_step(self) -> bool:
        return True


def configuration(algorithm: Algorithm) -> dict[str, dict[str, Any]]:
    """By the id of each task. It is seen through DiffSRL if that ships for it, and otherwise downsampled."""
    return {f"Plasticine{name}-v0": _of_task(algorithm, Task(name)) for name in (*TASKS, *RANDOM_TASKS)}


def _of_task(algorithm: Algorithm, task: Task) -> dict[str, Any]:
    settings = TD3Settings.suited({"algorithm": algorithm}, task.varies, 1)
    keywords = algorithms.keywords(settings, task.varies, 1, task.episode_steps, task.action_size)
    steps = TUNINGS[algorithm, task.varies].episodes * task.episode_steps
    if not isinstance(policy := keywords["policy"], str):
        keywords["policy"] = f"{policy.__module__}.{policy.__name__}"
    if "buffer_size" in keywords:
        keywords["buffer_size"] = 2 * steps
    wrapper = "DiffSRL" if shipped.path(task.file.name, "diffsrl").exists() else "Downsample"
    return keywords | {
        "n_timesteps": steps,
        "env_wrapper": f"plasticine_srl_envs.wrappers.{wrapper}Observation",
        "vec_env_wrapper": "plasticine_srl_envs.agents.posing.with_clock_and_scale",
        "callback": f"{__name__}.{LearnFromRewardChange.__name__}",
    }
