"""Tell a dump's gold answers from the answers that were extracted from its responses, which often share their name."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from zerorl.grading.extract import extract
from zerorl.grading.gold import identity
from zerorl.problems.cells import is_filled
from zerorl.problems.columns import named
from zerorl.records import Problem

Responses = Sequence[tuple[str, bool | None]]
"""The responses of one row, each with the dump's own verdict if it has one."""

MAX_READ = 2000  # responses whose answers are compared with a column
SUSPECT_ROWS = 20
SUSPECT_SHARE = 0.95
_VAGUE = "label labels answer final_answer answers result solution worked_solution extra_info.answer"
_EXTRACTED = "pred predicted_answer extracted extracted_answer model_answer parsed_answer filtered_resps"
_VERDICTS = dict.fromkeys(("1", "1.0", "true", "correct", "right"), True)
_VERDICTS |= dict.fromkeys(("0", "0.0", "-1", "-1.0", "false", "incorrect", "wrong"), False)


class Fault(NamedTuple):
    cause: str
    is_certain: bool


def is_vague(column: str) -> bool:
    return bool(named([column], _VAGUE.split()))


def by_trust(columns: Sequence[str]) -> list[str]:
    """Names such as `ground_truth` first. `result` is never taken for the gold."""
    return [*(name for name in columns if not is_vague(name)), *named(columns, _VAGUE.replace("result", "").split())]


def as_verdict(cell: Any) -> list[bool] | None:
    """The verdict in a cell, or the list of them. None if it holds anything else."""
    words = re.findall(r"[^\s,\[\]]+", str(cell).lower()[:100_000])
    return [_VERDICTS[word] for word in words] if words and all(word in _VERDICTS for word in words) else None


def fault_as_gold(
    column: str, rows: Sequence[Mapping[str, Any]], problems: Sequence[Problem], responses: Sequence[Responses]
) -> Fault | None:
    """Why a column with a vague name does not hold gold answers, or may not."""
    cells = [str(row[column]).strip() for row in rows]
    if column.lower().startswith("label") and all(as_verdict(row[column]) for row in rows if is_filled(row[column])):
        return Fault("its values look like verdicts", True)
    are_copies = all([cell] == [text.strip() for text, _ in own] for cell, own in zip(cells, responses, strict=True))
    if are_copies and any(re.search(r"\s|\\boxed", cell) for cell in cells):
        return Fault("it repeats the responses", True)

    golds: dict[str, set[object]] = {}
    follows: list[tuple[bool, bool | None]] = []
    stride = sum(map(len, responses)) // MAX_READ | 1  # It is odd, since groups of responses seldom are.
    for place, (problem, own) in enumerate(zip(problems, responses, strict=True)):
        if problem.answer:
            golds.setdefault(problem.question or problem.id, set()).add(gold := identity(problem.answer))
            said = [(extract(text).parts, verdict) for text, verdict in own] if place % stride == 0 else []
            follows += [(identity(", ".join(parts)) == gold, verdict) for parts, verdict in said if parts]
    if not follows:
        return None
    share = fmean(same for same, _ in follows)
    if share >= 0.9 and any(len(values) > 1 for values in golds.values()):
        return Fault("it differs between the responses to one question, and follows what each of them says", True)
    if called_wrong := [same for same, verdict in follows if verdict is False]:
        cause = f"it is what {sum(called_wrong):,} of the {len(called_wrong):,} responses say that the dump calls wrong"
        return Fault(cause, False) if fmean(called_wrong) > 0.5 and share > 0.5 else None
    has_evidence = named(rows[0], _EXTRACTED.split()) or any(verdict for _, verdict in follows)
    if share >= SUSPECT_SHARE and len(follows) >= SUSPECT_ROWS and not has_evidence:
        return Fault(f"it is what {share:.0%} of the responses say, as if it were extracted from them", False)
    return None
