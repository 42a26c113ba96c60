"""Decide which answer a response finally commits to. The gold plays no part in this.

`RULES`, at the end of this file, are tried in order. The first that applies decides, and the verdict carries its name.
If none does, the answer is the value on which the text concludes.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from zerorl.grading import marks
from zerorl.grading.choices import choice
from zerorl.grading.compare import Comparer, never
from zerorl.grading.marks import Mark
from zerorl.grading.notation import normalize
from zerorl.grading.own_text import own_text, plain_spaces, without_run_on
from zerorl.grading.prose import DOUBT, RETRACTION, VALUE, last_value, stated_value
from zerorl.grading.question import NO_QUESTION, Question
from zerorl.records import Form, TruncatedText


@dataclass(frozen=True)
class Extraction:
    parts: tuple[str, ...] = ()
    """The final answer. Several parts stood side by side: the pieces of one answer, or a hedge."""
    form: Form | None = None
    earlier: tuple[str, ...] = ()
    """Boxes before it that were not taken back, which may be the other pieces of a list."""
    why_none: str = "no final answer was given"
    rule: str | None = None
    """The name of the rule that decided."""


_CORRECTION = re.compile(
    r"\b(?:wait|oops|actually|sorry|correction|corrected|mistake|error|wrong|incorrect|i mean|rather|instead|withdraw"
    r"|scratch that|on (?:second thought|reflection)|no[,.]|not right|forgot|missed|recheck\w*|miscount\w*|should be)",
    re.IGNORECASE,
)
_REPLACEMENT = re.compile(
    rf"\b(?:i meant?|make that|(?:should|must) be|it(?: is|'s)(?: actually| really)?|(?:correct|right) \w+ is"
    r"|correction:)"
    rf" \**({VALUE})[\s.!*]*\Z",
    re.IGNORECASE,
)
_DECORATION = re.compile(
    r"(?i:option|candidate|possibility|guess|answer) \w[:.)]|"
    r"\\text|\\q?quad|\\[()\[\],;: ]|[${}*~]|^\s*(?:[-•]|\(?(?:\d{1,2}|[a-eA-E])[.)])\s",
    re.M,
)
_SIDE_BY_SIDE = re.compile(
    r"(?:[\s,;./&]|\b(?:or|and|(?:the )?(?:final )?(?:answer)?(?: is|:)|the(?: final)?|final)(?!\w)"
    r"|\b[a-z](?:_\w|\(\w\))? ?=)*",
    re.IGNORECASE,
)
_OFFERS_ANOTHER = re.compile(
    r"\b(?:or|maybe|perhaps|possibly|otherwise|(?:could|might|may) (?:also |just as well |equally |well )?be"
    r"|another (?:possib\w+|option|candidate|guess)|also possibl[ey])\b[^.\n]{0,30}\Z",
    re.IGNORECASE,
)
_OR_AFTER = re.compile(
    rf"(?:\$|\\\))?(?:[,.]? \(?(?:or(?: {DOUBT})?|(?:but |though |although )?it (?:could|might|may) (?:also )?be))"
    rf" ({VALUE})(?! ?\w)",
    re.IGNORECASE,
)
_OR_BEFORE = re.compile(rf"\b(?:either|(?:answer|it) (?:is|could be|might be)) ({VALUE}),? or (?:\$|\\\()?\Z", re.I)
_NEGATED = re.compile(
    r"(?:(?:\b(?:is|it's|be|but|and|definitely|certainly)|,) not|isn't|can(?:no|')t be) (?:\$|\\\()?\Z"
)
_UNFINISHED = re.compile(r"(?:</think>|answer is|answer:)[\s:*$]*\Z", re.IGNORECASE)
_NAMED = re.compile(r"\b([a-z]) ?= ?\$?\Z")
_CONCLUDES = re.compile(
    r"\bfinal \Z|(?:\A|[.!\n])[\s*$]*(?:(?:so|thus|therefore|hence),? )?(?:(?:the|my) )?(?:final )?\Z", re.I
)
# A point after a digit at the very end may be a decimal point.
_SENTENCE_END = re.compile(r"[.!?](?=\s)|(?<!\d)[.!?]\Z|\n")
_NEARBY = 300  # characters within which a phrase bears on a mark
_MOST_PARTS = 64
_LONGEST_COMPARED = 300


def extract(response: str, question: Question = NO_QUESTION) -> Extraction:
    if isinstance(response, TruncatedText) and len(without_run_on(response)) == len(response):
        return _before_cut(str(response))
    text = own_text(response)
    found = _answer_marks(text)
    for name, rule in RULES.items():
        if extraction := rule(text, found):
            return replace(extraction, rule=name)
    return _concluded(text, question)


def first_answer_end(response: str) -> int | None:
    """Where the sentence ends in which the response first states or marks an answer."""
    response = plain_spaces(response)
    found = [mark for mark in (*_delimited(response), *marks.statements(response)) if mark.text]
    if not found:
        return None
    end = min(mark.end for mark in found)
    closing = re.match(r"(?:[ $*]|\\[)\]]|</answer>)*[.!]?", response[end : end + 40])
    return end + len(closing[0].rstrip() if closing else "")


def side_by_side(gap: str) -> bool:
    """Whether the marks on either side of `gap` are offered together, rather than one leading to the other."""
    if len(gap) > _NEARBY or _CORRECTION.search(gap):
        return False
    gap = _DECORATION.sub(" ", gap)
    return bool(_SIDE_BY_SIDE.fullmatch(gap) or (len(gap) < 80 and _OFFERS_ANOTHER.search(gap)))


def _before_cut(response: str) -> Extraction:
    """The answer of a response that ran into the length limit: one that was marked or stated in full, and left alone.

    "The answer is 12" may be the start of 125, and a value on which the text happens to stop is no conclusion.
    """
    text, whole = own_text(response), extract(response)
    if "<think>" in text and whole.rule == "unfinished":
        return whole
    closed = [mark.end for mark in _delimited(text) if mark.text and mark.form != "hashes"]
    closed = [end for end in closed if end < len(text) or text.endswith(("}", ">"))]  # \boxed 12 has no end.
    complete = text[: max([0, *closed, *(end.end() for end in _SENTENCE_END.finditer(text))])]
    found = extract(complete)
    if found.parts and found.form != "bare":
        rest = text[_answer_marks(complete)[-1].end :][-4 * _NEARBY :]
        is_changing = whole.rule == "retracted" or _CORRECTION.search(rest) or _OFFERS_ANOTHER.search(rest)
        if whole.parts == found.parts or not is_changing:
            return found
    return Extraction(why_none="the length limit cut the response off before an answer was complete", rule="truncated")


def _answer_marks(text: str) -> list[Mark]:
    """The delimited answers or, where there are none or a later statement overrides them, the stated ones."""
    if not (found := _delimited(text)):
        return list(marks.statements(text))
    return [later] if found[-1].text is not None and (later := _overriding(text, found[-1])) else found


def _delimited(text: str) -> list[Mark]:
    """Boxes, `####` lines and answer tags, in order. A box inside tags belongs to the tags."""
    tagged = list(marks.tags(text))[-_MOST_PARTS:] if "<" in text else []
    boxed = marks.boxes(text)[-_MOST_PARTS:]
    found = [*boxed, *(marks.hashes(text) if "####" in text else ())][-2 * _MOST_PARTS :]
    for tag in tagged:
        inside = [mark for mark in found if tag.start <= mark.start < tag.end]
        if tag.text is None and inside:
            continue  # the box is complete though the tag is not
        found = [mark for mark in found if mark not in inside]
        found.append(tag._replace(text=_inside_tag(tag.text, bool(inside))) if tag.text else tag)
    found.sort(key=lambda mark: mark.start)
    # An empty box that an instruction mentions is not an answer.
    return [mark for mark in found if mark.text != "" or mark.form != "box"] or found


def _inside_tag(content: str, has_marks: bool) -> str:
    content = re.sub(r"(?i)</?think>", "", content)
    if not has_marks and "\n" not in content and not re.search(r"(?i)answer|[.!] ", content):
        value = stated_value(content, 0)
        return value[0] if value and not re.search(r"\b(?:but|if|not)\b", content) else content
    return " or ".join(extract(content).parts) or content


def _overriding(text: str, last: Mark) -> Mark | None:
    """A statement after the last delimited answer that corrects it, or that concludes with another value."""
    if not (stated := list(marks.statements(text[last.end :]))):
        return None
    final = stated[-1]._replace(start=stated[-1].start + last.end, end=stated[-1].end + last.end)
    before, after = (normalize((mark.text or "")[:_LONGEST_COMPARED]) for mark in (last, final))
    if Comparer(never).same(after, before):
        return None
    between = text[last.end : final.start][-4 * _NEARBY :]
    if (chosen := choice(after)) and not after.islower() and not choice(before) and not _CORRECTION.search(between):
        # The box holds the working's result, and the statement says which option that is.
        return last._replace(end=final.end, text=f"({chosen[0]}) {last.text}")
    if after.isalpha() and not re.search("[A-Za-z]", before):  # This is a "yes" to some other question.
        return None
    is_value = re.search(r"\d|\\", after) and bool(choice(before)) == bool(choice(after))
    return final if _CORRECTION.search(between) or (is_value and _CONCLUDES.search(between[-60:])) else None


def _unfinished(text: str, found: list[Mark]) -> Extraction | None:
    """The response ends while it is still thinking, or before its last answer is complete."""
    is_thinking = "<think>" in text and not (found and (found[-1].form == "tag" or "</think>" in text))
    if is_thinking or (not found and _UNFINISHED.search(text[-40:])):
        return Extraction(why_none="the response ends before it gives its answer")
    if found and found[-1].text is None:
        return Extraction(why_none="the final answer was opened but never finished")
    return Extraction(why_none="the final answer is empty") if found and not found[-1].text else None


def _corrected(text: str, found: list[Mark]) -> Extraction | None:
    """After its last answer, the response ends on a correction such as "Oops, I mean 12"."""
    tail = text[found[-1].end :][-4 * _NEARBY :] if found else ""
    if not _CORRECTION.search(tail) or not (replacement := _REPLACEMENT.search(tail)):
        return None
    is_new = replacement[1].strip("$") != found[-1].text
    return Extraction((replacement[1],), "statement") if is_new else _gather(text, found)


def _retracted(text: str, found: list[Mark]) -> Extraction | None:
    """The last answer is called wrong. Only a value that is reached after that counts."""
    if not found or not (retraction := RETRACTION.search(text[found[-1].end : found[-1].end + _NEARBY])):
        return None
    if (value := last_value(text[found[-1].end + retraction.end() :])) and re.search(r"\d", value):
        return Extraction((value,), "bare")
    return Extraction(why_none="the answer was taken back")


def _negated(text: str, found: list[Mark]) -> Extraction | None:
    """The last answer follows "not". In "A, not B", the answer is A."""
    if not found or not _NEGATED.search(text[max(0, found[-1].start - 30) : found[-1].start]):
        return None
    *before, last = found
    if before and before[-1].text != last.text and text[before[-1].end : last.start].strip("$, ") == "not":
        return extract(text[: before[-1].end])
    return Extraction(why_none="the response says what the answer is not")


def _marked(text: str, found: list[Mark]) -> Extraction | None:
    """The last box, `####` line or pair of answer tags."""
    return _gather(text, found) if found and found[-1].form != "statement" else None


def _stated(text: str, found: list[Mark]) -> Extraction | None:
    """The last "the answer is"."""
    return _gather(text, found) if found else None


def _concluded(text: str, question: Question) -> Extraction:
    """The value on which the text ends, if it is offered as a result, and is not a sentence of the question again."""
    value = last_value(text, question.numbers)
    ending = re.split(r"(?<=[.!?])\s", text[-_NEARBY:].strip())[-1]
    if not value or (len(ending.split()) > 3 and ending[0].isupper() and ending in question.text):
        return Extraction()
    return Extraction((value,), "bare", rule="concluded")


def _gather(text: str, found: list[Mark]) -> Extraction:
    """The last mark, with those that stand beside it."""
    first = len(found) - 1
    while first and side_by_side(text[found[first - 1].end : found[first].start]):
        first -= 1
    parts = [mark.text or "" for mark in found[first:]]
    names = [named[1] for mark in found[first:] if (named := _NAMED.search(text[max(0, mark.start - 6) : mark.start]))]
    are_alternatives = len(set(names)) == len(names) and " or " in text[found[first].end : found[-1].start]
    if len(names) == len(parts) and len(set(names)) > 1 and not are_alternatives:
        parts = [", ".join(f"{name} = {part}" for name, part in zip(names, parts, strict=True))]
    if other := _OR_BEFORE.search(text[max(0, found[first].start - 100) : found[first].start]):
        parts.insert(0, other[1])
    if other := _OR_AFTER.match(text[found[-1].end : found[-1].end + 200]):
        parts.append(other[1])
    earlier: list[str] = []
    for i in reversed(range(first)):
        if found[i].form != "box" or _CORRECTION.search(text[found[i].end : found[i + 1].start][: 4 * _NEARBY]):
            break
        earlier.insert(0, found[i].text or "")
    return Extraction(tuple(dict.fromkeys(parts)), found[-1].form, tuple(earlier))


RULES: dict[str, Callable[[str, list[Mark]], Extraction | None]] = {
    "unfinished": _unfinished,
    "corrected": _corrected,
    "retracted": _retracted,
    "negated": _negated,
    "marked": _marked,
    "stated": _stated,
}
