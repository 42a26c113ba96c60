"""The problems that training fixed and broke."""

from typing import Any

import ipywidgets as ui

from zerorl.analysis.arms import problem_key
from zerorl.analysis.markers import choose_markers
from zerorl.analysis.reflection import own_hits
from zerorl.analysis.summary import Summary, gain, points
from zerorl.errors import ZerorlError
from zerorl.experiment.results import RunLike, path_of
from zerorl.records import Episode
from zerorl.report.cards import card
from zerorl.report.examples import Reply
from zerorl.store.run_folder import RunFolder
from zerorl.widgets.view import View, check, pages

PAGE = 5
KINDS = {"fixed": (False, True), "broken": (True, False), "still wrong": (False, False), "still right": (True, True)}
USUAL = "fixed and broken"


def diff(run: RunLike, other: RunLike | None = None, *, set: str | None = None, show: str = USUAL) -> View:
    """Greedy responses before and after training, side by side. With `other`, the end of `run` against its end.

    `show` is fixed, broken, still wrong or still right.
    """
    second = None if other is None else Summary(RunFolder(path_of(other)))
    return Changes(Summary(RunFolder(path_of(run))), second, set, show)


class Changes(View):
    def __init__(self, run: Summary, other: Summary | None, set_name: str | None, show: str) -> None:
        self.run, self.other = run, other
        self.sets = [name for name in run.sizes if run.is_graded(name) and (other or run).is_graded(name)]
        if not self.sets:
            raise ZerorlError("There is no evaluation set with gold answers to compare the responses on.")
        check("set", set_name, self.sets)
        check("kind of change", show, [USUAL, *KINDS])
        super().__init__(set=set_name or self.sets[0], show=show, page=0)
        if not self.pairs():
            cause = "The two runs have no problem in common" if other else "The run has no evaluation after step 0"
            raise ZerorlError(f"{cause}, so there is nothing to compare.")

    def pairs(self) -> list[tuple[Episode, Episode]]:
        run, name = self.run, self.chosen["set"]
        before, after = (run.final(name), self.other.final(name)) if self.other else (run.before(name), run.after(name))
        earlier = {problem_key(episode.problem): episode for episode in before}
        return [(earlier[key], episode) for episode in after if (key := problem_key(episode.problem)) in earlier]

    def by_kind(self) -> dict[str, list[tuple[Episode, Episode]]]:
        pairs = self.pairs()
        return {
            kind: [(old, new) for old, new in pairs if (old.verdict.correct, new.verdict.correct) == verdicts]
            for kind, verdicts in KINDS.items()
        }

    def shown(self) -> dict[str, list[tuple[Episode, Episode]]]:
        return {kind: pairs for kind, pairs in self.by_kind().items() if kind in self.chosen["show"].split(" and ")}

    def choose(self, **changes: Any) -> None:
        super().choose(**{"page": 0} | changes)

    def rows(self) -> list[list[Any]]:
        return [
            [
                self.control(ui.Dropdown, "set", "Set", "14rem", options=self.sets),
                self.control(ui.Dropdown, "show", "Show", "14rem", options=[USUAL, *KINDS]),
                self.control(ui.Dropdown, "page", "Page", "9rem"),
            ]
        ]

    def options(self) -> dict[str, list[tuple[str, Any]]]:
        return {"page": pages(max(map(len, self.shown().values())), PAGE, self.chosen["page"])}

    def html(self) -> str:
        run, first, pairs = self.run, self.chosen["page"] * PAGE, self.pairs()
        markers, labels = choose_markers(run.spec.reflection.markers), [run.start_label, "Trained"]
        if self.other:
            labels = ["/".join(each.folder.path.parts[-2:]) for each in (run, self.other)]

        def replies(pair: tuple[Episode, Episode]) -> list[Reply]:
            sides = zip(labels, pair, strict=True)
            return [Reply(label, e, own_hits(markers, e.response, e.problem)) for label, e in sides]

        return card(
            "changes",
            set_name=self.chosen["set"],
            counts={kind: len(found) for kind, found in self.by_kind().items()},
            change=points(gain(*zip(*pairs, strict=True))) if pairs else "",
            examples={kind: list(map(replies, found[first : first + PAGE])) for kind, found in self.shown().items()},
        )
