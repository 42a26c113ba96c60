"""Grade and analyse another tool's rollouts, or diagnose its log of scalars. This needs neither torch nor a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from zerorl.analysis.markers import choose_markers
from zerorl.analysis.reflection import Response, own_hits, turn
from zerorl.errors import ZerorlError, nearest
from zerorl.grading.grader import grade
from zerorl.problems.rollouts import ROLES, Rollout, read_dump
from zerorl.problems.scalar_logs import ROLES as LOG_ROLES
from zerorl.problems.scalar_logs import find_log, read_log
from zerorl.problems.sources import read_source
from zerorl.records import Problem
from zerorl.report.audit_page import write_audit_report
from zerorl.report.log_page import write_log_report
from zerorl.spec.task import DataSpec
from zerorl.store.episodes import to_episode
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import write_lines
from zerorl.system.progress import bar, say

RECORDS = {"graded.jsonl", "scalars.jsonl"}
"""An audit writes one of these, by which its folder is known."""
OUTPUTS = {*RECORDS, "report.html", "tables", "figures"}


def audit(source: Path, out: Path, markers: str, columns: Sequence[str], problems: str | None) -> str:
    """Write what was read and a report into `out`, and return the headline. `problems` supplies gold answers."""
    chosen, present = choose_markers(tuple(markers.split(","))), {file.name for file in out.glob("[!.]*")}
    if out.is_file() or (present and not (present & RECORDS and present <= OUTPUTS)):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder with --out.")
    if source.resolve() in [(out / name).resolve() for name in RECORDS]:
        raise ZerorlError(f"The audit would overwrite {source}. Choose another folder with --out.")
    named = _named(columns)
    if log := find_log(source, named):
        return _audit_log(log, named, out)
    if unused := named.keys() - set(ROLES):
        raise ZerorlError(f"--column {min(unused)} is for a log of scalars, and {source} is not read as one.")
    if RunFolder(source).exists():
        rollouts, remarks = _of_run(RunFolder(source))
    else:
        rollouts, remarks = read_dump(source, named, has_golds=bool(problems))
    if not rollouts:
        raise ZerorlError(f"{source} has no responses.")
    if problems:
        rollouts = _with_golds(rollouts, read_source(problems, DataSpec(images=False)), problems)
        remarks.append(f"The gold answers of the questions that are in {problems} come from there.")
    for remark in remarks:
        say(remark)
    both: list[tuple[bool, bool]] = []
    counted = all(rollout.tokens is not None for rollout in rollouts)
    steps: dict[int | None, list[Response]] = {}
    lines = []
    with bar("grading", len(rollouts)) as shown:
        for problem, text, step, tokens, begins_thinking, theirs in rollouts:
            verdict = grade("<think>" * begins_thinking + text, problem) if problem.answer else None
            size = (tokens or 0) if counted else len(text.split())
            response = Response(problem, text, verdict, size, step, own_hits(chosen, text, problem))
            steps.setdefault(step, []).append(response)
            lines.append(_line(response, step))
            both += [(verdict.correct, theirs)] if verdict and theirs is not None else []
            shown.update()
    if both:
        say(agreement := _agreement(both))
        remarks.append(agreement)
    write_lines(out / "graded.jsonl", lines)
    (out / "scalars.jsonl").unlink(missing_ok=True)
    return write_audit_report(source.resolve().name, steps, "tokens" if counted else "words", remarks, out)


def _audit_log(file: Path, named: dict[str, str], out: Path) -> str:
    if unused := named.keys() - LOG_ROLES.keys():
        raise ZerorlError(f"--column {min(unused)} is for responses, and {file} is a log of scalars.")
    log = read_log(file, named)
    say("Columns: " + ", ".join(f"{role}={column}" for role, column in log.columns.items()))
    for remark in log.remarks:
        say(remark)
    headline = write_log_report(file.resolve().name, log, out)
    steps = sorted({step for values in log.series.values() for step in values})
    rows = ({"step": at} | {role: values[at] for role, values in log.series.items() if at in values} for at in steps)
    write_lines(out / "scalars.jsonl", rows)
    (out / "graded.jsonl").unlink(missing_ok=True)
    return headline


def _agreement(verdicts: Sequence[tuple[bool, bool]]) -> str:
    """`verdicts` pairs ours with the dump's own."""
    counts = Counter(verdicts)
    return (
        f"The dump calls {fmean(theirs for _, theirs in verdicts):.1%} of {len(verdicts):,} responses right. "
        f"zerorl accepts {counts[True, False]:,} that it calls wrong, "
        f"and rejects {counts[False, True]:,} that it calls right."
    )


def _line(response: Response, step: int | None) -> dict[str, Any]:
    problem, verdict = response.problem, response.verdict
    line = {"step": step, "question": problem.question, "answer": problem.answer or None, "response": response.text}
    if verdict:
        line |= {"correct": verdict.correct, "strict": verdict.strict, **asdict(verdict)}
    return line | {"markers": list(map(asdict, response.hits)), "turn": turn(response, "strict")}


def _named(assignments: Sequence[str]) -> dict[str, str]:
    roles, named = list(dict.fromkeys([*ROLES, *LOG_ROLES])), {}
    for assignment in assignments:
        role, equals, name = assignment.partition("=")
        if role not in roles or not equals:
            raise ZerorlError(f"--column takes ROLE=NAME, not '{assignment}'. {nearest(role, roles)}")
        named[role] = name
    return named


def _of_run(folder: RunFolder) -> tuple[list[Rollout], list[str]]:
    rows = [row for row in folder.episode_rows() if row["mode"] in ("training", "greedy", "sampled")]
    trained = {row["step"] for row in rows if row["mode"] == "training"}
    opens_thinking = folder.info()["prompt"]["after"].rstrip().endswith("<think>")
    episodes = [
        (row["step"], to_episode(row)) for row in rows if row["mode"] == "training" or row["step"] not in trained
    ]
    return (
        [Rollout(e.problem, e.response, step, e.tokens, opens_thinking and e.truncated) for step, e in episodes],
        ["These are the run's training responses and, for steps that have none, such as step 0, its evaluations."],
    )


def _with_golds(rollouts: list[Rollout], problems: Sequence[Problem], source: str) -> list[Rollout]:
    """A prompt is matched with the question that ends last in it, since worked examples come first."""
    by_start: dict[str, list[Problem]] = {}
    for problem in problems:
        if problem.question and problem.answer:
            by_start.setdefault(problem.question[:32], []).append(problem)
    sizes = sorted(set(map(len, by_start)))

    def match(prompt: str) -> Problem | None:
        found = [
            (i + len(problem.question), len(problem.question), problem)
            for i in range(len(prompt))
            for size in sizes
            for problem in by_start.get(prompt[i : i + size], ())
            if prompt.startswith(problem.question, i)
        ]
        return max(found, key=lambda hit: hit[:2])[2] if found else None

    matches = {prompt: match(prompt) for prompt in {rollout.problem.question for rollout in rollouts}}
    if not any(matches.values()):
        raise ZerorlError(f"No prompt holds a question of {source}. Name the problems that these rollouts answer.")
    return [rollout._replace(problem=matches[rollout.problem.question] or rollout.problem) for rollout in rollouts]
