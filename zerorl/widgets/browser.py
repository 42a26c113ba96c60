"""The problem browser."""

from functools import cache
from typing import Any

import ipywidgets as ui

from zerorl.experiment.selection import load_problems
from zerorl.grading.gold import answer_type
from zerorl.problems.funnel import Problems
from zerorl.records import Problem
from zerorl.report.cards import card
from zerorl.widgets.view import View, check, menu, pages

PAGE = 4
TYPES = ("integer", "number", "expression", "list", "choice", "text")


def browse(problems: Any, *, level: int | None = None, subject: str | None = None, text: str = "") -> View:
    """Page through problems, kept or dropped. `problems` is what `load_problems` gives, or anything that it takes."""
    return Browser(problems if isinstance(problems, Problems) else load_problems(problems), level, subject, text)


class Browser(View):
    def __init__(self, problems: Problems, level: int | None, subject: str | None, text: str) -> None:
        super().__init__(rows="kept", level=level, subject=subject, type=None, text=text, page=0)
        self.groups: dict[str, list[tuple[Problem, str]]] = {"kept": [(problem, "") for problem in problems]}
        self.groups |= {f"dropped: {stage.name}": list(stage.rows) for stage in problems.stages if stage.rows}
        every = [problem for rows in self.groups.values() for problem, _ in rows]
        self.levels = sorted({problem.level for problem in every if problem.level is not None})
        self.subjects = sorted({problem.subject for problem in every if problem.subject})
        self.type_of = cache(answer_type)
        check("level", level, self.levels)
        check("subject", subject, self.subjects)

    def choose(self, **changes: Any) -> None:
        super().choose(**{"page": 0} | changes)

    def matches(self) -> list[tuple[Problem, str]]:
        chosen, text = self.chosen, self.chosen["text"].casefold()
        return [
            (p, reason)
            for p, reason in self.groups[chosen["rows"]]
            if chosen["level"] in (None, p.level)
            and chosen["subject"] in (None, p.subject)
            and (not text or text in f"{p.id}\n{p.question}\n{p.answer}".casefold())
            and (not chosen["type"] or chosen["type"] == self.type_of(p.answer[:1000]))
        ]

    def rows(self) -> list[list[Any]]:
        groups = [(f"{name} ({len(rows):,})", name) for name, rows in self.groups.items()]
        return [
            [
                self.control(ui.Dropdown, "rows", "Rows", "14rem", options=groups),
                self.control(ui.Dropdown, "level", "Level", "7rem", options=menu(self.levels)),
                self.control(ui.Dropdown, "subject", "Subject", "13rem", options=menu(self.subjects)),
                self.control(ui.Dropdown, "type", "Answer", "10rem", options=menu(TYPES)),
                self.control(ui.Text, "text", "Text", "14rem", placeholder="then Enter", continuous_update=False),
                self.control(ui.Dropdown, "page", "Page", "9rem"),
            ]
        ]

    def options(self) -> dict[str, list[tuple[str, Any]]]:
        return {"page": pages(len(self.matches()), PAGE, self.chosen["page"])}

    def html(self) -> str:
        found, first = self.matches(), self.chosen["page"] * PAGE
        return card("browser", total=len(found), first=first, rows=found[first : first + PAGE])
