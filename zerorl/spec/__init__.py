"""Every setting of a run, each explained once. The CLI's help and the docs' table come from here."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.fields import FieldInfo

from zerorl.markers import choose_markers

AnswerType = Literal["integer", "number", "expression", "list", "choice", "text"]
Role = Literal["question", "answer", "solution", "level", "subject", "id"]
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


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Commas = BeforeValidator(_split_commas)
Text = Annotated[str, Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class DataSpec(Section):
    source: Text = "stories"
    """Training problems: a catalogue name, a hub id or a file."""
    folder: Text | None = None
    """A folder that holds the catalogue's sets as files, used in place of the hub. Default: `$ZERORL_DATA`."""
    columns: dict[Role, str] = {}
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
    stop: Annotated[tuple[Text, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v or ())] = ()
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
    custom: Annotated[
        dict[Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")], float],
        BeforeValidator(lambda v: {v: 1.0} if isinstance(v, str) else v or {}),
    ] = {}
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
        parts = ("correct", "format", "overlong", "repetition", "random", "majority")
        weights = {part: getattr(self, part) for part in parts} | self.custom
        return {part: weight for part, weight in weights.items() if weight}

    @model_validator(mode="after")
    def _pays_something(self) -> Self:
        if not self.weights:
            raise ValueError("every reward weight is 0; set reward.correct or another part")
        return self


class GrpoSpec(Section):
    steps: int = Field(40, ge=0)
    """Rollouts to learn from. With 0 the model is only evaluated."""
    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's rate, without weight decay."""
    schedule: Literal["constant", "linear"] = "constant"
    """After the warm-up the rate stays constant, or falls in a line towards 0."""
    warmup_steps: int = Field(0, ge=0)
    """Steps over which the rate rises to its full value."""
    prompts_per_step: int = Field(12, ge=1)
    """Problems in each rollout."""
    samples_per_prompt: int = Field(8, ge=2)
    """Responses to each problem: the size of a group."""
    temperature: float = Field(1.0, gt=0)
    """Sampling temperature in training."""
    minibatches: int = Field(1, ge=1)
    """Parts that a rollout's groups are dealt into, with one update for each."""
    epochs: int = Field(1, ge=1)
    """Passes over each rollout. Clipping acts only when this or `minibatches` is above 1."""
    advantage: Literal["normalized", "centered", "leave_one_out"] = "normalized"
    """Reward less the group's mean: normalized by its deviation, only centered, or leave_one_out of the mean."""
    ratio: Literal["token", "sequence", "product"] = "token"
    """The probability ratio is each token's, the sequence's geometric mean of those, or their product."""
    refills: int = Field(0, ge=0)
    """Dynamic sampling: further rollouts in a step, at most, to replace groups that are all right or all wrong."""
    mask_truncated: bool = False
    """Leave the tokens of responses that ran into `max_new_tokens` out of the loss."""
    average: Literal["token", "sequence", "fixed"] = "token"
    """The loss is a mean over tokens, a mean of each sequence's mean, or a sum over a fixed `max_new_tokens`."""
    clip_low: float = Field(0.2, gt=0, le=1)
    """The probability ratio is clipped below at 1 less this."""
    clip_high: float = Field(0.2, gt=0)
    """The probability ratio is clipped above at 1 plus this."""
    kl: float = Field(0.0, ge=0)
    """Weight of the KL penalty against the untrained model."""
    entropy: float = Field(0.0, ge=0)
    """Weight of the entropy bonus."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Longer gradients are scaled down to this."""

    @model_validator(mode="after")
    def _enough_groups(self) -> Self:
        if self.minibatches > self.prompts_per_step:
            raise ValueError("grpo.minibatches cannot exceed grpo.prompts_per_step")
        return self


class SftSpec(Section):
    traces: Literal["solutions", "checked", "self", "teacher"] = "solutions"
    """Worked solutions; those rewritten so that they are checked and corrected; or right samples of self or teacher."""
    teacher: Text | None = None
    """The model that writes the traces: a Hugging Face id or a folder."""
    steps: int = Field(40, ge=1)
    """Updates."""
    examples_per_step: int = Field(12, ge=1)
    """Traces in each update."""
    learning_rate: float = Field(3e-5, gt=0)
    """AdamW's first rate, which falls in a line towards 0."""
    samples: int = Field(4, ge=1)
    """Attempts at each problem by self or teacher. The first right one is kept."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""

    @model_validator(mode="after")
    def _has_teacher(self) -> Self:
        if (self.traces == "teacher") != bool(self.teacher):
            raise ValueError("set sft.teacher and sft.traces=teacher together")
        return self


class AgentSpec(Section):
    env: str | None = Field(None, pattern=r"^(household|alfworld|scienceworld|[\w.]+:[\w.]+)$")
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


class ReflectionSpec(Section):
    markers: Annotated[tuple[Text, ...], Commas] = Field(("default",), min_length=1)
    """Lists (default, strict, zoo, oat, dr-grpo) or your own phrases, each as `phrase` or `behaviour:phrase`."""
    probes: bool = False
    """At the end, sample the first set again with the markers banned, and with "Wait" forced after the answer."""

    @field_validator("markers")
    @classmethod
    def _usable(cls, markers: tuple[str, ...]) -> tuple[str, ...]:
        choose_markers(markers)
        return markers


class EvalSpec(Section):
    sets: Annotated[tuple[Text, ...], Commas] = Field(("heldout",), min_length=1)
    """`heldout`, catalogue names, hub ids or files; `math500@4-5` keeps those levels. The first leads the report."""
    limit: int | None = Field(None, ge=1)
    """Problems from each set at most, drawn with `data.seed`."""
    every: int = Field(10, ge=1)
    """Steps between greedy evaluations of the first set. Every set is evaluated before and after training."""
    samples: int = Field(1, ge=0)
    """Sampled responses per problem before and after training, for pass@k and the majority vote."""
    temperature: float = Field(1.0, gt=0)
    """Temperature of those samples."""
    shots: int = Field(4, ge=0)
    """Worked examples in the few-shot baseline; 0 leaves it out."""


class LoraSpec(Section):
    rank: int = Field(0, ge=0)
    """Rank of the adapters on every linear layer; 0 tunes the model's own weights."""
    alpha: float = Field(32.0, gt=0)
    """Adapters are scaled by this over the rank."""


class RunSpec(Section):
    """Everything that decides a run's result."""

    model: Text = "HuggingFaceTB/SmolLM2-135M"
    """A causal language model: a Hugging Face id or a folder."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the order of problems, the sampling and the adapters."""
    stages: Literal["none", "sft", "grpo", "sft+grpo"] = "grpo"
    """What trains the model: none, sft, grpo or sft+grpo."""
    recipe: Literal["grpo", "dr-grpo", "dapo", "gspo", "rloo"] | None = None
    """Sets the loss's keys as in grpo, dr-grpo, dapo, gspo or rloo. Keys given beside it or later win."""
    max_new_tokens: int = Field(48, ge=1)
    """Length limit of a response."""
    checkpoint_every: int = Field(10, ge=1)
    """Steps between checkpoints."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, mps, cuda or cuda:N."""
    freeze_embeddings: bool = False
    """Leave the input embeddings and the output head untrained."""
    batch_tokens: int | None = Field(None, ge=1)
    """Tokens in one training pass; halved if memory runs out. Default: 4096, or 512 to 1280 on a CPU."""
    processes: int = Field(1, ge=1, le=64)
    """Processes on this machine that share each GRPO step, each with a GPU of its own or a share of the cores."""
    engine: Literal["zerorl", "trl", "trl-vllm"] = "zerorl"
    """What takes the GRPO steps: zerorl, trl for TRL's trainer, or trl-vllm for that with vLLM's sampling."""
    log_to: Literal["tensorboard", "wandb"] | None = None
    """Also send the metrics to tensorboard, in the run folder, or to wandb."""
    lora: LoraSpec = LoraSpec()
    data: DataSpec = DataSpec()
    prompt: PromptSpec = PromptSpec()
    reward: RewardSpec = RewardSpec()
    sft: SftSpec = SftSpec()
    grpo: GrpoSpec = GrpoSpec()
    eval: EvalSpec = EvalSpec()
    reflection: ReflectionSpec = ReflectionSpec()
    agent: AgentSpec = AgentSpec()

    @field_validator("reflection")
    @classmethod
    def _has_samples(cls, reflection: ReflectionSpec, info: ValidationInfo) -> ReflectionSpec:
        if reflection.probes and "eval" in info.data and not info.data["eval"].samples:
            raise ValueError("reflection.probes needs eval.samples of 1 or more")
        return reflection

    @field_validator("agent")
    @classmethod
    def _has_effect(cls, agent: AgentSpec, info: ValidationInfo) -> AgentSpec:
        if not agent.env and agent != AgentSpec():
            raise ValueError("they do nothing without agent.env")
        if agent.coso and "grpo" in info.data and not info.data["grpo"].entropy:
            raise ValueError("agent.coso shares out the entropy bonus, so set grpo.entropy")
        return agent

    @property
    def own_code(self) -> list[str]:
        """The user's functions and classes that the run calls, as `module:name`."""
        return [name for name in (*self.reward.custom, self.agent.env) if name and ":" in name]

    @property
    def sft_steps(self) -> int:
        return self.sft.steps if "sft" in self.stages else 0

    @property
    def grpo_steps(self) -> int:
        return self.grpo.steps if "grpo" in self.stages else 0

    @property
    def last_step(self) -> int:
        """Steps are counted through both stages, SFT's first."""
        return self.sft_steps + self.grpo_steps

    def flat(self) -> dict[str, Any]:
        """Each dotted key and its value."""
        values = self.model_dump(mode="json")
        paths = {key: key.partition(".") for key, _ in spec_fields()}
        return {key: values[head][tail] if tail else values[head] for key, (head, _, tail) in paths.items()}

    def _repr_html_(self) -> str:
        from zerorl.report.cards import spec_card

        return spec_card(self)


def spec_fields(section: type[Section] = RunSpec, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each dotted key and its definition."""
    for name, info in section.model_fields.items():
        if isinstance(info.default, Section):
            yield from spec_fields(type(info.default), f"{prefix}{name}.")
        else:
            yield prefix + name, info
