"""A gallery: a card for each report, with its question, verdict and figure. It needs only the reports themselves."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from markupsafe import Markup

from zerorl.errors import ZerorlError
from zerorl.report.markup import image, templates, write_page
from zerorl.report.opening import MAX_REPORT_BYTES, stored_opening
from zerorl.system.report_links import is_our_page
from zerorl.system.text import read_text


class Card(NamedTuple):
    name: str
    title: str
    claim: str
    word: str
    sentence: str
    picture_title: str
    picture: str
    """A data URL, or nothing."""


def is_study_or_page(path: Path) -> bool:
    return (path / "study.json").is_file() or path.suffix.lower() in (".html", ".htm")


def write_index(paths: Sequence[Path], out: Path) -> None:
    """`paths` are study folders or reports, in the order of their cards."""
    reports = [path / "report.html" if path.is_dir() else path for path in paths]
    if any(report.resolve() == out.resolve() for report in reports):
        raise ZerorlError(f"{out} is one of the reports to list. Choose another file for the index.")
    cards = [(_card(report), quote(Path(os.path.relpath(report, out.parent)).as_posix())) for report in reports]
    write_page(out, templates().get_template("index.html").render(cards=cards))


def _card(report: Path) -> Card:
    page = read_text(report, MAX_REPORT_BYTES)
    if opening := stored_opening(page):
        answer, unfinished = opening.answer, opening.arms * opening.seeds - opening.runs
        sentence = answer.sentence + (f" {unfinished} of its runs are left out." if unfinished else "")
        figure = next(((panel.title, image(panel.figure())) for panel in answer.panels), ("", ""))
        return Card(opening.name, opening.question, opening.claim, answer.word, sentence, *figure)
    if not is_our_page(page):
        raise ZerorlError(f"{report} is not a report of zerorl's. Leave it out.")

    def first(pattern: str) -> str:
        return found[1] if (found := re.search(pattern, page, re.DOTALL)) else ""

    # A run's report, or a study's with no data, is shown by its heading, its opening and its first picture.
    title, sentence, picture_title = (
        Markup(first(pattern)).striptags()
        for pattern in ("<h1>(.*?)</h1>", '<p class="lede">(.*?)</p>', "<figure><h3>(.*?)</h3>")
    )
    picture = first(r'<figure>.*?<img src="(data:image/(?:svg\+xml|png);base64,[\w+/=]+)"')
    name = report.parent.resolve().name if report.name == "report.html" else report.stem
    return Card(name, title, "", "", sentence, picture_title, picture)
