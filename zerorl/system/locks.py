"""Locks between processes. The system frees a lock when its process ends, however it ends."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from zerorl.errors import ZerorlError

LOCK_SECONDS = 3  # The kernel of a killed `zerorl run` takes about a second to notice and let go.


def sole_writer(folder: Path, seconds: float | None = None) -> AbstractContextManager[None]:
    """Be the only writer of `folder`, or fail after a short wait."""
    return _holding(folder / ".lock", seconds or LOCK_SECONDS)


@contextmanager
def exclusive(path: Path) -> Iterator[Path]:
    """Wait until no other run is making `path`. If it does not exist then, it is the caller's to make."""
    with _holding(path.with_name(f".{path.name}.lock"), -1):
        yield path


@contextmanager
def _holding(file: Path, seconds: float) -> Iterator[None]:
    lock = FileLock(file)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=seconds)
    except Timeout:
        raise ZerorlError(
            f"Another process is writing to {file.parent}. Wait for it, stop it, or choose another folder."
        ) from None
    except OSError as error:
        raise ZerorlError(f"Cannot write to {file.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
