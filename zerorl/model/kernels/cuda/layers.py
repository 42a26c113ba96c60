"""What a layer does between its matrix multiplications, with the gradients, and the rounding of its weights.

All arithmetic is in float32. A training pass launches thousands of these, so the host's part is kept short.
"""

from functools import cache
from math import ceil
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

CHUNK = 16
"""A weight's gradient is summed over this many tokens by one program, and then over the chunks."""


def add_and_normalize(
    stream: Tensor, change: Tensor | None, weight: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return _AddAndNormalize.apply(stream, change, weight, eps, dtype)


@cache
def _holding(width: int, heads: int | None = None) -> dict[str, int]:
    """The sizes for a program that holds a token's whole row, or all its heads, in its registers."""
    sizes = {"WIDTH": width, "BLOCK": triton.next_power_of_2(width)}
    sizes |= {"HEADS": heads, "HEAD_BLOCK": triton.next_power_of_2(heads)} if heads else {}
    return sizes | {"num_warps": min(16, max(4, sizes["BLOCK"] * sizes.get("HEAD_BLOCK", 1) // 256))}


class _AddAndNormalize(Function):
    @staticmethod
    def forward(
        context: Any, stream: Tensor, change: Tensor | None, weight: Tensor, eps: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        summed, out, width = torch.empty_like(stream), torch.empty_like(stream, dtype=dtype), weight.numel()
        _add_and_normalize[(stream.numel() // width,)](stream, change, weight, summed, out, eps, **_holding(width))
        context.save_for_backward(summed, weight)
        context.eps, context.has_change = eps, change is not None
        return summed, out

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_summed: Tensor, of_out: Tensor) -> tuple[Tensor | None, ...]:
        summed, weight = context.saved_tensors
        tokens, width = summed.shape[:-1].numel(), weight.numel()
        of_stream, of_weight = torch.empty_like(summed), summed.new_empty(ceil(tokens / CHUNK), width)
        of_change = torch.empty_like(summed, dtype=of_out.dtype) if context.has_change else None
        _normalize_gradient[(of_weight.shape[0],)](
            summed, weight, of_summed.contiguous(), of_out.contiguous(), of_stream, of_change, of_weight,
            tokens, context.eps, CHUNK=CHUNK, **_holding(width),
        )  # fmt: skip
        return of_stream, of_change, of_weight.sum(0) if context.needs_input_grad[2] else None, None, None


@triton.jit
def _add_and_normalize(stream, change, weight, summed, out, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    place, inside = tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH
    x = tl.load(stream + place, inside, 0.0)
    if change is not None:
        x += tl.load(change + place, inside, 0.0).to(tl.float32)
    tl.store(summed + place, x, inside)
    scale = tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
    tl.store(out + place, x * scale * tl.load(weight + column, inside).to(tl.float32), inside)


@triton.jit(do_not_specialize=["tokens"])
def _normalize_gradient(
    summed, weight, of_summed, of_out, of_stream, of_change, of_weight, tokens, eps,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    chunk, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    weights, of_weights = tl.load(weight + column, column < WIDTH, 0.0).to(tl.float32), tl.zeros([BLOCK], tl.float32)
    for i in range(CHUNK):
        token = chunk * CHUNK + i
        place, inside = token * WIDTH + column, (column < WIDTH) & (token < tokens)
        x, upstream = tl.load(summed + place, inside, 0.0), tl.load(of_out + place, inside, 0.0).to(tl.float32)
        gradient = tl.load(of_summed + place, inside, 0.0)
        scale = tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
        x *= scale
        of_weights += upstream * x
        upstream *= weights
        gradient += scale * (upstream - x * tl.sum(upstream * x) / WIDTH)
        tl.store(of_stream + place, gradient, inside)
        if of_change is not None:
            tl.store(of_change + place, gradient, inside)
    tl.store(of_weight + chunk * WIDTH + column, of_weights, column < WIDTH)


def rotate(qk: Tensor, cos: Tensor, sin: Tensor, norms: Tensor | None, eps: float) -> Tensor:
    return _Rotate.apply(qk, cos, sin, norms, eps)


class _Rotate(Function):
    @staticmethod
    def forward(context: Any, qk: Tensor, cos: Tensor, sin: Tensor, norms: Tensor | None, eps: float) -> Tensor:
        out, by_token = qk.new_empty(qk.shape), qk.flatten(0, 1)
        tokens, heads, width = by_token.shape
        _rotate[(tokens,)](by_token, cos, sin, norms, out, by_token.stride(0), eps, **_holding(width, heads))
        context.save_for_backward(None if norms is None else by_token, cos, sin, norms)
        context.eps = eps
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        qk, cos, sin, norms = context.saved_tensors
        tokens, (heads, width) = of_out.shape[:2].numel(), of_out.shape[2:]
        chunks, of_qk = ceil(tokens / CHUNK), of_out.new_empty(of_out.shape)
        of_norms = None if norms is None else norms.new_empty(chunks, heads, width)
        _rotate_gradient[(chunks,)](
            qk, cos, sin, norms, of_out.contiguous(), of_qk, of_norms, 0 if qk is None else qk.stride(0), tokens,
            context.eps, CHUNK=CHUNK, **_holding(width, heads),
        )  # fmt: skip
        return of_qk, None, None, None if of_norms is None else of_norms.sum(0), None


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


@triton.jit(do_not_specialize=["tokens"])
def _rotate_gradient(
    qk, cos, sin, norms, of_out, of_qk, of_norms, token_stride, tokens, eps,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    chunk, head, column = tl.program_id(0).to(tl.int64), tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    opposite, exists = (column + WIDTH // 2) % WIDTH, (head < HEADS) & (column < WIDTH)
    own, partner, of_weights = head * WIDTH + column, head * WIDTH + opposite, tl.zeros([HEAD_BLOCK, BLOCK], tl.float32)
    for i in range(CHUNK):
        token = chunk * CHUNK + i
        inside, in_row = exists & (token < tokens), (column < WIDTH) & (token < tokens)
        gradient = tl.load(of_out + token * HEADS * WIDTH + own, inside, 0.0).to(tl.float32)
        rolled = tl.load(of_out + token * HEADS * WIDTH + partner, inside, 0.0).to(tl.float32)
        gradient *= tl.load(cos + token * WIDTH + column, in_row, 0.0).to(tl.float32)
        gradient += rolled * tl.load(sin + token * WIDTH + opposite, in_row, 0.0).to(tl.float32)
        if norms is not None:
            x = tl.load(qk + token * token_stride + own, inside, 0.0).to(tl.float32)
            scale = tl.rsqrt(tl.sum(x * x, 1) / WIDTH + eps)[:, None]
            x *= scale
            of_weights += gradient * x
            gradient *= tl.load(norms + own, exists, 0.0)
            gradient = scale * (gradient - x * tl.sum(gradient * x, 1)[:, None] / WIDTH)
        tl.store(of_qk + token * HEADS * WIDTH + own, gradient, inside)
    if norms is not None:
        tl.store(of_norms + chunk * HEADS * WIDTH + own, of_weights, exists)


def swiglu(gate_up: Tensor) -> Tensor:
    return _Swiglu.apply(gate_up)


class _Swiglu(Function):
    @staticmethod
    def forward(context: Any, gate_up: Tensor) -> Tensor:
        width, block = gate_up.shape[-1] // 2, 1024
        out = gate_up.new_empty(*gate_up.shape[:-1], width)
        _swiglu[out.numel() // width, ceil(width / block)](gate_up, out, width, block)
        context.save_for_backward(gate_up)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_out: Tensor) -> Tensor:
        (gate_up,), width, block = context.saved_tensors, of_out.shape[-1], 1024
        of_gate_up, grid = torch.empty_like(gate_up), (of_out.numel() // width, ceil(width / block))
        _swiglu_gradient[grid](gate_up, of_out.contiguous(), of_gate_up, width, block)
        return of_gate_up


@triton.jit
def _swiglu(gate_up, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    token, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_up + 2 * token * WIDTH + column, column < WIDTH).to(tl.float32)
    up = tl.load(gate_up + (2 * token + 1) * WIDTH + column, column < WIDTH).to(tl.float32)
    tl.store(out + token * WIDTH + column, gate * tl.sigmoid(gate) * up, column < WIDTH)


@triton.jit
def _swiglu_gradient(gate_up, of_out, of_gate_up, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    token, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    place, inside = 2 * token * WIDTH + column, column < WIDTH
    gate, up = tl.load(gate_up + place, inside).to(tl.float32), tl.load(gate_up + place + WIDTH, inside).to(tl.float32)
    upstream, sigmoid = tl.load(of_out + token * WIDTH + column, inside).to(tl.float32), tl.sigmoid(gate)
    tl.store(of_gate_up + place, upstream * up * sigmoid * (1 + gate * (1 - sigmoid)), inside)
    tl.store(of_gate_up + place + WIDTH, upstream * gate * sigmoid, inside)


def round_bits(bits: Tensor, thresholds: Tensor) -> Tensor:
    out, block = torch.empty_like(bits, dtype=torch.int16), 2048
    _round_bits[(ceil(bits.numel() / block),)](bits, thresholds, out, bits.numel(), thresholds.numel(), block)
    return out


@triton.jit
def _round_bits(bits, thresholds, out, count, PERIOD: tl.constexpr, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * BLOCK
    place = start + tl.arange(0, BLOCK)
    threshold = tl.load(thresholds + ((start % PERIOD).to(tl.int32) + tl.arange(0, BLOCK)) % PERIOD)
    tl.store(out + place, (tl.load(bits + place, place < count) + threshold) >> 16, place < count)
