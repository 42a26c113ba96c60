"""The settings of what a run is asked and paid for."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from zerorl.spec.section import Commas, Fraction, Section, Strings, Text, matching

AnswerType = Literal["integer", "number", "expression", "list", "choice", "text"]
Role = Literal["question", "answer", "solution", "level", "subject", "id"]
EnvName = Annotated[
    str, matching(r"household|alfworld|scienceworld|[\w.]+:[\w.]+", "household, alfworld, scienceworld or module:Class")
]
MAX_PROBLEMS = 1_000_000


def parse_levels(value: Any) -> tuple[int, ...] | None:
    """Read `3`, `"Level 3"`, `"3-5"`, `"1,3-4"` or a list of those."""
    if value is None or value == "all":
        return None
    parts = value if isinstance(value, list | tuple | set | range) else str(value).split(",")
    levels: set[int] = set()
    for part in parts:
        bound = r"(?:levels?\s*)?(\d{1,3})"
        match = re.fullmatch(rf"{bound}(?:\s*[-\u2013]\s*{bound})?", str(part).strip().lower())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError("write levels as 3, 3-5 or 1,3,5")
        levels.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not levels:
        raise ValueError("name at least one level")
    return tuple(sorted(levels))


class DataSpec(Section):
    source: Text = "stories"
    """Training problems: a catalogue name, a hub id or a file."""
    folder: Text | None = None
    """A folder that holds the catalogue's sets as files, used in place of the hub. Default: `$ZERORL_DATA`."""
    columns: dict[Role, str] = Field({})
    """The source's column names, where they are not the usual ones: `{question: Aufgabe, answer: Ergebnis}`."""
    size: int = Field(4000, ge=10, le=200_000)
    """How many training problems a generated family makes."""
    seed: int = Field(0, ge=0)
    """Seeds the generated families, the held-out split and the evaluation subsets, so that runs share them."""
    heldout: int = Field(256, ge=1, le=100_000)
    """Problems set aside as the set `heldout`; from a file or the hub, a fifth at most."""
    levels: Annotated[tuple[int, ...] | None, BeforeValidator(parse_levels)] = None
    """Difficulty levels to keep, such as `3-5`."""
    subjects: Annotated[tuple[Text, ...] | None, Commas] = None
    """Subjects to keep."""
    answer_types: Annotated[tuple[AnswerType, ...] | None, Commas] = None
    """Kinds of gold answer to keep: integer, number, expression, list, choice, text."""
    max_prompt_tokens: int | None = Field(None, ge=1)
    """Drop problems whose whole prompt is longer. A run always drops those that the model has no room for."""
    drop_diagrams: bool = False
    """Drop problems that hold Asymptote or TikZ code."""
    drop_duplicates: bool = True
    """Drop repeats and near-repeats of an earlier problem."""
    drop_overlap: bool = True
    """Drop training problems that repeat one in an evaluation set."""
    pass_rate: Annotated[tuple[Fraction, Fraction] | None, Commas] = None
    """Keep problems that the untrained model solves this often, such as `[0.1, 0.9]`. Measured once, then cached."""
    pass_rate_samples: int = Field(8, ge=1)
    """Samples per problem for that measurement."""

    @field_validator("pass_rate")
    @classmethod
    def _ordered(cls, band: tuple[float, float] | None) -> tuple[float, float] | None:
        if band and band[0] > band[1]:
            raise ValueError("put the lower bound first")
        return band


class PromptSpec(Section):
    style: Literal["plain", "boxed", "r1", "chat"] = "plain"
    """The prompt, its stop rules and its answer format: plain, boxed, r1 or chat."""
    template: str | None = None
    """Your own wording, with `{question}` once. With the chat style it is the user's message."""
    shots: int = Field(0, ge=0)
    """Worked examples put before every question, in training too."""
    stop: Strings = ()
    """Strings that end a response, besides the style's own."""

    @field_validator("template")
    @classmethod
    def _has_question(cls, template: str | None) -> str | None:
        if template is not None and template.count("{question}") != 1:
            raise ValueError("a template holds {question} exactly once")
        return template


