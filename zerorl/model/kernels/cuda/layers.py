"""What a layer does between its matrix multiplications, and the rounding of its weights. All is in float32."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def add_and_normalize(
    stream: Tensor, change: Tensor | None, weight: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    out, width = torch.empty_like(stream, dtype=dtype), stream.shape[-1]
    grid = (stream.numel() // width,)
    _add_and_normalize[grid](stream, change, weight, out, eps, width, triton.next_power_of_2(width))
    return stream, out


@triton.jit
def _add_and_normalize(stream, change, weight, out, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    place, inside = tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH
    x = tl.load(stream + place, inside, 0.0)
    if change is not None:
        x += tl.load(change + place, inside, 0.0).to(tl.float32)
        tl.store(stream + place, x, inside)
    scale = tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
    tl.store(out + place, x * scale * tl.load(weight + column, inside).to(tl.float32), inside)


def rotate(qk: Tensor, cos: Tensor, sin: Tensor, norms: Tensor | None, eps: float) -> Tensor:
    out, (heads, width) = qk.new_empty(qk.shape), qk.shape[2:]
    tokens = qk.flatten(0, 1)
    blocks = triton.next_power_of_2(heads), triton.next_power_of_2(width)
    _rotate[(len(tokens),)](tokens, cos, sin, norms, out, tokens.stride(0), eps, heads, width, *blocks)
    return out


@triton.jit
def _rotate(
    qk, cos, sin, norms, out, token_stride, eps,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token, head, column = tl.program_id(0).to(tl.int64), tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    own, partner = head * WIDTH + column, head * WIDTH + (column + WIDTH // 2) % WIDTH
    inside = (head < HEADS) & (column < WIDTH)
    x = tl.load(qk + token * token_stride + own, inside, 0.0).to(tl.float32)
    rolled = tl.load(qk + token * token_stride + partner, inside, 0.0).to(tl.float32)
    if norms is not None:
        scale = tl.rsqrt(tl.sum(x * x, 1) / WIDTH + eps)[:, None]
        x *= scale * tl.load(norms + own, inside)
        rolled *= scale * tl.load(norms + partner, inside)
    x *= tl.load(cos + token * WIDTH + column, column < WIDTH).to(tl.float32)
    x += rolled * tl.load(sin + token * WIDTH + column, column < WIDTH).to(tl.float32)
    tl.store(out + token * HEADS * WIDTH + own, x, inside)


def swiglu(gate_up: Tensor) -> Tensor:
    width, block = gate_up.shape[-1] // 2, 1024
    out = gate_up.new_empty(*gate_up.shape[:-1], width)
    _swiglu[out.numel() // width, triton.cdiv(width, block)](gate_up, out, width, block)
    return out


@triton.jit
def _swiglu(gate_up, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    token, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_up + 2 * token * WIDTH + column, column < WIDTH).to(tl.float32)
    up = tl.load(gate_up + (2 * token + 1) * WIDTH + column, column < WIDTH).to(tl.float32)
    tl.store(out + token * WIDTH + column, gate * tl.sigmoid(gate) * up, column < WIDTH)


def round_bits(bits: Tensor, thresholds: Tensor) -> Tensor:
    out, block = torch.empty_like(bits, dtype=torch.int16), 2048
    _round_bits[(triton.cdiv(len(bits), block),)](bits, thresholds, out, len(bits), len(thresholds), block)
    return out


@triton.jit
def _round_bits(bits, thresholds, out, count, PERIOD: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * BLOCK
    place = start + tl.arange(0, BLOCK)
    threshold = tl.load(thresholds + ((start % PERIOD).to(tl.int32) + tl.arange(0, BLOCK)) % PERIOD)
    tl.store(out + place, (tl.load(bits + place, place < count) + threshold) >> 16, place < count)
