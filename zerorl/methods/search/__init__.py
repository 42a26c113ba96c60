"""Test-time search, and the learned verifier that guides it or serves as a reward."""

from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.methods.search.spec import SearchSpec, VerifierReward, VerifierSpec
from zerorl.plugins.methods import Method

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class Search(Method):
    sections: ClassVar[dict[str, Any]] = {"search": SearchSpec, "verifier": VerifierSpec, "reward": VerifierReward}
    builtins: ClassVar[dict[str, Any]] = {
        "reward": {"verifier": "zerorl.methods.search.stage:verifier_reward"},
        "traces": {"search": "zerorl.methods.search.stage:searched_attempts"},
        "widget": {"searches": "zerorl.methods.search.widget:searches"},
    }

    def is_used(self, spec: "RunSpec") -> bool:
        sections = (getattr(spec, stage) for stage in spec.stage_steps if ":" not in stage)
        learns_from_it = any("search" in section.model_dump().values() for section in sections)
        return bool(spec.search.strategies) or "verifier" in spec.reward.weights or learns_from_it

    def idle_settings(self, spec: "RunSpec") -> dict[str, str]:
        keys = ["verifier", *(f"search.{key}" for key in SearchSpec.model_fields if key != "strategies")]
        return dict.fromkeys(keys, "nothing searches. Set search.strategies or reward.verifier")

    def other_models(self, spec: "RunSpec") -> list[str]:
        return [spec.verifier.teacher] if self.is_used(spec) and spec.verifier.teacher else []

    def check(self, spec: "RunSpec") -> None:
        if teacher := spec.verifier.teacher:
            from zerorl.policy.pretrained import check_same_tokens

            check_same_tokens(spec, teacher, "verifier.teacher goes on from the model's own tokens")

    def extra_work(self, spec: "RunSpec") -> str:
        return "the searches and the verifier"

    def evaluate(self, evaluation: Any) -> dict[str, float]:
        from zerorl.methods.search.stage import evaluate_search

        spec = evaluation.spec
        return evaluate_search(evaluation) if spec.search.strategies and evaluation.step in (0, spec.last_step) else {}

    def run_report(self, summary: Any) -> Any:
        from zerorl.methods.search.report import addition, models_of_run

        return addition(models_of_run(summary))

    def study_report(self, outcome: Any) -> Any:
        from zerorl.methods.search.analysis import models_of_study
        from zerorl.methods.search.report import addition

        return addition(models_of_study(outcome))

    def study_verdict(self, outcome: Any) -> str:
        from zerorl.methods.search.analysis import findings, models_of_study

        return "".join(f"That is greedy decoding. {said}" for said in findings(models_of_study(outcome))[-1:])


METHOD = Search()