class RewardSpec(Section):
    correct: float = 1.0
    """Weight of 1 for a right answer."""
    format: float = 0.0
    """Weight of 1 for a single answer in the prompt's format, right or not."""
    overlong: float = Field(0.0, ge=0)
    """Weight of a penalty that falls from 0 to -1 over the last fifth of `max_new_tokens`."""
    repetition: float = Field(0.0, ge=0)
    """Weight of minus the share of repeated 4-token runs."""
    random: float = 0.0
    """Weight of a coin toss; a control."""
    majority: float = 0.0
    """Weight of 1 for agreeing with the group's commonest answer; a control that reads no gold."""
    verifier: float = 0.0
    """Weight of the learned verifier's value, from 0 to 1. It is trained when GRPO begins, and then frozen."""
    custom: Annotated[
        dict[Annotated[str, matching(r"[\w.]+:[\w.]+", "named as module:function")], float],
        BeforeValidator(lambda v: {v: 1.0} if isinstance(v, str) else v or {}),
    ] = Field({})
    """Your own `function(response, problem)` as `module:function`, or several with weights: `{mine:short: 0.2}`."""
    extraction: Literal["lenient", "strict"] = "lenient"
    """With strict, a right answer is paid only in a box, after `####` or in answer tags."""
    pay_truncated: bool = True
    """Whether a right answer is paid when the response ran into `max_new_tokens`."""
    check: bool = True
    """Refuse to start unless known-right answers earn more than known-wrong ones."""

    @property
    def weights(self) -> dict[str, float]:
        """The parts that are in use."""
        parts = ("correct", "format", "overlong", "repetition", "random", "majority", "verifier")
        weights = {part: getattr(self, part) for part in parts} | self.custom
        return {part: weight for part, weight in weights.items() if weight}

    @model_validator(mode="after")
    def _pays_something(self) -> Self:
        if not self.weights:
            raise ValueError("every reward weight is 0; set reward.correct or another part")
        return self


class AgentSpec(Section):
    env: EnvName | None = None
    """Play in household, alfworld, scienceworld or your own `module:Class`, instead of answering problems."""
    format: Literal["react", "meta"] = "meta"
    """Before each action, a react agent thinks, and a meta one plans, explores, reflects or monitors."""
    max_turns: int = Field(10, ge=1, le=200)
    """Turns in an episode at most. `max_new_tokens` limits each."""
    history: int | None = Field(None, ge=1)
    """Earlier turns that a prompt holds at most. Any limit makes a step slower."""
    context_tokens: int | None = Field(None, ge=1)
    """Length limit of a prompt. The oldest turns go first, and the task never. Default: what the model has room for."""
    list_actions: bool = False
    """End each prompt with the actions that are admissible now."""
    demonstrations: int = Field(200, ge=1)
    """Games that the expert plays for SFT, at most."""
    method: Literal["grpo", "gigpo", "rlvmr"] = "grpo"
    """Judge a turn by its episode alone (grpo), also within its state (gigpo), or also within its tag (rlvmr)."""
    step_weight: float = Field(1.0, ge=0)
    """Weight of that second advantage."""
    rules: Literal["published", "strict"] = "published"
    """The published rules for rewards and advantages, or strict ones that close their loopholes."""
    format_penalty: float = Field(0.01, ge=0)
    """What a malformed turn costs, as a share of the reward for a win."""
    discount: Fraction = 0.95
    """GiGPO's discount for each turn until the end."""
    coso: bool = False
    """Give all of `grpo.entropy`'s bonus to the tokens that decide the action."""
    parallel: int = Field(32, ge=1, le=512)
    """Episodes played at once. Except in household, each has a process of its own."""
    timeout: float = Field(120.0, gt=0, le=86_400)
    """Seconds that the environment may take to answer before its episode fails."""

    @property
    def game(self) -> dict[str, Any]:
        """What decides how an episode goes, given the weights and the prompt."""
        return self.model_dump(include={"env", "format", "max_turns", "history", "context_tokens", "list_actions"})

    @model_validator(mode="after")
    def _has_tags(self) -> Self:
        if self.method == "rlvmr" and self.format != "meta":
            raise ValueError("agent.method=rlvmr rewards tags, so it needs agent.format=meta")
        return self
