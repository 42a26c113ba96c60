"""Tell whether a server still runs the model that a run scored. Its weights cannot be read, so it is asked again."""

import tempfile
from pathlib import Path

from zerorl.experiment.preparation import no_model
from zerorl.generate.generator import Sampling, open_generator
from zerorl.generate.task import Task
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import RunFolder

QUESTIONS = 3
COMPARED = 200  # characters, since rounding in a busy server can part two long greedy responses


def served_change(folder: RunFolder, spec: RunSpec, task: Task) -> str | None:
    """The first of a few greedy responses that the server no longer gives."""
    episodes = folder.episodes(0, next(iter(task.sets), ""), "greedy")[:QUESTIONS]
    turns = [episode.turns[0] for episode in episodes if episode.turns[0].prompt_ids]
    if not turns:
        return None
    with tempfile.TemporaryDirectory() as scratch:  # In the run's folder, the stored replies would answer.
        generator = open_generator(spec, no_model, Path(scratch))
        prompts = [turn.prompt_ids for turn in turns]
        again = generator.generate(prompts, Sampling(spec.eval_max_new_tokens, 0.0, 0), task.prompt)
    for turn, now in zip(turns, again, strict=True):
        length = min(COMPARED, len(turn.text)) if turn.tool_results else COMPARED  # A call ends a turn early.
        if turn.text[:length] != now.text[:length]:
            return f"the server answered {turn.text[:60]!r}, and now answers {now.text[:60]!r}"
    return None
