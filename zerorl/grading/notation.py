"""Rewrite an answer in one notation, and take it apart: lists, brackets, matrices and inequalities."""

import re
import unicodedata
from functools import lru_cache, partial
from typing import Any

from zerorl.grading.marks import closing_brace
from zerorl.grading.prose import FUNCTIONS
from zerorl.grading.quantities import rational

_plain = partial(unicodedata.normalize, "NFKC")
_SYMBOLS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u2014": "-", "\u2044": "/", "\u200b": "", "°": r"^\circ ", "\u00ba": r"^\circ "}
    | {"×": r"\times ", "·": r"\cdot ", "⋅": r"\cdot ", "÷": "/", "±": r"\pm ", "∓": r"\mp ", "π": r"\pi "}
    | {"∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∪": r"\cup ", "∈": r"\in "}
    | {"√": r"\sqrt ", "∛": r"\sqrt[3]", "∅": r"\emptyset ", "ℝ": r"\mathbb{R}", "⟨": "(", "⟩": ")"}
    | {"θ": r"\theta ", "α": r"\alpha ", "β": r"\beta ", "λ": r"\lambda ", "φ": r"\phi ", "ω": r"\omega "}
    | {"Ω": r"\Omega ", "μ": r"\mu ", "∩": r"\cap ", "′": "'", "″": "''", "、": ",", "。": ".", "或": " or "}
)
_TH = "(?:st|nd|rd|th)"
WITH_UNIT = re.compile(
    r"([-\d.,/:¤% ]*[\d%]|\\frac\{\d+\}\{\d+\}) +"
    r"\( ?((?:[mgshLl]|(?:[A-Za-z]-[a-z])?[^\W\d_]{2}(?:[^\W\d_]|[ '’./&-])*)(?:\^\{?[23]\}?)?)\)$"
)
"""A number with its unit in brackets, as ASDiv writes it: `9 (apples)`."""


def _in_degrees(degrees: str, minutes: str, seconds: str) -> str:
    return rf"\frac{{{3600 * int(degrees) + 60 * int(minutes) + int(seconds)}}}{{3600}}°"


