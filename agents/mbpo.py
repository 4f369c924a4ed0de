"""Policy learning by backpropagation through the simulator, the wrappers and their frozen encoders.

This is the DiffSRL paper's "model-based policy optimisation". It is not the algorithm of Janner et
al. (2019) that has the same name.
"""

import dataclasses
import os
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from plasticine_srl_envs.physics.simulator import State
from plasticine_srl_envs.pointcloud.arrays import as_tensor
from plasticine_srl_envs.representation.networks import LATENT_SIZE, head
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.wrappers import LatentObservation

from .base import Agent, step_counts
from .chain import Chain
from .rollout import GUIDE_SOFTNESS, descend, descent_settings, roll_out

LEARNING_RATE = 1.5e-3
_TYPICAL_MOVE = 0.1
# How much the policy's inputs change over a typical move of the material, of a tool, and from a knot to the next.
# Feedback starts weak because strong feedback gives wild gradients.
_LATENT_GAIN, _TOOL_GAIN, _CLOCK_GAIN = 0.1, 0.15, 20.0
#: The steps that remain are coded by interpolating between this many inputs. From one number alone a network
#: is slow to learn that an episode has phases, such as gripping and then lifting, and settles for one motion.
_KNOTS = 25


class Policy(nn.Module):
    """A 256-256 network on this observation, the one before, and the steps that remain."""

    center: Tensor
    scale: Tensor

    def __init__(self, observation_size: int, action_size: int, horizon: int) -> None:
        super().__init__()
        self.sizes = [observation_size, action_size, horizon]
        self.network = head(2 * observation_size + _KNOTS, action_size)
        self.register_buffer("center", torch.zeros(observation_size))
        self.register_buffer("scale", torch.ones(observation_size))

    def forward(self, now: Tensor, before: Tensor, steps: Tensor) -> Tensor:
        """(batch, observation) twice, and the steps taken (batch,) -> actions (batch, action)."""
        knot = (_KNOTS - 1) * (steps.to(now)[:, None] / self.sizes[2]).clamp(max=1)
        clock = _CLOCK_GAIN * (1 - (knot - torch.arange(_KNOTS).to(now)).abs()).relu()
        frames = [(frame - self.center) * self.scale for frame in (now, before)]
        return self.network(torch.cat([*frames, clock], -1)).tanh()

    @torch.no_grad()
    def start_as_if_of(self, observation_size: int) -> None:
        """Give the first layer the weights' size that it would have for another observation. Torch makes them larger
        the fewer its inputs are, so with a narrow latent the clock would swamp it, and updates would overshoot."""
        first: Any = self.network[0]
        for weights in first.parameters():
            weights *= (first.in_features / (first.in_features + 2 * (observation_size - self.sizes[0]))) ** 0.5

    @torch.no_grad()
    def start_still(self) -> None:
        """Make the first actions a tremor about zero. A tool at rest sits on kinks of contact and friction, and
        the least steady drift would give the gradient of one side alone, which can be a poor optimum's."""
        start = self.center.expand(self.sizes[2], -1)
        self.network[-1].bias -= self(start, start, torch.arange(len(start), device=start.device)).mean(0)


