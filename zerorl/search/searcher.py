"""Searches with a real model: the steps that they ask for are sampled, and valued, in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from random import Random
from typing import NamedTuple, TypeVar

import torch

from zerorl.policy.hardware import packed_weights
from zerorl.policy.model import Policy
from zerorl.policy.recall import Recall
from zerorl.policy.sampling import fill
from zerorl.records import Episode, Problem, Turn
from zerorl.search.space import Space, advance
from zerorl.search.strategies import search
from zerorl.search.tree import Node, State, Tree, Work, run_together
from zerorl.seeds import derive
from zerorl.spec import RunSpec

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
    policy: Policy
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

        with packed_weights(self.policy.model, self.policy.hardware):
            draw = partial(self._draw, Recall() if self.policy.can_pack else None)
            return run_together(list(map(counted, works)), draw)

    @property
    def _rows(self) -> int:
        return self.policy.hardware.sampling_rows(self.policy.model.config.get_text_config(), self.space.path_tokens)

    def _draw(self, recall: Recall | None, asked: list[tuple[State, int]]) -> None:
        spec, asked = self.spec, sorted(asked, key=lambda request: len(request[0].ids))
        seeds = [derive("search", spec.seed, state.problem.id, state.ids, number) for state, number in asked]
        draws = [torch.rand(spec.max_new_tokens, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
        steps = [(state, Turn(state.ids, [], "", "length", 0.0)) for state, _ in asked]
        for first in range(0, len(steps), size := self._rows):
            if recall:
                recall.next_turn(spare=size)
            turns, uniform = [turn for _, turn in steps[first : first + size]], torch.stack(draws[first : first + size])
            fill(self.policy, self.space.prompt, turns, uniform, spec.eval.temperature, recall=recall)
        reached, new = advance(self.space, steps)
        self._value(new)
        for (state, turn), child in zip(steps, reached, strict=True):
            state.draws.append((child, len(turn.ids)))

    def _value(self, states: Sequence[State]) -> None:
        if self.score and (unknown := [state for state in states if not state.verdict]):
            for state, value in zip(unknown, self.score(unknown), strict=True):
                state.value = value
