"""A checkpoint's files. They hold weights, optimiser, plug-ins and the step, and all else follows from seeds.

Sharded processes each write their own part, as a distributed checkpoint. The checkpoint's file then holds the rest,
and marks those parts as whole. Any learner loads either kind, with any number of processes.
"""

import io
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zerorl.errors import ZerorlError, brief
from zerorl.records import ChatQuestion, Episode, Move, Problem, ToolResult, TruncatedText, Turn, Verdict
from zerorl.store.run_folder import SHARDS
from zerorl.system.files import remove, replacing
from zerorl.system.integrity import is_intact_archive, is_intact_folder
from zerorl.system.trust import is_trusted, untrusted

MOMENTS = ("exp_avg", "exp_avg_sq")
RECORDS = (Episode, Problem, Turn, Move, ToolResult, Verdict, ChatQuestion, TruncatedText)


class DamagedCheckpointError(ZerorlError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged or is another model's. Restore it from a copy.\n"
            "Delete it to train an unfinished run from step 1, or branch from a finished one."
        )


def write(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # how torch reports a failed write
            raise error.__context__ if isinstance(error.__context__, OSError) else OSError(brief(error)) from error
    for earlier in set(path.parent.glob(f"{SHARDS}/*")) - {shards_folder(path, state["step"])}:
        remove(earlier)


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """The checkpoint's state. What goes wrong while it is used means that the file is damaged."""
    try:
        yield _read(path, mmap=True)
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError) as error:
        raise DamagedCheckpointError(path) from error


def shaped_like(own: Tensor, stored: Tensor) -> Tensor:
    if own.shape != stored.shape:
        raise ValueError("the shapes differ")
    return stored


def check_loadable(states: dict[str, Any]) -> None:
    for name, state in states.items():
        try:
            torch.save(state, buffer := io.BytesIO())
            _read(io.BytesIO(buffer.getvalue()))
        except (pickle.PickleError, TypeError, AttributeError) as error:
            raise ZerorlError(
                f"A checkpoint cannot hold the state_dict() of {name}. Return only numbers, text, tensors, arrays, "
                "problems and episodes, in plain lists and dicts."
            ) from error


def check_intact(path: Path) -> None:
    """Rank 0 does this alone, before the others begin to load."""
    if not is_intact_archive(path):
        raise DamagedCheckpointError(path)
    with reading(path) as state:
        shards = None if "weights" in state else shards_folder(path, state["step"])
    if shards and not (is_intact_folder(shards) and (shards / ".metadata").is_file()):
        raise DamagedCheckpointError(path)
    if shards and not is_trusted(shards / ".metadata"):
        raise untrusted(path.parent, f"load the pickle {shards / '.metadata'}, unless that file is damaged")


def shards_folder(path: Path, step: int) -> Path:
    return path.parent / SHARDS / f"step-{step}"


def transfer_shards(action: str, folder: Path, tensors: dict[str, Any], group: Any) -> None:
    """Save or load, as `action` says. Every process of `group` must call this."""
    import torch.distributed.checkpoint as dcp

    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # It warns if there is just one process.
            getattr(dcp, action)(tensors, checkpoint_id=folder, process_group=group, no_dist=group is None)
    except dcp.CheckpointException as error:
        cause, _ = next(iter(error.failures.values()))
        raise OSError(brief(cause)) from error


def _read(file: Path | io.BytesIO, mmap: bool = False) -> Any:
    """Unlike a pickle, this runs no code. It reads tensors, plain values, and a plug-in's arrays and episodes."""
    builders: list[Any] = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    with torch.serialization.safe_globals([*builders, *RECORDS, *{type(np.dtype(code)) for code in "?bhilqBHILQefd"}]):
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
