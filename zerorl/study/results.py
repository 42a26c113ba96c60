"""Studies from Python, and a study folder as tables and pictures."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML
from matplotlib.figure import Figure

from zerorl.analysis.outcome import Outcome
from zerorl.errors import ZerorlError, nearest
from zerorl.experiment.results import Run, RunLike
from zerorl.experiment.score_model import score_model
from zerorl.report.cards import excerpt, report_link
from zerorl.report.exhibits import figure_named
from zerorl.report.study_page import StudyPage
from zerorl.spec.budget import seconds_in, tokens_in
from zerorl.spec.loading import Overrides
from zerorl.store.run_folder import RunFolder, read_versioned, study_run
from zerorl.study import ablate as running
from zerorl.study.batches import state
from zerorl.study.executors import locally, shares_of
from zerorl.study.folders import stored_study
from zerorl.study.forecast import forecast
from zerorl.study.plan import Plan
from zerorl.study.rescoring import rescore, rescoring
from zerorl.study.stored_plans import opened_plan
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

    @property
    def metrics(self) -> pd.DataFrame:
        """One row for each arm, seed and step, with that step's metrics, and the `tokens` and `seconds` so far."""
        rows = []
        for arm, runs in self.runs.items():
            for seed, run in runs.items():
                tokens, seconds = 0, 0.0
                for row in RunFolder(run.path).metrics():
                    tokens, seconds = tokens + tokens_in(row), seconds + seconds_in(row)
                    rows.append(
                        {"arm": arm, "seed": seed, "step": row["step"], "tokens": tokens, "seconds": seconds} | row
                    )
        return pd.DataFrame(rows, columns=None if rows else ["arm", "seed", "step", "tokens", "seconds"])

    def figure(self, name: str | None = None) -> Figure:
        """A figure of the report, by its heading or its name in `figures/`. Default: the one beside the verdict."""
        return figure_named(self._page.charts + self._page.opening_charts, name)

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
    study: Study | str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    *,
    dry_run: bool = False,
    workers: int = 1,
    trust: bool = False,
) -> Study | pd.DataFrame:
    """As `zerorl ablate`, for a shipped study, a YAML file, the same content as a dict, or a study's folder.

    With `dry_run`, check every run, print a forecast of power and time, and return a table of the runs. A failed run
    is named in the study's verdict. `trust` vouches for a folder from elsewhere.
    """
    named = Path(out).expanduser() if out else None
    with opened_plan(study.path if isinstance(study, Study) else study, overrides, trust) as plan:
        shares = shares_of(plan.runs, workers)
        if dry_run:
            return _planned_runs(plan, running.prepare(plan, named, trust), workers)
        with locally(plan.runs, shares) as executor:
            running.ablate(plan, folder := running.prepare(plan, named, trust), executor)
    return Study(folder)


def _planned_runs(plan: Plan, out: Path, workers: int) -> pd.DataFrame:
    for sentence in forecast(plan, out, workers):
        say(sentence)
    plan = plan.as_tuned_in(stored_study(out))
    varied = plan.varied
    return pd.DataFrame(
        {"arm": run.arm.name, "seed": run.seed, "state": state(run, out)} | {k: run.arm.spec.flat()[k] for k in varied}
        for run in plan.runs
    )


@brief_interrupt()
def evaluate(
    model: Study | RunLike,
    overrides: Overrides = None,
    out: str | os.PathLike[str] | None = None,
    *,
    trust: bool = False,
    workers: int = 1,
) -> Run | Study:
    """Score a model's id or folder, a run, `"RUN@STEP"` or all the arms of a study, and write a report.

    A run is scored with its own prompt, sets and limits. `overrides` changes any of them, as in
    `{"eval.sets": "gsm8k"}`. Without `out`, the result goes under `runs/`. `trust` vouches for a folder from elsewhere.
    """
    reference = os.fspath(model.path if isinstance(model, Run | Study) else model)
    if not (study := Path(reference).expanduser()).joinpath("study.json").is_file():
        if workers != 1:
            raise ZerorlError(f"Workers share the runs of a study, and {reference} is not one.")
        return score_model(reference, overrides, out, trust)
    with rescoring(study, overrides, trust) as (info, runs), locally(runs, shares_of(runs, workers)) as executor:
        return Study(rescore(info, runs, Path(out).expanduser() if out else None, executor))
