"""The tables of a study's report."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from zerorl.analysis.answer import Check
from zerorl.analysis.arms import Arm, Score, paired
from zerorl.analysis.claims import OWN_START
from zerorl.analysis.crossed import mean_change, mean_score
from zerorl.analysis.intervals import Estimate
from zerorl.analysis.measures import MEASURES
from zerorl.analysis.metrics import custom_metrics
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.samples import majority_vote, pass_at
from zerorl.analysis.summary import quoted
from zerorl.records import Episode
from zerorl.report import fairness
from zerorl.report.exhibits import Cell, Share, Table

RELATIONS = {"higher": "higher than", "lower": "lower than", "same": "the same as"}
RELATIONS |= {"not-lower": "no lower than", "not-higher": "no higher than"}


def tables(outcome: Outcome) -> dict[str, Table]:
    makers = {"accuracy": _accuracy, "differences": _differences, "gains": _gains, "levels": _levels}
    makers |= {"decoding": _decoding, "seeds": _seeds, "cost": fairness.cost_rows, "plug-ins": _plugins}
    makers |= {"answer": _answer, "answer-seeds": _answer_seeds, "changes": _changes}
    makers |= {"equal-cost": fairness.equal_cost_rows, "tuning": fairness.tuning_rows, "edits": fairness.edit_rows}
    graded = any(arm.first.has_gold for arm in outcome.arms.values())
    shown = makers if graded else ("cost", "plug-ins", "answer", "answer-seeds", "equal-cost", "tuning", "edits")
    return {name: Table(name, make(outcome) if name in shown else []) for name, make in makers.items()}


def claim_table(checks: Sequence[Check]) -> Table:
    """Each of the claim's predictions, with the interval that decides it."""
    rows = []
    for expected, measure, found, word in checks:
        against = f"at {OWN_START}" if expected.against == OWN_START else quoted(str(expected.against))
        row: dict[str, Cell] = {"Prediction": f"{quoted(expected.arm)} is {RELATIONS[expected.direction]} {against}"}
        row["In"] = measure.label + (f", on {expected.set}" if measure.is_by_set else "")
        if found:
            share = partial(Share, is_plain=not measure.is_share)
            row |= {"First": share(found.levels[0]), "Second": share(found.levels[1])}
            row["Difference"] = share(found.judgement.corrected or found.judgement.change.value, signed=True)
            row["Margin"] = share(found.margin, signed=True) if found.margin else None
        rows.append(row | {"Verdict": word})
    return Table("claim", rows)


def pass_score(k: int, group: Sequence[Episode]) -> float:
    return pass_at(k, [episode.verdict for episode in group])


def _accuracy(outcome: Outcome) -> list[dict[str, Cell]]:
    rows = []
    for arm in outcome.arms.values():
        row: dict[str, Cell] = {"Arm": arm.name, "Seeds": len(arm.runs)}
        for name in sorted(outcome.sets, key=lambda name: outcome.distribution(name) != "in distribution"):
            scores = arm.scores(name).to_numpy(float)
            title = f"{name} ({label})" if (label := outcome.distribution(name)) else name
            row[title] = Share(mean_score(scores)) if scores.size else None
        rows.append(row)
    return rows


def _differences(outcome: Outcome) -> list[dict[str, Cell]]:
    return [
        {
            "Set": c.set,
            "Comparison": c.label,
            "Problems": c.differences.shape[1],
            "Difference": Share(c.judgement.change, signed=True),
            "Corrected": Share(c.judgement.corrected, signed=True) if c.judgement.corrected else None,
            "Could have seen": Share(min(1.0, c.judgement.detectable), True) if c.judgement.detectable else None,
            "Verdict": c.verdict,
            **({"Cost": "equalised" if c.is_matched else "as planned"} if outcome.matched else {}),
            "Reading": c.reading(MEASURES["accuracy"]),
        }
        for c in outcome.comparisons
    ]


def _answer(outcome: Outcome) -> list[dict[str, Cell]]:
    """The comparisons of the study's own measure, where that is not accuracy."""
    measure = outcome.measure
    most = 1.0 if measure.is_share else math.inf

    def cell(value: float | Estimate | None, signed: bool = False) -> Cell:
        return None if value is None else Share(value, signed, is_plain=not measure.is_share)

    return [
        {
            **({"Set": c.set} if measure.is_by_set else {}),
            "Comparison": c.label,
            "First arm's mean": cell(c.levels[0]),
            "Second arm's mean": cell(c.levels[1]),
            "Difference": cell(c.judgement.change, signed=True),
            "Corrected": cell(c.judgement.corrected, signed=True),
            "Could have seen": cell(c.judgement.detectable and min(most, c.judgement.detectable), signed=True),
            "Verdict": {"better": "higher", "worse": "lower"}.get(c.verdict, c.verdict),
            **({"Cost": "equalised" if c.is_matched else "as planned"} if outcome.matched else {}),
            "Reading": c.reading(measure),
        }
        for c in ([] if outcome.is_about_accuracy else outcome.answers)
    ]


