"""The stages of one run. Each does only what the run folder does not hold yet, so running them again resumes."""

import gc
import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from zerorl import __version__
from zerorl.errors import DivergedError, ZerorlError
from zerorl.evaluation import Evaluation
from zerorl.files import remove, replacing, write_text
from zerorl.grpo_stage import GrpoStage
from zerorl.memory import release_frames
from zerorl.policy.pretrained import model_identity
from zerorl.preparation import prepare_task
from zerorl.problems.funnel import stage_rows
from zerorl.progress import say
from zerorl.report.run_page import write_report
from zerorl.results import Run
from zerorl.rewards import reward_hash
from zerorl.settings import load_spec
from zerorl.sft_stage import sft_start
from zerorl.spec import RunSpec
from zerorl.store import Metrics, RunFolder, read_episodes, write_lines
from zerorl.task import Task
from zerorl.trackers import tracking

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

LIBRARIES = ("torch", "transformers", "peft", "trl", "datasets", "math-verify")


def run(spec: RunSpec | str | os.PathLike[str], out: str | os.PathLike[str]) -> Run:
    """Evaluate, train and report into the folder `out`. A broken run resumes; a finished one is only opened."""
    return Experiment(load_spec(spec), out).finish()


class Experiment:
    def __init__(self, spec: RunSpec, out: str | os.PathLike[str]) -> None:
        self.spec = spec
        self.folder = RunFolder(out)
        self.folder.check(spec)

    @cached_property
    def task(self) -> Task:
        return prepare_task(self.spec, lambda: self.policy)

    @cached_property
    def policy(self) -> "Policy":
        """The untrained model. `train` takes it away to train it."""
        from zerorl.policy.model import load_policy

        release_frames()
        return load_policy(self.spec)

    def evaluate_untrained(self) -> Run:
        """Step 0: greedy, sampled and few-shot accuracy on every set."""
        if not self.folder.metrics():
            with self._writing():
                if not self.folder.metrics():
                    self.folder.log(
                        {"step": 0} | self._evaluate(lambda: self.policy, 0, model_identity(self.spec.model))
                    )
        return Run(self.folder.path)

    def train(self) -> Run:
        """Take the remaining steps of each stage, evaluate the result and save the model."""
        self.evaluate_untrained()
        if not self.folder.finished():
            with self._writing():
                if not self.folder.finished():
                    self._stages()
                    self.folder.update(status="finished")
                    remove(self.folder.path / "dpo")
            gc.collect()
        return Run(self.folder.path)

    def finish(self) -> Run:
        """Do what is left, and write the report."""
        result = self.train()
        if not self.folder.report.exists():
            with self.folder.locked():
                write_report(self.folder)
        return result

    def _stages(self) -> None:
        with tracking(self.spec, self.folder) as track:
            if self.spec.last_step:
                policy = self._sft() if self.spec.sft_steps else self._take_policy()
                if self.spec.grpo_steps:
                    GrpoStage(self.spec, self.task, self.folder, track).run(policy)
                if self.spec.dpo_steps:
                    from zerorl.dpo_stage import run_dpo

                    run_dpo(self.spec, self.task, self.folder, policy)
                self._save(policy)
        vars(self).pop("policy", None)

    def _take_policy(self) -> "Policy":
        policy = self.policy
        del self.policy  # if training is interrupted, the next call must not take it for untrained
        return policy

    def _sft(self) -> "Policy":
        """The fine-tuned model, always as read back from disk, so that it is the same whichever run made it."""
        from zerorl.policy.model import load_policy

        spec, folder = self.spec, self.folder
        release_frames()
        start = sft_start(spec, self.task, folder, self._take_policy)
        vars(self).pop("policy", None)
        gc.collect()  # the trainer's cycles hold a model and its optimiser
        policy = load_policy(spec.model_copy(update={"model": str((start / "model").resolve())}))
        if folder.metrics()[-1]["step"] < spec.sft_steps:
            *rows, last = json.loads((start / "metrics.json").read_text())
            folder.write_episodes(1, "train", "sft", read_episodes(start / "examples.jsonl"))
            folder.log(*rows, last | self._evaluate(lambda: policy, spec.sft_steps, start.name))
        return policy

    def _evaluate(self, policy: Callable[[], "Policy"], step: int, weights: object = None) -> Metrics:
        return Evaluation(self.spec, self.task, self.folder, policy, step, weights).run()

    def _save(self, policy: "Policy") -> None:
        with replacing(self.folder.model) as partial:
            policy.save(partial)
            write_text(partial / "prompt.json", json.dumps(asdict(self.task.prompt), indent=2) + "\n")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Hold the folder, make sure that it is this run's, and record in it how the work ended."""
        folder, identity = self.folder, {"data_hash": self.task.hash(), "reward_hash": reward_hash(self.spec)}
        with folder.locked():
            folder.check(self.spec)
            if not folder.metrics():
                self._create(identity)
            folder.check_inputs(identity)
            if not folder.finished():
                folder.update(status="running", error=None)
                folder.report.unlink(missing_ok=True)
            try:
                yield
            except DivergedError as error:
                message = f"{error} at step {folder.metrics()[-1]['step'] + 1 if folder.metrics() else 0}."
                folder.update(status="failed", error=message)
                write_report(folder)
                kept = f"The last good checkpoint is {folder.checkpoint}. " if folder.checkpoint.exists() else ""
                raise DivergedError(f"{message}\n{kept}Start a new run with a lower learning rate.") from error
            except BaseException as error:
                stopped = isinstance(error, KeyboardInterrupt)
                with suppress(ZerorlError):  # the disk may be full
                    folder.update(status="interrupted" if stopped else "failed", error=str(error) or None)
                if stopped:
                    say("Interrupted. The same cell or command goes on from the last checkpoint.")
                if type(error).__name__ == "OutOfMemoryError":
                    raise ZerorlError(
                        "The GPU ran out of memory. Lower max_new_tokens or batch_tokens, or set lora.rank=32."
                    ) from error
                raise
            finally:
                self.task.close()

    def _create(self, identity: dict[str, str]) -> None:
        task = self.task
        info: dict[str, Any] = {
            "versions": {"zerorl": __version__, "python": platform.python_version()}
            | {n: version(n) for n in LIBRARIES},
            "hardware": self.policy.describe(),
            "prompt": asdict(task.prompt),
            "funnel": task.train.funnel(),
            "sets": {name: problems.funnel() for name, problems in task.sets.items()},
        }
        self.folder.create(self.spec, info | identity)
        self.folder.rewind(-1)
        # Rows that a setting asked to leave out are only counted; those that were at fault are listed.
        stages = [stage for problems in (task.train, *task.sets.values()) for stage in problems.stages]
        faulty = [stage for stage in stages if stage.name in ("unusable", "duplicate", "overlap", "prompt length")]
        write_lines(self.folder.path / "dropped.jsonl", stage_rows(faulty))
        say(repr(task.train))
