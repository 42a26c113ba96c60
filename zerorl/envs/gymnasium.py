"""Any environment of text that has gymnasium's `reset` and `step`, as a game."""

import re
from importlib.util import find_spec
from typing import Any

from zerorl.envs import Observation
from zerorl.errors import ZerorlError

__all__ = ["GymnasiumGame"]

SEEDS = {"test": range(200), "validation": range(200, 400), "train": range(1000, 11_000)}


class GymnasiumGame:
    """A task is a seed. An episode is won if it terminates with rewards that add up to `win_at` or more.

    An observation that is not text is replaced by what `render` gives. The actions of a `Discrete` space are numbers.
    """

    case_sensitive = True

    def __init__(self, env: Any, instructions: str = "", win_at: float = 1.0) -> None:
        self.env, self.instructions, self.win_at = env, instructions, win_at
        space: Any = getattr(env, "action_space", None)
        self.numbers = [str(space.start + n) for n in range(space.n)] if type(space).__name__ == "Discrete" else None

    def tasks(self, split: str) -> list[str]:
        return list(map(str, SEEDS.get(split, ())))

    def reset(self, task: str) -> Observation:
        self.total = 0.0
        return Observation(self._text(self.env.reset(seed=int(task))[0]), self.numbers)

    def step(self, action: str) -> Observation:
        if self.numbers and action not in self.numbers:
            return Observation("Nothing happens.", self.numbers)
        seen, reward, terminated, truncated, _ = self.env.step(int(action) if self.numbers else action)
        self.total += float(reward)
        won = bool(terminated) and self.total >= self.win_at
        return Observation(
            self._text(seen), self.numbers, won, bool(terminated or truncated) and not won, reward=reward
        )

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _text(self, seen: Any) -> str:
        if not isinstance(seen, str) and getattr(self.env, "render_mode", None) == "ansi":
            # A terminal marks the player by colour, which a model reads more easily as brackets.
            return re.sub(r"\x1b\[[0-9;]*m", "", re.sub(r"\x1b\[4[0-9](?:;1)?m(.)", r"[\1]", self.env.render())).strip()
        if not isinstance(seen, str):
            raise ZerorlError(f"its observations are of the type {type(seen).__name__}, and it has no text to render")
        return seen


def registered_game(id: str, instructions: str = "", win_at: float = 1.0) -> GymnasiumGame:
    """The game of an id in gymnasium's registry or, after `textarena:`, in TextArena's."""
    library = "textarena" if id.startswith("textarena:") else "gymnasium"
    if not find_spec(library):
        raise ZerorlError(f"{library} is not installed. Run pip install {library}.")
    if library == "textarena":
        return GymnasiumGame(_TextArena(id.removeprefix("textarena:")), instructions, win_at)
    import gymnasium

    env = gymnasium.make(id)
    if "ansi" in env.metadata.get("render_modes", ()):
        env.close()
        env = gymnasium.make(id, render_mode="ansi")
    return GymnasiumGame(env, instructions, win_at)


class _TextArena:
    """A game for one player, with gymnasium's two methods. Each observation holds only the game's new messages."""

    def __init__(self, id: str) -> None:
        self.id = id

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        import textarena

        self.env = textarena.make(f"{self.id.removesuffix('-raw')}-raw")  # Its usual wrappers repeat the history.
        self.env.reset(num_players=1, seed=seed)
        return self._news(), {}

    def step(self, action: str) -> tuple[str, float, bool, bool, Any]:
        done, info = self.env.step(action if "[" in action else f"[{action}]")
        return self._news(), self.env.close()[0][0] if done else 0.0, done, False, info

    def _news(self) -> str:
        player, messages = self.env.get_observation()
        return "\n".join(text for sender, text, _ in messages if sender != player)
