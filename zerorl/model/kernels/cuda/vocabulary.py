"""Draw and score tokens in one pass over the logits, with no copy of them in float32.

Each block of a row's logits is summed up in three numbers, from which the normaliser and the entropy follow. A draw
then reads only the block that its random number falls in.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 2048


def draw_tokens(logits: Tensor, uniform: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
    rows, size = logits.shape
    summaries = _summarize(logits, temperature or 1.0)
    tokens, logp, entropy = (logits.new_empty(rows, dtype=dtype) for dtype in (torch.long, torch.float, torch.float))
    _draw[(rows,)](
        logits, summaries, uniform.contiguous(), tokens, logp, entropy, logits.stride(0), 1 / (temperature or 1.0),
        not temperature, size, BLOCK, summaries.shape[1], triton.next_power_of_2(summaries.shape[1]),
    )  # fmt: skip
    return tokens, logp, entropy


def score_tokens(
    hidden: Tensor,
    head: Callable[[Tensor], Tensor],
    sources: Tensor,
    targets: Tensor,
    size: int,
    temperature: float,
    entropy: bool,
) -> Tensor:
    """Sources that occur twice are computed twice, since finding them would make the host wait for the GPU."""
    return _Scores.apply(head(hidden.index_select(0, sources)), targets, size, temperature)[: 1 + entropy]


@triton.jit
def _scaled(logits, column, scale, SIZE: tl.constexpr):
    """An impossible token gets a finite logit, so that 0 times it is 0. NaN stays, so that divergence shows."""
    x = tl.load(logits + column, column < SIZE, float("-inf")).to(tl.float32) * scale
    return tl.where(x < -1e30, -1e30, x)


def _summarize(logits: Tensor, temperature: float) -> Tensor:
    """For each block: its largest x, and the sums of exp(d) and of d exp(d), where d is x less that largest."""
    rows, size = logits.shape
    summaries = logits.new_empty(rows, triton.cdiv(size, BLOCK), 3, dtype=torch.float32)
    _summarize_block[summaries.shape[:2]](logits, summaries, logits.stride(0), 1 / temperature, size, BLOCK)
    return summaries


@triton.jit
def _summarize_block(logits, summaries, row_stride, scale, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    row, block = tl.program_id(0).to(tl.int64), tl.program_id(1)
    x = _scaled(logits + row * row_stride, block * BLOCK + tl.arange(0, BLOCK), scale, SIZE)
    largest = tl.max(x)
    mass = tl.exp(x - largest)
    summary = summaries + 3 * (row * tl.num_programs(1) + block)
    tl.store(summary, largest)
    tl.store(summary + 1, tl.sum(mass))
    tl.store(summary + 2, tl.sum(mass * (x - largest)))


@triton.jit
def _first_past(mass, threshold, index):
    """Where the running sum passes the threshold. Whatever the rounding, that is never an entry with no mass."""
    last = tl.max(tl.where(mass > 0, index, 0))
    return tl.min(tl.where((tl.cumsum(mass, 0) > threshold) & (mass > 0), index, last))


@triton.jit
def _draw(
    logits, summaries, uniform, tokens, logp, entropy, row_stride, scale,
    GREEDY: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr, BLOCKS: tl.constexpr, BLOCKS_BLOCK: tl.constexpr,
):  # fmt: skip
    row, blocks, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCKS_BLOCK), tl.arange(0, BLOCK)
    summary, exists = summaries + 3 * (row * BLOCKS + blocks), blocks < BLOCKS
    peaks, sums = tl.load(summary, exists, -1e30), tl.load(summary + 1, exists, 0.0)
    largest = tl.max(peaks)
    shrink = tl.exp(peaks - largest)
    masses = shrink * sums
    total = tl.sum(masses)
    weighted = tl.sum(shrink * (tl.load(summary + 2, exists, 0.0) + sums * (peaks - largest)))
    tl.store(entropy + row, tl.log(total) - weighted / total)

    threshold = tl.load(uniform + row) * total
    block = tl.argmax(peaks, 0) if GREEDY else _first_past(masses, threshold, blocks)
    x = _scaled(logits + row * row_stride, block * BLOCK + columns, scale, SIZE) - largest
    threshold -= tl.sum(tl.where(blocks < block, masses, 0.0))
    column = tl.argmax(x, 0) if GREEDY else _first_past(tl.exp(x), threshold, columns)
    tl.store(tokens + row, tl.minimum(block * BLOCK + column, SIZE - 1))
    tl.store(logp + row, tl.sum(tl.where(columns == column, x, 0.0)) - tl.log(total))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, size: int, temperature: float) -> Tensor:
        peaks, sums, weighted = _summarize(logits[:, :size], temperature).unbind(2)
        normalizer = (peaks + sums.log()).logsumexp(1)
        below = peaks - normalizer[:, None]
        entropy = -(below.exp() * (weighted + sums * below)).sum(1)
        context.save_for_backward(logits, targets, normalizer, entropy)
        context.size, context.temperature = size, temperature
        return torch.stack([logits.gather(1, targets[:, None])[:, 0].float() / temperature - normalizer, entropy])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        logits, *saved = context.saved_tensors
        out, (rows, width) = torch.empty_like(logits), logits.shape
        grid, of_scores = (rows, triton.cdiv(width, BLOCK)), gradients[0].contiguous()
        _gradient[grid](logits, *saved, of_scores, out, 1 / context.temperature, context.size, width, BLOCK)
        return out, None, None, None


@triton.jit
def _gradient(
    logits, targets, normalizer, entropy, of_scores, out, scale,
    SIZE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    logp = _scaled(logits + row * WIDTH, column, scale, SIZE) - tl.load(normalizer + row)
    of_logp, of_entropy = tl.load(of_scores + row), tl.load(of_scores + tl.num_programs(0) + row)
    gradient = -tl.exp(logp) * (of_logp + of_entropy * (logp + tl.load(entropy + row)))
    gradient += tl.where(column == tl.load(targets + row), of_logp, 0.0)
    tl.store(out + row * WIDTH + column, gradient * scale, column < WIDTH)
