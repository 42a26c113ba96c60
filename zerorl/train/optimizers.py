"""The optimiser that `grpo.optimizer` names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from zerorl.errors import PluginError
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.spec.training import GrpoSpec


def make_optimizer(parameters: list[Tensor], spec: GrpoSpec, embeddings: Sequence[Tensor]) -> Optimizer:
    """A registered optimiser also gets the `grpo` section, and the weights of the input embeddings and the head."""
    make = registry.find("optimizer", spec.optimizer)
    if spec.optimizer in registry.names("optimizer"):
        return make(parameters, spec.learning_rate, spec=spec, embeddings=embeddings)
    with blaming(f"The optimizer {spec.optimizer}(parameters, lr)"):
        optimizer = make(list(parameters), spec.learning_rate)
    if not isinstance(optimizer, Optimizer):
        raise PluginError(f"The optimizer {spec.optimizer} returned {optimizer!r:.60}, not a torch.optim.Optimizer.")
    return optimizer


def adamw(parameters: list[Tensor], lr: float, spec: GrpoSpec, **_: Any) -> Optimizer:
    return torch.optim.AdamW(parameters, lr, spec.betas, weight_decay=spec.weight_decay, fused=True)


def adamw_8bit(parameters: list[Tensor], lr: float, spec: GrpoSpec, embeddings: Sequence[Tensor]) -> Optimizer:
    """AdamW with its moments in 8 bits (Dettmers et al., 2022). As in transformers, the embeddings' stay in 32."""
    from bitsandbytes.optim import AdamW8bit

    inner = [weight for weight in parameters if id(weight) not in map(id, embeddings)]
    small = AdamW8bit(inner, lr, spec.betas, weight_decay=spec.weight_decay)
    rest = [weight for weight in parameters if id(weight) in map(id, embeddings)]
    return Combined(small, adamw(rest, lr, spec)) if rest else small


def sgd(parameters: list[Tensor], lr: float, spec: GrpoSpec, **_: Any) -> Optimizer:
    return torch.optim.SGD(parameters, lr, weight_decay=spec.weight_decay)


def muon(parameters: list[Tensor], lr: float, spec: GrpoSpec, embeddings: Sequence[Tensor]) -> Optimizer:
    """Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for the rest.

    Its updates are scaled to the size of AdamW's (Liu et al., 2025), so one learning rate serves both.
    """
    hidden = {id(weight): weight for weight in parameters if weight.ndim == 2 and id(weight) not in map(id, embeddings)}
    matrices = torch.optim.Muon(list(hidden.values()), lr, spec.weight_decay, adjust_lr_fn="match_rms_adamw")
    rest = [weight for weight in parameters if id(weight) not in hidden]
    return Combined(matrices, adamw(rest, lr, spec)) if rest else matrices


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
