"""A batch of running episodes: all that the single env and the vector env have in common."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pydantic import ValidationError

from ..physics.simulator import State
from ..rendering.camera import Camera
from ..tasks.files import explain
from ..tasks.scene import check_keys
from ..tasks.task import Task

METADATA: dict[str, Any] = {"render_modes": ["rgb_array", "depth_array"], "render_fps": 15}
_LOSS_KEYS = ("loss", "density_loss", "sdf_loss", "contact_loss", "iou")
#: Chopsticks may open without limit, but would need 50,000 steps to get this far.
_WIDEST_GAP = 1000.0

Observations = dict[str, np.ndarray]


def observation_space(task: Task) -> spaces.Dict:
    bounds = [
        bound
        for tool in task.simulator.tools
        for bound in [(0, 1)] * 3 + [(-1, 1)] * 4 + [(0, _WIDEST_GAP)] * len(tool.joints)
    ]
    low, high = np.array(bounds, np.float32).T
    return spaces.Dict(points=spaces.Box(0, 1, (task.n_particles, 3), np.float32), tools=spaces.Box(low, high))


def action_space(task: Task) -> spaces.Box:
    return spaces.Box(-1, 1, (task.action_size,), np.float32)


def camera_for(own: Camera, camera: Camera | Mapping[str, Any] | None) -> Camera:
    """A camera as given, or the task's own with some changes."""
    try:
        return camera if isinstance(camera, Camera) else own.moved(**(camera or {}))
    except ValidationError as error:
        raise ValueError(f"camera: {explain(error)}") from None


class Episodes:
    """Nothing changes unless a call succeeds."""

    def __init__(self, task: Task, batch: int, render_mode: str | None) -> None:
        if render_mode not in (None, *METADATA["render_modes"]):
            raise ValueError(f"render_mode must be None, 'rgb_array' or 'depth_array', not {render_mode!r}.")
        self.task, self.batch, self._render_mode = task, batch, render_mode
        self._state: State | None = None
        self._start = self._now = np.zeros((len(_LOSS_KEYS), batch))

    @property
    def state(self) -> State:
        if self._state is None:
            raise ResetNeeded("Call reset() first.")
        return self._state

    def _losses(self, state: State) -> np.ndarray:
        return torch.stack(self.task.loss(state)).cpu().numpy()

    def reset(self, options: Mapping[str, Any] | None = None, mask: np.ndarray | None = None) -> None:
        """Start the episodes in `mask` again, or all of them."""
        options = check_keys(dict(options or {}), ["points", "tools", "reset_mask"])
        state = self.task.reset(self.batch, options.get("points"), options.get("tools")).detach()
        losses = self._losses(state)
        if mask is None or mask.all():
            self._state, self._start, self._now = state, losses, losses
        else:
            self._state = state.where(torch.as_tensor(mask, device=self.task.device), self.state)
            self._start, self._now = np.where(mask, losses, self._start), np.where(mask, losses, self._now)

    def step(self, actions: Any, running: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rewards, and which `running` episodes diverged. Those stay in their last sound state."""
        with torch.no_grad():
            state = self.task.step(self.state, actions)
            losses = self._losses(state)
        diverged = ~np.isfinite(losses[0] + losses[-1]) & running
        if diverged.any():
            warnings.warn("The simulation diverged, so the episode is truncated.", RuntimeWarning, stacklevel=3)
            state = self.state.where(torch.as_tensor(diverged, device=self.task.device), state)
            losses = np.where(diverged, self._now, losses)
        self._state, self._now = state, losses
        return self._start[0] - losses[0], diverged

    def observations(self) -> Observations:
        fields = {"points": self.state.points, "tools": self.state.tools}
        return {name: field.cpu().numpy().astype(np.float32) for name, field in fields.items()}

    def infos(self) -> dict[str, np.ndarray]:
        start, now = self._start[-1], self._now[-1]
        gained = np.minimum(np.maximum(now - start, 0) / np.maximum(self.task.target_iou - start, 1e-12), 1)
        return dict(zip(_LOSS_KEYS, self._now.copy(), strict=True)) | {"incremental_iou": gained}

    @functools.cached_property
    def _renderer(self) -> Any:
        from ..rendering.frames import Renderer  # Stable-Baselines3 asks for frames that it never draws.

        return Renderer(self.task.simulator, self.task.target.mass)

    def render(self, index: int, camera: Camera) -> np.ndarray | None:
        if self._render_mode is None:
            return None
        frame = self._renderer.draw(self.state.points[index], self.state.tools[index], camera)
        return frame.color if self._render_mode == "rgb_array" else frame.depth
