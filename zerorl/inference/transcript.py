"""What the model reads in an episode. It is built from token ids, so the model sees its replies as it sampled them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from zerorl.inference.generator import encode_text
from zerorl.model.prompt import Prompt, encode_with_images
from zerorl.system.images import REFERENCE


@dataclass
class Transcript:
    """The task, then as many of the latest turns as `history` and `max_tokens` allow."""

    prompt: Prompt
    tokenizer: Any
    opening: list[int]
    """The prompt of the first turn."""
    max_tokens: int = 10**9
    history: int | None = None
    past: list[list[int]] = field(default_factory=list)
    """For each turn that is kept, the reply and the observation that followed it."""
    latest: str = ""

    def add(self, reply: list[int], observation: str, ids: list[int] | None = None) -> None:
        """`ids`, if given, are all the tokens from the reply to the next one, in place of a message from the user."""
        text = self.prompt.between.rstrip(" ") if REFERENCE.match(observation) else self.prompt.between
        between = ids or self.tokenizer(text, add_special_tokens=False).input_ids
        if reply[-1:] == between[:1]:  # The model closed its own message.
            between = between[1:]
        self.past.append(reply + between + ([] if ids else self._encode(observation) + self._after))
        self.past, self.latest = self.past[-(self.history or len(self.past)) :], observation

    def prompt_ids(self, hint: str = "") -> list[int]:
        """The prompt of the next turn. `hint` follows the latest observation, and is not kept for later turns."""
        if not self.past and not hint:
            return self.opening
        hint_ids, room = encode_text(self.tokenizer, hint), self.max_tokens - len(self.opening)
        if sum(map(len, self.past)) + len(hint_ids) > room:
            # Going down to half of the room lets the next few turns reuse the cache.
            while len(self.past) > 1 and sum(map(len, self.past)) + len(hint_ids) > room / 2:
                del self.past[0]
        ids = [token for part in (self.opening, *self.past) for token in part]
        if len(ids) + len(hint_ids) > self.max_tokens:
            ids, hint_ids = self.opening, (self._encode(f"\n{self.latest}".rstrip()) + hint_ids)[:room]
        elif not hint:
            return ids
        return ids[: len(ids) - len(self._after)] + hint_ids + self._after

    def _encode(self, observation: str) -> list[int]:
        return encode_with_images(self.tokenizer, observation, split_special_tokens=True)

    @cached_property
    def _after(self) -> list[int]:
        return self.tokenizer(self.prompt.after, add_special_tokens=False).input_ids
