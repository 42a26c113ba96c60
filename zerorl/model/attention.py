"""Attention that knows how its batch is laid out, plugged into a Hugging Face model in place of the model's own.

The model keeps its projections, rotations and norms, so this serves any architecture that uses transformers'
attention interface. A call without a `layout` gets ordinary attention. Tensors are [batch, heads, tokens, width].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as attend
from transformers import AttentionInterface, AttentionMaskInterface

from zerorl.model import kernels
from zerorl.model.cpu import share_cores
from zerorl.model.devices import sent
from zerorl.model.packing import Pack

NAME = "zerorl"
MOST_KEY_COPIES = 8
MOST_KERNEL_KEYS = 2048
"""Beyond this, a block's keys outgrow a core's cache, and PyTorch's attention is faster than the CPU's kernel."""


class Layout(Protocol):
    def __call__(
        self, layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None
    ) -> Tensor: ...


def _attention(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any) -> Any:
    if q.is_cpu:
        share_cores()
    if (layout := options.pop("layout", None)) is None:
        return _in_float32_on_a_cpu(
            lambda *tensors: AttentionInterface()["sdpa"](layer, *tensors, **options)[0], q, k, v, mask
        ), None
    scale = options.get("scaling") or q.shape[3] ** -0.5
    mixed = layout(layer, q.to(v.dtype), k.to(v.dtype), v, scale, options.get("sliding_window"))
    return mixed.transpose(1, 2).contiguous(), None


def _in_float32_on_a_cpu(attention: Callable[..., Tensor], *tensors: Any) -> Tensor:
    """For training in bfloat16, whose backward pass is faster so. The third tensor has the values."""
    is_bfloat16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    if not is_bfloat16 or torch.is_inference_mode_enabled():
        return attention(*tensors)
    with torch.autocast("cpu", enabled=False):
        floats = [x.float() if x is not None and x.is_floating_point() else x for x in tensors]
        return attention(*floats).to(tensors[2].dtype)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])


def hidden_states(model: Any, layout: Layout, ids: Tensor, positions: Tensor) -> Tensor:
    """The last layer's output for `ids`, which are [batch, tokens]."""
    unused = ids.new_zeros(1, 1, 1, 1, dtype=torch.bool)  # given any 4-dimensional mask, the model builds none
    inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": unused}
    return model.base_model(**inputs, use_cache=False, layout=layout).last_hidden_state


@dataclass
class _Block:
    """The tokens from `start` to `end`, and the earlier ones that any of them sees."""

    start: int
    end: int
    above: list[int]
    branches: bool = False

    @property
    def keys(self) -> list[int]:
        return [*self.above, *range(self.start, self.end)]


