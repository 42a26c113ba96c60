"""Check what a user's environment returns."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

from zerorl.envs import Observation
from zerorl.errors import ZerorlError


def checked(seen: Any, method: str) -> Observation:
    """The observation with plain values in it, and without the `info` that only zerorl's own environments may give."""
    actions = texts(seen.actions) if isinstance(seen, Observation) else None
    if (
        not isinstance(seen, Observation)
        or not isinstance(seen.text, str)
        or (actions is None) != (seen.actions is None)
    ):
        raise ZerorlError(f"{method} must return an Observation of strings, not {seen!r:.60}")
    reward = seen.reward.item() if seen.reward is not None and hasattr(seen.reward, "item") else seen.reward
    if reward is not None and not (isinstance(reward, Real) and math.isfinite(reward)):
        raise ZerorlError(f"{method} must give a finite number as its reward, not {reward!r:.60}")
    flags = {name: bool(getattr(seen, name)) for name in ("won", "lost", "done")}
    return replace(seen, actions=actions, reward=None if reward is None else float(reward), info={}, **flags)  # type: ignore[arg-type]


def texts(values: Any) -> list[str] | None:
    """`values` as a list, or None if it is not a collection of strings."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return None
    listed = list(values)
    return listed if all(isinstance(value, str) for value in listed) else None
