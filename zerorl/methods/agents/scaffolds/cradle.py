"""Cradle's loop (Tan et al., 2024): gather information, reflect on the last action, infer the task, choose a skill.

Each of the four is a turn. The transcript is the short-term memory, and the summary that each inference renews is the
long-term one, which outlasts the turns that a prompt has to drop.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from zerorl.envs import Env, Observation
from zerorl.extend import Move, Problem, RunSpec, derive
from zerorl.methods.agents.replies import TAGS, Reply, parse, write
from zerorl.methods.agents.scaffolds import Play, split_goal
from zerorl.methods.agents.scaffolds.embeddings import Embedder
from zerorl.methods.agents.scaffolds.skills import SkillLibrary

QUESTIONS = {
    "gather": "Do not act yet. In one sentence, what do you see that matters for the task?",
    "reflect": "In one sentence, did your last action do what you meant? If not, why not?",
    "infer": "In two sentences, what is done so far, and what is the next step?",
    "choose": "Now act, in the format that was asked for.",
}
ROUND = 8
"""In practice, the library takes in the wins after each round of this many tasks."""


class Cradle:
    turns_per_action = len(QUESTIONS)

    def __init__(self, spec: RunSpec, is_game: bool) -> None:
        self.settings, self.agent, self.is_game = spec.cradle, spec.agent, is_game
        self.library, self.embedder = SkillLibrary(), Embedder(spec.agent.embedder)

    def practise(self, problems: Sequence[Problem], by_model: Play, by_expert: Play | None) -> None:
        problems = problems[: self.settings.practice]
        for start in range(0, len(problems), ROUND):
            for episode in by_model(problems[start : start + ROUND]):
                if episode.verdict.correct:
                    actions = [action for move in episode.moves if move.admissible for action in move.actions]
                    self.library.add(episode.problem.subject, split_goal(episode.moves[0].observation)[0], actions)

    def wrap(self, env: Env, problem: Problem) -> Env:
        return CradleEnv(env, self)

    def offer_skills(self, goal: str, next_step: str) -> str:
        skills = self.library.skills
        places = self.embedder.nearest(f"{goal}\n{next_step}", [skill.goal for skill in skills], self.settings.skills)
        described = "".join(f"{skills[place].describe()}\n" for place in places)
        return described and f"Your action may also be one of these skills.\n{described}"


class CradleEnv:
    def __init__(self, inner: Env, cradle: Cradle) -> None:
        self.inner, self.cradle = inner, cradle
        self.summary, self.actions_taken, self.formatted = "", 0, True

    def reset(self) -> Observation:
        self.seen = self.inner.reset()
        self.goal, self.is_first = split_goal(self.seen.text)[0], True
        return self._begin_loop()

    def step(self, text: str) -> Observation:
        asked, stage = self.asked, self.stages.pop(0)
        if stage == "choose":
            move = self._choose(text)
            self.formatted = self.formatted and move.tag is not None
            following = self._begin_loop()
        else:
            note = " ".join(re.sub(r"</?[\w:]+>", " ", text).split())
            move = Move("", derive(self.seen.info.get("state"), stage), stage, note, None, admissible=True)
            self.summary = note if stage == "infer" else self.summary
            is_last = self.stages == ["choose"]
            following = self._ask(self.cradle.offer_skills(self.goal, note) if is_last else "")
            following = replace(following, reward=None)
        move, self.is_first = replace(move, observation=asked, task=self.goal if self.is_first else None), False
        info = {"move": move, "formatted": self.formatted}
        return replace(following, info={**following.info, **info})

    def _begin_loop(self) -> Observation:
        if self.seen.is_over:
            return self.seen
        if self.actions_taken >= self.cradle.agent.max_turns:  # A skill's actions count one by one.
            return replace(self.seen, lost=True)
        self.stages = [stage for stage in QUESTIONS if stage != "reflect" or self.actions_taken]
        return self._ask(f"{self.seen.text}\n\n" + (self.summary and f"Your last summary: {self.summary}\n"))

    def _ask(self, before: str) -> Observation:
        self.asked = before + QUESTIONS[self.stages[0]]
        hint = self.seen.info.get("hint", "") if self.stages == ["choose"] else ""
        return replace(self.seen, text=self.asked, info={**self.seen.info, "hint": hint})

    def _choose(self, text: str) -> Move:
        """A skill stops at the first of its actions that the environment does not accept."""
        style, is_game = self.cradle.agent.format, self.cradle.is_game
        reply = parse(text, style, case_sensitive=True) if is_game else Reply("", "", text)
        if not (actions := self.cradle.library.expand(reply.action or "")):
            return self._act(text)
        moves, rewards = list[Move](), []
        for action in actions[: self.cradle.agent.max_turns - self.actions_taken]:
            moves.append(self._act(write(TAGS[style][0], "a skill", action) if is_game else action))
            rewards += [] if self.seen.reward is None else [self.seen.reward]
            if self.seen.is_over or not moves[-1].admissible:
                break
        self.seen = replace(self.seen, reward=sum(rewards) if rewards else None, won=self.seen.is_won)
        self.seen = replace(self.seen, lost=self.seen.is_over and not self.seen.won)
        carried_out = [action for move in moves for action in move.actions]
        return replace(moves[-1], state=moves[0].state, **reply._asdict(), carried_out=carried_out)

    def _act(self, text: str) -> Move:
        self.seen = self.inner.step(text)
        self.actions_taken += 1
        return self.seen.info["move"]