_REWRITES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"""^(?:'([^']+)'|["“‘«]([^"“‘«]+)["”’»])\.?$""", r"\1\2"),
        (r"\\\\(?:\[\w+\])?", r" \\row "),
        (r"\\begin\{cases\}([^&]*?=[^&]*?)\\end\{cases\}", lambda m: m[1].replace(r"\row", ",")),
        (r"\\(?:[lr]?vert|mid)(?![a-zA-Z])", "|"),
        (r"\^ ?(?:\{(?: ?\\prime)+ ?\}|\\prime\b)", lambda m: "'" * m[0].count("prime")),
        (r"(?<=\d)(?:,\\!\s*|\{,\}|\\[,;: ]|~)(?=\d{3}(?!\d))", ""),
        (r"\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?|\\(?:displaystyle|textstyle|rm|bf|it)\b|\\[!()\[\]]", ""),
        (
            r"(?s)[(\[]\s*\\begin\{array\}\s*\{[lcr ]*\}((?:(?!\\begin).)*?)\\end\{array\}\s*[)\]]",
            r"\\begin{pmatrix}\1\\end{pmatrix}",
        ),
        (r"(\\begin|\\end)\{bmatrix\}", r"\1{pmatrix}"),
        (r"\\[,;: ]|\\q?quad|~|\\hspace\{[^{}]*\}", " "),
        (r"\\\$|\\textdollar\b|\\dollar\b|(?<![^\s-])\$(?=[\d.])(?![^$]*\$)", "¤"),
        (r"\$|`|^\*\*|\*\*(?=\s|$)(?! ?[\d(])", ""),
        (r"\\(?:text)?color\s*\{\w+\}", ""),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|math(?:rm|it|sf)|mbox|hbox|emph)\s*\{", r"\\text{"),
        (r"\\text\{\s*\}", " "),
        (r"\\text\{\s*([ei]|[-\d.,/]+|,? ?(?:or|and)(?: [a-z]+)?)\s*\}", r" \1 "),
        (rf"(?<=\d)(?:\^\{{(?:\\text\{{ ?{_TH}\}}|{_TH})\}}|\^?\\text\{{ ?{_TH}\}})", ""),
        (r"(?:(?<=1)st|(?<=2)nd|(?<=3)rd|(?<=\d)th)\b", ""),
        (r"^(?:\\text\{\s*USD\s*\}|USD)", "¤"),
        (r"(?i)^(?:\\text\{\s*)?all real(?:s| numbers)(?:\s*\})?$", r"\\mathbb{R}"),
        (r"(?i)^(?:\\text\{\s*)?(?:no (?:real )?solutions?|(?:the )?empty set)(?:\s*\})?$", r"\\emptyset"),
        (r"^\\\{\s*[a-z](?:\s*\\in\s*\\mathbb\{R\})?\s*[|:](.*)\\\}$", r"\1"),
        (r"(?<=[)\]])\s*U\s*(?=[(\[])", r"\\cup"),
        (r"\\%", "%"),
        (r"\^\s*\{\s*(?:\\circ|o)\s*\}|\^\s*\\circ|\\(?:text)?degree\b", "°"),
        (
            r"""(?<![\d.])(\d+)\s*°\s*(\d+) ?'(?: ?(\d+) ?(?:''|"))?""",
            lambda m: _in_degrees(*m.groups("0")),
        ),
        (r"\\(le|ge|ne)q(?:slant)?(?![a-zA-Z])", r"\\\1 "),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\\lt(?![a-z])", "<"),
        (r"\\gt(?![a-z])", ">"),
        (r"\\langle", "("),
        (r"\\rangle", ")"),
        (r"\\lbrace", r"\\{"),
        (r"\\rbrace", r"\\}"),
        (r"\\varnothing|\\\{\s*\\\}", r"\\emptyset"),
        (r"\*\*", "^"),
        (rf"(?<![\\a-zA-Z])(?!(?:sec|abs)(?! ?\())({FUNCTIONS}|pi)(?![a-zA-Z])", r"\\\1"),
        (r"\\a(sin|cos|tan|cot|sec|csc)", r"\\arc\1"),
        (r"\\log(2|10)\(", r"\\log_{\1}("),
        (r"\\abs ?\(([^()]*)\)", r"|\1|"),
        (r"\\cbrt", r"\\sqrt[3]"),
        (r"(?<![\\a-zA-Z])(?:[iI]nfinity|inf|oo)\b", r"\\infty"),
        (r"(?<![^(\[,\s])\+\s*\\infty", r"\\infty"),
        (r"\\mathbb\s*\{R\}", r"(-\\infty,\\infty)"),
        (r"\\sqrt\s*(\[\w+\])?\s*(?:\(([^()]*)\)|(\d+|[a-zA-Z]|\\pi))", r"\\sqrt\1{\2\3}"),
        (r"\\sqrt\[([3579])\]\{-(\d+|\\frac\{\d+\}\{\d+\})\}", r"(-\\sqrt[\1]{\2})"),  # the real root
        (r"(?<=\\frac)\s+|(?<=[{_^])\s+|\s+(?=[}_^])|(?<=\})\s+(?=\{)", ""),
        (r"(?<=_\{[a-z]) ?= ?", "="),
        (r"(?<=[{(\[,])\s*-\s+|^-\s+", "-"),
        (r"\\frac\s*(\w|\\pi)", r"\\frac{\1}"),
        (r"(\\frac\s*\{(?:[^{}]|\{[^{}]*\})*\})\s*(\w|\\pi)", r"\1{\2}"),
        (r"\^\s*\((-?[\w/]+)\)", r"^{\1}"),
        (r"([\^_])\s*(-?\d+|[a-zA-Z])", r"\1{\2}"),
        (r"\s+", " "),
        (rf"^{WITH_UNIT.pattern}", r"\1 \\text{ \2}"),
    ]
]
_STYLING = re.compile(r"\\(?:boxed|fbox|mathbf|boldsymbol|bm|underline)\s*(?=\{)")
_BRACKET = r"\\begin\{\w+\}|\\end\{\w+\}|[(\[{)\]}]"
_THOUSANDS = re.compile(
    r"(?<![\d.,/])[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+(?!/))(?!\d|,\d)"
    r"|(?<=/)[1-9]\d{0,2}(?:,\d{3})+(?![\d/]|,\d)"  # 1/200,300/7 is two fractions.
)
_SEPARATOR = r"(?:[,;]\s*)?\b(?:or|and)\b(?: (?:maybe|perhaps|possibly))?(?!\s+an? )|[,;]"
_MATRIX = re.compile(r"[(\[]?\s*\\begin\{(?:p?matrix\}|array\}\s*\{[lcr ]*\})(.*?)\\end\{\w+\}\s*[)\]]?")
RELATION = re.compile(r"(?<!_\{[a-z])=|<|>|\\(?:le|ge|ne)(?![a-zA-Z])")
MIRRORED = {">": "<", r"\ge": r"\le", "<": ">", r"\le": r"\ge"}


