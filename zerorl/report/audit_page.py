"""The report on another tool's rollouts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from zerorl.analysis.intervals import proportion
from zerorl.analysis.plots import curves
from zerorl.analysis.reflection import TIERS, Response, rates
from zerorl.analysis.samples import majority_vote, pass_at, some_ks
from zerorl.records import Problem, Verdict
from zerorl.report.exhibits import Cell, Chart, Share, Table, export
from zerorl.report.markup import templates, write_page
from zerorl.report.reflection_section import helps, transcripts, was_there

WINDOWS = 4
MAX_POINTS = 200
Steps = Mapping[int | None, Sequence[Response]]


def write_audit_report(source: str, steps: Steps, unit: str, remarks: Sequence[str], out: Path) -> str:
    """Write the page with its tables and figures, and return its headline."""
    windows = _windows(steps, WINDOWS)
    before = {name: found for name, found in windows.items() if name == "step 0"}
    questions = [was_there(before, {n: f for n, f in windows.items() if n not in before}, unit), helps(windows)]
    every = [response for found in steps.values() for response in found]
    graded = [response for response in every if response.verdict]
    numbered = sorted(step for step in steps if step is not None)
    if len(numbered) > 1:
        headline = _change(steps, numbered[0], numbered[-1])
        remarks = [*(f"At step {step}, {_summary(steps[step])}" for step in (numbered[0], numbered[-1])), *remarks]
    else:
        headline = _summary(every)
    grading = Table("grading", [row for name, found in windows.items() if (row := _grading(name, found))])
    charts = _charts(steps, unit) if len(steps) > 1 else []
    page = templates().get_template("audit.html")
    text = page.render(
        source=source,
        headline=headline,
        remarks=remarks,
        ungraded=len(every) - len(graded),
        grading=grading,
        charts=charts,
        questions=questions,
        transcripts=transcripts(windows),
    )
    write_page(out / "report.html", text)
    export(out, [grading, *(table for question in questions for table in question.tables)], charts)
    return headline


def _change(steps: Steps, first: int, last: int) -> str:
    ends = steps[first], steps[last]
    marked = " to ".join(f"{rates(found, 'strict').share:.1%}" for found in ends)
    change = f"From step {first} to step {last}, responses with a strict reflection marker go from {marked}"
    if all(scores := list(map(_by_problem, ends))):
        change += ", and accuracy from " + " to ".join(f"{fmean(each):.1%}" for each in scores)
    return change + "."


def _summary(found: Sequence[Response]) -> str:
    summary = f"{rates(found, 'strict').share:.1%} of {len(found):,} responses have a strict reflection marker."
    if scores := _by_problem(found):
        problems = f"{len(scores):,} problem{'s' * (len(scores) > 1)}"
        graded = sum(response.verdict is not None for response in found)
        summary += f" Accuracy is {fmean(scores):.1%}, as a mean over {problems}"
        summary += f" ({graded:,} of the {len(found):,} responses could be graded)."
    return summary


def _windows(steps: Steps, count: int) -> dict[str, list[Response]]:
    """The first and the last step by themselves, and those between them in `count` stretches at most."""
    numbered = sorted(step for step in steps if step is not None)
    between = numbered[1:-1]
    size = max(1, -(-len(between) // count))
    stretches = [between[i : i + size] for i in range(0, len(between), size)]
    parts = [part for part in (numbered[:1], *stretches, numbered[1:][-1:]) if part]
    windows = {
        f"steps {part[0]}-{part[-1]}" if len(part) > 1 else f"step {part[0]}": [r for s in part for r in steps[s]]
        for part in parts
    }
    return windows | ({"no step" if windows else "all": list(steps[None])} if None in steps else {})


def _by_problem(found: Sequence[Response], strict: bool = False) -> list[float]:
    """For each problem that has a gold answer, the share of its responses that are right."""
    scores: dict[Problem, list[bool]] = {}
    for response in found:
        if verdict := response.verdict:
            scores.setdefault(response.problem, []).append(verdict.strict if strict else verdict.correct)
    return list(map(fmean, scores.values()))


def _grading(name: str, found: Sequence[Response]) -> dict[str, Cell]:
    groups: dict[tuple[Problem, object], list[Verdict]] = {}
    for response in found:
        if response.verdict:
            groups.setdefault((response.problem, response.writer), []).append(response.verdict)
    if not groups:
        return {}
    verdicts = [verdict for group in groups.values() for verdict in group]
    outcomes = Counter(verdict.outcome for verdict in verdicts)
    row: dict[str, Cell] = {"Responses of": name, "Graded": len(verdicts), "Problems": len(_by_problem(found))}
    row["Accuracy"] = Share(proportion(_by_problem(found)))
    row["Strict"] = Share(fmean(_by_problem(found, strict=True)))
    if (n := min(map(len, groups.values()))) > 1:
        k = some_ks(n)[-1]
        row[f"pass@{k}"] = Share(fmean(pass_at(k, group) for group in groups.values()))
        row["Vote"] = Share(fmean(majority_vote(group, problem.question) for (problem, _), group in groups.items()))
    row |= {"No answer": outcomes["no_answer"], "Hedged": outcomes["hedged"]}
    return row | {"Timeout or error": outcomes["timeout"] + outcomes["error"]}


def _charts(steps: Steps, unit: str) -> list[Chart]:
    rows = []
    for name, found in _windows({s: found for s, found in steps.items() if s is not None}, MAX_POINTS).items():
        row = {"step": int(name.replace("-", " ").split()[-1]), "length": fmean(r.size for r in found)}
        row |= {tier: rates(found, tier).per_thousand for tier in TIERS}
        rows.append(row | ({"right": fmean(scores)} if (scores := _by_problem(found)) else {}))
    charts = [
        Chart(f"Markers per 1,000 {unit}", "", curves(rows, {tier: tier for tier in TIERS})),
        Chart("Response length", f"Mean {unit}.", curves(rows, {"length": unit})),
    ]
    if any("right" in row for row in rows):
        charts.insert(0, Chart("Accuracy", "The mean over problems.", curves(rows, {"right": "right"}, fraction=True)))
    return charts
