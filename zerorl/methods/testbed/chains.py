"""Chains of small arithmetic steps: the testbed's three families. Level n has n steps.

A chain has a goal. `misses` asks how far from it the chain ends. `starts` and `gaps` ask which start, or which number
in one step, would reach it. Those two are hard to answer at a glance, but an answer is easy to check: following the
chain and comparing its end with the goal is just what `misses` asks for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from zerorl.extend import derive
from zerorl.extend.problems import Draft, working

LARGEST_START = 20
LARGEST_VALUE = 60
_LARGEST_STEP = {"+": 9, "-": 9, "*": 3}
_MISSES = (*range(-9, 10), *range(-4, 5), *[0] * 8)
_VERBS = {"+": "add", "-": "subtract", "*": "multiply by"}
_OPPOSITE = {"+": "-", "-": "+", "*": "/"}


@dataclass(frozen=True)
class Chain:
    numbers: tuple[int, ...]
    """The start, and then the number of each step."""
    operations: str
    unknown: int | None
    """The place in `numbers` that is asked for, or None if the miss is."""
    goal: int = 0

    @property
    def steps(self) -> list[tuple[str, int]]:
        return list(zip(self.operations, self.numbers[1:], strict=True))

    @property
    def values(self) -> list[int]:
        """The start, and the value after each step."""
        values = [self.numbers[0]]
        for operation, n in self.steps:
            values.append({"+": values[-1] + n, "-": values[-1] - n, "*": values[-1] * n}[operation])
        return values

    @property
    def is_small(self) -> bool:
        """Whether its steps and values are within the limits of the testbed's arithmetic."""
        are_steps_small = all(n <= _LARGEST_STEP[operation] for operation, n in self.steps)
        return are_steps_small and all(2 <= value <= LARGEST_VALUE for value in self.values)

    @property
    def answer(self) -> int:
        return abs(self.values[-1] - self.goal) if self.unknown is None else self.numbers[self.unknown]

    @property
    def question(self) -> str:
        start, *rest = ("x" if place == self.unknown else n for place, n in enumerate(self.numbers))
        steps = "".join(f", {_VERBS[operation]} {n}" for operation, n in zip(self.operations, rest, strict=True))
        asked = "By how much do you miss it?" if self.unknown is None else "What is x?"
        return f"Start at {start}{steps}. The goal is {self.goal}. {asked}"

    @property
    def is_heldout(self) -> bool:
        """A quarter of the chains are, in every family and with every seed, so that no pretraining has seen them."""
        return derive("chain", self.numbers, self.operations) % 4 == 0

    def assuming(self, guess: int) -> "Chain":
        numbers = tuple(guess if place == self.unknown else n for place, n in enumerate(self.numbers))
        return replace(self, numbers=numbers)

    def followed(self) -> str:
        """The steps as on a calculator, and the outcome: `5 + 3 = 8, * 2 = 16. The goal is 18. That is too low.`"""
        *_, end = values = self.values
        steps = ", ".join(
            f"{operation} {n} = {value}" for (operation, n), value in zip(self.steps, values[1:], strict=True)
        )
        outcome = "right" if end == self.goal else "too low" if end < self.goal else "too high"
        return f"{values[0]} {steps}. The goal is {self.goal}. That is {outcome}."


def draw_chain(family: str, rng: Random, level: int) -> Chain:
    """No two steps have the same number, so a small model can find its place in the question by the last one."""
    while True:
        operations = "".join(rng.choices("+-*", (2, 2, 1), k=level))
        numbers = (rng.randint(2, LARGEST_START), *(rng.randint(2, _LARGEST_STEP[op]) for op in operations))
        gaps = [place for place, operation in enumerate(operations, 1) if operation != "*"]
        places: Sequence[int | None] = gaps if family == "gaps" else [0] if family == "starts" else [None]
        if places and len(set(numbers[1:])) == level:
            chain = Chain(numbers, operations, rng.choice(places))
            goal = chain.values[-1] + (rng.choice(_MISSES) if chain.unknown is None else 0)
            if chain.is_small and 2 <= goal <= LARGEST_VALUE:
                return replace(chain, goal=goal)


def draft(family: str, rng: Random, level: int) -> Draft:
    chain = draw_chain(family, rng, level)
    return Draft(chain, chain.question, str(chain.answer), _solution(chain), is_heldout=chain.is_heldout)


def _solution(chain: Chain) -> str:
    """A textbook's solution. It finds x by undoing the steps from the goal, which the testbed's corpus never does."""
    if (place := chain.unknown) is None:
        low, high = sorted((chain.values[-1], chain.goal))
        return f"{chain.followed()} {high} - {low} = {high - low}."
    values = chain.values
    parts = [working(values[-1], [(_OPPOSITE[operation], n) for operation, n in chain.steps[place:][::-1]])[0]]
    if place:
        low, high = sorted(values[place - 1 : place + 1])
        parts += [working(values[0], chain.steps[: place - 1])[0], f"{high} - {low} = {high - low}."]
    return " ".join(filter(None, parts))


misses, starts, gaps = (partial(draft, family) for family in ("misses", "starts", "gaps"))
