"""Gold answers: finding one in a worked solution, and telling whether it can be graded against."""

import re
from itertools import pairwise

from zerorl.grading import marks
from zerorl.grading.choices import choice
from zerorl.grading.compare import is_words
from zerorl.grading.extract import extract, side_by_side
from zerorl.grading.notation import WITH_UNIT, bracketed, items, matrix, normalize, single_backslashes, squeeze, untext
from zerorl.grading.quantities import quantity, rational
from zerorl.spec.task import AnswerType

MAX_ANSWER = 1000
_DIAGRAM = re.compile(r"\[asy\].*?(?:\[/asy\]|\Z)", re.DOTALL)
_PLACEHOLDER = re.compile(r"proof|not[ _]?found|see (?:the )?(?:proof|solution)|\[invalid\]", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")


def is_worked(text: str) -> bool:
    """Whether `text` holds its answer inside a box or after `####`, rather than being the answer."""
    return "\\boxed" in text or "\\fbox" in text or "####" in text


def bare_gold(text: str) -> str:
    """The gold as it is compared. A note in brackets after a number is left out unless it is a plain unit."""
    text = single_backslashes(text.strip())
    if (noted := WITH_UNIT.fullmatch(text[:MAX_ANSWER])) and _is_scaled_or_unread(text):
        return noted[1]
    return gold_in(text) if is_worked(text) else text


def _is_scaled_or_unread(text: str) -> bool:
    found = quantity(normalize(text))
    return found.scale != 1 or not found.unit


def gold_in(solution: str) -> str:
    """The answer that a worked solution reaches; empty if it has none, or several that may or may not be one."""
    solution = _DIAGRAM.sub("", solution)
    boxes = [box for box in marks.boxes(solution) if box.text and r"\phantom" not in box.text]
    if not boxes:
        found = extract(solution)
        return found.parts[0] if len(found.parts) == 1 and found.form != "bare" else ""
    distinct = {identity(box.text or ""): box.text or "" for box in boxes}
    if len(distinct) == 1:
        return boxes[-1].text or ""
    # "x = 2 or x = 3" and "2 and 3" are parts of one answer. A bare "or" may offer one value in two notations, and
    # boxes in separate sentences may be parts, steps or alternatives.
    gaps = [solution[a.end : b.start] for a, b in pairwise(boxes)]
    joined = all(side_by_side(gap) and ("=" in gap or not re.search(r"\bor\b", gap)) for gap in gaps)
    either = re.search(r"(?i)\beither\b|\baccept", solution[boxes[-1].end :][:80])
    return ", ".join(distinct.values()) if joined and not either else ""


def identity(answer: str) -> object:
    """Equal for answers that differ only in notation that needs no algebra."""
    value = quantity(normalize(answer[:MAX_ANSWER])).value
    return squeeze(value) if rational(value) is None else rational(value)


def gold_fault(gold: str) -> str | None:
    """Why nothing can be graded against `gold`, if so."""
    if len(gold) > MAX_ANSWER:
        return f"it is over {MAX_ANSWER:,} characters"
    if _PLACEHOLDER.fullmatch(gold):
        return "it is a placeholder for a missing answer"
    if gold.isalnum():
        return None
    if not items(normalize(gold)) or marks.BLANK.fullmatch(gold):
        return "it is empty"
    if gold.startswith(('{"', "{'")):
        return "it is an object with no value or target in it"
    if _SPREADSHEET_ERROR.fullmatch(gold):
        return "it is a spreadsheet's error value"
    if marks.closing_brace("{" + gold + " }", 0) != len(gold) + 2:
        return "its braces do not match"
    if len(re.findall(r"(?<![\\\w])[^\W\d_]{2,}(?= |[.,]|$)", gold)) > 12:
        return "it is prose, with no final answer marked"
    return None


def needs_its_wording(gold: str) -> bool:
    """Whether only a copy of `gold` can match it, since its value is mixed with words or with stray backslashes."""
    if gold.isalnum() or len(gold) > MAX_ANSWER or not re.search(r"[A-Za-z]{3}", gold):
        return False
    text = normalize(bare_gold(gold))
    if r"\row" in text and r"\begin" not in text:
        return True
    values = [quantity(member.rpartition("=")[2].strip()).value for member in items((choice(text) or ("", text))[1])]
    values = [untext(re.sub(r"\\(?:begin|end|operatorname)\{\w+\}|_\{.*?\}|base", "", value)) for value in values]
    return any(
        re.search(r"\d", value) and re.search(r"(?<![\\\w])[A-Za-z][a-z]{2,}(?![a-z]*[\^(])", value) for value in values
    )


def answer_type(gold: str) -> AnswerType:
    text = normalize(gold)
    members = items(text)
    if len(members) != 1 or bracketed(text) or matrix(text) or r"\cup" in text:
        return "list"
    if (value := rational(untext(quantity(members[0]).value))) is not None:
        return "integer" if value.denominator == 1 else "number"
    if choice(text) and not untext(text).islower():
        return "choice"
    return "text" if is_words(text) else "expression"