class MBPO(Agent):
    """Each episode's loss is backpropagated into the policy, which then takes one step of Adam.

    The env is one of ours under a `LatentObservation`, single or vectorised. MBPO follows our
    wrappers and `TimeLimit`, passes over wrappers that only record, and refuses any other.

    Example:
        >>> env = DownsampleObservation(gym.make("PlasticineRope-v0"))
        >>> model = MBPO(env, seed=0).learn(episodes=200)
        >>> action, state = model.predict(env.reset()[0])

    Args:
        learning_rate: at the start. It halves after `half_life` episodes, and goes on falling as 1 / episodes.
        guide: the contact loss that gradients follow. `returns` are always the env's own.
        guide_softness: the softness that gradients follow if the env's is 0. Episodes are always played at the env's.
        action_noise: on every env of a native vector env but the first, whose return is the one
            recorded. They all start alike, so without it their gradients would be the same.
        require_gradient: refuse an `encode` that gives none. Otherwise learn from the rest of the gradient.
    """

    kind = "mbpo"
    model: Policy

    def __init__(
        self,
        env: Any,
        seed: int | None = None,
        learning_rate: float = LEARNING_RATE,
        half_life: float = 50.0,
        guide: Literal["soft", "hard"] = "soft",
        guide_softness: float = GUIDE_SOFTNESS,
        action_noise: float = 0.1,
        require_gradient: bool = True,
    ) -> None:
        super().__init__(env, seed)
        self.settings = descent_settings(self.seed, learning_rate, half_life, guide, guide_softness) | {
            "action_noise": limits.number("action_noise", action_noise, positive=False),
            "require_gradient": require_gradient,
        }
        chain = self.chains[0]
        size = self._observation_size()
        self.chains = [_checked(each, require_gradient) for each in self.chains]
        with torch.random.fork_rng([]):
            torch.manual_seed(self.seed)
            self.model = Policy(size, chain.task.action_size, chain.horizon).to(chain.task.device, chain.task.dtype)
        self._set_input_scale(chain)
        self.model.start_as_if_of(LATENT_SIZE + chain.task.tools_size)
        self.model.start_still()
        self.optimizers = [torch.optim.Adam(self.model.parameters(), betas=(0.5, 0.9), fused=True)]

    @torch.no_grad()
    def _set_input_scale(self, chain: Chain) -> None:
        """Latents come in any width and unit. Scale them alike, by how much they change when the material is moved."""
        shifts = torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3)[::2]]) * _TYPICAL_MOVE
        start = chain.task.reset(len(shifts))
        for wrapper in chain.wrappers:
            wrapper.seed_noise(self.seed)
        wave = 1 + 0.7 * (8 * start.points.sum(-1, keepdim=True)).sin()  # It bends too, for a latent of shape alone.
        seen = chain.observe(start.replace(points=(start.points + wave * shifts[:, None].to(wave)).clamp(0, 1)))
        change = (seen[1:] - seen[0]).norm(dim=1).mean()
        self.model.center.copy_(seen[0])
        self.model.scale.fill_(_LATENT_GAIN / change if change > 1e-6 else _LATENT_GAIN)
        self.model.scale[-chain.task.tools_size :] = _TOOL_GAIN / _TYPICAL_MOVE

    def _episode(self) -> float:
        rng, envs = np.random.default_rng([self.seed, len(self.returns)]), sum(chain.batch for chain in self.chains)
        returns = []
        for chain in self.chains:
            for wrapper in chain.wrappers:
                wrapper.seed_noise(int(rng.integers(2**31)))
            rollout = roll_out(chain, self._actor(chain, rng), self.settings["guide"], self.settings["guide_softness"])
            if rollout.objective.requires_grad:
                (rollout.objective.sum() / envs).backward()
            returns.append(rollout.returns[0].item())
        descend(self.optimizers[0], self.settings, len(self.returns))
        return float(np.mean(returns))

    def _actor(self, chain: Chain, rng: np.random.Generator) -> Any:
        frames: list[Tensor] = []

        def act(step: int, state: State) -> Tensor:
            frames.append(chain.observe(state))
            action = self.model(frames[-1], frames[max(step - 1, 0)], frames[-1].new_full((chain.batch,), step))
            noise = rng.normal(0, self.settings["action_noise"], action.shape)
            noise[0] = 0
            return action + torch.from_numpy(noise).to(action)

        return act

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """Pass `state` back in at each step: it holds the step count and the previous frame."""
        observation, size = as_tensor("observation", observation).to(self.model.center), len(self.model.center)
        if observation.shape[-1:] != (size,) or observation.ndim > 2:
            raise ValueError(f"The policy takes observations of shape ({size},), not {tuple(observation.shape)}.")
        now = observation.reshape(-1, size)
        steps = step_counts(len(now), state, episode_start)
        taken = torch.as_tensor(steps, device=now.device)
        before = now if state is None else now.where(taken[:, None] == 0, torch.as_tensor(state[1]).to(now))
        with torch.no_grad():
            actions = self.model(now, before, taken).view(*observation.shape[:-1], -1)
        return actions.float().cpu().numpy(), (steps + 1, now.detach().cpu().numpy().copy())

    def _header(self) -> dict[str, Any]:
        return super()._header() | {"sizes": self.model.sizes}

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Any = None) -> "MBPO":
        """Refuses an env with another task or encoder. Without an env, the model can only `predict`."""
        saved = cls._read(path, env)
        if env is None:
            agent = cls.__new__(cls)
            agent.model, agent.returns, agent.chains = Policy(*saved["sizes"]), saved["returns"], []
            agent.model.load_state_dict(saved["model"], assign=True)
        else:
            agent = cls(env, **saved["settings"])
            agent.model.sizes = saved["sizes"]
            agent.resume(saved)
        return agent


def _checked(chain: Chain, require_gradient: bool) -> Chain:
    wrapper = chain.wrappers[-1]
    blind = isinstance(wrapper, LatentObservation) and not wrapper.has_gradient()
    if blind and require_gradient:
        raise ValueError(
            f"{type(wrapper).__name__}.encode gives no gradient, so MBPO cannot see how actions change the latent. "
            "Write it in torch without detach, numpy or no_grad, or pass require_gradient=False to go on without."
        )
    return dataclasses.replace(chain, blind=blind)
