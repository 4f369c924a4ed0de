"""The point-cloud encoder and decoder (PCN, Yuan et al. 2018), and small networks beside them."""

import itertools
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional

from ..support.isolation import own_settings
from .arithmetic import linear, working_type
from .pointwise import Layer, patches, pool
from .regression import ROWS, regress, standardized, take_unstandardized

LATENT_SIZE = 1024
#: Of `PointDecoder.fit`.
_COMPONENTS, _FIT_EPOCHS = 128, 24


def mlp(*widths: int) -> nn.Sequential:
    layers = [module for pair in itertools.pairwise(widths) for module in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def head(inputs: int, outputs: int) -> nn.Sequential:
    """The three-layer network of width 256 that methods put on a latent."""
    return mlp(inputs, 256, 256, outputs)


class PointEncoder(nn.Module):
    """Per point 3→128→256, max-pool, append the pooled vector, 512→512→1024, max-pool: (batch, n, 3) -> (batch, 1024).

    Only the few points that win a max-pool have a gradient. So a scan without gradients gives the
    latent and the winners, and the graph is built on the winners alone, which is exact.

    Args:
        bfloat16: scan in bfloat16 where the processor has it. The first layer stays in float32.
    """

    def __init__(self, latent_size: int = LATENT_SIZE, bfloat16: bool = True) -> None:
        super().__init__()
        self.latent_size, self.use_bfloat16 = latent_size, bfloat16
        self.lift, self.local = nn.Linear(3, 128), nn.Linear(128, 256)
        self.mix, self.out = nn.Linear(512, 512), nn.Linear(512, latent_size)

    def forward(self, points: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # The scan's shapes depend on the points.
            local = self.local(self.lift(points).relu())
            return self.out(self.mix(torch.cat([local, local.amax(1, True).expand_as(local)], -1)).relu()).amax(1)
        if _has_tangent(points, self):  # The scan would lose it.
            raise NotImplementedError("The PCN encoder has no forward-mode derivative; use reverse mode.")
        track = torch.is_grad_enabled() and any(t.requires_grad for t in (points, *self.parameters()))
        with own_settings(device=points.device):
            with torch.no_grad():
                latent, first, second = self._scan(points, track)
            if not track:
                return latent
            return _LastLayer.apply(latent, *self._on_winners(points, first, second), self.out.weight, self.out.bias)

    def _scan(self, clouds: Tensor, track: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The latents and, if tracked, each pool's winners. A cloud at a time, so that a batch changes no bit."""
        dtype, results = working_type(clouds, self.use_bfloat16), []
        mix_own, mix_pooled = self.mix.weight.split(256, 1)
        local, mix, out = (weight.to(dtype).contiguous() for weight in (self.local.weight, mix_own, self.out.weight))
        for cloud in clouds:
            indices = patches(cloud, dtype)
            points, fold = cloud[indices], len(indices) > 1
            middles = points[:, points.shape[1] // 2]
            lifted = self.lift(middles)
            layers = [
                Layer(offsets, self.lift.weight).through_relu(middle, local, fold)
                for offsets, middle in zip(points - middles[:, None], lifted, strict=True)
            ]
            features = self.local(lifted.relu())
            pooled, first = pool(layers, features, indices, track)
            mixed = functional.linear(features, mix_own, functional.linear(pooled, mix_pooled, self.mix.bias))
            layers = [layer.then(mix).through_relu(row, out, fold) for layer, row in zip(layers, mixed, strict=True)]
            latent, second = pool(layers, self.out(mixed.relu()), indices, track)
            results.append((latent, first, second))
        latents, firsts, seconds = map(torch.stack, zip(*results, strict=True))
        return latents, firsts, seconds

    def _on_winners(self, points: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's inputs (winners, 512) again, and the row (batch, latent) that gave each latent value."""
        batch, n, _ = points.shape
        starts = n * torch.arange(batch, device=points.device)[:, None]

        def hidden(winners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            distinct, which = (winners + starts).unique(return_inverse=True)
            return self.lift(points.flatten(0, 1).index_select(0, distinct)).relu(), distinct // n, which

        lifted, _, which = hidden(first)
        pooled = self.local(lifted).gather(0, which)
        context = functional.linear(pooled, self.mix.weight[:, 256:], self.mix.bias)
        lifted, cloud, which = hidden(second)
        mixed = functional.linear(self.local(lifted), self.mix.weight[:, :256]) + context.index_select(0, cloud)
        return mixed.relu(), which


def _has_tangent(points: Tensor, module: nn.Module) -> bool:
    """Whether a forward-mode derivative by the points or the weights is being taken."""
    if forward_ad._current_level < 0:
        return False
    return any(forward_ad.unpack_dual(each).tangent is not None for each in (points, *module.parameters()))


class _LastLayer(torch.autograd.Function):
    """Gives latents that are known already the gradient of `(inputs[rows] * weight).sum(-1) + bias`.

    Both of its products are sparse, and as bags of embeddings they need no tensor of (batch, latent, 512).
    They are torch's own operations on the saved inputs, so a second derivative is right too.
    """

    @staticmethod
    def forward(ctx: Any, latents: Tensor, inputs: Tensor, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, rows, weight)
        return latents.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, rows, weight = ctx.saved_tensors
        bags, (ordered, order) = partial(functional.embedding_bag, mode="sum"), rows.flatten().sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(len(inputs), device=rows.device))
        to_inputs = bags(order % len(weight), weight, starts, per_sample_weights=gradient.flatten()[order])
        to_weight = bags(rows.T, inputs, per_sample_weights=gradient.T) if ctx.needs_input_grad[3] else None
        return None, to_inputs, None, to_weight, gradient.sum(0)


class PointDecoder(nn.Module):
    """1024→1024→1024→3N gives N points; 1027→512→512→3 on (point, latent) adds a residual to each.

    Args:
        template: the cloud (N, 3) that the untrained decoder gives, roughly.
    """

    def __init__(self, latent_size: int, template: Tensor, bfloat16: bool = True) -> None:
        super().__init__()
        self.use_bfloat16 = bfloat16
        self.trunk = nn.Sequential(*mlp(latent_size, 1024, 1024), nn.ReLU())
        self.coarse = nn.Linear(1024, template.numel())
        self.from_point, self.from_latent = nn.Linear(3, 512, bias=False), nn.Linear(latent_size, 512)
        self.hidden, self.residual = nn.Linear(512, 512), nn.Linear(512, 3)
        with torch.no_grad():
            self.coarse.bias.copy_(template.flatten())
            for small in (self.coarse.weight, self.residual.weight, self.residual.bias):
                small.mul_(0.01)

    def fit(self, latents: Tensor, clouds: Tensor) -> None:
        """Regress the coarse points on latents (m, latent), each on the particle of its own index in clouds (m, N, 3).

        The Chamfer distance pulls a point toward whichever particle is nearest, so it seldom finds
        out where the task's own particles go. This does, in seconds, as it works on the clouds'
        principal components.
        """
        inputs = standardized(latents)
        middle = clouds.flatten(1).mean(0)
        offsets = clouds.flatten(1) - middle
        basis = torch.svd_lowrank(offsets, min(_COMPONENTS, *offsets.shape))[2]
        codes = offsets @ basis
        unit = codes.norm(dim=1).mean() + 1e-12
        last = nn.Linear(1024, basis.shape[1]).to(latents)
        network, updates = nn.Sequential(self.trunk, last), _FIT_EPOCHS * len(inputs) // ROWS + 1

        def error(rows: Tensor) -> Tensor:
            with torch.autocast(inputs.device.type, torch.bfloat16, working_type(inputs, True) != inputs.dtype):
                return (network(inputs[rows]) - codes[rows] / unit).norm(dim=1).mean()

        regress(network, error, len(inputs), updates)
        with torch.no_grad():
            take_unstandardized(self.trunk[0], latents)
            self.coarse.weight.copy_(unit * basis @ last.weight)
            self.coarse.bias.copy_(unit * basis @ last.bias + middle)

    def forward(self, latents: Tensor, n_points: int | None = None) -> Tensor:
        """(batch, latent) -> (batch, N, 3)."""
        if n_points not in (None, own := self.coarse.out_features // 3):
            raise ValueError(f"PCN's decoder gives the {own:,} points that it was trained on; leave n_points out.")
        coarse = self.coarse(self.trunk(latents)).unflatten(1, (-1, 3))
        dtype = working_type(latents, self.use_bfloat16)
        weights = (self.from_point.weight, self.hidden.weight, self.hidden.bias, self.residual.weight)
        lift, hidden, hidden_bias, out = (weight.to(dtype) for weight in weights)
        residuals = [  # The latent's half of the first layer is the same for every point, so it is a bias.
            functional.linear(linear(functional.linear(points, lift, context).relu_(), hidden, hidden_bias).relu(), out)
            for points, context in zip(coarse.to(dtype), self.from_latent(latents).to(dtype), strict=True)
        ]
        return coarse + torch.stack(residuals) + self.residual.bias


class ImageEncoder(nn.Module):
    """Five strided convolutions and a linear layer: depth images (batch, cameras, height, width) -> (batch, 1024)."""

    def __init__(self, cameras: int, height: int, width: int, latent_size: int = LATENT_SIZE) -> None:
        super().__init__()
        widths = itertools.pairwise((cameras, 16, 32, 64, 64, 64))
        self.features = nn.Sequential(*(m for pair in widths for m in (nn.Conv2d(*pair, 3, 2, 1), nn.ReLU())))
        self.out = nn.Linear(64 * -(-height // 32) * -(-width // 32), latent_size)
        for weight in (parameter for parameter in self.features.parameters() if parameter.ndim > 1):
            nn.init.kaiming_normal_(weight)  # With torch's default the image fades away over five layers.

    def forward(self, images: Tensor) -> Tensor:
        return self.out(self.features(images).flatten(1))


class TrackedEncoder(nn.Sequential):
    """Points in a fixed order (batch, n_points, 3) -> (batch, 1024)."""

    def __init__(self, n_points: int, latent_size: int = LATENT_SIZE) -> None:
        super().__init__(nn.Flatten(), *mlp(3 * n_points, 512, 512, latent_size))
