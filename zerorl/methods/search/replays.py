"""A game as something to search. Going back to a state means resetting the environment and replaying its turns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from zerorl.extend import Episode, Problem, Turn
from zerorl.extend.running import Actor, Prompt, Trajectory
from zerorl.methods.search.tree import State


@dataclass
class Replays:
    prompt: Prompt
    path_tokens: int
    max_turns: int
    play: Callable[[Actor, Sequence[Problem]], list[Trajectory]]

    def start(self, problems: Sequence[Problem]) -> list[State]:
        return self._replay([(problem, []) for problem in problems])

    def after(self, steps: Sequence[tuple[State, Turn]]) -> list[State]:
        return self._replay([(state.problem, [*state.turns, turn]) for state, turn in steps])

    def steps(self, episode: Episode) -> list[Turn]:
        return episode.turns

    def episode(self, state: State, problem: Problem, group: int) -> Episode:
        assert state.verdict
        formatted = all(turn.move and turn.move.tag is not None for turn in state.turns)
        return Episode(problem, group, state.turns, state.verdict, formatted)

    def _replay(self, scripts: Sequence[tuple[Problem, list[Turn]]]) -> list[State]:
        def turn(game: Trajectory) -> Turn | None:
            rest = scripts[game.number][1][len(game.turns) :]
            return replace(rest[0], prompt_ids=game.prompt_ids()) if rest else None

        games = self.play(lambda games: list(map(turn, games)), [problem for problem, _ in scripts])
        return list(map(self._state, games))

    def _state(self, game: Trajectory) -> State:
        move = game.turns[-1].move if game.turns else None
        text = f"{move.action or '(no action)'} → {move.result}" if move else ""
        if game.verdict or len(game.turns) == self.max_turns:
            verdict = game.episode().verdict
            return State(game.problem, [], game.turns, text, verdict.outcome, finished=True, verdict=verdict)
        seen = game.observation
        return State(game.problem, game.prompt_ids(), game.turns, text or seen.text, seen.info.get("state", seen.text))
