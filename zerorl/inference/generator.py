"""The seam between the episode loop and whatever samples the tokens."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from zerorl.model.prompt import Prompt
from zerorl.records import Stop, Turn

Progress = Callable[[int], object] | None


@dataclass(frozen=True)
class Sampling:
    """How responses are sampled."""

    max_new_tokens: int
    temperature: float
    """0 is greedy decoding."""
    seed: int | Sequence[int] = 0
    """One seed for the whole batch, or one for each prompt."""
    top_p: float = 1.0
    top_k: int = 0
    banned: re.Pattern[str] | None = None
    """A token that would complete a match of this is never drawn."""


class Generator(Protocol):
    """One that samples GRPO's rollouts also has `sync(policy)` and `release()`, as `LocalGenerator` does."""

    tokenizer: Any
    cache: Any
    """The keys and values that are kept between calls, or None."""

    def generate(
        self, prompts: Sequence[Sequence[int]], sampling: Sampling, stop_rules: Prompt, progress: Progress = None
    ) -> list[Turn]:
        """One response to each prompt, which is a list of token ids."""

    def caching_prefixes(self, spare: int = 0) -> AbstractContextManager[None]:
        """While this lasts, a call's prompts will mostly go on from those of the call before it."""

    def batch_size(self, length: int) -> int:
        """How many sequences of `length` tokens are worth asking for at once."""

    def describe(self) -> dict[str, Any]:
        """What it runs on, for a report."""


def encode_text(tokenizer: Any, text: str) -> list[int]:
    """Text that spells out a control token stays text."""
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids


def decode(tokenizer: Any, ids: Sequence[int]) -> str:
    return tokenizer.decode(ids, clean_up_tokenization_spaces=False)


def response_text(tokenizer: Any, stop_rules: Prompt, turn: Turn) -> str:
    """The text of a turn's tokens, without the end token or the stop string that ended it."""
    return stop_rules.cut(decode(tokenizer, turn.ids[:-1] if turn.stop == "end_token" else turn.ids))


def stop_reason(tokenizer: Any, stop_rules: Prompt, ids: list[int], limit: int) -> Stop | None:
    """Why a response ends after `ids`, or None if it goes on."""
    if ids[-1] in stop_rules.end_ids:
        return "end_token"
    if _has_stop_string(tokenizer, stop_rules, ids, 1):
        return "stop_string"
    return "length" if len(ids) == limit else None


def extend_until_stop(tokenizer: Any, stop_rules: Prompt, turn: Turn, tokens: list[int], limit: int) -> bool:
    """Add `tokens` to a turn as far as its end, and say whether it has ended. Most calls decode only once."""
    ids, known = turn.ids, len(turn.ids)
    ids += tokens
    may_end = len(ids) >= limit or not set(tokens).isdisjoint(stop_rules.end_ids)
    if may_end or _has_stop_string(tokenizer, stop_rules, ids, len(tokens)):
        del ids[known:]
        for token in tokens:
            ids.append(token)
            if stop := stop_reason(tokenizer, stop_rules, ids, limit):
                turn.stop = stop
                return True
    return False


def _has_stop_string(tokenizer: Any, stop_rules: Prompt, ids: list[int], new: int) -> bool:
    """Whether the text around the last `new` tokens holds one."""
    if not stop_rules.stop:
        return False
    text = decode(tokenizer, ids[-new - max(len(stop.encode()) for stop in stop_rules.stop) :])
    return any(stop in text for stop in stop_rules.stop)
