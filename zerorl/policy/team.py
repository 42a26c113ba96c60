"""The processes that share a run's sampling and updates. The first leads, and tells the others what to call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from accelerate.utils import broadcast_object_list, gather_object, reduce
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    def tell(self, *call: Any) -> None:
        if self.size > 1 and self.rank == 0:
            broadcast_object_list([call])

    def listen(self) -> Any:
        return broadcast_object_list([None])[0]

    def mine(self, work: Sequence[T]) -> Sequence[T]:
        return work[self.rank :: self.size]

    def gather(self, results: list[T]) -> list[T]:
        return gather_object(results) if self.size > 1 else results

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            tensor.copy_(reduce(tensor, "sum"))
