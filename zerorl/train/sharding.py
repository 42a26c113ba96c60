"""A learner for a model whose weights, gradients and Adam's moments do not fit on one GPU, with PyTorch's FSDP2.

Each process holds a shard of the float32 model that learns. It also holds the whole model in the precision of the
arithmetic, which is brought up to date after each update. Whatever needs no gradient uses that one, so sampling,
evaluation and the methods need not know about shards, and only the training passes have to be taken in step.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import GradientCheckpointingLayer

from zerorl.errors import ZerorlError
from zerorl.model.attention import Layout
from zerorl.model.hardware import is_out_of_memory
from zerorl.model.packing import Pack
from zerorl.model.policy import Policy
from zerorl.model.rounding import RoundingLinear, rounded
from zerorl.records import Turn
from zerorl.system.integrity import seal
from zerorl.system.trust import trust_file
from zerorl.train import checkpoint
from zerorl.train.learner import Learner

T = TypeVar("T")


class _Root(nn.Module):
    """FSDP gathers the embeddings and the head when this is called, and keeps them until the backward pass ends."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, run_layers: Callable[[], Tensor]) -> Tensor:
        return run_layers()


class _ShardedPolicy(Policy):
    """A sharded copy of `whole`. Every process must take the same number of forward and backward passes with it."""

    def __init__(self, whole: Policy) -> None:
        whole.fuses_training = False  # FSDP's hooks are on the model's own layers, and both models must round alike.
        vars(self).update(vars(whole))
        # The copy's weights begin as views of the whole model's, so that there are never two whole copies.
        views = {id(weight): nn.Parameter(weight.data, weight.requires_grad) for weight in whole.model.parameters()}
        self.model = copy.deepcopy(whole.model, views)
        self.root = _Root(self.model)
        mesh = init_device_mesh(whole.hardware.device.type, (whole.processes.size,))
        layers = [layer for layer in self.model.modules() if isinstance(layer, GradientCheckpointingLayer)]
        for module in (*layers, self.root):
            sharded: Any = fully_shard(module, mesh=mesh, reshard_after_forward=module is not self.root)
            # Each token's weight in the loss already counts the whole minibatch, so gradients are summed.
            sharded.set_gradient_divide_factor(1.0)
            sharded.set_force_sum_reduction_for_comms(True)

    def hidden(self, pack: Pack, layout: Layout) -> Tensor:
        return self.root(lambda: Policy.hidden(self, pack, layout).clone())  # FSDP's hooks can be lost on a view.


class ShardedLearner(Learner):
    @torch.no_grad()
    def refresh(self) -> None:
        """Give the whole model the trained weights, rounded as the shards' own forward pass rounds them."""
        for whole, weight in self._gathered():
            whole.copy_(rounded(weight, whole.dtype))

    def send_weights(self) -> list[tuple[Tensor, Tensor]]:
        """On rank 0, each trained weight of the whole model, with its float32 value on the CPU."""
        self.policy.processes.broadcast_call("send_weights")
        return [(whole, weight.cpu()) for whole, weight in self._gathered() if self.policy.processes.rank == 0]

    @contextmanager
    def exact_weights(self) -> Iterator[None]:
        pairs = self.send_weights()
        in_use = [whole.data for whole, _ in pairs]
        try:
            for whole, exact in pairs:
                whole.data = exact
            yield
        finally:
            for (whole, _), data in zip(pairs, in_use, strict=True):
                whole.data = data

    def finish(self) -> None:
        self.optimizer.state.clear()
        for whole, exact in self.send_weights():
            whole.data = exact.to(whole.device)
            whole.requires_grad_(True)

    def retry_on_oom(self, work: Callable[[], T]) -> T:
        """A process that began again by itself would leave the others waiting for ever."""
        try:
            return work()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise ZerorlError(
                    f"Memory ran out. Set batch_tokens below {self.budget:,} or raise processes, and the run resumes."
                ) from error
            raise

    def _trained_policy(self) -> Policy:
        policy = self.policy
        if not policy.can_pack:
            raise ZerorlError(
                f"sharded=true needs prefix-packed attention, which {policy.model.name_or_path} does not support."
            )
        sharded, embeddings = _ShardedPolicy(policy), policy.model.get_input_embeddings().weight
        for layer in policy.model.modules():
            if type(layer) is RoundingLinear and layer.weight.requires_grad and layer.weight is not embeddings:
                layer.weight.data = rounded(layer.weight, policy.hardware.dtype)
        policy.model.requires_grad_(False)
        return sharded

    def _packs(self, turns: Sequence[Turn]) -> list[Pack]:
        """A process with fewer packs than another first makes up the difference with passes that add nothing."""
        packs = super()._packs(turns)
        (idle,) = self.trained.pack([Turn([0], [0], "", "length", 0.0)])
        for _ in range(max(self.policy.processes.all_gather([len(packs)])) - len(packs)):
            (0 * self.trained.logprobs(idle)[0].sum()).backward()
        return packs

    def _sum_gradients(self) -> None:
        """FSDP has done that in each backward pass."""

    def _gradient_norm(self) -> Tensor:
        norm: Any = super()._gradient_norm()
        return norm.full_tensor()

    def save_shards(self, folder: Path) -> None:
        self.policy.processes.broadcast_call("save_shards", folder.absolute())
        try:
            checkpoint.transfer_shards("save", folder, self._tensors(), self.policy.processes.group)
        except OSError as error:
            raise ZerorlError(f"Cannot write {folder}: {error}. Make room, then try again.") from error

    def _own_state(self, path: Path, step: int) -> dict[str, Any]:
        self.save_shards(folder := checkpoint.shards_folder(path, step))
        seal(folder)
        trust_file(folder / ".metadata")
        return {"updates": int(self.optimizer.state[self.weights[0]]["step"])}

    def _load_whole(self, state: dict[str, Any]) -> None:
        def fill(own: Tensor, whole: Tensor) -> None:
            whole = checkpoint.shaped_like(own, whole)
            if isinstance(own, DTensor):
                whole = distribute_tensor(whole, own.device_mesh, own.placements, src_data_rank=None)
            own.copy_(whole)

        self._reset_adam(0)
        for i, (name, weight) in enumerate(self.trained.trainable().items()):
            fill(weight, state["weights"][name])
            for key, value in state["optimizer"]["state"].get(i, {}).items():
                fill(self.optimizer.state[weight][key], value)

    def _gathered(self) -> Iterator[tuple[Tensor, Tensor]]:
        shards: dict[str, Any] = self.trained.trainable()
        for name, shard in shards.items():
            yield self.policy.model.get_parameter(name), shard.detach().full_tensor()
