"""The only places where text becomes HTML. Everything else goes through Jinja's escaping."""

import base64
import inspect
import io
import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from zerorl.analysis.markers import Hit
from zerorl.analysis.plots import png, svg
from zerorl.errors import ZerorlError
from zerorl.plugins.methods import installed_methods
from zerorl.report.exhibits import Addition, Chart, Table, shown
from zerorl.report.maths import formulas, mathml
from zerorl.system.files import write_text
from zerorl.system.images import REFERENCE, open_image
from zerorl.system.report_links import is_our_page

MAX_TYPESET = 30_000
MAX_SHOWN = 200_000
MAX_SVG = 100_000
MAX_SIDE = 512
_ESCAPED_REFERENCE = REFERENCE.pattern.replace("<", "&lt;").replace(">", "&gt;")


def prose(text: str, hits: Sequence[Hit] = ()) -> Markup:
    """Text with its formulas typeset and its markers highlighted. Of a huge text, the middle is left out."""
    if len(text) > MAX_SHOWN:
        note = f"\n[{len(text) - MAX_SHOWN:,} characters left out]\n"
        return prose(text[: MAX_SHOWN // 2], hits) + escape(note + text[-MAX_SHOWN // 2 :])
    spans = [(start, end, Markup(html)) for start, end, html in formulas(text)] if len(text) <= MAX_TYPESET else []
    mark = Markup('<mark class="{}" title="{}">{}</mark>')
    spans += [(hit.start, hit.end, mark.format(hit.tier, hit.behaviour, text[hit.start : hit.end])) for hit in hits]
    pieces, position = [], len(text) - len(text.lstrip())
    for start, end, html in sorted(spans):
        if position <= start and end <= len(text):
            pieces += [escape(text[position:start]), html]
            position = end
    return Markup("").join([*pieces, escape(text[position:].rstrip())])


def passage(text: str, hits: Sequence[Hit] = ()) -> Markup:
    """A question or a response as a block. If any of it is typeset, a switch shows the raw text in its place."""
    block = Markup('<div class="text">{}</div>')
    if "<math" not in (typeset := prose(text, hits)):
        return block.format(typeset or "(empty)")
    switch = Markup('<details class="raw"><summary>raw text</summary>{}</details>').format(block.format(text))
    return Markup('<div class="passage">{}{}</div>').format(switch, block.format(typeset))


def illustrated(html: str) -> Markup:
    """A question or an observation with its images in place of their references, except inside formulas."""

    def picture(match: re.Match[str]) -> str:
        return _thumbnail(match[1]) if match[1] else match[0]

    return Markup(re.sub(rf"(?s)<details.*?</details>|<math.*?</math>|{_ESCAPED_REFERENCE}", picture, escape(html)))


def _thumbnail(name: str) -> str:
    try:
        picture = open_image(name)
    except ZerorlError:
        return f"[the image {name} is missing]"
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    picture.save(file := io.BytesIO(), "WEBP", quality=90)
    return f'<img class="seen" alt="The image {name}" src="{_data_address("image/webp", file.getvalue())}">'


def answer(text: str) -> Markup:
    """A bare answer, which is LaTeX without delimiters."""
    is_latex = re.search(r"[\\^_]", text) and "$" not in text.replace(r"\$", "")
    return Markup(typeset) if is_latex and (typeset := mathml(text)) else prose(text)


def image(figure: Figure) -> str:
    """SVG, or a PNG of a figure with so many marks that this is smaller."""
    if len(drawn := svg(figure)) > MAX_SVG and len(raster := png(figure)) < len(drawn):
        return _data_address("image/png", raster)
    return _svg_address(drawn)


def download(text: str, kind: str = "text/plain") -> str:
    return _data_address(f"{kind};charset=utf-8", text.encode(errors="replace"))


def _svg_address(drawing: str) -> str:
    return _data_address("image/svg+xml", drawing.encode(errors="backslashreplace"))


def _data_address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def folded(html: Markup) -> Markup:
    """Each section under its heading, which opens it."""
    fold = Markup('<details class="section"><summary>{}</summary>{}</details><!--section-->')
    _, *parts = map(Markup, re.split("(<h2>.*?</h2>)", html))
    return Markup().join(fold.format(*pair) for pair in zip(parts[::2], parts[1::2], strict=True))


def unfolded(html: str) -> str:
    return re.sub('<details class="section"><summary>(<h2>.*?</h2>)</summary>|</details><!--section-->', r"\1", html)


def section(
    title: str, note: str, tables: list[Table], charts: list[Chart], samples: Sequence[tuple[str, str]] = ()
) -> Addition:
    """A method's section of a report: charts, tables, a note on how to read them, and texts with their labels."""
    page = templates().get_template("section.html")
    html = page.render(title=title, note=note, tables=tables, charts=charts, samples=samples)
    return Addition(section=Markup(html), tables=tables, charts=charts)


@cache
def templates() -> Environment:
    """The core's templates, and those in a folder `templates` of any method."""
    modules = [__file__, *(inspect.getfile(type(method)) for method in installed_methods())]
    environment = Environment(
        loader=FileSystemLoader([Path(module).with_name("templates") for module in modules]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "prose": prose,
        "answer": answer,
        "passage": passage,
        "illustrated": illustrated,
        "shown": shown,
        "as_json": lambda value: json.dumps(value, ensure_ascii=False),
        "image": image,
        "svg_address": _svg_address,
        "folded": folded,
        "download": download,
        "percent": "{:.1%}".format,
        "count": "{:,.0f}".format,
        "signed": lambda fraction: f"{100 * fraction:+.1f}".replace("-", "\u2212"),
    }
    environment.globals |= {"max_rows": 200, "max_columns": 16}
    return environment


def write_page(path: Path, text: str) -> None:
    """A file is replaced only if it is a page of ours."""
    if path.is_file() and path.stat().st_size:
        with path.open(encoding="utf-8", errors="replace") as file:
            if not is_our_page(file.read(1024)):
                raise ZerorlError(f"{path} was not written by zerorl, so it is left as it is. Choose another name.")
    write_text(path, text)
