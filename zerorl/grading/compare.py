"""Whether two normalised answers mean the same. Structure and exact numbers are settled without algebra."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from zerorl.grading.notation import RELATION, as_interval, bracketed, items, matrix, split, squeeze
from zerorl.grading.quantities import quantity, rational, units_agree

Symbolic = Callable[[str, str], bool]

_NAME = re.compile(
    r"(?:\\(?:angle|triangle|overline|mathbf) ?)?(?:\{?[A-Za-z]+\}?|\\[a-z]+)(?:_\{\w+\}|\^\{-1\}|')?(?:\([^()]*\))?"
    r"|\([a-z](?:, ?[a-z])+\)"
)
_CHOICE = re.compile(r"(?:(?i:option|choice) )?(?:\(([A-Ea-e])\)|([A-Ea-e])\)?$|([A-E])[).:] )\s*(.*)")
_BASE = re.compile(r"\(?(-?[\dA-Z.]*\d[\dA-Z.]*|[A-F]{2,})\)? ?(?:_\{ ?(\w+) ?\}|\(?(?:in )?base (\w+)\)?)")
_MIXED = re.compile(r"(\d+) and (\d+/\d+|\\frac\{\d+\}\{\d+\})")
_CLOCK = re.compile(r"0?(\d+) ?: ?(\d+) ?(?:([ap])\.? ?m\.?)?", re.IGNORECASE)


def untext(text: str) -> str:
    return " ".join(re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).split())


def choice(text: str) -> str | None:
    """The letter of a multiple-choice answer."""
    match = _CHOICE.fullmatch(untext(text))
    if not match or re.search(r"\([A-E]\)|^[-+*/^]", match[4]):
        return None
    return (match[1] or match[2] or match[3]).upper()


def is_words(text: str) -> bool:
    """Letters are words when set as text or too long to be a product of variables."""
    plain = untext(text)
    return bool(re.fullmatch(r"[^\W\d_]+(?:[ '.-]+[^\W\d_]+)*\.?", plain)) and (
        r"\text" in text or bool(re.search(r"[^\W\d_]{4}|^(?i:yes|no|odd)$", plain))
    )


@dataclass(frozen=True)
class Comparer:
    symbolic: Symbolic

    def same(self, answer: str, gold: str) -> bool:
        if squeeze(answer) == squeeze(gold):
            return True
        given, wanted = items(answer), items(gold)
        if len(wanted) == 1 and (mixed := _MIXED.fullmatch(answer)):
            given = [f"{mixed[1]} {mixed[2]}"]
        elif len(wanted) == 1 and r"\cup" in gold and all(map(bracketed, given)):
            given = [r"\cup".join(given)]
        elif " and " in answer and (between := _intersection(given)):
            given = [between]
        if len(given) < len(wanted):
            given = items(answer, thousands=False)  # 100,200 is two numbers where two are wanted
        elif len(wanted) < len(given) and "," in gold and len(items(gold, thousands=False)) == len(given) > 2:
            wanted = items(gold, thousands=False)
        if not given or not wanted:
            return False
        regions = _region(given), _region(wanted)
        if regions[0] and regions[1] and (RELATION.search(answer) or RELATION.search(gold)):
            return self._item(regions[0], regions[1])
        if len(wanted) == 1 < len(given) and (point := bracketed(_value(wanted[0]))):
            # "x = 3, y = -8" gives a point; "3 or -8" does not.
            if "".join(sorted(_assignment(member)[0] or "?" for member in given)) in ("xy", "xyz", "ab", "abc"):
                given = sorted(given)
            return point[0] == "()" and not re.search(r"\bor\b|\\\{|\\pm", answer) and self._in_order(given, point[1])
        return self._in_any_order(given, wanted)

    def _in_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        return len(given) == len(wanted) and all(map(self._item, given, wanted))

    def _in_any_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        if len(given) != len(wanted):
            return False
        left, unmatched = list(given), []
        for item in wanted:  # identical members first: they cost nothing
            if item in left:
                left.remove(item)
            else:
                unmatched.append(item)
        for item in unmatched:
            match = next((candidate for candidate in left if self._item(candidate, item)), None)
            if match is None:
                return False
            left.remove(match)
        return True

    def _item(self, answer: str, gold: str) -> bool:
        if squeeze(answer) == squeeze(gold):
            return True
        if "=" in answer and "=" in gold:
            (name, value), (gold_name, gold_value) = _assignment(answer), _assignment(gold)
            if name and name == gold_name and name not in value + gold_value:
                return self._item(value, gold_value)
            return self.symbolic(answer, gold)
        answer, gold = _value(answer), _value(gold)
        if RELATION.search(answer) or RELATION.search(gold):
            return bool(RELATION.search(answer) and RELATION.search(gold)) and self.symbolic(answer, gold)
        unions = split(answer, r"\\cup"), split(gold, r"\\cup")
        if len(unions[0]) + len(unions[1]) > 2:
            return self._in_any_order(*unions) or self.symbolic(answer, gold)
        a, b = _grid(answer), _grid(gold)
        if a and b:
            return a[0] == b[0] and len(a[1]) == len(b[1]) and all(map(self._in_order, a[1], b[1]))
        if a or b:
            return r"\begin" in answer and r"\begin" in gold and self.symbolic(answer, gold)
        return self._scalar(answer, gold)

    def _scalar(self, answer: str, gold: str) -> bool:
        if letter := choice(gold):
            return choice(answer) == letter
        if (labelled := _CHOICE.fullmatch(untext(answer))) and labelled[4] and choice(answer):
            answer = labelled[4]  # "(C) 12" where the gold is 12
        plain = untext(answer), untext(gold)
        if (a := _CLOCK.fullmatch(plain[0])) and (b := _CLOCK.fullmatch(plain[1])):
            return a.group(1, 2) == b.group(1, 2) and (not a[3] or not b[3] or a[3].lower() == b[3].lower())
        if ":" in answer or ":" in gold:
            return squeeze(plain[0]) == squeeze(plain[1])
        numerals = _BASE.fullmatch(plain[0]), _BASE.fullmatch(plain[1])
        if any(numerals):
            digits = {(m[1] if m else text).lstrip("0") for m, text in zip(numerals, plain, strict=True)}
            return len(digits) == 1 and len({rational(m[2] or m[3]) or m[0] for m in numerals if m}) == 1
        if (is_words(answer) or is_words(gold)) and None in (rational(plain[0]), rational(plain[1])):
            return len({re.sub(r"^(?:an?|the) |[ .-]", "", text.casefold()) for text in plain}) == 1
        return self._quantity(
            *(text if rational(p) is None else p for text, p in zip((answer, gold), plain, strict=True))
        )

    def _quantity(self, answer: str, gold: str) -> bool:
        a, b = quantity(answer), quantity(gold)
        if not units_agree(a.unit, b.unit):
            return False
        x, y = rational(a.value), rational(b.value)
        if x is None or y is None:
            if a.scale != b.scale:
                return False
            return squeeze(a.value) == squeeze(b.value) or self.symbolic(a.value, b.value)
        x, y = x * a.scale, y * b.scale
        # 35% is 0.35, and is also 35 where the question asked for a percentage.
        return (
            x == y or ("%" in a.unit and not b.unit and x == 100 * y) or ("%" in b.unit and not a.unit and y == 100 * x)
        )


def _assignment(text: str) -> tuple[str, str]:
    """`x = 2 + 3 = 5` as its name and last value. The name is empty for an equation such as `2x + y = 7`."""
    sides = split(text, r"=|\\in(?![a-z])")
    named = len(sides) > 1 and _NAME.fullmatch(untext(sides[0]))
    return squeeze(sides[0]) if named else "", sides[-1]


def _value(text: str) -> str:
    """Without a name before it, the working that leads to it or an approximation after it."""
    exact = split(text, r"\\approx")
    text = exact[-1] if not exact[0] or _NAME.fullmatch(exact[0]) else exact[0]
    if reverse := re.fullmatch(r"([^=A-Za-z]+)= ?[a-z]", text):
        return reverse[1].strip()
    name, value = _assignment(text)
    working = text[: len(text) - len(value)]
    is_arithmetic = not re.search(
        r"[A-Za-z<>]|\\[lgn]e\b", re.sub(r"\\text\{[^{}]*\}|\\(?![lgn]e\b)[a-z]+|\d ?x ?(?=\d)", "", working)
    )
    return value if name or is_arithmetic else text


def _grid(text: str) -> tuple[str, list[list[str]]] | None:
    """Brackets and rows. A tuple has the form of a column vector."""
    if rows := matrix(text):
        return "()", rows
    if entries := bracketed(text):
        nested = [bracketed(entry) for entry in entries[1]]
        if entries[0] == "[]" and all(row and row[0] == "[]" for row in nested):
            return "()", [row[1] for row in nested if row]
        return entries[0], [[entry] for entry in entries[1]]
    return None


def _intersection(members: Sequence[str]) -> str | None:
    """A lower and an upper bound on one variable, as the interval between them."""
    sides = [as_interval(member) or "" for member in members]
    above = [side.removesuffix(r",\infty)") for side in sides if side.endswith(r",\infty)")]
    below = [side.removeprefix(r"(-\infty,") for side in sides if side.startswith(r"(-\infty,")]
    return f"{above[0]},{below[0]}" if len(sides) == 2 and len(above) == len(below) == 1 else None


def _region(members: Sequence[str]) -> str | None:
    """Inequalities or intervals joined by "or", as one union."""
    intervals = []
    for member in members:
        interval = as_interval(member) or _value(member)
        if not all(bracketed(piece) or piece.startswith(r"\{") for piece in split(interval, r"\\cup")):
            return None
        intervals.append(interval)
    return r"\cup".join(intervals) if len(members) == 1 or any(map(as_interval, members)) else None
