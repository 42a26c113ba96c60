"""Numba kernels for a CPU. They compute in float32, and read and write bfloat16 as its 16 bits.

Compiled code is cached on disk. The kernels run on torch's own threads where the two share OpenMP.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba import prange, types
from numba.extending import intrinsic, overload
from torch import Tensor

F32 = np.float32
# Sums may be reordered, and so be vectorised. NaN and infinity keep their meaning.
OPTIONS: Any = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy", "cache": True}
kernel, inlined = numba.njit(parallel=True, **OPTIONS), numba.njit(inline="always", **OPTIONS)
BLOCK = 256


def add_and_normalize(stream, change, weight, eps, dtype):
    out, width = torch.empty(stream.shape, dtype=dtype), stream.shape[-1]
    changes = _array(out[:0] if change is None else change, -1, width)
    _add_and_normalize(_array(stream, -1, width), changes, _array(weight.float()), F32(eps), _array(out, -1, width))
    return out


def rotate(qk, cos, sin, norms, eps):
    (heads, width), out = qk.shape[2:], torch.empty(qk.shape, dtype=qk.dtype)
    tables = (_array(table.expand(*qk.shape[:2], 1, width), -1, width) for table in (cos, sin))
    weights = np.empty((0, width), F32) if norms is None else _array(norms)
    _rotate(_array(qk, -1, heads, width), *tables, weights, F32(eps), _array(out, -1, heads, width))
    return out


def swiglu(gate_up):
    out = gate_up.new_empty(*gate_up.shape[:-1], width := gate_up.shape[-1] // 2)
    _swiglu(_array(gate_up, -1, 2, width), _array(out, -1, width))
    return out


def round_bits(bits, thresholds):
    out = torch.empty_like(bits, dtype=torch.int16)
    # `Tensor.numpy` would pin the storage, which FSDP frees after each use.
    _round_bits(np.from_dlpack(bits), _array(thresholds), _array(out))
    return out


def attend_to_spans(q, k, v, cache, spans, scale, window):
    out, (_, heads, width) = torch.empty(q.shape, dtype=q.dtype), k.shape
    attend = _attention(q.shape[1] // heads, width)
    attend(*map(_array, (q, k, v, cache, spans)), F32(scale), window or 2**62, _array(out))
    return out


def draw_from_rows(logits, rows, uniform, temperature):
    rows = np.arange(len(logits))[rows]
    tokens, scores = np.empty(len(rows), np.int64), np.empty((2, len(rows)), F32)
    _draw(_array(logits.float()), rows, _array(uniform), F32(temperature), tokens, scores[0], scores[1])
    return torch.from_numpy(tokens), *torch.from_numpy(scores)


def score_tokens(hidden, head, sources, targets, size, temperature, entropy):
    places, rows = sources.unique(return_inverse=True)
    return _Scores.apply(head(hidden.index_select(0, places)), rows, targets, size, temperature)[: 1 + entropy]


class _Scores(torch.autograd.Function):
    """It keeps only the logits and two numbers for each of their rows, and makes the gradient in one pass."""

    @staticmethod
    def forward(context, logits, rows, targets, size, temperature):
        log_sums, entropies = sums = torch.empty(2, len(logits))
        context.size, context.scale = size, F32(1 / temperature)
        _normalize_rows(_array(logits), size, context.scale, _array(sums))
        context.save_for_backward(logits, rows, targets, sums)
        return torch.stack([logits[rows, targets].float() * float(context.scale) - log_sums[rows], entropies[rows]])

    @staticmethod
    def backward(context, *gradients):
        follow_torch()
        out = torch.empty_like((saved := context.saved_tensors)[0], memory_format=torch.contiguous_format)
        _score_gradient(*map(_array, (*saved, gradients[0])), context.size, context.scale, _array(out))
        return out, None, None, None, None


def follow_torch():
    """Use as many threads as torch does. Numba's first use sets OpenMP's count, which is torch's too."""
    threads = torch.get_num_threads()
    if numba.get_num_threads() != min(threads, numba.config.NUMBA_NUM_THREADS) or torch.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)


