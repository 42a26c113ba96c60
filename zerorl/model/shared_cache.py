"""A cache of keys and values whose shape never changes, in which the samples of a prompt share that prompt's entries.

Each layer has one array of [keys and values, heads, places, width]. A row of the batch is four numbers, its spans: the
first place and the length of its prompt, and the first place and the length of what it has written itself. A row joins
or leaves the batch by a change to those numbers.
"""

from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention as attend

from zerorl.model.attention import Layout
from zerorl.model.kernels import has_kernel
from zerorl.model.packing import Pack


class SharedCache:
    def __init__(self, places: int, device: torch.device, uses_kernel: bool = False) -> None:
        self.places, self.device, self.uses_kernel = places, device, uses_kernel
        self.layers: dict[nn.Module, Tensor] = {}

    def of(self, layer: nn.Module, v: Tensor) -> Tensor:
        """A layer's array, which is made to suit its values `v`."""
        if layer not in self.layers:
            self.layers[layer] = v.new_empty(2, v.shape[1], self.places, v.shape[3])
        return self.layers[layer]

    def copy(self, sources: Tensor, targets: Tensor) -> None:
        for kept in self.layers.values():
            kept.index_copy_(2, targets, kept.index_select(2, sources))

    def filling(self, start: int, pack: Pack, tree: Layout) -> Layout:
        """Attend as `tree` does, and keep the pack's sequences one after another from the place `start` on."""
        sources = torch.tensor([place for path in pack.paths for place in path], device=self.device)

        def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            self.of(layer, v)[:, :, start : start + len(sources)] = torch.cat([k, v]).index_select(2, sources)
            return tree(layer, q, k, v, scale, window)

        return layout

    def decoding(self, spans: Tensor) -> Layout:
        """Each row has one new token, which is kept after its own span. `spans` is [rows, 4]."""
        places = cache(partial(_visible_places, spans))

        def layout(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
            inputs = q[:, :, 0], k[:, :, 0], v[:, :, 0], self.layers[layer]
            if self.uses_kernel:
                return attend_to_spans(*inputs, spans, scale, window)[:, :, None]
            return _attend_to_places(*inputs, *places(window), scale)[:, :, None]

        return layout


@has_kernel("attention")
def attend_to_spans(
    q: Tensor, k: Tensor, v: Tensor, cache: Tensor, spans: Tensor, scale: float, window: int | None
) -> Tensor:
    """Keep each row's new key and value, and attend to its spans. `q` and the result are [rows, heads, width]."""
    return _attend_to_places(q, k, v, cache, *_visible_places(spans, window), scale)


def _visible_places(spans: Tensor, window: int | None) -> tuple[Tensor, Tensor]:
    """Each row's places from its new token backwards, and which of them are not padding: both [rows, longest]."""
    prompt_start, prompt_length, own_start, own_length = spans[:, :, None].unbind(1)
    latest = prompt_length + own_length
    positions = latest - torch.arange(min(int(latest.max()) + 1, window or 2**62), device=spans.device)
    written = positions.clamp(min=0)  # Padding repeats a place that was written, since any other may hold NaN.
    return written + torch.where(written < prompt_length, prompt_start, own_start - prompt_length), positions >= 0


def _attend_to_places(
    q: Tensor, k: Tensor, v: Tensor, cache: Tensor, places: Tensor, visible: Tensor, scale: float
) -> Tensor:
    cache[:, :, places[:, 0]] = torch.stack([k, v]).transpose(1, 2)
    keys, values = cache[:, :, places].transpose(1, 2)
    # Query heads that share a key head go in as that head's queries, so the keys are not copied for each.
    return attend(q.unflatten(1, (k.shape[1], -1)), keys, values, visible[:, None, None], scale=scale).flatten(1, 2)
