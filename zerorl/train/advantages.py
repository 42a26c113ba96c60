"""Advantages. An estimator is a function from a group of episodes to a value for each.

In place of an episode's one value it may give a list with a value for each turn, or for each token.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Real
from statistics import fmean, stdev
from typing import Any

from zerorl.errors import PluginError
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.records import Episode, groups
from zerorl.spec.training import GrpoSpec

Estimator = Callable[[list[Episode]], Any]


class LearnedAdvantage(ABC):
    """An estimator with weights of its own. It is made by its class method `from_spec(spec, policy)`."""

    @abstractmethod
    def estimate(self, episodes: Sequence[Episode], max_tokens: int) -> dict[str, float]:
        """Set the advantages of a whole rollout, learn from it, and return metrics. A pass may hold `max_tokens`."""

    @abstractmethod
    def state_dict(self) -> Any: ...

    @abstractmethod
    def load_state_dict(self, state: Any) -> None: ...


def normalized(group: list[Episode]) -> list[float]:
    return group_relative([episode.reward or 0.0 for episode in group], "normalized")


def centered(group: list[Episode]) -> list[float]:
    return group_relative([episode.reward or 0.0 for episode in group], "centered")


def leave_one_out(group: list[Episode]) -> list[float]:
    return group_relative([episode.reward or 0.0 for episode in group], "leave_one_out")


def assign_advantages(episodes: Sequence[Episode], spec: GrpoSpec, estimator: Estimator | None = None) -> None:
    """Give each turn its advantage, by `estimator` or else by `grpo.advantage`. An unscored episode gets 0."""
    for turn in (turn for episode in episodes for turn in episode.turns):
        turn.advantage, turn.token_advantages = 0.0, None
    estimate: Any = estimator or registry.find_callable("advantage", spec.advantage)
    if hasattr(estimate, "from_spec"):  # It needs the policy, so the trainer calls it in the update.
        return
    name = f"The advantage {spec.advantage}"
    for group in groups(episode for episode in episodes if episode.reward is not None):
        with blaming(f"{name}(group)"):
            values = _as_lists(estimate(list(group)))
        if not isinstance(values, list) or len(values) != len(group):
            raise PluginError(f"{name} returned {values!r:.60}. It must return a list of {len(group)} values.")
        for episode, value in zip(group, values, strict=True):
            _set_advantage(episode, value, name)


def group_relative(rewards: Sequence[float], kind: str, least_deviation: float = 0.0) -> list[float]:
    """Each reward less the mean of all, scaled as the estimator `kind` does."""
    if len(set(rewards)) < 2:  # Equal rewards must give exactly 0, which their mean in floating point need not.
        return [0.0] * len(rewards)
    scales = {
        "normalized": max(stdev(rewards), least_deviation) + 1e-4,  # GRPO
        "centered": 1.0,  # Dr. GRPO
        "leave_one_out": 1 - 1 / len(rewards),  # RLOO. This is the same as taking away the mean of the others.
    }
    mean = fmean(rewards)
    return [(reward - mean) / scales[kind] for reward in rewards]


def _set_advantage(episode: Episode, value: Any, name: str) -> None:
    values = value if isinstance(value, list) else [value] * len(episode.turns)
    if all(isinstance(inner, list) for inner in values):  # Each turn has a list for its own tokens.
        values = [number for inner in values for number in inner]
    if not all(isinstance(number, Real) and math.isfinite(number) for number in values):
        raise PluginError(f"{name} gave an episode {value!r:.60}. Advantages must be finite numbers.")
    if len(values) == len(episode.turns):
        for turn, number in zip(episode.turns, values, strict=True):
            turn.advantage = float(number)
    elif len(values) == episode.tokens:
        remaining = map(float, values)
        for turn in episode.turns:
            turn.token_advantages = [next(remaining) for _ in turn.ids]
            turn.advantage = fmean(turn.token_advantages)
    else:
        raise PluginError(
            f"{name} gave {len(values)} values to an episode of {len(episode.turns)} turns and {episode.tokens} "
            "tokens. Give it one number, or one for each turn or token."
        )


def _as_lists(value: Any) -> Any:
    """Tensors, arrays and tuples as nested lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_as_lists(inner) for inner in value] if isinstance(value, list | tuple) else value
