"""How much memory a run needs, worked out from the model's configuration before any weights load."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn
from transformers import AutoModelForCausalLM

from zerorl.errors import ZerorlError
from zerorl.model.hardware import Hardware, activation_values, cache_values
from zerorl.model.pretrained import Pretrained, loading
from zerorl.spec.training import LoraSpec
from zerorl.system.torchrun import torchrun_place

PROMPT_TOKENS = 64  # a short prompt, so that the estimate errs low
LEAST_LOGITS = 2**26  # The fewest that the head works on at once, on any hardware.


@dataclass(frozen=True)
class Workload:
    """A model and what a run does with it, as far as that decides how it is loaded and the memory that it takes."""

    model: Pretrained
    lora: LoraSpec
    freeze_embeddings: bool
    max_new_tokens: int
    batch_tokens: int | None
    stages: tuple[str, ...]
    """The stages that train it."""
    processes: int
    sharded: bool
    frozen_copies: tuple[str, ...]
    """What each further copy of the weights is for."""


def skeleton(model: Pretrained) -> Any:
    """The model with weights that have shapes and no values."""
    with loading(model.name), torch.device("meta"):
        return AutoModelForCausalLM.from_config(model.config())


def weight_dtype(work: Workload, hardware: Hardware) -> torch.dtype:
    """Weights that train are in float32. So are those that bfloat16 would round, such as an earlier run's."""
    is_exact = not work.stages and work.model.config().dtype == hardware.dtype
    return hardware.dtype if work.lora.rank or is_exact else torch.float32


def footprint(work: Workload, hardware: Hardware) -> dict[str, int]:
    """Bytes that one process holds at its peak, by use, with batches as small as they can become."""
    model = skeleton(work.model)
    config, head = model.config.get_text_config(), model.get_output_embeddings()
    count = trained = sum(weight.numel() for weight in model.parameters())
    if work.lora.rank:
        layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer is not head]
        trained = work.lora.rank * sum(layer.in_features + layer.out_features for layer in layers)
    elif work.freeze_embeddings:
        trained -= sum(weight.numel() for weight in {head.weight, model.get_input_embeddings().weight})
    size, tokens = hardware.dtype.itemsize, PROMPT_TOKENS + work.max_new_tokens
    stored = weight_dtype(work, hardware).itemsize
    weights = stored * count + (4 * trained if work.lora.rank else 0)
    is_frozen = work.lora.rank or stored < 4
    copy = size * count if hardware.repacks or not is_frozen else 0
    sampling = {"a copy of the weights for sampling": copy, "the cache": size * tokens * cache_values(config)}
    if not work.stages:
        return {"weights": weights, **sampling}

    layer, depth = size * activation_values(config), config.num_hidden_layers
    token = layer + 4 * depth * config.hidden_size if hardware.recomputes(work.max_new_tokens) else layer * depth
    if hardware.device.type == "cpu":  # where the system kills a process instead of letting it try a smaller batch
        tokens = max(tokens, hardware.batch_tokens(work.batch_tokens, work.max_new_tokens))
    updating = {
        "gradients": 4 * trained,
        "activations": tokens * token + 12 * min(LEAST_LOGITS, tokens * config.vocab_size),
    }
    held = {"weights": weights, "Adam's moments": 8 * trained}
    is_sharded = work.sharded and work.stages == ("grpo",)  # No other stage is sharded.
    if is_sharded:
        held = {part: whole // work.processes for part, whole in held.items()}
        updating["gradients"] //= work.processes
        # A sharded run begins and ends with the whole float32 model, and in between keeps a rounded one.
        unsharded = {"weights": weights + weights // work.processes, **sampling}
        held["the whole model for sampling"] = weights = size * count
        sampling = {"the cache": sampling["the cache"]}
    held |= dict.fromkeys(work.frozen_copies, weights)
    peaks = [held | sampling, held | updating, *([unsharded] if is_sharded else [])]
    return max(peaks, key=lambda parts: sum(parts.values()))


def capacity(hardware: Hardware) -> int:
    if hardware.device.type == "cuda":
        return torch.cuda.get_device_properties(hardware.device).total_memory
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def check_fit(work: Workload, hardware: Hardware) -> None:
    parts = footprint(work, hardware)
    sharing = work.processes if "grpo" in work.stages and hardware.device.type == "cpu" and not torchrun_place() else 1
    if (needed := sharing * sum(parts.values())) <= (available := capacity(hardware)):
        return
    largest = sorted(parts, key=parts.__getitem__, reverse=True)[:3]
    fixes = ["set lora.rank=32"] if work.stages and not work.lora.rank else []
    fixes += ["lower processes"] if sharing > 1 else []
    if "grpo" in work.stages and not work.lora.rank and hardware.device.type == "cuda":
        counts = (n for n in (2, 4, 8, 16, 32, 64) if n >= work.processes)
        sharded = (replace(work, sharded=True, processes=n) for n in counts)
        # A fifth is left for batches that are larger than the smallest.
        if fitting := next((s for s in sharded if sum(footprint(s, hardware).values()) <= 0.8 * available), None):
            fixes.append(f"set sharded=true and processes={fitting.processes}")
    fixes += ["lower max_new_tokens or batch_tokens"] if largest[0] in ("activations", "the cache") else []
    shares = ", ".join(f"{parts[part] / 1e9:.1f} for {part}" for part in largest)
    raise ZerorlError(
        f"{work.model.name} needs at least {needed / 1e9:.1f} GB ({shares}), "
        f"and the {hardware.device.type} has {available / 1e9:.1f} GB.\n"
        f"{', or '.join([*fixes, 'choose a smaller model']).capitalize()}."
    )
