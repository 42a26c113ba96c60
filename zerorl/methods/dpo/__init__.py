"""Direct preference optimisation (Rafailov et al., 2023), as the stage `dpo`."""

from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, field_validator

from zerorl.plugins.methods import Method, method_builtins
from zerorl.spec.section import MAX_SAMPLES, Section, one_of

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class DpoSpec(Section):
    pairs: str = "samples"
    """Where a problem's right and wrong response come from: the model's samples, or one search tree."""
    steps: int = Field(20, ge=1)
    """Updates."""
    pairs_per_step: int = Field(8, ge=1)
    """Pairs in each update. Twice as many problems are tried, since not all give one."""
    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's first rate, which falls in a line towards 0."""
    beta: float = Field(0.1, gt=0)
    """Scales the log-ratios against the model that the stage began with. A higher one stays closer to it."""
    samples: int = Field(8, ge=2, le=MAX_SAMPLES)
    """Attempts at each problem."""
    temperature: float = Field(0.7, gt=0)
    """Temperature of those attempts."""

    @field_validator("pairs")
    @classmethod
    def _known_pairs(cls, name: str) -> str:
        return one_of(name, ["samples", *method_builtins("traces")])


class Dpo(Method):
    sections: ClassVar[dict[str, Any]] = {"dpo": DpoSpec}
    builtins: ClassVar[dict[str, Any]] = {"stage": {"dpo": "zerorl.methods.dpo.stage:run_dpo"}}

    def is_used(self, spec: "RunSpec") -> bool:
        return "dpo" in spec.stage_steps

    def wording(self, spec: "RunSpec") -> dict[str, str]:
        return {"algorithm": "DPO"}

    def extra_work(self, spec: "RunSpec") -> str:
        return "DPO"

    def run_report(self, summary: Any) -> Any:
        from zerorl.analysis.plots import curves
        from zerorl.report.exhibits import Addition, Chart

        loss = curves(summary.rows, {"dpo/loss": "loss"})
        return Addition(training_charts=[Chart("DPO loss", "0.69 is no preference either way.", loss)])


METHOD = Dpo()
