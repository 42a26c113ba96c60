"""On-policy distillation (Agarwal et al., 2024): with `grpo.loss=distill`, a teacher grades each token of a rollout."""

from typing import Annotated

from pydantic import Field

from zerorl.extend import OTHER_MODEL, Method, RunSpec, Section, Text, ZerorlError


class DistillSpec(Section):
    teacher: Annotated[Text | None, OTHER_MODEL] = None
    """The model that `grpo.loss=distill` learns from: a Hugging Face id or a folder, with the student's tokenizer."""
    reward_weight: float = Field(0.0, ge=0)
    """Weight of the reward's advantage beside the teacher's. At 0, rewards are only measured."""


class Distill(Method):
    sections = {"distill": DistillSpec}
    provides = {
        "loss": {"distill": ".loss:ReverseKl"},
        "phrases": lambda spec: {"algorithm": "Distillation", "extra work": "the teacher's passes"},
    }
    switch = "grpo.loss=distill"

    def is_used(self, spec: RunSpec) -> bool:
        return bool(spec.grpo_steps) and spec.grpo.loss == "distill"

    def check(self, spec: RunSpec) -> None:
        if not self.is_used(spec):
            return
        from zerorl.extend.running import build

        if not (teacher := spec.distill.teacher) or teacher.startswith(("http://", "https://", "arm:")):
            raise ZerorlError(
                "grpo.loss=distill needs the teacher's weights. Set distill.teacher to an id or a folder."
            )
        build.pretrained(spec).check_same_tokens(teacher, "distill.teacher grades the model's own tokens")


METHOD = Distill()
