"""Responses with a number painted on each token."""

from collections.abc import Sequence
from typing import Any

from IPython.display import HTML

from zerorl.errors import ZerorlError
from zerorl.records import Episode
from zerorl.report.cards import card


def paint(episodes: Sequence[Episode], values: Sequence[Sequence[float]], tokenizer: Any) -> HTML:
    """`values` has a list or a tensor for each episode, with a number for each token of its response."""
    wanted, given = [len(episode.turns[-1].ids) for episode in episodes], list(map(len, values))
    if wanted != given or not wanted:
        raise ZerorlError(f"paint takes a value for each token: the responses have {wanted}, and it got {given}.")
    groups: dict[int, list[tuple[Episode, list[tuple[str, float]]]]] = {}
    for episode, numbers in zip(episodes, values, strict=True):
        texts = [tokenizer.decode([token]) for token in episode.turns[-1].ids]
        groups.setdefault(episode.group, []).append((episode, list(zip(texts, map(float, numbers), strict=True))))
    reach = max(abs(float(number)) for numbers in values for number in numbers)
    return HTML(card("tokens", groups=groups.values(), reach=reach or 1.0))
