"""Natural-language RL (Feng et al., 2024), as the stage `nlrl`: an actor and a critic whose values are written out."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from zerorl import ZerorlError
from zerorl.extend import Method, Section, Text

EXACT = "exact"


class NlrlSpec(Section):
    game: Literal["tic-tac-toe", "frozen-lake"] | None = None
    """Play this game in place of answering problems. GRPO and PPO can train on it too."""
    writer: Text = EXACT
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


class Nlrl(Method):
    sections: ClassVar[dict[str, Any]] = {"nlrl": NlrlSpec}
    builtins: ClassVar[dict[str, Any]] = {
        "stage": {"nlrl": "zerorl.methods.nlrl.loop:run_nlrl"},
        "corpus": {"boards": "zerorl.methods.nlrl.corpus"},
    }
    counts_markers = False

    def is_used(self, spec: Any) -> bool:
        return bool(spec.nlrl.game)

    def check(self, spec: Any) -> None:
        if "nlrl" in spec.stage_steps and not spec.nlrl.game:
            raise ZerorlError("The stage nlrl needs nlrl.game: tic-tac-toe or frozen-lake.")
        if spec.nlrl.game and (spec.sft_steps or spec.engine != "zerorl" or spec.eval.sets != ("heldout",)):
            raise ZerorlError("A game of nlrl.game takes no SFT stage, no other engine and no other eval.sets.")

    def other_models(self, spec: Any) -> list[str]:
        return [spec.nlrl.writer] if "nlrl" in spec.stage_steps and spec.nlrl.writer != EXACT else []

    def wording(self, spec: Any) -> dict[str, str]:
        algorithm = {"algorithm": "NLRL"} if "nlrl" in spec.stage_steps else {}
        return {"problems": "games", "source": spec.nlrl.game, "length limit": "in a game"} | algorithm

    def conditions(self, spec: Any) -> dict[str, Any]:
        return {"nlrl.game": spec.nlrl.game}

    def extra_work(self, spec: Any) -> str:
        return "NLRL, and every move of a game after its first"

    def task(self, spec: Any, policy: Any) -> Any:
        from zerorl.methods.nlrl.task import prepare

        return prepare(spec)

    def run_report(self, summary: Any) -> Any:
        from zerorl.methods.nlrl.report import critics

        return critics({summary.spec.method: [summary]})

    def study_report(self, outcome: Any) -> Any:
        from zerorl.methods.nlrl.report import critics

        return critics({arm.name: list(arm.runs.values()) for arm in outcome.arms.values()})

    def study_verdict(self, outcome: Any) -> str:
        from zerorl.methods.nlrl.report import writers

        return writers({f"“{arm.name}”": list(arm.runs.values()) for arm in outcome.arms.values()})


METHOD = Nlrl()
