"""A `Learner` holds a policy's weights, their optimiser and their checkpoint. GRPO is one user of it."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from zerorl.errors import DivergedError, ZerorlError
from zerorl.model import adapters
from zerorl.model.hardware import is_out_of_memory
from zerorl.model.packing import Pack
from zerorl.model.policy import Policy
from zerorl.records import Turn
from zerorl.system.progress import say
from zerorl.train import checkpoint

SMALLEST_PASS = 16  # Below this many tokens, every turn already has a pass of its own.
FIRST_LOSS_SCALE = 2.0**16  # as in torch's GradScaler
T = TypeVar("T")


class Learner:
    def __init__(
        self,
        policy: Policy,
        make_optimizer: Callable[[list[Any]], Optimizer],
        max_grad_norm: float = 1.0,
        batch_tokens: int | None = None,
        max_new_tokens: int = 0,
    ) -> None:
        if not policy.adapter:  # It may have been loaded only to be sampled.
            if not all(weight.is_floating_point() for weight in policy.model.parameters()):
                raise ZerorlError("Weights in 4 bits cannot train. Load the policy with a lora.rank.")
            adapters.merge(policy.model if policy.model.dtype == torch.float32 else policy.model.float())
        policy.hardware.tidy_memory()
        self.policy, self.max_grad_norm = policy, max_grad_norm
        self.trained = self._trained_policy()
        """The model that takes the gradients. It is the policy itself unless that is sharded among processes."""
        self.weights = list(self.trained.trainable().values())
        self.optimizer = make_optimizer(self.weights)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.budget = policy.hardware.training_tokens(
            policy.model.config.get_text_config(), batch_tokens, max_new_tokens
        )
        """The tokens in one forward and backward pass. It halves whenever memory runs out."""
        self.recomputes = policy.hardware.recomputes(max_new_tokens)
        self.loss_scale = FIRST_LOSS_SCALE if policy.hardware.dtype == torch.float16 else 1.0
        """Small gradients would vanish in float16, so the backward pass is of this multiple of the loss."""
        self.hit_oom = False
        """True after an out-of-memory retry."""
        self.changed = False
        """Set before any trained state changes. The caller clears it, and so knows when a checkpoint would be whole."""
        self.companions: dict[str, Any] = {}
        """Other things with a `state_dict`, such as a critic, that the checkpoint holds under these keys."""
        self.plugin_state: dict[str, Any] = {}
        """What the checkpoint holds of the user's plug-ins."""

    def set_learning_rate(self, rate: float, peak: float) -> None:
        """The parameter groups keep the ratios between their rates. `peak` is the rate that they were made with."""
        for group, own_peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = rate * (own_peak / peak)

    def backward(
        self, turns: Sequence[Turn], loss_of: Callable[[Pack], Sequence[Tensor]], outputs: int = 1
    ) -> list[float]:
        """Leave the gradient of a loss, summed over all packs and processes, in `.grad`.

        `loss_of` gives `outputs` scalars: a pack's loss, and then any statistics. Their sums are returned.
        If float16 overflows, the passes are taken again at a lower scale. GradScaler would drop the rollout instead.
        """

        def accumulate() -> Tensor:
            self.optimizer.zero_grad()
            sums = torch.zeros(outputs, device=self.policy.hardware.device)
            for pack in self._packs(turns):
                with self._saving_memory(pack):
                    loss, *statistics = loss_of(pack)
                    (loss * self.loss_scale).backward()
                sums += torch.stack([loss, *statistics]).detach()
            return sums

        sums = self.retry_on_oom(accumulate)
        # Adam passes over a weight with no gradient, but moves one whose gradient is 0. Skipping turns must not show.
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self._sum_gradients()
        self.policy.processes.all_reduce([sums])
        if self.loss_scale > 1 and sums[0].isfinite() and not self._gradient_norm().isfinite():
            self.loss_scale /= 4
            return self.backward(turns, loss_of, outputs)
        if self.loss_scale > 1:
            torch._foreach_div_(self._gradients(), self.loss_scale)
        return sums.tolist()

    def step(self, loss: float, name: str = "The loss") -> float:
        """Clip the gradient and take an optimiser step. Returns the gradient's norm before clipping."""
        if (norm := self._gradient_norm()) > self.max_grad_norm:  # Torch would otherwise multiply each gradient by 1.
            torch._foreach_mul_(self._gradients(), (self.max_grad_norm / (norm + 1e-6)).item())
        try:
            if not math.isfinite(loss + norm.item()):
                raise DivergedError(f"{name} or its gradient is not finite")
            self.changed = True
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        return norm.item()

    def imitate(self, turns: Sequence[Turn]) -> float:
        """One step of supervised learning on the turns' responses. Returns the loss, in nats a token."""
        tokens = sum(len(turn.ids) for turn in turns)
        (loss,) = self.backward(turns, lambda pack: [-self.trained.logprobs(pack)[0].sum() / tokens])
        self.step(loss)
        return loss

    def save(self, path: Path, step: int) -> None:
        """Replace the last checkpoint, which stays whole until this one is."""
        checkpoint.check_loadable(self.plugin_state.get("states", {}))
        state = {key: companion.state_dict() for key, companion in self.companions.items()}
        state |= {"step": step, "plugins": self.plugin_state}
        state |= {"loss_scale": self.loss_scale} if self.policy.hardware.dtype == torch.float16 else {}
        checkpoint.write(path, state | self._own_state(path, step))

    def load(self, path: Path) -> int:
        """Returns the checkpoint's step, or 0 if there is none."""
        if not path.exists():
            return 0
        if not self.policy.processes.rank:
            checkpoint.check_intact(path)
        self.policy.processes.broadcast_call("load", path.absolute())
        with checkpoint.reading(path) as state, torch.no_grad():
            if "weights" in state:
                self._load_whole(state)
            else:
                self._reset_adam(state["updates"])
                shards = checkpoint.shards_folder(path, state["step"])
                checkpoint.transfer_shards("load", shards, self._tensors(), self.policy.processes.group)
            self.loss_scale = min(self.loss_scale, state.get("loss_scale", FIRST_LOSS_SCALE))
            # Copies, since the state's tensors keep the file open.
            self.plugin_state = copy.deepcopy(state.get("plugins", {}))
            for key, companion in self.companions.items():
                companion.load_state_dict(copy.deepcopy(state[key]))
        self.refresh()
        return state["step"]

    def _saving_memory(self, pack: Pack) -> AbstractContextManager[None]:
        """Checkpoint the gradients of the layers that do not fit, or of all of them once memory has run out."""
        if not self.recomputes:
            return nullcontext()
        hardware, config = self.policy.hardware, self.policy.model.config.get_text_config()
        return self.trained.recomputing(0 if self.hit_oom else hardware.layers_kept(config, len(pack.ids)))

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.weights if weight.grad is not None]

    def _reset_adam(self, updates: int) -> None:
        """Adam makes its state at its first step. Shards are loaded into it in place, so it has to exist before."""
        for weight in self.weights:
            moments = {name: torch.zeros_like(weight) for name in checkpoint.MOMENTS}
            self.optimizer.state[weight] = {"step": torch.tensor(float(updates), device=weight.device)} | moments

    def _tensors(self) -> dict[str, dict[str, Tensor]]:
        """Each weight with its moments, as a sharded checkpoint holds them."""
        return {
            name: {"weight": weight.detach()} | {key: self.optimizer.state[weight][key] for key in checkpoint.MOMENTS}
            for name, weight in self.trained.trainable().items()
        }

    # `ShardedLearner` overrides the methods from here on.

    def retry_on_oom(self, work: Callable[[], T]) -> T:
        """Do `work` from its start, with half the budget each time that memory runs out."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.budget < SMALLEST_PASS:
                    raise
            self.budget, self.hit_oom = self.budget // 2, True
            say(f"Memory ran out. Going on with passes of {self.budget:,} tokens, which give the same gradient.")

    def refresh(self) -> None:
        """Bring the policy up to date with the trained weights."""

    def exact_weights(self) -> AbstractContextManager[None]:
        """While this lasts, the policy holds the trained weights unrounded, and can be saved."""
        return nullcontext()

    def finish(self) -> None:
        """End training, and leave the trained weights in the policy."""

    def _trained_policy(self) -> Policy:
        return self.policy

    def _packs(self, turns: Sequence[Turn]) -> list[Pack]:
        return self.trained.pack(turns, self.budget)

    def _sum_gradients(self) -> None:
        self.policy.processes.all_reduce(self._gradients())

    def _gradient_norm(self) -> Tensor:
        return torch.nn.utils.get_total_norm(self._gradients())

    def _own_state(self, path: Path, step: int) -> dict[str, Any]:
        return {"weights": self.policy.trainable(), "optimizer": self.optimizer.state_dict()}

    def _load_whole(self, state: dict[str, Any]) -> None:
        for name, weight in self.trained.trainable().items():
            weight.copy_(checkpoint.shaped_like(weight, state["weights"][name]))
        # The moments go straight to the device, since the host may have no room for a copy. Counts stay where they are.
        device = self.policy.hardware.device
        self.optimizer.load_state_dict(
            tree_map_only(Tensor, lambda x: x.to(device if x.ndim else x.device, copy=True), state["optimizer"])
        )
