"""HTML for a notebook's output. It brings its own style, and runs no script."""

import re
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from zerorl.errors import ZerorlError, nearest
from zerorl.report.markup import templates
from zerorl.spec.run import RunSpec, spec_fields


def card(name: str, **context: Any) -> str:
    return framed(Markup(templates().get_template(f"cards/{name}.html").render(context)))


def framed(body: str) -> str:
    """`body` is escaped unless it is `Markup`."""
    return templates().get_template("cards/card.html").render(body=body)


def spec_card(spec: RunSpec) -> str:
    values, defaults = spec.flat(), RunSpec().flat()
    rows = [(key, values[key], (info.description or "").replace("`", "")) for key, info in spec_fields()]
    changed = [row for row in rows if row[0] == "model" or row[1] != defaults[row[0]]]
    return card("spec", changed=changed, usual=[row for row in rows if row not in changed])


def excerpt(page: str, titles: Iterable[str]) -> str:
    """Sections of a report by their headings. What comes before the first is the `verdict`."""
    head, *rest = re.split("(?=<h2>)", page.partition("<main>")[2].rpartition("</main>")[0])
    sections = {"verdict": head} | {part[4 : part.index("</h2>")].lower(): part for part in rest}
    if unknown := [title for title in titles if title.lower() not in sections]:
        raise ZerorlError(f"The report has no section '{unknown[0]}'. {nearest(unknown[0], sections)}")
    return framed(Markup("".join(sections[title.lower()] for title in titles)))
