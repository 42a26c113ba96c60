"""Scores of one problem from several samples of it."""

from collections.abc import Sequence
from math import comb
from statistics import fmean

from zerorl.grading.votes import ballots
from zerorl.records import Verdict


def pass_at(k: int, verdicts: Sequence[Verdict]) -> float:
    """The chance that `k` samples hold a right one, by the unbiased estimator of Chen et al. (2021)."""
    wrong = sum(not verdict.correct for verdict in verdicts)
    return 1 - comb(wrong, k) / comb(len(verdicts), k)


def majority_vote(verdicts: Sequence[Verdict], question: str = "") -> float:
    """Whether the commonest answer is right; the chance of that, if several are as common."""
    answers = (None if verdict.outcome == "hedged" else verdict.extracted for verdict in verdicts)
    votes: dict[str, list[bool]] = {}
    for ballot, verdict in zip(ballots(answers, question), verdicts, strict=True):
        if ballot is not None:
            votes.setdefault(ballot, []).append(verdict.correct)
    most = max(map(len, votes.values()), default=0)
    return fmean(fmean(cast) for cast in votes.values() if len(cast) == most) if votes else 0.0


def some_ks(samples: int) -> list[int]:
    """Powers of two up to the number of samples, and that number."""
    return sorted({2**i for i in range(samples.bit_length())} | {samples}) if samples else []