class Tree:
    """One pack. It is cut into blocks that each meet only their own ancestors, so no branch pays for another.

    A long branch is a block of its own and needs no mask: it costs what it would as a separate sequence. On a GPU,
    FlashAttention takes all the branches in one call, as sequences of different lengths.
    """

    def __init__(self, pack: Pack, device: torch.device, block_tokens: int) -> None:
        self.pack, self.device, self.block_tokens = pack, device, block_tokens
        self.most_kernel_keys: float = MOST_KERNEL_KEYS
        self.windows: set[int | None] = set()
        """The sizes of attention window that the layers have asked for."""
        self.masks: dict[int | None, list[Tensor | None]] = {}
        """For each of those, the mask of each block."""

    def __call__(self, layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
        self.windows.add(window)
        if _has_flash_attention(v) and self.branches:
            return self.branches.attend(q, k, v, scale, window)
        if q.is_cpu and v.dtype != torch.float16 and self.tables:
            from zerorl.model.kernels.cpu.tree import attend_to_ancestors

            q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
            return attend_to_ancestors(q, k, v, *self.tables, scale, window).transpose(0, 1)[None]
        return _in_float32_on_a_cpu(partial(self.attend_by_block, scale=scale, window=window), q, k, v)

    def attend_by_block(self, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
        if window not in self.masks:
            self.masks[window] = [self._mask(block, window) for block in self.blocks]
        masks, share = self.masks[window], q.shape[1] // k.shape[1]
        # One gather serves all the blocks, since the backward pass of each gather fills a tensor of the whole pack.
        counts = [len(block.above) + block.end - block.start for block in self.blocks]
        keys, values = (x.index_select(2, self.places).repeat_interleave(share, 1).split(counts, 2) for x in (k, v))
        queries, parts = q.split([block.end - block.start for block in self.blocks], 2), []
        for block, own, its_keys, its_values, mask in zip(self.blocks, queries, keys, values, masks, strict=True):
            if mask is None:  # The fused causal kernel wants a query for each key.
                padded = functional.pad(own, (0, 0, len(block.above), 0))
                whole = attend(padded, its_keys, its_values, is_causal=True, scale=scale)
                parts.append(whole[:, :, len(block.above) :])
            else:
                parts.append(attend(own, its_keys, its_values, mask, scale=scale))
        return torch.cat(parts, dim=2)

    @cached_property
    def blocks(self) -> list[_Block]:
        return _cut(self.pack, self.block_tokens)

    @cached_property
    def places(self) -> Tensor:
        """The places of the keys of one block after another."""
        return torch.tensor([key for block in self.blocks for key in block.keys], device=self.device)

    @cached_property
    def tables(self) -> tuple[Tensor, Tensor] | None:
        """The blocks and their keys, as the CPU's kernel takes them."""
        counts = [len(block.above) + block.end - block.start for block in self.blocks]
        if max(counts) > self.most_kernel_keys:
            return None
        bounds = zip(self.blocks, pairwise([0, *accumulate(counts)]), strict=True)
        ends, positions = torch.tensor([self.pack.ends, self.pack.positions])[:, self.places]
        blocks = torch.tensor([(block.start, block.end, *columns) for block, columns in bounds])
        return blocks, torch.stack([self.places, ends, positions]).int()

    @cached_property
    def branches(self) -> "_Branches | None":
        """Each branch gets a copy of its ancestors' keys. That is too much for many short branches of a long prompt."""
        blocks = _cut(self.pack, 0)
        if sum(len(block.above) for block in blocks) > MOST_KEY_COPIES * len(self.pack.ids):
            return None
        return _Branches(blocks, self.device)

    def _mask(self, block: _Block, window: int | None) -> Tensor | None:
        keys = torch.tensor(block.keys, device=self.device)
        if not block.branches and 2 * len(block.above) <= len(keys) <= (window or len(keys)):
            return None
        ends, positions = keys.new_tensor([(self.pack.ends[key], self.pack.positions[key]) for key in block.keys]).T
        own = slice(len(block.above), None)
        visible = (keys <= keys[own, None]) & (keys[own, None] < ends)
        return visible & (positions[own, None] - positions < window) if window else visible


def _cut(pack: Pack, block_tokens: int) -> list[_Block]:
    blocks: list[_Block] = []
    start = 0
    for path in pack.paths:
        if (end := path[-1] + 1) <= start:
            continue
        if blocks and end - blocks[-1].start <= block_tokens:
            blocks[-1].end, blocks[-1].branches = end, True
        else:
            blocks.append(_Block(start, end, path[: len(path) - (end - start)]))
        start = end
    return blocks


def _has_flash_attention(v: Tensor) -> bool:
    fits = v.is_cuda and v.dtype != torch.float32 and v.shape[3] % 8 == 0 and v.shape[3] <= 128
    return fits and kernels.run_on(v.device) and torch.backends.cuda.is_flash_attention_available()


class _Branches:
    """Unbranched blocks as FlashAttention's sequences. Its causal mask aligns the last query with the last key."""

    def __init__(self, blocks: list[_Block], device: torch.device) -> None:
        keys = [block.keys for block in blocks]
        self.places = sent(list(chain.from_iterable(keys)), device)
        lengths = [[block.end - block.start for block in blocks], [len(own) for own in keys]]
        self.starts = [sent([0, *accumulate(each)], device, np.int32) for each in lengths]
        self.longest = [max(2, *each) for each in lengths]  # With 1, it would take a path that is only for decoding.

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, window: int | None) -> Tensor:
        """The public `varlen_attn` may choose cuDNN, and its arguments differ between versions of torch."""
        keys, values = (x[0].transpose(0, 1).index_select(0, self.places) for x in (k, v))
        options = {"scale": scale} | ({"window_size_left": window - 1, "window_size_right": 0} if window else {})
        inputs = (q[0].transpose(0, 1), keys, values, *self.starts, *self.longest)
        return torch.ops.aten._flash_attention_forward(*inputs, 0.0, True, False, **options)[0].transpose(0, 1)[None]
