"""The forward pass of a Llama-like model with fused operations, or else with the model's own modules.

For sampling, the fused decoder computes the queries, keys and values in one product, and the gate and its input in
another. It holds its weights in the precision of the arithmetic, so that nothing is cast or repacked for each token.
For training, a GPU joins the weights in each pass. A CPU's passes are short, so it joins the layers' outputs instead.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from zerorl.model import adapters
from zerorl.model.attention import Layout, hidden_states
from zerorl.model.cpu import share_cores
from zerorl.model.hardware import Hardware
from zerorl.model.kernels import has_kernel
from zerorl.model.rounding import RoundingLinear, rounded

FUSED_MODELS = ("llama", "mistral", "qwen2", "qwen3")
KNOWN_MODULES = ("zerorl.", "transformers.", "peft.", "bitsandbytes.", "torch.nn.modules.")
SMALLEST_REPACKED = 2**16  # Smaller matrices gain nothing from oneDNN's layout.


Project = Callable[[list[Any]], Callable[[Tensor], Tensor]]
"""From linear layers that read the same input to a function that gives their outputs side by side."""


class Decoder(Protocol):
    def hidden(self, layout: Layout, ids: Tensor, positions: Tensor) -> Tensor:
        """The last layer's output for `ids`, which are [batch, tokens]."""

    def head(self, hidden: Tensor) -> Tensor:
        """The logits, spare ones included."""