def _array(tensor: Tensor, *shape: int) -> np.ndarray:
    """A contiguous tensor's own memory, or else a copy."""
    tensor = tensor.detach().contiguous()
    array = (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return array.reshape(shape) if shape else array


@intrinsic
def _bitcast(context, value):
    """From float32 to uint32, or back."""
    result = types.uint32 if value == types.float32 else types.float32
    return result(value), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(result))


def read(value):
    """An element of an array as float32."""


def stored(value, array):
    """A float32 as an element of `array`, rounded to the nearest."""


@overload(read, inline="always")
def _read(value):
    return (lambda value: value) if value == types.float32 else (lambda value: _bitcast(np.uint32(value << 16)))


@overload(stored, inline="always")
def _stored(value, array):
    def to_bfloat16(value, array):
        bits = _bitcast(F32(value))
        return np.uint16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)

    return (lambda value, array: value) if array.dtype == types.float32 else to_bfloat16


@inlined
def _exp(x):
    """Unlike libm's, this can be vectorised. Its relative error is 2e-7 near 0, and it gives 0 below -87."""
    clipped = F32(-87) if x < F32(-87) else F32(87) if x > F32(87) else x
    n = np.floor(clipped * F32(1.44269504) + F32(0.5))
    r = clipped - n * F32(0.693147181)
    tail = F32(1 / 24) + r * (F32(1 / 120) + r * F32(1 / 720))
    series = F32(1) + r * (F32(1) + r * (F32(1 / 2) + r * (F32(1 / 6) + r * tail)))
    return F32(0) if x < F32(-87) else series * _bitcast(np.uint32((np.int32(n) + 127) << 23))


@kernel
def _add_and_normalize(stream, change, weight, eps, out):
    width = stream.shape[1]
    for row in prange(len(stream)):
        if len(change):
            for i in range(width):
                stream[row, i] += read(change[row, i])
        squares = F32(0)
        for i in range(width):
            squares += stream[row, i] * stream[row, i]
        scale = F32(1) / np.sqrt(squares / F32(width) + eps)
        for i in range(width):
            out[row, i] = stored(stream[row, i] * scale * weight[i], out)


@kernel
def _rotate(qk, cos, sin, norms, eps, out):
    tokens, heads, width = qk.shape
    half = width // 2
    for token in prange(tokens):
        x = np.empty(width + half, F32)  # A head, and then its first half again.
        for head in range(heads):
            squares = F32(0)
            for i in range(width):
                x[i] = read(qk[token, head, i])
                squares += x[i] * x[i]
            if len(norms):
                scale = F32(1) / np.sqrt(squares / F32(width) + eps)
                for i in range(width):
                    x[i] *= scale * norms[head, i]
            tail, rolled = x[width:], x[half:]
            for i in range(half):
                tail[i] = x[i]
            for i in range(width):
                out[token, head, i] = stored(x[i] * read(cos[token, i]) + rolled[i] * read(sin[token, i]), out)


@kernel
def _swiglu(gate_up, out):
    for row in prange(len(out)):
        for i in range(out.shape[1]):
            gate = read(gate_up[row, 0, i])
            out[row, i] = stored(gate / (F32(1) + _exp(-gate)) * read(gate_up[row, 1, i]), out)


