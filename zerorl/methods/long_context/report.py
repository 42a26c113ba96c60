"""Accuracy by the length of the text and the depth of the needle."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd

from zerorl.extend.reporting import Addition, Chart, Outcome, Share, Summary, Table, chart, mean_score, section

KINDS = ("passkey/", "needles/")
NOTE = "Greedy responses of the final model. A needle at depth 0% opens the text, and one at 100% ends it."


def of_run(run: Summary) -> Addition | None:
    return heat_maps({run.model: [run]})


def of_study(outcome: Outcome) -> Addition | None:
    return heat_maps({arm.name: list(arm.runs.values()) for arm in outcome.arms.values()})


def caveat(outcome: Outcome) -> str:
    arms = outcome.arms.values()
    if len({arm.first.spec.context.sparse for arm in arms}) < 2:
        return ""
    times = [f"{arm.first.rows[0].get('time/eval', 0) / 60:.1f} with “{arm.name}”" for arm in arms]
    return f"Minutes for the first evaluation: {', '.join(times)}."


def heat_maps(models: Mapping[str, Sequence[Summary]]) -> Addition | None:
    charts, rows = [], list[dict[str, Any]]()
    for label, runs in models.items():
        for name in runs[0].sizes:
            episodes = [(run.spec.seed, e) for run in runs for e in run.final(name) if e.problem.id.startswith(KINDS)]
            if not episodes:
                continue
            found = pd.DataFrame(
                e.problem.extra
                | {"seed": seed, "id": e.problem.id, "right": e.verdict.correct, "tokens": len(e.turns[0].prompt_ids)}
                for seed, e in episodes
            )
            charts.append(Chart(f"{label}, {name}", "Right answers out of those asked.", _heat_map(found)))
            for length, own in found.groupby("length"):
                score = Share(mean_score(own.pivot_table("right", "seed", "id").to_numpy(float)))
                sizes = {"Length": length, "Prompt tokens": round(own.tokens.mean()), "Problems": own.id.nunique()}
                rows.append({"Model": label, "Set": name, **sizes, "Right": score})
    return section("Finding the needle", NOTE, [Table("needles", rows)], charts) if rows else None


def _heat_map(found: pd.DataFrame) -> Any:
    right, asked = (found.pivot_table("right", "depth", "length", how) for how in ("sum", "count"))
    with chart("length in tokens", (4.6, 2.4)) as (figure, axes):
        axes.imshow(right / asked, cmap="Blues", vmin=0, vmax=1.8, aspect="auto")
        axes.set_xticks(range(right.shape[1]), [f"{length:,}" for length in right.columns])
        axes.set_yticks(range(right.shape[0]), [f"{depth:.0%}" for depth in right.index])
        axes.set_ylabel("depth")
        axes.grid(False)
        for row, column in product(*map(range, right.shape)):
            if asked.iat[row, column] > 0:
                count = f"{right.iat[row, column]:.0f}/{asked.iat[row, column]:.0f}"
                axes.text(column, row, count, ha="center", va="center")
    return figure
