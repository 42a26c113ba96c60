"""Who takes a game's turns when the model does not: the game's expert, or chance."""

from collections.abc import Sequence
from random import Random
from typing import Any

from zerorl.extend import Move, Turn, derive
from zerorl.extend.running import Actor, Trajectory, encode_text
from zerorl.methods.agents.replies import TAGS, normalised, write
from zerorl.methods.agents.sessions import EnvError

EXPLORING = ("go", "open", "look", "teleport")


def expert_player(tokenizer: Any, style: str) -> Actor:
    def turn(trajectory: Any) -> Turn | None:
        game = getattr(trajectory.env, "inner", trajectory.env)
        try:
            thought, action = game.session.call("expert")
        except EnvError as error:
            trajectory.verdict = game.failed(error).info["verdict"]
            return None
        text = write(expert_tag(game.moves, action) if style == "meta" else TAGS[style][0], thought, action)
        ids = encode_text(tokenizer, text)
        return Turn(trajectory.prompt_ids(), ids, text, "stop_string", 0.0)

    return lambda live: list(map(turn, live))


def expert_tag(earlier: Sequence[Move], action: str) -> str:
    """The tag of an expert's turn is chosen by rule, where RLVMR has GPT-4o choose it."""
    if not earlier:
        return "planning"
    if not earlier[-1].admissible:
        return "reflection"
    action = normalised(action)
    new = all(normalised(move.action or "") != action for move in earlier)
    return "explore" if new and action.partition(" ")[0] in EXPLORING else "monitor"


def random_player(style: str, seed: object) -> Actor:
    def turn(trajectory: Trajectory) -> Turn:
        rng = Random(derive(seed, trajectory.number, len(trajectory.turns)))
        action = rng.choice(sorted(trajectory.observation.actions or [""]))
        return Turn([], [], write(TAGS[style][-1], "at random", action), "stop_string", 0.0)

    return lambda live: list(map(turn, live))
