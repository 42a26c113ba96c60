"""The loop of turns. The model, the expert and the random baseline all play through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from zerorl.agents.replies import normalised, parse
from zerorl.agents.transcript import Transcript
from zerorl.envs import Observation
from zerorl.envs.sessions import EnvError, Session
from zerorl.errors import ZerorlError
from zerorl.records import Episode, Move, Problem, Turn, Verdict
from zerorl.seeds import derive
from zerorl.spec.task import AgentSpec

NO_ACTION = "No action was found."


@dataclass
class Game:
    """An episode under way. It is over once it has a verdict."""

    number: int
    problem: Problem
    group: int
    session: Session
    turns: list[Turn] = field(default_factory=list)
    verdict: Verdict | None = None

    def receive(self) -> Any:
        """The environment's answer, or None if it failed, which ends this game alone."""
        try:
            return self.session.receive()
        except EnvError as error:
            self.verdict = Verdict("error", None, f"the environment failed: {error}")
            return None

    def begin(self, transcribe: Callable[[str], Transcript]) -> None:
        if seen := self.receive():
            self._see(seen, True)
            try:
                self.transcript = transcribe(seen.text)
            except ZerorlError as error:
                self.verdict = Verdict("error", None, str(error))
            if self.verdict and self.verdict.outcome != "error":
                self.verdict = Verdict("error", None, "the game was over before its first turn")

    def prompt(self) -> list[int]:
        return self.transcript.prompt(self.actions)

    def act(self, turn: Turn, style: str) -> None:
        reply = parse(turn.text, style)
        earlier = {(t.move.state, t.move.action) for t in self.turns if t.move and t.move.action}
        self.move = turn.move = Move(self.text, self.state, *reply, repeated=(self.state, reply.action) in earlier)
        self.turns.append(turn)
        if reply.action:
            self.session.send("step", reply.action)

    def observe(self) -> None:
        move = self.move
        if not (seen := self.receive() if move.action else Observation(NO_ACTION, self.actions, accepted=False)):
            return
        listed = self.actions is None or move.action in {normalised(action) for action in self.actions}
        move.result, move.admissible = seen.text, listed if seen.accepted is None else bool(seen.accepted)
        self._see(seen, move.admissible)
        self.transcript.add(self.turns[-1].ids, seen.text)

    def episode(self) -> Episode:
        verdict = self.verdict or Verdict("wrong", None, f"not won in {len(self.turns)} turns")
        formatted = bool(self.turns) and all(turn.move and turn.move.tag for turn in self.turns)
        return Episode(self.problem, self.group, self.turns or [Turn([], [], "", "end_token", 0.0)], verdict, formatted)

    def _see(self, seen: Observation, changed: bool) -> None:
        self.text, self.actions = seen.text, seen.actions
        if changed:  # "Nothing happens." is no new state
            self.state = derive(seen.text, seen.actions and sorted(seen.actions))
        if seen.won or seen.lost:
            outcome = f"{'won' if seen.won else 'lost'} in {len(self.turns)} turn{'s' * (len(self.turns) != 1)}"
            self.verdict = Verdict("correct" if seen.won else "wrong", None, outcome)


Player = Callable[[list[Game]], Sequence[Turn | None]]
"""The next turn of each game; None for one that has just failed, or is to stay where it is."""


def play(
    player: Player,
    sessions: Sequence[Session],
    transcribe: Callable[[str], Transcript],
    problems: Sequence[Problem],
    samples: int,
    spec: AgentSpec,
    progress: Callable[[int], object] | None = None,
) -> list[Game]:
    """`samples` games of each problem, as many at once as there are sessions."""
    games = [
        Game(number, problems[number // samples], number // samples, sessions[number % len(sessions)])
        for number in range(len(problems) * samples)
    ]
    for start in range(0, len(games), len(sessions)):
        batch = games[start : start + len(sessions)]
        for game in batch:
            game.session.send("reset", game.problem.id)
        for game in batch:
            game.begin(transcribe)
        for _ in range(spec.max_turns):
            if not (live := [game for game in batch if not game.verdict]):
                break
            acting = [(game, turn) for game, turn in zip(live, player(live), strict=True) if turn]
            for game, turn in acting:
                game.act(turn, spec.format)
            for game, _turn in acting:
                game.observe()
        if progress:
            progress(len(batch))
    if games and all(game.verdict and not game.turns for game in games):
        raise ZerorlError(
            f"No game of {spec.env} could begin. In {problems[0].id}, {games[0].episode().verdict.reason}."
        )
    return games
