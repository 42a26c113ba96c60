"""The two kinds of environment that `agent.env` takes, as the episode loop's `Env`. Both record each turn's `Move`."""

import inspect
from dataclasses import replace
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import Move, Problem, Verdict, derive
from zerorl.extend.system import blaming
from zerorl.methods.agents.observations import checked
from zerorl.methods.agents.replies import normalised, parse
from zerorl.methods.agents.sessions import EnvError, Session, Traits
from zerorl.methods.agents.spec import AgentSpec

NO_ACTION = "No action was found."


class ProblemEnv:
    """A user's environment for one problem. It runs in this process, and is given the model's whole reply."""

    def __init__(self, name: str, make: Any, problem: Problem) -> None:
        self.name, self.problem = name, problem
        with self._blaming("__init__"):
            self.env = make(problem) if inspect.signature(make).parameters else make()

    def reset(self) -> Observation:
        with self._blaming("reset"):
            self.seen = checked(self.env.reset(), "reset")
        return self.seen

    def step(self, text: str) -> Observation:
        with self._blaming("step"):
            before, self.seen = self.seen, checked(self.env.step(text), "step")
        move = Move(before.text, derive(before.text), "", "", text, self.seen.text, self.seen.accepted is not False)
        return replace(self.seen, info={"move": move, "formatted": True})

    def _blaming(self, method: str) -> Any:
        return blaming(f"The environment {self.name}, in {method},", f"The problem was {self.problem.id}.")


class GameEnv:
    """One episode of a game. The reply is a thought and an action in tags, and the game is given only the action."""

    def __init__(self, session: Session, task: str, spec: AgentSpec, traits: Traits) -> None:
        self.session, self.task, self.spec, self.traits = session, task, spec, traits
        self.moves: list[Move] = []

    def reset(self) -> Observation:
        try:
            return self._observe(self.session.call("reset", self.task), changed=True)
        except EnvError as error:
            return self.failed(error)

    def step(self, text: str) -> Observation:
        reply, actions = parse(text, self.spec.format, self.traits.case_sensitive), self.seen.actions
        repeated = any((move.state, move.action) == (self.state, reply.action) for move in self.moves if move.action)
        self.moves.append(move := Move(self.seen.text, self.state, *reply, repeated=repeated))
        try:
            unanswered = Observation(NO_ACTION, actions, accepted=False)
            seen = self.session.call("step", move.action) if move.action else unanswered
            if len(self.moves) == self.spec.max_turns and self.traits.scores_unfinished and not seen.is_over:
                seen = replace(self.session.call("out_of_turns"), accepted=seen.accepted)
        except EnvError as error:
            return self.failed(error)
        spelt = str if self.traits.case_sensitive else normalised
        listed = actions is None or move.action in list(map(spelt, actions))
        move.result, move.admissible = seen.text, listed if seen.accepted is None else bool(seen.accepted)
        return self._observe(seen, changed=move.admissible)

    def failed(self, error: EnvError) -> Observation:
        """A game that fails ends its own episode, and no other."""
        verdict = Verdict("error", None, f"the environment failed: {error}")
        return Observation("", done=True, info=self._info() | {"verdict": verdict})

    def _observe(self, seen: Observation, changed: bool) -> Observation:
        self.seen = seen
        if changed:  # "Nothing happens." is no new state.
            self.state = derive(seen.text, seen.actions and sorted(seen.actions))
        hint = f"\nYou can: {', '.join(seen.actions)}." if seen.actions and self.spec.list_actions else ""
        return replace(seen, info=self._info() | {"hint": hint, "state": self.state})

    def _info(self) -> dict[str, Any]:
        return {"move": self.moves[-1], "formatted": all(move.tag for move in self.moves)} if self.moves else {}
