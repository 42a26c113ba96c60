"""Recognise the columns of a table of problems or of rollouts by their usual names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zerorl.errors import ZerorlError, nearest

Chosen = Mapping[Any, str | tuple[str, ...]]
"""The columns that the user has named, by role. Only a question can have several, which are joined."""

# For each role, the usual names in order of trust. The dotted ones are verl's and lm-evaluation-harness's.
USUAL: dict[str, str] = {
    "question": "question problem extra_info.question question_text problem_statement query prompt input instruction "
    "messages context_messages conversations conversation questions problems doc.question doc.problem doc.query "
    "doc.prompt doc.input content",
    "answer": "reward_model.ground_truth answer final_answer gt_answer gold_answer correct_answer expected_answer "
    "reference_answer gtruth_answer ground_truth gts gold target gt reference doc.answer label labels result answers "
    "output",
    "solution": "solution worked_solution extra_info.solution extra_info.answer rationale explanation",
    "level": "level difficulty difficulty_level extra_info.level",
    "subject": "subject type topic category extra_info.subject",
    "id": "unique_id id problem_id question_id doc_id uid uuid idx extra_info.index",
}
OF_ROLLOUTS: dict[str, str] = {
    "response": "response completion generation model_output model_response responses completions generations resps "
    "generated_responses generated_text output outputs message_content code rollout prediction predictions predict "
    "text",
    "thinking": "message_thinking reasoning_content thinking",
    "verdict": "is_correct correct acc exact_match score",
    "step": "step global_step training_step iteration",
    "tokens": "tokens completion_tokens response_tokens num_tokens response_length completion_length",
}
_BODY = "instruction body context passage paragraph table_title table"
_OPTIONS = "choices.text options choices answer_choices"
_RIGHT_OPTION = "correct correct_option correct_choice answer_key"


class NoGoldError(ZerorlError):
    """A source has no column of answers."""


@dataclass(frozen=True)
class Layout:
    """Which of a row's columns make its problem."""

    roles: dict[str, str]
    body: tuple[str, ...] = ()
    """The columns that go before the question, such as SVAMP's first half or TabMWP's table."""
    options: tuple[str, ...] = ()
    """The column that lists a multiple-choice question's options, or a column for each."""
    numbers: str | None = None
    """The column that may hold a Countdown puzzle's numbers."""
    other_answers: tuple[str, ...] = ()
    """Further columns that may hold the answer, in a row where the first is empty."""

    @property
    def columns(self) -> list[str]:
        return [name for name in (*self.body, *self.roles.values(), *self.options, self.numbers) if name]

    @property
    def has_question(self) -> bool:
        return "question" in self.roles or bool(self.numbers and "answer" in self.roles)

    @property
    def has_gold(self) -> bool:
        return "answer" in self.roles or "solution" in self.roles


def column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold().rstrip(":*")


def named(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Those of `names` that are among `wanted`, in any letter case and spacing, and in the order of `wanted`."""
    by_key = {column_key(name): name for name in names}
    return [by_key[key] for key in map(column_key, wanted) if key in by_key]


def chosen_names(chosen: Chosen, role: str | None = None) -> list[str]:
    """The columns that the user has named for `role`, or for any role."""
    values = [value for key, value in chosen.items() if role in (key, None)]
    return [name for value in values for name in ([value] if isinstance(value, str) else value)]


def find_columns(names: Iterable[str], chosen: Chosen, usual: Mapping[str, str] = USUAL) -> dict[str, list[str]]:
    """For each role, the columns that may hold it, best first."""
    names = list(names)
    taken = named(names, chosen_names(chosen))
    free = [name for name in names if name not in taken]
    return {
        role: named(names, chosen_names(chosen, role)[-1:]) if role in chosen else named(free, known.split())
        for role, known in usual.items()
    }


def has_usual_name(names: Iterable[str]) -> bool:
    return bool(named(names, f"{USUAL['question']} {USUAL['answer']}".split()))


def find_layout(names: Sequence[str], chosen: Chosen) -> Layout:
    """The columns that the user has named for the question are taken to hold all of it."""
    found = find_columns(names, chosen)
    roles = {role: columns[0] for role, columns in found.items() if columns}
    free = [] if "question" in chosen else [name for name in names if name not in roles.values()]
    lettered = max((named(free, [f"{word}{c}" for c in "abcde"]) for word in ("", "option", "choice")), key=len)
    options = named(free, _OPTIONS.split())[:1] or (lettered if len(lettered) > 3 else [])
    answers = found["answer"] + (named(free, _RIGHT_OPTION.split()) if options and "answer" not in chosen else [])
    if answers:
        roles["answer"] = answers[0]
    body = named(names, chosen_names(chosen, "question")[:-1]) + named(free, _BODY.split())
    numbers = next(iter(named(names, ["numbers", "nums"])), None)
    return Layout(roles, tuple(body), tuple(options), numbers, tuple(answers[1:]))


def has_problems(names: Sequence[str], chosen: Chosen, needs_gold: bool = True) -> bool:
    layout = find_layout(names, chosen)
    return layout.has_question and (layout.has_gold or not needs_gold)


def check_chosen(where: str, names: Sequence[str], chosen: Chosen) -> None:
    for name in chosen_names(chosen):
        if not named(names, [name]):
            raise ZerorlError(f"{where}: there is no column '{name}'. {nearest(name, names)}")


def no_column(where: str, role: str, names: Sequence[str], how: str = "set data.columns to {ROLE: NAME}") -> str:
    """The message for a role that no column has. `how` says how to name one."""
    return (
        f"{where}: no {role} column among {', '.join(repr(name[:30]) for name in names[:12])}.\n"
        f"Call it '{role}', or {how.replace('ROLE', role)}."
    )


def flat_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    """The row with each field of an object also as a column of its own, such as `extra_info.index`."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        flat[str(name)] = value
        if isinstance(value, dict):
            for inner, cell in value.items():
                flat[f"{name}.{inner}"] = cell
    return flat
