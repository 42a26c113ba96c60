"""Merge an adapter into its base once, in the cache."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from zerorl.extend import ZerorlError
from zerorl.extend.running import Pretrained, load_tokenizer, loading
from zerorl.extend.system import cache_folder, exclusive, model_digest, read_json, replacing, text_digest


class MergedModel(Pretrained):
    def __init__(self, spec: Any) -> None:
        super().__init__(spec.model)

    def folder(self, needs_weights: bool = False) -> str:
        return str(merged_model(Path(self.name).expanduser()))


def merged_model(adapter: Path) -> Path:
    base = _base_of(adapter)
    with loading(base):
        key = text_digest(model_digest(str(adapter)) + model_digest(base))[:16]
    if not (folder := cache_folder().absolute() / "merged" / key).exists():
        with exclusive(folder):
            if not folder.exists():
                with replacing(folder) as partial:
                    _merge(adapter, base, partial)
    return folder


def _base_of(adapter: Path) -> str:
    """The model in the adapter's own folder, or else the one that it names, here or beside it."""
    if any(adapter.glob("model*.safetensors")):
        return str(adapter)
    if not (base := read_json(adapter / "adapter_config.json", "peft_type").get("base_model_name_or_path")):
        raise ZerorlError(f"{adapter / 'adapter_config.json'} names no base model. Set its base_model_name_or_path.")
    nearby = (Path(base), adapter.parent / base, adapter.parent / Path(base).name)
    return next((str(place) for place in nearby if (place / "config.json").is_file()), base)


def _merge(adapter: Path, base: str, out: Path) -> None:
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    from zerorl.extend.training import adapters

    with loading(base), TemporaryDirectory() as plain:
        # transformers would load an adapter that it finds beside the weights, and PEFT would then add it again.
        for file in Path(base).glob("[!.]*") if base == str(adapter) else ():
            if not file.name.startswith("adapter_"):
                Path(plain, file.name).symlink_to(file.resolve())
        model: Any = AutoModelForCausalLM.from_pretrained(plain if base == str(adapter) else base, dtype=torch.float32)
    with loading(str(adapter)):
        tuned: Any = PeftModel.from_pretrained(model, str(adapter))
        factors = adapters.merge(model, tuned)
    model.save_pretrained(out)
    load_tokenizer(str(adapter) if (adapter / "tokenizer_config.json").is_file() else base).save_pretrained(out)
    if factors:
        torch.save(factors, out / adapters.FILE)
