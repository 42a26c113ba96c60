"""The plain records that pass between the stages of a run and are stored in its folder."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["correct", "wrong", "no_answer", "hedged", "timeout", "error", "no_gold"]
Form = Literal["box", "hashes", "tag", "statement", "bare"]
Stop = Literal["end_token", "stop_string", "length"]

Row = tuple[str, dict[str, Any]]
"""Where a row of a table is, for messages, and its values by column."""

STRICT_FORMS = ("box", "hashes", "tag")
UNGRADED = ("timeout", "error", "no_gold")


SOURCE_COLUMNS = "zerorl_source_columns"


class ChatQuestion(str):
    """A question that came as several messages. As a string it is their text, and a chat template gets the messages."""

    messages: list[dict[str, str]]
    """Each with its `role` and `content`. The last is the user's."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A question and its gold answer, as written in the source."""

    id: str
    question: str
    answer: str
    solution: str | None = None
    level: float | None = None
    subject: str | None = None
    numbers: tuple[int, ...] | None = None
    """For a Countdown puzzle, the numbers that must be combined into `answer`."""
    extra: dict[str, Any] = field(default_factory=dict, hash=False)
    """The source's other columns, by their own names."""
    grader: str | None = None
    """Set if a method judges the responses, as `KIND:DETAILS`. Then `answer` is only one of the right ones."""
    source_columns: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The columns that the fields above were read from, unchanged, for TRL's rewards. Episode files leave them out."""

    def as_row(self, with_source: bool = False) -> dict[str, Any]:
        """The problem as a row that loads as the same problem, except that no row can name a `grader`."""
        row = {name: getattr(self, name) for name in ("id", "question", "answer", "solution", "level", "subject")}
        row |= {"question": self.question.messages} if isinstance(self.question, ChatQuestion) else {}
        row |= {"numbers": self.numbers} if self.numbers else {}
        row |= {SOURCE_COLUMNS: self.source_columns} if with_source and self.source_columns else {}
        return row | {name: value for name, value in self.extra.items() if name not in row}

    def _repr_html_(self) -> str:
        from zerorl.report.cards import card

        return card("problem", problem=self)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the grader read in a response, and what it made of it."""

    outcome: Outcome
    extracted: str | None
    reason: str
    form: Form | None = None
    """How the answer was given."""
    rule: str | None = None
    """The extraction rule that decided what the answer is, or that there is none. `docs/grading.md` lists them."""

    @property
    def correct(self) -> bool:
        """Right under lenient extraction: in whatever form the answer came."""
        return self.outcome == "correct"

    @property
    def marked(self) -> bool:
        """One answer was given in a box, after `####` or in answer tags."""
        return self.form in STRICT_FORMS and self.outcome not in ("no_answer", "hedged")

    @property
    def strict(self) -> bool:
        """Right under strict extraction."""
        return self.correct and self.marked

    def _repr_html_(self) -> str:
        from zerorl.report.cards import card

        return card("verdict", verdict=self)


@dataclass(slots=True)
class Move:
    """What the model saw, did and earned in one turn of a multi-turn episode."""

    observation: str
    state: int
    """A number that is equal for turns that begin in the same situation."""
    tag: str | None
    """The tag around the thought. It is None if the turn is malformed, and empty if the reply is free text."""
    thought: str
    action: str | None
    result: str = ""
    admissible: bool = False
    repeated: bool = False
    """The same action was taken in the same state before."""
    reward: float | None = None
    """The episode's reward, less this turn's format penalty."""
    step_reward: float | None = None
    """A second reward that a method gives to this turn alone."""
    carried_out: list[str] | None = None
    """Set if the action stood for several of the environment's own."""
    task: str | None = None
    """Set on an episode's first move if its observation holds more than the task, such as examples."""

    @property
    def actions(self) -> list[str]:
        """What the environment was given."""
        return self.carried_out or ([self.action] if self.action else [])

    @property
    def is_note(self) -> bool:
        """Whether the model was asked only for a thought, which its tag then names."""
        return bool(self.tag) and self.action is None


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What came back from one call of a tool."""

    tool: str
    """The tool's name. It is empty if the call named none that exists."""
    output: str
    failed: bool


