"""The only places where text becomes HTML. Everything else goes through Jinja's escaping."""

import base64
import re
from functools import cache

import nh3
from jinja2 import Environment, PackageLoader, StrictUndefined
from latex2mathml.converter import convert
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from zerorl.analysis.plots import svg
from zerorl.grading.prose import MATH

MAX_SHOWN = 3000
MAX_FORMULA = 1000
_TAGS = "math mrow mi mn mo ms mtext mspace msub msup msubsup mfrac msqrt mroot mover munder munderover mtable mtr mtd "
_TAGS += "menclose mstyle mpadded mphantom"
_ATTRIBUTES = {"display", "mathvariant", "stretchy", "fence", "form", "accent", "linethickness", "columnalign"}
_FORMULA = re.compile(
    rf"{MATH}|\\begin\{{(align\*?|equation\*?)\}}(?s:.*?)\\end\{{\1\}}|\\boxed\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}"
)


def formula(latex: str, block: bool = False) -> Markup:
    """MathML, or the source as text where it is not valid LaTeX."""
    # The converter passes markup in \text through, and the cleaner would then drop what the author wrote.
    if len(latex) <= MAX_FORMULA and not re.search(r"<[a-zA-Z/!][^<>]*>|&#?\w+;|\\(?:newcommand|def|href)", latex):
        try:
            mathml = convert(latex, display="block" if block else "inline")
        except Exception:  # it has no one type for bad LaTeX
            return escape(latex)
        return Markup(nh3.clean(mathml, tags=set(_TAGS.split()), attributes={"*": _ATTRIBUTES}))
    return escape(latex)


def prose(text: str) -> Markup:
    """Text with its delimited mathematics rendered. The middle of a very long text is left out."""
    if len(text) > MAX_SHOWN:
        text = f"{text[: MAX_SHOWN // 2]}\n[{len(text) - MAX_SHOWN:,} characters left out]\n{text[-MAX_SHOWN // 2 :]}"
    pieces, position = [], 0
    for match in _FORMULA.finditer(text):
        latex = re.sub(r"^(?:\$\$?|\\[(\[])|(?:\$\$?|\\[)\]])$", "", match[0])
        pieces += [
            escape(text[position : match.start()]),
            formula(latex, match[0].startswith(("$$", r"\[", r"\begin"))),
        ]
        position = match.end()
    return Markup("").join([*pieces, escape(text[position:])])


def answer(text: str) -> Markup:
    """A bare answer, which is LaTeX without delimiters."""
    return formula(text) if re.search(r"[\\^_]", text) and "$" not in text.replace(r"\$", "") else prose(text)


def image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg(figure).encode()).decode()


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("zerorl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "prose": prose,
        "answer": answer,
        "image": image,
        "percent": "{:.1%}".format,
        "count": "{:,.0f}".format,
        "signed": lambda fraction: f"{100 * fraction:+.1f}".replace("-", "\u2212"),
    }
    return environment
