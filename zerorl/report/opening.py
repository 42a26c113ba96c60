"""A study report's first screen. The report carries it as data, so it can be drawn again without the runs."""

import html
import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from zerorl.analysis.answer import Answer
from zerorl.analysis.outcome import Outcome
from zerorl.errors import ZerorlError
from zerorl.report.exhibits import Chart
from zerorl.report.markup import templates, write_page
from zerorl.system.text import read_text

MAX_REPORT_BYTES = 50 * 2**20


class Opening(BaseModel):
    name: str
    question: str
    claim: str
    answer: Answer
    models: list[str]
    arms: int
    seeds: int
    runs: int
    """How many have finished."""

    def charts(self) -> list[Chart]:
        """Three stand in a row, so each is narrower."""
        width = 3.8 if len(self.answer.panels) > 2 else 4.6
        return [Chart(panel.title, panel.caption, panel.figure(width)) for panel in self.answer.panels]


def opening_of(outcome: Outcome, answer: Answer) -> Opening:
    info, arms = outcome.info, list(outcome.arms.values())
    usual = "How do the arms compare with “{}”?" if len(info["arms"]) > 1 else "What is the result of “{}”?"
    return Opening(
        name=info["name"],
        question=info["question"] or usual.format(info["baseline"]),
        claim=info.get("claim", ""),
        answer=answer,
        models=list(dict.fromkeys(arm.first.model for arm in arms)),
        arms=len(info["arms"]),
        seeds=len(info["seeds"]),
        runs=sum(len(arm.runs) for arm in arms),
    )


def stored_opening(page: str) -> Opening | None:
    """None for a page that is no study's report, or is from a release that stored no figures."""
    found = re.search(r'<meta name="zerorl-opening" content="([^"]*)">', page)
    try:
        return Opening.model_validate_json(html.unescape(found[1])) if found else None
    except ValidationError:
        return None


def redraw(report: Path, out: Path) -> None:
    """Draw the verdict and its figures again from the report's own data. The rest of the page stays as it is."""
    page = read_text(report, MAX_REPORT_BYTES)
    if not (opening := stored_opening(page)):
        raise ZerorlError(f"{report} holds no data to draw from. Write it again from its folder: zerorl report DIR")
    header = templates().get_template("opening.html").render(opening=opening, opening_charts=opening.charts())
    write_page(out, re.sub(r"(?s)<header>.*?</header>", lambda _: header.strip(), page, count=1))
