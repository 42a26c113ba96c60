"""Draw and score tokens with no copy of the logits in float32."""

import numpy as np
import torch
from numba import prange
from torch.autograd.function import once_differentiable

from zerorl.model.kernels.cpu import compiled, kernel
from zerorl.model.kernels.cpu.arithmetic import F32, dot, exp, row_max, row_sum
from zerorl.model.kernels.cpu.simd import read, stored

BLOCK = 256


def draw_tokens(logits, uniform, temperature):
    return draw_from_rows(logits, slice(None), uniform, temperature)


def draw_from_rows(logits, rows, uniform, temperature):
    rows = np.arange(len(logits))[rows]
    tokens, (logp, entropy) = torch.empty(len(rows), dtype=torch.long), torch.empty(2, len(rows))
    _draw(logits, rows, uniform, F32(temperature), tokens, logp, entropy)
    return tokens, logp, entropy


def score_tokens(hidden, head, sources, targets, size, temperature, entropy):
    places, rows = sources.unique(return_inverse=True)
    return _Scores.apply(head(hidden.index_select(0, places)), rows, targets, size, temperature)[: 1 + entropy]


class _Scores(torch.autograd.Function):
    """It keeps only the logits and two numbers for each of their rows, and makes the gradient in one pass."""

    @staticmethod
    def forward(context, logits, rows, targets, size, temperature):
        log_sums, entropies = sums = torch.empty(2, len(logits))
        context.size, context.scale = size, F32(1 / temperature)
        _normalize_rows(logits, size, context.scale, sums)
        context.save_for_backward(logits, rows, targets, sums)
        return torch.stack([logits[rows, targets].float() * float(context.scale) - log_sums[rows], entropies[rows]])

    @staticmethod
    @once_differentiable
    def backward(context, gradients):
        out = torch.empty_like((saved := context.saved_tensors)[0], memory_format=torch.contiguous_format)
        _score_gradient(*saved, gradients, context.size, context.scale, out)
        return out, None, None, None, None


@compiled
def _masses(logits, scale):
    """For one row: its highest logit, the running sum of the softmax's numerators by block, and its entropy."""
    highest, ends, weighted = row_max(logits), np.empty((len(logits) + BLOCK - 1) // BLOCK), 0.0
    shifted, weights = np.empty(BLOCK, F32), np.empty(BLOCK, F32)
    for block in range(len(ends)):
        part = logits[block * BLOCK : (block + 1) * BLOCK]
        for i in range(len(part)):
            below = (read(part[i]) - highest) * scale
            shifted[i], weights[i] = F32(-100) if below < F32(-100) else below, exp(below)
        ends[block] = row_sum(weights[: len(part)]) + (ends[block - 1] if block else 0.0)
        weighted += dot(weights[: len(part)], shifted)
    return highest, ends, np.log(ends[-1]) - weighted / ends[-1]


@kernel
def _normalize_rows(logits, size, scale, sums):
    for row in prange(len(logits)):
        highest, ends, entropy = _masses(logits[row, :size], scale)
        sums[0, row], sums[1, row] = highest * scale + np.log(ends[-1]), entropy


@kernel
def _score_gradient(logits, rows, targets, sums, gradients, size, scale, out):
    for row in prange(len(logits)):
        of_logp, of_entropy, own = F32(0), F32(0), np.zeros(logits.shape[1], F32)
        for i in range(len(rows)):
            if rows[i] == row:
                of_logp += gradients[0, i]
                of_entropy += gradients[1, i]
                own[targets[i]] += gradients[0, i]
        log_sum, entropy = sums[0, row], sums[1, row]
        for i in range(size):
            logp = read(logits[row, i]) * scale - log_sum
            own[i] -= exp(logp) * (of_logp + of_entropy * (logp + entropy))
        for i in range(len(own)):
            out[row, i] = stored(own[i] * scale, out)


@kernel
def _draw(logits, rows, uniform, temperature, tokens, logp, entropy):
    scale = F32(1) / temperature if temperature else F32(1)
    for row in prange(len(logits)):
        own = logits[row]
        highest, ends, own_entropy = _masses(own, scale)
        for draw in range(len(rows)):
            if rows[draw] == row:
                token = _pick(own, highest, scale, ends, uniform[draw]) if temperature else _find(own, highest)
                tokens[draw], logp[draw] = token, (read(own[token]) - highest) * scale - np.log(ends[-1])
                entropy[draw] = own_entropy


@compiled
def _pick(logits, highest, scale, ends, uniform):
    """The token in whose share of the running sum `uniform` falls. One of weight 0 is never drawn."""
    point, block, token = uniform * ends[-1], 0, 0
    while block < len(ends) - 1 and ends[block] <= point:
        block += 1
    reached = ends[block - 1] if block else 0.0
    for i in range(block * BLOCK, min(len(logits), (block + 1) * BLOCK)):
        weight = exp((read(logits[i]) - highest) * scale)
        token, reached = i if weight else token, reached + weight
        if reached > point:
            break
    return token


@compiled
def _find(logits, value):
    for token in range(len(logits)):
        if read(logits[token]) == value:
            return token
    return 0
