"""What a PEFT adapter's folder holds, and where its base model is. None of this needs torch."""

import math
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from zerorl.errors import ZerorlError, brief
from zerorl.system.files import read_json

CONFIG, WEIGHTS, BASE = "adapter_config.json", "adapter_model.safetensors", "base"
PLAIN_KEYS = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "base_model_name_or_path", "revision"),
    *("r", "lora_alpha", "use_rslora", "lora_dropout", "bias", "init_lora_weights", "inference_mode"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *("megatron_core", "qalora_group_size"),  # PEFT writes these whether or not they are used.
}
"""Any other key that is set may belong to a variant, such as DoRA, which is more than a sum of B times A."""


def is_adapter(model: str) -> bool:
    return Path(model, CONFIG).expanduser().is_file()


def adapter_config(adapter: Path) -> dict[str, Any]:
    return read_json(adapter / CONFIG, "peft_type")


def plain_lora(model: str) -> Path | None:
    """The folder, if it holds only the low-rank factors of linear layers, as a LoRA run saves them."""
    folder = Path(model).expanduser()
    if not is_adapter(model) or not (folder / WEIGHTS).is_file() or (folder / "config.json").is_file():
        return None
    config = adapter_config(folder)
    keeps_base = config.get("init_lora_weights", True) in (True, False, "gaussian")  # PiSSA and others change it.
    if config["peft_type"] != "LORA" or not keeps_base or any(config[key] for key in config.keys() - PLAIN_KEYS):
        return None
    try:
        with safe_open(folder / WEIGHTS, "numpy") as file:
            names = file.keys()
    except SafetensorError as error:
        raise ZerorlError(f"{folder / WEIGHTS} is damaged: {brief(error)}. Restore it from a copy.") from error
    return folder if all(name.endswith((".lora_A.weight", ".lora_B.weight")) for name in names) else None


def scaling(adapter: Path) -> float:
    config = adapter_config(adapter)
    rank, alpha = config.get("r", 8), config.get("lora_alpha", 8)  # PEFT's defaults
    if not (isinstance(rank, int) and rank > 0 and isinstance(alpha, int | float)):
        raise ZerorlError(f"{adapter / CONFIG} needs numbers for r and lora_alpha, and has {rank!r} and {alpha!r}.")
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def base_of(adapter: Path) -> str:
    """The model in the adapter's own folder, or else the one that it names, here or beside it."""
    if (adapter / BASE / "config.json").is_file():
        return str(adapter / BASE)
    if any(adapter.glob("model*.safetensors")):
        return str(adapter)
    if not (base := adapter_config(adapter).get("base_model_name_or_path")):
        raise ZerorlError(f"{adapter / CONFIG} names no base model. Set its base_model_name_or_path.")
    nearby = (Path(base), adapter.parent / base, adapter.parent / Path(base).name)
    return next((str(place) for place in nearby if (place / "config.json").is_file()), base)
