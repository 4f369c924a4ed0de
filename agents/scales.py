"""A centre and a scale for a policy's inputs, so that neither a latent's unit nor its width favours an encoder.

Each function gives two tensors (size,). A typical change of the latent comes out as long as `latent_gain`, and a
typical move of a tool as `tool_gain`.
"""

import numpy as np
import torch
from torch import Tensor

from .chain import Chain

_TYPICAL_MOVE = 0.1
_SAMPLED_STARTS = 32


def _of_tools(chain: Chain, gain: float) -> Tensor:
    """Whatever their units."""
    ends = np.outer([0, 1], np.ones(chain.task.tools_size))
    low, high = chain.task.units.tools_outward(ends, chain.task.simulator.tools)
    return torch.from_numpy(gain / _TYPICAL_MOVE / np.abs(high - low))


@torch.no_grad()
def by_moves(chain: Chain, seed: int, latent_gain: float, tool_gain: float) -> tuple[Tensor, Tensor]:
    """About the start, by how much the latent changes when the material is moved."""
    parts = chain.parts or {}
    shifts = torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3)[::2]]) * _TYPICAL_MOVE
    start = chain.task.reset(1, generator=[np.random.default_rng(seed)]).repeat(len(shifts))
    for wrapper in chain.wrappers:
        wrapper.seed_noise(seed)
    wave = 1 + 0.7 * (8 * start.points.sum(-1, keepdim=True)).sin()  # It bends too, for a latent of shape alone.
    seen = chain.observe(start.replace(points=(start.points + wave * shifts[:, None].to(wave)).clamp(0, 1)))
    change = (seen[1:] - seen[0]).norm(dim=1).mean()
    scale = torch.empty_like(seen[0]).fill_(latent_gain / change if change > 1e-6 else latent_gain)
    scale[parts["tools"]] = _of_tools(chain, tool_gain).to(scale)
    return seen[0].clone(), scale


@torch.no_grad()
def by_starts(chain: Chain, seed: int, latent_gain: float, tool_gain: float) -> tuple[Tensor, Tensor]:
    """From some drawn episodes. The latent and the goal's share one, so that they compare. The time's scale is zero."""
    parts = chain.parts or {}
    rng = np.random.default_rng([seed, 2**31])
    chain.seed_noise(rng)
    seen = chain.observe(chain.task.reset(_SAMPLED_STARTS, generator=rng))
    center, scale = seen.mean(0), torch.ones_like(seen[0])
    scale[parts["tools"]], scale[parts["time"]] = _of_tools(chain, tool_gain).to(scale), 0
    latents = [parts[name] for name in ("latent", "goal") if name in parts]
    for group in [latents] if len({part.stop - part.start for part in latents}) == 1 else zip(latents):
        pooled = torch.cat([seen[:, part] for part in group])
        spread = (pooled - pooled.mean(0)).square().sum(1).mean().sqrt()
        for part in group:
            center[part], scale[part] = pooled.mean(0), latent_gain / spread if spread > 1e-6 else 1
    return center, scale
