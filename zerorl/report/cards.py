"""HTML for a notebook's output. It brings its own style, and runs no script."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from markupsafe import Markup

from zerorl.errors import ZerorlError, nearest
from zerorl.report.markup import download, templates, unfolded
from zerorl.spec.run import DEFAULTS, FIELDS
from zerorl.system.progress import in_live_notebook
from zerorl.system.report_links import link_to


def card(name: str, **context: Any) -> str:
    return framed(Markup(templates().get_template(f"cards/{name}.html").render(context)))


def framed(body: str) -> str:
    """`body` is escaped unless it is `Markup`."""
    return templates().get_template("cards/card.html").render(body=body)


def report_link(report: Path) -> Markup:
    """Jupyter finds a link's target from the notebook's folder, which is the kernel's working directory.

    It serves no file from outside its own root, so a report that may lie there can also be downloaded.
    """
    if not report.exists():
        return Markup()
    path = report
    with suppress(ValueError):  # On Windows, it may be on another drive.
        path = Path(os.path.relpath(report))
    link = Markup(link_to(path))
    if in_live_notebook() and not report.resolve().is_relative_to(Path.cwd().parent):
        address = download(report.read_text(encoding="utf-8"), "text/html")
        link += Markup(' (<a download="report.html" href="{}">download it</a>)').format(address)
    return Markup("<p>The whole report: {}</p>").format(link)


def spec_card(values: dict[str, Any]) -> str:
    defaults = DEFAULTS.flat()
    rows = [(key, values[key], (info.description or "").replace("`", "")) for key, info in FIELDS.items()]
    changed = [row for row in rows if row[0] == "model" or row[1] != defaults[row[0]]]
    return card("spec", changed=changed, usual=[row for row in rows if row not in changed])


def excerpt(page: str, titles: Iterable[str], then: str = "") -> str:
    """Sections of a report by their headings. What comes before the first is the `verdict`. `then` follows them."""
    # An untrusted notebook would break the links to tables, which the whole report has.
    body = re.sub(r'<p class="export"><a .*?</p>', "", unfolded(page.partition("<main>")[2].rpartition("</main>")[0]))
    head, *rest = re.split("(?=<h2>)", body)
    sections = {"verdict": head} | {part[4 : part.index("</h2>")].lower(): part for part in rest}
    if unknown := [title for title in titles if title.lower() not in sections]:
        raise ZerorlError(f"The report has no section '{unknown[0]}'. {nearest(unknown[0], sections)}")
    return framed(Markup("".join(sections[title.lower()] for title in titles)) + then)