@kernel
def _round_bits(bits, thresholds, out):
    period = len(thresholds)
    for piece in prange((len(bits) + period - 1) // period):
        source, target = bits[piece * period : (piece + 1) * period], out[piece * period : (piece + 1) * period]
        for i in range(len(source)):
            target[i] = np.int32(source[i] + thresholds[i]) >> 16


@cache
def _attention(group, width):
    """A kernel for `group` query heads to each key head. With both sizes as constants, its inner loops are unrolled."""

    @kernel
    def attend(q, k, v, cache, spans, scale, window, out):
        rows, heads = k.shape[:2]
        # The rows of a prompt come one after another, so that its keys and values stay in the processor's cache.
        for task in prange(heads * rows):
            head, row = np.int64(task) // rows, np.int64(task) % rows
            prompt_start, prompt_length, own_start, own_length = spans[row]
            keys, values = cache[0, head], cache[1, head]
            for i in range(width):
                keys[own_start + own_length, i], values[own_start + own_length, i] = k[row, head, i], v[row, head, i]
            first = max(0, prompt_length + own_length + 1 - window)
            count = prompt_length + own_length + 1 - first
            in_prompt = prompt_length - first
            starts = prompt_start + first, own_start - in_prompt
            queries, scores = np.empty((group, width), F32), np.empty((group, count), F32)
            for g in range(group):
                for i in range(width):
                    queries[g, i] = read(q[row, head * group + g, i]) * scale

            for t in range(count):
                place = np.uint64(t + (starts[0] if t < in_prompt else starts[1]))
                for g in range(group):
                    score = F32(0)
                    for i in range(width):
                        score += queries[g, i] * read(keys[place, i])
                    scores[g, t] = score

            for g in range(group):
                weights, mixed = scores[g], np.zeros(width, F32)
                total = _exponentiate(weights, _highest(weights))
                for t in range(count):
                    place = np.uint64(t + (starts[0] if t < in_prompt else starts[1]))
                    for i in range(width):
                        mixed[i] += weights[t] * read(values[place, i])
                for i in range(width):
                    out[row, head * group + g, i] = stored(mixed[i] / total, out)

    return attend


@inlined
def _highest(values):
    """Floats are compared as integers of the same order, whose maximum the compiler will vectorise."""
    highest = np.int32(-(2**31))
    for i in range(len(values)):
        bits = np.int32(_bitcast(read(values[i])))
        highest = max(highest, np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)))
    return _bitcast(np.uint32(highest ^ ((highest >> 31) & 0x7FFFFFFF)))


@inlined
def _exponentiate(values, highest):
    """Replace each value by the exponential of its distance from `highest`, and return their sum."""
    total = F32(0)
    for i in range(len(values)):
        values[i] = _exp(values[i] - highest)
        total += values[i]
    return total


@inlined
def _masses(logits, scale):
    """For one row: its highest logit, the running sum of the softmax's numerators by block, and its entropy."""
    highest, ends, weighted = _highest(logits), np.empty((len(logits) + BLOCK - 1) // BLOCK), 0.0
    for block in range(len(ends)):
        part, mass, moment = logits[block * BLOCK : (block + 1) * BLOCK], F32(0), F32(0)
        for i in range(len(part)):
            shifted = (read(part[i]) - highest) * scale
            weight = _exp(shifted)
            mass += weight
            moment += weight * (F32(-100) if shifted < F32(-100) else shifted)
        ends[block], weighted = mass + (ends[block - 1] if block else 0.0), weighted + moment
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
            own[i] -= _exp(logp) * (of_logp + of_entropy * (logp + entropy))
        for i in range(len(own)):
            out[row, i] = stored(own[i] * scale, out)


@kernel
def _draw(logits, rows, uniform, temperature, tokens, logp, entropy):
    size, scale = logits.shape[1], F32(1) / temperature if temperature else F32(1)
    for row in prange(len(logits)):
        highest, ends, own_entropy = _masses(logits[row], scale)
        for draw in range(len(rows)):
            if rows[draw] != row:
                continue
            token = np.argmax(logits[row]) if temperature == 0 else 0
            if temperature:
                point = uniform[draw] * ends[-1]
                block = min(np.searchsorted(ends, point, side="right"), len(ends) - 1)
                reached = ends[block - 1] if block else 0.0
                for i in range(block * BLOCK, min(size, (block + 1) * BLOCK)):
                    weight = _exp((logits[row, i] - highest) * scale)
                    token, reached = i if weight else token, reached + weight  # A token of weight 0 is never drawn.
                    if reached > point:
                        break
            tokens[draw], logp[draw] = token, (logits[row, token] - highest) * scale - np.log(ends[-1])
            entropy[draw] = own_entropy
