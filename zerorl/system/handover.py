"""Give a child process bytes that may hold a key, such as a pickled closure, without leaving them readable on disk."""

import hashlib
import os
import secrets
from pathlib import Path

VARIABLE = "ZERORL_PLUGINS"


def hand_over(content: bytes, folder: Path) -> dict[str, str]:
    """The child's environment variable. It names a file in `folder`, and holds the only copy of that file's key."""
    key, file = secrets.token_hex(32), folder / "plugins"
    file.write_bytes(_masked(content, key))
    return {VARIABLE: f"{key}:{file}"}


def handed_over() -> bytes | None:
    """What the parent gave. The variable is removed, so that this process's own children do not inherit it."""
    key, _, file = os.environ.pop(VARIABLE, "").partition(":")
    return _masked(Path(file).read_bytes(), key) if file else None


def _masked(content: bytes, key: str) -> bytes:
    stream = hashlib.shake_256(key.encode()).digest(len(content))
    return (int.from_bytes(content) ^ int.from_bytes(stream)).to_bytes(len(content))
