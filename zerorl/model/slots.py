"""Caches of keys and values for rows that are decoded in step, and that split and leave as they go."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torch.nn.functional import scaled_dot_product_attention as attend

from zerorl.model.attention import Layout, Tree
from zerorl.model.packing import Pack


class Slots:
    """The keys and values of rows that are decoded together, written in place: [slots, heads, columns, width].

    Every row's latest token is in the same column. The live rows fill the first slots.
    """

    def __init__(self, slots: int, lengths: list[int], room: int, device: torch.device) -> None:
        self.slots, self.filled, self.columns = slots, max(lengths), max(lengths) + room
        self.first = torch.tensor([self.filled - n for n in lengths] + [0] * (slots - len(lengths)), device=device)
        """The column of each row's first token."""
        self.layers: dict[nn.Module, list[Tensor]] = {}

    def of(self, layer: nn.Module, k: Tensor, v: Tensor) -> list[Tensor]:
        if layer not in self.layers:
            self.layers[layer] = [v.new_empty(self.slots, x.shape[1], self.columns, x.shape[3]) for x in (k, v)]
        return self.layers[layer]

    def filling(self, slot: int, pack: Pack, tree: Tree) -> Layout:
        """Attend as `tree` does, and keep each of its sequences in a slot from `slot` on."""
        places = torch.tensor([[0] * (self.filled - len(path)) + path for path in pack.paths], device=self.first.device)

        def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            for kept, new in zip(self.of(layer, k, v), (k, v), strict=True):
                kept[slot : slot + len(places), :, : self.filled] = new[0][:, places].transpose(0, 1)
            return tree(layer, q, k, v, scale, window)

        return layout

    def copy(self, sources: Tensor, targets: Tensor) -> None:
        self.first[targets] = self.first[sources]
        for kept in (kept for pair in self.layers.values() for kept in pair):
            kept[targets, :, : self.filled] = kept[sources, :, : self.filled]

    def advance(self, rows: int) -> Tensor:
        """Make room for one more token in each row, and return its position."""
        self.filled += 1
        self.visible = torch.arange(self.filled, device=self.first.device) >= self.first[:rows, None, None, None]
        return self.filled - 1 - self.first[:rows, None]

    def __call__(self, layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
        rows, span = len(q), slice(max(0, self.filled - (window or self.filled)), self.filled)
        for kept, new in zip(self.layers[layer], (k, v), strict=True):
            kept[:rows, :, self.filled - 1] = new[:, :, 0]
        keys, values = (kept[:rows, :, span] for kept in self.layers[layer])
        # Query heads that share a key head go in as that head's queries, so the cache is read once and not copied.
        grouped = q.reshape(rows, k.shape[1], -1, q.shape[3])
        return attend(grouped, keys, values, self.visible[..., span], scale=scale).reshape(rows, q.shape[1], 1, -1)


class SharedPromptSlots(Slots):
    """For a CPU: the slots hold only responses, and a prompt's entries are kept and read once for all its rows.

    A row attends to its prompt and to its response apart, and the two results are weighted by the sums of their
    softmaxes, as in Hydragen (Juravsky et al., 2024). It has no sliding window.
    """

    def __init__(self, slots: int, lengths: list[int], room: int, device: torch.device) -> None:
        super().__init__(slots, [0], room, device)
        self.prompts, self.prompt_of = Slots(len(lengths), lengths, 0, device), torch.arange(slots)
        is_padding = torch.arange(max(lengths)) < self.prompts.first[:, None, None, None]
        self.mask = torch.where(is_padding, -torch.inf, 0.0)

    def filling(self, slot: int, pack: Pack, tree: Tree) -> Layout:
        return self.prompts.filling(slot, pack, tree)

    def copy(self, sources: Tensor, targets: Tensor) -> None:
        self.prompt_of[targets] = self.prompt_of[sources]
        super().copy(sources, targets)

    def advance(self, rows: int) -> Tensor:
        self.filled += 1
        prompt = self.prompt_of[:rows]
        rank = one_hot(prompt).cumsum(0)[torch.arange(rows), prompt] - 1  # among the rows of the same prompt
        self.places = (prompt, rank)
        self.rows_of = prompt.new_zeros(self.prompts.slots, int(rank.max()) + 1)
        self.rows_of[self.places] = torch.arange(rows)
        return self.prompts.filled - self.prompts.first[prompt, None] + self.filled - 1

    def __call__(self, layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
        attend_with_sums = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
        rows, caches = len(q), self.of(layer, k, v)
        for kept, new in zip(caches, (k, v), strict=True):
            kept[:rows, :, self.filled - 1] = new[:, :, 0]
        grouped = q.reshape(rows, k.shape[1], -1, q.shape[3])
        own, own_log_sum = attend_with_sums(grouped, *(kept[:rows, :, : self.filled] for kept in caches), scale=scale)

        by_prompt = grouped[self.rows_of].transpose(1, 2).flatten(2, 3)  # [prompts, key heads, queries, width]
        results = attend_with_sums(by_prompt, *self.prompts.layers[layer], attn_mask=self.mask.to(q.dtype), scale=scale)
        shared, shared_log_sum = (x.unflatten(2, (-1, grouped.shape[2])).transpose(1, 2)[self.places] for x in results)

        share = (shared_log_sum - own_log_sum).sigmoid_()[..., None]
        return torch.lerp(own.float(), shared.float(), share).to(q.dtype).reshape(rows, q.shape[1], 1, -1)
