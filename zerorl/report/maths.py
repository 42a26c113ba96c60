"""Typeset LaTeX as MathML, but only where the result shows what was written.

A formula stays plain text if it is not valid LaTeX, if its dollar signs open prices or shell variables, or if
typesetting would drop, reorder or run together any of its digits.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from xml.etree import ElementTree

from math_core import LatexError, LatexToMathML

from zerorl.grading.prose import MATH

MAX_FORMULA = 1000
_CONVERTER = LatexToMathML(fancy_error=False)
_CODE = r"```(?s:.*?)(?:```|\Z)|~~~(?s:.*?)(?:~~~|\Z)|`[^`\n]+`"
_ENVIRONMENT = r"\\begin\{(?P<name>(?:align|aligned|equation|gather|cases|array|[pbv]?matrix)\*?)\}"
_ENVIRONMENT += r"(?s:.{1,1000}?)\\end\{(?P=name)\}"
_BOXED = r"\\boxed\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*+\})*+\}"
_FORMULA = re.compile(rf"(?P<code>{_CODE})|{MATH}|{_ENVIRONMENT}|{_BOXED}")
_HIDES = re.compile(
    r"\\(?:[hv]?phantom|[a-z]*color|[a-z]*lap\b|m?kern|[hm]space|smash|rule|def|let\b|[a-z]*command|label)"
)
_TEXT = re.compile(r"\\(?:text[a-z]*|math[a-z]+|operatorname|begin|end)\s*\{[^{}]*\}|\\[a-zA-Z]+")
_DRAWN_ENCLOSURES = ("box", "updiagonalstrike", "downdiagonalstrike", "updiagonalstrike downdiagonalstrike")
_IN_LINE = ("math", "mrow", "mstyle", "mpadded")


def formulas(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the MathML of each formula in `text` that can be typeset. Code is passed over."""
    for match in _FORMULA.finditer(text):
        before, after = text[max(0, match.start() - 2) : match.start()], text[match.end() : match.end() + 1]
        # Without its delimiters, a formula that touches a digit or another formula would run into it.
        if match["code"] or re.search(r"(?:[\d$}]|\\\))\Z", before) or after.isdigit():
            continue
        if _is_money_or_shell(match[0], text[match.end() : match.end() + 3]):
            continue
        latex = re.sub(r"\A(?:\$\$?|\\[(\[])|(?:\$\$?|\\[)\]])\Z", "", match[0])
        if typeset := mathml(latex, match[0].startswith(("$$", r"\[", r"\begin{align", r"\begin{eq"))):
            yield match.start(), match.end(), typeset


def _is_money_or_shell(found: str, after: str) -> bool:
    """Whether a pair of single dollar signs each open a price or a variable, as in `$50/2=$25` and `$HOME/$USER`."""
    if not re.fullmatch(r"\$[^$]+\$", found):
        return False
    ends_unfinished = re.search(r"(?<![\^_\\])[-+*/=<(:;]\s*\$\Z", found)
    opens_something = re.match(r"[A-Z_{]|<<|(?!(?:th|st|nd|rd|s)\b)[a-z]", after)
    return bool(ends_unfinished or opens_something)


@lru_cache(maxsize=4096)
def mathml(latex: str, is_block: bool = False) -> str | None:
    """None if `latex` is not valid, or if typesetting would lose, add, reorder or run together any of it."""
    has_words = re.search(r"[A-Za-z]{2} +[A-Za-z]{2}|[a-z]{3} +\d|\d,? +[a-z]{3}", _TEXT.sub("_", latex))
    has_stray_break = "\\\\" in latex and r"\begin" not in latex
    if len(latex) > MAX_FORMULA or not latex.strip() or has_words or has_stray_break or _HIDES.search(latex):
        return None
    # A model means "per cent" by %, and not a comment. It did not write equation numbers either.
    source = re.sub(r"(\\.)|%", lambda match: match[1] or r"\%", latex)
    source = re.sub(r"\{(align|equation|gather)\}", r"{\1*}", source)
    try:
        typeset = _CONVERTER.convert_with_local_state(source, displaystyle=is_block)
        typeset = typeset.replace("&ApplyFunction;", "\u2061")  # XML does not know this entity of HTML's.
        root = ElementTree.fromstring(typeset)
        written, shown = re.findall(r"\d+", latex), re.findall(r"\d+", _as_seen(root))
    except (LatexError, ElementTree.ParseError, RecursionError, UnicodeError):
        return None
    stay_apart = set(accumulate(map(len, written))) <= set(accumulate(map(len, shown)))
    is_drawn = all(box.get("notation") in _DRAWN_ENCLOSURES for box in root.iter("menclose"))
    return typeset if "".join(written) == "".join(shown) and stay_apart and is_drawn else None


def _as_seen(element: ElementTree.Element) -> str:
    """The element's text, with a space wherever a reader sees a gap or a change of level."""
    if element.tag == "mspace":
        return "" if element.get("width", "0").startswith(("-", "0e")) or element.get("width", "0") == "0" else " "
    if not len(element):
        return element.text or ""
    if element.tag in _IN_LINE or element.get("notation", "box") != "box":
        return "".join(map(_as_seen, element))
    # A base stands on the line, next to what comes before it.
    return (
        " " * (not element.tag.startswith(("msub", "msup", "mover", "munder"))) + " ".join(map(_as_seen, element)) + " "
    )
