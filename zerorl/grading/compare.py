"""Whether two normalised answers mean the same. Structure and exact numbers are settled without algebra."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from zerorl.grading.choices import choice, letters
from zerorl.grading.notation import RELATION, as_interval, bracketed, items, matrix, split, squeeze, untext
from zerorl.grading.quantities import is_float, quantity, rational, units_agree
from zerorl.grading.question import NO_QUESTION, Question

Symbolic = Callable[[str, str], bool]
T = TypeVar("T")

_SYMBOL = (
    r"(?:m? ?\\(?:angle|triangle|overline|overrightarrow|vec|mathbf|sin|cos|tan) ?)?(?:\{?[A-Za-z]+\}?|\\[a-z]+)"
    r"(?:_\{(?:[\w\\ ]|\{[\w ]*\})+\}|\^\{-1\})?'*(?: ?\([^()]*\))?"
)
# A length may stand between bars, but |x| = 3 is an equation with two solutions.
_QUANTITY = rf"(?:\| ?(?![a-y] ?\|){_SYMBOL} ?\||\[[A-Z]{{3,}}\]|{_SYMBOL})"
_NAME = re.compile(
    rf"{_QUANTITY}(?: ?[:/] ?{_QUANTITY}){{0,3}}|\\frac ?\{{ ?{_QUANTITY} ?\}} ?\{{ ?{_QUANTITY} ?\}}"
    r"|\([a-z](?:[,;] ?[a-z])+\)"
)
"""What may stand before an equals sign as the label of a value."""
_BASE = re.compile(r"\(?(-?[\dA-Z.]*\d[\dA-Z.]*|[A-F]{2,})\)? ?(?:_\{ ?(\w+) ?\}|\(?(?:in )?base (\w+)\)?)")
_TRUTH = {"yes": "true", "no": "false"}
_MIXED = re.compile(r"(\d+) and (\d+/\d+|\\frac\{\d+\}\{\d+\})")
_CLOCK = re.compile(r"0?(\d+) ?: ?(\d+) ?(?:([ap])\.? ?m\.?)?", re.IGNORECASE)


def never(answer: str, gold: str) -> bool:
    """In place of the algebra, where only notation is to be compared."""
    return False


def is_words(text: str) -> bool:
    """Letters are words when set as text or too long to be a product of variables."""
    plain = untext(text)
    return bool(re.fullmatch(r"[^\W\d_]+(?:[ '.-]+[^\W\d_]+)*\.?", plain)) and (
        r"\text" in text or bool(re.search(r"[^\W\d_]{4}|^(?i:yes|no|odd)$", plain))
    )


class Point(NamedTuple):
    """One solution for several unknowns."""

    names: Sequence[str]
    """The unknowns. There are none if it was written as a bare tuple."""
    values: Sequence[str]


@dataclass(frozen=True)
class Comparer:
    symbolic: Symbolic
    question: Question = NO_QUESTION

    def same(self, answer: str, gold: str) -> bool:
        if squeeze(answer) == squeeze(gold):
            return True
        if (by_option := self._same_option(answer, gold)) is not None:
            return by_option
        return self._same_value(answer, gold)

    def _same_option(self, answer: str, gold: str) -> bool | None:
        """The verdict where either names options by their letters."""
        chosen, wanted = choice(answer), choice(gold)
        both_have_values = chosen and chosen[1] and wanted and wanted[1]
        if (chosen or wanted or letters(answer) or letters(gold)) and not both_have_values and self.question.options:
            ours, theirs = self._options(answer), self._options(gold)
            if ours and theirs and not (len(ours) > 1 and re.search(r"\bor\b", answer)):
                return ours == theirs
        if wanted:
            letter, value = chosen or (wanted[0] if wanted[1] else "", answer)
            if not chosen and not value.isalpha() and gold.islower() and len(gold) == 1:
                return None  # e or a may be a constant or a variable.
            return letter == wanted[0] and (not value or not wanted[1] or self._same_value(value, wanted[1]))
        if chosen and chosen[1]:
            return self._same_value(chosen[1], gold)
        if letters(answer) and letters(gold) and max(len(squeeze(answer)), len(squeeze(gold))) > 2:
            are_lists = len(items(answer)) > 1 and len(items(gold)) > 1
            return None if are_lists else letters(answer) == letters(gold) and " or " not in answer
        return None

    def _options(self, text: str) -> set[str]:
        """The options that `text` names, by letter or by value. A letter and another option's value name both."""
        options = self.question.options
        letter, value = choice(text) or ("", text)
        if (
            not letter
            or letter not in options
            or ((value or text.islower()) and any(_wording(text) == _wording(o) for o in options.values()))
        ):
            letter, value = "", text
        # The wording goes first, since options such as 1/2 and 2/4 differ only in that, and "A and B" may be one.
        matching = [key for key, option in options.items() if value and _wording(value) == _wording(option)]
        if not matching and letters(text) and set(letters(text)) <= options.keys():
            return set(letters(text))
        if value and not matching:
            matching = [key for key, option in options.items() if option and self._same_value(value, option)]
        if letter:
            return {letter} if letter in matching else {letter, *matching}
        return set(matching) if len(matching) == 1 else set()

    def _same_value(self, answer: str, gold: str) -> bool:
        if (in_order := self._same_sequence(answer, gold)) is not None:
            return in_order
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
        ours, theirs = _points(given), _points(wanted)
        if theirs and len(theirs) == 1 and len(given) > 1:
            if re.search(r"\bor\b|\\\{|\\pm", answer) and not re.search(r"\bor\b", gold):
                return False  # "3, -8" may give a point, but "3 or -8" does not.
            ours = ours or [Point((), given)]
        if ours and theirs:
            return _matched(ours, theirs, self._same_point)
        if any(points and len(points) > 1 and points[0].names for points in (ours, theirs)):
            return False  # Values that were paired into solutions must not be compared as one loose list.
        return _matched(given, wanted, self._item)

    def _same_sequence(self, answer: str, gold: str) -> bool | None:
        """The verdict where the gold is in order: a list in brackets, several blanks, or what the question orders."""
        if not re.search("[,;]| and ", gold):
            return None
        listed, given = bracketed(gold), bracketed(answer)
        if listed and listed[0] == "[]" and not any(map(bracketed, listed[1])) and not matrix(gold):
            low, high = rational(listed[1][0]), rational(listed[1][-1])
            may_be_interval = len(listed[1]) == 2 and (low is None or high is None or low < high)
            if may_be_interval and not self.question.asks_for_list:
                return None
            wanted = listed[1]
        elif not listed and len(blanks := split(gold, ";")) > 1 and not all("=" in blank for blank in blanks):
            if len(ours := split(answer, ";")) == len(blanks):
                return all(map(self.same, ours, blanks))
            wanted = items(gold)
        elif len(wanted := items(gold)) < 2 or "=" in gold or r"\{" in gold or not self.question.asks_for_order:
            return None
        if rows := matrix(answer):
            given = "()", [entry for row in rows for entry in row] if 1 in (len(rows), len(rows[0])) else []
        members = given[1] if given and given[0] in ("()", "[]") else items(answer, thousands=False)
        members = members if len(members) == len(wanted) or given else items(answer)
        return not re.search(r"\bor\b|^\\\{", answer) and self._in_order(members, wanted)

    def _same_point(self, answer: Point, gold: Point) -> bool:
        if answer.names and gold.names:
            by_name = dict(zip(answer.names, answer.values, strict=True))
            values = [by_name.get(name, "") for name in gold.names]
            return set(answer.names) == set(gold.names) and self._in_order(values, gold.values)
        return self._in_order(answer.values, gold.values)

    def _in_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        return len(given) == len(wanted) and all(map(self._item, given, wanted))

    def _item(self, answer: str, gold: str) -> bool:
        if squeeze(answer) == squeeze(gold):
            return True
        ours, theirs = split(answer, r"\\approx"), split(gold, r"\\approx")
        if len(ours) == len(theirs) == 2 and ours[0] and theirs[0] and not self._item(ours[0], theirs[0]):
            return False
        if "=" in answer and "=" in gold:
            (name, value), (gold_name, gold_value) = _assignment(answer), _assignment(gold)
            if _is_same_name(name, gold_name) and not any(_occurs(name, text) for text in (value, gold_value)):
                return self._item(value, gold_value)
            return self.symbolic(answer, gold)
        answer, gold = _value(answer), _value(gold)
        if not RELATION.search(gold) and len(sides := split(answer, "=")) > 1:
            return all(self._item(side, gold) for side in sides)  # an identity, such as 2(x + 1) = 2x + 2
        if RELATION.search(answer) or RELATION.search(gold):
            return bool(RELATION.search(answer) and RELATION.search(gold)) and self.symbolic(answer, gold)
        unions = split(answer, r"\\cup"), split(gold, r"\\cup")
        if len(unions[0]) + len(unions[1]) > 2:
            return _matched(unions[0], unions[1], self._item) or self.symbolic(answer, gold)
        a, b = _grid(answer), _grid(gold)
        if a and b:
            return a[0] == b[0] and len(a[1]) == len(b[1]) and all(map(self._in_order, a[1], b[1]))
        if a or b:
            are_sets = re.search(r"\\cap|\\setminus|\\backslash", answer + gold)
            return bool(are_sets or (r"\begin" in answer and r"\begin" in gold)) and self.symbolic(answer, gold)
        return self._scalar(answer, gold)

    def _scalar(self, answer: str, gold: str) -> bool:
        if choice(gold) and choice(answer):
            return choice(answer) == choice(gold)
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
            words = (re.sub(r"^(?:an?|the) |[ .-]", "", text.casefold()) for text in plain)
            return len({_TRUTH.get(word, word) for word in words}) == 1
        return self._quantity(
            *(text if rational(p) is None else p for text, p in zip((answer, gold), plain, strict=True))
        )

    def _quantity(self, answer: str, gold: str) -> bool:
        a, b = quantity(answer), quantity(gold)
        if a.unit or b.unit:
            a, b = (quantity(text, self.question.variables) for text in (answer, gold))
        if not units_agree(a.unit, b.unit):
            return False
        x, y = rational(a.value), rational(b.value)
        if x is None or y is None or is_float(b.value):
            if a.scale != b.scale:
                return False
            return squeeze(a.value) == squeeze(b.value) or self.symbolic(a.value, b.value)
        x, y = x * a.scale, y * b.scale
        # 35% is 0.35, and is also 35 where the question asked for a percentage.
        return (
            x == y or ("%" in a.unit and not b.unit and x == 100 * y) or ("%" in b.unit and not a.unit and y == 100 * x)
        )


