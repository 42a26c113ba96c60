"""A changing set of prefixes, and the logits of each one's next token: with prefix-packed or plain attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from zerorl.model.decoder import Decoder, FusedDecoder
from zerorl.model.policy import Policy
from zerorl.model.shared_cache import SharedCache
from zerorl.model.slots import Slots
from zerorl.records import Turn

Prompts = Sequence[Sequence[int]]


class PackedRows:
    """Prompts are read as prefix trees, without padding. Only a row that splits off or moves is ever copied."""

    def __init__(self, policy: Policy, decoder: Decoder, prompts: Prompts, most_rows: int, room: int) -> None:
        self.policy, self.decoder, device = policy, decoder, policy.hardware.device
        packs = policy.pack([Turn(list(ids), [0], "", "length", 0.0) for ids in prompts])
        rows = [row for pack in packs for row in pack.turns]
        self.cache = Slots(most_rows, [len(prompts[row]) for row in rows], room, device)
        last: list[Tensor] = []
        for pack in packs:
            layout = self.cache.filling(sum(map(len, last)), pack, policy.tree(pack))
            ids, positions = torch.tensor([[pack.ids], [pack.positions]], device=device)
            last.append(decoder.hidden(layout, ids, positions)[0, pack.sources])
        self._place(sorted(range(len(rows)), key=rows.__getitem__))
        self._predict(torch.cat(last))

    def select(self, parents: list[int]) -> None:
        """Replace the rows by copies of `parents`. A parent's first child stays in its slot if it can."""
        sources = [self.slot_of[row] for row in parents]
        stays = {slot: child for child, slot in enumerate(sources) if slot < len(parents)}
        free = (slot for slot in range(len(parents)) if slot not in stays)
        targets = [slot if stays.get(slot) == child else next(free) for child, slot in enumerate(sources)]
        if moves := [move for move in zip(sources, targets, strict=True) if move[0] != move[1]]:
            self.cache.copy(*torch.tensor(moves, device=self.slots.device).T)
        self._place(targets)

    def read(self, tokens: Tensor) -> None:
        by_slot = torch.empty_like(tokens).index_copy_(0, self.slots, tokens)
        positions = self.cache.advance(len(tokens))
        self._predict(self.decoder.hidden(self.cache, by_slot[:, None], positions)[:, 0])

    def _place(self, slot_of: list[int]) -> None:
        self.slot_of, self.slots = slot_of, torch.tensor(slot_of, device=self.policy.hardware.device)

    def _predict(self, by_slot: Tensor) -> None:
        logits = self.decoder.head(by_slot[self.slots])
        self.logits = logits[:, : self.policy.vocab_size].float()


def read_prompts(
    policy: Policy, decoder: Decoder, prompts: Prompts, start: int
) -> tuple[SharedCache, list[int], Tensor]:
    """A cache that holds `prompts` from the place `start` on, where each begins in it, and its last hidden state."""
    cache = SharedCache(start + sum(map(len, prompts)), device := policy.hardware.device)
    starts, last = [0] * len(prompts), {}
    for pack in policy.pack([Turn(list(ids), [0], "", "length", 0.0) for ids in prompts]):
        layout = cache.filling(start, pack, policy.tree(pack))
        hidden = decoder.hidden(layout, *torch.tensor([[pack.ids], [pack.positions]], device=device))
        for i, state in zip(pack.turns, hidden[0, pack.sources], strict=True):
            starts[i], last[i], start = start, state, start + len(prompts[i])
    return cache, starts, torch.stack([last[i] for i in range(len(prompts))])


class SpanRows:
    """For a CPU's kernels. A prompt is kept once for all its rows, and only a row that splits off copies anything."""

    def __init__(self, policy: Policy, decoder: Decoder, prompts: Prompts, most_rows: int, room: int) -> None:
        self.policy, self.decoder, self.drawn = policy, decoder, 0
        self.cache, starts, last = read_prompts(policy, decoder, prompts, most_rows * room)
        self.slots = {slot * room for slot in range(most_rows)}
        self.spans = [
            (start, len(ids), row * room) for row, (start, ids) in enumerate(zip(starts, prompts, strict=True))
        ]
        """For each row: where its prompt begins, that prompt's length, and where its response begins."""
        self._predict(last)

    def select(self, parents: list[int]) -> None:
        """Replace the rows by copies of `parents`. A parent's first child keeps its slot."""
        free = sorted(self.slots - {self.spans[row][2] for row in parents}, reverse=True)
        children, moves, kept = [], [], set()
        for start, length, slot in (self.spans[row] for row in parents):
            if slot in kept:
                moves.append((slot, slot := free.pop()))
            kept.add(slot)
            children.append((start, length, slot))
        if moves and self.drawn:
            self.cache.copy(*(torch.tensor(moves).T[:, :, None] + torch.arange(self.drawn)).flatten(1))
        self.spans = children

    def read(self, tokens: Tensor) -> None:
        spans = torch.tensor([(*span, self.drawn) for span in self.spans])
        hidden = self.decoder.hidden(self.cache.decoding(spans), tokens[:, None], spans[:, 1:2] + self.drawn)
        self.drawn += 1
        self._predict(hidden[:, 0])

    def _predict(self, hidden: Tensor) -> None:
        self.logits = self.decoder.head(hidden)[:, : self.policy.vocab_size].float()


class PlainRows:
    """The model's own forward pass and cache. The prompts must be of one length."""

    def __init__(self, policy: Policy, decoder: Decoder, prompts: Prompts, most_rows: int, room: int) -> None:
        self.policy = policy
        self.past: dict[str, Any] = {}
        ids = torch.tensor(prompts, device=policy.hardware.device)
        for piece in ids.split(policy.prefill_tokens or ids.shape[1], dim=1):
            self._forward(piece)

    def select(self, parents: list[int]) -> None:
        if parents != list(range(len(self.logits))):
            (cache,) = self.past.values()
            cache.reorder_cache(torch.tensor(parents, device=self.logits.device))

    def read(self, tokens: Tensor) -> None:
        self._forward(tokens[:, None])

    def _forward(self, ids: Tensor) -> None:
        with self.policy.hardware.autocast():
            output = self.policy.model(input_ids=ids, use_cache=True, logits_to_keep=1, **self.past)
        # The cache's name depends on the architecture and on the version of transformers.
        self.past = {name: value for name, value in output.items() if isinstance(value, Cache)}
        self.logits = output.logits[:, -1, : self.policy.vocab_size].float()


def start_rows(policy: Policy, decoder: Decoder, prompts: Prompts, most_rows: int, room: int) -> Any:
    """Read `prompts` by the fastest way that is right for this model."""
    has_kernels = isinstance(decoder, FusedDecoder) and policy.hardware.device.type == "cpu"
    kind = SpanRows if has_kernels else PackedRows if policy.can_pack else PlainRows
    return kind(policy, decoder, prompts, most_rows, room)