class OwnDecoder:
    """The model's own modules, which serve any architecture."""

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self.model, self.hardware = model, hardware

    def hidden(self, layout: Layout, ids: Tensor, positions: Tensor) -> Tensor:
        with self.hardware.autocast():
            return hidden_states(self.model, layout, ids, positions)

    def head(self, hidden: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self.model.get_output_embeddings()(hidden)


class FusedDecoder:
    """As under autocast, the residual stream and the norms stay in float32."""

    def __init__(self, model: Any, hardware: Hardware, project: Project) -> None:
        self.base, self.dtype = model.base_model, hardware.dtype
        self.layers: list[Any] = [_Layer(layer, hardware.dtype, project) for layer in self.base.layers]
        self.output = project([model.get_output_embeddings()])

    @classmethod
    @torch.no_grad()
    def for_sampling(cls, model: Any, hardware: Hardware) -> Self:
        """A snapshot of the weights."""
        return cls(model, hardware, partial(_Projection, hardware=hardware))

    @classmethod
    def for_training(cls, model: Any, hardware: Hardware, recomputed: int = 0) -> Self:
        """For one pass. The first `recomputed` layers make their activations again in the backward pass."""

        def project(layers: list[Any], x: Tensor) -> Tensor:
            if hardware.kind == "cuda":
                return _Projection(layers, hardware)(x)
            with hardware.autocast():
                return torch.cat([layer(x) for layer in layers], -1) if len(layers) > 1 else layers[0](x)

        decoder = cls(model, hardware, lambda layers: partial(project, layers))
        decoder.layers[:recomputed] = [partial(checkpoint, f, use_reentrant=False) for f in decoder.layers[:recomputed]]
        return decoder

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph can hold a step. Rotations that adapt to the length read it back from the GPU."""
        return self.base.rotary_emb.rope_type not in ("dynamic", "longrope")

    def hidden(self, layout: Layout, ids: Tensor, positions: Tensor) -> Tensor:
        stream, change, norm = self.base.embed_tokens(ids).float(), None, self.base.norm
        cos, sin = (part[:, :, None].to(self.dtype).contiguous() for part in self.base.rotary_emb(stream, positions))
        sin[..., : sin.shape[-1] // 2].neg_()
        for layer in self.layers:
            if stream.is_cpu:
                share_cores()
            stream, change = layer(stream, change, layout, cos, sin)
        return add_and_normalize(stream, change, norm.weight, norm.variance_epsilon, self.dtype)[1]

    def head(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)


class _Layer:
    def __init__(self, layer: Any, dtype: torch.dtype, project: Project) -> None:
        own, mlp = layer.self_attn, layer.mlp
        self.layer, self.dtype, self.eps = layer, dtype, own.config.rms_norm_eps
        self.heads = [own.config.num_attention_heads, own.config.num_key_value_heads]
        self.window = getattr(own, "sliding_window", getattr(own.config, "sliding_window", None))
        self.qkv, self.out = project([own.q_proj, own.k_proj, own.v_proj]), project([own.o_proj])
        self.gate_up, self.down = project([mlp.gate_proj, mlp.up_proj]), project([mlp.down_proj])
        self.head_norms = None
        if hasattr(own, "q_norm"):  # Qwen3
            pairs = zip((own.q_norm, own.k_norm), self.heads, strict=True)
            self.head_norms = torch.cat([norm.weight.float().expand(heads, -1) for norm, heads in pairs])

    def __call__(
        self, stream: Tensor, change: Tensor | None, layout: Layout, cos: Tensor, sin: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`stream` plus the last layer's `change` and the attention's output; and the MLP's output."""
        layer, own = self.layer, self.layer.self_attn
        stream, x = add_and_normalize(stream, change, layer.input_layernorm.weight, self.eps, self.dtype)
        qk, v = self.qkv(x).unflatten(2, (-1, own.head_dim)).split([sum(self.heads), self.heads[1]], dim=2)
        q, k = rotate(qk, cos, sin, self.head_norms, self.eps).transpose(1, 2).split(self.heads, dim=1)
        change = self.out(layout(own, q, k, v.transpose(1, 2), own.scaling, self.window).transpose(1, 2).flatten(2))
        stream, x = add_and_normalize(stream, change, layer.post_attention_layernorm.weight, self.eps, self.dtype)
        return stream, self.down(swiglu(self.gate_up(x)))


@has_kernel("layers")
def add_and_normalize(
    stream: Tensor, change: Tensor | None, weight: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The residual stream with `change` added, and its RMS norm."""
    stream = stream if change is None else stream + change
    return stream, functional.rms_norm(stream, stream.shape[-1:], weight.float(), eps).to(dtype)


@has_kernel("layers")
def rotate(qk: Tensor, cos: Tensor, sin: Tensor, norms: Tensor | None, eps: float) -> Tensor:
    """The rotary embedding of [batch, tokens, heads, width], after an RMS norm of each head if `norms` has weights."""
    if norms is not None:
        qk = (functional.rms_norm(qk.float(), qk.shape[-1:], eps=eps) * norms).to(qk.dtype)
    return qk.roll(qk.shape[-1] // 2, -1).mul_(sin).addcmul_(qk, cos)


@has_kernel("layers")
def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return functional.silu(gate).mul_(up)


class _Projection:
    """Linear layers that read the same input, as one product. Adapters stay apart, since 16 bits would lose them."""

    def __init__(self, layers: list[Any], hardware: Hardware) -> None:
        self.product = _joined_product([getattr(layer, "base_layer", layer) for layer in layers], hardware)
        self.factors = None
        if any(map(adapters.is_adapted, layers)):
            a, b = zip(*map(adapters.active_factors, layers), strict=True)
            self.factors = torch.cat(a).to(hardware.dtype), torch.block_diag(*b).to(hardware.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        if not self.factors:
            return self.product(x)
        (a, b), rows = self.factors, x.flatten(0, -2)
        return self.product(rows).addmm_(rows @ a.T, b.T).unflatten(0, x.shape[:-1])


def can_fuse(model: Any) -> bool:
    """A hook, such as one that steers activations, or a module that the user put in needs the model's own modules."""
    if model.config.model_type not in FUSED_MODELS or model.config.hidden_act != "silu":
        return False
    modules = set(model.modules()) - {model.get_input_embeddings()}
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    hooks = [hook for module in modules for kind in kinds for hook in getattr(module, kind).values()]
    is_ours = all(hook.__module__.startswith(("zerorl.", "transformers.")) for hook in hooks)
    return is_ours and all(type(module).__module__.startswith(KNOWN_MODULES) for module in modules)


@contextmanager
def own_decoder(model: Any, hardware: Hardware) -> Iterator[OwnDecoder]:
    """While it is in use, the model's linear layers hold their weights as a fused decoder would."""
    layers = [layer for layer in model.modules() if type(layer) in (nn.Linear, RoundingLinear)]
    try:
        for layer in layers:
            bias = None if layer.bias is None else layer.bias.detach().to(hardware.dtype)
            product = _product(rounded(layer.weight.detach(), hardware.dtype), bias, hardware)
            vars(layer)["forward"] = lambda x, product=product: product(x.to(hardware.dtype))
        yield OwnDecoder(model, hardware)
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _joined_product(layers: list[Any], hardware: Hardware) -> Callable[[Tensor], Tensor]:
    weights, sizes = [layer.weight for layer in layers], [layer.out_features for layer in layers]
    if not all(weight.is_floating_point() for weight in weights):  # They are quantised, each with its own scales.
        return lambda x: torch.cat([layer.forward(x) for layer in layers], -1)
    if len(layers) == 1:
        weight = rounded(weights[0], hardware.dtype)
    else:
        weight = torch.cat([rounded(own, hardware.dtype) for own in weights])
        for own, part in zip(weights, weight.detach().split(sizes), strict=True):
            if not own.requires_grad and own.dtype == part.dtype:
                own.data = part  # A frozen weight then takes no more memory than before.
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers]).to(hardware.dtype)
    return _product(weight, bias, hardware)


def _product(weight: Tensor, bias: Tensor | None, hardware: Hardware) -> Callable[[Tensor], Tensor]:
    if hardware.has_matmul_kernel and weight.shape[1] % 2 == 0:
        from zerorl.model.kernels.cpu.matmul import PackedLinear

        return PackedLinear(weight, bias)
    if not hardware.repacks or weight.numel() < SMALLEST_REPACKED:
        return partial(functional.linear, weight=weight, bias=bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
    return lambda x: torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")
