"""What a linear map can read from a latent: on clean clouds, and on the views of worse sensors."""

from collections import defaultdict
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ...agents.rollout import Rollout
from ...sensors import CameraPoints, flaws, views
from ...tasks.state import EpisodeState
from ...tasks.task import Task
from . import directions
from .subject import Subject, Wrap

#: Each is an error, by its title.
READOUTS = {"keypoints": "Keypoints", "progress": "Progress", "move": "Next move"}
VIEWS = {"camera": "One camera", "noise": "Noise of 0.01", "outliers": "5% outliers", "sparse": "1/8 of the points"}
#: Of each episode.
_FRAMES = 4
#: The last third of the episodes is held out.
_FITTED = 2 / 3
_PENALTIES = torch.logspace(-7, 1, 17, dtype=torch.float64, device="cpu")


class Readouts:
    def __init__(self, wrap: Wrap, env: gym.Env, task: Task) -> None:
        self.subject, self._task = Subject(wrap, env), task
        scene = task.scene
        self._camera = CameraPoints(
            cameras=views(scene.camera, 1, 64), volume=scene.volume, n_points=task.n_particles, redraw=True
        )
        self._columns: dict[str, list[Tensor]] = defaultdict(list)

    def _views(self, state: EpisodeState, rng: np.random.Generator) -> dict[str, Tensor]:
        """All have the env's number of points, so a sparse cloud's are repeated."""
        points, n = state.points, self._task.n_particles
        self._camera.seed(int(rng.integers(2**31)))
        return {
            "keypoints": points,
            "camera": self._camera.observe(points, self._task.simulator.tools, state.tools),
            "noise": flaws.disturbed(points, 0.01, 0, rng),
            "outliers": flaws.disturbed(points, 0, 0.05, rng),
            "sparse": flaws.thinned(points, n // 8, rng).repeat(1, 8, 1),
        }

    def add(self, rollout: Rollout, rng: np.random.Generator) -> None:
        """Encode a few frames of each of a batch of episodes."""
        frames, task = [], self._task
        self.subject.seed(rng)
        for step in ((np.arange(_FRAMES) + rng.random()) * len(rollout.actions) / _FRAMES).astype(int):
            state, after = rollout.states[step : step + 2]
            frame = {
                "true": state.keypoints.flatten(1),
                "progress": torch.from_numpy(task.info(state)["progress"])[:, None],
                "move": (after.keypoints - state.keypoints).flatten(1),
                "action": rollout.actions[step],
            }
            for name, points in self._views(state, rng).items():
                frame[name], frame["goal"] = self.subject(task.observe(state) | {"points": points}, state)
            frames.append(frame)
        for name in frames[0]:
            self._columns[name].append(torch.stack([frame[name] for frame in frames], 1).flatten(0, 1))

    def errors(self) -> dict[str, np.ndarray]:
        """For each of `READOUTS` and `VIEWS`, the mean error on each held-out episode."""
        columns = {name: torch.cat(parts) for name, parts in self._columns.items()}
        fitted = _FRAMES * round(_FITTED * len(columns["true"]) / _FRAMES)

        def error(inputs: Tensor, target: str) -> np.ndarray:
            outputs = columns[target].double()
            misses = ridge(inputs[:fitted], outputs[:fitted])(inputs[fitted:]) - outputs[fitted:]
            distances = misses.unflatten(1, (-1, min(3, misses.shape[1]))).norm(dim=-1)
            return distances.unflatten(0, (-1, _FRAMES)).mean((1, 2)).numpy()

        latent, action = columns["keypoints"], columns["action"]
        of_now, of_goal = directions.for_both(latent[:fitted], columns["goal"][:fitted])
        now, goal = of_now(latent), of_goal(columns["goal"])
        # Neither is linear in the latent: progress is a distance, and an action's effect depends on the shape.
        products = (now[:, :, None] * action[:, None]).flatten(1)
        return {name: error(columns[name], "true") for name in ("keypoints", *VIEWS)} | {
            "progress": error(torch.cat([now, goal, (now - goal).abs(), (now - goal) ** 2], 1), "progress"),
            "move": error(torch.cat([now, action, products], 1), "move"),
        }


def ridge(inputs: Tensor, outputs: Tensor) -> Callable[[Tensor], Tensor]:
    """The regression on standardised inputs, with the penalty that does best on episodes left out of it."""

    def fits(inputs: Tensor, outputs: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        standard, mean = directions.Standard(inputs), outputs.mean(0)
        variances, axes = directions.principal(centred := standard(inputs))
        moments = (centred @ axes).T @ (outputs - mean) / len(inputs)
        return lambda new, penalty: mean + standard(new) @ (axes @ (moments / (variances + penalty)[:, None]))

    first = _FRAMES * (3 * len(inputs) // (4 * _FRAMES))
    trial, whole = fits(inputs[:first], outputs[:first]), fits(inputs, outputs)
    best = min(_PENALTIES, key=lambda penalty: (trial(inputs[first:], penalty) - outputs[first:]).square().sum().item())
    return lambda new: whole(new, best)
