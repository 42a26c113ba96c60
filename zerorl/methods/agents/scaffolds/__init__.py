"""Scaffolds stand between the model and an environment, and change what it is shown and asked.

Each wraps an `Env` as another `Env`, so it works with every generator, and whatever the model writes in it is a turn
like any other.
"""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from zerorl.envs import Env
from zerorl.extend import Episode, Problem

if TYPE_CHECKING:
    from zerorl.extend import RunSpec

Play = Callable[[Sequence[Problem]], list[Episode]]
"""Plays one episode of each problem."""


class Scaffold(Protocol):
    turns_per_action: int
    """The most replies that the model writes for one action."""

    def practise(self, problems: Sequence[Problem], by_model: Play, by_expert: Play | None) -> None:
        """Fill the memory from the first few of the training `problems`. It stays as it is from then on."""

    def wrap(self, env: Env, problem: Problem) -> Env:
        """The wrapper keeps `env` as its `inner`."""


def make_scaffold(spec: "RunSpec", is_game: bool) -> Scaffold:
    """Only in a game does a reply have tags."""
    name = spec.agent.scaffold
    return resolve_name(f"{__name__}.{name}:{name.title()}")(spec, is_game)


def split_goal(opening: str) -> tuple[str, str]:
    """An episode's first observation is its goal and then, after any blank line, the state."""
    goal, _, state = opening.partition("\n\n")
    return goal, state
