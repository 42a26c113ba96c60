"""The SFT stage. Its result is kept in a folder of its own, so that runs of a study with the same start share it."""

import json
import time
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.experiment.identity import acting_plugins, episodes_key, problems_digest
from zerorl.experiment.preparation import student, teachers_task
from zerorl.inference.generator import Generator, Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.plugins import registry
from zerorl.records import Episode, groups
from zerorl.report.exhibits import slug
from zerorl.spec.saved_models import sft_folder
from zerorl.spec.training import WRITTEN_TRACES
from zerorl.store.episodes import read_episodes, write_episodes
from zerorl.store.run_folder import RunFolder, study_run
from zerorl.system.files import remove, write_json, write_lines
from zerorl.system.locks import exclusive
from zerorl.system.memory import collect_models, release_frames
from zerorl.system.progress import say
from zerorl.train.sft import fine_tune

if TYPE_CHECKING:
    from zerorl.experiment.experiment import Experiment

# The settings that cannot change what SFT learns, unless a method finds its traces.
OTHER_STAGES = ("stages", "recipe", "engine", "grpo.", "budget.", "callbacks", "eval.metrics")
SFT_READS = (
    "seed",
    "device",
    "precision",
    "freeze_embeddings",
    "max_new_tokens",
    "lora.",
    "sft.",
    "prompt.",
    "reward.extraction",
)


def run_sft(experiment: "Experiment") -> None:
    """The next stage gets the model as read back from disk, so that it is the same whichever run made it."""
    spec, folder = experiment.spec, experiment.folder
    release_frames()
    with exclusive(sft_folder(folder.path) or _new_folder(experiment)) as result:
        if not (result / "metrics.json").exists():
            _train(experiment, result)
        remove(result / "trainer")
    experiment.drop_policy()
    collect_models()  # The trainer's reference cycles hold a model and its optimiser.
    experiment.policy = experiment.load_policy(str((result / "model").resolve()))
    if folder.metrics()[-1]["step"] < spec.sft_steps:
        *rows, last = json.loads((result / "metrics.json").read_text())
        folder.write_episodes(1, "train", "sft", read_episodes(result / "examples.jsonl"))
        folder.log(*rows, last | experiment.evaluate(spec.sft_steps, result.name))


def _new_folder(experiment: "Experiment") -> Path:
    spec, task, shared = experiment.spec, experiment.task, experiment.folder.shared
    if shared is None:
        return experiment.folder.path / "sft"
    by_method = spec.sft.traces in registry.names("traces")
    settings = {
        key: value
        for key, value in spec.identity().items()
        if key.startswith(SFT_READS) or (by_method and not key.startswith(OTHER_STAGES))
    }
    teacher = build.pretrained(build.teacher(spec, found)).digest() if (found := _teacher(experiment)) else None
    problems = problems_digest(task.order(spec), with_columns=bool(acting_plugins(spec)))
    return shared / f"sft-{episodes_key(spec, teacher, settings, task.prompt, problems, task.sft_settings())}"


def _teacher(experiment: "Experiment") -> str | None:
    """In a study, the teacher may be another arm's final model, from its run with the same seed."""
    spec = experiment.spec
    if not (arm := spec.sft.teacher_arm):
        return spec.sft.teacher
    if not (shared := experiment.folder.shared):
        raise ZerorlError(f"sft.teacher names the arm '{arm}', and only a study has arms. Name a model's folder.")
    if not (run := RunFolder(shared.parent / study_run(slug(arm), spec.seed))).finished():
        raise ZerorlError(f"The teacher's run, {run.path}, has not finished.")
    return str(run.model)


def _train(experiment: "Experiment", result: Path) -> None:
    if not (result / "examples.jsonl").exists():
        began = time.perf_counter()
        examples = _examples(experiment, result)
        write_json(result / "seconds.json", time.perf_counter() - began)
        write_episodes(result / "examples.jsonl", examples)
    examples = read_episodes(result / "examples.jsonl")
    spec = experiment.spec
    rows = fine_tune(experiment.policy, examples, spec.sft, build.trainer_settings(spec), result / "trainer")
    rows[0] |= {"sft/examples": len(examples), "time/traces": json.loads((result / "seconds.json").read_text())}
    experiment.save_model(result / "model", experiment.policy.save, result / "examples.jsonl")
    write_json(result / "metrics.json", rows)


def _examples(experiment: "Experiment", result: Path) -> list[Episode]:
    """Worked solutions, or else the first right and finished attempt at each problem that has one."""
    spec, task, sft = experiment.spec, experiment.task, experiment.spec.sft
    count = sft.steps * sft.examples_per_step
    if sft.traces in WRITTEN_TRACES:
        return task.demonstrations() or student(task, spec).worked_solutions(
            task.order(spec), sft.traces, count, spec.seed
        )
    problems, asked = task.order(spec)[:count], task
    if sft.traces in registry.names("traces"):
        attempts = registry.find("traces", sft.traces)(experiment, problems, 0)
    else:
        writer: Generator = LocalGenerator(experiment.policy)
        if teacher := _teacher(experiment):
            weights = cache(partial(build.load_policy, teachers_spec := build.teacher(spec, teacher)))
            asked = teachers_task(task, spec, teacher).with_model(weights)
            writer = build.generator(teachers_spec, weights, result)
        sampling = Sampling(spec.max_new_tokens, sft.temperature, spec.seed)
        attempts = asked.attempts(writer, problems, sft.samples, sampling, "attempts for SFT")
    right = verified = [episode for episode in attempts if episode.verdict.correct and not episode.truncated]
    if sft.teacher and verified:
        write_lines(result / "chat.jsonl", ({"id": e.problem.id, "messages": asked.messages(e)} for e in verified))
        replayed = task.replayed(verified)
        right = student(task, spec).rewritten(verified) if replayed is None else replayed
        say(
            f"{len(verified):,} of the teacher's {len(attempts):,} attempts are right and finished, and are in "
            f"{result / 'chat.jsonl'}. The student could have written {len(right):,} of them."
        )
    if not right:
        limits = " within the limits of the student" if verified else ""
        raise ZerorlError(
            f"None of {len(attempts):,} attempts by {sft.teacher or spec.model} is right and finished"
            f"{limits}, so SFT has nothing to learn from. "
            "Allow more attempts (sft.samples), raise max_new_tokens, or use easier problems."
        )
    return [group[0] for group in groups(right)]
