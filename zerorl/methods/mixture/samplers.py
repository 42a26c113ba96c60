"""Which problems come next: by the sources' weights and, in a curriculum, by how much each part has to teach.

In a curriculum, a level's pass rate p is the mean of its training samples, where a step counts a tenth less with each
later one, and one problem at a half is added. Its problems' weight is multiplied by p(1 - p) + 0.01, so a level that is
given up is tried again later. Problems are then drawn with replacement.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, islice
from random import Random
from statistics import fmean
from typing import Any

from zerorl.extend import Episode, Problem, ZerorlError, derive
from zerorl.extend.problems import Shuffle
from zerorl.methods.mixture import PART, SOURCE

DECAY = 0.9  # A step counts this much less with each later one, so a part that was given up is tried again.
PRIOR_PROBLEMS = 1  # Each part begins as if this many of its problems had been solved half of the time.
FLOOR = 0.01


def choose_sampler(spec: Any) -> Callable[[Sequence[Problem], int, int], Shuffle]:
    weights = {spec.data.source: 1.0, **spec.data.mix}

    def make(problems: Sequence[Problem], seed: int, batch_size: int) -> Shuffle:
        if not spec.grpo.problems and (missing := weights.keys() - {problem.extra[SOURCE] for problem in problems}):
            raise ZerorlError(f"The filters leave no training problems of {min(missing)}. Take it out of the mixture.")
        return (Curriculum if spec.data.curriculum else Mixed)(problems, seed, batch_size, weights)

    return make


class Mixed(Shuffle):
    """The sources take turns in proportion to their weights. Each gives all of its problems before it repeats one."""

    def __init__(self, problems: Sequence[Problem], seed: int, batch_size: int, weights: Mapping[str, float]) -> None:
        super().__init__(problems, seed, batch_size)
        self.weights = weights

    def order(self, epoch: int = 0, refill: int = 0) -> list[Problem]:
        if len(self.weights) == 1:
            return super().order(epoch, refill)
        by_source: dict[str, list[Problem]] = {}
        for problem in self.problems:
            by_source.setdefault(problem.extra[SOURCE], []).append(problem)

        def stream(source: str, own: list[Problem]) -> Iterator[tuple[float, Problem]]:
            for lap in count():
                shuffled = Random(derive("order", self.seed, source, lap, refill)).sample(own, len(own))
                for place, problem in enumerate(shuffled, lap * len(own)):
                    yield (place + 0.5) / self.weights[source], problem

        merged = heapq.merge(*(stream(source, own) for source, own in by_source.items()), key=lambda pair: pair[0])
        return [problem for _, problem in islice(merged, epoch * len(self.problems), (epoch + 1) * len(self.problems))]


class Curriculum(Mixed):
    """A problem's weight is multiplied by p(1 - p), the variance of a right-or-wrong reward at its part's pass rate."""

    def __init__(self, problems: Sequence[Problem], seed: int, batch_size: int, weights: Mapping[str, float]) -> None:
        super().__init__(problems, seed, batch_size, weights)
        self.counts = {problem.extra[PART]: (0.0, 0.0) for problem in problems}
        """For each part, the decayed numbers of problems that were solved and that were drawn."""

    def draw(self, count: int) -> list[Problem]:
        sizes = Counter(problem.extra[SOURCE] for problem in self.problems)
        rates = {
            part: (solved + PRIOR_PROBLEMS / 2) / (drawn + PRIOR_PROBLEMS)
            for part, (solved, drawn) in self.counts.items()
        }

        def weight(problem: Problem) -> float:
            source, rate = problem.extra[SOURCE], rates[problem.extra[PART]]
            return self.weights[source] / sizes[source] * (rate * (1 - rate) + FLOOR)

        refill, offset = divmod(self.drawn, self.batch_size)
        self.drawn += count
        rng = Random(derive("curriculum", self.seed, self.step, refill) + offset)
        return rng.choices(self.problems, list(map(weight, self.problems)), k=count)

    def observe(self, episodes: Sequence[Episode]) -> None:
        metrics = part_metrics(episodes)
        for part, (solved, drawn) in self.counts.items():
            new = metrics.get(f"share/{part}", 0) * self.batch_size
            self.counts[part] = DECAY * solved + new * metrics.get(f"pass_rate/{part}", 0), DECAY * drawn + new

    def state_dict(self) -> dict[str, tuple[float, float]]:
        return self.counts

    def load_state_dict(self, state: dict[str, tuple[float, float]]) -> None:
        self.counts = state


def part_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    by_part: dict[str, list[bool]] = {}
    for episode in (episode for episode in episodes if PART in episode.problem.extra):
        by_part.setdefault(episode.problem.extra[PART], []).append(episode.verdict.correct)
    shares = {f"share/{part}": len(right) / len(episodes) for part, right in by_part.items()}
    return shares | {f"pass_rate/{part}": fmean(right) for part, right in by_part.items()}
