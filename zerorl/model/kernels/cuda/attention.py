"""Attention from one new token in each row to that row's prompt and response, with a running softmax.

One program serves all the query heads that share a key head, so the cache is read once. When there are too few rows to
fill the GPU, each row's past is split among several programs, as in Flash-Decoding (Dao et al., 2023).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

PROGRAMS = 256  # About two for each multiprocessor of a large GPU.
MOST_SPLITS = 16
TUNING = {2: {"BLOCK": 32, "num_warps": 2, "num_stages": 4}, 4: {"BLOCK": 64, "num_warps": 4, "num_stages": 2}}
"""By the bytes of a value. The first was the best of eight on an H200. In float32 it would outgrow shared memory."""


def attend_to_spans(
    q: Tensor, k: Tensor, v: Tensor, cache: Tensor, spans: Tensor, scale: float, window: int | None
) -> Tensor:
    (rows, heads, width), key_heads = q.shape, k.shape[1]
    splits, share = min(MOST_SPLITS, triton.cdiv(PROGRAMS, rows * key_heads)), heads // key_heads
    width_block, share_block = (max(16, triton.next_power_of_2(size)) for size in (width, share))
    out = q.new_empty(q.shape)
    parts = q.new_empty(rows, heads, splits, width + 2, dtype=torch.float32) if splits > 1 else None
    _attend[rows, key_heads, splits](
        q, k, v, cache[0], cache[1], spans, out, parts,
        q.stride(0), k.stride(0), v.stride(0), cache.stride(1), spans.stride(0), scale,
        window or 0, share, share_block, width, width_block, **TUNING[q.itemsize],
    )  # fmt: skip
    if parts is not None:
        _join[(rows * heads,)](parts, out, splits, MOST_SPLITS, width, width_block)
    return out


@triton.jit
def _attend(
    q, k, v, keys, values, spans, out, parts,
    q_stride, k_stride, v_stride, head_stride, span_stride, scale,
    WINDOW: tl.constexpr, SHARE: tl.constexpr, SHARE_BLOCK: tl.constexpr,
    WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, key_head, split, splits = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    span = spans + row * span_stride
    prompt_start, prompt_length = tl.load(span).to(tl.int32), tl.load(span + 1).to(tl.int32)
    own_start, own_length = tl.load(span + 2).to(tl.int32), tl.load(span + 3).to(tl.int32)
    keys += key_head.to(tl.int64) * head_stride
    values += key_head.to(tl.int64) * head_stride

    column, member = tl.arange(0, WIDTH_BLOCK), tl.arange(0, SHARE_BLOCK)
    head, in_width = key_head * SHARE + member, column < WIDTH
    is_query = (member < SHARE)[:, None] & in_width[None, :]
    queries = tl.load(q + row * q_stride + head[:, None] * WIDTH + column[None, :], is_query, 0.0)
    new_key = tl.load(k + row * k_stride + key_head * WIDTH + column, in_width, 0.0)
    new_value = tl.load(v + row * v_stride + key_head * WIDTH + column, in_width, 0.0)
    new_place = (own_start + own_length).to(tl.int64) * WIDTH + column
    tl.store(keys + new_place, new_key, in_width & (split == 0))
    tl.store(values + new_place, new_value, in_width & (split == 0))

    # The running softmax begins with the new token itself, which only the first split counts.
    largest = tl.sum(queries.to(tl.float32) * new_key.to(tl.float32)[None, :], 1) * scale
    total = tl.zeros([SHARE_BLOCK], tl.float32) + tl.where(split == 0, 1.0, 0.0)
    mixed = total[:, None] * new_value.to(tl.float32)[None, :]

    past = prompt_length + own_length
    oldest = tl.maximum(0, past + 1 - WINDOW) if WINDOW else 0
    length = tl.cdiv(past - oldest, splits * BLOCK) * BLOCK
    first = oldest + split * length
    end = tl.minimum(past, first + length)
    for start in range(first, end, BLOCK):
        position = start + tl.arange(0, BLOCK)
        place = position + tl.where(position < prompt_length, prompt_start, own_start - prompt_length)
        offsets = place.to(tl.int64)[:, None] * WIDTH + column[None, :]
        inside = (position < end)[:, None] & in_width[None, :]
        scores = tl.dot(queries, tl.trans(tl.load(keys + offsets, inside, 0.0)), input_precision="ieee") * scale
        scores = tl.where((position < end)[None, :], scores, float("-inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        block = tl.load(values + offsets, inside, 0.0)
        mixed = tl.dot(weights.to(block.dtype), block, mixed * shrink[:, None], input_precision="ieee")
        total, largest = total * shrink + tl.sum(weights, 1), new_largest

    target = row * tl.num_programs(1) * SHARE + head
    if parts is None:
        tl.store(out + target[:, None] * WIDTH + column[None, :], mixed / total[:, None], is_query)
    else:
        part = parts + (target * splits + split) * (WIDTH + 2)
        tl.store(part[:, None] + column[None, :], mixed, is_query)
        tl.store(part + WIDTH, largest, member < SHARE)
        tl.store(part + WIDTH + 1, total, member < SHARE)


@triton.jit(do_not_specialize=["splits"])
def _join(parts, out, splits, SPLIT_BLOCK: tl.constexpr, WIDTH: tl.constexpr, WIDTH_BLOCK: tl.constexpr):
    target, split, column = tl.program_id(0), tl.arange(0, SPLIT_BLOCK), tl.arange(0, WIDTH_BLOCK)
    part, exists = parts + (target * splits + split) * (WIDTH + 2), split < splits
    largest = tl.load(part + WIDTH, exists, float("-inf"))
    weight = tl.exp(largest - tl.max(largest))
    total = tl.sum(weight * tl.load(part + WIDTH + 1, exists, 0.0))
    mixed = tl.load(part[:, None] + column[None, :], exists[:, None] & (column < WIDTH)[None, :], 0.0)
    tl.store(out + target * WIDTH + column, tl.sum(mixed * weight[:, None], 0) / total, column < WIDTH)
