"""Read the rollouts that another tool has dumped: verl, TRL, OpenRLHF, lm-evaluation-harness, or any table."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from zerorl.errors import ZerorlError, nearest
from zerorl.grading.extract import extract
from zerorl.grading.gold import identity
from zerorl.problems.cells import structured
from zerorl.problems.columns import USUAL, find_layout, flat_row, named
from zerorl.problems.conversations import as_context, is_conversation, read_message
from zerorl.problems.rows import read_row
from zerorl.problems.tables import SUFFIXES, Row, check_count, read_rows
from zerorl.records import Problem
from zerorl.spec.task import MAX_PROBLEMS

# For each role, the usual names in order of trust. In a dump, `answer` is often what was extracted from the response,
# so it comes late, and names such as `output` and `result` are never taken for the gold.
COLUMNS = {
    "response": "response completion generation model_output model_response responses completions generations resps "
    "generated_text output outputs message_content code rollout text",
    "thinking": "message_thinking reasoning_content thinking",
    "question": f"{USUAL['question']} doc.question doc.problem doc.query doc.prompt doc.input",
    "answer": "reward_model.ground_truth gts ground_truth gold gold_answer gt gt_answer gtruth_answer correct_answer "
    "expected_answer reference_answer reference target doc.answer label labels answer final_answer answers "
    "solution worked_solution extra_info.answer",
    "step": "step global_step training_step iteration",
    "tokens": "tokens completion_tokens response_tokens num_tokens response_length completion_length",
}
_VERDICTS = {
    "",
    "none",
    "0",
    "1",
    "-1",
    "0.0",
    "1.0",
    "-1.0",
    "true",
    "false",
    "correct",
    "incorrect",
    "right",
    "wrong",
}


class Rollout(NamedTuple):
    problem: Problem
    text: str
    step: int | None
    tokens: int | None
    begins_thinking: bool = False
    """Whether the prompt ends by opening `<think>`."""


def read_dump(source: Path, chosen: Mapping[str, str]) -> tuple[list[Rollout], list[str]]:
    """The rollouts in a file or a folder, and sentences on how they were read. `chosen` names columns by role."""
    if not source.exists():
        raise ZerorlError(f"There is no file {source}. Check the path.")
    files, rollouts, remarks = _files(source), list[Rollout](), dict[str, None]()
    for file in files:
        rows = read_rows(file, lambda names: bool(_candidates(names, "response", chosen)) and len(names) > 1)
        for _, alike in groupby(islice(_distinct(rows, chosen), MAX_PROBLEMS + 1), key=lambda row: row[1].keys()):
            check_count(source, len(rollouts) + len(held := list(alike)), MAX_PROBLEMS, "responses")
            try:
                rollouts += _rollouts(held, chosen, remarks)
            except RecursionError:
                raise ZerorlError(f"{file}: a value is nested too deeply to be read.") from None
    return rollouts, [f"The responses of {len(files):,} files are pooled."] * (len(files) > 1) + list(remarks)


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    folder = source / "completions" if (source / "completions").is_dir() else source  # TRL's
    harness = sorted(folder.glob("samples_*.jsonl")) or sorted(folder.glob("*/samples_*.jsonl"))
    return harness or sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in SUFFIXES)


def _candidates(names: Iterable[str], role: str, chosen: Mapping[str, str]) -> list[str]:
    if role in chosen:
        return named(names, [chosen[role]])
    return named((name for name in names if not named([name], chosen.values())), COLUMNS[role].split())


def _distinct(rows: Iterable[Row], chosen: Mapping[str, str]) -> Iterator[Row]:
    """The flattened rows that are not empty. lm-evaluation-harness repeats each for every filter of its task."""
    first_filter: dict[str, Any] = {}
    for where, nested in rows:
        row = flat_row(nested)
        if all(value in (None, "") for value in row.values()):
            continue
        if "resps" in row and first_filter.setdefault(str(row.get("doc_id")), row.get("filter")) != row.get("filter"):
            continue
        chat = structured(row.get("messages"))
        is_transcript = is_conversation(chat) and read_message(chat[-1]).role == "assistant"
        if is_transcript and not _candidates(row, "response", chosen):
            row |= {"messages": chat[:-1], "response": chat[-1:]}
        yield where, row


def _rollouts(rows: Sequence[Row], chosen: Mapping[str, str], remarks: dict[str, None]) -> Iterator[Rollout]:
    """The rollouts of rows that all have the same columns."""
    where, names = rows[0][0], list(rows[0][1])
    for name in chosen.values():
        if not named(names, [name]):
            raise ZerorlError(f"{where}: there is no column '{name}'. {nearest(name, names)}")
    found = {role: _candidates(names, role, chosen) for role in COLUMNS}
    if not found["response"]:
        raise ZerorlError(
            f"{where}: no response column among {', '.join(repr(name[:30]) for name in names[:12])}.\n"
            "Call it 'response', or name it with --column response=NAME."
        )
    if "answer" in chosen and found["answer"] == found["response"][:1]:
        raise ZerorlError(f"'{chosen['answer']}' holds the responses, so it cannot also be their gold answer.")
    used = {role: columns[0] for role, columns in found.items() if columns and role != "answer"}
    texts = [_texts(row[used["response"]], where) for where, row in rows]
    problems = _problems(rows, used.get("question"), None)
    for column in found["answer"]:
        with_gold = _problems(rows, used.get("question"), column)
        if fault := None if "answer" in chosen else _not_gold(column, rows, with_gold, texts):
            remarks[f"The column {column!r} is not taken for the gold answer: {fault}."] = None
        elif any(problem.answer for problem in with_gold):
            problems, used["answer"] = with_gold, column
            break
    remarks["Columns: " + ", ".join(f"{role} = {used[role]!r}" for role in COLUMNS if role in used) + "."] = None

    for (where, row), problem, responses in zip(rows, problems, texts, strict=True):
        if "thinking" in used and (thinking := row[used["thinking"]]) and len(responses) == 1:
            responses = [f"<think>{thinking}</think>{responses[0]}"]
        step, tokens = (_whole(row.get(used.get(role, "")), f"{where}: the {role}") for role in ("step", "tokens"))
        prompts = [row[name] for name in (*found["question"], *named(names, ["arguments.gen_args_0"]))]
        begins_thinking = any(re.search(r"""<think>(?:\s|\\n)*(?:\Z|['"][,}])""", str(cell)) for cell in prompts)
        for text in responses:
            yield Rollout(problem, text, step, tokens if len(responses) == 1 else None, begins_thinking)


def _problems(rows: Sequence[Row], question: str | None, answer: str | None) -> list[Problem]:
    """Rows with the same question and gold are the same problem. Where there is no question, an id tells them apart."""
    names = list(rows[0][1])
    layout = find_layout(names, {})
    roles: Any = {"question": question, "solution" if "solution" in (answer or "") else "answer": answer}
    roles |= {} if question else {"id": next(iter(named(names, ["doc_id", "problem_id", "question_id"])), None)}
    layout = replace(layout, roles={role: column for role, column in roles.items() if column})
    readings = [read_row(where, row, layout) for where, row in rows]
    return [replace(r.problem, question=as_context(r.earlier) + r.problem.question, solution=None) for r in readings]


def _not_gold(column: str, rows: Sequence[Row], problems: Sequence[Problem], texts: Sequence[list[str]]) -> str | None:
    """Why a column with a likely name does not hold gold answers, if it does not."""
    cells = [str(row[column]).strip() for _, row in rows]
    if column.lower().startswith("label") and {cell.lower() for cell in cells} <= _VERDICTS:
        return "its values look like verdicts"
    if all([cell] == [text.strip() for text in own] for cell, own in zip(cells, texts, strict=True)):
        return "it repeats the responses" if any(re.search(r"\s|\\boxed", cell) for cell in cells) else None
    golds: dict[str, set[object]] = {}
    for problem in (problem for problem in problems if problem.question and problem.answer):
        golds.setdefault(problem.question, set()).add(identity(problem.answer))
    if any(len(values) > 1 for values in golds.values()):
        pairs = [(p.answer, extract(own[0]).parts) for p, own in zip(problems, texts, strict=True) if p.answer and own]
        agreeing = sum(list(map(identity, parts)) == [identity(gold)] for gold, parts in pairs)
        if agreeing >= 0.9 * len(pairs):
            return "it differs between the responses to one question, and follows what each of them says"
    return None


def _texts(value: Any, where: str) -> list[str]:
    """A response is text or a list of chat messages, and a row may hold a list of responses."""
    if isinstance(value, list):
        with suppress(ValueError):  # TRL stores messages of mixed shapes as JSON text.
            value = [json.loads(v) if isinstance(v, str) and re.match(r'\{"(role|content)"', v) else v for v in value]
        if len(value) == 2 and str(value[1]) in ("True", "False") and re.fullmatch(r"-[\d.e-]+", str(value[0])):
            raise ZerorlError(f"{where}: these are log-likelihoods of options. Audit a task that generates text.")
        if value and all(isinstance(part, dict) and {"content", "value", "text"} & part.keys() for part in value):
            return ["\n".join(_spoken(part) for part in value if read_message(part, "assistant").role == "assistant")]
        return [text for item in value for text in _texts(item, where)]
    if isinstance(value, dict) and "content" in value:
        return [_spoken(value)]
    if isinstance(value, dict | bytes):
        raise ZerorlError(f"{where}: a response must be text, a list of texts or a list of chat messages.")
    return ["" if value is None else str(value)]


def _spoken(message: Mapping[str, Any]) -> str:
    thinking = message.get("reasoning_content")
    return (f"<think>{thinking}</think>" if thinking else "") + read_message(message).text


def _whole(value: Any, what: str) -> int | None:
    if value is None or isinstance(value, list) or not str(value).strip():
        return None
    if not (match := re.fullmatch(r"(\d{1,12})(?:[.,]0+)?", str(value).strip())):
        raise ZerorlError(f"{what} is {value!r:.40}, not a whole number. Name another column with --column.")
    return int(match[1])