def _wording(text: str) -> str:
    plain = re.sub(r"\\text|[{}]", "", text).strip().rstrip(". ")
    return (
        re.sub(r"""[\s¤"'“”‘’]""", "", plain).casefold()
        if re.search("[a-z]{3}", plain)
        else squeeze(untext(text).rstrip(". "))
    )


def _is_same_name(a: str, b: str) -> bool:
    """A function may be written with its argument or without, as `y(t)` or `y`."""
    return bool(a and b) and any(x in (y, re.sub(r"\([a-z](?:,[a-z])*\)$", "", y)) for x, y in ((a, b), (b, a)))


def _occurs(name: str, value: str) -> bool:
    return bool(re.search(rf"(?<![\\a-zA-Z]){re.escape(name)}(?![_'])", re.sub(r"\\(?:begin|end)\{\w+\}", "", value)))


def _matched(given: Sequence[T], wanted: Sequence[T], same: Callable[[T, T], bool]) -> bool:
    """Whether the members can be paired off, in any order."""
    if len(given) != len(wanted):
        return False
    left, unmatched = list(given), []
    for item in wanted:  # Identical members go first, since they cost nothing.
        if item in left:
            left.remove(item)
        else:
            unmatched.append(item)
    for item in unmatched:
        match = next((candidate for candidate in left if same(candidate, item)), None)
        if match is None:
            return False
        left.remove(match)
    return True


