"""The episode loop. Training, evaluation, filters, games and the replays of a search all go through `play`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from zerorl.envs import Env, Observation
from zerorl.envs.math import MathEnv
from zerorl.grading.grader import grade
from zerorl.inference.generator import Generator, Progress, Sampling, decode
from zerorl.inference.transcript import Transcript
from zerorl.model.prompt import Prompt
from zerorl.records import Episode, Problem, TruncatedText, Turn, Verdict


@dataclass
class Trajectory:
    """An episode under way. It is over once it has a verdict."""

    number: int
    problem: Problem
    group: int
    env: Env
    turns: list[Turn] = field(default_factory=list)
    verdict: Verdict | None = None
    observation: Observation = field(init=False)
    transcript: Transcript = field(init=False)

    def prompt_ids(self) -> list[int]:
        return self.transcript.prompt_ids(self.observation.info.get("hint", ""))

    def observe(self, seen: Observation) -> None:
        self.observation = seen
        if self.turns:
            self.turns[-1].env_reward, self.turns[-1].move = seen.reward, seen.info.get("move")
        if seen.is_over:
            won = seen.is_won
            reason = f"{'won' if won else 'lost'} in {len(self.turns)} turn{'s' * (len(self.turns) != 1)}"
            self.verdict = seen.info.get("verdict") or Verdict("correct" if won else "wrong", None, reason)
        elif self.turns:
            self.transcript.add(self.turns[-1].ids, seen.text, seen.info.get("ids"))

    def episode(self) -> Episode:
        verdict = self.verdict or Verdict("wrong", None, f"not won in {len(self.turns)} turns")
        turns = self.turns or [Turn([], [], "", "end_token", 0.0)]
        return Episode(self.problem, self.group, turns, verdict, self.observation.info.get("formatted", False))


Actor = Callable[[list[Trajectory]], Sequence[Turn | None]]
"""Gives the next turn of each trajectory, or None for one that is to stay where it is."""


def play(
    actor: Actor,
    trajectories: list[Trajectory],
    prompt: Prompt,
    tokenizer: Any,
    max_turns: int = 1,
    context_tokens: int = 10**9,
    history: int | None = None,
    map_envs: Callable[..., Iterable[Observation]] = map,
) -> list[Trajectory]:
    """Take turns in all the trajectories together. `map_envs` may call their environments concurrently."""
    first = list(map_envs(lambda trajectory: trajectory.env.reset(), trajectories))
    texts = list(dict.fromkeys(seen.text for seen in first))
    openings = dict(zip(texts, prompt.encode(tokenizer, texts), strict=True))
    for trajectory, seen in zip(trajectories, first, strict=True):
        trajectory.transcript = Transcript(prompt, tokenizer, openings[seen.text], context_tokens, history)
        trajectory.observe(seen)
        if trajectory.verdict and trajectory.verdict.outcome != "error":
            trajectory.verdict = Verdict("error", None, "the episode was over before its first turn")
        elif (length := len(openings[seen.text])) >= context_tokens:
            reason = f"the task alone takes {length:,} tokens, and a prompt has room for {context_tokens:,}"
            trajectory.verdict = Verdict("error", None, reason)

    for _ in range(max_turns):
        if not (live := [trajectory for trajectory in trajectories if not trajectory.verdict]):
            break
        acting = [(trajectory, turn) for trajectory, turn in zip(live, actor(live), strict=True) if turn]
        observations = map_envs(lambda pair: pair[0].env.step(pair[1].reply), acting)
        for (trajectory, turn), seen in zip(acting, observations, strict=True):
            trajectory.turns.append(turn)
            trajectory.observe(seen)
    return trajectories


def answer_problems(
    generator: Generator,
    prompt: Prompt,
    problems: Sequence[Problem],
    samples: int,
    sampling: Sampling,
    progress: Progress = None,
    openings: Sequence[list[int]] | None = None,
) -> list[Episode]:
    """`samples` graded one-turn episodes for each problem, grouped by the problem's place in `problems`.

    `openings` are tokens that each problem's responses must begin with. They join a turn's text and its prompt ids.
    """

    def act(live: list[Trajectory]) -> list[Turn]:
        forced = [openings[trajectory.group] if openings else [] for trajectory in live]
        prompts = [trajectory.prompt_ids() + ids for trajectory, ids in zip(live, forced, strict=True)]
        turns = generator.generate(prompts, sampling, prompt, progress)
        for turn, ids in zip(turns, forced, strict=True):
            turn.text = decode(generator.tokenizer, ids) + turn.text
        return turns

    trajectories = [
        Trajectory(group * samples + sample, problem, group, MathEnv(problem, prompt.well_formed))
        for group, problem in enumerate(problems)
        for sample in range(samples)
    ]
    played = play(act, trajectories, prompt, generator.tokenizer)
    return [_unless_still_thinking(trajectory.episode(), prompt) for trajectory in played]


def graded(problem: Problem, group: int, turn: Turn, prompt: Prompt) -> Episode:
    """The one-turn episode of a response that was written elsewhere."""
    info = MathEnv(problem, prompt.well_formed).step(turn.reply).info
    return _unless_still_thinking(Episode(problem, group, [turn], info["verdict"], info["formatted"]), prompt)


def _unless_still_thinking(episode: Episode, prompt: Prompt) -> Episode:
    """If the prompt opens `<think>` and the token limit comes before it is closed, no number in there is an answer."""
    if episode.truncated and prompt.after.rstrip().endswith("<think>"):
        episode.verdict = grade(TruncatedText(f"<think>{episode.response}"), episode.problem)
        episode.formatted = prompt.well_formed(episode.response, episode.verdict)
    return episode
