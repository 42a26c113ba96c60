"""The SFT stage of a run, kept in a folder of its own so that runs with the same start can share it."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from zerorl import __version__
from zerorl.errors import ZerorlError
from zerorl.files import remove, replacing, write_text
from zerorl.policy.pretrained import model_identity
from zerorl.records import Episode, groups
from zerorl.seeds import derive
from zerorl.shared import turn_at
from zerorl.spec import RunSpec
from zerorl.store import RunFolder, read_episodes, write_episodes
from zerorl.task import Task
from zerorl.traces import retold, teacher_prompt

if TYPE_CHECKING:
    from zerorl.policy.model import Policy


def sft_start(spec: RunSpec, task: Task, folder: RunFolder, untrained: Callable[[], "Policy"]) -> Path:
    """A folder with `model/`, `examples.jsonl` and `metrics.json`. Whatever it lacks is made from `untrained()`."""
    models = [model_identity(model) for model in (spec.model, spec.sft.teacher) if model]
    tuning = (spec.seed, spec.device, spec.lora, spec.freeze_embeddings, spec.batch_tokens, spec.max_new_tokens)
    traces = (spec.prompt, task.prompt, spec.reward.extraction, spec.agent.game, spec.agent.demonstrations)
    searching = spec.sft.traces == "search" and (spec.search, spec.verifier, spec.eval.temperature)
    key = derive(__version__, models, spec.sft, tuning, traces, searching, task.train.kept)
    with turn_at(folder.shared / f"sft-{key:016x}" if folder.shared else folder.path / "sft") as start:
        if not (start / "metrics.json").exists():
            _train(spec, task, untrained(), start, folder)
        remove(start / "trainer")
    return start


def _train(spec: RunSpec, task: Task, policy: "Policy", start: Path, folder: RunFolder) -> None:
    from zerorl.train.sft import fine_tune

    if not (start / "examples.jsonl").exists():
        began = time.perf_counter()
        written = spec.sft.traces in ("solutions", "checked")
        examples = task.examples(spec) if written else _right_attempts(spec, task, policy, folder)
        write_text(start / "seconds.json", json.dumps(time.perf_counter() - began))
        write_episodes(start / "examples.jsonl", examples)
    examples = read_episodes(start / "examples.jsonl")
    rows = fine_tune(policy, examples, spec, start / "trainer")
    rows[0] |= {"sft/examples": len(examples), "time/traces": json.loads((start / "seconds.json").read_text())}
    with replacing(start / "model") as partial:
        policy.save(partial)
    write_text(start / "metrics.json", json.dumps(rows))


def _right_attempts(spec: RunSpec, task: Task, policy: "Policy", folder: RunFolder) -> list[Episode]:
    """The first right and finished attempt at each problem that has one. A search lists its most valued first."""
    from zerorl.policy.model import load_teacher
    from zerorl.search_stage import SearchStage

    sft, problems = spec.sft, task.order(spec)[: spec.sft.steps * spec.sft.examples_per_step]
    if sft.traces == "search":
        attempts = SearchStage(spec, task, lambda: policy, folder.search(0)).attempts(problems)
    else:
        writer = load_teacher(spec, sft.teacher) if sft.teacher else policy
        asked = replace(task, prompt=teacher_prompt(spec)) if sft.teacher else task
        how = {"samples": sft.samples, "temperature": sft.temperature}
        attempts = asked.attempts(lambda: writer, spec, problems, "attempts for SFT", **how)
    right = [episode for episode in attempts if episode.verdict.correct and not episode.truncated]
    if not (right := retold(spec, right, task.prompt) if sft.teacher else right):
        raise ZerorlError(
            f"None of {len(attempts):,} attempts by {sft.teacher or spec.model} is right and finished, so SFT has "
            f"nothing to learn from. Raise {'search.budgets' if sft.traces == 'search' else 'sft.samples'} or "
            "max_new_tokens, or use easier problems."
        )
    return [group[0] for group in groups(right)]
