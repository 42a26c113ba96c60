"""Group answers that the grader calls equal, so that they vote together."""

from collections.abc import Iterable
from contextlib import suppress

from zerorl.grading.compare import Comparer, never
from zerorl.grading.gold import MAX_ANSWER
from zerorl.grading.notation import normalize
from zerorl.grading.question import read_question
from zerorl.grading.workers import Budget, GraderError


class Poll:
    """The answers that have been given to one question."""

    def __init__(self, question: str) -> None:
        self.question = read_question(question)
        self.candidates: dict[str, str] = {}
        """The first of each group of equal answers, with its normalised form."""
        self.known: dict[str, str] = {}

    def ballot(self, answer: str) -> str:
        """The first answer that was equal to this one."""
        if answer not in self.known:
            form = normalize(answer[:MAX_ANSWER])
            self.known[answer] = self._candidate(form) or answer
            self.candidates.setdefault(self.known[answer], form)
        return self.known[answer]

    def _candidate(self, form: str) -> str | None:
        # Notation first, so that a candidate which stalls the algebra cannot keep others from their votes.
        with suppress(GraderError, RecursionError):
            for comparer in (Comparer(never, self.question), Comparer(Budget(), self.question)):
                for candidate, other in self.candidates.items():
                    if comparer.same(form, other):
                        return candidate
        return None


def ballots(answers: Iterable[str | None], question: str = "") -> list[str | None]:
    """What each extracted answer votes for. None, for no answer, stays None."""
    poll = Poll(question)
    return [None if answer is None else poll.ballot(answer) for answer in answers]
