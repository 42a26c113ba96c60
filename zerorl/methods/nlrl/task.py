"""A game as a task, so that NLRL, GRPO and PPO all play it and are scored in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import Episode, Move, Problem, RunSpec, Turn, derive
from zerorl.extend.problems import Problems
from zerorl.extend.running import Generator, Sampling, Task, Trajectory, build, play
from zerorl.methods.nlrl.boards import ENDS, GAMES, WON, Game
from zerorl.methods.nlrl.corpus import question


def move_in(reply: str) -> str:
    return "".join(reply.split()[:1]).strip(".").lower()


class BoardEnv:
    """A problem's question is the first state."""

    def __init__(self, game: Game, problem: Problem, seed: int) -> None:
        self.game, self.state, self.rng = game, problem.question, Random(seed)

    def reset(self) -> Observation:
        return Observation(self.state)

    def step(self, text: str) -> Observation:
        before, move = self.state, move_in(text)
        self.state = after = self.game.step(before, move, self.rng)
        is_legal = move in self.game.moves(before)
        info = {"move": Move(before, derive(before), "", "", move, after, is_legal), "formatted": is_legal}
        return Observation(after, won=after == WON, done=after in ENDS, info=info)


@dataclass(frozen=True, kw_only=True)
class BoardTask(Task):
    game: Game
    counts_markers = False

    def ask(self, generator: Generator, questions: Sequence[str], sampling: Sampling) -> list[Turn]:
        prompts = self.prompt.encode(self.tokenizer, questions)
        return generator.generate(prompts, sampling, self.prompt) if prompts else []

    def rollout(
        self, generator: Generator, problems: Sequence[Problem], samples: int, sampling: Sampling, progress: Any = None
    ) -> list[Episode]:
        """The model sees only the present state. Greedy games have the same luck whatever the run's seed."""

        def act(live: list[Trajectory]) -> list[Turn]:
            seeded = replace(sampling, seed=derive(sampling.seed, len(live[0].turns)))
            return self.ask(generator, [question(trajectory.observation.text) for trajectory in live], seeded)

        luck = sampling.seed if sampling.temperature else 0
        trajectories = [
            Trajectory(number, problem, number // samples, BoardEnv(self.game, problem, derive(luck, number)))
            for number, problem in enumerate(problem for problem in problems for _ in range(samples))
        ]
        return [played.episode() for played in play(act, trajectories, self.prompt, self.tokenizer, max_turns=10)]


def prepare(spec: RunSpec) -> BoardTask:
    """Games differ in their start and their luck. The positions of the held-out ones also occur in training."""
    game = GAMES[spec.nlrl.game]

    def games(name: str, count: int) -> Problems:
        return Problems(
            name, tuple(Problem(f"{name}/{n}", game.starts[n % len(game.starts)], "") for n in range(count))
        )

    heldout = games("heldout", spec.eval.limit or spec.data.heldout)
    return BoardTask(
        games("train", spec.data.size), {"heldout": heldout}, *build.pretrained(spec).prompt(spec.prompt), game=game
    )
