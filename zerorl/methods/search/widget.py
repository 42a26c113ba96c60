"""Accuracy against tokens, and the tree of any one search."""

from typing import Any

import ipywidgets as ui

from zerorl.extend import ZerorlError
from zerorl.extend.reporting import RunLike, Summary, View, card, check, path_of
from zerorl.extend.running import RunFolder
from zerorl.methods.search.analysis import NAMES
from zerorl.methods.search.files import read_searches
from zerorl.methods.search.report import models_of_run, picture, section


def searches(
    run: RunLike,
    problem: int | None = None,
    *,
    strategy: str | None = None,
    budget: int | None = None,
    step: int | None = None,
) -> View:
    """What search gave a run. With the number of a `problem`, counted from 0, the tree of one search of it."""
    return Searches(Summary(RunFolder(path_of(run))), problem=problem, strategy=strategy, budget=budget, step=step)


class Searches(View):
    def __init__(self, summary: Summary, **chosen: Any) -> None:
        self.models = {model.step: model for model in models_of_run(summary) if not model.searches.empty}
        if not self.models:
            raise ZerorlError(f"{summary.folder.path} has no searches. Run it with search.strategies set.")
        search, questions = summary.spec.search, [e.problem.question for e in summary.before(summary.primary_set)]
        self.menus: dict[str, list[tuple[str, Any]]] = {
            "problem": [("all", None), *((f"{n}. {question[:60]}", n) for n, question in enumerate(questions))],
            "strategy": [(NAMES[name], name) for name in search.strategies],
            "budget": [(f"{n:,}", n) for n in sorted(search.budgets, reverse=True)],
            "step": [(str(step), step) for step in reversed(self.models)],
        }
        for key, options in self.menus.items():
            check(key, chosen[key], [value for _, value in options])
        super().__init__(**{key: self.menus[key][0][1] if value is None else value for key, value in chosen.items()})
        self.stored = {
            (row["group"], row["strategy"], row["budget"], step): row
            for step in self.models
            for row in read_searches(summary.folder, step)
            if row["verifier"] != "random"
        }

    def rows(self) -> list[list[Any]]:
        widths = {"problem": "24rem", "strategy": "12rem", "budget": "9rem", "step": "7rem"}
        return [[self.control(ui.Dropdown, k, k.title(), width, options=self.menus[k]) for k, width in widths.items()]]

    def html(self) -> str:
        if self.chosen["problem"] is None:
            return card("search", search=section(list(self.models.values())), shown=None)
        row = self.stored[tuple(self.chosen[key] for key in self.menus)]
        return card("search", shown=picture(self.models[self.chosen["step"]], row))
