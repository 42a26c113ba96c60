"""What an environment must offer. `docs/agents.md` has an example."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

__all__ = ["Environment", "Observation"]


@dataclass(frozen=True)
class Observation:
    text: str
    actions: Sequence[str] | None = None
    """Those that are admissible now. With None, any action is."""
    won: bool = False
    lost: bool = False
    accepted: bool | None = None
    """Whether the last action was admissible, if the last `actions` cannot tell."""


class Environment(Protocol):
    """A class that takes no arguments. An instance plays one episode at a time, and is reset for the next.

    It may also have a text `instructions`, which heads every prompt; a method `expert()`, which returns a thought and
    the action to take now; and a method `close()`.
    """

    def tasks(self, split: str) -> Iterable[str]:
        """The names of the games in `"train"` or in an evaluation set. What comes before a slash is a game's kind."""

    def reset(self, task: str) -> Observation:
        """Begin a game, the same way every time. The text states the goal."""

    def step(self, action: str) -> Observation:
        """`action` is in lower case, with single spaces."""
