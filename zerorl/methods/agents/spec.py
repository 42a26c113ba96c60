"""The settings of multi-turn episodes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from zerorl.extend import INPUT_PATH, OPERATIONAL, Commas, Fraction, Section, Text, UserCode, registered

EnvName = Annotated[str, registered("environment", or_plugin=True)]


class AgentSpec(Section):
    env: Annotated[EnvName | None, UserCode("environment")] = None
    """Take several turns in an environment: a built-in one, such as household or miniwob, or your own class."""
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
    demonstrated: Annotated[tuple[Text, ...] | None, Commas] = Field(None, min_length=1)
    """The kinds of task that the expert plays for SFT, so that RL must learn the others by itself. Default: all."""
    conversations: Annotated[Text | None, INPUT_PATH] = None
    """A file or a hub id with ReAct conversations, for `sft.traces=conversations`."""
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
    scaffold: Literal["synapse", "cradle"] | None = None
    """A method of prompting that stands between the model and the environment."""
    scaffolded: Literal["model", "teacher"] = "model"
    """With teacher, only `sft.teacher` plays in the scaffold, and the model learns its actions without one."""
    embedder: Annotated[Text, INPUT_PATH] = "sentence-transformers/all-MiniLM-L6-v2"
    """The model by whose embeddings a scaffold retrieves."""
    practice_temperature: float = Field(0.7, ge=0)
    """The temperature at which the untrained model plays the training tasks that fill a scaffold's memory."""
    parallel: Annotated[int, OPERATIONAL] = Field(32, ge=1, le=512)
    """Episodes played at once. In most games, each has a process of its own."""
    timeout: Annotated[float, OPERATIONAL] = Field(120.0, gt=0, le=86_400)
    """Seconds that the environment may take to answer before its episode fails."""

    @model_validator(mode="after")
    def _has_tags(self) -> Self:
        if self.method == "rlvmr" and self.format != "meta":
            raise ValueError("agent.method=rlvmr rewards tags, so it needs agent.format=meta")
        return self


class SynapseSpec(Section):
    abstraction: bool = True
    """Cut each observation down to the lines that are most like the goal."""
    lines: int = Field(8, ge=1)
    """The lines that are kept."""
    exemplars: int = Field(2, ge=0)
    """Whole won episodes that stand before the task."""
    retrieval: bool = True
    """Choose the exemplars whose goals are most like the task's. Without it, every task has the same ones."""
    memory: int = Field(64, ge=1, le=10_000)
    """Training tasks that are played to find exemplars: by the expert if there is one, and otherwise by the model."""


class CradleSpec(Section):
    practice: int = Field(32, ge=0, le=10_000)
    """Training tasks that the model plays before it is scored. Their wins become its skills."""
    skills: int = Field(2, ge=1)
    """Skills that are offered at each choice, retrieved by the goal and the inferred next step."""