def _points(members: Sequence[str]) -> list[Point] | None:
    """`(1, 5), (2, 7)` or `x = 1, y = 5; x = 2, y = 7` as points, if that is what the members are."""
    tuples = [bracketed(_value(member)) for member in members]
    if all(found and found[0] == "()" for found in tuples):
        heading = bracketed(_assignment(members[0])[0])  # as in (x, y) = (1, 5), (2, 7)
        entries = [found[1] for found in tuples if found]
        return [_point(heading[1] if heading else [_assignment(v)[0] for v in values], values) for values in entries]
    names = [_assignment(member)[0] for member in members]
    letters = [re.sub(r"_\{\d\}$", "", name) for name in names]
    size = len(set(letters))
    if "" in names or size < 2:  # x_1 and x_2 are roots, which have no order.
        return None
    if len(members) % size or any(len(set(letters[i : i + size])) < size for i in range(0, len(members), size)):
        return None
    return [_point(letters[i : i + size], members[i : i + size]) for i in range(0, len(members), size)]


def _point(names: Sequence[str], members: Sequence[str]) -> Point:
    """Coordinates come in the order that they were written in, unless their names have a customary one."""
    if "" in names or len(set(names)) != len(members):
        return Point((), members)
    pairs = [(name, _assignment(member)[1]) for name, member in zip(names, members, strict=True)]
    pairs = sorted(pairs) if "".join(sorted(names)) in ("xy", "xyz", "ab", "abc", "abcd", "mn", "pq") else pairs
    return Point(*zip(*pairs, strict=True))


def _assignment(text: str) -> tuple[str, str]:
    """`x = 2 + 3 = 5` as its name and last value. The name is empty for an equation such as `2x + y = 7`."""
    sides = split(text, r"=|\\in(?![a-z])")
    named = len(sides) > 1 and _NAME.fullmatch(untext(sides[0]))
    return re.sub(r"\||\\overline\{(\w+)\}", r"\1", squeeze(sides[0])) if named else "", sides[-1]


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
    if len(members) > 1 and any(r"\ne" in member for member in members):
        return None  # "x > 0 and x ≠ 1" is no union.
    intervals = []
    for member in members:
        interval = as_interval(member) or _value(member)
        if not all(bracketed(piece) or piece.startswith(r"\{") for piece in split(interval, r"\\cup")):
            return None
        intervals.append(interval)
    return r"\cup".join(intervals) if len(members) == 1 or any(map(as_interval, members)) else None
