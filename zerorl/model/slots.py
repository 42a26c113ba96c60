"""A cache of keys and values that needs no kernel, for rows that are decoded in step."""

import torch
from torch import Tensor, nn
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
