"""The critics' verdicts against the exact values, and how much of the writers' work could be read."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import pandas as pd

from zerorl.extend.reporting import Addition, Chart, Outcome, Share, Summary, Table, bands, section
from zerorl.extend.system import read_lines
from zerorl.methods.nlrl import EXACT
from zerorl.methods.nlrl.boards import GAMES

SERIES = {
    "critic/best_move": ("Agreement on the best move", "How often the move that it rates highest is a best one."),
    "critic/error": ("Error of the verdicts", "The mean distance from the exact chance of winning."),
}
SHARES = {
    "Assessments with a verdict": ("readable", "assessments"),
    "Within 10 points of the evidence": ("faithful", "assessments"),
    "Choices that name a candidate": ("chosen", "choices"),
    "With the highest verdict": ("highest", "choices"),
}


def of_run(run: Summary) -> Addition | None:
    return critics({run.phrases["algorithm"]: [run]})


def of_study(outcome: Outcome) -> Addition | None:
    return critics({arm.name: list(arm.runs.values()) for arm in outcome.arms.values()})


def caveat(outcome: Outcome) -> str:
    """Which writers are a control, and which state chances that their evidence does not bear out."""
    arms = {f"“{a.name}”": list(a.runs.values()) for a in outcome.arms.values() if "nlrl/moves" in a.first.rows[-1]}
    controls = [name for name, runs in arms.items() if runs[0].spec.nlrl.writer == EXACT]
    said = [f"A program is the writer in {' and '.join(controls)}: a control of the loop."] if controls else []
    for name, runs in arms.items():
        if (share := _share(runs, "faithful", "assessments")) < 0.5:
            said.append(f"The writer in {name} fails: {share:.0%} of its texts are within 10 points of the evidence.")
    return " ".join(said)


def critics(arms: Mapping[str, Sequence[Summary]]) -> Addition | None:
    places = {name: place for place, name in enumerate(arms)}
    played = ", ".join(f"{name} {fmean(map(_moves, runs)):,.0f}" for name, runs in arms.items())
    if not (arms := {name: runs for name, runs in arms.items() if "nlrl/moves" in runs[0].rows[-1]}):
        return None
    logs = {name: [pd.DataFrame(run.rows).set_index("step") for run in runs] for name, runs in arms.items()}
    charts, rows, samples = [], list[dict[str, Any]](), []
    for key, (title, caption) in SERIES.items():
        series = {name: pd.DataFrame([log[key] for log in own if key in log]).T for name, own in logs.items()}
        charts.append(Chart(title, caption, bands(series, places, fraction=True, xlabel="iteration")))
    for name, (first, *_) in arms.items():
        last = pd.DataFrame([log.iloc[-1] for log in logs[name]])
        row = {"Arm": name, "Writer": "exact (a control)" if (writer := first.spec.nlrl.writer) == EXACT else writer}
        row |= {title: Share(_share(arms[name], *counts)) for title, counts in SHARES.items()}
        row |= {title: Share(last[key].mean()) for key, (title, _) in SERIES.items() if key in last}
        rows.append(row)
        folder = first.folder.by_step("assessments", first.rows[-1]["step"])
        for who, file in (("writer", "targets.jsonl"), ("critic", "critic.jsonl")):
            for found in list(read_lines(folder / file, "text"))[:1]:
                samples.append(
                    (f"{name}: the {who}'s first text in the last iteration", f"{found['question']} {found['text']}")
                )
    game = GAMES[first.spec.nlrl.game]
    most = fmean(map(game.value, game.starts))
    note = (
        f"In {first.spec.nlrl.game}, the exact values are those of the best play, which wins {most:.1%} of games. "
        "A critic learns the values of its own policy, so its error can vanish only as the policy improves. "
        f"Moves played in a run's training: {played}."
    )
    return section("The critic against the exact values", note, [Table("critics", rows)], charts, samples)


def _share(runs: Sequence[Summary], *counts: str) -> float:
    part, whole = (sum(row.get(f"nlrl/{count}", 0) for run in runs for row in run.rows) for count in counts)
    return part / max(1, whole)


def _moves(run: Summary) -> int:
    """NLRL also counts the moves that it tries again, of which it stores no episodes."""
    games = partial(run.folder.episodes, set_name="train", mode="training")
    return sum(row.get("nlrl/moves") or sum(len(game.turns) for game in games(row["step"])) for row in run.rows)
