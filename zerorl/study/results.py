"""Studies from Python, and a study folder as tables and pictures."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML

from zerorl.analysis.outcome import Outcome
from zerorl.errors import ZerorlError, nearest
from zerorl.experiment.results import Run
from zerorl.report.cards import excerpt, report_link
from zerorl.report.study_page import StudyPage
from zerorl.spec.loading import Overrides
from zerorl.store.run_folder import read_versioned, study_run
from zerorl.study import ablate as running
from zerorl.study.executors import locally
from zerorl.study.forecast import forecast
from zerorl.study.plan import load_plan
from zerorl.system.interrupts import brief_interrupt
from zerorl.system.progress import say


class Study:
    """A view of a study folder as it was when this was made."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path / "study.json").is_file():
            raise ZerorlError(f"{self.path} is not a study folder: it has no study.json.")
        self._info = read_versioned(self.path / "study.json")

    @cached_property
    def _page(self) -> StudyPage:
        return StudyPage(Outcome(self.path))

    @property
    def verdict(self) -> str:
        """holds, does not hold, mixed or cannot tell. A study without `expect` names its best arm, if it has one."""
        return self._page.answer.word

    @property
    def runs(self) -> dict[str, dict[int, Run]]:
        """The runs that have begun, by arm and seed."""
        paths = {
            arm["name"]: {seed: self.path / study_run(arm["folder"], seed) for seed in self._info["seeds"]}
            for arm in self._info["arms"]
        }
        return {arm: {s: Run(p) for s, p in seeds.items() if (p / "run.json").exists()} for arm, seeds in paths.items()}

    def table(self, name: str) -> pd.DataFrame:
        """A table of the report, such as accuracy or differences. Shares are fractions."""
        if name not in (tables := {table.name: table for table in self._page.tables}):
            raise ZerorlError(f"The study has no table '{name}'. {nearest(name, tables)}")
        return pd.DataFrame(tables[name].numbers())

    def show(self, *sections: str) -> HTML:
        """Sections of the report, by their headings."""
        return HTML(excerpt(self._page.text, sections))

    def __repr__(self) -> str:
        return f"{self.path}: {self._page.headline}"

    def _repr_html_(self) -> str:
        sections = ["verdict", "what was measured"] if self._page.outcome.arms else ["verdict"]
        return excerpt(self._page.text, sections, report_link(self.path / "report.html"))


def load_study(path: str | os.PathLike[str]) -> Study:
    """Open a study folder, finished or not. This needs neither torch nor a model."""
    return Study(path)


@brief_interrupt()
def ablate(
    study: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    *,
    dry_run: bool = False,
    workers: int = 1,
    trust: bool = False,
) -> Study | pd.DataFrame:
    """As `zerorl ablate`, for a shipped study, a YAML file or the same content as a dict.

    With `dry_run`, check every run, print a forecast of power and time, and return a table of the runs. A failed run
    is named in the study's verdict. `trust` vouches for a folder from elsewhere.
    """
    plan = load_plan(study, overrides)
    shares = running.shares_of(plan, workers)
    named = Path(out).expanduser() if out else None
    if dry_run:
        folder, jobs = running.prepare(plan, named, trust)
        for sentence in forecast(plan, folder, workers):
            say(sentence)
        places = [(arm, seed) for arm in plan.arms for seed in plan.file.seeds]
        rows = [
            {"arm": arm.name, "seed": seed, "state": running.state(job)} | {k: arm.spec.flat()[k] for k in plan.varied}
            for (arm, seed), job in zip(places, jobs, strict=True)
        ]
        return pd.DataFrame(rows)
    with locally(plan, shares) as executor:
        folder, jobs = running.prepare(plan, named, trust)
        running.ablate(plan, jobs, folder, executor)
    return Study(folder)
