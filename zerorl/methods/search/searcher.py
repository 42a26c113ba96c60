"""Searches with a real model: the steps that they ask for are sampled, and valued, in batches.

A search is charged even for a step that it has drawn before, and does not see one that goes over the budget. Every
search begins with the same plain attempt, so even a small budget buys an answer. To go back in a game, it resets the
environment and replays its turns, which counts as a rewind.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from random import Random
from typing import NamedTuple, TypeVar

from zerorl.extend import Episode, Problem, RunSpec, Turn, derive
from zerorl.extend.running import Generator, Sampling
from zerorl.methods.search.space import Space, advance
from zerorl.methods.search.strategies import search
from zerorl.methods.search.tree import Node, State, Tree, Work, run_together

T = TypeVar("T")


class Trial(NamedTuple):
    strategy: str
    verifier: str
    """learned, random or none."""
    budget: int


class Found(NamedTuple):
    group: int
    trial: Trial
    tree: Tree
    chosen: Node | None
    episode: Callable[[State], Episode]
    """Grades a finished state."""


@dataclass(frozen=True)
class Searcher:
    generator: Generator
    space: Space
    spec: RunSpec
    score: Callable[[Sequence[State]], list[float]] | None = None
    ended: Callable[[], object] = lambda: None
    """Called as each search ends. A batch of them can take minutes."""

    def search(self, problems: Sequence[Problem], trials: Sequence[Trial]) -> Iterator[Found]:
        """Every trial on every problem. Nothing is graded until its problem's searches have ended."""
        size = max(1, self._rows // 4)
        for first in range(0, len(problems), size):
            roots = self.space.start(problems[first : first + size])
            self._value(roots)
            trees = [(group, t, self._tree(root, t)) for group, root in enumerate(roots, first) for t in trials]
            choices = self.run([search(trial.strategy, tree) for _, trial, tree in trees])
            grade = cache(self.space.episode)
            for (group, trial, tree), chosen in zip(trees, choices, strict=True):
                yield Found(group, trial, tree, chosen, partial(grade, problem=problems[group], group=group))

    def _tree(self, root: State, trial: Trial) -> Tree:
        def value(state: State) -> float:
            return Random(derive(self.spec.seed, state.ids)).random() if trial.verifier == "random" else state.value

        limits = (self.spec.max_new_tokens, self.space.path_tokens, self.spec.search.branching)
        return Tree(root, trial.budget, *limits, value)

    def run(self, works: Sequence[Work[T]]) -> list[T]:
        def counted(work: Work[T]) -> Work[T]:
            result = yield from work
            self.ended()
            return result

        with self.generator.caching_prefixes(spare=self._rows):
            return run_together(list(map(counted, works)), self._draw)

    @property
    def _rows(self) -> int:
        return self.generator.batch_size(self.space.path_tokens)

    def _draw(self, asked: list[tuple[State, int]]) -> None:
        settings, asked = self.spec.eval, sorted(asked, key=lambda request: len(request[0].ids))
        steps: list[tuple[State, Turn]] = []
        for first in range(0, len(asked), size := self._rows):
            batch = asked[first : first + size]
            seeds = [derive("search", self.spec.seed, state.problem.id, state.ids, number) for state, number in batch]
            sampling = Sampling(self.spec.max_new_tokens, settings.temperature, seeds, settings.top_p, settings.top_k)
            turns = self.generator.generate([state.ids for state, _ in batch], sampling, self.space.prompt)
            steps += zip((state for state, _ in batch), turns, strict=True)
        reached, new = advance(self.space, steps)
        self._value(new)
        for (state, turn), child in zip(steps, reached, strict=True):
            state.draws.append((child, len(turn.ids)))

    def _value(self, states: Sequence[State]) -> None:
        if self.score and (unknown := [state for state in states if not state.verdict]):
            for state, value in zip(unknown, self.score(unknown), strict=True):
                state.value = value
