"""The processes that share a run's sampling and updates. Rank 0 leads, and tells the others what to call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    """With the default size of 1, nothing is communicated."""

    rank: int = 0
    size: int = 1
    group: Any = None
    """Messages and all waiting go through this Gloo group, which unlike NCCL notices at once that a process is gone."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def broadcast_call(self, method: str, *arguments: Any) -> None:
        """On rank 0, have the other ranks make the same call."""
        if self.size > 1 and self.rank == 0:
            dist.broadcast_object_list([(method, arguments)], src=0, group=self.group)

    def receive_call(self) -> Any:
        dist.broadcast_object_list(received := [None], src=0, group=self.group)
        return received[0]

    def shard(self, work: Sequence[T]) -> Sequence[T]:
        return work[self.rank :: self.size]

    def all_gather(self, results: list[T]) -> list[T]:
        if self.size == 1:
            return results
        dist.all_gather_object(parts := [results] * self.size, results, self.group)
        return [result for part in parts for result in part]

    def all_reduce(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.size > 1:
            dist.barrier(self.group)
            for tensor in tensors:
                dist.all_reduce(tensor)