@lru_cache(maxsize=4096)
def normalize(answer: str) -> str:
    """`answer` as plain LaTeX without spacing, sizing or delimiters. A dollar sign that is money becomes ¤."""
    text = single_backslashes(answer.strip())
    if text.isascii() and text.isdigit():
        return text
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁹⁺⁻]+", lambda m: "^{" + _plain(m[0]) + "}", text)
        text = re.sub("[₀-₉]+", lambda m: "_{" + _plain(m[0]) + "}", text)
        text = re.sub("[¼-¾⅐-⅞]", lambda m: r"\frac{" + _plain(m[0]).replace("\u2044", "}{") + "}", text)
        text = _plain(text.translate(_SYMBOLS)).translate(_SYMBOLS)
    while (styling := _STYLING.search(text)) and (end := closing_brace(text, styling.end())):
        text = text[: styling.start()] + text[styling.end() + 1 : end] + text[end + 1 :]
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = text.strip().rstrip(".,; ")
    while text.startswith("{") and closing_brace(text, 0) == len(text) - 1:
        text = text[1:-1].strip()
    return text


def single_backslashes(text: str) -> str:
    """Undo one round of escaping too many, as in `\\\\frac`. Any single backslash shows that there was none."""
    is_doubled = "\\\\" in text and re.search(r"\\\\(?:[a-zA-Z]{2}|[{%$(])", text)
    return text.replace("\\\\", "\\") if is_doubled and "\\" not in text.replace("\\\\", "") else text


