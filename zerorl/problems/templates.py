"""Tell problems apart by their template: the wording, with names and numbers masked.

Sets such as MAWPS fill one story many times over. A model can then score on held-out problems by recalling the story's
operation, so a test of anything more has to hold whole templates out.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from zerorl.problems.duplicates import NUMBER, Index
from zerorl.records import Problem

SIMILARITY = 0.5
"""Templates that share half of their word pairs count as one. In MAWPS, those tell one story about other things."""
# A sentence's first word is masked too, since it may be a name. That can only make two templates one.
_PEOPLE = re.compile(r"(?:\b(?:[A-Z]\w*|s?he|hi[ms]|hers?)\b(?: ?['\u2019]s\b)?[\s.]*)+")
_NUMBERS = re.compile(r"#(?:[.,/]?#)*")


def template(question: str) -> str:
    masked = _NUMBERS.sub(" # ", NUMBER.sub("#", _PEOPLE.sub(" @ ", question)))
    return " ".join(re.findall(r"\w+|[^\s.,;:?!'\"]", masked))


def one_of_each_template(problems: Iterable[Problem]) -> list[Problem]:
    """The first problem of each, so that a template with many fillings counts no more than another."""
    first: dict[str, Problem] = {}
    for problem in problems:
        first.setdefault(template(problem.question), problem)
    return list(first.values())


def shared_templates(
    problems: Sequence[Problem], others: Iterable[tuple[str, Sequence[Problem]]]
) -> dict[Problem, str]:
    """The problems whose template repeats, or nearly repeats, that of one of `others`, each with the reason."""
    reasons: dict[Problem, str] = {}
    masked = list(map(_masked, problems))
    for name, members in others:
        index = Index(similarity=SIMILARITY)
        for member in members:
            index.add(_masked(member))
        for problem, own in zip(problems, masked, strict=True):
            if other := index.match(own):
                reasons.setdefault(problem, f"has the template of {other.id} of {name}")
    return reasons


def _masked(problem: Problem) -> Problem:
    return replace(problem, question=template(problem.question), answer="")
