"""A response and a gold answer in, a verdict out."""

import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from zerorl.errors import ZerorlError
from zerorl.grading import countdown
from zerorl.grading.choices import choice, letters
from zerorl.grading.compare import Comparer
from zerorl.grading.extract import Extraction, extract
from zerorl.grading.gold import MAX_ANSWER, bare_gold, gold_fault
from zerorl.grading.notation import bracketed, items, normalize, squeeze
from zerorl.grading.own_text import own_text
from zerorl.grading.prose import numbers_in
from zerorl.grading.quantities import is_float, quantity, rational
from zerorl.grading.question import NO_QUESTION, Question, read_question
from zerorl.grading.workers import TIME_LIMIT, Budget, GraderError, GraderTimeoutError
from zerorl.plugins import registry
from zerorl.records import Outcome, Problem, Verdict

MAX_RESPONSE = 2_000_000
_NUMERAL = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)


def grade(response: str, answer: str | float | Problem, question: str = "") -> Verdict:
    """Grade `response` against a gold `answer` and its `question`, or against a `Problem`, which has both.

    Safe on any text and from any thread. A comparison that runs out of time or fails has the outcome `timeout` or
    `error`, as has a gold answer that cannot be used.
    """
    is_answer = isinstance(answer, str | int | float | Fraction | Decimal | Problem)
    if not isinstance(response, str) or not is_answer or not isinstance(question, str):
        raise ZerorlError(
            "grade takes a response as text, an answer as text, a number or a problem, and a question as text, "
            f"not {type(response).__name__}, {type(answer).__name__} and {type(question).__name__}."
        )
    if not isinstance(answer, Problem):
        return _against_gold(response, str(answer), read_question(question))
    if answer.grader:
        return registry.find("grader", answer.grader.partition(":")[0])(response, answer)
    asked = read_question(answer.question)
    if not answer.answer:
        found = _extract(response, asked)
        extracted = None if isinstance(found, Verdict) else ", ".join(found.parts)[:MAX_ANSWER]
        return Verdict("no_gold", extracted, "the problem has no gold answer", found.form, found.rule)
    if answer.numbers is not None:
        return _countdown(response, answer.numbers, Fraction(answer.answer))
    return _against_gold(response, answer.answer, asked)


def _against_gold(response: str, answer: str, question: Question) -> Verdict:
    gold = bare_gold(answer)
    if fault := gold_fault(gold):
        return Verdict("error", None, f"the gold answer cannot be used: {fault}")
    found = _extract(response, question)
    if isinstance(found, Verdict):
        return found
    extracted = ", ".join(found.parts)
    if len(extracted) > MAX_ANSWER:
        reason = f"the answer is over {MAX_ANSWER:,} characters, which no gold answer is"
        return Verdict("wrong", extracted[:MAX_ANSWER], reason, found.form, found.rule)
    try:
        outcome, reason = _judge(found, normalize(gold), question)
    except GraderTimeoutError:
        outcome, reason = "timeout", f"the symbolic comparison took over {TIME_LIMIT} seconds of processor time"
    except (GraderError, RecursionError) as error:
        outcome, reason = "error", f"the comparison failed: {error}"
    return Verdict(outcome, extracted, reason, found.form, found.rule)


def _countdown(response: str, numbers: Sequence[int], target: Fraction) -> Verdict:
    """A puzzle has many right answers."""
    found = _extract(response, NO_QUESTION)
    if found.rule in (None, "concluded"):
        expressions = countdown.EXPRESSION.findall(own_text(response[:MAX_RESPONSE])[-countdown.MAX_LENGTH :])
        if not expressions:
            return found if isinstance(found, Verdict) else Verdict("no_answer", None, "no expression was given")
        found = Extraction((expressions[-1].strip(),), "bare", rule="concluded")
    if isinstance(found, Verdict):
        return found
    faults = [countdown.fault(part, numbers, target) for part in found.parts]
    extracted = ", ".join(found.parts)[:MAX_ANSWER]
    if not any(faults):
        return Verdict("correct", extracted, "it makes the target from the given numbers", found.form, found.rule)
    if len(faults) > 1:
        return Verdict("hedged", extracted, "several different answers were given", found.form, found.rule)
    return Verdict("wrong", extracted, faults[0] or "", found.form, found.rule)


def _is_left_undone(answer: str, gold: str, question: Question) -> bool:
    """`7934 - 1149` equals the gold answer of "Subtract 1149 from 7934", and RL finds that out within ten steps."""
    result, gold = answer.rpartition("=")[2].strip(), ", ".join(items(gold))
    if not question.text or squeeze(result) in squeeze(gold) or choice(answer):
        return False
    if rational(result) is None and question.asks_to_rewrite(answer):
        return True
    written = numbers_in(quantity(result).value)
    if len(written) < 2 or not _NUMERAL.fullmatch(gold) or set(written) == {value := abs(Decimal(gold))}:
        return False
    is_fraction = value != int(value) and rational(result) is not None  # 1/2 is as finished as 0.5.
    return not is_fraction and sum(number in question.numbers for number in written) >= 2


def _extract(response: str, question: Question) -> Extraction | Verdict:
    if len(response) > MAX_RESPONSE:
        return Verdict("error", None, f"the response is over {MAX_RESPONSE:,} characters")
    found = extract(response, question)
    return found if found.parts else Verdict("no_answer", None, found.why_none, rule=found.rule)


def _judge(found: Extraction, gold: str, question: Question) -> tuple[Outcome, str]:
    if len(found.parts) == 1 and _NUMERAL.fullmatch(found.parts[0]) and _NUMERAL.fullmatch(gold) and not is_float(gold):
        return _compared(Decimal(found.parts[0]) == Decimal(gold), "exactly")  # by far the commonest case
    symbolic = Budget()
    same = Comparer(symbolic, question).same
    parts = [normalize(part) for part in found.parts]
    wanted = len(letters(gold) or items(gold))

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
    if right and _is_left_undone(parts[-1], gold, question):
        return "wrong", "it restates the question, and gives no result"
    return _compared(right, "symbolically" if symbolic.used else "exactly")


def _compared(right: bool, how: str) -> tuple[Outcome, str]:
    if right:
        return "correct", f"equal to the gold answer, compared {how}"
    return "wrong", f"not equal to the gold answer, compared {how}"
