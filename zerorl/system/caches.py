"""What zerorl keeps between runs, for `zerorl cache`."""

from collections.abc import Sequence
from pathlib import Path

from zerorl.errors import ZerorlError, nearest
from zerorl.system.files import cache_folder, remove

CACHES = {
    "tables": "DataFrames that were given as problems. A run needs its table again to resume or be scored",
    "images": "images of problems and observations. Run folders have their own copies",
    "pass-rates": "measured pass rates",
    "practice": "episodes that scaffolds learnt from",
    "testbed": "pretrained base models. Each takes minutes to make again",
    "configured": "links to models, with a changed configuration",
    "merged": "models with a PEFT adapter merged in",
    "digests": "digests of large files",
    "chat-api": "the stand-in tokenizer for chat APIs",
    "webshop": "WebShop's search index",
    "osworld": "OSWorld's task files",
}


def cache_listing() -> str:
    lines = [f"{name:<11}{_bytes(cache_folder() / name) / 1e6:>10,.1f} MB  {about}" for name, about in CACHES.items()]
    return "\n".join([f"In {cache_folder()}:", *lines])


def clear_caches(names: Sequence[str]) -> int:
    """Remove those caches, or with `all` every one, and return the bytes freed. Nothing else there is touched."""
    for name in set(names) - {*CACHES, "all"}:
        raise ZerorlError(f"There is no cache '{name}'. {nearest(name, [*CACHES, 'all'])}")
    folders = [cache_folder() / name for name in CACHES if name in names or "all" in names]
    freed = sum(map(_bytes, folders))
    for folder in folders:
        remove(folder)
    return freed


def _bytes(folder: Path) -> int:
    return sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_dir())
