"""Products of matrices, by the fastest way that the processor has."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def working_type(like: Tensor, bfloat16: bool) -> torch.dtype:
    return torch.bfloat16 if bfloat16 and like.dtype == torch.float32 and has_bfloat16(like.device) else like.dtype


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` on rows (n, k). As a convolution, float32 runs on oneDNN, which can be twice as fast."""
    if x.dtype != torch.float32 or x.is_cuda or not torch.backends.mkldnn.is_available():
        return functional.linear(x, weight, bias)
    image, kernel = x[None, None].permute(0, 3, 1, 2), weight[..., None, None]
    # On one thread `conv2d` would not choose oneDNN.
    return torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)[0, :, 0].T


class BatchedBfloat16Linear(nn.Linear):
    """Multiplies a large batch in bfloat16 where the processor has it. Weights and results stay in float32."""

    def forward(self, x: Tensor) -> Tensor:
        dtype = working_type(x, len(x) >= 128)
        return functional.linear(x.to(dtype), self.weight.to(dtype), self.bias.to(dtype)).to(x.dtype)
