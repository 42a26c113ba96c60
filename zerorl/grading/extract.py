"""Decide which answer a response finally commits to. The gold plays no part in this."""

import re
from dataclasses import dataclass

from zerorl.grading import marks
from zerorl.grading.marks import Mark
from zerorl.grading.prose import DOUBT, GIVES_UP, VALUE, last_value, stated_value
from zerorl.records import Form


@dataclass(frozen=True)
class Extraction:
    parts: tuple[str, ...] = ()
    """The final answer. Several parts stood side by side: the pieces of one answer, or a hedge."""
    form: Form | None = None
    earlier: tuple[str, ...] = ()
    """Boxes before it that were not taken back, which may be the other pieces of a list."""
    why_none: str = "no final answer was given"


_RUN_ON = re.compile(
    r"\n[ \t#*\[]{0,8}(?:(?:New|Next|Another) )?"
    r"(?:(?i:question|problem|exercise)|Q|User|Human)(?: ?#?\d+[ *]{0,3}[:.)\n]|[ *]{0,3}[:\]])"
    r"|(?<=[.$}>)\]!\d]) ?(?:Human|User|Question):|<\|(?:endoftext|im_end|im_start|eot_id|end_of_text)\|>|</s>"
)
_RUN_ON_AFTER_BOX = re.compile(r"\n[ \t#*]{0,8}(?:Example(?: \d+)?|Problem|Question|Exercise)[ *]{0,3}[:\n]")
_RUN_ON_HINTS = ("uestion", "UESTION", "roblem", "ROBLEM", "xercise", "\nQ", "User", "Human", "<|", "</s>")
_CORRECTION = re.compile(
    r"\b(?:wait|oops|actually|sorry|correction|corrected|mistake|error|wrong|incorrect|i mean|rather|instead|withdraw"
    r"|scratch that|on (?:second thought|reflection)|no[,.]|not right|forgot|missed|recheck\w*|miscount\w*|should be)",
    re.IGNORECASE,
)
_RETRACTION = re.compile(
    r"(?<!if )(?<!whether )\b(?:(?:that|this|which|it)(?: answer| result| value)?(?:'s| is| was| must be| seems| looks)"
    r" (?:wrong|incorrect|not (?:right|correct)|a mistake)|(?:that|this) (?:can't|cannot) be (?:right|correct)"
    r"|(?:that|this) isn't (?:right|correct)"
    r"|i (?:withdraw|retract|was wrong|take (?:that|it) back|made an? (?:mistake|error))"
    r"|scratch that)|^\W*(?:is|was|would be) (?:wrong|incorrect|not (?:right|correct|the answer))",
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
_NEARBY = 300  # characters within which a phrase bears on a mark
_MOST_PARTS = 64


def extract(response: str) -> Extraction:
    text = own_text(response)
    found = _delimited(text)
    if not found:
        found = list(marks.statements(text))
    elif found[-1].text is not None and (later := _restated(text, found[-1])):
        found = [later]
    if not found:
        if _UNFINISHED.search(text[-40:]) or "<think>" in text:
            return Extraction(why_none="the response ends before it gives its answer")
        value = last_value(text)
        return Extraction((value,), "bare") if value else Extraction()

    last = found[-1]
    if last.text is None:
        return Extraction(why_none="the final answer was opened but never finished")
    if not last.text:
        return Extraction(why_none="the final answer is empty")
    tail = text[last.end :][-4 * _NEARBY :]
    if _CORRECTION.search(tail) and (replacement := _REPLACEMENT.search(tail)):
        if replacement[1].strip("$") != last.text:
            return Extraction((replacement[1],), "statement")
    elif retraction := _RETRACTION.search(text[last.end : last.end + _NEARBY]):
        value = last_value(text[last.end + retraction.end() :])
        concluded = value and re.search(r"\d", value)
        return Extraction((value or "",), "bare") if concluded else Extraction(why_none="the answer was taken back")
    if _NEGATED.search(text[max(0, last.start - 30) : last.start]):
        if len(found) > 1 and found[-2].text != last.text and text[found[-2].end : last.start].strip("$, ") == "not":
            return extract(text[: found[-2].end])
        return Extraction(why_none="the response says what the answer is not")
    return _gather(text, found)


def first_answer_end(response: str) -> int | None:
    """Where the sentence ends in which the response first states or marks an answer."""
    response = _plain_spaces(response)
    found = [mark for mark in (*_delimited(response), *marks.statements(response)) if mark.text]
    if not found:
        return None
    end = min(mark.end for mark in found)
    closing = re.match(r"(?:[ $*]|\\[)\]]|</answer>)*[.!]?", response[end : end + 40])
    return end + len(closing[0].rstrip() if closing else "")


def own_text(response: str) -> str:
    """The response without its private thinking, and without any question that the model went on to invent."""
    response = without_run_on(response)
    said = response.rpartition("</think>")[2]
    return said if said.strip() else response


def without_run_on(response: str) -> str:
    response = _plain_spaces(response)
    if any(hint in response for hint in _RUN_ON_HINTS):
        for run_on in _RUN_ON.finditer(response):
            if not _introduces_problem(response, run_on.start()):
                response = response[: run_on.start()]
                break
    if (box := response.find("\\boxed")) >= 0 and (heading := _RUN_ON_AFTER_BOX.search(response, box)):
        response = response[: heading.start()]
    return response


def _plain_spaces(text: str) -> str:
    """No-break and thin spaces as ordinary ones, which moves no position."""
    return text if text.isascii() else re.sub("[\u00a0\u2000-\u200a\u202f]", " ", text)


def _introduces_problem(response: str, end: int) -> bool:
    """Whether the text so far only announces that the given problem will be restated."""
    lead = response[: min(end, 200)]
    announces = re.search(r"(?i)\b(?:restate|problem|question)\b|:\s*$", lead)
    return (
        end < 200 and bool(announces) and not re.search(r"\d|\\boxed|(?i:answer)", lead) and not GIVES_UP.search(lead)
    )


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


def _restated(text: str, last: Mark) -> Mark | None:
    """A statement after the last delimited answer that takes its place."""
    stated = list(marks.statements(text[last.end :]))
    if not stated:
        return None
    final = stated[-1]._replace(start=stated[-1].start + last.end, end=stated[-1].end + last.end)
    between = text[last.end : final.start][-4 * _NEARBY :]
    value = (final.text or "").strip("$")
    if value == last.text or (value.isalpha() and not re.search("[A-Za-z]", last.text or "")):
        return None  # the same answer again, or a "yes" to some other question
    plain_number = r"\$?-?\d+\$?"
    contradicts = _CONCLUDES.search(between[-60:]) and all(
        re.fullmatch(plain_number, m.text or "") for m in (last, final)
    )
    return final if _CORRECTION.search(between) or contradicts else None


def _gather(text: str, found: list[Mark]) -> Extraction:
    """The last mark, with those that stand beside it."""
    first = len(found) - 1
    while first and side_by_side(text[found[first - 1].end : found[first].start]):
        first -= 1
    parts = [mark.text or "" for mark in found[first:]]
    names = [named[1] for mark in found[first:] if (named := _NAMED.search(text[max(0, mark.start - 6) : mark.start]))]
    if len(set(names)) == len(parts) > 1 and " or " not in text[found[first].end : found[-1].start]:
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


def side_by_side(gap: str) -> bool:
    """Whether the marks on either side of `gap` are offered together, rather than one leading to the other."""
    if len(gap) > _NEARBY or _CORRECTION.search(gap):
        return False
    gap = _DECORATION.sub(" ", gap)
    return bool(_SIDE_BY_SIDE.fullmatch(gap) or (len(gap) < 80 and _OFFERS_ANOTHER.search(gap)))
