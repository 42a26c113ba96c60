"""Exact numbers, and the units that come with them. Input is normalised."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

_UNIT_NAMES = (
    "%/percent/percentage/pct °/degree/deg rad/radian ¤/dollar/usd/buck €/euro/eur £/gbp ¥/yen ₹/rupee ¢/cent "
    "mm/millimeter/millimetre cm/centimeter/centimetre m/meter/metre km/kilometer/kilometre in/inch/inche "
    "ft/foot/feet yd/yard mi/mile mg/milligram g/gram kg/kilogram lb/pound oz/ounce ml/milliliter/millilitre "
    "l/liter/litre gal/gallon ms/millisecond s/sec/second min/minute h/hr/hour day week month year/yr am pm"
)
_UNITS = {name: names.split("/")[0] for names in _UNIT_NAMES.split() for name in names.split("/")}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cu": "3", "cubed": "3"}
# Words after a number that change or qualify its value, and so are not units.
_NOT_UNITS = re.compile(
    r"\b(?:or|not|plus|minus|factorial|root|over|half|halves|(?:third|fourth|fifth|tenth|hundredth)s?(?![ -]grade)"
    r"|at (?:least|most)|maybe|wrong|incorrect|mod|pi)\b|^(?:squared|cubed)$"
)
_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_POWER = r"(?: ?\^\{[23]\})?"
_SHORT = "|".join(name for name in _UNITS if name.isalpha() and len(name) == 2)
_SUFFIX = re.compile(
    rf"(?:(?: ?(?:[%°¤€£¢]|/? ?\\text\{{[^{{}}\d]*(?:\^\{{[23]\}})?\}}{_POWER}))+(?:(?<=°) ?[CF])?"
    rf"|(?<=[\d}}])(?: (?:[A-Za-z]{{3,}}|[ap]\.m|sq|[mgshLl](?![a-z]))| ?(?:{_SHORT})\b)"
    r"(?:[A-Za-z ./'-]|\^\{[23]\})*)$"
)
_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_MAX_EXPONENT = 1000


class Quantity(NamedTuple):
    value: str
    unit: frozenset[str]
    scale: int


@lru_cache(maxsize=4096)
def quantity(text: str) -> Quantity:
    """Split `12 \\text{ square cm}` into its value and its unit."""
    unit = ""
    if money := re.match(r"(-?) ?(?:\\text\{)?([¤€£¥₹])\}? ?", text):
        text, unit = money[1] + text[money.end() :], money[2]
    if (suffix := _SUFFIX.search(text)) and suffix.start():
        words = re.sub(r"\\text|[{}.]", "", suffix[0].replace(r"\text", " ")).lower().strip()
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
    """The exact value of an integer, decimal, repeating decimal, fraction, mixed number or power of ten."""
    text = text.strip()
    if text.lower() in _WORDS:
        return Fraction(_WORDS.index(text.lower()))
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
