"""A game as something to search. Going back to a state means resetting the environment and replaying its turns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from zerorl.agents.play import Game, Player
from zerorl.policy.prompt import Prompt
from zerorl.records import Episode, Problem, Turn
from zerorl.search.tree import State


@dataclass
class Replays:
    prompt: Prompt
    path_tokens: int
    max_turns: int
    play: Callable[[Player, Sequence[Problem]], list[Game]]

    def start(self, problems: Sequence[Problem]) -> list[State]:
        return self._replay([(problem, []) for problem in problems])

    def after(self, steps: Sequence[tuple[State, Turn]]) -> list[State]:
        return self._replay([(state.problem, [*state.turns, turn]) for state, turn in steps])

    def steps(self, episode: Episode) -> list[Turn]:
        return episode.turns

    def episode(self, state: State, problem: Problem, group: int) -> Episode:
        assert state.verdict
        formatted = all(turn.move and turn.move.tag for turn in state.turns)
        return Episode(problem, group, state.turns, state.verdict, formatted)

    def _replay(self, scripts: Sequence[tuple[Problem, list[Turn]]]) -> list[State]:
        def turn(game: Game) -> Turn | None:
            rest = scripts[game.number][1][len(game.turns) :]
            return replace(rest[0], prompt_ids=game.prompt()) if rest else None

        games = self.play(lambda games: list(map(turn, games)), [problem for problem, _ in scripts])
        return list(map(self._state, games))

    def _state(self, game: Game) -> State:
        move = game.turns[-1].move if game.turns else None
        text = f"{move.action or '(no action)'} → {move.result}" if move else ""
        if game.verdict or len(game.turns) == self.max_turns:
            verdict = game.episode().verdict
            return State(game.problem, [], game.turns, text, verdict.outcome, finished=True, verdict=verdict)
        return State(game.problem, game.prompt(), game.turns, text or game.text, game.state)
