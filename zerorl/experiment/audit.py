"""Grade and analyse rollouts that another tool produced. This needs neither torch nor a model."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from zerorl.analysis.markers import choose_markers
from zerorl.analysis.reflection import Response, own_hits, turn
from zerorl.errors import ZerorlError, nearest
from zerorl.grading.grader import grade_problem
from zerorl.problems.columns import USUAL, column_key, find_columns, flat_row, row_problem
from zerorl.problems.sources import read_source
from zerorl.problems.tables import SUFFIXES, Row, check_count, read_rows
from zerorl.records import Problem
from zerorl.report.audit_page import write_audit_report
from zerorl.spec.task import DataSpec, Role
from zerorl.store.episodes import to_episode
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import write_lines
from zerorl.system.progress import bar

# The usual names of the columns that problem files do not have, in order of trust.
OWN = {
    "response": "response completion generation model_output model_response responses completions generations "
    "generated_text output outputs message_content code rollout text",
    "thinking": "message_thinking reasoning_content thinking",
    "step": "step global_step training_step iteration",
    "tokens": "tokens completion_tokens response_tokens num_tokens response_length completion_length",
}
OUTPUTS = ("report.html", "graded.jsonl", "tables", "figures")


class Rollout(NamedTuple):
    problem: Problem
    text: str
    step: int | None
    tokens: int | None


def audit(source: Path, out: Path, markers: str, columns: Sequence[str], problems: str | None) -> str:
    """Write `graded.jsonl` and a report into `out`, and return the headline. `problems` supplies gold answers."""
    chosen = choose_markers(tuple(markers.split(",")))
    if out.is_file() or any(file.name not in OUTPUTS for file in out.glob("[!.]*")):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder with --out.")
    rollouts = list(_read(source, _named(columns)))
    if not rollouts:
        raise ZerorlError(f"{source} has no responses.")
    if problems:
        rollouts = _with_golds(rollouts, read_source(problems, DataSpec()), problems)
    counted = all(rollout.tokens is not None for rollout in rollouts)
    steps: dict[int | None, list[Response]] = {}
    lines = []
    with bar("grading", len(rollouts)) as shown:
        for problem, text, step, tokens in rollouts:
            verdict = grade_problem(text, problem) if problem.answer else None
            size = (tokens or 0) if counted else len(text.split())
            response = Response(problem, text, verdict, size, step, own_hits(chosen, text, problem))
            steps.setdefault(step, []).append(response)
            lines.append(_line(response, step))
            shown.update()
    write_lines(out / "graded.jsonl", lines)
    return write_audit_report(source.resolve().name, steps, "tokens" if counted else "words", out)


def _line(response: Response, step: int | None) -> dict[str, Any]:
    problem, verdict = response.problem, response.verdict
    line = {"step": step, "question": problem.question, "answer": problem.answer or None, "response": response.text}
    if verdict:
        line |= {"correct": verdict.correct, "strict": verdict.strict, **asdict(verdict)}
    return line | {"markers": list(map(asdict, response.hits)), "turn": turn(response, "strict")}


def _named(assignments: Sequence[str]) -> dict[str, str]:
    roles, named = ["question", "answer", *OWN], {}
    for assignment in assignments:
        role, _, name = assignment.partition("=")
        if role not in roles or not name:
            raise ZerorlError(f"--column takes ROLE=NAME, not '{assignment}'. {nearest(role, roles)}")
        named[role] = name
    return named


def _read(source: Path, named: Mapping[str, str]) -> Iterator[Rollout]:
    if RunFolder(source).exists():
        for row in RunFolder(source).episode_rows("*-training"):
            episode = to_episode(row)
            yield Rollout(episode.problem, episode.response, row["step"], episode.tokens)
        return
    if not source.exists():
        raise ZerorlError(f"There is no file {source}. Check the path.")
    folder = source / "completions" if (source / "completions").is_dir() else source
    files = sorted(f for f in folder.glob("[!.]*") if f.suffix.lower() in SUFFIXES) if source.is_dir() else [source]
    count = 0
    for file in files:
        rows = read_rows(file, lambda names: bool(_find(names, named)["response"]) and len(names) > 1)
        for rollout in _rollouts(rows, named):
            check_count(source, count := count + 1)
            yield rollout


def _find(names: Iterable[str], named: Mapping[str, str]) -> dict[str, str | None]:
    by_key = {column_key(name): name for name in names}
    wanted = {role: [named[role]] if role in named else usual.split() for role, usual in OWN.items()}
    return {
        role: next(filter(None, (by_key.get(column_key(n)) for n in usual)), None) for role, usual in wanted.items()
    }


def _rollouts(rows: Iterable[Row], named: Mapping[str, str]) -> Iterator[Rollout]:
    roles: dict[Role, str] = {role: named[role] for role in USUAL if role in named}
    for where, nested in rows:
        row = flat_row(nested)
        if all(value in (None, "") for value in row.values()):
            continue
        own = _find(row, named)
        for name in named.values():
            if column_key(name) not in map(column_key, row):
                raise ZerorlError(f"{where}: there is no column '{name}'. {nearest(name, row)}")
        if own["response"] is None:
            raise ZerorlError(
                f"{where}: no response column among {', '.join(repr(name[:30]) for name in list(row)[:12])}.\n"
                "Call it 'response', or name it with --column response=NAME."
            )
        # Other tools use these names for their verdicts, which must not be taken for gold answers.
        rest = {k: v for k, v in row.items() if k != own["response"] and column_key(k) not in ("label", "result")}
        rest |= {k: v for k, v in row.items() if column_key(k) in map(column_key, roles.values())}
        if "gts" in rest:  # verl's rollout dumps
            rest["ground_truth"] = rest.pop("gts")
        problem = row_problem(where, rest, find_columns(rest, roles))
        problem = replace(problem, id="", solution=None, level=None, subject=None)
        texts = _texts(row[own["response"]], where)
        if own["thinking"] and (thinking := row[own["thinking"]]) and len(texts) == 1:
            texts = [f"<think>{thinking}</think>{texts[0]}"]
        step, tokens = (_whole(row.get(own[role] or ""), f"{where}: the {role}") for role in ("step", "tokens"))
        for text in texts:
            yield Rollout(problem, text, step, tokens if len(texts) == 1 else None)


def _texts(value: Any, where: str) -> list[str]:
    """A response is text or a list of chat messages, and a row may hold a list of responses."""
    if isinstance(value, list):
        with suppress(ValueError):  # TRL stores messages of mixed shapes as JSON text
            value = [json.loads(v) if isinstance(v, str) and re.match(r'\{"(role|content)"', v) else v for v in value]
        if value and all(isinstance(message, dict) and "content" in message for message in value):
            said = [message for message in value if message.get("role", "assistant") == "assistant"]
            return ["\n".join(_spoken(message) for message in said)]
        return [text for item in value for text in _texts(item, where)]
    if isinstance(value, dict | bytes):
        raise ZerorlError(f"{where}: a response must be text, a list of texts or a list of chat messages.")
    return ["" if value is None else str(value)]


def _spoken(message: Mapping[str, Any]) -> str:
    thinking = message.get("reasoning_content")
    return (f"<think>{thinking}</think>" if thinking else "") + str(message["content"] or "")


def _whole(value: Any, what: str) -> int | None:
    if value is None or isinstance(value, list) or not str(value).strip():
        return None
    if not (match := re.fullmatch(r"(\d{1,12})(?:[.,]0+)?", str(value).strip())):
        raise ZerorlError(f"{what} is {value!r:.40}, not a whole number. Name another column with --column.")
    return int(match[1])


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
