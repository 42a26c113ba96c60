"""The filters that need no model, in the order that they run."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from zerorl.grading.gold import answer_type, gold_fault, needs_its_wording
from zerorl.grading.marks import boxes
from zerorl.problems.duplicates import overlaps, repeats
from zerorl.problems.funnel import Problems, Stage
from zerorl.problems.templates import shared_templates
from zerorl.records import Problem
from zerorl.seeds import derive
from zerorl.spec.task import MAX_QUESTION, DataSpec

DECIMAL_COMMA = re.compile(r"-?\d+,(?:\d{1,2}|\d{4,})|-?0,\d+")
_DIAGRAM = re.compile(r"\[asy\]|\\begin\{(?:tikzpicture|asy)\}")
_ODDITIES: dict[str, Callable[[Problem], object]] = {
    "diagram code": lambda p: _DIAGRAM.search(p.question),
    "several boxes in the solution": lambda p: (p.solution or "").count("\\boxed") > 1,
    "a box without braces": lambda p: re.search(r"\\boxed +[^{ ]", p.solution or ""),
    "a comma that may be a decimal comma, but is graded as a list": lambda p: DECIMAL_COMMA.fullmatch(p.answer),
    "a gold answer that only its own wording can match": lambda p: needs_its_wording(p.answer),
}


def collect(source: str, problems: Problems) -> Problems:
    """The problems under the name `source`, with notes on what is odd about them."""
    notes = [
        Stage(name, tuple((p, name) for p in problems if not p.grader and test(p))) for name, test in _ODDITIES.items()
    ]
    return replace(problems, source=source, notes=(*(note for note in notes if note.rows), *problems.notes))


def apply_filters(problems: Problems, data: DataSpec, needs_gold: bool = True) -> Problems:
    problems = by_level(problems, data.levels)
    if data.subjects:
        wanted = set(map(_subject, data.subjects))
        problems = problems.sift(
            "subject",
            lambda p: None if _subject(p.subject or "") in wanted else f"subject {p.subject}",
            f"Its subjects are: {', '.join(sorted({p.subject for p in problems if p.subject})[:20]) or 'none'}.",
        )
    problems = usable(problems, needs_gold)
    if types := data.answer_types:
        problems = problems.sift(
            "answer type",
            lambda p: None if (kind := answer_type(p.answer)) in types else f"the answer is of type {kind}",
            "Widen data.answer_types.",
        )
    if data.drop_diagrams:
        problems = problems.sift(
            "diagram", lambda p: "diagram code" if _DIAGRAM.search(p.question) else None, "Unset data.drop_diagrams."
        )
    return _without_repeats(problems) if data.drop_duplicates else problems


def by_level(problems: Problems, levels: Sequence[int] | None) -> Problems:
    if not levels:
        return problems

    def fault(problem: Problem) -> str | None:
        if problem.level is None:
            return "no level"
        is_inside = math.floor(problem.level) in levels and math.ceil(problem.level) in levels  # 4.5 is in 4-5.
        return None if is_inside else f"level {problem.level}"

    present = sorted({p.level for p in problems if p.level is not None})
    return problems.sift(
        "level",
        fault,
        f"Its levels are {', '.join(map(str, present[:30]))}."
        if present
        else "It has no levels. Leave the levels unset, or filter by data.pass_rate.",
    )


def usable(problems: Problems, needs_gold: bool = True) -> Problems:
    """Even without `needs_gold`, a source that has some answers loses the rows that lack one, as in any other run."""
    fault = partial(_fault, needs_gold=needs_gold or any(problem.answer for problem in problems))
    return problems.sift("unusable", fault, "Check that data.columns names the question and the final answer.")


def distinct(problems: Problems) -> Problems:
    """Without exact repeats, which some evaluation files hold in order to get several samples of each problem."""
    first: dict[object, Problem] = {}

    def repeat(problem: Problem) -> str | None:
        earlier = first.setdefault((" ".join(problem.question.split()), problem.answer, problem.grader), problem)
        return None if earlier is problem else f"repeats {earlier.id}"

    sifted = problems.sift("duplicate", repeat, "")
    return sifted if len(sifted) < len(problems) else problems


def draw(problems: Iterable[Problem], count: int, seed: int) -> list[Problem]:
    """A random subset that depends on the questions, not on their order or on what else is there."""
    return sorted(problems, key=lambda problem: derive(problem.question, seed))[:count]


def limited(problems: Problems, limit: int | None, seed: int) -> Problems:
    chosen = set(draw(problems, limit or len(problems), seed))
    return problems.sift("limit", lambda p: None if p in chosen else "beyond eval.limit", "")


def apart_from(problems: Problems, others: Collection[tuple[str, Sequence[Problem]]], data: DataSpec) -> Problems:
    """The training problems that `data` allows beside the named evaluation sets."""
    problems = without_overlap(problems, others) if data.drop_overlap else problems
    return without_templates(problems, others) if data.drop_templates else problems


def without_templates(problems: Problems, others: Iterable[tuple[str, Sequence[Problem]]]) -> Problems:
    advice = "Lower data.heldout, evaluate on another kind of problem, or unset data.drop_templates."
    return problems.sift("template", shared_templates(problems, others).get, advice)


def without_overlap(problems: Problems, others: Iterable[tuple[str, Sequence[Problem]]]) -> Problems:
    """Without the problems that repeat one of `others`, whatever text either of the two has around it."""
    reasons: dict[Problem, str] = {}
    for name, members in others:
        for place, other in overlaps(problems, members).items():
            reasons.setdefault(problems[place], f"repeats {members[other].id} of {name}")
    return problems.sift(
        "overlap", reasons.get, "Evaluate on other problems, such as heldout, or set data.drop_overlap=false."
    )


def _fault(problem: Problem, needs_gold: bool) -> str | None:
    if not problem.question:
        return "no question"
    if len(problem.question) > MAX_QUESTION:
        return f"the question is over {MAX_QUESTION:,} characters"
    if problem.grader:
        return None
    if problem.answer:
        return (fault := gold_fault(problem.answer)) and f"no usable gold answer: {fault}"
    if not needs_gold:  # With no answer to miss, this is what tells a stray line, such as a code fence, from a problem.
        return None if re.search(r"\w", problem.question) else "the question has no word or number"
    found = boxes(problem.solution or "")
    if any(box.text for box in found):
        return "the solution boxes different values that are not plainly parts of one answer"
    return "the solution's box is empty or unfinished" if found else "no gold answer"


def _without_repeats(problems: Problems) -> Problems:
    reasons = {}
    for place, first in repeats(problems).items():
        problem, earlier = problems[place], problems[first]
        conflict = "" if earlier.answer == problem.answer else f", whose answer is {earlier.answer}"
        reasons[id(problem)] = f"repeats {earlier.id}{conflict}"
    return problems.sift("duplicate", lambda problem: reasons.get(id(problem)), "")


def _subject(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold().replace("&", "and"))
