"""How much responses reflect, and whether they are the better for it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np

from zerorl.analysis.crossed import mean_change
from zerorl.analysis.intervals import Estimate
from zerorl.analysis.markers import Hit, Markers
from zerorl.grading.extract import first_answer_end
from zerorl.grading.grader import grade
from zerorl.grading.own_text import without_run_on
from zerorl.records import UNGRADED, Episode, Problem, Verdict

TIERS = ("strict", "loose")
TURNS = ("wrong to right", "right to wrong", "stayed right", "stayed wrong", "no answer yet")
MAX_TRIED = 8  # markers of one response at which an answer is looked for


@dataclass(frozen=True)
class Response:
    """A response with its markers found. It may come from a run, or from another tool's file."""

    problem: Problem
    text: str
    verdict: Verdict | None
    """The verdict, or None where there is no gold answer."""
    size: int
    """The length in tokens, or in words where the tokens are not known."""
    writer: Hashable
    """Equal for responses from the same weights."""
    hits: tuple[Hit, ...]

    def marks(self, tier: str) -> list[Hit]:
        """The loose tier includes the strict."""
        return [hit for hit in self.hits if tier in ("loose", hit.tier)]

    @property
    def graded(self) -> bool:
        return self.verdict is not None and self.verdict.outcome not in UNGRADED

    @property
    def correct(self) -> bool:
        return self.verdict is not None and self.verdict.correct


def own_hits(markers: Markers, text: str, problem: Problem) -> tuple[Hit, ...]:
    """Markers in what the model wrote about this problem: not in an echo of it, nor in a question that it invented."""
    return tuple(markers.find(without_run_on(text), problem.question))


def responses(episodes: Iterable[Episode], markers: Markers, writer: Hashable) -> list[Response]:
    return [
        Response(e.problem, e.response, e.verdict, e.tokens, writer, own_hits(markers, e.response, e.problem))
        for e in episodes
    ]


class Rates(NamedTuple):
    share: float
    """The share of the responses that have a marker."""
    per_response: float
    per_thousand: float


def rates(found: Sequence[Response], tier: str) -> Rates:
    counts = [len(response.marks(tier)) for response in found]
    size = sum(response.size for response in found)
    return Rates(fmean(map(bool, counts)), fmean(counts), 1000 * sum(counts) / max(1, size))


def turn(response: Response, tier: str) -> str | None:
    """One of `TURNS`: the answer that stood at the first marker after an answer, against the final one.

    Only a stated or marked answer counts as one. A number in the working would make every solution a correction.
    """
    if not response.graded or not (hits := response.marks(tier)):
        return None
    # Thinking and reply are one text here, or the reply's working would hide an answer that the thinking stated.
    text = re.sub("</?think>", lambda tag: "\n" * len(tag[0]), response.text)
    answered = first_answer_end(text)
    later = (
        grade(text[: hit.start], response.problem) for hit in hits if answered is not None and hit.start >= answered
    )
    before = next((verdict for verdict in islice(later, MAX_TRIED) if _is_stated(verdict)), None)
    if before is None:
        return "no answer yet"
    if before.correct:
        return "stayed right" if response.correct else "right to wrong"
    return "wrong to right" if response.correct else "stayed wrong"


def _is_stated(verdict: Verdict) -> bool:
    return verdict.form != "bare" and verdict.outcome in ("correct", "wrong")


def turns(found: Iterable[Response], tier: str) -> Counter[str]:
    return Counter(kind for response in found if (kind := turn(response, tier)))


class WithAndWithout(NamedTuple):
    problems: int
    with_marker: float
    without: float
    change: Estimate


def with_and_without(found: Iterable[Response], tier: str) -> WithAndWithout | None:
    """Accuracy with and without a marker, where the same weights gave both kinds of response to the same problem."""
    groups: dict[tuple[Problem, Hashable], tuple[list[bool], list[bool]]] = {}
    for response in found:
        if response.graded:
            sides = groups.setdefault((response.problem, response.writer), ([], []))
            sides[not response.marks(tier)].append(response.correct)
    by_problem: dict[Problem, list[tuple[float, float]]] = {}
    for (problem, _), (marked, plain) in groups.items():
        if marked and plain:
            by_problem.setdefault(problem, []).append((fmean(marked), fmean(plain)))
    if not by_problem:
        return None
    marked_scores, plain_scores = np.array([np.mean(pairs, axis=0) for pairs in by_problem.values()]).T
    change = mean_change((marked_scores - plain_scores)[None])
    return WithAndWithout(len(by_problem), float(marked_scores.mean()), float(plain_scores.mean()), change)
