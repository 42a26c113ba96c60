"""A cache of keys and values whose shape never changes, in which the samples of a prompt share that prompt's entries.

Each layer has one array of [keys and values, heads, places, width]. A row of the batch is four numbers, its spans: the
first place and the length of its prompt, and the first place and the length of what it has written itself. A row joins
or leaves the batch by a change to those numbers.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as attend

from zerorl.model.attention import Layout
from zerorl.model.kernels import has_kernel
from zerorl.model.packing import Pack


class SharedCache:
    def __init__(self, places: int, device: torch.device) -> None:
        self.places, self.device = places, device
        self.layers: dict[nn.Module, Tensor] = {}

    def copy(self, sources: Tensor, targets: Tensor) -> None:
        for kept in self.layers.values():
            kept.index_copy_(2, targets, kept.index_select(2, sources))

    def filling(self, start: int, pack: Pack, tree: Layout) -> Layout:
        """Attend as `tree` does, and keep the pack's sequences one after another from the place `start` on."""
        sources = torch.tensor([place for path in pack.paths for place in path], device=self.device)

        def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            if layer not in self.layers:
                self.layers[layer] = v.new_empty(2, v.shape[1], self.places, v.shape[3])
            self.layers[layer][:, :, start : start + len(sources)] = torch.cat([k, v]).index_select(2, sources)
            return tree(layer, q, k, v, scale, window)

        return layout

    def decoding(self, spans: Tensor) -> Layout:
        """Each row has one new token, which is kept after its own span. `spans` is [rows, 4]."""

        def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            mixed = attend_to_spans(q[:, :, 0], k[:, :, 0], v[:, :, 0], self.layers[layer], spans, scale, window)
            return mixed[:, :, None]

        return layout


@has_kernel("attention")
def attend_to_spans(
    q: Tensor, k: Tensor, v: Tensor, cache: Tensor, spans: Tensor, scale: float, window: int | None
) -> Tensor:
    """Keep each row's new key and value, and attend to its spans. `q` and the result are [rows, heads, width]."""
    mixed = []
    for row, (prompt_start, prompt_length, own_start, own_length) in enumerate(spans.tolist()):
        cache[:, :, own_start + own_length] = torch.stack([k[row], v[row]])
        places = [*range(prompt_start, prompt_start + prompt_length), *range(own_start, own_start + own_length + 1)]
        keys, values = cache[:, :, places[-(window or len(places)) :]]
        mixed.append(attend(q[row].unflatten(0, (len(keys), -1)), keys, values, scale=scale).flatten(0, 1))
    return torch.stack(mixed)
