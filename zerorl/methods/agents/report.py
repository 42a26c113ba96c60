"""What the report of an agent's run or study has in place of the sections on answers and reflection."""

from collections.abc import Mapping, Sequence
from itertools import product

import pandas as pd

from zerorl.extend import Episode, groups
from zerorl.extend.reporting import (
    Addition,
    Arm,
    Cell,
    Chart,
    Outcome,
    Share,
    Summary,
    Table,
    bands,
    curves,
    gain,
    mean_change,
    paired,
    score,
)
from zerorl.methods.agents.conduct import FAULTS, conduct

MAX_SHOWN = 6


def of_run(summary: Summary) -> Addition:
    spec, rows, kinds = summary.spec, [], []
    for name in summary.sizes:
        players = {"Random admissible": summary.before(name, "random"), summary.start_label: summary.before(name)}
        players[f"{summary.start_label}, few-shot"] = summary.before(name, "few_shot")
        if 0 < spec.sft_steps < spec.last_step:
            players["Cold start"] = summary.episodes(spec.sft_steps, name, "greedy")
        players = {label: found for label, found in (players | {"Trained": summary.after(name)}).items() if found}
        for label, episodes in players.items():
            rows.append({"Set": name, "Player": label, "Success": Share(score(episodes)), **_conduct(episodes)})
        kinds += _by_kind(name, players, *[label for label in ("Cold start", "Trained") if label in players])
    arm = Arm("Trained" if spec.last_step else summary.start_label, {spec.seed: summary})
    tagged = _is_tagged(summary)
    faults = curves(summary.rows, {f"train/{fault}": fault for fault in FAULTS}, True)
    charts = [Chart("Faults", "Shares of the training turns.", faults), *_tags({"Tags": arm})]
    context = {"table": Table("conduct", rows), "shown": _transcripts([arm]), "tagged": tagged}
    context |= {"kinds": Table("kinds", kinds)}
    return Addition("agent_run.html", {"agent": context}, training_charts=charts if tagged and spec.grpo_steps else [])


def of_study(outcome: Outcome) -> Addition | None:
    arms, rows, kinds = list(outcome.arms.values()), [], []
    if not all(arm.first.spec.agent.env for arm in arms):
        return None
    mode = "sampled" if outcome.info.get("metric") in ("pass@1", "pass@k") else "greedy"
    for name in outcome.sets:
        having = [arm for arm in arms if name in arm.first.sizes]
        players = {"random admissible": [e for run in having[0].runs.values() for e in run.before(name, "random")]}
        players |= {arm.name: [e for run in arm.runs.values() for e in run.final(name, mode)] for arm in having}
        for label, episodes in players.items():
            if episodes:
                rows.append({"Set": name, "Arm": label, "Success": Share(score(episodes).value), **_conduct(episodes)})
        kinds += _by_kind(name, {label: episodes for label, episodes in players.items() if episodes})
    table, charts, tagged = Table("conduct", rows), [], any(_is_tagged(arm.first) for arm in arms)
    for fault in ("inadmissible", "repeated") if tagged and any(arm.first.spec.grpo_steps for arm in arms) else ():
        figure = bands({arm.name: arm.series(f"train/{fault}") for arm in arms}, outcome.places, fraction=True)
        charts.append(Chart(f"{fault.title()} actions", "The share of the turns in the RL samples.", figure))
    charts += _tags({f"Tags of {arm.name}": arm for arm in arms[:MAX_SHOWN] if _is_tagged(arm.first)})
    context = {"table": table, "charts": charts, "shown": _transcripts(arms[:MAX_SHOWN]), "tagged": tagged}
    more = {"kinds": Table("kinds", kinds), "faults": Table("faults", _fault_changes(outcome, mode) if tagged else [])}
    tables = [table, *filter(None, more.values())]
    return Addition("agent_study.html", {"agent": context | more | {"mode": mode}}, tables=tables, charts=charts)


def _fault_changes(outcome: Outcome, mode: str) -> list[dict[str, Cell]]:
    """How each arm's share of faulty turns in a task differs from the baseline's, paired by seed and task."""

    def shares(arm: Arm, name: str, fault: str) -> pd.DataFrame:
        return arm.scores(name, mode, lambda group: conduct(group)[fault])

    rows, baseline = [], outcome.arms.get(outcome.info["baseline"])
    for name, arm in product(outcome.sets, outcome.arms.values()):
        if baseline and arm is not baseline:
            changes = {fault: paired(shares(arm, name, fault), shares(baseline, name, fault)) for fault in FAULTS}
            row: dict[str, Cell] = {"Set": name, "Arm": arm.name}
            if all(change.size > 1 for change in changes.values()):
                rows.append(row | {f.title(): Share(mean_change(found), signed=True) for f, found in changes.items()})
    return rows


def _by_kind(name: str, players: Mapping[str, Sequence[Episode]], *compared: str) -> list[dict[str, Cell]]:
    """Each player's success at each kind of task. Two players that are `compared` also get their paired difference."""
    rows = []
    kinds = sorted({episode.problem.subject or "" for episodes in players.values() for episode in episodes})
    for kind in kinds if len(kinds) > 1 else ():
        own = {label: [e for e in found if (e.problem.subject or "") == kind] for label, found in players.items()}
        size = len({episode.problem.id for episodes in own.values() for episode in episodes})
        row: dict[str, Cell] = {"Set": name, "Kind": kind, "Tasks": size}
        row |= {label: Share(score(episodes).value) for label, episodes in own.items() if episodes}
        if len(compared) == 2:
            row["Gain by RL"] = Share(gain(*(own[label] for label in compared)), signed=True)
        rows.append(row)
    return rows


def _is_tagged(run: Summary) -> bool:
    """Whether the run played a game, as opposed to replying in free text."""
    return not any(move.tag == "" for episode in run.before(run.primary_set) for move in episode.moves)


def _conduct(episodes: Sequence[Episode]) -> dict[str, Cell]:
    figures = conduct(episodes)
    faults = () if any(move.tag == "" for episode in episodes for move in episode.moves) else FAULTS
    row: dict[str, Cell] = {"Turns": figures["turns"], **{fault.title(): Share(figures[fault]) for fault in faults}}
    if rewards := [turn.env_reward for episode in episodes for turn in episode.turns if turn.env_reward is not None]:
        row = {"Mean reward": Share(sum(rewards) / len(episodes), is_plain=True)} | row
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
            (f"one group at training step {step}", group)
            for step in steps
            for group in groups(run.episodes(step, "train", "training"))
            if len(_one_of_each(group)) == 2
        )
        where, episodes = next(found, (f"greedy on {run.primary_set}", run.final(run.primary_set) if run.rows else []))
        if pair := _one_of_each(episodes):
            shown.append((f"{arm.name}, {where}", pair))
    return shown


def _one_of_each(episodes: Sequence[Episode]) -> list[Episode]:
    firsts = {episode.verdict.correct: episode for episode in reversed(episodes) if episode.moves}
    return [firsts[won] for won in (True, False) if won in firsts]


def caveat(outcome: Outcome) -> str:
    said = (arm.first.phrases.get("about the environment") for arm in outcome.arms.values())
    return " ".join(dict.fromkeys(filter(None, said)))
