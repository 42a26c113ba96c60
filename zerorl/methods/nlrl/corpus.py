"""The testbed's corpus `boards`: random moves and random verdicts, which teach the formats and no skill."""

from collections.abc import Iterator
from random import Random
from typing import Any

from zerorl.envs.boards import GAMES
from zerorl.extend import derive

PIECE, TEMPLATE = r" ?\w+|\S|\s", "{question}"


def question(state: str, move: str | None = None) -> str:
    """What the model is asked: as the policy or, about a move, as the critic."""
    return f"Board:\n{state}\n" + (f"Assess the move {move}:" if move else "My move:")


def pages(spec: Any, step: int) -> Iterator[list[tuple[str, str]]]:
    rng = Random(derive("boards", spec.seed, step))
    for _ in range(spec.problems_per_step):
        state, move = rng.choice(list(rng.choice(list(GAMES.values())).random_turns(rng)))
        yield [(question(state), f" {move}<|endoftext|>")]
        yield [(question(state, move), f" Chance of winning: {10 * rng.randint(0, 10)}%<|endoftext|>")]
