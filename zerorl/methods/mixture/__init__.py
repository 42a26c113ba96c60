"""Training on several sources at once (`data.mix`), and a curriculum that follows pass rates (`data.curriculum`)."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from zerorl.extend import Method, RunSpec, Section, Text, UserCode, ZerorlError, with_weights

SOURCE, PART = "mixture_source", "mixture_part"
"""The keys of a training problem's `extra`. A part is a source or, in a curriculum, one level of a source."""


class MixtureSettings(Section):
    mix: Annotated[dict[Text, Annotated[float, Field(gt=0)]], BeforeValidator(with_weights), UserCode("source")] = (
        Field({})
    )
    """Further sources, each drawn this often for each draw from `data.source`: `{riddles@1-2: 0.5, gsm8k: 1}`."""
    curriculum: bool = False
    """Have GRPO draw most from the levels and sources whose recent pass rate is nearest to a half."""


def phrases(spec: Any) -> dict[str, str]:
    return {"source": " + ".join(Path(source).name for source in (spec.data.source, *spec.data.mix))}


class Mixture(Method):
    sections = {"data": MixtureSettings}
    provides = {
        "problems": ".sources:mixed",
        "sampler": ".samplers:choose_sampler",
        "metrics": ".samplers:part_metrics",
        "report": ".report",
        "phrases": phrases,
    }

    def is_used(self, spec: RunSpec) -> bool:
        data: Any = spec.data
        return bool(data.mix or data.curriculum)

    def check(self, spec: RunSpec) -> None:
        data: Any = spec.data
        if spec.grpo.sampler and self.is_used(spec):
            raise ZerorlError("data.mix and data.curriculum have a sampler of their own. Unset them, or grpo.sampler.")
        samples_ahead = spec.engine != "zerorl" or (spec.uses("vllm") and spec.vllm.overlap)
        if data.curriculum and spec.grpo_steps and samples_ahead:
            raise ZerorlError(
                "data.curriculum chooses a step's problems from the steps before it. "
                "Set engine=zerorl and vllm.overlap=false."
            )


METHOD = Mixture()
