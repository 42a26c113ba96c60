"""What a step is. For a math problem it is a line of reasoning; `replays.py` makes it a turn of a game."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from zerorl.extend import Episode, Problem, Turn
from zerorl.extend.problems import Poll, extract
from zerorl.extend.running import Prompt, graded, response_text, stop_reason
from zerorl.methods.search.tree import State


class Space(Protocol):
    prompt: Prompt
    """The prompt whose stop rules end a step."""
    path_tokens: int

    def start(self, problems: Sequence[Problem]) -> list[State]: ...

    def after(self, steps: Sequence[tuple[State, Turn]]) -> list[State]: ...

    def steps(self, episode: Episode) -> list[Turn]: ...

    def episode(self, state: State, problem: Problem, group: int) -> Episode:
        """A finished state, graded. Only this sees a gold answer."""


class Reasoning:
    def __init__(self, tokenizer: Any, prompt: Prompt, step_ends: tuple[str, ...], path_tokens: int) -> None:
        self.polls: dict[str, Poll] = {}
        self.tokenizer, self.whole, self.path_tokens = tokenizer, prompt, path_tokens
        self.prompt = replace(prompt, stop=prompt.stop + step_ends)

    def start(self, problems: Sequence[Problem]) -> list[State]:
        prompts = self.whole.encode(self.tokenizer, [problem.question for problem in problems])
        return [State(Problem(p.id, p.question, ""), ids) for p, ids in zip(problems, prompts, strict=True)]

    def after(self, steps: Sequence[tuple[State, Turn]]) -> list[State]:
        return [self._after(state, step.ids) for state, step in steps]

    def steps(self, episode: Episode) -> list[Turn]:
        pieces: list[list[int]] = [[]]
        for token in episode.turns[0].ids:
            pieces[-1].append(token)
            if stop_reason(self.tokenizer, self.prompt, pieces[-1], self.path_tokens):
                pieces.append([])
        return [Turn([], ids, "", "stop_string", 0.0) for ids in pieces if ids]

    def episode(self, state: State, problem: Problem, group: int) -> Episode:
        return graded(problem, group, state.turns[0], self.whole)

    def _after(self, state: State, step: list[int]) -> State:
        """The stop rules of a whole response apply to the steps joined, since a stop string may span two."""
        before = state.turns[0] if state.turns else Turn(state.ids, [], "", "length", 0.0)
        turn, stop = replace(before, ids=list(before.ids)), None
        for token in step:
            turn.ids.append(token)
            if stop := stop_reason(self.tokenizer, self.whole, turn.ids, self.path_tokens):
                turn.stop = stop
                break
        turn.text = response_text(self.tokenizer, self.whole, turn)
        result = ", ".join(extract(turn.text).parts)
        poll = self.polls.setdefault(state.problem.question, Poll(state.problem.question))
        text, key = turn.text[len(before.text) :], poll.ballot(result) if result else None
        return State(state.problem, turn.prompt_ids + turn.ids, [turn], text, key, finished=bool(stop))


def advance(space: Space, steps: Sequence[tuple[State, Turn]]) -> tuple[list[State], list[State]]:
    """Where each step leads, and which of those states are new."""
    new = {(state, tuple(turn.ids)): (state, turn) for state, turn in steps if tuple(turn.ids) not in state.children}
    made = space.after(list(new.values()))
    for (state, ids), child in zip(new, made, strict=True):
        state.children[ids] = child
    return [state.children[tuple(turn.ids)] for state, turn in steps], made


def retrace(space: Space, episodes: Sequence[Episode]) -> list[list[State]]:
    """The states that each episode went through. Episodes that begin alike share theirs."""
    problems = list(dict.fromkeys(episode.problem for episode in episodes))
    roots = dict(zip(problems, space.start(problems), strict=True))
    paths, steps = [[roots[episode.problem]] for episode in episodes], list(map(space.steps, episodes))
    while going := [(p, s) for p, s in zip(paths, steps, strict=True) if len(p) <= len(s) and not p[-1].finished]:
        reached, _ = advance(space, [(path[-1], own[len(path) - 1]) for path, own in going])
        for (path, _own), state in zip(going, reached, strict=True):
            path.append(state)
    return paths
