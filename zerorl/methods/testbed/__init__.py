"""The testbed: a small base model whose pretraining is known, because it is a setting. It is `model=zerorl:testbed`."""

from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.methods.testbed.spec import TESTBED, PretrainSpec
from zerorl.plugins.methods import Method

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class Testbed(Method):
    sections: ClassVar[dict[str, Any]] = {"pretrain": PretrainSpec}
    builtins: ClassVar[dict[str, Any]] = {"corpus": {"chains": "zerorl.methods.testbed.corpus"}}

    def is_used(self, spec: "RunSpec") -> bool:
        return spec.model == TESTBED

    def idle_settings(self, spec: "RunSpec") -> dict[str, str]:
        return {"pretrain": f"model is {spec.model}. Set model={TESTBED}"}

    def model_folder(self, spec: "RunSpec", needs_weights: bool) -> str:
        from zerorl.methods.testbed.cache import base_model, blank_model

        return str(base_model(spec.pretrain, spec.device) if needs_weights else blank_model(spec.pretrain))

    def extra_work(self, spec: "RunSpec") -> str:
        return "" if (spec.pretrain.folder / "testbed").exists() else "the pretraining of bases that are not cached yet"

    def study_verdict(self, outcome: Any) -> str:
        return "The testbed is a small model on made-up problems. What holds for it need not hold for a 7B model."


METHOD = Testbed()
