"""The only places where text becomes HTML. Everything else goes through Jinja's escaping."""

import base64
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import nh3
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from latex2mathml.converter import convert
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from zerorl.analysis.markers import Hit
from zerorl.analysis.plots import png, svg
from zerorl.grading.prose import MATH
from zerorl.plugins.methods import FOLDER as METHODS
from zerorl.report.exhibits import shown

MAX_SHOWN = 3000
MAX_FORMULA = 1000
MAX_SVG = 100_000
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


def highlighted(text: str, hits: Sequence[Hit]) -> Markup:
    """Prose with its markers marked. Of a long text, the part around the first strict marker."""
    focus = next((hit.start for hit in hits if hit.tier == "strict"), 0)
    position = max(0, min(focus - MAX_SHOWN // 3, len(text) - MAX_SHOWN))
    end = position + MAX_SHOWN
    pieces = [escape(f"[{position:,} characters left out]\n" if position else "")]
    position = position or len(text) - len(text.lstrip())
    for hit in hits:
        if position <= hit.start and hit.end <= end:
            mark = Markup('<mark class="{}" title="{}">{}</mark>')
            pieces += [
                prose(text[position : hit.start]),
                mark.format(hit.tier, hit.behaviour, text[hit.start : hit.end]),
            ]
            position = hit.end
    rest = f"\n[{len(text) - end:,} characters left out]" if len(text) > end else ""
    return Markup("").join([*pieces, prose(text[position:end]), escape(rest)])


def image(figure: Figure) -> str:
    """SVG, or a PNG of a figure with so many marks that this is smaller."""
    if len(drawn := svg(figure).encode()) > MAX_SVG and len(raster := png(figure)) < len(drawn):
        return _data_address("image/png", raster)
    return _data_address("image/svg+xml", drawn)


def _data_address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


@cache
def templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([Path(__file__).with_name("templates"), *sorted(METHODS.glob("*/templates"))]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "prose": prose,
        "answer": answer,
        "highlighted": highlighted,
        "shown": shown,
        "as_json": lambda value: json.dumps(value, ensure_ascii=False),
        "image": image,
        "download": lambda text: _data_address("text/plain;charset=utf-8", text.encode(errors="replace")),
        "percent": "{:.1%}".format,
        "count": "{:,.0f}".format,
        "signed": lambda fraction: f"{100 * fraction:+.1f}".replace("-", "\u2212"),
    }
    environment.globals |= {"max_rows": 200, "max_columns": 16}
    return environment
