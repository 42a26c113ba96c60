"""Read another tool's log of scalars: a table of steps, TRL's `trainer_state.json` or verl's console."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from zerorl.errors import ZerorlError, nearest
from zerorl.problems.columns import OF_ROLLOUTS, find_columns, flat_row
from zerorl.problems.tables import SUFFIXES, read_rows
from zerorl.records import Row
from zerorl.system.text import check_count, parse_json, read_text, text_lines

MAX_STEPS = 1_000_000
_HELD_OUT = r"(eval|val|valid|validation|test)(-core)?[_/ ]"
ROLES = {
    "step": [r"(train/|training/)?global_step", r"_?step|steps|iteration|iter"],
    "score": [
        rf"{_HELD_OUT}(.*[_/])?(acc|accuracy|greedy|test_score|pass@1)(/.*)?|{_HELD_OUT}rewards/.*accuracy.*/mean",
        rf"{_HELD_OUT}(.*/)?(reward|score)(/mean(@\d+)?)?",
    ],
    "reward": [r"(train[_/])?((avg|mean)_)?rewards?([_/](avg|mean))?|critic/score/mean", r"(train[_/])?acc(uracy)?"],
    "length": [r"(train[_/])?(avg_|mean_)?((response|completion)s?[_/](mean_)?)?len(gth)?([_/](avg|mean))?"],
    "entropy": [r"(train[_/]|actor/)?entropy(_avg|_mean)?", "actor/entropy_loss"],
    "kl": [r"(train[_/]|actor/|critic/|objective/)?kl(_loss|_avg)?", "actor/reward_kl_penalty"],
    "grad_norm": [r"(train[_/]|actor/)?grad_norm"],
    "loss": [r"(train[_/])?loss|actor/pg_loss"],
    "ratio": [r"(train[_/])?(policy_)?ratio"],
    "truncated": [r"(train/)?(truncated|completions/clipped_ratio)|response_length/clip_ratio"],
    "equal_rewards": [r"(train/)?frac_reward_zero_std"],
}
"""For each role, the names that its column may have, the best first."""
_DECIMAL_COMMA = re.compile(r"^-?0,|\d,(?!\d{3}(?!\d))")
_CONSOLE_LINE = re.compile(r"(?<![\w/])step:(\d+) - ")
_CONSOLE_VALUE = re.compile(r" - (\S+):(?:np\.\w+\(|tensor\()?(-?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf))(?![\w.])")


class ScalarLog(NamedTuple):
    series: dict[str, dict[float, float]]
    """For each role, its values by step."""
    columns: dict[str, str]
    remarks: list[str]


def find_log(source: Path, chosen: Mapping[str, str]) -> Path | None:
    """The log of scalars that `source` is or holds. None if it is to be read as responses."""
    if source.is_dir():
        states = [*source.glob("trainer_state.json"), *source.glob("checkpoint-*[0-9]/trainer_state.json")]
        has_responses = (source / "completions").is_dir() or "response" in chosen
        return None if has_responses else max(states, key=_checkpoint_step, default=None)
    if not source.is_file() or "response" in chosen:
        return None
    if source.suffix.lower() not in SUFFIXES or chosen.keys() & ROLES.keys() - {"step"}:
        return source if source.suffix.lower() in ("", ".log", ".out", *SUFFIXES) else None
    with suppress(ZerorlError):  # The reader of responses then says what is wrong.
        names = {name for _, row in islice(_rows(source, chosen), 100) for name in row}
        has_responses = bool(find_columns(names, {}, OF_ROLLOUTS)["response"]) or "messages" in names
        return source if not has_responses and ("step" in chosen or _matching("step", names)) else None
    return None


def read_log(file: Path, chosen: Mapping[str, str]) -> ScalarLog:
    """`chosen` names columns by role. Where a step is logged again, as after a restart, its last values count."""
    rows = list(islice(_rows(file, chosen), MAX_STEPS + 1))
    check_count(file, len(rows), MAX_STEPS)
    if not rows:
        raise ZerorlError(f"{file} logs no steps. verl's console has lines that begin with 'step:1 - '.")
    names = list(dict.fromkeys(name for _, row in rows for name, value in row.items() if value not in (None, "")))
    columns, remarks = _columns(file, names, chosen)
    cells = (str(row.get(name, "")) for _, row in rows for name in columns.values())
    marks = ".," if any(map(_DECIMAL_COMMA.search, cells)) else ",."
    series: dict[str, dict[float, float]] = {role: {} for role in columns if role != "step"}
    replaced, count = 0, 0
    for where, row in rows:
        step, *values = (_number(row.get(name), marks, f"{where}, {name}") for name in columns.values())
        for found, value in zip(series.values(), values, strict=True):
            if step is not None and value is not None:
                replaced, count = replaced + (found.get(step, value) != value), count + 1
                found[step] = value
    if replaced > 0.4 * count:
        raise ZerorlError(f"{file} gives most steps more than once, so it seems to hold several runs. Keep one.")
    remarks += (
        [f"{replaced:,} values were logged again for the same step, and the later ones count."] if replaced else []
    )
    return ScalarLog({role: dict(sorted(found.items())) for role, found in series.items() if found}, columns, remarks)


def _checkpoint_step(state: Path) -> float:
    step = state.parent.name.removeprefix("checkpoint-")
    return int(step) if step.isdecimal() else float("inf")


def _rows(file: Path, chosen: Mapping[str, str]) -> Iterator[Row]:
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES or (suffix == ".txt" and any(map(_CONSOLE_LINE.search, text_lines(file)))):
        for number, line in enumerate(text_lines(file), 1):
            if found := _CONSOLE_LINE.search(line):
                yield f"{file}, line {number}", {"step": found[1]} | dict(_CONSOLE_VALUE.findall(line))
    elif suffix == ".json" and re.search(r'(?m)^(\{.*)?\s*"log_history":', text := read_text(file)):
        state = parse_json(text, file)
        if not isinstance(state, dict) or not isinstance(history := state.get("log_history"), list):
            raise ZerorlError(f"{file} has no list under log_history, as TRL's trainer_state.json has.")
        # The last entry sums up the whole run.
        steps = (row for row in history if isinstance(row, dict) and "train_runtime" not in row)
        yield from ((f"{file}, entry {number}", row) for number, row in enumerate(steps, 1))
    else:

        def is_header(names: Sequence[str]) -> bool:
            return len(names) > 1 and (chosen.get("step") in names or bool(_matching("step", names)))

        yield from ((where, flat_row(row)) for where, row in read_rows(file, is_header))


def _matching(role: str, names: Iterable[str]) -> list[str]:
    """Weights & Biases puts the run's name before a metric's, and verl's file logger puts `data.`."""
    bare = {name: str(name).rpartition(" - ")[2].removeprefix("data.").strip() for name in names}
    found = ([name for name in bare if re.fullmatch(pattern, bare[name], re.IGNORECASE)] for pattern in ROLES[role])
    return next((matches for matches in found if matches), [])


