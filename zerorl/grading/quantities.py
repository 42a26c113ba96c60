"""Exact numbers, and the units that come with them. Input is normalised."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_UNIT_NAMES = (
    "%/percent/percentage/pct °/degree/deg rad/radian ¤/dollar/usd/buck €/euro/eur £/gbp ¥/yen ₹/rupee ¢/cent "
    "mm/millimeter/millimetre cm/centimeter/centimetre m/meter/metre km/kilometer/kilometre in/inch/inche "
    "ft/foot/feet yd/yard mi/mile mg/milligram g/gram kg/kilogram lb/pound oz/ounce ml/milliliter/millilitre "
    "l/liter/litre gal/gallon ms/millisecond s/sec/second min/minute h/hr/hour day week month year/yr am pm "
    "n/newton j/joule w/watt v/volt ohm/omega k/kelvin hz/hertz pa/pascal"
)
_UNITS = {name: names.split("/")[0] for names in _UNIT_NAMES.split() for name in names.split("/")}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cu": "3", "cubed": "3"}
# Words after a number that change or qualify its value, and so are not units.
_NOT_UNITS = re.compile(
    r"\b(?:or|not|plus|minus|factorial|root|over|half|halves|(?:third|fourth|fifth|tenth|hundredth)s?(?![ -]grade)"
    r"|at (?:least|most)|maybe|wrong|incorrect|mod|pi)\b|^(?:squared|cubed)$"
)
_UNDER_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "half third fourth fifth sixth seventh eighth ninth tenth"
_CARDINALS = {word: n for n, word in enumerate(_UNDER_TWENTY.split())}
_CARDINALS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_DENOMINATORS = {word: n for n, word in enumerate(_PARTS.split(), 2)} | {"halve": 2, "quarter": 4}
_POWER = r"(?:\^\{-?[1-4]\})?"
_SHORT = "|".join(name for name in _UNITS if name.isalpha() and len(name) == 2)
# A single letter that is set upright is a unit only if it is the symbol of one.
_AS_TEXT = (
    r"(?:\\mu ?)?\\text\{(?! ?[^\W\dmgshlLNJWVAKCFTHM\u3400-\u9fff] ?\})"
    rf"(?:[^{{}}\d]|\^\{{-?[1-4]\}})*\}}{_POWER}|\\Omega\b"
)
_IN_ITALICS = (
    rf"(?<=[\d}}])(?: (?:[A-Za-z]{{3,}}|[ap]\.m|sq|(?P<letter>[mgshLl])(?![a-z]| [a-zA-Z]\b(?!\^\{{-)))"
    rf"| ?(?:{_SHORT})\b)(?:[A-Za-z ./']|-(?=[A-Za-z]{{2}})|\^\{{-?[1-3]\}})*"
)
_SUFFIX = re.compile(
    rf"(?: ?(?:[%°¤€£¢]|/? ?(?:{_AS_TEXT}))(?: ?(?:[%°¤€£¢]|(?:[-/]|\\cdot)? ?(?:{_AS_TEXT})))*(?:(?<=°) ?[CF])?"
    rf"|(?P<bare>{_IN_ITALICS}))$"
)
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_MAX_EXPONENT = 1000


class Quantity(NamedTuple):
    value: str
    unit: frozenset[str]
    scale: int


@lru_cache(maxsize=4096)
def quantity(text: str, variables: frozenset[str] = frozenset()) -> Quantity:
    """Split `12 \\text{ square cm}` into its value and its unit. The letters in `variables` are no units."""
    unit = ""
    if money := re.match(r"(-?) ?(?:\\text\{)?([¤€£¥₹])\}? ?", text):
        text, unit = money[1] + text[money.end() :], money[2]
    if (suffix := _SUFFIX.search(text)) and suffix.start() and not _is_factor(text, suffix, variables):
        words = re.sub(r"[{}.]", "", re.sub(r"\\text|\\cdot|\\|\^\{-1\}", " ", suffix[0])).lower().strip()
        if not _NOT_UNITS.search(words):
            text, unit = text[: suffix.start()].strip(), f"{unit} {words}"
    names, scale = set(), 1
    for word in re.findall(
        r"[^\W\d]+|[^\s^/-]", unit.replace("mph", "mi h").replace("kph", "km h").replace("per cent", "%")
    ):
        singular = word.removesuffix("s") if len(word) > 2 else word
        if singular in _SCALES:
            scale *= _SCALES[singular]
        elif word not in ("per", "of", "an", "a", "the"):
            names.add(_POWERS.get(word) or _UNITS.get(singular, singular))
    return Quantity(text, frozenset(names), scale)


def _is_factor(text: str, suffix: re.Match[str], variables: frozenset[str]) -> bool:
    """Letters in italics are variables if the question has them. A single one is a unit only after a plain number."""
    if suffix[0].strip() == "°" and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", text):
        return True
    letters = re.findall("[A-Za-z]+", suffix["bare"] or "")
    if letters and len(letters[0]) < 4 and set(letters[0]) <= variables:
        return True
    before = text[: suffix.start()].strip()
    return bool(suffix["letter"] and rational(before) is None) or bool(
        letters and len(letters[0]) == 2 and re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", before)
    )


def is_float(text: str) -> bool:
    """Whether it has so many digits that a program must have printed it, as in 0.3333333333333333."""
    found = re.fullmatch(r"-?(\d*\.\d{8,})(?:[eE][-+]?\d+)?", text)
    return bool(found and 15 <= len(found[1].replace(".", "").strip("0")) <= 17)


def units_agree(a: frozenset[str], b: frozenset[str]) -> bool:
    """A missing unit agrees with any. Measures must be the same; other nouns need one word in common."""
    if not a or not b:
        return True
    if all(scale & (a | b) for scale in ({"c", "celsius"}, {"f", "fahrenheit"})) and a != b:
        return False
    known = {*_UNITS.values(), "2", "3"}
    if a & known and b & known:
        return a & known == b & known
    return bool(a & b or a & known or b & known)


@lru_cache(maxsize=4096)
def rational(text: str) -> Fraction | None:
    """The value of an integer, decimal, repeating decimal, fraction, mixed number, power of ten or number in words."""
    text = text.strip()
    if text[:1].isalpha():
        return _in_words(text.lower())
    sign = -1 if text.startswith("-") else 1
    text = text[1:].strip() if text[:1] in ("-", "+") else text
    if re.fullmatch(_DECIMAL, text, re.ASCII):
        return sign * Fraction(text)
    signed = f"(-?{_DECIMAL})"
    if match := re.fullmatch(rf"(?:(\d+) ?)?\\frac ?\{{ ?{signed} ?\}} ?\{{ ?{signed} ?\}}", text) or re.fullmatch(
        rf"(?:(\d+) )?({_DECIMAL}) ?/ ?{signed}", text
    ):
        whole, top, bottom = int(match[1] or 0), Fraction(match[2]), Fraction(match[3])
        if not bottom or (match[1] and not 0 < top < bottom):
            return None
        return sign * (whole + top / bottom)
    if match := re.fullmatch(r"(\d*)\.(\d*) ?\\(?:overline|bar) ?\{(\d+)\}", text):
        repeat = Fraction(int(match[3]), (10 ** len(match[3]) - 1) * 10 ** len(match[2]))
        return sign * (Fraction(f"0{match[1]}.{match[2]}0") + repeat)
    if match := re.fullmatch(
        rf"(?:({_DECIMAL}) ?(?:\\times|\\cdot|\*|x) ?)?10\^\{{([-+]?\d+)\}}", text
    ) or re.fullmatch(rf"({_DECIMAL})(?:[eE]\+?(?=\d)|E|e(?=-\d))(-?\d+)", text):
        exponent = int(match[2])
        return sign * Fraction(match[1] or 1) * Fraction(10) ** exponent if abs(exponent) <= _MAX_EXPONENT else None
    return None


def _in_words(text: str) -> Fraction | None:
    """Such as "twenty-one", "two thirds" or "negative 7"."""
    first, _, rest = text.replace("-", " ", 1).partition(" ") if text[-1].isalpha() else text.partition(" ")
    if first in ("negative", "minus"):
        return None if rest.startswith("-") or (size := rational(rest)) is None else -size
    if first not in _CARDINALS:
        return None
    count = _CARDINALS[first]
    if not rest or (count >= 20 and 0 < _CARDINALS.get(rest, 0) < 10):
        return Fraction(count + _CARDINALS.get(rest, 0))
    denominator = _DENOMINATORS.get(rest.removesuffix("s"))
    return Fraction(count, denominator) if denominator and count < 20 else None
