"""The settings of what a run is asked and rewarded for."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from zerorl.plugins import registry
from zerorl.records import json_value
from zerorl.spec.section import MAX_SAMPLES, PLUGIN_NAME, Commas, Fraction, Section, Strings, Text, UserCode

AnswerType = Literal["integer", "number", "expression", "list", "choice", "text"]
Role = Literal["question", "answer", "solution", "level", "subject", "id", "image"]
MAX_PROBLEMS = 1_000_000
MAX_QUESTION = 100_000  # characters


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
    source: Annotated[Text, UserCode("source")] = "stories"
    """Training problems: a catalogue name, a hub id, a file, a DataFrame, or your own `source(split)`."""
    folder: Text | None = None
    """A folder that holds the catalogue's sets as files, used in place of the hub. Default: `$ZERORL_DATA`."""
    columns: dict[Role, str | tuple[str, ...]] = Field({})
    """Column names that are not the usual ones: `{answer: Ergebnis}`. `{question: [chart, task]}` joins two."""
    unwrap: bool = True
    """Take off instructions that all of a source's questions have around them, such as "Solve step by step"."""
    images: bool | None = None
    """Whether to read a column of images, or of their files. Default: if the model can see them."""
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
    drop_templates: bool = False
    """Drop those too that are one with other names and numbers. `heldout` then has one problem of each template."""
    pass_rate: Annotated[tuple[Fraction, Fraction] | None, Commas] = None
    """Keep problems that the untrained model solves this often, such as `[0.1, 0.9]`. Measured once, then cached."""
    pass_rate_samples: int = Field(8, ge=1, le=MAX_SAMPLES)
    """Samples per problem for that measurement."""

    @field_validator("columns")
    @classmethod
    def _one_column_each(cls, columns: dict[Role, Any]) -> dict[Role, Any]:
        if any(not isinstance(names, str) and (role != "question" or not names) for role, names in columns.items()):
            raise ValueError("name one column for each, or several for the question")
        return columns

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
    system: Text | None = None
    """A system prompt: the system message with the chat style, and otherwise the first paragraph."""
    template_options: Annotated[dict[str, Any], BeforeValidator(lambda value: json_value(value or {}))] = Field({})
    """Variables of the chat template, as in `{enable_thinking: false}` (TRL's `chat_template_kwargs`)."""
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


def with_weights(names: Any) -> Any:
    """Names that are only listed each get a weight of 1."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")]
    return dict.fromkeys(map(str, names), 1.0) if isinstance(names, list | tuple) else names or {}


def reward_parts() -> list[str]:
    """The names of the built-in rewards, each of which is also the key of its weight."""
    return ["correct", "format", "overlong", "repetition", "random", "majority", *registry.names("reward")]


class RewardSpec(Section):
    correct: float = 1.0
    """Weight of 1 for a right answer or a win, or of the rewards that an environment gives."""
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
    custom: Annotated[dict[str, float], BeforeValidator(with_weights), UserCode("reward")] = Field({})
    """Your own reward, a list of them, or several with weights: `{mine:short: 0.2}`. See the page on plug-ins."""
    extraction: Literal["lenient", "strict"] = "lenient"
    """With strict, a right answer is rewarded only in a box, after `####` or in answer tags."""
    pay_truncated: bool = True
    """Whether a right answer that was complete before the response ran into `max_new_tokens` is rewarded."""
    check: bool = True
    """Refuse to start unless known-right answers earn more than known-wrong ones."""

    @property
    def is_strict(self) -> bool:
        return self.extraction == "strict"

    @property
    def weights(self) -> dict[str, float]:
        """The parts that are computed. One of your own with a weight of 0 is logged, and not trained on."""
        built_in = {part: weight for part in reward_parts() if (weight := getattr(self, part, 0.0))}
        return built_in | self.custom

    @field_validator("custom")
    @classmethod
    def _named(cls, custom: dict[str, float]) -> dict[str, float]:
        if not all(name in reward_parts() or re.fullmatch(PLUGIN_NAME, name) for name in custom):
            raise ValueError("it should be named as module:function")
        return custom

    @model_validator(mode="after")
    def _rewards_something(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("every reward weight is 0; set reward.correct or another part")
        return self
