"""An arm: the finished runs of one spec, one for each seed, as tables of scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zerorl.analysis.costs import Cost
from zerorl.analysis.markers import choose_markers
from zerorl.analysis.metrics import accuracy
from zerorl.analysis.reflection import Response, responses
from zerorl.analysis.summary import Summary
from zerorl.records import Episode, Problem, groups

Score = Callable[[Sequence[Episode]], Any]


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    runs: dict[int, Summary]
    """The run of each seed."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the study file changes for this arm."""
    cost: Cost = Cost()  # noqa: RUF009

    @property
    def first(self) -> Summary:
        return next(iter(self.runs.values()))

    def scores(
        self, name: str, mode: str = "greedy", score: Score = accuracy, at_start: bool = False, needs_gold: bool = True
    ) -> pd.DataFrame:
        """`score` of each problem's final or first episodes, as [seeds, problems]. Empty if there are none."""
        when = Summary.before if at_start else Summary.final
        runs = {
            seed: run
            for seed, run in self.runs.items()
            if name in run.sizes and (run.is_graded(name) or not needs_gold)
        }
        rows = {seed: by_problem(when(run, name, mode), score) for seed, run in runs.items()}
        return pd.DataFrame.from_dict({seed: row for seed, row in rows.items() if row}, orient="index").dropna(axis=1)

    def series(self, key: str) -> pd.DataFrame:
        """A metric as [steps, seeds]."""
        columns = {seed: {row["step"]: row[key] for row in run.rows if key in row} for seed, run in self.runs.items()}
        return pd.DataFrame(columns).sort_index()

    @cached_property
    def untrained(self) -> list[Response]:
        return self._responses(Summary.before)

    @cached_property
    def trained(self) -> list[Response]:
        return self._responses(Summary.final)

    def _responses(self, when: Callable[[Summary, str, str], list[Episode]]) -> list[Response]:
        """From every set. Samples show more of what a model can write than its greedy responses do."""
        spec = self.first.spec
        markers, mode = choose_markers(spec.reflection.markers), "sampled" if spec.eval.samples else "greedy"
        return [
            response
            for seed, run in self.runs.items()
            for name in run.sizes
            for response in responses(when(run, name, mode), markers, seed)
        ]


def by_problem(episodes: Sequence[Episode], score: Score) -> dict[str, Any]:
    return {problem_key(group[0].problem): score(group) for group in groups(episodes)}


def problem_key(problem: Problem) -> str:
    """By content, since arms are compared only on problems that are really the same."""
    return f"{problem.id}\n{problem.question}\n{problem.answer}"


def paired(ours: pd.DataFrame, theirs: pd.DataFrame) -> np.ndarray:
    """The differences on the seeds and problems that both have."""
    ours, theirs = ours.align(theirs, join="inner")
    return (ours - theirs).to_numpy(float)
