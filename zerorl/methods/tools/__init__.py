"""Tool-integrated reasoning: with `tools=[python]`, the model runs code in the middle of its response."""

from zerorl.extend import Method, RunSpec, ZerorlError
from zerorl.methods.tools.spec import ToolList, ToolSpec


class Tools(Method):
    sections = {"": ToolList, "tool": ToolSpec}
    provides = {
        "task": ".task:prepare_tools",
        "metrics": ".usage:usage",
        "report": ".report",
        "phrases": lambda spec: {"extra work": "the tools' calls"},
    }
    switch = "tools"
    conditions = ("tools", "tool")

    def is_used(self, spec: RunSpec) -> bool:
        return bool(spec.tools)

    def check(self, spec: RunSpec) -> None:
        without_tools = {
            "agent.env": spec.uses("agents"),
            "search": spec.uses("search"),
            "reflection.probes": spec.reflection.probes,
            "sft.teacher": spec.sft_steps and spec.sft.teacher,
        }
        if spec.tools and (names := [name for name, is_set in without_tools.items() if is_set]):
            raise ZerorlError(f"Tools do not work with {' or '.join(names)}, which would sample without them.")


METHOD = Tools()
