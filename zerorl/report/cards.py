"""HTML for a notebook's output. It brings its own style, and runs no script."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from zerorl.errors import ZerorlError, nearest
from zerorl.report.markup import templates
from zerorl.spec.run import DEFAULTS, FIELDS


def card(name: str, **context: Any) -> str:
    return framed(Markup(templates().get_template(f"cards/{name}.html").render(context)))


def framed(body: str) -> str:
    """`body` is escaped unless it is `Markup`."""
    return templates().get_template("cards/card.html").render(body=body)


def report_link(report: Path) -> Markup:
    """Jupyter finds a link's target from the notebook's folder, which is the kernel's working directory."""
    if not report.exists():
        return Markup()
    with suppress(ValueError):  # On Windows, it may be on another drive.
        report = Path(os.path.relpath(report))
    return Markup('<p>The whole report: <a href="{}" target="_blank">{}</a></p>').format(
        quote(report.as_posix()), report
    )


def spec_card(values: dict[str, Any]) -> str:
    defaults = DEFAULTS.flat()
    rows = [(key, values[key], (info.description or "").replace("`", "")) for key, info in FIELDS.items()]
    changed = [row for row in rows if row[0] == "model" or row[1] != defaults[row[0]]]
    return card("spec", changed=changed, usual=[row for row in rows if row not in changed])


def excerpt(page: str, titles: Iterable[str], then: str = "") -> str:
    """Sections of a report by their headings. What comes before the first is the `verdict`. `then` follows them."""
    head, *rest = re.split("(?=<h2>)", page.partition("<main>")[2].rpartition("</main>")[0])
    sections = {"verdict": head} | {part[4 : part.index("</h2>")].lower(): part for part in rest}
    if unknown := [title for title in titles if title.lower() not in sections]:
        raise ZerorlError(f"The report has no section '{unknown[0]}'. {nearest(unknown[0], sections)}")
    return framed(Markup("".join(sections[title.lower()] for title in titles)) + then)
