"""What an environment must offer. `docs/plugins.md` and `docs/agents.md` have examples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

__all__ = ["Env", "Environment", "Observation"]


@dataclass(frozen=True)
class Observation:
    """What the model reads next, and how the episode stands."""

    text: str
    actions: Sequence[str] | None = None
    """In a game, the actions that are admissible now. With None, any action is."""
    won: bool = False
    """The episode is over, and counts as correct."""
    lost: bool = False
    """The episode is over, and counts as wrong."""
    accepted: bool | None = None
    """In a game, whether the last action was admissible, if the last `actions` cannot tell."""
    reward: float | None = None
    """A reward for the last turn. An episode that gets any is rewarded with their sum, in place of 1 for a win."""
    done: bool = False
    """The episode is over. Unless it is `won` or `lost`, it counts as correct if this `reward` is 1 or more."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """For zerorl's own environments, which pass the loop a `verdict`, `formatted`, a `move`, a `hint` or `ids`."""
    images: Sequence[Any] = ()
    """PIL images, arrays or files for a vision-language model. They go before the text, or where it says `<image>`."""

    @property
    def is_over(self) -> bool:
        return self.done or self.won or self.lost

    @property
    def is_won(self) -> bool:
        return self.won or (self.done and not self.lost and (self.reward or 0) >= 1)


class Env(Protocol):
    """One episode at one problem. The class is called with the `Problem`, once for each episode."""

    def reset(self) -> Observation:
        """Begin the episode. The text takes the question's place in the prompt."""

    def step(self, text: str) -> Observation:
        """Respond to the model's whole reply, exactly as it was written."""


class Environment(Protocol):
    """A game: a class that takes no arguments and brings its own tasks. An instance plays one episode at a time.

    It may also have a text `instructions`, which heads every prompt; a method `expert()`, which returns a thought and
    the action to take now; a method `out_of_turns()`, which scores an episode that has not ended; and a
    method `close()`.
    """

    def tasks(self, split: str) -> Iterable[str]:
        """The names of the games in `"train"` or in an evaluation set. What comes before a slash is a game's kind."""

    def reset(self, task: str) -> Observation:
        """Begin a game, the same way every time. The text states the goal."""

    def step(self, action: str) -> Observation:
        """`action` is in lower case with single spaces, unless the class sets `case_sensitive = True`."""
