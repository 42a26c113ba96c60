"""What the report of an agent's run or study has in place of the sections on answers and reflection."""

from collections.abc import Mapping, Sequence
from typing import Any

from zerorl.analysis.arms import Arm
from zerorl.analysis.conduct import FAULTS, conduct
from zerorl.analysis.plots import curves
from zerorl.analysis.summary import Summary, score
from zerorl.records import Episode, groups
from zerorl.report.exhibits import Cell, Chart, Share, Table

MAX_SHOWN = 6


def of_run(summary: Summary) -> dict[str, Any]:
    spec, rows = summary.spec, []
    for name in summary.sizes:
        players = {"Random admissible": summary.before(name, "random"), "Untrained": summary.before(name)}
        if 0 < spec.sft_steps < spec.last_step:
            players["Cold start"] = summary.episodes(spec.sft_steps, name, "greedy")
        for label, episodes in (players | {"Trained": summary.after(name)}).items():
            if episodes:
                rows.append({"Set": name, "Player": label, "Success": Share(score(episodes)), **_conduct(episodes)})
    arm = Arm("Trained" if spec.last_step else "Untrained", {spec.seed: summary})
    faults = curves(summary.rows, {f"train/{fault}": fault for fault in FAULTS}, True)
    charts = [Chart("Faults", "Shares of the training turns.", faults), *_tags({"Tags": arm})]
    return {"table": Table("conduct", rows), "charts": charts * bool(spec.grpo_steps), "shown": _transcripts([arm])}


def of_study(arms: Sequence[Arm], sets: Sequence[str]) -> dict[str, Any]:
    rows = []
    for name in sets:
        having = [arm for arm in arms if name in arm.first.sizes]
        players = {"random admissible": [e for run in having[0].runs.values() for e in run.before(name, "random")]}
        players |= {arm.name: [e for run in arm.runs.values() for e in run.final(name)] for arm in having}
        for label, episodes in players.items():
            if episodes:
                rows.append({"Set": name, "Arm": label, "Success": Share(score(episodes).value), **_conduct(episodes)})
    charts = _tags({f"Tags of {arm.name}": arm for arm in arms[:MAX_SHOWN]})
    return {"table": Table("conduct", rows), "charts": charts, "shown": _transcripts(arms[:MAX_SHOWN])}


def _conduct(episodes: Sequence[Episode]) -> dict[str, Cell]:
    figures = conduct(episodes)
    row: dict[str, Cell] = {"Turns": figures["turns"], **{fault.title(): Share(figures[fault]) for fault in FAULTS}}
    failed = sum(episode.verdict.outcome == "error" for episode in episodes)
    return row | ({"Failed environments": failed} if failed else {})


def _tags(arms: Mapping[str, Arm]) -> list[Chart]:
    charts = []
    for title, arm in arms.items():
        if arm.first.spec.agent.format == "meta" and len(steps := arm.series("train/turns").index):
            tags = ("planning", "explore", "reflection", "monitor")
            shares = {tag: arm.series(f"train/tag/{tag}").reindex(steps).fillna(0).mean(axis=1) for tag in tags}
            rows = [{"step": step} | {tag: shares[tag][step] for tag in tags} for step in steps]
            charts.append(Chart(title, "Shares of the training turns.", curves(rows, {t: t for t in tags}, True)))
    return charts


def _transcripts(arms: Sequence[Arm]) -> list[tuple[str, list[Episode]]]:
    """For each arm's first seed, a win and a loss: from the last group that had both, or else from its evaluation."""
    shown = []
    for arm in arms:
        run = arm.first
        steps = range(run.rows[-1]["step"], run.spec.sft_steps, -1) if run.rows else ()
        found = (
            (f"one game at training step {step}", group)
            for step in steps
            for group in groups(run.episodes(step, "train", "training"))
            if len(_one_of_each(group)) == 2
        )
        where, episodes = next(found, (f"greedy on {run.lead}", run.final(run.lead) if run.rows else []))
        if pair := _one_of_each(episodes):
            shown.append((f"{arm.name}, {where}", pair))
    return shown


def _one_of_each(episodes: Sequence[Episode]) -> list[Episode]:
    firsts = {episode.verdict.correct: episode for episode in reversed(episodes) if episode.moves}
    return [firsts[won] for won in (True, False) if won in firsts]
