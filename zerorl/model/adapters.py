"""LoRA's factors: saved as a PEFT adapter, and loaded as a frozen branch of each layer.

An adapter changes most weights by less than the spacing of 16-bit numbers, so it is merged only into float32 weights.
A later stage with LoRA trains a new adapter beside the frozen one, and the two are saved as one of their summed rank.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import pad

from zerorl.errors import ZerorlError
from zerorl.system.adapter_folders import WEIGHTS, base_of, scaling

Factors = dict[str, tuple[Tensor, Tensor]]
"""For each layer's name, A of shape [rank, inputs] and B of shape [outputs, rank], with the scaling included."""
PREFIX = "base_model.model."


def read_factors(adapter: Path) -> Factors:
    weights, scale = load_file(adapter / WEIGHTS), scaling(adapter)
    layers = [name.removesuffix(".lora_A.weight") for name in weights if name.endswith(".lora_A.weight")]
    return {
        layer.removeprefix(PREFIX): (
            weights[f"{layer}.lora_A.weight"].float().clone(),  # The file's own tensors would keep it open.
            weights[f"{layer}.lora_B.weight"].float() * scale,
        )
        for layer in layers
    }


def attach(model: Any, factors: Factors, adapter: Path) -> None:
    layers = {_saved_name(model, name): layer for name, layer in model.named_modules()}
    for name, (a, b) in factors.items():
        if name not in layers or _widths(layer := layers[name]) != (a.shape[1], len(b)):
            raise ZerorlError(f"The adapter {adapter} does not fit {base_of(adapter)}, which has no such {name}.")
        layer.register_buffer("frozen_a", a.to(layer.weight.device), persistent=False)
        layer.register_buffer("frozen_b", b.to(layer.weight.device), persistent=False)
        layer.frozen_hook = layer.register_forward_hook(_frozen_branch)


@torch.no_grad()
def merge(model: Any) -> None:
    """Add the frozen branches to the weights, which must be in float32."""
    for layer in (layer for layer in model.modules() if hasattr(layer, "frozen_a")):
        change = layer.frozen_b @ layer.frozen_a
        layer.weight += change if isinstance(layer, nn.Linear) else change.T
        layer.frozen_hook.remove()
        del layer.frozen_a, layer.frozen_b, layer.frozen_hook


@torch.no_grad()
def saved_factors(model: Any) -> dict[str, Tensor]:
    """The tensors of an adapter's file, all of one rank and with a scaling of 1. A model with no adapter has none."""
    factors = {
        PREFIX + _saved_name(model, name): active_factors(layer)
        for name, layer in model.named_modules()
        if is_adapted(layer) and not name.endswith(".base_layer")
    }
    rank, tensors = max((len(a) for a, _ in factors.values()), default=0), {}
    for name, (a, b) in factors.items():
        tensors[f"{name}.lora_A.weight"] = pad(a, (0, 0, 0, rank - len(a))).cpu()
        tensors[f"{name}.lora_B.weight"] = pad(b, (0, rank - len(a))).cpu()
    return tensors


def write_adapter(tensors: dict[str, Tensor], folder: Path, base: str, revision: str | None) -> None:
    from peft import LoraConfig

    rank = len(next(iter(tensors.values())))
    layers = sorted({name.removeprefix(PREFIX).rpartition(".lora_")[0] for name in tensors})
    origin: dict[str, Any] = {"base_model_name_or_path": base, "revision": revision, "task_type": "CAUSAL_LM"}
    config = LoraConfig(r=rank, lora_alpha=rank, **origin)
    config.target_modules = layers  # PEFT would make a set of them, whose order differs from process to process.
    config.save_pretrained(str(folder))
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})


def is_adapted(layer: Any) -> bool:
    return hasattr(layer, "lora_A") or hasattr(layer, "frozen_a")


def active_factors(layer: Any) -> tuple[Tensor, Tensor]:
    """The A and B of all that a linear layer adds to its own product. Their rank is 0 if it adds nothing."""
    base = getattr(layer, "base_layer", layer)
    (inputs, outputs), device = _widths(base), base.weight.device
    pairs = [(torch.empty(0, inputs, device=device), torch.empty(outputs, 0, device=device))]
    if hasattr(layer, "lora_A") and not layer.disable_adapters:
        pairs.append((layer.lora_A["default"].weight, layer.lora_B["default"].weight * layer.scaling["default"]))
    if hasattr(base, "frozen_a"):
        pairs.append((base.frozen_a, base.frozen_b))
    return torch.cat([a for a, _ in pairs]), torch.cat([b for _, b in pairs], dim=1)


def _widths(layer: Any) -> tuple[int, ...]:
    """Of a layer's input and output. GPT-2 has layers of its own kind, which keep their weights transposed."""
    return (layer.in_features, layer.out_features) if isinstance(layer, nn.Linear) else tuple(layer.weight.shape)


def _saved_name(model: Any, name: str) -> str:
    """A language model that is part of a larger one has `saved_base`, the place of its layers in that."""
    return f"{model.saved_base}.{name.partition('.')[2]}" if hasattr(model, "saved_base") else name


def _frozen_branch(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + (inputs[0].to(layer.frozen_a.dtype) @ layer.frozen_a.T @ layer.frozen_b.T).to(output.dtype)
