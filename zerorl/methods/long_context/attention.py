"""Dual chunk attention (An et al., 2024) and vertical-and-slash attention (MInference; Jiang et al., 2024).

Queries, keys and values are [batch, heads, tokens, width], and the queries are already scaled. `start` is the first
query's position, counted from the first key. It may lie past the last key.

A chunk is 11/16 of the trained length. Tokens within a chunk, or within a window of 1/16 across a border, see each
other at their true distances, and no distance is over 3/4. Past the trained length, attention is sharpened as in YaRN.

In sparse prefill, each head keeps the keys and the diagonals, 64 keys wide, that its last 64 queries attend to most.
The first key and the nearest two diagonals are always kept. Decoding is dense.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 64
TILE = 256  # Without a fused kernel, this many queries have their scores in memory at once.


class Attended(NamedTuple):
    output: Tensor
    log_sum: Tensor
    """The log of each query's softmax denominator, by which results over separate keys are joined."""


def softmax_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Attended:
    if q.device.type != "cpu":
        return tiled_attention(q, k, v, bias)
    return Attended(*torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=bias, scale=1.0))


def tiled_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Attended:
    tiles = []
    for rows in (slice(first, first + TILE) for first in range(0, q.shape[2], TILE)):
        scores = (q[:, :, rows] @ k.mT).float() + (0 if bias is None else bias[..., rows, :])
        tiles.append(Attended(scores.softmax(-1).to(v.dtype) @ v, scores.logsumexp(-1)))
    return _one_after_another(tiles)


def join(parts: list[Attended]) -> Attended:
    """Attention over all of the parts' keys together."""
    log_sums = torch.stack([part.log_sum for part in parts])
    output = (torch.stack([part.output for part in parts]) * log_sums.softmax(0)[..., None]).sum(0)
    return Attended(output.to(parts[0].output.dtype), log_sums.logsumexp(0))


def causal(q: Tensor, k: Tensor, v: Tensor, start: int) -> Attended:
    """Dense attention. Only the keys from `start` on need a mask."""
    parts = [softmax_attention(q, k[:, :, :start], v[:, :, :start])] if start else []
    if start < k.shape[2]:
        future = q.new_full((q.shape[2], k.shape[2] - start), -torch.inf).triu(1)
        parts.append(softmax_attention(q, k[:, :, start:], v[:, :, start:], future))
    return join(parts)


def vertical_slash(q: Tensor, k: Tensor, v: Tensor, start: int, verticals: int, slashes: int) -> Attended:
    """Each head keeps the keys (verticals) and the distances (slashes) that its last queries attend to most."""
    batch, heads, queries, width = q.shape
    keys, device = k.shape[2], q.device
    if queries < BLOCK or keys <= verticals + slashes * BLOCK:
        return causal(q, k, v, start)
    distance = torch.arange(start + queries - BLOCK, start + queries, device=device)[:, None]
    distance = distance - torch.arange(keys, device=device)
    weights = (q[:, :, -BLOCK:] @ k.mT).float().masked_fill_(distance < 0, -torch.inf).softmax(-1).flatten(0, 1)

    by_column = weights.sum(1)
    by_column[:, 0] = torch.inf  # The first token is where heads rest, and every query can see it.
    columns = by_column.topk(verticals).indices[:, None]  # [heads, 1, verticals]
    by_band = weights.new_zeros(batch * heads, (start + queries) // BLOCK + 2)
    by_band.index_add_(1, distance.clamp(min=0).flatten() // BLOCK, weights.flatten(1))
    by_band = by_band + by_band.roll(1, 1)  # A diagonal passes through two neighbouring blocks.
    by_band[:, :2] = torch.inf
    behind = by_band.topk(slashes).indices  # [heads, slashes]: how many blocks before a block of queries

    # Every block of queries gets its own list of keys, in which no key may stand twice.
    rows = start + torch.arange(queries + -queries % BLOCK, device=device).view(-1, BLOCK)  # [blocks, BLOCK]
    in_slashes = (rows[:, None] - BLOCK * behind[:, None, :, None]).flatten(2)
    blocks_behind = (rows[:, :1] - columns + BLOCK - 1) // BLOCK
    is_in_a_slash = (blocks_behind[..., None] == behind[:, None, None]).any(-1)
    kept = torch.cat([in_slashes, torch.where(is_in_a_slash, -1, columns)], dim=2)  # [heads, blocks, kept]
    positions = kept.masked_fill((kept < 0) | (kept >= keys), start + queries + BLOCK)
    bias = torch.where(positions[:, :, None] <= rows[..., None], q.new_zeros(()), -torch.inf)
    places = kept.clamp(0, keys - 1) + keys * torch.arange(batch * heads, device=device)[:, None, None]
    k, v = (x.reshape(-1, width).index_select(0, places.flatten()).view(*places.shape, width) for x in (k, v))
    blocked = pad(q, (0, 0, 0, -queries % BLOCK)).reshape(batch * heads, -1, BLOCK, width)
    output, log_sum = (x.flatten(1, 2).unflatten(0, (batch, heads)) for x in softmax_attention(blocked, k, v, bias))
    return Attended(output[:, :, :queries], log_sum[:, :, :queries])


@dataclass
class DualChunk:
    """Queries and keys arrive rotated by their places within their chunks, so no distance is ever an untrained one.

    The sizes are ChunkLlama's: a chunk and a local window together take three quarters of the trained length.
    """

    trained_length: int
    frequencies: Tensor
    attend: Callable[[Tensor, Tensor, Tensor, int], Attended] = causal

    def __post_init__(self) -> None:
        self.farthest = self.trained_length * 3 // 4
        self.chunk = self.farthest - self.trained_length // 16

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, start: int) -> Attended:
        edges = [start, *range(start - start % self.chunk + self.chunk, k.shape[2], self.chunk), k.shape[2]]
        pieces = [self._in_one_chunk(q[:, :, a - start : b - start], k, v, a) for a, b in pairwise(edges)]
        return _one_after_another(pieces)

    def _in_one_chunk(self, q: Tensor, k: Tensor, v: Tensor, start: int) -> Attended:
        positions, own = torch.arange(start, start + q.shape[2], device=q.device), start - start % self.chunk
        # As in YaRN, attention is sharpened past the trained length, since it is spread over more keys.
        sharper = q * (1 + 0.1 * ((positions + 1) / self.trained_length).clamp(min=1).log())[:, None]
        place, parts = positions - own, []
        for first, end, seen_from in (
            (own, start + q.shape[2], place),  # within the chunk
            (own - self.chunk, own, (place + self.chunk).clamp(max=self.farthest)),  # the chunk before it
            (0, own - self.chunk, self.farthest),  # all earlier ones
        ):
            if end > 0:
                turned = self._rotate(sharper, seen_from - place).to(q.dtype)
                parts.append(self.attend(turned, k[:, :, first:end], v[:, :, first:end], start - first))
        return join(parts)

    def _rotate(self, q: Tensor, by: Tensor) -> Tensor:
        angles, (real, imaginary) = by[:, None] * self.frequencies, q.chunk(2, dim=-1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)


def _one_after_another(pieces: list[Attended]) -> Attended:
    return Attended(*(torch.cat(tensors, dim=2) for tensors in zip(*pieces, strict=True)))
