"""Work that several runs have in common. The first to need it does it, and the others read it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from zerorl.errors import ZerorlError


@contextmanager
def turn_at(path: Path) -> Iterator[Path]:
    """Wait until no other run is making `path`. If it does not exist then, it is the caller's to make."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise ZerorlError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    try:
        yield path
    finally:
        lock.release()
