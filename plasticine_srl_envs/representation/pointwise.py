"""Max-pools of a ReLU network over points that lie close together, in a fraction of the plain arithmetic.

Over a small patch of a cloud most units are always on or always off. Those that are off drop out,
and those that are on fold into the next layer's weights. Only the few that switch need a value at
each point, and nothing is approximated.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .arithmetic import linear

#: Winners are found among groups of this many points first, since `amax` is far faster than `argmax`.
_GROUP = 64
#: Widths are multiples of this, because oneDNN compiles a kernel for each shape.
_LANES = 16
#: With fewer points, folding costs more than it saves. Such a cloud is one patch.
_FOLD_FROM, _FOLD_BFLOAT16_FROM = 700, 3000
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def patches(cloud: Tensor, dtype: torch.dtype) -> Tensor:
    """Indices (patches, m) of slices across a cloud's widest axis. The last point repeats to fill them."""
    n = len(cloud)
    # Smaller patches switch fewer units, but each has its own weights to fold.
    folds = not cloud.is_cuda and n >= (_FOLD_BFLOAT16_FROM if dtype == torch.bfloat16 else _FOLD_FROM)
    most = round(n**0.5 / 12) if folds else 1
    size = -(-n // (most * _GROUP)) * _GROUP
    count = -(-n // size)
    order = cloud[:, cloud[:: 1 + n // 256].var(0, correction=0).argmax()].argsort()
    return order[torch.arange(count * size, device=cloud.device).clamp(max=n - 1)].view(count, size)


def _bits(values: Tensor) -> Tensor:
    """Integers with the floats' signs, and the order of the positive ones. They compare several times as fast."""
    return values.view(_INTEGERS[values.element_size()])


class Layer(NamedTuple):
    """A layer's values (m, d) over a patch, less those at its middle point, as `basis` (m, k) times `weight` (d, k)."""

    basis: Tensor
    weight: Tensor

    def then(self, weight: Tensor) -> "Layer":
        """The next layer, with no ReLU between."""
        return Layer(self.basis, linear(weight, self.weight.T))

    def through_relu(self, middle: Tensor, weight: Tensor, fold: bool) -> "Layer":
        """The next layer, whose weights are `weight`. `middle` (d,) is this one's values at the middle point."""
        middle = middle.to(self.basis.dtype)
        if not fold:  # relu(middle + offset) - relu(middle), without the sum that would round the offset.
            offsets = linear(self.basis, self.weight, middle.clamp(max=0)).clamp_(min=-middle.relu())
            return Layer(offsets.to(weight.dtype), weight)
        values = linear(self.basis, self.weight, middle)
        some_on, some_off = _bits(values).amax(0) > 0, _bits(values).amin(0) < 0
        switching = (some_on & some_off).nonzero()[:, 0]
        own = values.gather(1, switching.expand(len(values), -1)).relu_()
        folded = linear(weight, (self.weight * ~some_off[:, None]).T.to(weight.dtype))
        spare = -(folded.shape[1] + len(switching)) % _LANES
        bases = [self.basis.to(weight.dtype), (own - own[len(own) // 2]).to(weight.dtype)]
        weights = [folded, weight.gather(1, switching.expand(len(weight), -1))]
        return Layer(*(torch.cat([*parts, weight.new_zeros(len(parts[0]), spare)], 1) for parts in (bases, weights)))

    def peaks(self, track: bool) -> tuple[Tensor, Tensor | None]:
        """Each unit's greatest value (d,), which the middle point's zero keeps from being negative, and whose it is."""
        bits = _bits(linear(self.basis, self.weight))
        if not track:
            return bits.amax(0).view(self.basis.dtype), None
        groups = bits.unflatten(0, (-1, _GROUP))
        greatest, group = groups.amax(1).max(0)
        within = groups.gather(0, group.expand(1, _GROUP, -1))[0].max(0).indices
        return greatest.view(self.basis.dtype), group * _GROUP + within


def pool(layers: list[Layer], middles: Tensor, indices: Tensor, track: bool) -> tuple[Tensor, Tensor]:
    """The maximum (d,) over all `patches`, whose values at their middle points are `middles`, and if tracked the
    indices of the points that gave it."""
    peaks, winners = zip(*(layer.peaks(track) for layer in layers), strict=True)
    values, patch = (middles + torch.stack(peaks)).max(0)
    return values, indices[patch, torch.stack(winners).gather(0, patch[None])[0]] if track else patch
