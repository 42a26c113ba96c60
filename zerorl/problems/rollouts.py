"""Read the rollouts that another tool has dumped: verl, TRL, OpenRLHF, lm-evaluation-harness, or any table."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from zerorl.errors import ZerorlError
from zerorl.problems.cells import is_filled, structured
from zerorl.problems.columns import (
    OF_ROLLOUTS,
    USUAL,
    Layout,
    check_chosen,
    find_columns,
    find_layout,
    flat_row,
    named,
    no_column,
)
from zerorl.problems.conversations import as_context, is_conversation, read_message
from zerorl.problems.damage import Damage, DamagedRowError
from zerorl.problems.dump_golds import Responses, as_verdict, by_trust, fault_as_gold, is_vague
from zerorl.problems.filters import DECIMAL_COMMA
from zerorl.problems.rows import read_row
from zerorl.problems.tables import SUFFIXES, is_saved_dataset, read_rows
from zerorl.records import Problem, Row
from zerorl.spec.task import MAX_PROBLEMS
from zerorl.system.text import check_count

ROLES = ("response", "thinking", "question", "answer", "id", "verdict", "step", "tokens")


class Rollout(NamedTuple):
    problem: Problem
    text: str
    step: int | None
    tokens: int | None
    begins_thinking: bool = False
    """Whether the prompt ends by opening `<think>`."""
    verdict: bool | None = None
    """Whether the dump itself calls it right, if it says."""


def read_dump(source: Path, chosen: Mapping[str, str], has_golds: bool = False) -> tuple[list[Rollout], list[str]]:
    """The rollouts in a file or a folder, and sentences on how they were read.

    `chosen` names columns by role, and an empty name says that there is none. `has_golds` means that the gold answers
    come from elsewhere, so that a doubtful column needs no question.
    """
    if not source.exists():
        raise ZerorlError(f"There is no file {source}. Check the path.")
    files, dump, count = _files(source), _Dump(chosen, has_golds), 0
    for file in files:
        rows = read_rows(
            file, lambda names: len(names) > 1 and bool(dump.columns(names)["response"]), None, dump.damage.add
        )
        # Rows with the same columns are judged together, wherever they stand.
        alike: dict[tuple[str, ...], list[Row]] = {}
        for where, row in _distinct(rows, dump):
            alike.setdefault(tuple(row), []).append((where, row))
            check_count(source, count := count + 1, MAX_PROBLEMS, "responses")
        try:
            for held in alike.values():
                dump.add(held)
        except RecursionError:
            raise ZerorlError(f"{file}: a value is nested too deeply to be read.") from None
    dump.damage.check(dump.rows)
    remarks = [f"The responses of {len(files):,} files are pooled."] if len(files) > 1 else []
    if errors := dump.damage.errors:
        remarks.append(f"Damaged rows that are left out: {len(errors):,}. The first: {errors[0]}")
    return dump.rollouts, [*remarks, *dump.remarks]


def _files(source: Path) -> list[Path]:
    if not source.is_dir() or is_saved_dataset(source):
        return [source]
    folder = source / "completions" if (source / "completions").is_dir() else source  # TRL's
    harness = sorted(folder.glob("samples_*.jsonl")) or sorted(folder.glob("*/samples_*.jsonl"))
    return harness or sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in SUFFIXES)


def _distinct(rows: Iterable[Row], dump: "_Dump") -> Iterator[Row]:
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
        if is_transcript and not dump.columns(row)["response"]:
            row |= {"messages": chat[:-1], "response": chat[-1:]}
        yield where, row


class _Dump:
    def __init__(self, chosen: Mapping[str, str], has_golds: bool) -> None:
        self.chosen, self.has_golds = chosen, has_golds
        self.rollouts: list[Rollout] = []
        self.remarks: dict[str, None] = {}
        self.damage = Damage()
        self.rows = 0

    def columns(self, names: Iterable[str]) -> dict[str, list[str]]:
        found = find_columns(names, self.chosen, USUAL | OF_ROLLOUTS)
        if "answer" not in self.chosen:
            golds = found["answer"] + named(found["solution"], ["solution", "worked_solution", "extra_info.answer"])
            found["answer"] = by_trust([name for name in golds if name not in found["response"]])
        return {role: found[role] for role in ROLES}

    def add(self, rows: Sequence[Row]) -> None:
        """Read rows that all have the same columns."""
        where, names = rows[0][0], list(rows[0][1])
        check_chosen(where, names, {role: name for role, name in self.chosen.items() if name})
        if not (found := self.columns(names))["response"]:
            for place, _ in rows:
                self.damage.add(DamagedRowError(no_column(place, "response", names, "name it with --column ROLE=NAME")))
            return
        if found["answer"] == found["response"][:1]:
            raise ZerorlError(f"'{self.chosen['answer']}' holds the responses, so it cannot also be their gold answer.")
        used = {role: columns[0] for role, columns in found.items() if columns and role != "answer"}
        if "question" in used and "id" not in self.chosen:
            used.pop("id", None)
        if "verdict" in used and any(
            as_verdict(row[used["verdict"]]) is None for _, row in rows if is_filled(row[used["verdict"]])
        ):
            del used["verdict"]  # It is a reward of some other kind.
        rows, problems = self._undamaged(rows, used, next(iter(found["answer"]), None))
        if not rows:
            return
        responses = [_responses(where, row, used) for where, row in rows]
        problems = self._with_golds(rows, used, found["answer"], problems, responses)
        self.remarks["Columns: " + ", ".join(f"{role} = {used[role]!r}" for role in ROLES if role in used) + "."] = None

        prompts = [*found["question"], *named(names, ["arguments.gen_args_0"])]
        for (where, row), problem, own in zip(rows, problems, responses, strict=True):
            step, tokens = (_whole(row.get(used.get(role, "")), f"{where}: the {role}") for role in ("step", "tokens"))
            opens = any(re.search(r"""<think>(?:\s|\\n)*(?:\Z|['"][,}])""", str(row[name])) for name in prompts)
            tokens = tokens if len(own) == 1 else None
            self.rollouts += [Rollout(problem, text, step, tokens, opens, verdict) for text, verdict in own]

    def _undamaged(
        self, rows: Sequence[Row], used: Mapping[str, str], gold: str | None
    ) -> tuple[list[Row], list[Problem]]:
        whole, problems = [], []
        for row in rows:
            try:
                problems.append(_problem(row, used, gold))
                whole.append(row)
            except DamagedRowError as error:
                self.damage.add(error)
        self.rows += len(whole)
        return whole, problems

    def _with_golds(
        self,
        rows: Sequence[Row],
        used: dict[str, str],
        candidates: Sequence[str],
        problems: list[Problem],
        responses: Sequence[Responses],
    ) -> list[Problem]:
        """The rows' problems with the first column of gold answers that can be trusted, which is noted in `used`.

        `problems` are as read with the first of the `candidates`.
        """
        question = ""
        for column in candidates:
            problems = problems if column == candidates[0] else [_problem(row, used, column) for row in rows]
            is_trusted = "answer" in self.chosen or not is_vague(column)
            if not is_trusted and (fault := fault_as_gold(column, [row for _, row in rows], problems, responses)):
                self.remarks[f"The column {column!r} is not taken for the gold answer: {fault.cause}."] = None
                question = question or (
                    "" if fault.is_certain else f"The column {column!r} may not be it: {fault.cause}"
                )
            elif any(problem.answer for problem in problems):
                used["answer"] = column
                if odd := next((p.answer for p in problems if DECIMAL_COMMA.fullmatch(p.answer)), None):
                    self.remarks[f"A gold such as {odd} is graded as a list. If it is a decimal, write a point."] = None
                return problems
        if question and not self.has_golds:
            raise ZerorlError(
                f"{rows[0][0].rpartition(', ')[0]}: which column is the gold answer? {question}.\n"
                "Name it with --column answer=NAME, or name the problems with --problems. "
                "If there is none, pass --column answer= with no name."
            )
        return [replace(problem, answer="") for problem in problems]


def _responses(where: str, row: Mapping[str, Any], used: Mapping[str, str]) -> Responses:
    texts = _texts(row[used["response"]], where)
    if "thinking" in used and (thinking := row[used["thinking"]]) and len(texts) == 1:
        texts = [f"<think>{thinking}</think>{texts[0]}"]
    verdicts = as_verdict(row[used["verdict"]]) if "verdict" in used else None
    return list(zip(texts, verdicts if verdicts and len(verdicts) == len(texts) else [None] * len(texts), strict=True))


def _problem(row: Row, used: Mapping[str, str], answer: str | None) -> Problem:
    """Rows are the same problem if they share their gold and their question or id. A gold alone is no evidence."""
    roles = {role: used[role] for role in ("question", "id") if role in used}
    roles |= {"solution" if "solution" in answer else "answer": answer} if answer else {}
    where, cells = row
    reading = read_row(where, cells, replace(_layout(tuple(cells)), roles=roles))
    question = as_context(reading.earlier) + reading.problem.question
    return replace(
        reading.problem, id=reading.problem.id or ("" if question else where), question=question, solution=None
    )


@lru_cache(maxsize=16)
def _layout(names: tuple[str, ...]) -> Layout:
    return find_layout(names, {})


def _texts(value: Any, where: str) -> list[str]:
    """A response is text or a list of chat messages, and a row may hold a list of responses."""
    if isinstance(value, str) and value.startswith("[") and isinstance(listed := structured(value), list):
        value = listed  # A CSV file holds a list as text.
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
