"""Who takes the turns: the model, the environment's expert, or chance."""

from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING, Any

from zerorl.agents.play import Game, Player
from zerorl.agents.replies import TAGS, normalised, write
from zerorl.policy.prompt import Prompt
from zerorl.records import Move, Turn
from zerorl.seeds import derive

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

EXPLORING = ("go", "open", "look", "teleport")


def model_player(policy: "Policy", prompt: Prompt, max_new_tokens: int, temperature: float, seed: int) -> Player:
    import torch

    from zerorl.policy.recall import Recall
    from zerorl.policy.sampling import fill

    recall = Recall()

    def draws(game: Game) -> torch.Tensor:
        """A game has its own random numbers, so that the size of the batch changes no sample."""
        generator = torch.Generator().manual_seed(derive(seed, game.number, len(game.turns)))
        return torch.rand(max_new_tokens, generator=generator)

    def player(games: list[Game]) -> list[Turn]:
        recall.next_turn()
        if not games[0].turns:
            recall.next_turn()  # new games share more with each other than with the last ones
        turns = [Turn(game.prompt(), [], "", "length", 0.0) for game in games]
        order = sorted(range(len(turns)), key=lambda i: len(turns[i].prompt_ids))
        uniform = torch.stack([draws(games[i]) for i in order])
        fill(
            policy, prompt, [turns[i] for i in order], uniform, temperature, recall=recall if policy.can_pack else None
        )
        return turns

    return player


def expert_player(tokenizer: Any, style: str) -> Player:
    def turn(game: Game) -> Turn | None:
        if not (advice := game.receive()):
            return None
        moves = [turn.move for turn in game.turns if turn.move]
        text = write(expert_tag(moves, advice[1]) if style == "meta" else TAGS[style][0], *advice)
        ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids
        return Turn(game.prompt(), ids, text, "stop_string", 0.0)

    def player(games: list[Game]) -> list[Turn | None]:
        for game in games:
            game.session.send("expert")
        return [turn(game) for game in games]

    return player


def expert_tag(earlier: Sequence[Move], action: str) -> str:
    """By rule, where RLVMR has GPT-4o choose."""
    if not earlier:
        return "planning"
    if not earlier[-1].admissible:
        return "reflection"
    action = normalised(action)
    new = all(move.action != action for move in earlier)
    return "explore" if new and action.partition(" ")[0] in EXPLORING else "monitor"


def random_player(style: str, seed: int) -> Player:
    def turn(game: Game) -> Turn:
        action = Random(derive(seed, game.number, len(game.turns))).choice(sorted(game.actions or [""]))
        return Turn([], [], write(TAGS[style][-1], "at random", action), "stop_string", 0.0)

    return lambda games: [turn(game) for game in games]
