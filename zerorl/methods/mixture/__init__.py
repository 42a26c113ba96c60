"""Training on several sources at once (`data.mix`), and a curriculum that follows pass rates (`data.curriculum`)."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from zerorl.errors import ZerorlError
from zerorl.plugins.methods import Method
from zerorl.records import Episode, Problem
from zerorl.spec.section import Section, Text
from zerorl.spec.sources import plugin_sources
from zerorl.spec.task import with_weights

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec

SOURCE, PART = "mixture_source", "mixture_part"
"""The keys of a training problem's `extra`. A part is a source or, in a curriculum, one level of a source."""


class MixtureSettings(Section):
    mix: Annotated[dict[Text, Annotated[float, Field(gt=0)]], BeforeValidator(with_weights)] = Field({})
    """Further sources, each drawn this often for each draw from `data.source`: `{riddles@1-2: 0.5, gsm8k: 1}`."""
    curriculum: bool = False
    """Have GRPO draw most from the levels and sources whose recent pass rate is nearest to a half."""


class Mixture(Method):
    sections: ClassVar[dict[str, Any]] = {"data": MixtureSettings}

    def is_used(self, spec: "RunSpec") -> bool:
        data: Any = spec.data
        return bool(data.mix or data.curriculum)

    def check(self, spec: "RunSpec") -> None:
        data: Any = spec.data
        if spec.grpo.sampler and self.is_used(spec):
            raise ZerorlError("data.mix and data.curriculum have a sampler of their own. Unset them, or grpo.sampler.")
        if data.curriculum and spec.grpo_steps and (spec.engine != "zerorl" or spec.vllm.overlap):
            raise ZerorlError(
                "data.curriculum chooses a step's problems from the steps before it. "
                "Set engine=zerorl and vllm.overlap=false."
            )

    def user_code(self, spec: "RunSpec") -> dict[str, str]:
        data: Any = spec.data
        return plugin_sources(list(data.mix))

    def wording(self, spec: "RunSpec") -> dict[str, str]:
        data: Any = spec.data
        return {"source": " + ".join(Path(source).name for source in (data.source, *data.mix))}

    def problems(self, spec: "RunSpec", train: Any, sets: Any, needs_gold: bool) -> Any:
        from zerorl.methods.mixture.sources import mixed

        return mixed(spec, train, sets, needs_gold)

    def sampler(self, spec: "RunSpec", problems: Sequence[Problem]) -> Any:
        from zerorl.methods.mixture.samplers import Curriculum, Mixed

        data: Any = spec.data
        weights = {data.source: 1.0, **data.mix}
        if not spec.grpo.problems and (missing := weights.keys() - {problem.extra[SOURCE] for problem in problems}):
            raise ZerorlError(f"The filters leave no training problems of {min(missing)}. Take it out of the mixture.")
        return (Curriculum if data.curriculum else Mixed)(problems, spec.seed, spec.grpo.prompts_per_step, weights)

    def metrics(self, spec: "RunSpec", episodes: Sequence[Episode]) -> dict[str, float]:
        from zerorl.methods.mixture.samplers import part_metrics

        return part_metrics(episodes)

    def run_report(self, summary: Any) -> Any:
        from zerorl.methods.mixture.report import of_run

        return of_run(summary)


METHOD = Mixture()
