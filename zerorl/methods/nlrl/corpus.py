"""The testbed's corpus `boards`. Random moves, their results and random verdicts teach rules and formats, not skill."""

from collections.abc import Iterator
from random import Random
from typing import Any

from zerorl.extend import derive
from zerorl.methods.nlrl.boards import ENDS, GAMES

PIECE, TEMPLATE = r" ?\w+|\S|\s", "{question}"


def question(state: str, move: str | None = None) -> str:
    """What the model is asked: as the policy or, about a move, as the critic."""
    return f"Board:\n{state}\n" + (f"Assess the move {move}:" if move else "My move:")


def pages(spec: Any, step: int) -> Iterator[list[tuple[str, str]]]:
    rng = Random(derive("boards", spec.seed, step))
    for _ in range(spec.problems_per_step):
        game = rng.choice(list(GAMES.values()))
        state, move = rng.choice(list(game.random_turns(rng)))
        yield [(question(state), f" {move}<|endoftext|>")]
        for tried in game.moves(state):
            result = game.step(state, tried, rng)
            yield [(f"Board:\n{state}\nTry {tried}:", f" {result if result in ENDS else 'open'}")]
        if rng.random() < 0.2:
            yield [(question(state, move), f" Chance of winning: {10 * rng.randint(0, 10)}%<|endoftext|>")]
