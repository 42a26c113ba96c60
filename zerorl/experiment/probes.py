"""Make a model go on after its first answer, to see whether a reflection marker causes anything."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from zerorl.grading.extract import first_answer_end
from zerorl.inference.generator import Generator, Progress, Sampling
from zerorl.inference.rollout import answer_problems
from zerorl.model.prompt import Prompt
from zerorl.records import Episode, Turn

CUES = {"forced": " Wait,", "continued": " So,"}
"""The cue of each mode of evaluation. The second is the control: it gives the same extra tokens without the marker."""


def continue_after_answer(
    generator: Generator,
    prompt: Prompt,
    episodes: Sequence[Episode],
    cue: str,
    sampling: Sampling,
    progress: Progress = None,
) -> list[Episode]:
    """Each episode again: its own tokens up to its first answer, then `cue`, then new samples."""
    cue_ids = generator.tokenizer(cue, add_special_tokens=False).input_ids
    openings = [_until_first_answer(generator.tokenizer, episode.turns[-1]) + cue_ids for episode in episodes]
    resumed = answer_problems(generator, prompt, [e.problem for e in episodes], 1, sampling, progress, openings)
    for new, old in zip(resumed, episodes, strict=True):
        new.group = old.group
    return resumed


def _until_first_answer(tokenizer: Any, turn: Turn) -> list[int]:
    end = first_answer_end(turn.text) or len(turn.text.rstrip())
    ids = turn.ids[:-1] if turn.stop == "end_token" else turn.ids

    def length(count: int) -> int:
        return len(tokenizer.decode(ids[:count], clean_up_tokenization_spaces=False))

    return ids[: bisect_left(range(len(ids)), end, key=length)]
