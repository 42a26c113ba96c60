"""The curve of reflection, or of any keyword, over the training that has already been done."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as ui
import pandas as pd

from zerorl.analysis.episode_index import EpisodeIndex
from zerorl.analysis.marker_curves import marker_shares
from zerorl.analysis.markers import choose_markers
from zerorl.analysis.study_plots import bands
from zerorl.errors import ZerorlError
from zerorl.experiment.results import RunLike, path_of
from zerorl.report.cards import card
from zerorl.report.exhibits import Chart
from zerorl.store.run_folder import RunFolder
from zerorl.widgets.view import View

if TYPE_CHECKING:
    from zerorl.study.results import Study


def track(result: "Study | RunLike", keyword: str = "") -> View:
    """The share of a run's or a study's responses that have `keyword`, by step. It needs no new training.

    `keyword` is one or more phrases or lists of markers, separated by commas. Without it, strict markers are counted.
    """
    from zerorl.study.results import Study

    if not isinstance(keyword, str):
        raise ZerorlError(f'keyword is text, such as "try again, too low", and not {type(keyword).__name__}.')
    if isinstance(result, str | os.PathLike) and Path(result, "study.json").expanduser().is_file():
        result = Study(result)
    if isinstance(result, Study):
        arms = {arm: [run.path for run in seeds.values()] for arm, seeds in result.runs.items()}
    else:
        arms = {"": [path_of(result)]}
    return Keywords({arm: list(map(RunFolder, paths)) for arm, paths in arms.items()}, keyword)


class Keywords(View):
    def __init__(self, arms: dict[str, list[RunFolder]], keyword: str) -> None:
        super().__init__(keyword=keyword)
        started = {arm: [run for run in runs if run.has_results()] for arm, runs in arms.items()}
        self.indexes = {arm: list(map(EpisodeIndex, runs)) for arm, runs in started.items() if runs}
        if not self.indexes:
            raise ZerorlError("There are no responses yet. Try again after the first evaluation.")
        self.places = {arm: place for place, arm in enumerate(arms)}
        first = next(runs[0] for runs in started.values() if runs)
        self.set_name = next(iter(first.info()["sets"]), "")

    def rows(self) -> list[list[Any]]:
        hint = "a phrase, then Enter"
        return [[self.control(ui.Text, "keyword", "Keyword", "24rem", placeholder=hint, continuous_update=False)]]

    def html(self) -> str:
        keyword = self.chosen["keyword"].strip()
        markers = choose_markers(tuple(keyword.split(","))) if keyword else None
        sources = {"training": "Training samples", f"{self.set_name}, greedy": f"Greedy responses on {self.set_name}"}
        charts = []
        for source, responses in sources.items():
            shares = {
                arm: pd.concat([marker_shares(index, source, markers) for index in indexes], axis=1)
                for arm, indexes in self.indexes.items()
            }
            if ends := [_ends(arm, found) for arm, found in shares.items() if not found.empty]:
                title = f"{responses} with {f'“{keyword}”' if keyword else 'a reflection marker'}"
                charts.append(Chart(title, "; ".join(ends), bands(shares, self.places, fraction=True)))
        return card("charts", charts=charts)


def _ends(arm: str, shares: pd.DataFrame) -> str:
    first, last = shares.mean(axis=1).iloc[[0, -1]]
    return f"{arm}{': ' if arm else ''}{first:.1%} to {last:.1%}"
