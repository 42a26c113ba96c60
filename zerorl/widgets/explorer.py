"""The rollout explorer. A filter masks the narrow columns of a run's index, and text is read only as it is needed."""

from typing import Any, get_args

import ipywidgets as ui
import numpy as np
import pandas as pd

from zerorl.analysis.episode_index import MARKS, EpisodeIndex, StaleIndexError
from zerorl.analysis.reflection import own_hits
from zerorl.experiment.results import RunLike, path_of
from zerorl.records import Outcome, Problem
from zerorl.report.cards import card
from zerorl.store.run_folder import RunFolder
from zerorl.system.images import REFERENCE
from zerorl.widgets.view import View, check, menu, pages

PAGE = 100
MAX_TILES = 32
VERDICTS = (*get_args(Outcome), "truncated")
VIEWS = {"response": "Response", "group": "Its group", "steps": "Across steps"}
FILTERS = ("step", "source", "verdict", "marker", "text")


def explore(
    run: RunLike,
    *,
    step: int | None = None,
    source: str | None = None,
    verdict: str | None = None,
    marker: str | None = None,
    text: str = "",
    view: str = "group",
) -> View:
    """Filter a run's responses, and see one alone (`view="response"`), in its `"group"` or across `"steps"`.

    `source` is `"training"`, `"sft"` or a set and a mode, as in `"heldout, greedy"`. `marker` is a tier or a behaviour.
    """
    folder = RunFolder(path_of(run))
    return Explorer(folder, step=step, source=source, verdict=verdict, marker=marker, text=text, view=view)


