"""Recognise a table's columns and make each row a `Problem`."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from zerorl.errors import ZerorlError, nearest
from zerorl.grading.gold import gold_in, is_worked
from zerorl.problems.tables import Row, check_count
from zerorl.records import Problem, json_value
from zerorl.spec.task import Role

# For each role, the usual names in order of trust. The dotted ones are verl's.
USUAL: dict[Role, str] = {
    "question": "question problem extra_info.question question_text problem_statement query prompt input instruction "
    "messages questions problems",
    "answer": "reward_model.ground_truth answer final_answer gt_answer gold_answer correct_answer expected_answer "
    "reference_answer gtruth_answer ground_truth gold target gt label result answers output",
    "solution": "solution worked_solution extra_info.solution extra_info.answer rationale explanation",
    "level": "level difficulty difficulty_level extra_info.level",
    "subject": "subject type topic category extra_info.subject",
    "id": "unique_id id problem_id question_id uid uuid idx extra_info.index",
}
# In JSON, \b, \f, \t and \r are escapes, so "\boxed" with one backslash is valid and silently garbled.
_LOST_BACKSLASH = re.compile(r"\x08(?:oxed|egin|inom|eta|ar)|\x0crac|\t(?:imes|ext\{|heta)|\right[)\]|]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEMPLATED = re.compile(
    r"(?:<\|im_start\|>system.*?)?<\|im_start\|>user\n(.*?)(?:\nPlease reason step by step[^\n]*)?<\|im_end\|>.*"
    r"|Question:\n(.*)\nAnswer:\nLet's think step by step\.\s*",
    re.DOTALL,
)


class NoGoldError(ZerorlError):
    """A source has no column of answers."""


def column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold().rstrip(":*")


def find_columns(names: Iterable[str], chosen: Mapping[Role, str]) -> dict[Role, list[str]]:
    """For each role, the columns that may hold it, best first."""
    by_key = {column_key(name): name for name in names}
    taken = {column_key(name) for name in chosen.values()}
    found = {}
    for role, usual in USUAL.items():
        keys = (
            [column_key(chosen[role])]
            if role in chosen
            else [k for k in map(column_key, usual.split()) if k not in taken]
        )
        found[role] = [by_key[key] for key in keys if key in by_key]
    return found


def has_problems(names: Sequence[str], chosen: Mapping[Role, str], needs_gold: bool = True) -> bool:
    columns = find_columns(names, chosen)
    return bool(columns["question"] and (columns["answer"] or columns["solution"] or not needs_gold))


def to_problems(source: str, rows: Iterable[Row], chosen: Mapping[Role, str], needs_gold: bool = True) -> list[Problem]:
    """One problem for each row that is not empty. Those without a question or a gold are left for the filters."""
    layouts: dict[tuple[str, ...], dict[Role, list[str]]] = {}
    problems: list[Problem] = []
    ids: Counter[str] = Counter()
    for where, nested in rows:
        row = flat_row(nested)
        if all(value is None or (isinstance(value, str) and not value.strip()) for value in row.values()):
            continue
        if (names := tuple(row)) not in layouts:
            layouts[names] = find_columns(names, chosen)
        columns = layouts[names]
        if not columns["question"]:
            raise _missing(where, "question", names, chosen)
        problem = row_problem(where, row, columns, str(len(problems)))
        used = {found[0] for found in columns.values() if found} | ({"numbers"} if problem.numbers else set())
        problem.extra.update({str(name): json_value(value) for name, value in nested.items() if str(name) not in used})
        ids[problem.id] += 1
        problems.append(problem if ids[problem.id] == 1 else replace(problem, id=f"{problem.id}#{ids[problem.id]}"))
        check_count(source, len(problems))
    if not problems:
        raise ZerorlError(f"{source} has no rows. It needs a question and an answer in each.")
    every_name = list(dict.fromkeys(name for names in layouts for name in names))
    for role in chosen:
        if not find_columns(every_name, chosen)[role]:
            raise _missing(source, role, every_name, chosen)
    if not has_problems(every_name, chosen, needs_gold):
        raise _missing(source, "answer", every_name, chosen)
    return problems


def _missing(where: str, role: Role, names: Sequence[str], chosen: Mapping[Role, str]) -> ZerorlError:
    if role in chosen:
        return ZerorlError(f"{where}: there is no column '{chosen[role]}'. {nearest(chosen[role], names)}")
    return (NoGoldError if role == "answer" else ZerorlError)(
        f"{where}: no {role} column among {', '.join(repr(name[:30]) for name in names[:12])}.\n"
        f"Call it '{role}', or set data.columns to {{{role}: NAME}}."
    )


def flat_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": cell for inner, cell in value.items()}
        else:
            flat[str(name)] = value
    return flat


def row_problem(where: str, row: Mapping[str, Any], columns: Mapping[Role, list[str]], name: str = "") -> Problem:
    """`name` is the id of a row that has none."""
    text = {role: _text(row[found[0]], f"{where}: the {role}") if found else "" for role, found in columns.items()}
    answer, solution = text["answer"], text["solution"]
    # Some sets keep the working in the answer column, and some keep the bare answer in the solution column.
    if is_worked(answer) or re.search(r"\nA: |(?i:answer is)", answer):
        answer, solution = gold_in(answer), solution or answer
    elif not answer and solution:
        is_bare = (
            not is_worked(solution) and "=" not in solution and not re.search(r"(?<![\\\w])[^\W\d]{2,} ", solution)
        )
        answer = solution if is_bare else gold_in(solution)
    level = re.fullmatch(r"(?:level|lvl|l)?\s*0*(\d{1,3})(?:[.,]0+)?", text["level"].lower())
    numbers = row.get("numbers") if text["subject"] == "countdown" and answer.isdecimal() else None
    is_puzzle = numbers is not None and all(str(n).isdecimal() for n in numbers) and not isinstance(numbers, str)
    question = text["question"]
    if templated := _TEMPLATED.fullmatch(question):  # SimpleRL's files have its prompt written around the question
        question = (templated[1] or templated[2] or "").strip()
    return Problem(
        text["id"] or name,
        question,
        answer,
        solution or None,
        int(level[1]) if level else None,
        text["subject"] or None,
        tuple(map(int, numbers)) if numbers is not None and is_puzzle else None,
    )


def _text(value: Any, what: str) -> str:
    if isinstance(value, str):
        if lost := _LOST_BACKSLASH.search(value):
            raise ZerorlError(
                f"{what} holds {lost[0]!r}, a LaTeX command that lost its backslash. In JSON, write \\\\."
            )
        if not value.isascii() and _SURROGATE.search(value):
            raise ZerorlError(f"{what} holds half of a Unicode character. The text was cut or damaged.")
        return unicodedata.normalize("NFC", value.replace("\r\n", "\n")).strip()
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return _text(value.tolist(), what)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, datetime.date | datetime.timedelta):
        raise ZerorlError(
            f"{what} is the date or time {value}, which is what a spreadsheet makes of 1/2 or 3-4. "
            "Format the column as text and type it again."
        )
    if isinstance(value, list | tuple):
        if value and all(isinstance(message, dict) for message in value):
            asked = [message.get("content") for message in value if message.get("role", "user") == "user"]
            return _text(asked[-1] if asked else None, what)
        return ", ".join(_text(part, what) for part in value)
    if isinstance(value, bytes):
        return _text(value.decode(errors="surrogateescape"), what)
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value)
