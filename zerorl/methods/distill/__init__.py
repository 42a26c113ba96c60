"""On-policy distillation (Agarwal et al., 2024): with `grpo.loss=distill`, a teacher grades each token of a rollout."""

from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from zerorl.errors import ZerorlError
from zerorl.plugins.methods import Method
from zerorl.spec.section import Section, Text

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class DistillSpec(Section):
    teacher: Text | None = None
    """The model that `grpo.loss=distill` learns from: a Hugging Face id or a folder, with the student's tokenizer."""
    reward_weight: float = Field(0.0, ge=0)
    """Weight of the reward's advantage beside the teacher's. At 0, rewards are only measured."""


class Distill(Method):
    sections: ClassVar[dict[str, Any]] = {"distill": DistillSpec}
    builtins: ClassVar[dict[str, Any]] = {"loss": {"distill": "zerorl.methods.distill.loss:ReverseKl"}}

    def is_used(self, spec: "RunSpec") -> bool:
        return bool(spec.grpo_steps) and spec.grpo.loss == "distill"

    def idle_settings(self, spec: "RunSpec") -> dict[str, str]:
        return {"distill": "no stage has that loss. Set grpo.loss=distill"}

    def other_models(self, spec: "RunSpec") -> list[str]:
        teacher = spec.distill.teacher
        return [teacher] if self.is_used(spec) and teacher and "://" not in teacher else []

    def check(self, spec: "RunSpec") -> None:
        if not self.is_used(spec):
            return
        from zerorl.policy.pretrained import check_same_tokens

        if not (teacher := spec.distill.teacher) or teacher.startswith(("http://", "https://", "arm:")):
            raise ZerorlError(
                "grpo.loss=distill needs the teacher's weights. Set distill.teacher to an id or a folder."
            )
        check_same_tokens(spec, teacher, "distill.teacher grades the model's own tokens")

    def wording(self, spec: "RunSpec") -> dict[str, str]:
        return {"algorithm": "Distillation"}

    def extra_work(self, spec: "RunSpec") -> str:
        return "the teacher's passes"


METHOD = Distill()
