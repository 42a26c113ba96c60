"""Natural-language RL (Feng et al., 2024), as the stage `nlrl`: an actor and a critic whose values are written out."""

from typing import Annotated, Literal

from pydantic import Field

from zerorl.extend import OTHER_MODEL, Method, RunSpec, Section, Text, ZerorlError

EXACT = "exact"


class NlrlSpec(Section):
    game: Literal["tic-tac-toe", "frozen-lake"] | None = None
    """Play this game in place of answering problems. GRPO and PPO can train on it too."""
    writer: Annotated[Text, OTHER_MODEL] = EXACT
    """What writes the targets: a model, a server's address, or exact for a control that does their arithmetic."""
    estimator: Literal["mc", "td"] = "mc"
    """Assess a move from whole games that follow it (mc), or from one turn and the critic's word on the next (td)."""
    steps: int = Field(10, ge=1)
    """Iterations of playing, tuning the critic and tuning the policy."""
    games: int = Field(256, ge=1)
    """Games in each iteration."""
    rollouts: int = Field(5, ge=1)
    """The games or the turns from which one assessment is written."""
    candidates: int = Field(10, ge=2)
    """Moves that the policy proposes in each position, for the writer to choose from."""
    replay: int = Field(3, ge=1)
    """The critic is tuned on the assessments of this many of the latest iterations."""
    assessment_tokens: int = Field(96, ge=1)
    """Length limit of an assessment, for the writer and for the critic."""
    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's learning rate."""
    epochs: int = Field(2, ge=1)
    """Passes over the assessments and over the choices in each iteration."""
    examples_per_update: int = Field(32, ge=1)
    """Assessments or moves in each update."""


def phrases(spec: RunSpec) -> dict[str, str]:
    found = {"problems": "games", "source": spec.nlrl.game, "length limit": "in a game"}
    found["extra work"] = "NLRL, and every move of a game after its first"
    return found | ({"algorithm": "NLRL"} if "nlrl" in spec.stage_steps else {})


class Nlrl(Method):
    sections = {"nlrl": NlrlSpec}
    provides = {
        "stage": {"nlrl": ".loop:run_nlrl"},
        "corpus": {"boards": ".corpus", "boards-and-writing": ".writing"},
        "task": ".task:prepare",
        "report": ".report",
        "phrases": phrases,
    }
    conditions = ("nlrl.game",)

    def is_used(self, spec: RunSpec) -> bool:
        return bool(spec.nlrl.game)

    def check(self, spec: RunSpec) -> None:
        if "nlrl" in spec.stage_steps and not spec.nlrl.game:
            raise ZerorlError("The stage nlrl needs nlrl.game: tic-tac-toe or frozen-lake.")
        if spec.nlrl.game and (spec.sft_steps or spec.eval.sets != ("heldout",)):
            raise ZerorlError("A game of nlrl.game takes no SFT stage and no other eval.sets.")


METHOD = Nlrl()
