"""The aggregators. Each turns evidence into a text: an assessment of a move, or the choice of one."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from zerorl.methods.nlrl.boards import WON

Pair = tuple[str, str]
"""A state and a move."""


class Sequel(NamedTuple):
    """What came after a move: some further turns, and then the game's end or the critic's assessment."""

    turns: list[Pair]
    last_word: str


Evidence = dict[Pair, list[Sequel]]
Options = dict[str, dict[str, str]]
"""For each state, the critic's assessment of each candidate move."""


def verdict(assessment: str) -> float | None:
    """The chance of winning that an assessment states last."""
    share = r"(?<![0-9.])([0-9]+(?:\.[0-9]+)?) ?%"
    found = re.findall(rf"(?i){share} chance of winning|chance of winning[^0-9.]{{0,12}}{share}", assessment)
    return said / 100 if found and (said := float("".join(found[-1]))) <= 100 else None


def stating(chance: float) -> str:
    """The shortest assessment with that verdict, to the nearest 10%."""
    return f"Chance of winning: {10 * round(10 * chance)}%"


class ExactWriter:
    """The control. It averages and compares what it is shown, without a slip, and knows nothing else of the game."""

    def assess(self, evidence: Evidence) -> list[str]:
        return [stating(_mean(sequels)) for sequels in evidence.values()]

    def choose(self, options: Options) -> list[str | None]:
        return [max(moves, key=lambda move: verdict(moves[move]) or 0) for moves in options.values()]


class ModelWriter:
    def __init__(self, rules: str, write: Callable[[Sequence[str]], list[str]]) -> None:
        self.rules, self.write = rules, write

    def assess(self, evidence: Evidence) -> list[str]:
        return self.write([assessment_request(self.rules, pair, sequels) for pair, sequels in evidence.items()])

    def choose(self, options: Options) -> list[str | None]:
        replies = self.write([choice_request(self.rules, state, moves) for state, moves in options.items()])
        named = ["".join(re.findall(r"best move(?:\W|is|move)+(\w+)", reply.lower())[-1:]) for reply in replies]
        return [move if move in moves else None for move, moves in zip(named, options.values(), strict=True)]


def assessment_request(rules: str, pair: Pair, sequels: list[Sequel]) -> str:
    state, move = pair
    return (
        f"{rules}\nThe board was:\n{state}\nI tried the move {move} there {len(sequels)} times.\n"
        + "".join(f"Try {number}: {_told(sequel)}\n" for number, sequel in enumerate(sequels, 1))
        + 'How many of the tries went well? Answer in one sentence, and then add "Chance of winning: N%".'
    )


def choice_request(rules: str, state: str, assessments: dict[str, str]) -> str:
    return (
        f"{rules}\nThe board is:\n{state}\n"
        + "".join(f"Move {move}: {assessment}\n" for move, assessment in assessments.items())
        + 'Which of these moves has the highest chance of winning? Answer with "Best move: M".'
    )


def audit(evidence: Evidence, texts: dict[Pair, str], options: Options, chosen: dict[str, Any]) -> dict[str, int]:
    """How much of a writer's work can be read, and how much of it follows from what the writer was shown."""
    errors = [abs(said - _mean(evidence[pair])) for pair, text in texts.items() if (said := verdict(text)) is not None]
    rated = {state: {move: verdict(text) or 0 for move, text in moves.items()} for state, moves in options.items()}
    highest = [rated[state][move] == max(rated[state].values()) for state, move in chosen.items() if move]
    counts = {"assessments": len(texts), "readable": len(errors), "faithful": sum(error <= 0.101 for error in errors)}
    return counts | {"choices": len(chosen), "chosen": len(highest), "highest": sum(highest)}


def _mean(sequels: list[Sequel]) -> float:
    return fmean(verdict(sequel.last_word) or sequel.last_word == WON for sequel in sequels)


def _told(sequel: Sequel) -> str:
    turns = "".join(f"on {' / '.join(state.splitlines())} I played {move}, " for state, move in sequel.turns)
    is_over = verdict(sequel.last_word) is None
    return f"{turns}the game was {sequel.last_word}." if is_over else f"{turns}of which I judge: {sequel.last_word}"
