"""Make a model go on after its first answer, to see whether a reflection marker causes anything."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

from zerorl.grading.extract import first_answer_end
from zerorl.policy.model import Policy
from zerorl.policy.prompt import Prompt
from zerorl.records import Episode, Turn
from zerorl.rollout import rollout

CUES = {"forced": " Wait,", "continued": " So,"}
"""By mode. The second is the control: it gives the same extra tokens without the marker."""


def go_on(
    policy: Policy,
    prompt: Prompt,
    episodes: Sequence[Episode],
    cue: str,
    *,
    max_new_tokens: int,
    temperature: float,
    seed: int,
    progress: Callable[[int], object] | None = None,
) -> list[Episode]:
    """Each episode again: its own tokens up to its first answer, then `cue`, then new samples."""
    cue_ids = policy.tokenizer(cue, add_special_tokens=False).input_ids
    resumed = rollout(
        policy,
        prompt,
        [episode.problem for episode in episodes],
        openings=[_until_first_answer(policy.tokenizer, episode.turns[-1]) + cue_ids for episode in episodes],
        samples=1,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        seed=seed,
        progress=progress,
    )
    for new, old in zip(resumed, episodes, strict=True):
        new.group = old.group
    return resumed


def _until_first_answer(tokenizer: Any, turn: Turn) -> list[int]:
    end = first_answer_end(turn.text) or len(turn.text.rstrip())
    ids = turn.ids[:-1] if turn.stop == "end_token" else turn.ids

    def length(count: int) -> int:
        return len(tokenizer.decode(ids[:count], clean_up_tokenization_spaces=False))

    return ids[: bisect_left(range(len(ids)), end, key=length)]
