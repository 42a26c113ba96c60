"""The live view. It only reads the run folder, so the run may be in this kernel or in any other process."""

import threading
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Self

import ipywidgets as ui
from IPython.display import display
from matplotlib.ticker import MaxNLocator

from zerorl.analysis.metrics import custom_metrics
from zerorl.analysis.summary import Summary
from zerorl.experiment.results import RunLike, path_of
from zerorl.records import groups
from zerorl.report.cards import card, framed
from zerorl.report.markup import templates
from zerorl.store.episodes import episode_row
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.widgets.view import View

POLL_SECONDS = 1.0
SILENT_SECONDS = 10
SAMPLES = 4


def watch(run: RunLike) -> "Live":
    """Follow a run folder, which need not exist yet. To train under the view, use it in a `with` statement."""
    return Live(RunFolder(path_of(run)))


class Live(View):
    _watching: ClassVar[dict[Path, threading.Event]] = {}

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder, self.done = folder, threading.Event()

    def rows(self) -> list[list[Any]]:
        # A cell that is run again must not leave its earlier thread behind.
        self._watching.pop(self.folder.path.resolve(), threading.Event()).set()
        self._watching[self.folder.path.resolve()] = self.done
        self.heartbeat = ui.HTML()
        threading.Thread(target=self._follow, daemon=True).start()
        return [[self.heartbeat]]

    def _follow(self) -> None:
        seen: object = None
        page = templates().get_template("cards/heartbeat.html")
        for beat in count():
            self.heartbeat.value = page.render(view=id(self), beat=beat, seconds=SILENT_SECONDS)
            if self.done.wait(POLL_SECONDS):
                break
            if "widget" in vars(self) and (now := self._stamp()) != seen:
                seen, finished = now, self.folder.finished()
                self.choose()
                if finished:
                    break
        self.heartbeat.value = ""

    def _stamp(self) -> object:
        files = [self.folder.path / name for name in ("run.json", "metrics.jsonl")]
        return self.folder.busy(), [file.exists() and file.stat().st_mtime_ns for file in files]

    def __enter__(self) -> Self:
        self.shown = display(self, display_id=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        if "heartbeat" in vars(self):
            self.heartbeat.value = ""
        self.choose()
        if self.shown:
            self.shown.update(self)  # what a saved notebook keeps

    def html(self) -> str:
        if not self.folder.exists() or not (summary := Summary(self.folder)).rows:
            doing = "Evaluating the untrained model of" if self.folder.busy() else "Waiting for a run in"
            return framed(f"{doing} {self.folder.path}.")
        rows, spec, primary_set = summary.rows, summary.spec, summary.primary_set
        spec = spec.ending_at(_expected_steps(summary))
        if not primary_set:
            return framed(f"Step {rows[-1]['step']} of {spec.last_step}. {summary.headline()}")
        step = rows[-1]["step"]
        found = groups(summary.episodes(step, "train", "training"))
        group = max(found, key=lambda group: any(e.turns[-1].advantage for e in group), default=[])
        ranked = sorted(map(episode_row, group), key=lambda row: -row["advantage"])
        wanted = {
            "Accuracy": {f"{primary_set}, greedy": f"eval/{primary_set}/greedy", "training": "train/accuracy"},
            "Groups with mixed rewards": {"": "train/mixed_groups"},
            "Response length": {f"{primary_set}, greedy": f"eval/{primary_set}/length", "training": "train/length"},
            "Entropy": {"": "train/entropy"},
        }
        wanted = wanted if spec.grpo_steps else {title: wanted[title] for title in ("Accuracy", "Response length")}
        if not summary.has_gold:
            del wanted["Accuracy"]
        shares = ("Accuracy", "Groups with mixed rewards")
        for title, own in custom_metrics(rows, primary_set).items():
            wanted[f"{title} (plug-in)"] = {where: key for key, where in own.items()}
        charts = []
        for title, keys in wanted.items():
            lines = {label: [(row["step"], row[key]) for row in rows if key in row] for label, key in keys.items()}
            values = [0.0, *(y for points in lines.values() for _, y in points)]
            is_share = title in shares or not any(values)
            ticks = (0, 1) if is_share else MaxNLocator(2).tick_values(min(values), max(values))
            charts.append((title, lines, ticks[0], ticks[-1], title in shares))
        return card(
            "live",
            step=step,
            last=spec.last_step,
            state=self._state(summary),
            found=summary.findings,
            charts=charts,
            samples=ranked if len(ranked) <= SAMPLES else ranked[: SAMPLES // 2] + ranked[-SAMPLES // 2 :],
            reach=max((abs(row["advantage"]) for row in ranked), default=0),
        )

    def _state(self, summary: Summary) -> str:
        status = summary.info["status"]
        if status == "finished":
            return summary.headline()
        if status == "failed":
            return f"failed: {summary.info['error']}"
        if not self.folder.busy():
            return "not running. Run the same cell or command to go on from where it stopped."
        if summary.rows[-1]["step"] < summary.spec.last_step - summary.spec.grpo_steps:
            return "fine-tuning; its steps appear when it ends"
        spec = summary.spec
        if (seconds := seconds_left(summary.rows, spec.sft_steps, _expected_steps(summary), spec.eval.every)) is None:
            return "taking the first step"
        if seconds >= 5400:
            return f"about {seconds / 3600:.1f} hours left"
        return f"about {seconds / 60:.0f} minutes left" if seconds >= 90 else f"about {seconds:.0f} seconds left"


def _expected_steps(summary: Summary) -> int:
    return summary.spec.budget.expected_steps(summary.rows, summary.spec.grpo_steps)


def seconds_left(rows: list[Metrics], sft_steps: int, grpo_steps: int, eval_every: int) -> float | None:
    """At the pace of the last five steps. The final evaluation is taken to be as long as the first."""
    paces = [row["time/step"] for row in rows if "train/mixed_groups" in row][-5:]
    if not paces:
        return None
    left = range(rows[-1]["step"] - sft_steps + 1, grpo_steps + 1)
    evaluations = [row["time/eval"] for row in rows if "time/eval" in row]
    between = sum(step % eval_every == 0 for step in left[:-1])
    return len(left) * fmean(paces) + between * evaluations[-1] + bool(left) * evaluations[0]