class TruncatedText(str):
    """A reply that ran into the length limit. The grader, also when a plug-in calls it, ignores its unfinished end."""


@dataclass(slots=True)
class Turn:
    """One prompt and what the model wrote. `ids` are as sampled; `text` is cut at the stop rule."""

    prompt_ids: list[int]
    ids: list[int]
    text: str
    stop: Stop
    entropy: float
    """Mean over `ids`, in nats, of the distribution that each was drawn from."""
    advantage: float = 0.0
    move: Move | None = None
    entropy_weights: list[float] | None = None
    """Each token's share of the entropy bonus, if they are not all 1."""
    token_advantages: list[float] | None = None
    """Set if each token has an advantage of its own. Then `advantage` is their mean."""
    logprobs: list[float] | None = None
    """The log-probability of each of `ids` under the distribution that it was drawn from, if it was sampled."""
    env_reward: float | None = None
    """The reward that the environment gave for this turn, if it gave one."""
    tool_results: list[ToolResult] | None = None
    """Set if the turn called tools. The next turn then goes on with the same response."""
    server_tokens: int | None = None
    """Set if a server wrote the turn: its length there. Then `ids` are made from its text, and `entropy` is unknown."""

    @property
    def reply(self) -> str:
        """The text as an environment or the grader is given it."""
        return TruncatedText(self.text) if self.stop == "length" else self.text


@dataclass(slots=True)
class Episode:
    """One attempt at one problem. Attempts that are compared with each other share a `group`."""

    problem: Problem
    group: int
    turns: list[Turn]
    verdict: Verdict
    formatted: bool = False
    """The response gives one answer in the format that the prompt asks for."""
    rewards: dict[str, float] = field(default_factory=dict)
    """Each part of the reward before its weight."""
    reward: float | None = None
    """The weighted sum. It is None if a part could not score the episode, which then has no advantage."""
    extra: dict[str, Any] = field(default_factory=dict)
    """What TRL reward functions passed to `log_extra`, by column."""

    @property
    def response(self) -> str:
        """The model's last reply. The output of any tools that it called stands in it, in fenced blocks."""
        text = ""
        for turn in responses(self.turns)[-1]:
            text += turn.text
            for result in turn.tool_results or ():
                text = text.removesuffix("\n") + f"\n```output\n{result.output}\n```\n"
        return TruncatedText(text) if self.truncated else text

    @property
    def truncated(self) -> bool:
        return self.turns[-1].stop == "length"

    @property
    def tokens(self) -> int:
        return sum(turn.server_tokens or len(turn.ids) for turn in self.turns)

    @property
    def moves(self) -> list[Move]:
        return [turn.move for turn in self.turns if turn.move]


def responses(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Turns by the response that they belong to. Each is a response of its own, unless tool calls join it to others."""
    found: list[list[Turn]] = []
    for turn in turns:
        if found and found[-1][-1].tool_results:
            found[-1].append(turn)
        else:
            found.append([turn])
    return found


def common_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def groups(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """Episodes by group, in order of first appearance."""
    found: dict[int, list[Episode]] = {}
    for episode in episodes:
        found.setdefault(episode.group, []).append(episode)
    return list(found.values())


class Numeral(str):
    """A number in JSON, or an unquoted number or boolean in YAML. It stays as written: its spelling may matter."""


def json_value(value: Any) -> Any:
    """A cell of a table as JSON can hold it. A missing value becomes None, and one of no JSON type becomes text."""
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        value = value.tolist()
    if isinstance(value, Numeral) and len(value) < 100:
        return json.loads(value)
    if isinstance(value, Mapping):
        return {str(key): json_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(inner) for inner in value]
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