def _answer_seeds(outcome: Outcome) -> list[dict[str, Cell]]:
    """The study's own measure in each run, on the first set."""
    measure, rows = outcome.measure, []
    for arm in () if outcome.is_about_accuracy else outcome.arms.values():
        means = outcome.scores(measure, arm, outcome.sets[0], False).mean(axis=1).dropna()
        row: dict[str, Cell] = {"Arm": arm.name}
        rows.append(row | {f"Seed {seed}": Share(mean, is_plain=not measure.is_share) for seed, mean in means.items()})
    return rows


def _changes(outcome: Outcome) -> list[dict[str, Cell]]:
    """Each arm that trains against its own step 0."""
    rows = []
    for name in outcome.sets:
        for arm in (arm for arm in outcome.arms.values() if arm.first.spec.last_step and arm.first.is_graded(name)):
            before, after = arm.scores(name, at_start=True), arm.scores(name)
            changes = paired(after, before)
            row: dict[str, Cell] = {"Set": name, "Arm": arm.name}
            row |= {"Before": Share(before.to_numpy(float).mean()), "After": Share(after.to_numpy(float).mean())}
            row |= {"Change": Share(mean_change(changes), signed=True), "Forgotten": Share((changes < 0).mean())}
            if not (kl := arm.series(f"eval/{name}/kl")).empty:
                row["KL"] = float(kl.iloc[-1].mean())
            rows.append(row)
    return rows


def _gains(outcome: Outcome) -> list[dict[str, Cell]]:
    rows: list[dict[str, Cell]] = []
    for c in (c for c in outcome.comparisons if c.against.name == outcome.info["baseline"]):
        split, signs = c.split(), {"Format fixed": 1, "Newly solved": 1, "Lost": -1}
        parts = {kind: Share(sign * split.get(kind, 0.0), signed=True) for kind, sign in signs.items()}
        rows.append({"Set": c.set, "Arm": c.arm.name, **parts, "Net": Share(c.judgement.change.value, signed=True)})
    return rows


def _levels(outcome: Outcome) -> list[dict[str, Cell]]:
    rows: list[dict[str, Cell]] = []
    for arm in outcome.arms.values():
        episodes = [e for run in arm.runs.values() for e in run.final(outcome.sets[0])]
        levels = sorted({e.problem.level for e in episodes if e.problem.level is not None})
        if 1 < len(levels) <= 12:
            means = {level: fmean(e.verdict.correct for e in episodes if e.problem.level == level) for level in levels}
            rows.append({"Arm": arm.name, **{f"Level {level}": Share(mean) for level, mean in means.items()}})
    return rows


def _decoding(outcome: Outcome) -> list[dict[str, Cell]]:
    rows = []
    for name in outcome.sets:
        for arm in (arm for arm in outcome.arms.values() if name in arm.first.sizes):
            row: dict[str, Cell] = {"Set": name, "Arm": arm.name}
            row["Greedy, strict"] = _mean(arm, name, "greedy", lambda group: group[0].verdict.strict)
            if n := arm.first.spec.eval.samples:
                row |= {f"pass@{k}": _mean(arm, name, "sampled", partial(pass_score, k)) for k in (1, n)}
            if n > 2:
                row[f"Vote of {n}"] = _mean(
                    arm, name, "sampled", lambda g: majority_vote([e.verdict for e in g], g[0].problem.question)
                )
            rows.append(row)
    return rows


def _mean(arm: Arm, name: str, mode: str, score: Score) -> Share | None:
    scores = arm.scores(name, mode, score).to_numpy(float)
    return Share(mean_score(scores)) if scores.size else None


def _seeds(outcome: Outcome) -> list[dict[str, Cell]]:
    return [
        {"Set": name, "Arm": arm.name, **{f"Seed {seed}": Share(mean) for seed, mean in scores.mean(axis=1).items()}}
        for name in outcome.sets
        for arm in outcome.arms.values()
        if not (scores := arm.scores(name)).empty
    ]


def _plugins(outcome: Outcome) -> list[dict[str, Cell]]:
    """The last value of each metric that a plug-in logged, and of each custom reward, over the seeds."""
    rows: list[dict[str, Cell]] = []
    for arm in outcome.arms.values():
        for title, keys in custom_metrics(arm.first.rows, arm.first.primary_set).items():
            for key, where in keys.items():
                last = arm.series(key).ffill().iloc[-1]
                figures = {
                    "Mean": float(last.mean()),
                    "Lowest seed": float(last.min()),
                    "Highest seed": float(last.max()),
                }
                rows.append({"Metric": title, "Measured on": where, "Arm": arm.name, **figures})
    return sorted(rows, key=lambda row: (str(row["Metric"]), str(row["Measured on"])))
