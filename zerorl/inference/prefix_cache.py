"""The cache of one turn, kept for the next, so that an episode reads each token of its transcript once."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as attend

from zerorl.model.decoder import Decoder
from zerorl.model.shared_cache import SharedCache
from zerorl.records import common_prefix

Past = dict[nn.Module, Tensor]
"""Each layer's entries for one sequence: [keys and values, heads, tokens, width]."""


@dataclass
class PrefixCache:
    """Sequences are found by their tokens, so a prompt that was cut or rewritten reuses whatever still holds."""

    spare: int = 0
    """How many sequences to keep besides those of the last call."""
    earlier: dict[tuple[int, ...], Past] = field(default_factory=dict)
    latest: dict[tuple[int, ...], Past] = field(default_factory=dict)

    def advance(self) -> None:
        """Begin a new call, in which the sequences that the last one ended with can be reused."""
        self.earlier, self.latest = dict(list(self.earlier.items())[::-1][: self.spare][::-1]) | self.latest, {}

    def keep(self, ids: list[int], cache: SharedCache, places: list[int]) -> None:
        if tuple(ids) not in self.latest:
            index = torch.tensor(places, device=cache.device)
            self.latest[tuple(ids)] = {layer: kept.index_select(2, index) for layer, kept in cache.layers.items()}

    def fill(self, cache: SharedCache, starts: Mapping[tuple[int, ...], int], decoder: Decoder, budget: int) -> None:
        """Put each prompt in `cache` from its start on. Only new tokens are read, about `budget` at a time."""
        known, suffixes = sorted(self.earlier), []
        for ids, start in starts.items():
            place = bisect(known, ids)  # the longest match is on one side of it
            shared, match = max((common_prefix(ids[:-1], near), near) for near in known[max(0, place - 1) : place + 1])
            suffixes.append(_Suffix(start, ids, shared, self.earlier[match]))
        passes: dict[int, list[_Suffix]] = {}
        for suffix, end in zip(suffixes, accumulate(map(len, suffixes)), strict=True):
            passes.setdefault(end // budget, []).append(suffix)
        for together in passes.values():
            _read_suffixes(together, cache, decoder)


@dataclass
class _Suffix:
    """A prompt of which the first `known` tokens are in `past`."""

    start: int
    ids: tuple[int, ...]
    known: int
    past: Past
    masks: dict[int | None, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids) - self.known

    def mask(self, window: int | None, repeats: int, device: torch.device) -> Tensor:
        if window not in self.masks:
            places = torch.arange(len(self.ids), device=device)
            distance = places[self.known :, None] - places
            self.masks[window] = ((distance >= 0) & (distance < (window or len(places)))).repeat(repeats, 1)
        return self.masks[window]


def _read_suffixes(suffixes: list[_Suffix], cache: SharedCache, decoder: Decoder) -> None:
    """Read the new tokens as one row without padding."""
    counts = list(map(len, suffixes))

    def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
        mixed = []
        for suffix, queries, new in zip(
            suffixes, q[0].split(counts, 1), torch.cat([k, v]).split(counts, 2), strict=True
        ):
            whole = cache.of(layer, v)[:, :, suffix.start : suffix.start + len(suffix.ids)]
            whole[:, :, : suffix.known], whole[:, :, suffix.known :] = suffix.past[layer][:, :, : suffix.known], new
            grouped = queries.reshape(1, k.shape[1], -1, q.shape[3])
            mask = suffix.mask(window, q.shape[1] // k.shape[1], cache.device)
            mixed.append(attend(grouped, whole[:1], whole[1:], mask, scale=scale).reshape(1, *queries.shape[:2], -1))
        return torch.cat(mixed, dim=2)

    new = [(token, place) for suffix in suffixes for place, token in enumerate(suffix.ids) if place >= suffix.known]
    decoder.hidden(layout, *torch.tensor(new, device=cache.device).T[:, None])
