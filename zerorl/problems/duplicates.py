"""Find repeats and near-repeats in time linear in the number of problems.

Two problems are the same when their text is, apart from spacing, case and LaTeX delimiters. They are nearly the same
when they also agree in their answer and their numbers, and share 70% of their word pairs. One template filled with
other numbers is therefore another problem.
"""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, wraps
from heapq import nsmallest
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

from zerorl.grading.gold import identity
from zerorl.problems.wrappers import shared_ends
from zerorl.records import Problem
from zerorl.system.digests import text_digest

SIMILARITY = 0.7
SKETCH = 6  # two near-repeats have none of their 6 lowest hashes in common about once in a thousand
BUCKET = 16  # problems remembered for each hash, which bounds the work for text that every problem shares
LONG_ENDS = 40  # characters
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle|[,;:! ()\[\]])|\$")
NUMBER = re.compile(r"\d+|\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twice|half)\b")
_TOKEN = re.compile(r"[a-z]+|\d+|[^\s.,;:?!{}\\'\"]")

Matches = Mapping[int, int]
"""From the place of a problem to the place of the one that it repeats."""


class Fingerprint(NamedTuple):
    texts: tuple[object, object]
    block: object
    """Only problems with the same answer and numbers are compared word by word."""
    pairs: frozenset[int]

    def buckets(self) -> list[object]:
        return [(self.block, low) for low in nsmallest(SKETCH, self.pairs)]


class Index:
    """Problems seen so far. A long `opening` or `closing` that all have, such as a system message, is not compared."""

    def __init__(self, opening: str = "", closing: str = "", similarity: float = SIMILARITY) -> None:
        self.similarity = similarity
        self.ends = (opening, closing) if len(opening + closing) > LONG_ENDS else ("", "")
        self.texts: dict[object, Problem] = {}
        self.buckets: dict[object, list[tuple[Problem, Sequence[int]]]] = {}

    def add(self, problem: Problem) -> None:
        mark = _fingerprint(problem.question, problem.answer, *self.ends)
        self.texts |= dict.fromkeys(mark.texts, problem)
        entry = (problem, array("I", mark.pairs))  # a twentieth of the memory of a set
        for key in mark.buckets():
            self.buckets[key] = [entry, *self.buckets.get(key, [])[: BUCKET - 1]]

    def match(self, problem: Problem) -> Problem | None:
        """An added problem that this one repeats."""
        mark = _fingerprint(problem.question, problem.answer, *self.ends)
        for text in mark.texts:
            if text in self.texts:
                return self.texts[text]
        for key in mark.buckets():
            for other, pairs in self.buckets.get(key, ()):
                shared = len(mark.pairs.intersection(pairs))
                if shared >= self.similarity * (len(mark.pairs) + len(pairs) - shared):
                    return other
        return None


def _remembered(search: Callable[..., Matches]) -> Callable[..., Matches]:
    """Every arm and seed of a study filters the same problems. Only a digest of them is kept, and the places found."""
    known: dict[tuple[str, ...], Matches] = {}

    @wraps(search)
    def remembering(*sets: Sequence[Problem]) -> Matches:
        key = tuple(text_digest("".join(text_digest(ascii((p.question, p.answer))) for p in own)) for own in sets)
        if key not in known:
            known[key] = search(*sets)
        return known[key]

    return remembering


@_remembered
def repeats(problems: Sequence[Problem]) -> Matches:
    """Each problem that repeats an earlier one, which is itself no repeat."""
    seen, places, found = Index(*shared_ends(p.question for p in problems)), {}, {}
    for place, problem in enumerate(problems):
        if (earlier := seen.match(problem)) is None:
            seen.add(problem)
            places[id(problem)] = place
        else:
            found[place] = places[id(earlier)]
    return found


@_remembered
def overlaps(problems: Sequence[Problem], others: Sequence[Problem]) -> Matches:
    """Each problem that repeats one of `others`, whatever text either of the two has around it."""
    index = Index()
    for other in others:
        index.add(other)
    pairs = [(problem, found) for problem in problems if (found := index.match(problem))]
    pairs += [*_contained(problems, others), *((inner, outer) for outer, inner in _contained(others, problems))]
    ours, theirs = ({id(problem): place for place, problem in enumerate(own)} for own in (problems, others))
    return {ours[id(problem)]: theirs[id(other)] for problem, other in reversed(pairs)}


def _contained(outer: Iterable[Problem], inner: Iterable[Problem]) -> Iterator[tuple[Problem, Problem]]:
    """Each problem of `outer` with each of `inner` that has its answer and stands in it word for word."""
    by_start: dict[object, dict[tuple[str, ...], list[tuple[list[str], Problem]]]] = {}
    for problem in inner:
        words = _words(problem)
        by_start.setdefault(identity(problem.answer), {}).setdefault(tuple(words[:2]), []).append((words, problem))
    for problem in outer:
        starts = by_start.get(identity(problem.answer), {})
        whole = _words(problem) if starts else []
        for i, start in enumerate(pairwise(whole)):
            yield from (
                (problem, other) for words, other in starts.get(start, ()) if whole[i : i + len(words)] == words
            )


def _words(problem: Problem) -> list[str]:
    return _LAYOUT.sub("", problem.question.casefold()).split()


@lru_cache(maxsize=8192)  # A problem is looked up, added, and met again by the next filter.
def _fingerprint(question: str, gold: str, opening: str, closing: str) -> Fingerprint:
    text = _LAYOUT.sub("", question.removeprefix(opening).removesuffix(closing).casefold())
    answer = identity(gold)
    texts = " ".join(text.split()), (re.sub(r"[\s{}]", "", text).rstrip(".?"), answer)
    pairs = frozenset(crc32(f"{a} {b}".encode()) for a, b in pairwise(["", *_TOKEN.findall(text), ""]))
    return Fingerprint(texts, " ".join([str(answer), *sorted(NUMBER.findall(text))]), pairs)
