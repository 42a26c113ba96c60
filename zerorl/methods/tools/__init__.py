"""Tool-integrated reasoning: with `tools=[python]`, the model runs code in the middle of its response."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.errors import ZerorlError
from zerorl.methods.tools.spec import ToolList, ToolSpec
from zerorl.plugins.methods import Method
from zerorl.records import Episode

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec


class Tools(Method):
    settings = ToolList
    sections: ClassVar[dict[str, Any]] = {"tool": ToolSpec}

    def is_used(self, spec: "RunSpec") -> bool:
        return bool(spec.tools)

    def idle_settings(self, spec: "RunSpec") -> dict[str, str]:
        return {"tool": "there are no tools. Set tools=python"}

    def check(self, spec: "RunSpec") -> None:
        sections = {section for method in spec.methods for section in method.sections}
        without_tools = {
            "agent.env": "agent" in sections,
            "search": "search" in sections,
            "reflection.probes": spec.reflection.probes,
            "sft.teacher": spec.sft_steps and spec.sft.teacher,
            f"engine={spec.engine}": spec.grpo_steps and spec.engine != "zerorl",
        }
        if spec.tools and (names := [name for name, is_set in without_tools.items() if is_set]):
            raise ZerorlError(f"Tools do not work with {' or '.join(names)}, which would sample without them.")

    def user_code(self, spec: "RunSpec") -> dict[str, str]:
        return dict.fromkeys(spec.tools, "tool")

    def conditions(self, spec: "RunSpec") -> dict[str, Any]:
        return {"tools": spec.tools} | {f"tool.{key}": value for key, value in spec.tool}

    def extra_work(self, spec: "RunSpec") -> str:
        return "the tools' calls"

    def task(self, spec: "RunSpec", policy: Any) -> Any:
        from zerorl.methods.tools.task import prepare_tools

        return prepare_tools(spec)

    def metrics(self, spec: "RunSpec", episodes: Sequence[Episode]) -> dict[str, float]:
        from zerorl.methods.tools.usage import usage

        return usage(episodes)

    def run_report(self, summary: Any) -> Any:
        from zerorl.methods.tools.report import of_run

        return of_run(summary)

    def study_report(self, outcome: Any) -> Any:
        from zerorl.methods.tools.report import of_study

        return of_study(outcome)


METHOD = Tools()
