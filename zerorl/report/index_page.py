"""One page that lists several studies: each one's claim, prediction, verdict and size, with a link to its report.

Every study's report carries its own entry, so the index can be made from the reports alone.
"""

import html
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from zerorl.analysis.outcome import Outcome
from zerorl.analysis.verdicts import detectable_size
from zerorl.errors import ZerorlError
from zerorl.report.markup import templates, write_page
from zerorl.system.text import read_text

MAX_REPORT_BYTES = 50 * 2**20


class Entry(BaseModel):
    name: str
    question: str
    claim: str
    paper: str
    prediction: str
    verdicts: list[tuple[str, str]]
    """What each is about, and the verdict."""
    remarks: list[str]
    models: list[str]
    arms: int
    runs: int
    """How many have finished."""
    seeds: int
    problems: int
    """The size of the first evaluation set."""
    detectable: str = ""
    """How large a difference the study had the power to find on that set."""


def entry_of(outcome: Outcome) -> Entry:
    info, arms = outcome.info, list(outcome.arms.values())
    verdicts = [(outcome.subject(name), said) for name, said in outcome.verdicts().items()]
    return Entry(
        **{key: info.get(key, "") for key in ("name", "question", "claim", "paper", "prediction")},
        verdicts=verdicts[:8] or [("", outcome.headline())],
        remarks=outcome.remarks(),
        models=list(dict.fromkeys(arm.first.model for arm in arms)),
        arms=len(info["arms"]),
        runs=sum(len(arm.runs) for arm in arms),
        seeds=len(info["seeds"]),
        problems=next((arm.first.sizes[outcome.sets[0]] for arm in arms if outcome.sets[0] in arm.first.sizes), 0),
        detectable=detectable_size([c for c in outcome.answers if c.set == outcome.sets[0]], outcome.measure),
    )


def is_study_or_page(path: Path) -> bool:
    return (path / "study.json").is_file() or path.suffix.lower() in (".html", ".htm")


def write_index(paths: Sequence[Path], out: Path) -> None:
    """`paths` are study folders or their reports."""
    reports = [path / "report.html" if path.is_dir() else path for path in paths]
    if any(report.resolve() == out.resolve() for report in reports):
        raise ZerorlError(f"{out} is one of the reports to list. Choose another file with --out.")
    entries = [(_read_entry(report), quote(Path(os.path.relpath(report, out.parent)).as_posix())) for report in reports]
    write_page(out, templates().get_template("index.html").render(entries=entries))


def _read_entry(report: Path) -> Entry:
    found = re.search(r'<meta name="zerorl-study" content="([^"]*)">', read_text(report, MAX_REPORT_BYTES))
    try:
        return Entry.model_validate_json(html.unescape(found[1]) if found else "")
    except ValidationError:
        raise ZerorlError(
            f"{report} is not a study's report, or is from an earlier version. Write it again: zerorl report STUDY"
        ) from None
