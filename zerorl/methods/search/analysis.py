"""What search gave a model, and how good its verifier was, recomputed from the stored searches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from zerorl.extend import Episode, RunSpec
from zerorl.extend.reporting import (
    Arm,
    Judgement,
    Measure,
    Outcome,
    Summary,
    accuracy,
    by_problem,
    ends,
    judge,
    listed,
    paired,
    points,
    problem_key,
)
from zerorl.extend.system import read_json
from zerorl.methods.search.files import read_searches, search_folder

NAMES = {"vote": "majority vote", "best_of_n": "best-of-N", "beam": "beam (ToT)", "graph": "graph (GoT)"}
NAMES |= {"dfsdt": "DFSDT", "mcts": "MCTS", "q_star": "Q*", "sample": "one sample"}
ONE_SAMPLE, GREEDY, BEST_OF_N, RANDOM = "one sample", "greedy", "best-of-N", "a random verifier"
BINS = 10


@dataclass(frozen=True)
class Model:
    """A run at one step, for each seed. Tables of scores are [seeds, problems]."""

    name: str
    runs: dict[int, Summary]
    step: int

    @property
    def spec(self) -> RunSpec:
        return next(iter(self.runs.values())).spec

    @property
    def budget(self) -> int:
        return max(self.spec.search.budgets)

    @property
    def in_turns(self) -> bool:
        """Whether a step is a turn in an environment, as opposed to a line of reasoning."""
        return any(episode.moves for episode in self._greedy(next(iter(self.runs.values()))))

    def greedy(self, score: Any = accuracy) -> pd.DataFrame:
        rows = {seed: by_problem(self._greedy(run), score) for seed, run in self.runs.items()}
        return pd.DataFrame.from_dict(rows, orient="index").dropna(axis=1)

    @cached_property
    def searches(self) -> pd.DataFrame:
        return pd.DataFrame(
            row | {"seed": seed, "problem": problem_key(self._greedy(run)[row["group"]].problem), "nodes": None}
            for seed, run in self.runs.items()
            for row in read_searches(run.folder, self.step)
        )

    def scores(self, strategy: str, budget: int = 0, column: str = "correct", random: bool = False) -> pd.DataFrame:
        """At the largest budget, unless one is given. Empty if there was no such search."""
        rows = self.searches
        rows = rows[(rows.strategy == strategy) & ((rows.verifier == "random") == random)]
        rows = rows if strategy == "sample" else rows[rows.budget == (budget or self.budget)]
        return rows.astype({column: float}).pivot_table(column, "seed", "problem").dropna(axis=1)

    @cached_property
    def best(self) -> str:
        return max(self.spec.search.strategies, key=lambda strategy: mean(self.scores(strategy)))

    @cached_property
    def gains(self) -> dict[str, dict[str, Judgement]]:
        """Against each yardstick, each strategy at the largest budget. A winner allows for there being several."""
        ours: dict[str, pd.DataFrame] = {strategy: self.scores(strategy) for strategy in self.spec.search.strategies}
        yardsticks = {
            ONE_SAMPLE: dict.fromkeys(ours, self.scores("sample")),
            GREEDY: dict.fromkeys(ours, self.greedy()),
            BEST_OF_N: {name: ours["best_of_n"] for name in ours if name != "best_of_n" and "best_of_n" in ours},
            RANDOM: {name: found for name in ours if (found := self.scores(name, random=True)).size},
        }
        return {
            label: dict(zip(theirs, judge([paired(ours[name], theirs[name]) for name in theirs]), strict=True))
            for label, theirs in yardsticks.items()
        }

    @cached_property
    def tested(self) -> pd.DataFrame:
        """The verifier's value of each step of held-out episodes, beside how they ended."""
        files = {seed: search_folder(run.folder, self.step) / "verifier.json" for seed, run in self.runs.items()}
        return pd.DataFrame(
            row | {"seed": seed}
            for seed, file in files.items()
            if file.exists()
            for row in read_json(file, "tested")["tested"]
        )

    def _greedy(self, run: Summary) -> list[Episode]:
        return run.episodes(self.step, run.primary_set, "greedy")


