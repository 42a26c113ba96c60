"""Intervals and verdicts that cover both the choice of problems and the choice of seed.

Scores come as an array [seeds, problems]. Seeds and problems are crossed random effects, so the variance of the mean
is (MS_seeds + MS_problems - MS_residual) / cells. `docs/statistics.md` gives the method and its measured coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from zerorl.analysis.intervals import Estimate, Z, wilson

ALPHA = 0.05


@dataclass(frozen=True)
class Spread:
    """A mean, and the three mean squares over the number of cells, each with its degrees of freedom."""

    mean: float
    seeds: float
    problems: float
    residual: float
    seed_df: int
    problem_df: int

    @property
    def variance(self) -> float:
        return self.problems + max(0.0, self.seeds - self.residual)

    def half_width(self, alpha: float = ALPHA) -> float:
        """Half the width of the interval, by Student's t with Satterthwaite's degrees of freedom."""
        if not self.variance:
            return 0.0
        seed_df, problem_df = max(1, self.seed_df), max(1, self.problem_df)
        noise = self.problems**2 / problem_df
        # Otherwise neither is part of the variance. Scores of 0 and 1 often make them equal, but for rounding.
        if self.seeds > self.residual * (1 + 1e-9):
            noise += self.seeds**2 / seed_df + self.residual**2 / (seed_df * problem_df)
        df = max(min(seed_df, problem_df), self.variance**2 / noise)
        return float(stdtrit(df, 1 - alpha / 2)) * math.sqrt(self.variance)

    def cautious_half_width(self, alpha: float) -> float:
        """A few seeds can agree by luck, and Satterthwaite's rule then trusts them too far.

        Banerjee's interval gives the seeds and the problems each their own quantile, and covers at least as promised.
        """
        # Means of whole scores can tie exactly, so seeds that differ at all get the variance of that rounding.
        rounding = min(self.residual, 1 / (12 * (self.seed_df + 1) * (self.problem_df + 1) ** 2))
        by_seeds = stdtrit(max(1, self.seed_df), 1 - alpha / 2) ** 2 * max(self.seeds, rounding)
        by_problems = stdtrit(max(1, self.problem_df), 1 - alpha / 2) ** 2 * max(0.0, self.problems - self.residual)
        return max(self.half_width(alpha), math.sqrt(by_seeds + by_problems))


def spread(scores: np.ndarray) -> Spread:
    seeds, problems = scores.shape
    mean = float(scores.mean())
    by_seed, by_problem = scores.mean(1) - mean, scores.mean(0) - mean
    rest = scores - mean - by_seed[:, None] - by_problem
    return Spread(
        mean,
        float(by_seed @ by_seed) / (seeds * max(1, seeds - 1)),
        float(by_problem @ by_problem) / (problems * max(1, problems - 1)),
        float((rest**2).sum()) / (scores.size * max(1, (seeds - 1) * (problems - 1))),
        seeds - 1,
        problems - 1,
    )


def mean_score(scores: np.ndarray) -> Estimate:
    """For scores in [0, 1]: Wilson's interval, at the number of independent trials that would be as uncertain."""
    found = spread(scores)
    p, half = found.mean, found.half_width()
    if len(scores) == 1 or half < 1e-9:  # One seed gets the interval that its run's own report gives.
        return wilson(p, scores.shape[1])
    return wilson(p, min(scores.size, p * (1 - p) * (Z / half) ** 2))


def mean_change(differences: np.ndarray, of_shares: bool = True) -> Estimate:
    found = _of_change(differences, of_shares)
    return _around(found.mean, found.half_width(), of_shares)


def _around(mean: float, half_width: float, of_shares: bool) -> Estimate:
    limit = 1.0 if of_shares else math.inf
    return Estimate(mean, max(-limit, mean - half_width), min(limit, mean + half_width))


def _of_change(differences: np.ndarray, of_shares: bool) -> Spread:
    # That no problem differed does not prove that none could: the spread is at least that of one or two that do.
    found = spread(differences)
    return replace(found, problems=max(found.problems, 2 / differences.shape[1] ** 2)) if of_shares else found


@dataclass(frozen=True)
class Judgement:
    change: Estimate
    sign: int
    """1 or -1 for a winner; 0 for no detectable difference."""
    detectable: float | None
    """The true difference that would give a winner about four times in five. None with one seed: no verdict."""
    corrected: Estimate | None = None
    """The wider interval that decides the verdict, since it allows for the number of comparisons."""

    @property
    def bound(self) -> float:
        """The size of the largest difference, either way, that the verdict's interval allows."""
        _, low, high = self.corrected or self.change
        return max(-low, high)

    @property
    def is_borderline(self) -> bool:
        """Whether the 95% interval alone would have made a winner."""
        return self.corrected is not None and not self.sign and self.change.excludes_zero


def judge(
    comparisons: Sequence[np.ndarray], alpha: float = ALPHA, of_shares: bool = True, seeds_matter: bool = True
) -> list[Judgement]:
    """Verdicts on paired differences, with a chance of `alpha` that any is a false winner."""
    return [judge_one(differences, len(comparisons), alpha, of_shares, seeds_matter) for differences in comparisons]


def judge_one(
    differences: np.ndarray, family: int, alpha: float = ALPHA, of_shares: bool = True, seeds_matter: bool = True
) -> Judgement:
    """The verdict on one of a `family` of comparisons, which divide `alpha` among them (Bonferroni).

    Its interval depends on no other comparison's scores. Differences that are not `of_shares` may be of any size.
    One seed gets a verdict only if another could not have changed the scores.
    """
    own, change = _of_change(differences, of_shares), mean_change(differences, of_shares)
    if not own.seed_df and seeds_matter:
        return Judgement(change, 0, None)
    bar = own.cautious_half_width(alpha / family)
    sign = int(np.sign(own.mean)) if abs(own.mean) > bar else 0
    # The bar is itself an estimate, so it takes the 90% quantile to clear it 80% of the time.
    return Judgement(change, sign, bar + own.half_width(0.2), _around(own.mean, bar, of_shares))


class Components(NamedTuple):
    """The variances of one paired difference that are due to its seed, to its problem and to neither."""

    seeds: float
    problems: float
    residual: float


def components(differences: np.ndarray) -> Components:
    found = spread(differences)
    seeds, problems = (max(0.0, part - found.residual) for part in (found.seeds, found.problems))
    return Components(seeds * len(differences), problems * differences.shape[1], found.residual * differences.size)


def detectable(
    parts: Components, seeds: int, problems: int, comparisons: int, alpha: float = ALPHA, of_shares: bool = True
) -> float:
    """The difference that a study of this size would name a winner about four times in five, as `judge` reckons it."""
    residual = parts.residual / (seeds * problems)
    by_problem = max(parts.problems / problems + residual, 2 / problems**2 if of_shares else 0.0)
    expected = Spread(0.0, parts.seeds / seeds + residual, by_problem, residual, seeds - 1, problems - 1)
    return expected.cautious_half_width(alpha / comparisons) + expected.half_width(0.2)
