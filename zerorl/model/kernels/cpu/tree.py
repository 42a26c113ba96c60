"""Attention over a pack's prefix tree, and its gradient. One thread takes one block for one key head.

The queries of the heads that share that key head are the rows of one matrix, which is taken a tile at a time.
"""

import numpy as np
import torch
from numba import prange
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from zerorl.model.kernels.cpu import compiled, kernel
from zerorl.model.kernels.cpu.arithmetic import F32, dot, softmax
from zerorl.model.kernels.cpu.simd import LANES, load, multiply_add, read, store, stored

TILE = 32


def attend_to_ancestors(q, k, v, blocks, keys, scale, window):
    """`q`, `k`, `v` and the result are [tokens, heads, width].

    A line of `blocks` has a block's first and last token, and the same for its columns of `keys`, ends excluded. The
    three lines of `keys` have each key's place in the pack, the end of its descendants, and its position.
    """
    return _Attention.apply(q.contiguous(), k.contiguous(), v.contiguous(), blocks, keys, F32(scale), window or 2**30)


class _Attention(Function):
    @staticmethod
    def forward(context, q, k, v, blocks, keys, scale, window):
        context.save_for_backward(q, k, v, blocks, keys)
        context.settings = scale, window
        _forward(q, k, v, blocks, keys, scale, window, out := torch.empty_like(q))
        return out

    @staticmethod
    @once_differentiable
    def backward(context, of_out):
        q, k, v, blocks, keys = context.saved_tensors
        of_q, of_copies = torch.empty_like(q), torch.empty(2, keys.shape[1], *k.shape[1:])
        _backward(q, k, v, blocks, keys, *context.settings, of_out, of_q, of_copies)
        of_k, of_v = (torch.zeros(k.shape).index_add_(0, keys[0].long(), part) for part in of_copies)
        return of_q, of_k, of_v, None, None, None, None


@kernel
def _forward(q, k, v, blocks, keys, scale, window, out):
    for task in prange(k.shape[1] * len(blocks)):
        head, block = divmod(np.int64(task), len(blocks))
        _forward_block(q, k, v, head, blocks[block], keys, scale, window, out)


@kernel
def _backward(q, k, v, blocks, keys, scale, window, of_out, of_q, of_copies):
    for task in prange(k.shape[1] * len(blocks)):
        head, block = divmod(np.int64(task), len(blocks))
        _backward_block(q, k, v, head, blocks[block], keys, scale, window, of_out, of_q, of_copies)


@compiled
def _forward_block(q, k, v, head, block, keys, scale, window, out):
    start, end, first_key, last_key = block
    places, group = keys[0, first_key:last_key], q.shape[1] // k.shape[1]
    keys_by_column, values = _transposed(_gather(k, places, head, scale)), _gather(v, places, head, F32(1))
    for first in range(start * group, end * group, TILE):
        rows = min(TILE, end * group - first)
        weights = _weights(_tile(q, head, group, first, rows), keys_by_column, block, keys, group, first, rows, window)
        mixed = np.zeros((TILE, values.shape[1]), F32)
        _add_product(weights, values, mixed, rows, weights.shape[1])
        _write_tile(out, head, group, first, rows, mixed)


