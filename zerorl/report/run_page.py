"""The report of one run."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from zerorl.analysis.arms import Arm
from zerorl.analysis.markers import choose_markers
from zerorl.analysis.measures import MEASURES
from zerorl.analysis.metrics import accuracy, custom_metrics, describe, has_gold
from zerorl.analysis.plots import curves, short_labels
from zerorl.analysis.reflection import own_hits
from zerorl.analysis.summary import CHANGES, Summary, change_of, gain, score
from zerorl.analysis.wording import report_parts
from zerorl.records import Episode
from zerorl.report.cards import card, report_link
from zerorl.report.examples import Reply
from zerorl.report.exhibits import Addition, Chart
from zerorl.report.markup import templates, write_page
from zerorl.report.reflection_section import of_arms, transcripts
from zerorl.spec.run import DEFAULTS
from zerorl.store.run_folder import Metrics, RunFolder

EXAMPLES = 2  # The number of problems shown for each kind of change.
MAX_CUSTOM_CHARTS = 12
MAX_SETS = 7


def write_report(folder: RunFolder, out: Path | None = None) -> None:
    summary = Summary(folder)
    defaults = DEFAULTS.flat()
    spec = summary.spec
    additions = _additions(summary)
    replacing = next((addition for addition in additions if addition.template), None)
    page = templates().get_template((replacing and replacing.template) or "run.html")
    text = page.render(
        replacing.context if replacing else _results(summary),
        summary=summary,
        spec=spec,
        info=summary.info,
        charts=_charts(summary, additions),
        sections=[addition.section for addition in additions],
        settings=[(key, json.dumps(v, ensure_ascii=False), v != defaults[key]) for key, v in spec.flat().items()],
        seconds={key: sum(row.get(f"time/{key}", 0) for row in summary.rows) for key in ("step", "eval")},
        tokens=sum(row.get(f"{stage}/tokens", 0) for row in summary.rows for stage in ("train", *spec.stage_steps)),
    )
    write_page(out or folder.report, text)


def every_chart(folder: RunFolder) -> list[Chart]:
    additions = _additions(summary := Summary(folder))
    return _charts(summary, additions) + [chart for addition in additions for chart in addition.charts]


def _additions(summary: Summary) -> list[Addition]:
    return [found for of_run in report_parts(summary.spec.methods, "of_run") if (found := of_run(summary))]


def _results(summary: Summary) -> dict[str, Any]:
    arm = Arm("trained" if summary.spec.last_step else "untrained", {summary.spec.seed: summary})
    # A model that never reflects needs no section on it.
    reflects = summary.info["status"] == "finished" and (
        summary.spec.reflection.probes or any(r.marks("strict") for r in (*arm.untrained, *arm.trained))
    )
    return {
        "sets": [
            _set_table(summary, name) for name in summary.sizes if summary.before(name) and summary.is_graded(name)
        ],
        "levels": _by_level(summary) if summary.has_gold else [],
        "changes": _changes(summary) if summary.has_gold else [],
        "questions": of_arms([arm]) if reflects else [],
        "transcripts": transcripts({arm.name: arm.trained}) if reflects else [],
    }


def render_card(folder: RunFolder) -> str:
    """The head of the report, for a notebook."""
    summary = Summary(folder)
    return card("run", summary=summary, charts=_charts(summary, [])[:4], link=report_link(folder.report))


def _set_table(summary: Summary, name: str) -> dict[str, Any]:
    spec, before, after = summary.spec, summary.before(name), summary.after(name)
    sampled = f"sampled at {spec.eval.temperature:g}"
    start = summary.start_label if spec.last_step else summary.model
    candidates = [
        (start, "greedy", "before", before),
        (f"{start}, {spec.eval.shots}-shot", "greedy", "few-shot", summary.before(name, "few_shot")),
        ("Trained", "greedy", "after", after),
        (start, sampled, "before", summary.before(name, "sampled")),
        ("Trained", sampled, "after", summary.after(name, "sampled")),
    ]
    rows = [
        {"label": label, "decoding": decoding, "kind": kind, "score": score(episodes), "more": describe(episodes, "")}
        for label, decoding, kind, episodes in candidates
        if has_gold(episodes)
    ]
    dropped = [stage for stage in summary.info["sets"][name] if stage["dropped"]]
    return {"name": name, "size": len(before), "rows": rows, "gain": after and gain(before, after), "dropped": dropped}


def _by_level(summary: Summary) -> list[dict[str, Any]]:
    name = summary.primary_set
    columns = [summary.before(name), summary.before(name, "few_shot"), summary.after(name)]
    levels = sorted({e.problem.level for e in columns[0] if e.problem.level is not None})
    rows = []
    for level in levels if 1 < len(levels) <= 12 else []:
        parts = [[e for e in column if e.problem.level == level] for column in columns]
        rows.append({"level": level, "size": len(parts[0]), "scores": [accuracy(p) if p else None for p in parts]})
    return rows


def _charts(summary: Summary, additions: list[Addition]) -> list[Chart]:
    rows, primary_set = summary.rows, summary.primary_set
    if len(rows) < 2 or not primary_set:
        return []
    greedy, training = f"{primary_set[:24]}, greedy", "training samples"
    groups = {"train/mixed_groups": "mixed rewards"}
    groups |= {"train/all_wrong": "all wrong", "train/all_right": "all right"} if summary.has_gold else {}
    limit = summary.phrases.get("length limit", f"of {summary.spec.max_new_tokens:,} at most")
    labels = short_labels(list(summary.sizes)[:MAX_SETS])
    accuracies = {f"eval/{primary_set}/greedy": f"{labels[primary_set]}, greedy", "train/accuracy": training}
    accuracies |= {f"eval/{name}/greedy": f"{label}, greedy" for name, label in labels.items()}
    charts = [
        ("Accuracy", "Each training step draws new problems, so that line is noisy.",
         _curves(rows, accuracies, fraction=True, gap=_gap(summary))),
        ("Response length", f"Mean tokens, {limit}.",
         _curves(rows, {f"eval/{primary_set}/length": greedy, "train/length": training})),
        ("Entropy", "Nats a token in the training samples. Near 0 the model has stopped exploring.",
         _curves(rows, {"train/entropy": training})),
        ("Groups", "With group-relative advantages, only mixed rewards teach.",
         _curves(rows, groups, fraction=True)),
    ]  # fmt: skip
    if not summary.spec.grpo_steps:
        del charts[2:]
    if summary.spec.sft_steps:
        charts.append(("SFT loss", "Nats a response token.", _curves(rows, {"sft/loss": "loss"})))
    if not summary.has_gold:
        del charts[0]
    if summary.spec.grpo_steps and list(parts := summary.spec.reward.weights) != ["correct"]:
        # A gap that opens between accuracy and another part is that part being gamed.
        labels = {"train/accuracy": "right by the rules"} if summary.has_gold else {}
        labels |= {f"reward/{part}": part.rpartition(":")[2] for part in parts if part != "correct"}
        charts.append(("Reward parts", "The mean of each, before its weight.", _curves(rows, labels)))
    for title, keys in list(custom_metrics(rows, primary_set).items())[:MAX_CUSTOM_CHARTS]:
        charts.append((title, "From a plug-in: the mean over a step.", _curves(rows, keys)))
    return [Chart(*chart) for chart in charts] + [chart for found in additions for chart in found.training_charts]


def _gap(summary: Summary) -> tuple[tuple[float, float], str] | None:
    """The change in greedy accuracy on the first set."""
    if not (summary.has_gold and (after := summary.after(summary.primary_set))):
        return None
    old, new = accuracy(summary.before(summary.primary_set)), accuracy(after)
    return (old, new), f"{MEASURES['accuracy'].size(new - old)} points"


def _curves(rows: list[Metrics], keys: dict[str, str], fraction: bool = False, gap: object = None) -> Figure:
    """The same data gives the same figure, so that a notebook's card does not draw the report's figures again."""
    shown = [{key: row[key] for key in ("step", *keys) if key in row} for row in rows]
    return _curves_of_json(json.dumps([shown, keys, fraction, gap]))


@lru_cache(16)
def _curves_of_json(arguments: str) -> Figure:
    return curves(*json.loads(arguments))


def _changes(summary: Summary) -> list[dict[str, Any]]:
    pairs = list(zip(summary.before(summary.primary_set), summary.after(summary.primary_set), strict=False))
    kinds = {kind: [pair for pair in pairs if change_of(*pair) == kind] for kind in CHANGES}
    markers, labels = choose_markers(summary.spec.reflection.markers), (summary.start_label, "Trained")

    def replies(pair: tuple[Episode, Episode]) -> list[Reply]:
        return [
            Reply(label, e, own_hits(markers, e.response, e.problem)) for label, e in zip(labels, pair, strict=True)
        ]

    return [
        {"kind": kind, "count": len(found), "pairs": list(map(replies, found[:EXAMPLES]))}
        for kind, found in kinds.items()
        if pairs
    ]
