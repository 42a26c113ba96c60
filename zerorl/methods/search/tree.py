"""What a strategy sees of a problem, and how it pays for each step.

A strategy is a generator: it yields the steps that it needs, and `run_together` draws those of many searches in one
batch. The k-th step from a state is the same for every search, so it is computed once and charged to each.
"""

from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from zerorl.extend import Problem, Turn, Verdict

T = TypeVar("T")
Work = Generator[list[tuple["State", int]], None, T]
"""Yields states, each with the number of a step from it, and goes on once those are in `State.draws`."""


@dataclass(eq=False)
class State:
    """A problem, part of the way solved."""

    problem: Problem
    """The problem without its answer, which a search must not see."""
    ids: list[int]
    """What the model reads next."""
    turns: list[Turn] = field(default_factory=list)
    text: str = ""
    """The text of the step that led here."""
    key: Hashable = None
    """Equal for states that have come to the same thing. None if there is no telling."""
    finished: bool = False
    verdict: Verdict | None = None
    """An environment says how its game ended. Nothing says whether an answer is right."""
    value: float = 0.0
    """The verifier's value of this state."""
    draws: list[tuple["State", int]] = field(default_factory=list, repr=False)
    """Where each step from here led, and its tokens."""
    children: dict[tuple[int, ...], "State"] = field(default_factory=dict, repr=False)
    """The next states, by the tokens of the step that leads to each."""


@dataclass(eq=False)
class Node:
    """A state as one search knows it."""

    state: State
    parent: "Node | None"
    value: float
    children: dict[State, "Node"] = field(default_factory=dict, repr=False)
    draws: int = 0
    """How many steps this search has drawn from the state."""
    count: int = 0
    """How many of this search's steps led to the state."""

    @property
    def finished(self) -> bool:
        return self.state.finished

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


@dataclass
class Tree:
    start: State
    budget: int
    step_tokens: int
    """The most that a step can take."""
    path_tokens: int
    """The most that a whole attempt can take."""
    branching: int = 3
    value: Callable[[State], float] = lambda state: state.value
    stops_at_win: bool = True
    spent: int = 0
    rewinds: int = 0
    """Steps that were not taken from where the one before had led."""
    won: Node | None = None

    def __post_init__(self) -> None:
        self.nodes: list[Node] = []
        self.root = self.here = self._add(self.start, None)

    @property
    def open(self) -> bool:
        return self.spent < self.budget and not self.root.finished and not (self.won and self.stops_at_win)

    @property
    def leaves(self) -> list[Node]:
        return [node for node in self.nodes if node.finished]

    def best(self) -> Node | None:
        return max(self.leaves, key=lambda leaf: leaf.value, default=None)

    def affordable(self, tokens: int) -> int:
        """How many things of up to `tokens` to begin at once: those that are sure to fit, or else one."""
        return max(1, (self.budget - self.spent) // tokens)

    def grow(self, parents: Sequence[Node]) -> Work[list[Node]]:
        """A step from each parent, while the budget lasts. The one that it cuts off is charged and not seen."""
        children: list[Node] = []
        while parents and self.open:
            size, asked = self.affordable(self.step_tokens), []
            wave, parents = parents[:size], parents[size:]
            for parent in wave:
                asked.append((parent.state, parent.draws))
                parent.draws += 1
            yield asked
            for parent, (state, number) in zip(wave, asked, strict=True):
                reached, tokens = state.draws[number]
                self.rewinds += parent is not self.here
                if self.spent + tokens <= self.budget:
                    self.here = parent.children.get(reached) or self._add(reached, parent)
                    self.here.count += 1
                    children.append(self.here)
                self.spent = min(self.budget, self.spent + tokens)
        return children

    def expand(self, parents: Sequence[Node], draws: int) -> Work[list[Node]]:
        """Bring each parent up to `draws` steps, and return all their children."""
        yield from self.grow([parent for n in range(draws) for parent in parents if parent.draws <= n])
        return [child for parent in parents for child in parent.children.values()]

    def roll_out(self, attempts: int) -> Work[None]:
        """Independent attempts, from the root to their ends."""
        tips = [self.root] * attempts
        while tips:
            tips = [child for child in (yield from self.grow(tips)) if not child.finished]

    def _add(self, state: State, parent: Node | None) -> Node:
        node = Node(state, parent, float(state.verdict.correct) if state.verdict else self.value(state))
        self.nodes.append(node)
        if parent:
            parent.children[state] = node
        if state.verdict and state.verdict.correct:
            self.won = self.won or node
        return node


def run_together(works: Sequence[Work[T]], draw: Callable[[list[tuple[State, int]]], None]) -> list[T]:
    """The result of each work. `draw` appends the steps that it is asked for to their states' `draws`."""
    results: dict[int, T] = {}
    while len(results) < len(works):
        missing: dict[tuple[State, int], None] = {}
        for i in (i for i in range(len(works)) if i not in results):
            try:
                while not (unknown := [(state, n) for state, n in next(works[i]) if n >= len(state.draws)]):
                    pass
                missing |= dict.fromkeys(unknown)
            except StopIteration as end:
                results[i] = end.value
        if missing:
            draw(sorted(missing, key=lambda request: request[1]))
    return [results[i] for i in range(len(works))]
