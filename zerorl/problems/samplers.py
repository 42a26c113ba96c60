"""Samplers choose the problems of each GRPO step, as `grpo.sampler`."""

from collections.abc import Sequence
from random import Random
from typing import Any, Protocol

from zerorl.errors import PluginError
from zerorl.plugins.loading import blaming
from zerorl.records import Episode, Problem
from zerorl.seeds import derive


class Sampler(Protocol):
    """It is made with `(problems, seed)`. If it has `set_step(step)`, that is called before a step's first draw."""

    def draw(self, count: int) -> list[Problem]: ...

    def observe(self, episodes: Sequence[Episode]) -> None:
        """Called once a step, with all of its scored episodes."""


class Shuffle:
    """Epochs in a random order. What it draws follows from the seed and the step, so it has no state to save.

    A step's first `batch_size` problems go on with the epoch. Each further batch, such as a refill of dynamic
    sampling, comes from an order of its own, so the first batches are the same with refills and without.
    """

    def __init__(self, problems: Sequence[Problem], seed: int, batch_size: int) -> None:
        self.problems, self.seed, self.batch_size = list(problems), seed, batch_size
        self.step, self.drawn = 1, 0
        self._orders: dict[tuple[int, int], list[Problem]] = {}

    def order(self, epoch: int = 0, refill: int = 0) -> list[Problem]:
        return Random(derive("order", self.seed, epoch) + refill).sample(self.problems, len(self.problems))

    def set_step(self, step: int) -> None:
        self.step, self.drawn = step, 0
        first_epoch = (step - 1) * self.batch_size // len(self.problems)
        self._orders = {key: order for key, order in self._orders.items() if key[0] >= first_epoch}

    def draw(self, count: int) -> list[Problem]:
        problems = []
        for drawn in range(self.drawn, self.drawn + count):
            refill, offset = divmod(drawn, self.batch_size)
            epoch, place = divmod((self.step - 1) * self.batch_size + offset, len(self.problems))
            if (epoch, refill) not in self._orders:
                self._orders[epoch, refill] = self.order(epoch, refill)
            problems.append(self._orders[epoch, refill][place])
        self.drawn += count
        return problems

    def observe(self, episodes: Sequence[Episode]) -> None:
        pass


def set_step(sampler: Any, step: int, name: str | None) -> None:
    if hasattr(sampler, "set_step"):
        with blaming(f"The sampler {name}'s set_step(step)"):
            sampler.set_step(step)


def draw_from(sampler: Sampler, count: int, name: str | None) -> list[Problem]:
    with blaming(f"The sampler {name}'s draw(count)"):
        problems = list(sampler.draw(count))
    if len(problems) != count or not all(isinstance(problem, Problem) for problem in problems):
        kinds = ", ".join(sorted({type(item).__name__ for item in problems})) or "nothing"
        raise PluginError(
            f"The sampler {name} drew {len(problems)} of {kinds}. It must return a list of {count} problems."
        )
    return problems
