"""How the model reads the scheduler's rows: through the shared cache, or else with a cache of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import Cache

from zerorl.inference.prefix_cache import PrefixCache
from zerorl.model.decoder import Decoder
from zerorl.model.policy import Policy
from zerorl.model.shared_cache import SharedCache
from zerorl.records import Turn


@dataclass
class Row:
    """One line of the batch. A prompt's last token is read as the row's first, so admitting it takes no other work."""

    turns: list[int]
    """The samples that have the same tokens so far."""
    slot: int
    """Which part of the cache holds its response."""
    drawn: int = 0
    """The tokens that the device has been told to draw. The host may not have seen the last of them yet."""
    parent: int | None = None
    """The line of the batch before that it goes on from."""


class Reader(Protocol):
    policy: Policy

    def spans(self, row: Row) -> tuple[int, int, int, int]:
        """Where the row's tokens are, as `SharedCache` describes it."""

    def follow(self, before: list[Row], rows: list[Row]) -> None:
        """Give each row what its parent in `before` has read."""

    def logits(self, spans: Tensor, ids: Tensor) -> Tensor:
        """Read one more token in each row, and give the logits of the next."""

    def finish(self, row: Row, turn: Turn) -> None:
        """Hear that one of the row's turns has ended."""


class PackedReader:
    """Each prompt is read and kept once. Only a row that splits off copies anything. There is one spare slot."""

    def __init__(
        self,
        policy: Policy,
        decoder: Decoder,
        turns: Sequence[Turn],
        slots: int,
        room: int,
        uses_kernel: bool,
        prefixes: PrefixCache | None = None,
    ) -> None:
        self.policy, self.decoder, self.room, self.prefixes = policy, decoder, room, prefixes
        distinct = dict.fromkeys(tuple(turn.prompt_ids) for turn in turns)
        prompts = [Turn(list(ids), [0], "", "length", 0.0) for ids in distinct]
        packs, starts, end = policy.pack(prompts), {}, (slots + 1) * room
        for ids in (prompts[i].prompt_ids for pack in packs for i in pack.turns):
            starts[tuple(ids)], end = end, end + len(ids)
        self.prompt_spans = [(starts[tuple(turn.prompt_ids)], len(turn.prompt_ids) - 1) for turn in turns] + [(0, 0)]
        self.cache = SharedCache(end, device := policy.hardware.device, uses_kernel)
        if prefixes and prefixes.earlier:
            prefixes.fill(self.cache, starts, decoder, policy.hardware.batch_tokens())
        else:
            for pack in packs:
                layout = self.cache.filling(starts[tuple(prompts[pack.turns[0]].prompt_ids)], pack, policy.tree(pack))
                decoder.hidden(layout, *torch.tensor([[pack.ids], [pack.positions]], device=device))

    def spans(self, row: Row) -> tuple[int, int, int, int]:
        return (*self.prompt_spans[row.turns[0]], row.slot * self.room, row.drawn)

    def follow(self, before: list[Row], rows: list[Row]) -> None:
        moved = [(before[row.parent], row) for row in rows if row.parent is not None]
        moves = [
            torch.tensor([[parent.slot], [row.slot]]) * self.room + torch.arange(row.drawn)
            for parent, row in moved
            if parent.slot != row.slot
        ]
        if moves:
            self.cache.copy(*torch.cat(moves, dim=1).to(self.cache.device))

    def logits(self, spans: Tensor, ids: Tensor) -> Tensor:
        hidden = self.decoder.hidden(self.cache.decoding(spans), ids, spans[:, 1:2] + spans[:, 3:])
        return self.decoder.head(hidden[:, 0])

    def finish(self, row: Row, turn: Turn) -> None:
        if self.prefixes:
            prompt_start, prompt_length, own_start, _ = self.spans(row)
            places = [*range(prompt_start, prompt_start + prompt_length), *range(own_start, own_start + len(turn.ids))]
            self.prefixes.keep(turn.prompt_ids + turn.ids[:-1], self.cache, places)


class PlainReader:
    """The model's own forward pass and cache. All rows begin together, and shorter prompts are padded on the left."""

    def __init__(self, policy: Policy, turns: Sequence[Turn], pad_id: int = 0) -> None:
        self.policy, self.turns, self.pad_id = policy, turns, pad_id
        self.unread: list[list[int]] = []
        self.mask: Tensor | None = None
        """With padding, which of the places that have been read hold a token: [rows, places]."""
        self.past: dict[str, Any] = {}

    def spans(self, row: Row) -> tuple[int, int, int, int]:
        return 0, 0, 0, row.drawn

    def follow(self, before: list[Row], rows: list[Row]) -> None:
        if not before:
            self.unread = [self.turns[row.turns[0]].prompt_ids for row in rows]
        elif (parents := [row.parent for row in rows]) != list(range(len(before))):
            (cache,) = self.past.values()
            cache.reorder_cache(kept := torch.tensor(parents, device=self.policy.hardware.device))
            self.mask = None if self.mask is None else self.mask[kept]

    def logits(self, spans: Tensor, ids: Tensor) -> Tensor:
        is_token = torch.ones_like(ids)
        if prompts := self.unread:
            self.unread, longest = [], max(map(len, prompts))
            ids = ids.new_tensor([[self.pad_id] * (longest - len(own)) + own for own in prompts])
            is_token = ids.new_tensor([[0] * (longest - len(own)) + [1] * len(own) for own in prompts])
            self.mask = is_token[:, :0] if any(len(own) < longest for own in prompts) else None
        size = self.policy.prefill_tokens or ids.shape[1]
        for piece, flags in zip(ids.split(size, dim=1), is_token.split(size, dim=1), strict=True):
            inputs = {"input_ids": piece, "use_cache": True, "logits_to_keep": 1} | self.past
            if self.mask is not None:
                self.mask = torch.cat([self.mask, flags], dim=1)
                positions = (self.mask.cumsum(1)[:, -piece.shape[1] :] - 1).clamp(min=0)
                inputs |= {"attention_mask": self.mask, "position_ids": positions}
            with self.policy.hardware.autocast():
                output = self.policy.model(**inputs)
            # The cache's name depends on the architecture and on the version of transformers.
            self.past = {name: value for name, value in output.items() if isinstance(value, Cache)}
        return output.logits[:, -1]

    def finish(self, row: Row, turn: Turn) -> None:
        pass
