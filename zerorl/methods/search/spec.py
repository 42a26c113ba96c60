"""The settings of test-time search and of its verifier."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from zerorl.extend import MAX_SAMPLES, OTHER_MODEL, Commas, Section, Strings, Text

Strategy = Literal["vote", "best_of_n", "beam", "graph", "dfsdt", "mcts", "q_star"]


class SearchSpec(Section):
    strategies: Annotated[tuple[Strategy, ...], Commas, BeforeValidator(lambda names: names or ())] = ()
    """Search the first set before and after training, by any of vote, best_of_n, beam, graph, dfsdt, mcts, q_star."""
    budgets: Annotated[tuple[Annotated[int, Field(ge=1, le=100_000)], ...], Commas] = Field(
        (100, 200, 400), min_length=1, max_length=8
    )
    """Tokens that a search may write for one problem. Each strategy runs with each budget."""
    branching: int = Field(3, ge=2, le=64)
    """Steps that a tree search tries from a state."""
    step_ends: Strings = Field(("\n",), min_length=1)
    """Strings that end a step of reasoning. An agent's step is a turn."""
    control: bool = True
    """Repeat every search with a verifier that gives random values."""
    for_training: Strategy = "best_of_n"
    """The strategy of `sft.traces=search` and `dpo.pairs=search`. It has the largest budget."""

    @field_validator("strategies", "budgets")
    @classmethod
    def _once_each(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(set(values)) < len(values):
            raise ValueError("list each once")
        return values


class VerifierSpec(Section):
    problems: int = Field(256, ge=10)
    """Training problems whose episodes the verifier learns from. A fifth of them choose its weight decay."""
    samples: int = Field(4, ge=2, le=MAX_SAMPLES)
    """Episodes of each, at `eval.temperature`. As many of each problem in the first set test it."""
    labels: Literal["outcomes", "rollouts", "fitted"] = "outcomes"
    """A partial answer's label: its episodes' outcomes, those of new rollouts from it, or fitted Q-iteration."""
    rollouts: int = Field(4, ge=1, le=MAX_SAMPLES)
    """Rollouts from each partial answer."""
    teacher: Annotated[Text | None, OTHER_MODEL] = None
    """A stronger model with the same tokenizer, to write those rollouts."""

    @model_validator(mode="after")
    def _teacher_has_work(self) -> Self:
        if self.teacher and self.labels != "rollouts":
            raise ValueError("verifier.teacher writes rollouts, so set verifier.labels=rollouts")
        return self


class VerifierReward(Section):
    verifier: float = 0.0
    """Weight of the learned verifier's value, from 0 to 1. It is trained when GRPO begins, and then frozen."""
