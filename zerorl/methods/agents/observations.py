"""Check what a user's environment returns."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

from zerorl.envs import Observation
from zerorl.extend import ZerorlError
from zerorl.extend.system import with_images


def checked(seen: Any, method: str) -> Observation:
    """The observation in plain values, with its images in its text, and without the `info` that is zerorl's own."""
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
    if not isinstance(seen.images, list | tuple):
        raise ZerorlError(f"{method} must give its images as a list, not {seen.images!r:.60}")
    text, reward = with_images(seen.text, seen.images), None if reward is None else float(reward)
    return replace(seen, text=text, actions=actions, reward=reward, info={}, images=(), **flags)


def texts(values: Any) -> list[str] | None:
    """`values` as a list, or None if it is not a collection of strings."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return None
    listed = list(values)
    return listed if all(isinstance(value, str) for value in listed) else None