def models_of_study(outcome: Outcome) -> list[Model]:
    """Each arm at its end, with the baseline first."""
    arms = sorted(outcome.arms.values(), key=lambda arm: arm is not outcome.baseline)
    return [Model(arm.name, arm.runs, arm.first.spec.last_step) for arm in arms]


def _search_scores(arm: Arm, name: str, at_start: bool) -> pd.DataFrame:
    """Of the arm's first strategy at its largest budget. An arm without one decodes greedily."""
    spec = arm.first.spec
    if name != arm.first.primary_set:
        return pd.DataFrame()
    if not spec.search.strategies:
        return arm.scores(name, at_start=at_start).astype(float)
    return Model(arm.name, arm.runs, 0 if at_start else spec.last_step).scores(spec.search.strategies[0])


SEARCH_ACCURACY = Measure("accuracy within the token budget", _search_scores)


def mean(scores: pd.DataFrame) -> float:
    return float(scores.to_numpy(float).mean())


def auc(rows: pd.DataFrame, within: Sequence[str] = ("seed",)) -> float | None:
    """The chance that a right row has a higher `value` than a wrong one, among rows that agree on `within`."""
    wins = pairs = 0.0
    for _, part in rows.groupby(list(within)):
        right = part.correct.to_numpy(bool)
        wins += rankdata(part.value)[right].sum() - right.sum() * (right.sum() + 1) / 2
        pairs += right.sum() * (~right).sum()
    return float(wins / pairs) if pairs else None


def calibration(rows: pd.DataFrame) -> pd.DataFrame:
    """For each tenth of the range of values, the mean value, the share that ended right, and the count."""
    bins = rows.groupby(np.minimum(rows.value * BINS, BINS - 1).astype(int))
    return bins.agg(value=("value", "mean"), correct=("correct", "mean"), rows=("value", "size"))


def calibration_error(rows: pd.DataFrame) -> float:
    bins = calibration(rows)
    return float(np.average((bins.value - bins.correct).abs(), weights=bins.rows))


def findings(models: Sequence[Model]) -> list[str]:
    """What may be said of each model that searched, and of the others against the first one's search."""
    searched = [model for model in models if not model.searches.empty]
    said = [_of_model(model) for model in searched]
    for first in searched[:1]:
        others = [model for model in models if model is not first]
        sides = {f"{m.name} with one greedy answer": m.greedy() for m in others}
        sides |= {f"{m.name} with {NAMES[m.best]}": m.scores(m.best) for m in searched[1:]}
        differences = {
            name: d for name, scores in sides.items() if (d := paired(scores, first.scores(first.best))).size
        }
        judged = zip(differences, judge(list(differences.values())), strict=True)
        if parts := [f"{name} {_standing(judgement)}" for name, judgement in judged]:
            said.append(f"Against {first.name} with {NAMES[first.best]}: {'; '.join(parts)}.")
    return said


def _of_model(model: Model) -> str:
    best, gains = model.best, model.gains
    among = f", the best of {count} strategies," if (count := len(gains[GREEDY])) > 1 else ""
    text = (
        f"For {model.name}, {NAMES[best]}{among} solves {mean(model.scores(best)):.1%} within {model.budget:,} tokens. "
        f"Against one sample it {_standing(gains[ONE_SAMPLE][best])}, and against greedy decoding it "
        f"{_standing(gains[GREEDY][best])}."
    )
    if best in gains[RANDOM]:
        text += f" Against the same search with {RANDOM} it {_standing(gains[RANDOM][best])}."
    trees = {NAMES[name]: found for name, found in gains[BEST_OF_N].items() if name != "vote" and found.detectable}
    for sign, words in ((1, "Ahead of"), (0, "Only tied with"), (-1, "Behind")):
        if names := [name for name, found in trees.items() if found.sign == sign]:
            text += f" {words} best-of-N: {listed(names)}."
    return text


def _standing(judgement: Judgement) -> str:
    if judgement.detectable is None:
        return f"differs by {points(judgement.change)} (one seed: no verdict)"
    words = {1: "is ahead", -1: "is behind", 0: "makes no detectable difference"}
    wider = f"; corrected for multiple comparisons, {ends(judgement.corrected)}" if judgement.corrected else ""
    return f"{words[judgement.sign]} ({points(judgement.change)}{wider * judgement.is_borderline})"