def _columns(file: Path, names: list[str], chosen: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    columns, remarks = {}, []
    for role in ROLES:
        if (name := chosen.get(role)) and name not in names:
            raise ZerorlError(f"{file} has no column '{name}'. {nearest(name, names[:40])}")
        found = [chosen[role]] if role in chosen else _matching(role, set(names) - set(chosen.values()))
        if found := [name for name in names if name in found]:
            columns[role] = found[0]
            remarks += [f"For another {role} than {found[0]}, pass --column '{role}={name}'." for name in found[1:2]]
    for role, is_found in (("step", "step" in columns), ("score", columns.keys() & {"score", "reward"})):
        if not is_found:
            raise ZerorlError(
                f"{file} has no responses, and no column that is known as a {role}. It has: {', '.join(names[:20])}.\n"
                f"Name one with --column {role}=NAME, or the responses with --column response=NAME."
            )
    return columns, remarks


def _number(cell: Any, marks: str, where: str) -> float | None:
    """`marks` are the log's own for thousands and for decimals."""
    if (text := str(cell).strip().removesuffix("%")).lower() in ("", "none", "null", "na", "n/a", "-"):
        return None
    thousands, decimal = marks[0], marks[1]
    is_grouped = re.match(rf"-?[1-9]\d{{0,2}}([{thousands}\s]\d{{3}})+(?!\d)", text)
    with suppress(ValueError):
        if is_grouped or thousands not in text:
            digits = re.sub(rf"[{thousands}\s]", "", text) if is_grouped else text
            return float(digits.replace(decimal, "."))
    raise ZerorlError(
        f"{where}: {text[:40]!r} is not a number with the log's decimal mark, '{decimal}'. Mend that cell."
    )