class Explorer(View):
    def __init__(self, folder: RunFolder, **chosen: Any) -> None:
        super().__init__(**chosen, page=0)
        self.folder = folder
        self._read()
        allowed = {"step": self.steps, "source": self.sources, "verdict": VERDICTS, "marker": MARKS, "view": VIEWS}
        for key, values in allowed.items():
            check(key, chosen[key], values)
        self.choose(text=chosen["text"])

    def _read(self) -> None:
        self.index = EpisodeIndex(self.folder)
        self.table = self.index.table
        self.steps, self.sources = self.table.step.unique().tolist(), list(self.table.source.unique())

    def _reload(self, _: object = None) -> None:
        """The chosen response stays chosen, though its place in the table may have moved."""
        was = None if self.chosen.get("row") is None else self.index.locate(self.chosen["row"])
        self._read()
        gone = {
            key: None
            for key, known in (("step", self.steps), ("source", self.sources))
            if self.chosen[key] not in known
        }
        self.choose(text=self.chosen["text"], **gone)
        for place in np.flatnonzero(self.matches == (was and self.index.row_at(*was))):
            self.choose(page=int(place) // PAGE, row=int(self.matches[place]))

    def choose(self, **changes: Any) -> None:
        try:
            if changes.keys() & FILTERS:
                self.matches = self._filter(**{key: (self.chosen | changes)[key] for key in FILTERS})
                changes = {"page": 0} | changes
            if "page" in changes:
                page = self._page(changes["page"])
                changes = {"row": int(page[0]) if len(page) else None} | changes
            super().choose(**changes)
        except StaleIndexError:
            self.chosen |= changes
            self._reload()

    def _filter(self, step: int | None, source: str | None, verdict: str | None, marker: str | None, text: str) -> Any:
        table, keep = self.table, np.ones(len(self.table), bool)
        outcome = ("stop", "length") if verdict == "truncated" else ("outcome", verdict)
        for column, value in (("step", step), ("source", source), outcome):
            if value is not None:
                keep &= (table[column] == value).to_numpy(bool)
        if marker:
            keep &= (table.marks.to_numpy() & 1 << MARKS.index(marker)) > 0
        return self.index.containing(np.flatnonzero(keep), text) if text else np.flatnonzero(keep)

    def _page(self, page: int) -> Any:
        return self.matches[page * PAGE : (page + 1) * PAGE]

    def rows(self) -> list[list[Any]]:
        reload = ui.Button(icon="refresh", tooltip="Read the run again", layout={"width": "2.2rem"})
        reload.on_click(self._reload)
        return [
            [
                self.control(ui.Dropdown, "step", "Step", "6.5rem"),
                self.control(ui.Dropdown, "source", "From", "12rem"),
                self.control(ui.Dropdown, "verdict", "Verdict", "9.5rem", options=menu(VERDICTS)),
                self.control(ui.Dropdown, "marker", "Marker", "10rem", options=menu(MARKS)),
                self.control(ui.Text, "text", "Text", "12rem", placeholder="then Enter", continuous_update=False),
                reload,
            ],
            [self.control(ui.Select, "row", width="99%", rows=7)],
            [
                self.control(ui.ToggleButtons, "view", width="auto", options=[(v, k) for k, v in VIEWS.items()]),
                self.control(ui.Dropdown, "page", "Page", "9rem"),
            ],
        ]

    def options(self) -> dict[str, list[tuple[str, Any]]]:
        listed = [
            (
                f"{'✗✓'[row['correct']]} step {row['step']}, {row['source']} · {_line(row['question'], 40)} → "
                + _line(row["response"], 90),
                row["index"],
            )
            for row in self._records(self.table.iloc[self._page(self.chosen["page"])])
        ]
        menus = {"step": menu(self.steps), "source": menu(self.sources)}
        return menus | {"row": listed, "page": pages(len(self.matches), PAGE, self.chosen["page"])}

    def html(self) -> str:
        table, view = self.table, self.chosen["view"]
        right = table.correct.to_numpy()[self.matches].sum() / max(1, len(self.matches))
        counts = {"matches": len(self.matches), "total": len(table), "right": right}
        if self.chosen["row"] is None:
            return card("explorer", row=None, **counts)
        shown = table.iloc[[self.chosen["row"]]]
        (row,) = self._records(shown)
        if view == "group":
            shown = table[(table.step == row["step"]) & (table.source == row["source"]) & (table.group == row["group"])]
            shown = shown[shown.problem == row["problem"]]  # Format 1 put all of SFT's examples in one group.
            shown = shown.sort_values("advantage", ascending=False, kind="stable")
        elif view == "steps":
            shown = _across_steps(table[(table.problem == row["problem"]) & (table.set == row["set"])], row)
        kept = np.unique(np.linspace(0, len(shown) - 1, min(len(shown), MAX_TILES)).round().astype(int))
        if (chosen := shown.index.get_loc(row["index"])) not in kept:
            kept[np.abs(kept - chosen).argmin()] = chosen
        rows, reach = self._tiles(shown.iloc[kept]), shown.advantage.abs().max()
        return card("explorer", row=row, rows=rows, view=view, reach=reach, left_out=len(shown) - len(rows), **counts)

    def _records(self, rows: pd.DataFrame) -> list[dict[str, Any]]:
        """These rows of the table, each with its text and the rest of its record."""
        records = self.index.records(rows.index.tolist())
        return [row | record for row, record in zip(rows.reset_index().to_dict("records"), records, strict=True)]

    def _tiles(self, rows: pd.DataFrame) -> list[dict[str, Any]]:
        return [
            row | {"hits": own_hits(self.index.markers, row["response"], Problem("", row["question"], ""))}
            for row in self._records(rows)
        ]


def _across_steps(rows: pd.DataFrame, chosen: dict[str, Any]) -> pd.DataFrame:
    """A row for each step in the chosen response's mode, and for each greedy response, which are made most often."""
    first_chosen = rows.iloc[np.argsort(rows.index != chosen["index"], kind="stable")]
    in_modes = first_chosen[first_chosen["mode"].isin([chosen["mode"], "greedy"])]
    by_time = in_modes.groupby(["step", "mode"], observed=True).correct
    counted = rows.assign(right=by_time.transform("sum"), count=by_time.transform("size"))
    return counted.loc[sorted(by_time.head(1).index)].astype({"right": int, "count": int})


def _line(text: str, width: int) -> str:
    text = " ".join(REFERENCE.sub(" ", text[: 4 * width]).split())
    return text if len(text) <= width else text[: width - 1] + "…"
