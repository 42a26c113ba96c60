"""Multi-turn RL in the environment that `agent.env` names, with GiGPO, RLVMR, CoSo, Synapse and Cradle."""

from zerorl.extend import GROUP_ADVANTAGES, Method, RunSpec, ZerorlError
from zerorl.methods.agents.spec import AgentSpec, CradleSpec, SynapseSpec

PHRASES = {
    "extra work": "every turn of an episode after its first",
    "problems": "games",
    "length limit": "in an episode",
    "make it easier": "Give it a longer cold start (stages=sft+grpo, sft.steps).",
    "make it harder": "Raise grpo.temperature, or use harder tasks.",
    "avoid truncation": "Raise max_new_tokens, or teach the format with stages=sft+grpo.",
    "no verdict": "The environment fails",
}
GAMES = {"household": "Household", "alfworld": "Alfworld", "scienceworld": "ScienceWorld"}
SCAFFOLD_SECTIONS = {"synapse": SynapseSpec, "cradle": CradleSpec}
EPISODE_KEYS = ("env", "format", "max_turns", "history", "context_tokens", "list_actions")
SCAFFOLD_KEYS = ("scaffold", "scaffolded", "embedder", "practice_temperature")


def phrases(spec: RunSpec) -> dict[str, str]:
    algorithm = {"grpo": "GRPO", "gigpo": "GiGPO", "rlvmr": "RLVMR"}[spec.agent.method]
    on_problems = {"problems": "problems"} if "heldout" in spec.eval.sets else {}
    return PHRASES | on_problems | {"algorithm": algorithm, "source": spec.agent.env}


class Agents(Method):
    sections = {"agent": AgentSpec, **SCAFFOLD_SECTIONS}
    provides = {
        "environment": {name: f".envs.{name}:{game}" for name, game in GAMES.items()},
        "traces": {"conversations": ".conversations:conversation_attempts"},
        "corpus": {"household": ".corpus"},
        "task": ".preparation:prepare_env",
        "metrics": ".conduct:conduct",
        "report": ".report",
        "phrases": phrases,
    }
    switch = "agent.env"
    # data.seed chooses the tasks on which a scaffold practises.
    conditions = (*(f"agent.{key}" for key in (*EPISODE_KEYS, *SCAFFOLD_KEYS)), *SCAFFOLD_SECTIONS, "data.seed")

    def is_used(self, spec: RunSpec) -> bool:
        return bool(spec.agent.env)

    def validate(self, spec: RunSpec) -> None:
        agent, grpo = spec.agent, spec.grpo
        if (spec.sft.traces == "conversations") != bool(agent.conversations):
            raise ZerorlError("Set agent.conversations and sft.traces=conversations together.")
        if agent.coso and not grpo.entropy:
            raise ZerorlError("agent.coso shares out the entropy bonus, so set grpo.entropy.")
        if agent.method != "grpo" and grpo.advantage not in GROUP_ADVANTAGES:
            raise ZerorlError(f"grpo.advantage={grpo.advantage} takes the place of agent.method={agent.method}.")

    def check(self, spec: RunSpec) -> None:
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
        if spec.uses("search"):
            raise ZerorlError("A search plays the environment's own actions, so it cannot go with agent.scaffold.")
        if spec.sft_steps and not has_teacher and (agent.conversations or agent.scaffold == "cradle"):
            raise ZerorlError(
                f"Those examples were not played in {agent.scaffold}. Learn from sft.teacher, or leave out SFT."
            )


METHOD = Agents()
