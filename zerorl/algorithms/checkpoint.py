"""The state that a resumed run needs: the trained weights, Adam's moments and the step. All else follows from seeds."""

import pickle
from pathlib import Path

import torch

from zerorl.algorithms.grpo import Grpo
from zerorl.errors import ZerorlError, brief
from zerorl.system.files import replacing


def save_checkpoint(path: Path, trainer: Grpo, step: int) -> None:
    """Replace the last checkpoint, which stays whole until this one is."""
    state = {"step": step, "weights": trainer.policy.trainable(), "optimizer": trainer.optimizer.state_dict()}
    if trainer.learned_advantage:
        state["critic"] = trainer.learned_advantage.state_dict()
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # how torch reports a failed write
            raise error.__context__ if isinstance(error.__context__, OSError) else OSError(brief(error)) from error


def load_checkpoint(path: Path, trainer: Grpo) -> int:
    """The step that `trainer` is now at: 0 if there is no checkpoint."""
    if not path.exists():
        return 0
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        with torch.no_grad():
            for name, weight in trainer.policy.trainable().items():
                weight.copy_(state["weights"][name])
        trainer.optimizer.load_state_dict(state["optimizer"])
        if trainer.learned_advantage:
            trainer.learned_advantage.load_state_dict(state["critic"])
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, ValueError, pickle.UnpicklingError) as error:
        raise ZerorlError(f"{path} is damaged or is another model's. Delete it to train from step 1.") from error
    return state["step"]