@compiled
def _backward_block(q, k, v, head, block, keys, scale, window, of_out, of_q, of_copies):
    start, end, first_key, last_key = block
    places, group = keys[0, first_key:last_key], q.shape[1] // k.shape[1]
    scaled_keys = _gather(k, places, head, scale)
    keys_by_column, values_by_column = _transposed(scaled_keys), _transposed(_gather(v, places, head, F32(1)))
    of_keys, of_values = np.zeros(scaled_keys.shape, F32), np.zeros(scaled_keys.shape, F32)
    for first in range(start * group, end * group, TILE):
        rows = min(TILE, end * group - first)
        queries, of_mixed = _tile(q, head, group, first, rows), _tile(of_out, head, group, first, rows)
        weights = _weights(queries, keys_by_column, block, keys, group, first, rows, window)
        of_scores, of_queries, seen = np.zeros(weights.shape, F32), np.zeros(queries.shape, F32), weights.shape[1]
        _add_product(of_mixed, values_by_column, of_scores, rows, queries.shape[1])
        for row in range(rows):
            mean = dot(weights[row], of_scores[row])
            for i in range(seen):
                of_scores[row, i] = weights[row, i] * (of_scores[row, i] - mean)
        _add_product(of_scores, scaled_keys, of_queries, rows, seen)
        _add_product(of_scores.T, queries, of_keys, seen, rows)
        _add_product(weights.T, of_mixed, of_values, seen, rows)
        _write_tile(of_q, head, group, first, rows, of_queries)
    for key in range(len(places)):
        key_out, value_out = of_copies[0, first_key + key, head], of_copies[1, first_key + key, head]
        for i in range(len(key_out)):
            key_out[i], value_out[i] = of_keys[key, i] * scale, of_values[key, i]


@compiled
def _weights(queries, keys_by_column, block, keys, group, first, rows, window):
    """The attention weights of a tile, up to the last key that any of its rows sees."""
    _, end, first_key, last_key = block
    places, ends, positions = keys[0, first_key:last_key], keys[1, first_key:last_key], keys[2, first_key:last_key]
    offset = len(places) - end  # A token's own key is in the column `token + offset`.
    weights = np.zeros((TILE, _padded((first + rows - 1) // group + offset + 1)), F32)
    _add_product(queries, keys_by_column, weights, rows, queries.shape[1])
    for row in range(rows):
        scores, token = weights[row], np.int32((first + row) // group)
        too_early = np.int32(positions[token + offset] - window)
        for i in range(token + offset):
            scores[i] = scores[i] if (token < ends[i]) & (positions[i] > too_early) else F32(-np.inf)
        scores[token + offset + 1 :] = -np.inf
        softmax(scores)
    return weights


@compiled
def _add_product(a, b, out, rows, depth):
    """`out[:rows] += a[:rows, :depth] @ b[:depth]`. All have room for whole vectors, and for rows in fours."""
    for column in range(0, out.shape[1], LANES):
        for row in range(0, rows, 4):
            first, second = load(out, (row, column), LANES), load(out, (row + 1, column), LANES)
            third, fourth = load(out, (row + 2, column), LANES), load(out, (row + 3, column), LANES)
            for i in range(depth):
                part = load(b, (i, column), LANES)
                first, second = multiply_add(a[row, i], part, first), multiply_add(a[row + 1, i], part, second)
                third, fourth = multiply_add(a[row + 2, i], part, third), multiply_add(a[row + 3, i], part, fourth)
            store(out, (row, column), first)
            store(out, (row + 1, column), second)
            store(out, (row + 2, column), third)
            store(out, (row + 3, column), fourth)


@compiled
def _padded(count):
    return (count + LANES - 1) // LANES * LANES


@compiled
def _gather(source, places, head, scale):
    out = np.zeros((_padded(len(places)), _padded(source.shape[2])), F32)
    for row, place in enumerate(places):
        for i in range(source.shape[2]):
            out[row, i] = read(source[place, head, i]) * scale
    return out


@compiled
def _transposed(matrix):
    out = np.empty((matrix.shape[1], len(matrix)), F32)
    for first in range(0, len(matrix), LANES):
        for column in range(len(out)):
            for row in range(LANES):
                out[column, np.uint64(first + row)] = matrix[np.uint64(first + row), column]
    return out


@compiled
def _tile(source, head, group, first, rows):
    out = np.zeros((TILE, _padded(source.shape[2])), F32)
    for row in range(rows):
        token, member = divmod(first + row, group)
        for i in range(source.shape[2]):
            out[row, i] = read(source[token, head * group + member, i])
    return out


@compiled
def _write_tile(target, head, group, first, rows, tile):
    for row in range(rows):
        token, member = divmod(first + row, group)
        for i in range(target.shape[2]):
            target[token, head * group + member, i] = stored(tile[row, i], target)
