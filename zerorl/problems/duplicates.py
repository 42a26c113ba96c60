"""Find repeats and near-repeats in time linear in the number of problems.

Two problems are the same when their text is, apart from spacing, case and LaTeX delimiters. They are nearly the same
when they also agree in their answer and their numbers, and share 70% of their word pairs. One template filled with
other numbers is therefore another problem.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from heapq import nsmallest
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

from zerorl.grading.gold import identity
from zerorl.records import Problem

SIMILARITY = 0.7
SKETCH = 6  # two near-repeats have none of their 6 lowest hashes in common about once in a thousand
BUCKET = 16  # problems remembered for each hash, which bounds the work for text that every problem shares
LONG_ENDS = 40  # characters
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle|[,;:! ()\[\]])|\$")
NUMBER = re.compile(r"\d+|\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twice|half)\b")
_TOKEN = re.compile(r"[a-z]+|\d+|[^\s.,;:?!{}\\'\"]")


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


def contained(outer: Iterable[Problem], inner: Iterable[Problem]) -> Iterator[tuple[Problem, Problem]]:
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


@lru_cache(maxsize=8192)  # A problem is looked up, added, and met again by the next filter or the next run.
def _fingerprint(question: str, gold: str, opening: str, closing: str) -> Fingerprint:
    text = _LAYOUT.sub("", question.removeprefix(opening).removesuffix(closing).casefold())
    answer = identity(gold)
    texts = " ".join(text.split()), (re.sub(r"[\s{}]", "", text).rstrip(".?"), answer)
    pairs = frozenset(crc32(f"{a} {b}".encode()) for a, b in pairwise(["", *_TOKEN.findall(text), ""]))
    return Fingerprint(texts, " ".join([str(answer), *sorted(NUMBER.findall(text))]), pairs)
