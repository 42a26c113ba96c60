"""Rewards: named parts, each logged on its own, and their weighted sum."""

import hashlib
import inspect
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from importlib import import_module
from numbers import Real
from random import Random
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.grading.gold import identity
from zerorl.records import UNGRADED, Episode, groups
from zerorl.seeds import derive
from zerorl.spec import RunSpec

Part = Callable[[Sequence[Episode]], Sequence[float | None]]
"""One value for each episode of a group; None where it cannot be scored."""


def assign_rewards(episodes: Sequence[Episode], spec: RunSpec, step: int = 1, verifier: Part | None = None) -> None:
    """Fill in each episode's parts and reward. If a part cannot be scored, the reward stays None."""
    weights = spec.reward.weights
    coin = Random(derive("random reward", spec.seed, step))
    builtin: dict[str, Part] = {
        "correct": lambda group: [correctness(episode, spec) for episode in group],
        "format": lambda group: [float(episode.formatted) for episode in group],
        "overlong": lambda group: [overlong(episode.tokens, spec.max_new_tokens) for episode in group],
        "repetition": lambda group: [repetition(episode.turns[-1].ids) for episode in group],
        "random": lambda group: [float(coin.random() < 0.5) for _ in group],
        "majority": majority,
        "verifier": verifier or (lambda group: [None] * len(group)),
    }
    parts = {name: builtin.get(name) or _custom(name) for name in weights}
    for group in groups(episodes):
        values = {name: part(group) for name, part in parts.items()}
        for i, episode in enumerate(group):
            episode.rewards = {name: value for name in parts if (value := values[name][i]) is not None}
            complete = len(episode.rewards) == len(parts)
            episode.reward = sum(weights[name] * episode.rewards[name] for name in parts) if complete else None


def correctness(episode: Episode, spec: RunSpec) -> float | None:
    if episode.verdict.outcome in UNGRADED:
        return None
    right = episode.verdict.strict if spec.reward.extraction == "strict" else episode.verdict.correct
    return float(right and (spec.reward.pay_truncated or not episode.truncated))


def overlong(tokens: int, limit: int) -> float:
    """DAPO's soft length penalty, which covers the last fifth of its limit."""
    return min(0.0, max(-1.0, 4 - 5 * tokens / limit))


def repetition(ids: Sequence[int], n: int = 4) -> float:
    runs = [tuple(ids[i : i + n]) for i in range(len(ids) - n + 1)]
    return len(set(runs)) / len(runs) - 1 if runs else 0.0


def majority(group: Sequence[Episode]) -> list[float]:
    """1 for the commonest extracted answer; of several as common, the first. The gold is not consulted."""
    answers = [None if e.verdict.extracted is None else identity(e.verdict.extracted) for e in group]
    votes = Counter(answer for answer in answers if answer is not None).most_common(1)
    return [float(bool(votes) and answer == votes[0][0]) for answer in answers]


def find_function(name: str, role: str = "reward") -> Callable[..., Any]:
    """The function `module:function`, from an installed module or one in the working directory."""
    module, _, attribute = name.partition(":")
    sys.path.append(os.getcwd())
    try:
        function: Any = reduce(getattr, attribute.split("."), import_module(module))
    except Exception as error:  # importing runs the user's code
        raise ZerorlError(
            f"Cannot load the {role} {name}: {type(error).__name__}: {brief(error)}.\n"
            "Put the module in the working directory or on PYTHONPATH."
        ) from error
    finally:
        sys.path.pop()
    if not callable(function):
        raise ZerorlError(f"The {role} {name} is not a function or a class.")
    return function


def reward_hash(spec: RunSpec) -> str:
    """Changes when the text of a custom reward or environment does."""
    digest = hashlib.sha256()
    for name in sorted(spec.own_code):
        found = find_function(name, "environment" if name == spec.agent.env else "reward")
        # A class in a notebook cell has no source that can be found, but its methods have.
        for part in vars(found).values() if isinstance(found, type) else [found]:
            with suppress(OSError, TypeError):
                digest.update(inspect.getsource(part).encode())
    return digest.hexdigest()


def _custom(name: str) -> Part:
    function = find_function(name)

    def score(episode: Episode) -> float | None:
        try:
            value = function(episode.response, episode.problem)
        except Exception as error:
            raise ZerorlError(
                f"The reward {name}(response, problem) raised {type(error).__name__}: {brief(error)}.\n"
                f"The problem was {episode.problem.id} and the response began {episode.response[:60]!r}."
            ) from error
        value = value.item() if hasattr(value, "item") else value
        if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
            raise ZerorlError(f"The reward {name} returned {value!r:.60}. It must return a finite number, or None.")
        return None if value is None else float(value)

    return lambda group: [score(episode) for episode in group]
