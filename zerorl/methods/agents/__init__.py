"""Multi-turn RL in the environment that `agent.env` names, with GiGPO, RLVMR, CoSo, Synapse and Cradle."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from zerorl.errors import ZerorlError
from zerorl.methods.agents.spec import AgentSpec, CradleSpec, SynapseSpec
from zerorl.plugins.methods import Method
from zerorl.records import Episode
from zerorl.spec.training import GROUP_ADVANTAGES

if TYPE_CHECKING:
    from zerorl.spec.run import RunSpec

WORDING = {
    "problems": "games",
    "length limit": "in an episode",
    "make it easier": "Give it a longer cold start (stages=sft+grpo, sft.steps).",
    "make it harder": "Raise grpo.temperature, or use harder tasks.",
    "avoid truncation": "Raise max_new_tokens, or teach the format with stages=sft+grpo.",
    "no verdict": "The environment fails",
}
SCAFFOLD_SECTIONS = {"synapse": SynapseSpec, "cradle": CradleSpec}
SCAFFOLD_KEYS = ("scaffold", "scaffolded", "embedder", "practice_temperature")


class Agents(Method):
    sections: ClassVar[dict[str, Any]] = {"agent": AgentSpec, **SCAFFOLD_SECTIONS}
    counts_markers = False
    builtins: ClassVar[dict[str, Any]] = {
        "traces": {"conversations": "zerorl.methods.agents.conversations:conversation_attempts"},
        "corpus": {"household": "zerorl.methods.agents.corpus"},
    }

    def is_used(self, spec: "RunSpec") -> bool:
        return bool(spec.agent.env)

    def validate(self, spec: "RunSpec") -> None:
        agent, grpo = spec.agent, spec.grpo
        if not agent.env and agent != AgentSpec():
            raise ZerorlError("The agent settings do not fit: they do nothing without agent.env.")
        if (spec.sft.traces == "conversations") != bool(agent.conversations):
            raise ZerorlError("Set agent.conversations and sft.traces=conversations together.")
        if agent.coso and not grpo.entropy:
            raise ZerorlError("agent.coso shares out the entropy bonus, so set grpo.entropy.")
        if agent.method != "grpo" and grpo.advantage not in GROUP_ADVANTAGES:
            raise ZerorlError(f"grpo.advantage={grpo.advantage} takes the place of agent.method={agent.method}.")

    def check(self, spec: "RunSpec") -> None:
        if spec.agent.env and spec.grpo_steps and spec.engine != "zerorl":
            raise ZerorlError(f"engine={spec.engine} cannot honour agent.env. Set engine=zerorl.")
        _check_scaffold(spec)

    def wording(self, spec: "RunSpec") -> dict[str, str]:
        algorithm = {"grpo": "GRPO", "gigpo": "GiGPO", "rlvmr": "RLVMR"}[spec.agent.method]
        on_problems = {"problems": "problems"} if "heldout" in spec.eval.sets else {}
        return WORDING | on_problems | {"algorithm": algorithm, "source": spec.agent.env}

    def user_code(self, spec: "RunSpec") -> dict[str, str]:
        return {spec.agent.env: "environment"}

    def conditions(self, spec: "RunSpec") -> dict[str, Any]:
        scaffold = spec.agent.scaffold
        keys = ["env", "format", "max_turns", "history", "context_tokens", "list_actions"]
        keys += SCAFFOLD_KEYS if scaffold else ()
        own = {f"{scaffold}.{key}": value for key, value in getattr(spec, scaffold)} if scaffold else {}
        own |= {"data.seed": spec.data.seed} if scaffold else {}  # It chooses the tasks of the practice.
        return {f"agent.{key}": getattr(spec.agent, key) for key in keys} | own

    def extra_work(self, spec: "RunSpec") -> str:
        return "every turn of an episode after its first"

    def task(self, spec: "RunSpec", policy: Any) -> Any:
        from zerorl.methods.agents.preparation import prepare_env

        return prepare_env(spec)

    def advantage(self, spec: "RunSpec") -> Any:
        from zerorl.methods.agents.credit import turn_advantages

        return partial(turn_advantages, spec=spec) if spec.grpo.advantage in GROUP_ADVANTAGES else None

    def metrics(self, spec: "RunSpec", episodes: Sequence[Episode]) -> dict[str, float]:
        from zerorl.methods.agents.conduct import conduct

        return conduct(episodes)

    def run_report(self, summary: Any) -> Any:
        from zerorl.methods.agents.report import of_run

        return of_run(summary)

    def study_report(self, outcome: Any) -> Any:
        from zerorl.methods.agents.report import of_study

        return of_study(outcome)

    def study_verdict(self, outcome: Any) -> str:
        said = (arm.first.spec.phrase("about the environment", "") for arm in outcome.arms.values())
        return " ".join(dict.fromkeys(filter(None, said)))


def _check_scaffold(spec: "RunSpec") -> None:
    agent, has_teacher = spec.agent, spec.sft_steps and spec.sft.teacher
    idle = [
        name for name, kind in SCAFFOLD_SECTIONS.items() if name != agent.scaffold and getattr(spec, name) != kind()
    ]
    if idle:
        raise ZerorlError(f"The {idle[0]} settings do nothing without agent.scaffold={idle[0]}.")
    if agent.scaffolded == "teacher" and not (has_teacher and agent.scaffold):
        raise ZerorlError("agent.scaffolded=teacher needs agent.scaffold, and an SFT stage with sft.teacher.")
    if not agent.scaffold or agent.scaffolded == "teacher":
        return
    if any("search" in method.sections for method in spec.methods):
        raise ZerorlError("A search plays the environment's own actions, so it cannot go with agent.scaffold.")
    if spec.sft_steps and not has_teacher and (agent.conversations or agent.scaffold == "cradle"):
        raise ZerorlError(
            f"Those examples were not played in {agent.scaffold}. Learn from sft.teacher, or leave out SFT."
        )


METHOD = Agents()