def squeeze(text: str) -> str:
    """Without the spaces that carry no meaning: the one in `4 1/2` stays."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def split(text: str, separator: str) -> list[str]:
    """Split at the matches of `separator` that are outside all brackets."""
    pieces, depth, start = [], 0, 0
    for token in re.finditer(f"({_BRACKET})|{separator}", text):
        if token[1]:
            depth += -1 if token[1] in ")]}" or token[1].startswith(r"\end") else 1
        elif depth == 0:
            pieces.append(text[start : token.start()].strip())
            start = token.end()
    return [*pieces, text[start:].strip()]


def items(text: str, thousands: bool = True) -> list[str]:
    """The members of a list or a set, with each ± written out both ways."""
    if whole := re.fullmatch(r"\\text\{([^{}]*)\}", text):
        text = whole[1].strip() if re.search(r"\d|,|\b(?:or|and)\b", whole[1]) else text
    members = re.fullmatch(r"(?:(?:[a-zA-Z]|(\([a-z, ]+\))) ?(?:\\in|=) ?)?\\\{((?:(?!\\\}).)*)\\\}", text)
    if members:
        text = f"{members[1]} = {members[2]}" if members[1] else members[2]
    elif thousands and not re.search(r"[(\[]", text):
        text = _THOUSANDS.sub(lambda m: re.sub("[, ]", "", m[0]), text)
    found = []
    for piece in filter(None, split(text, _SEPARATOR)):
        if re.search(r"\\(?:pm|mp)(?![a-zA-Z])", piece):
            for plus, minus in ("+-", "-+"):
                signed = re.sub(r"\\mp(?![a-zA-Z]) ?", minus, re.sub(r"\\pm(?![a-zA-Z]) ?", plus, piece))
                found.append(re.sub(r"(^|[=({] ?)\+", r"\1", signed))
        else:
            found.append(piece)
    return found


def bracketed(text: str) -> tuple[str, list[str]] | None:
    """A tuple or an interval: its two brackets and its entries."""
    if len(text) < 5 or text[0] not in "([" or text[-1] not in ")]" or len(split(text, r"\\cup")) > 1:
        return None
    if len(entries := split(text[1:-1], ";")) > 1:  # Where semicolons separate, a comma is the decimal mark.
        entries = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", entry) for entry in entries]
    else:
        entries = split(text[1:-1], ",")
    return (text[0] + text[-1], entries) if len(entries) > 1 else None


def matrix(text: str) -> list[list[str]] | None:
    body = _MATRIX.fullmatch(text)
    if not body or r"\begin" in body[1]:
        return None
    return [split(row, "&") for row in split(body[1], r"\\row") if row]


def as_interval(text: str) -> str | None:
    """An inequality in one variable, such as `2 < x \\le 5`, in interval notation."""
    pieces = [piece.strip() for piece in re.split(f"({RELATION.pattern})", text)]
    if pieces[1:2] in ([">"], [r"\ge"]):
        pieces = [MIRRORED.get(piece, piece) for piece in reversed(pieces)]
    if len(pieces) == 3 and (band := _absolute(*pieces)):
        return band
    variable = [i for i, piece in enumerate(pieces) if re.fullmatch(r"[a-zA-Z]|\\theta", piece)]
    if len(variable) != 1 or len(pieces) not in (3, 5):
        return None
    if variable == [0] and len(pieces) == 3:
        if pieces[1] == r"\ne":
            return rf"(-\infty,{pieces[2]})\cup({pieces[2]},\infty)"
        pieces = [r"-\infty", "<", *pieces]
    elif variable == [2] and len(pieces) == 3:
        pieces = [*pieces, "<", r"\infty"]
    elif variable != [2]:
        return None
    low, left, _, right, high = pieces
    if not {left, right} <= {"<", r"\le"}:
        return None
    return f"{'(' if left == '<' else '['}{low},{high}{')' if right == '<' else ']'}"


def _absolute(left: str, relation: str, right: str) -> str | None:
    """The set on which `|ax + b|` is below a positive bound or, if it is on the right, above it."""
    is_inside = left.startswith("|")
    bars, bound = (left, right) if is_inside else (right, left)
    linear = re.fullmatch(r"\|(?:([\d.]+)(?=[-+]))?([-+]?)([\d.]*)[a-zA-Z]([-+][^a-zA-Z|]+)?\|", bars.replace(" ", ""))
    if not linear or relation not in ("<", r"\le") or re.search(r"(?<![\\a-zA-Z])[a-zA-Z]|^-", bound):
        return None
    slope, offset = rational(linear[2] + (linear[3] or "1")), rational(linear[1] or linear[4] or "0")
    if not slope or offset is None or (linear[1] and linear[4]) or (radius := rational(bound)) == 0:
        return None
    centre, scale = -offset / slope, abs(slope)
    low, high = (str(centre + s * radius / scale) if radius else f"{centre}+({s / scale})({bound})" for s in (-1, 1))
    opening, closing = "()" if relation == "<" else "[]"
    return f"{opening}{low},{high}{closing}" if is_inside else rf"(-\infty,{low}{closing}\cup{opening}{high},\infty)"


def untext(text: str) -> str:
    return " ".join(re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).split())
