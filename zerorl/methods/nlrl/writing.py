"""The testbed's corpus `boards-and-writing`: the boards, and the writer's requests with the control's replies.

The outcomes and verdicts in a request are drawn without regard to its moves. So the base learns to average and to
compare what it is shown, and still nothing of good play.
"""

from collections.abc import Iterator
from random import Random
from typing import Any

from zerorl.extend import derive
from zerorl.methods.nlrl import corpus
from zerorl.methods.nlrl.boards import DRAWN, GAMES, LOST, WON, Game
from zerorl.methods.nlrl.corpus import PIECE, TEMPLATE
from zerorl.methods.nlrl.writers import ExactWriter, Sequel, assessment_request, choice_request, stating

__all__ = ["PIECE", "TEMPLATE", "pages"]

MOST_TRIES, MOST_TURNS = 10, 3


def pages(spec: Any, step: int) -> Iterator[list[tuple[str, str]]]:
    yield from corpus.pages(spec, step)
    rng = Random(derive("writing", spec.seed, step))
    for number in range(spec.problems_per_step):
        lesson = _choice if number % 4 else _assessment
        request, reply = lesson(rng.choice(list(GAMES.values())), rng)
        yield [(f"Question: {request}\nAnswer:", f" {reply}<|endoftext|>")]


def _assessment(game: Game, rng: Random) -> tuple[str, str]:
    pair, chance, is_td = rng.choice(list(game.random_turns(rng))), rng.uniform(-0.1, 1.1), rng.random() < 0.5

    def sequel() -> Sequel:
        turns = list(game.random_turns(rng))
        if is_td and rng.random() < 0.7:
            return Sequel([rng.choice(turns)], stating(min(1, max(0, rng.gauss(chance, 0.2)))))
        shown = [] if is_td else turns[: rng.randint(0, MOST_TURNS)]
        return Sequel(shown, WON if rng.random() < chance else rng.choice([LOST, DRAWN]))

    sequels = [sequel() for _ in range(rng.randint(1, MOST_TRIES))]
    return assessment_request(game.rules, pair, sequels), ExactWriter().assess({pair: sequels})[0]


def _choice(game: Game, rng: Random) -> tuple[str, str]:
    state, _ = rng.choice(list(game.random_turns(rng)))
    moves, lowest = game.moves(state), rng.choice([0, rng.random()])
    verdicts = {move: stating(rng.uniform(lowest, 1)) for move in rng.sample(moves, rng.randint(1, len(moves)))}
    return choice_request(game.rules, state, verdicts), f"Best move: {ExactWriter().choose({state: verdicts})[0]}"
