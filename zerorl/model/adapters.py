"""Carry what LoRA learned into a later stage that computes in bfloat16.

An adapter changes most weights by less than bfloat16's spacing, so a merged model loses it when it is rounded. A saved
model therefore keeps the low-rank factors beside its merged weights. In bfloat16 they are taken out of the weights
again, and applied as a frozen branch of each layer.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

FILE = "merged_adapters.pt"
Factors = dict[str, tuple[Tensor, Tensor]]
"""For each layer's name, A of shape [rank, inputs] and B of shape [outputs, rank], with the scaling included."""


def has_factors(model: str) -> bool:
    return (Path(model) / FILE).is_file()


@torch.no_grad()
def unmerge(model: Any, folder: str, dtype: torch.dtype) -> None:
    """Take the saved factors out of a float32 model, round what remains to `dtype`, and attach the factors."""
    factors: Factors = torch.load(Path(folder) / FILE, weights_only=True)
    for name, (a, b) in factors.items():
        _add(model.get_submodule(name), -b @ a)
    for weight in model.parameters():  # Buffers, such as the rotary frequencies, stay in float32.
        weight.data = weight.data.to(dtype)
    for name, (a, b) in factors.items():
        layer = model.get_submodule(name)
        layer.register_buffer("frozen_a", a, persistent=False)
        layer.register_buffer("frozen_b", b, persistent=False)
        layer.register_forward_hook(_frozen_branch)


@torch.no_grad()
def merge(model: Any, adapter: Any) -> Factors:
    """Merge the trained adapter and any frozen one into the weights, in float32, and return their factors."""
    parts: dict[str, list[tuple[Tensor, Tensor]]] = {}
    if adapter is not None:
        adapter.to("cpu", torch.float32)
        for name, layer in model.named_modules():
            if hasattr(layer, "lora_A"):
                b = layer.lora_B["default"].weight * layer.scaling["default"]
                parts[name] = [(layer.lora_A["default"].weight, b)]
        adapter.merge_and_unload()
    for name, layer in model.named_modules():
        if hasattr(layer, "frozen_a"):
            parts.setdefault(name, []).append((layer.frozen_a, layer.frozen_b))
            _add(layer, layer.frozen_b @ layer.frozen_a)
            layer.frozen_b = torch.zeros_like(layer.frozen_b)
    return {
        name: (torch.cat([a for a, _ in pairs]).cpu(), torch.cat([b for _, b in pairs], dim=1).cpu())
        for name, pairs in parts.items()
    }


def active_factors(layer: Any) -> tuple[Tensor, Tensor]:
    """The A and B of all that a linear layer adds to its own product. Their rank is 0 if it adds nothing."""
    pairs = [(layer.weight.new_empty(0, layer.in_features), layer.weight.new_empty(layer.out_features, 0))]
    if hasattr(layer, "lora_A") and not layer.disable_adapters:
        pairs.append((layer.lora_A["default"].weight, layer.lora_B["default"].weight * layer.scaling["default"]))
    if hasattr(base := getattr(layer, "base_layer", layer), "frozen_a"):
        pairs.append((base.frozen_a, base.frozen_b))
    return torch.cat([a for a, _ in pairs]), torch.cat([b for _, b in pairs], dim=1)


def _add(layer: Any, change: Tensor) -> None:
    layer.weight += change if isinstance(layer, nn.Linear) else change.T  # GPT-2 keeps its weights transposed.


def _frozen_branch(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + (inputs[0].to(layer.frozen_a.dtype) @ layer.frozen_a.T @ layer.frozen_b.T).to(output.dtype)
