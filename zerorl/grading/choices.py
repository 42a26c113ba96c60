"""Answers that name options by their letters. Input is normalised."""

import re

from zerorl.grading.notation import untext

_CHOICE = re.compile(r"(?:(?i:option|choice) )?(?:\(([A-Ja-e])\)|([A-Ja-e])\)?$|([A-J])(?:[).:] |\)|\.(?=\S)))\s*(.*)")
_NO_CHOICE = re.compile(
    r"(?<![\w'])\([A-E]\)|(?:[,;]|\b(?:or|and)) ?[A-E]\b(?! ?=)| [A-E][).:] |^(?:[+*/^,;=]|or\b|and\b)"
)
"""After a letter, this shows that there are several choices, or that the letter is a variable."""
_LETTERS = re.compile(r"(?:\(?[A-J]\)?(?:[,; ]|\band\b|\bor\b)*){2,10}")


def choice(text: str) -> tuple[str, str] | None:
    """The letter of a multiple-choice answer, and the value that follows it, if any."""
    if not (match := _CHOICE.fullmatch(untext(text))) or _NO_CHOICE.search(match[4]):
        return None
    letter = match[1] or match[2] or match[3]
    return None if letter.islower() and match[4].startswith("-") else (letter.upper(), match[4])


def letters(text: str) -> list[str]:
    """The letters of an answer that names several options, as `BC` and `(B) and (C)` do."""
    plain = untext(text)
    return re.findall("[A-J]", plain) if len(plain) < 80 and _LETTERS.fullmatch(plain) else []
