"""SHA-256 digests of whole files and of a model's files."""

import hashlib
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from zerorl.seeds import derive
from zerorl.system.adapter_folders import base_of, is_adapter
from zerorl.system.files import cache_folder

CACHED_BYTES = 2**22
"""The digest of a file of this size or more is cached, so that a model's weights are read once."""
SETTLED_NS = 2 * 10**9
"""A file that changed more recently than this could change again within the same tick of the file system's clock."""
NOT_PART_OF_A_MODEL = ("README.md", "prompt.json", "pretrain.json", "trained_on.json")


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def file_digest(file: Path) -> str:
    """The cache is keyed by the inode's change time too, which `cp -p` and `touch` cannot set back."""
    stat = file.stat()
    key = derive(str(file.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    entry = cache_folder() / "digests" / f"{key:016x}"
    is_cached = stat.st_size >= CACHED_BYTES and time.time_ns() - stat.st_ctime_ns > SETTLED_NS
    if is_cached and entry.is_file() and len(digest := entry.read_text()) == 64:
        return digest
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    if is_cached:
        with suppress(OSError):  # A cache that cannot be written only costs time.
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_text(digest)
    return digest


def files_digest(folder: Path, files: Iterable[Path]) -> str:
    """Of the files' contents and their names within `folder`."""
    ordered = sorted(file for file in files if file.is_file())
    with ThreadPoolExecutor() as threads:
        digests = list(threads.map(file_digest, ordered))
    return text_digest(repr(list(zip((file.relative_to(folder).as_posix() for file in ordered), digests, strict=True))))


def path_digest(path: Path) -> str:
    """Of a file, or of the files under a folder that are not hidden."""
    if not path.is_dir():
        return file_digest(path) if path.is_file() else "missing"
    return files_digest(path, (file for file in path.rglob("*") if "/." not in f"/{file.relative_to(path).as_posix()}"))


def model_digest(model: str) -> str:
    """Of a folder's weights, configuration and tokenizer, and of an adapter's base. For a hub's model, its commit."""
    if not (folder := Path(model)).is_dir():
        return config_file(model).parent.name
    own = files_digest(folder, (file for file in folder.glob("[!.]*") if file.name not in NOT_PART_OF_A_MODEL))
    base = base_of(folder) if is_adapter(model) else model
    return own if Path(base).resolve() == folder.resolve() else text_digest(own + model_digest(base))


def config_file(model: str) -> Path:
    """The `config.json` of a model's folder or hub id. Unlike transformers, this does not import torch."""
    if Path(model).is_dir():
        return Path(model, "config.json")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "config.json"))
