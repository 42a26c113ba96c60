"""Attention from one new token in each row to that row's prompt and response, read from the cache in place."""

from functools import cache

import numpy as np
import torch
from numba import prange

from zerorl.model.kernels.cpu import kernel
from zerorl.model.kernels.cpu.arithmetic import F32, softmax
from zerorl.model.kernels.cpu.simd import LANES, load, multiply_add, prefetch, store, total, zeros


def attend_to_spans(q, k, v, cache, spans, scale, window):
    out = torch.empty(q.shape, dtype=q.dtype)
    _attention(q.shape[2])(q, k, v, cache, spans, F32(scale), window or 2**62, out)
    return out


@cache
def _attention(width):
    """The kernel for heads of one width, each of which is one vector."""

    @kernel
    def attend(q, k, v, cache, spans, scale, window, out):
        rows, heads, _ = k.shape
        group = q.shape[1] // heads
        # The rows of a prompt come one after another, so that its keys and values stay in the processor's cache.
        for task in prange(heads * rows):
            head, row = divmod(np.int64(task), rows)
            prompt_start, prompt_length, own_start, own_length = spans[row]
            store(cache, (0, head, own_start + own_length), load(k, (row, head), width))
            store(cache, (1, head, own_start + own_length), load(v, (row, head), width))
            first = max(0, prompt_length + own_length + 1 - window)
            count, in_prompt = prompt_length + own_length + 1 - first, prompt_length - first
            next_start = spans[min(row + 1, rows - 1), 2]
            weights = np.empty((count + LANES - 1) // LANES * LANES, F32)
            for query_head in range(head * group, (head + 1) * group):
                query, mixed = load(q, (row, query_head), width) * scale, zeros(width)
                for t in range(count):
                    place = t + (prompt_start + first if t < in_prompt else own_start - in_prompt)
                    weights[t] = total(query * load(cache, (0, head, place), width))
                    for i in range(0, width, 32):  # The values and then the next row's keys arrive meanwhile.
                        prefetch(
                            cache, (1, head, place, i) if query_head == head * group else (0, head, next_start + t, i)
                        )
                weights[count:] = -np.inf
                softmax(weights)
                for t in range(count):
                    place = t + (prompt_start + first if t < in_prompt else own_start - in_prompt)
                    mixed = multiply_add(weights[t], load(cache, (1, head, place), width), mixed)
                store(out, (row, query_head), mixed)

    return attend
