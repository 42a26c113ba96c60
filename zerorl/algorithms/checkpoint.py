"""The state that a resumed run needs: weights, optimiser, plug-ins and the step. All else follows from seeds.

A sharded trainer's processes each write their own part, as a distributed checkpoint, and the checkpoint's file then
holds the rest and marks those parts as whole. Any trainer loads either kind, with any number of processes.
"""

import copy
import io
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from zerorl.algorithms.grpo import Grpo
from zerorl.errors import ZerorlError, brief
from zerorl.records import ChatQuestion, Episode, Move, Problem, ToolResult, TruncatedText, Turn, Verdict
from zerorl.store.run_folder import SHARDS
from zerorl.system.files import remove, replacing
from zerorl.system.integrity import is_intact_archive, is_intact_folder, seal
from zerorl.system.trust import is_trusted, trust_file, untrusted

MOMENTS = ("exp_avg", "exp_avg_sq")
RECORDS = (Episode, Problem, Turn, Move, ToolResult, Verdict, ChatQuestion, TruncatedText)
DAMAGE = (RuntimeError, OSError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError)


def save_checkpoint(path: Path, trainer: Grpo, step: int) -> None:
    """Replace the last checkpoint, which stays whole until this one is."""
    state: dict[str, Any] = {"step": step, "plugins": trainer.plugin_state}
    _check_loadable(trainer.plugin_state.get("states", {}))
    if trainer.learner is trainer.policy:
        state |= {"weights": trainer.policy.trainable(), "optimizer": trainer.optimizer.state_dict()}
    else:
        save_shards(_shards(path, step), trainer)
        seal(_shards(path, step))
        trust_file(_shards(path, step) / ".metadata")
        state["updates"] = int(trainer.optimizer.state[trainer.weights[0]]["step"])
    if trainer.learned_advantage:
        state["critic"] = trainer.learned_advantage.state_dict()
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # how torch reports a failed write
            raise error.__context__ if isinstance(error.__context__, OSError) else OSError(brief(error)) from error
    for earlier in set(path.parent.glob(f"{SHARDS}/*")) - {_shards(path, step)}:
        remove(earlier)


def save_shards(folder: Path, trainer: Grpo) -> None:
    trainer.policy.processes.broadcast_call("save_shards", folder.absolute())
    try:
        _with_shards(dcp.save, folder, trainer)
    except OSError as error:
        raise ZerorlError(f"Cannot write {folder}: {error}. Make room, then try again.") from error


def load_checkpoint(path: Path, trainer: Grpo) -> int:
    """The step that `trainer` is now at: 0 if there is no checkpoint."""
    if not path.exists():
        return 0
    if not trainer.policy.processes.rank:
        _check_intact(path)
    trainer.policy.processes.broadcast_call("load_checkpoint", path.absolute())
    try:
        state = _read(path, mmap=True)
        trainer.plugin_state = copy.deepcopy(state.get("plugins", {}))
        if "weights" in state:
            _load_whole(state, trainer)
        else:
            _reset_adam(trainer, state["updates"])
            _with_shards(dcp.load, _shards(path, state["step"]), trainer)
        if trainer.learned_advantage:
            trainer.learned_advantage.load_state_dict(copy.deepcopy(state["critic"]))  # It must not keep the file open.
    except DAMAGE as error:
        raise _damaged(path) from error
    trainer.refresh()
    return state["step"]


def _read(file: Path | io.BytesIO, mmap: bool = False) -> Any:
    """Unlike a pickle, this runs no code. It reads tensors, plain values, and a plug-in's arrays and episodes."""
    builders: list[Any] = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    with torch.serialization.safe_globals([*builders, *RECORDS, *{type(np.dtype(code)) for code in "?bhilqBHILQefd"}]):
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)


def _check_loadable(states: dict[str, Any]) -> None:
    for name, state in states.items():
        try:
            torch.save(state, buffer := io.BytesIO())
            _read(io.BytesIO(buffer.getvalue()))
        except (pickle.PickleError, TypeError, AttributeError) as error:
            raise ZerorlError(
                f"A checkpoint cannot hold the state_dict() of {name}. Return only numbers, text, tensors, arrays, "
                "problems and episodes, in plain lists and dicts."
            ) from error


def _check_intact(path: Path) -> None:
    """Rank 0 does this alone, before the others begin to load."""
    if not is_intact_archive(path):
        raise _damaged(path)
    try:
        state = _read(path, mmap=True)
        shards = None if "weights" in state else _shards(path, state["step"])
    except DAMAGE as error:
        raise _damaged(path) from error
    if shards and not (is_intact_folder(shards) and (shards / ".metadata").is_file()):
        raise _damaged(path)
    if shards and not is_trusted(shards / ".metadata"):
        raise untrusted(path.parent, f"load the pickle {shards / '.metadata'}, unless that file is damaged")


def _damaged(path: Path) -> ZerorlError:
    return ZerorlError(
        f"{path} is damaged or is another model's. Restore it from a copy.\n"
        "Delete it to train an unfinished run from step 1, or branch from a finished one with --from."
    )


def _shards(path: Path, step: int) -> Path:
    return path.parent / SHARDS / f"step-{step}"


@torch.no_grad()
def _load_whole(state: dict[str, Any], trainer: Grpo) -> None:
    def fill(own: Tensor, whole: Tensor) -> None:
        if own.shape != whole.shape:
            raise ValueError("the shapes differ")
        if isinstance(own, DTensor):
            whole = distribute_tensor(whole, own.device_mesh, own.placements, src_data_rank=None)
        own.copy_(whole)

    for name, weight in trainer.learner.trainable().items():
        fill(weight, state["weights"][name])
    if trainer.spec.grpo.optimizer != "adamw":
        trainer.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))  # It must not keep the file open.
        return
    adam = state["optimizer"]["state"]
    _reset_adam(trainer, 0)
    for i, weight in enumerate(trainer.weights):
        for key, value in adam.get(i, {}).items():  # Under TRL, a weight that never had a gradient has no moments.
            fill(trainer.optimizer.state[weight][key], value)


def _reset_adam(trainer: Grpo, updates: int) -> None:
    """Adam makes its state at its first step. A checkpoint is loaded into it in place, so it has to exist before."""
    for weight in trainer.weights:
        count = torch.tensor(float(updates), device=weight.device)
        trainer.optimizer.state[weight] = {"step": count} | {name: torch.zeros_like(weight) for name in MOMENTS}


def _with_shards(save_or_load: Callable[..., object], folder: Path, trainer: Grpo) -> None:
    tensors = {
        name: {"weight": weight.detach()} | {moment: trainer.optimizer.state[weight][moment] for moment in MOMENTS}
        for name, weight in trainer.learner.trainable().items()
    }
    group = trainer.policy.processes.group
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # It warns if there is just one process.
            save_or_load(tensors, checkpoint_id=folder, process_group=group, no_dist=group is None)
    except dcp.CheckpointException as error:
        cause, _ = next(iter(error.failures.values()))
        raise OSError(brief(cause)) from error
