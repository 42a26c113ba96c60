"""PPO (Schulman et al., 2017): advantages from a value head, as `grpo.advantage=gae`."""

from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.plugins.methods import Method
from zerorl.spec.section import Fraction, Section

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class GaeSpec(Section):
    gae_lambda: Fraction = 0.95
    """With the advantage gae, 1 judges a token by the final reward, and 0 by the next token's value."""


class Ppo(Method):
    sections: ClassVar[dict[str, Any]] = {"grpo": GaeSpec}
    builtins: ClassVar[dict[str, Any]] = {"advantage": {"gae": "zerorl.methods.ppo.critic:Critic"}}

    def is_used(self, spec: "RunSpec") -> bool:
        return spec.grpo.advantage == "gae" and bool(spec.grpo_steps)

    def idle_settings(self, spec: "RunSpec") -> dict[str, str]:
        return {"grpo.gae_lambda": "grpo.advantage is not gae"}

    def wording(self, spec: "RunSpec") -> dict[str, str]:
        return {"algorithm": "PPO"}

    def run_report(self, summary: Any) -> Any:
        from zerorl.analysis.plots import curves
        from zerorl.report.exhibits import Addition, Chart

        labels = {"train/value": "value", "train/reward": "reward", "train/value_loss": "squared error"}
        return Addition(
            training_charts=[Chart("Value head", "Means before each update.", curves(summary.rows, labels))]
        )


METHOD = Ppo()
