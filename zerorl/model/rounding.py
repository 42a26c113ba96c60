"""Round trained weights to 16 bits without losing what they have learned.

A pretrained weight is exactly a bfloat16 number, and RL moves it by far less than the gap to the next one. Rounding to
the nearest, as autocast does, gives the pretrained weight back, so the policy hardly changes until late in a run. Here
each weight has a fixed random threshold instead. One that has moved by a tenth of the gap is rounded to the next number
with a chance of a tenth, so a product, which sums hundreds of weights, sees the whole update.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zerorl.model.kernels import has_kernel

PERIOD = 131_071  # The thresholds repeat after this many weights. It is prime, so that rows do not share theirs.


def rounded(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """The same weight always gives the same result, so sampling and training compute with the same model.

    The gradient passes straight through.
    """
    if weight.dtype != torch.float32 or dtype == torch.float32:
        return weight.to(dtype)
    return _Rounded.apply(weight, dtype)


@has_kernel("layers")
def round_bits(bits: Tensor, thresholds: Tensor) -> Tensor:
    """A bfloat16 number is the upper half of a float32's bits. A threshold added to the lower may carry into it."""
    out = torch.empty_like(bits, dtype=torch.int16)
    for target, raised in _raised(out, bits, thresholds):
        target.copy_(raised.bitwise_right_shift_(16))
    return out


def _to_half(bits: Tensor, thresholds: Tensor) -> Tensor:
    """float16 lacks the lowest 13 bits of a float32's fraction. Once those are 0, the conversion is exact."""
    out = torch.empty_like(bits, dtype=torch.float16)
    for target, raised in _raised(out, bits, thresholds[: len(bits)] >> 3):
        target.copy_(raised.bitwise_and_(-(2**13)).view(torch.float32))
    return out


def _raised(out: Tensor, bits: Tensor, thresholds: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Piece by piece, the place in `out` and the bits plus their thresholds. Large pieces save launches."""
    thresholds = thresholds.repeat(min(64, -(-len(bits) // len(thresholds))))
    for piece, target in zip(bits.split(len(thresholds)), out.split(len(thresholds)), strict=True):
        yield target, piece + thresholds[: len(piece)]


class RoundingLinear(nn.Linear):
    """Under autocast, its weight is `rounded`."""

    def forward(self, input: Tensor) -> Tensor:
        kind = input.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else self.weight.dtype
        return functional.linear(input, rounded(self.weight, dtype), self.bias)


def use_rounding_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = RoundingLinear


class _Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, dtype: torch.dtype) -> Tensor:
        bits = weight.detach().reshape(-1).view(torch.int32)
        round_to = round_bits if dtype == torch.bfloat16 else _to_half
        return round_to(bits, _thresholds(weight.device)).view(dtype).view(weight.shape)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


@cache
def _thresholds(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        drawn = torch.randint(2**16, (PERIOD,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
        return drawn.to(device)
