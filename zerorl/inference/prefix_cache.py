"""The cache of one turn, kept for the next, so that an episode reads each token of its transcript once."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as attend

from zerorl.inference.rows import PackedRows
from zerorl.model.decoder import Decoder
from zerorl.model.policy import Policy
from zerorl.model.slots import Slots
from zerorl.records import common_prefix

Past = dict[nn.Module, list[Tensor]]
"""Each layer's keys and values for one sequence: [heads, tokens, width]."""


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

    def keep(self, rows: PackedRows, row: int, ids: list[int]) -> None:
        if tuple(ids) not in self.latest:
            slot = rows.slot_of[row]
            first = int(rows.cache.first[slot])
            self.latest[tuple(ids)] = {
                layer: [kept[slot, :, first : first + len(ids)].clone() for kept in pair]
                for layer, pair in rows.cache.layers.items()
            }

    def rows(
        self, policy: Policy, decoder: Decoder, prompts: Sequence[tuple[int, ...]], most_rows: int, room: int
    ) -> PackedRows:
        if not (known := sorted(self.earlier)):
            return PackedRows(policy, decoder, prompts, most_rows, room)
        suffixes = []
        for slot, ids in enumerate(prompts):
            place = bisect(known, ids)  # the longest match is on one side of it
            shared, match = max((common_prefix(ids[:-1], near), near) for near in known[max(0, place - 1) : place + 1])
            suffixes.append(_Suffix(slot, ids, shared, self.earlier[match]))
        return _ResumedRows(policy, decoder, suffixes, most_rows, room)


@dataclass
class _Suffix:
    """A prompt of which the first `known` tokens are in `past`."""

    slot: int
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


class _ResumedRows(PackedRows):
    def __init__(self, policy: Policy, decoder: Decoder, suffixes: list[_Suffix], most_rows: int, room: int) -> None:
        self.policy, self.decoder, budget = policy, decoder, policy.hardware.batch_tokens()
        self.cache = Slots(most_rows, [len(suffix.ids) for suffix in suffixes], room, policy.hardware.device)
        passes: dict[int, list[_Suffix]] = {}
        for suffix, end in zip(suffixes, accumulate(map(len, suffixes)), strict=True):
            passes.setdefault(end // budget, []).append(suffix)
        last = [self._read_suffixes(together) for together in passes.values()]
        self._place(list(range(len(suffixes))))
        self._predict(torch.cat(last))

    def _read_suffixes(self, suffixes: list[_Suffix]) -> Tensor:
        """Read the new tokens as one row without padding, and return the last hidden state of each prompt."""
        cache, counts, device = self.cache, list(map(len, suffixes)), self.policy.hardware.device

        def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            mixed = []
            for suffix, queries, *news in zip(suffixes, *(x[0].split(counts, 1) for x in (q, k, v)), strict=True):
                first, whole = cache.filled - len(suffix.ids), []
                for kept, old, new in zip(cache.of(layer, k, v), suffix.past[layer], news, strict=True):
                    kept[suffix.slot, :, :first] = 0  # masked, but it must not be NaN
                    kept[suffix.slot, :, first : first + suffix.known] = old[:, : suffix.known]
                    kept[suffix.slot, :, first + suffix.known : cache.filled] = new
                    whole.append(kept[None, suffix.slot, :, first : cache.filled])
                grouped = queries.reshape(1, k.shape[1], -1, q.shape[3])
                mask = suffix.mask(window, q.shape[1] // k.shape[1], device)
                mixed.append(attend(grouped, whole[0], whole[1], mask, scale=scale).reshape(1, *queries.shape[:2], -1))
            return torch.cat(mixed, dim=2)

        new = [(token, place) for suffix in suffixes for place, token in enumerate(suffix.ids) if place >= suffix.known]
        ids, positions = torch.tensor(new, device=device).T[:, None]
        return self.decoder.hidden(layout, ids, positions)[0, [end - 1 for end in accumulate(counts)]]
