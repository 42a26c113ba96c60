"""A corpus for the testbed: household games of every kind and with all the furniture, as a careless player plays them.

It stands for both pretraining and RLVMR's cold start. A turn's tag and thought are those that the expert would have
had, so they say what the player meant to do, and its action may then be a mistake.
"""

from collections.abc import Iterator
from functools import cache
from random import Random
from typing import Any

from zerorl.extend import Move, derive
from zerorl.methods.agents.envs.household import GOALS, TREATMENTS, Game, Household, make_game
from zerorl.methods.agents.players import expert_tag
from zerorl.methods.agents.replies import write

PIECE = r"</?\w+>| ?\w+|\S|\s"
"""Each tag and each word is a token."""
TEMPLATE = "{question}"
MAX_TURNS = 10


def pages(spec: Any, step: int) -> Iterator[list[tuple[str, str]]]:
    """The games of one update, each as its observations and replies. `spec` is the `pretrain` section."""
    rng = Random(derive("household", spec.seed, step))
    for _ in range(spec.problems_per_step):
        yield list(_play(_training_task(rng), spec.mistakes, rng))


def _play(task: str, mistakes: float, rng: Random) -> Iterator[tuple[str, str]]:
    game, moves = Household(), list[Move]()
    seen = game.reset(task)
    while not seen.won and len(moves) < MAX_TURNS:
        thought, meant = game.expert()
        tag, action = expert_tag(moves, meant), _any_action(game.game, rng) if rng.random() < mistakes else meant
        yield "\n" * bool(moves) + f"{seen.text}\n", write(tag, thought, action)
        moves.append(Move(seen.text, 0, tag, thought, action, admissible=action in (seen.actions or ())))
        seen = game.step(action)


def _any_action(game: Game, rng: Random) -> str:
    thing, place = rng.choice(game.wanted), rng.choice(game.places)
    return rng.choice(
        [*[f"go to {place}"] * 2, f"take {thing}", f"{rng.choice(TREATMENTS)} {thing}", f"put {thing} on {place}"]
    )


def _training_task(rng: Random) -> str:
    while True:
        task = f"{rng.choice(list(GOALS))}/{rng.choice(('train', 'L1'))}/{rng.randrange(10**9)}"
        if make_game(task) not in _evaluation_games():
            return task


@cache
def _evaluation_games() -> set[Game]:
    return {make_game(task) for split in ("L0", "L1", "L2") for task in Household().tasks(split)}
