"""Write a model for `from_pretrained`: a PEFT adapter if it has one, and otherwise all its weights."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from zerorl.errors import ZerorlError, brief
from zerorl.model import adapters
from zerorl.model.pretrained import Pretrained
from zerorl.system.adapter_folders import BASE, CONFIG, adapter_config
from zerorl.system.digests import model_digest
from zerorl.system.files import write_json

SHARD_BYTES = 2 * 10**9
"""A file's weights are all in the host's memory while it is written."""
MODEL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Origin:
    source: str
    """The model or the adapter that a policy was loaded from, and can be loaded from again."""
    base: str
    """The folder or the hub id of its whole weights."""
    digest: str
    """Of those. On the hub, it is their commit."""
    is_local: bool

    @classmethod
    def of(cls, model: Pretrained) -> Self:
        base = model.folder(needs_weights=True)
        return cls(model.source(), base, model_digest(base), Path(base).is_dir())


def save_weights(model: Any, origin: Origin | None, folder: Path) -> None:
    """An adapter names a base that is on the hub. One that is in a folder may move or change, and so is copied."""
    if not (tensors := adapters.saved_factors(model)):
        getattr(model, "save_whole", type(model).save_pretrained)(model, folder, max_shard_size=SHARD_BYTES)
        return
    if origin and origin.is_local:
        adapters.write_adapter(tensors, folder, str((folder / BASE).absolute()), None)
        _copy_base(origin, folder / BASE)
    else:
        adapters.write_adapter(tensors, folder, model.name_or_path, origin.digest if origin else None)
    model.generation_config.save_pretrained(folder)


def name_own_base(written: Path, final: Path) -> None:
    """For PEFT's sake, have an adapter in a temporary folder name its copy of the base where that will be."""
    if (written / BASE).is_dir():
        base = {"base_model_name_or_path": str((final / BASE).absolute())}
        write_json(written / CONFIG, adapter_config(written) | base)


def _copy_base(origin: Origin, target: Path) -> None:
    if not Path(origin.base).is_dir() or model_digest(origin.base) != origin.digest:
        raise ZerorlError(f"{origin.base} has changed since it was loaded. Restore it, and the run resumes.")
    target.mkdir(exist_ok=True)
    for file in (file for pattern in MODEL_FILES for file in Path(origin.base).glob(pattern)):
        shutil.copyfile(file, target / file.name)


@contextmanager
def full_disk_as_oserror() -> Iterator[None]:
    """The Rust and C++ writers report a failed write with types of their own."""
    try:
        yield
    except Exception as error:
        if any(sign in str(error) for sign in ("os error", "inline_container", "file write failed")):
            raise OSError(brief(error)) from error
        raise
