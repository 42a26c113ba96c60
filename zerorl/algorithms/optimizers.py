"""The optimiser that `grpo.optimizer` names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from zerorl.errors import PluginError
from zerorl.plugins.loading import blaming, find_plugin
from zerorl.spec.training import GrpoSpec


def make_optimizer(parameters: Sequence[Tensor], spec: GrpoSpec, embeddings: Sequence[Tensor]) -> Optimizer:
    """`embeddings` are the weights of the input embeddings and the output head."""
    if spec.optimizer == "adamw":
        return _adamw(parameters, spec)
    if spec.optimizer == "sgd":
        return torch.optim.SGD(parameters, spec.learning_rate, weight_decay=spec.weight_decay)
    if spec.optimizer == "muon":
        return _muon(parameters, spec, {id(weight) for weight in embeddings})
    with blaming(f"The optimizer {spec.optimizer}(parameters, lr)"):
        optimizer = find_plugin(spec.optimizer, "optimizer")(list(parameters), spec.learning_rate)
    if not isinstance(optimizer, Optimizer):
        raise PluginError(f"The optimizer {spec.optimizer} returned {optimizer!r:.60}, not a torch.optim.Optimizer.")
    return optimizer


def _adamw(parameters: Sequence[Tensor], spec: GrpoSpec) -> Optimizer:
    return torch.optim.AdamW(parameters, spec.learning_rate, spec.betas, weight_decay=spec.weight_decay, fused=True)


def _muon(parameters: Sequence[Tensor], spec: GrpoSpec, embeddings: set[int]) -> Optimizer:
    """Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for the rest.

    Its updates are scaled to the size of AdamW's (Liu et al., 2025), so one learning rate serves both.
    """
    hidden = {id(weight): weight for weight in parameters if weight.ndim == 2 and id(weight) not in embeddings}
    muon = torch.optim.Muon(
        list(hidden.values()), spec.learning_rate, spec.weight_decay, adjust_lr_fn="match_rms_adamw"
    )
    rest = [weight for weight in parameters if id(weight) not in hidden]
    return Combined(muon, _adamw(rest, spec)) if rest else muon


class Combined(Optimizer):
    """Several optimisers, each with parameters of its own, as one."""

    def __init__(self, *optimizers: Optimizer) -> None:
        self.optimizers = optimizers
        super().__init__([group for optimizer in optimizers for group in optimizer.param_groups], {})

    def step(self, closure: Any = None) -> Any:
        for optimizer in self.optimizers:
            optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [optimizer.state_dict() for optimizer in self.optimizers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for optimizer, state in zip(self.optimizers, state_dict["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        # Loading replaces each optimiser's groups, and the schedule sets the rate through ours.
        self.param_groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
