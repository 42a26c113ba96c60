"""Synapse (Zheng et al., 2024): state abstraction, whole trajectories as exemplars, and a memory of exemplars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from zerorl.envs import Env, Observation
from zerorl.extend import Episode, Problem, RunSpec, ZerorlError
from zerorl.extend.system import REFERENCE
from zerorl.methods.agents.scaffolds import Play, split_goal
from zerorl.methods.agents.scaffolds.embeddings import Embedder


class Synapse:
    turns_per_action = 1

    def __init__(self, spec: RunSpec, is_game: bool) -> None:
        self.settings, self.embedder = spec.synapse, Embedder(spec.agent.embedder)
        self.memory: list[Episode] = []

    def practise(self, problems: Sequence[Problem], by_model: Play, by_expert: Play | None) -> None:
        """The exemplars are the expert's wins or, where there is no expert, the model's own."""
        if not self.settings.exemplars:
            return
        played = (by_expert or by_model)(problems[: self.settings.memory])
        if not (won := [episode for episode in played if episode.verdict.correct and episode.formatted]):
            raise ZerorlError(
                f"None of {len(played)} training tasks was won in well-formed turns, so Synapse has no exemplars. "
                "Raise synapse.memory, or set synapse.exemplars=0."
            )
        self.memory = won

    def wrap(self, env: Env, problem: Problem) -> Env:
        return SynapseEnv(env, problem, self)

    def abstract(self, goal: str, state: str) -> str:
        """Keep the lines that are most like the goal, in their order. The paper's Mind2Web agent ranks elements so."""
        lines = state.split("\n")
        if not self.settings.abstraction or len(lines) <= self.settings.lines:
            return state
        kept = set(self.embedder.nearest(goal, lines, self.settings.lines))
        return "\n".join(line for place, line in enumerate(lines) if place in kept or REFERENCE.search(line))

    def opening(self, observation: str) -> str:
        goal, state = split_goal(observation)
        return f"{goal}\n\n{self.abstract(goal, state)}" if state else observation

    def exemplars(self, goal: str, problem: Problem) -> list[Episode]:
        """With retrieval, the nearest stands last, next to the task. A task is never its own exemplar."""
        others = [episode for episode in self.memory if episode.problem.id != problem.id]
        if not self.settings.retrieval:
            return others[: self.settings.exemplars]
        goals = [split_goal(episode.moves[0].observation)[0] for episode in others]
        return [others[place] for place in reversed(self.embedder.nearest(goal, goals, self.settings.exemplars))]

    def write_out(self, exemplar: Episode) -> str:
        first, *later = (move.observation for move in exemplar.moves)
        seen = [self.opening(first), *(self.abstract(split_goal(first)[0], state) for state in later)]
        return "\n".join(f"{text}\n{turn.text.strip()}" for text, turn in zip(seen, exemplar.turns, strict=True))


@dataclass
class SynapseEnv:
    inner: Env
    problem: Problem
    synapse: Synapse

    def reset(self) -> Observation:
        seen, synapse = self.inner.reset(), self.synapse
        self.goal = split_goal(seen.text)[0]
        examples = [f"Example:\n{synapse.write_out(e)}\n\n" for e in synapse.exemplars(self.goal, self.problem)]
        self.shown = "".join(examples) + "Your task:\n" * bool(examples) + synapse.opening(seen.text)
        self.task = self.goal if examples else None
        return replace(seen, text=self.shown)

    def step(self, text: str) -> Observation:
        seen = self.inner.step(text)
        before, self.shown = self.shown, self.synapse.abstract(self.goal, seen.text)
        move = replace(seen.info["move"], observation=before, result=self.shown, task=self.task)
        self.task = None
        return replace(seen, text=self.shown, info={**seen.info, "move": move})
