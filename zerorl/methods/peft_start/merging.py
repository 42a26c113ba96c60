"""Merge an adapter into its base once, in the cache."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from zerorl.extend.running import Pretrained, load_tokenizer, loading
from zerorl.extend.system import base_of, cache_folder, exclusive, link, model_digest, replacing


class MergedModel(Pretrained):
    def __init__(self, spec: Any) -> None:
        super().__init__(spec.model)

    def folder(self, needs_weights: bool = False) -> str:
        return str(merged_model(Path(self.name).expanduser()))


def merged_model(adapter: Path) -> Path:
    base = base_of(adapter)
    with loading(base):
        key = model_digest(str(adapter))[:16]
    if not (folder := cache_folder().absolute() / "merged" / key).exists():
        with exclusive(folder):
            if not folder.exists():
                with replacing(folder) as partial:
                    _merge(adapter, base, partial)
    return folder


def _merge(adapter: Path, base: str, out: Path) -> None:
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    with loading(base), TemporaryDirectory() as plain:
        # transformers would load an adapter that it finds beside the weights, and PEFT would then add it again.
        for file in Path(base).glob("[!.]*") if base == str(adapter) else ():
            if not file.name.startswith("adapter_"):
                link(Path(plain, file.name), file)
        model: Any = AutoModelForCausalLM.from_pretrained(plain if base == str(adapter) else base, dtype=torch.float32)
    with loading(str(adapter)):
        tuned: Any = PeftModel.from_pretrained(model, str(adapter))
    tuned.merge_and_unload().save_pretrained(out)
    load_tokenizer(str(adapter) if (adapter / "tokenizer_config.json").is_file() else base).save_pretrained(out)
