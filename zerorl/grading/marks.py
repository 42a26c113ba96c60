"""Find the places where a text marks an answer: boxes, `####`, answer tags and "the answer is"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from zerorl.grading.prose import stated_value
from zerorl.records import Form


class Mark(NamedTuple):
    start: int
    end: int
    text: str | None
    """None when the mark was opened and never closed."""
    form: Form


_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BRACELESS = re.compile(r"-?\d+(?:\.\d+)?|[a-zA-Z](?![a-zA-Z])|\\pi\b")
BLANK = re.compile(
    r"(?:\\[hv]?phantom ?\{[^{}]*\}|\\hspace\{[^{}]*\}|\\(?:q?quad|square|[lc]?dots|[,;: _])|[\s?~_.□])+"
)
"""What a question puts in a box that is to be filled in."""
_TAG = re.compile(r"<(/?)answer>", re.IGNORECASE)
_HASHES = re.compile(r"(?<!#)####(?!#)[ \t]*([^\n]*)")
_HEADING = re.compile(r"\W*(?:step|case|part|method|(?:final )?answer|solution|conclusion)\b|\d+[.)] +\D|.*:\W*$", re.I)
_STATEMENT = re.compile(
    r"(?:answer(?: to (?:the|this|your) (?:question|problem))?|\b(?:correct|right|best) (?:option|choice))[*_]{0,2}"
    r"(?: (?:is|should be|must be|equals|will be)\b[*_]{0,2}:?| ?[:=])(?:[*_]{1,2}(?=\s))?",
    re.IGNORECASE,
)
_CHOSEN = re.compile(
    r"(?<![Ii]f )(?<!whether )\b(?i:option|choice) \**(\(?[A-J]\)?)\** is (?:the )?(?:correct|right|answer)\b"
    r"(?: (?:answer|option|choice|one))?(?! ?\?| only| if)"
)
_LAST_LINE_LABEL = re.compile(r"^A:(?=[^\n]*\s*\Z)", re.MULTILINE)
_MOST_STATEMENTS = 50


def boxes(text: str) -> list[Mark]:
    """The outermost boxes, in order."""
    found = []
    position = 0
    while box := _BOX.search(text, position):
        position = box.end()
        if text.startswith("{", position):
            end = closing_brace(text, position)
            content = None if end is None else text[position + 1 : end].strip()
            content = "" if content and len(content) < 100 and BLANK.fullmatch(content) else content
            position = len(text) if end is None else end + 1
            found.append(Mark(box.start(), position, content, "box"))
        elif token := _BRACELESS.match(text, position):
            position = token.end()
            found.append(Mark(box.start(), position, token[0], "box"))
        elif position == len(text):
            found.append(Mark(box.start(), position, None, "box"))
    return found


def closing_brace(text: str, opening: int) -> int | None:
    depth = 0
    for token in _BRACE.finditer(text, opening):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.start()
    return None


def tags(text: str) -> Iterator[Mark]:
    opening = None
    for tag in _TAG.finditer(text):
        if not tag[1]:
            opening = tag
        elif opening:
            yield Mark(opening.start(), tag.end(), text[opening.end() : tag.start()].strip(), "tag")
            opening = None
    if opening:
        yield Mark(opening.start(), len(text), None, "tag")


def hashes(text: str) -> Iterator[Mark]:
    """GSM8K's marker, told apart from a Markdown heading."""
    last = len(text.rstrip())
    for line in _HASHES.finditer(text):
        content, closes = line[1].strip()[:2000], line.end() >= last
        if not content:
            if closes:
                yield Mark(line.start(), line.end(), None, "hashes")
        elif (
            not _HEADING.match(content)
            and not _BOX.search(content)
            and (closes or not re.match("[A-Za-z]{3}", content))
        ):
            yield Mark(line.start(), line.end(), content, "hashes")


def statements(text: str) -> list[Mark]:
    """Each "the answer is 5" and "option B is correct", in order."""
    labels = list(_STATEMENT.finditer(text))[-_MOST_STATEMENTS:]
    if "A:" in text:
        labels += _LAST_LINE_LABEL.finditer(text, text.rstrip().rfind("\n") + 1)
    found = [
        Mark(label.start(), value[1], value[0], "statement")
        for label in labels
        if (value := stated_value(text, label.end()))
    ]
    if "ption " in text or "hoice " in text:
        found += [Mark(*chosen.span(), chosen[1], "statement") for chosen in _CHOSEN.finditer(text)]
    return sorted(found)[-_MOST_STATEMENTS:]
