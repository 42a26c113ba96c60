"""A response and a gold answer in, a verdict out."""

import re
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from zerorl.errors import ZerorlError
from zerorl.grading import countdown
from zerorl.grading.compare import Comparer, choice
from zerorl.grading.extract import Extraction, extract
from zerorl.grading.gold import MAX_ANSWER, bare_gold, gold_fault
from zerorl.grading.notation import bracketed, items, normalize
from zerorl.grading.own_text import own_text
from zerorl.grading.quantities import rational
from zerorl.grading.workers import TIME_LIMIT, Budget, GraderError, GraderTimeoutError
from zerorl.plugins.methods import load_builtin
from zerorl.records import Outcome, Problem, Verdict

MAX_RESPONSE = 2_000_000
_NUMERAL = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)
_IN_TEXT = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?", re.ASCII)


def grade(response: str, answer: str | float) -> Verdict:
    """Grade `response` against the gold `answer`.

    Safe on any text and from any thread. A comparison that runs out of time or fails has the outcome `timeout` or
    `error`, as has a gold answer that cannot be used.
    """
    if not isinstance(response, str) or not isinstance(answer, str | int | float | Fraction | Decimal):
        raise ZerorlError(
            f"grade takes a response as text and an answer as text or a number, "
            f"not {type(response).__name__} and {type(answer).__name__}."
        )
    gold = bare_gold(str(answer))
    if fault := gold_fault(gold):
        return Verdict("error", None, f"the gold answer cannot be used: {fault}")
    found = _extract(response)
    if isinstance(found, Verdict):
        return found
    extracted = ", ".join(found.parts)
    if len(extracted) > MAX_ANSWER:
        reason = f"the answer is over {MAX_ANSWER:,} characters, which no gold answer is"
        return Verdict("wrong", extracted[:MAX_ANSWER], reason, found.form, found.rule)
    try:
        outcome, reason = _judge(found, normalize(gold))
    except GraderTimeoutError:
        outcome, reason = "timeout", f"the symbolic comparison took over {TIME_LIMIT} seconds of processor time"
    except (GraderError, RecursionError) as error:
        outcome, reason = "error", f"the comparison failed: {error}"
    return Verdict(outcome, extracted, reason, found.form, found.rule)


def grade_problem(response: str, problem: Problem) -> Verdict:
    """Grade by the problem's own rule: a Countdown puzzle has many right answers."""
    if problem.grader:
        return load_builtin("grader", problem.grader.partition(":")[0])(response, problem)
    if not problem.answer:
        found = _extract(response)
        extracted = None if isinstance(found, Verdict) else ", ".join(found.parts)[:MAX_ANSWER]
        return Verdict("no_gold", extracted, "the problem has no gold answer", found.form, found.rule)
    if problem.numbers is None:
        verdict = grade(response, problem.answer)
        if verdict.correct and _is_left_undone(verdict.extracted or "", problem):
            return replace(verdict, outcome="wrong", reason="it restates the question's numbers, and gives no result")
        return verdict
    found = _extract(response)
    if found.rule in (None, "concluded"):
        expressions = countdown.EXPRESSION.findall(own_text(response[:MAX_RESPONSE])[-countdown.MAX_LENGTH :])
        if not expressions:
            return found if isinstance(found, Verdict) else Verdict("no_answer", None, "no expression was given")
        found = Extraction((expressions[-1].strip(),), "bare", rule="concluded")
    if isinstance(found, Verdict):
        return found
    faults = [countdown.fault(part, problem.numbers, Fraction(problem.answer)) for part in found.parts]
    extracted = ", ".join(found.parts)[:MAX_ANSWER]
    if not any(faults):
        return Verdict("correct", extracted, "it makes the target from the given numbers", found.form, found.rule)
    if len(faults) > 1:
        return Verdict("hedged", extracted, "several different answers were given", found.form, found.rule)
    return Verdict("wrong", extracted, faults[0] or "", found.form, found.rule)


def _is_left_undone(answer: str, problem: Problem) -> bool:
    """`7934 - 1149` equals the gold answer of "Subtract 1149 from 7934", and RL finds that out within ten steps."""

    def numbers(text: str) -> list[Decimal]:
        return [Decimal(found.replace(",", "")) for found in _IN_TEXT.findall(text)]

    gold, result = bare_gold(problem.answer).replace(",", ""), answer.rpartition("=")[2]
    written = numbers(result)
    if len(written) < 2 or not _NUMERAL.fullmatch(gold) or set(written) == {value := abs(Decimal(gold))}:
        return False
    is_fraction = value != int(value) and rational(normalize(result)) is not None  # 1/2 is as finished as 0.5.
    return not is_fraction and sum(number in numbers(problem.question) for number in written) >= 2


def _extract(response: str) -> Extraction | Verdict:
    if len(response) > MAX_RESPONSE:
        return Verdict("error", None, f"the response is over {MAX_RESPONSE:,} characters")
    found = extract(response)
    return found if found.parts else Verdict("no_answer", None, found.why_none, rule=found.rule)


def _judge(found: Extraction, gold: str) -> tuple[Outcome, str]:
    if len(found.parts) == 1 and _NUMERAL.fullmatch(found.parts[0]) and _NUMERAL.fullmatch(gold):
        return _compared(Decimal(found.parts[0]) == Decimal(gold), "exactly")  # by far the commonest case
    symbolic = Budget()
    same = Comparer(symbolic).same
    parts = [normalize(part) for part in found.parts]
    wanted = len(items(gold))

    def all_same(forms: list[str]) -> bool:
        # 25% and 0.25% each pass for 0.25, but not for each other.
        return all(same(form, gold) for form in forms) and all(same(form, forms[0]) for form in forms[1:])

    # Parts side by side are right if each is the answer in another form, or if together they make it up.
    right = all_same(parts)
    if not right and wanted > 1:
        pieces = [piece for piece in found.earlier if len(piece) <= MAX_ANSWER]
        lists = [parts, list(dict.fromkeys([*map(normalize, pieces), *parts]))]
        right = any(len(members) > 1 and same(" and ".join(members), gold) for members in lists)
    given = items(" and ".join(parts))
    if not right and wanted == 1 < len(given):
        right = " or " in parts[0] and all_same(given)  # "1/2 or 0.5"
        if not right and not bracketed(gold) and not (choice(gold) and choice(parts[0])):
            return "hedged", "several different answers were given where one is wanted"
    return _compared(right, "symbolically" if symbolic.used else "exactly")


def _compared(right: bool, how: str) -> tuple[Outcome, str]:
    if right:
        return "correct", f"equal to the gold answer, compared {how}"
    return "wrong", f"not equal to the gold answer, compared {how}"
