"""One run, stage by stage. Each stage does only what the run folder does not hold yet, so running again resumes."""

import gc
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from zerorl import __version__
from zerorl.analysis.episode_index import update_index
from zerorl.analysis.summary import Summary
from zerorl.errors import DivergedError, PluginError, ZerorlError
from zerorl.experiment.evaluation import Evaluation, announcement
from zerorl.experiment.preparation import prepare_task
from zerorl.experiment.results import Run, RunLike
from zerorl.experiment.trackers import tracking
from zerorl.generate.generator import open_generator
from zerorl.generate.task import Task
from zerorl.plugins.loading import running
from zerorl.plugins.methods import method_builtins
from zerorl.policy.pretrained import model_identity, save_stop_rules, weights_digest
from zerorl.problems.funnel import stage_rows
from zerorl.report.run_page import write_report
from zerorl.spec.loading import load_spec
from zerorl.spec.run import RunSpec
from zerorl.spec.saved_models import is_run
from zerorl.store.code import save_code
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.system.files import remove, replacing, write_json, write_lines
from zerorl.system.interrupts import brief_interrupt
from zerorl.system.memory import release_frames
from zerorl.system.progress import in_live_notebook, say

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

LIBRARIES = ("torch", "transformers", "peft", "trl", "datasets", "math-verify")
STAGES = {"sft": "zerorl.experiment.sft_stage:run_sft", "grpo": "zerorl.experiment.grpo_stage:run_grpo"}
"""A stage is a function of the `Experiment`. It trains `policy`, logs its steps, and can be called again to resume."""


def run(spec: RunSpec | str | os.PathLike[str], out: str | os.PathLike[str], *, start: RunLike | None = None) -> Run:
    """Evaluate, train and report into the folder `out`. A broken run resumes, and a finished one is only opened.

    `start` is a run, its folder or `"RUN@STEP"` to branch from: training begins with its weights and its prompt.
    """
    return Experiment(load_spec(spec, {"model": start_of_branch(start)} if start else None), out).finish()


def start_of_branch(start: RunLike) -> str:
    reference = os.fspath(start.path if isinstance(start, Run) else start)
    if not is_run(reference):
        raise ZerorlError(f"{reference} is not a run folder or RUN@STEP. To start from another model, set model.")
    return reference


class Experiment:
    def __init__(self, spec: RunSpec, out: str | os.PathLike[str]) -> None:
        self.spec = spec
        self.folder = RunFolder(out)
        self.folder.check(spec)
        self.track: Callable[[], None] = lambda: None
        """Sends what the folder has logged to TensorBoard or Weights & Biases."""

    @cached_property
    def task(self) -> Task:
        return replace(prepare_task(self.spec, lambda: self.policy), history=self.folder.metrics)

    @cached_property
    def policy(self) -> "Policy":
        """The model that the stages train. Whenever no stage is running, it is the untrained one."""
        release_frames()
        return self.load_policy(self.spec.model)

    def load_policy(self, model: str) -> "Policy":
        """A run that began in float32 on a CPU stays in it on any CPU. Any other change of precision is announced."""
        from zerorl.policy.hardware import choose_hardware
        from zerorl.policy.model import load_policy

        began = self.folder.info()["hardware"] if self.folder.metrics() and not self.spec.is_served else {}
        spec = self.spec.model_copy(update={"model": model})
        if began.get("dtype") == "float32" and began["device"] == choose_hardware(spec.device).device.type == "cpu":
            spec = spec.model_copy(update={"precision": "float32"})
        policy = load_policy(spec)
        if began and began["dtype"] != policy.hardware.precision:
            say(f"Warning: this run began in {began['dtype']}, and goes on in {policy.hardware.precision} here.")
        return policy

    @brief_interrupt()
    def evaluate_untrained(self) -> Run:
        """Step 0: greedy, sampled and few-shot accuracy on every set. If that is already known, it is only shown."""
        if rows := self.folder.metrics():
            for name, size in Summary(self.folder).sizes.items():
                say(announcement(self.spec, rows[0] | {"step": 0}, name, size))
        self._begin()
        return Run(self.folder.path)

    @brief_interrupt()
    def train(self) -> Run:
        """Take the remaining steps of each stage, evaluate the result and save the model."""
        self._begin()
        if not self.folder.finished(self.spec):
            with self._writing():
                if not self.folder.finished(self.spec):
                    self._check_evaluations()
                    self._run_stages()
                    update_index(self.folder)
                    self.folder.update(status="finished")
                    for stage in method_builtins("stage"):
                        remove(self.folder.scratch(stage))
            gc.collect()
        return Run(self.folder.path)

    def finish(self) -> Run:
        """Do what is left, and write the report."""
        result = self.train()
        if not self.folder.report.exists():
            with self.folder.locked():
                write_report(self.folder)
        return result

    def evaluate(self, step: int, weights: object = None) -> Metrics:
        """Score the policy as the model of `step`. Runs of a study that give the same `weights` share the episodes."""
        return Evaluation(self.spec, self.task, self.folder, lambda: self.policy, step, weights).run()

    def save_model(self, path: Path, write: Callable[[Path], None]) -> None:
        """Save a model with the prompt that it was trained with. `write` is the policy's `save` or `save_copy`."""
        with replacing(path) as partial:
            write(partial)
            save_stop_rules(partial, self.task.prompt, self.task.tokenizer)
            write_json(partial / "prompt.json", asdict(self.task.prompt) | {"settings": self.spec.prompt.model_dump()})

    def drop_policy(self) -> None:
        vars(self).pop("policy", None)

    def _begin(self) -> None:
        if not self.folder.metrics():
            with self._writing():
                if not self.folder.metrics():
                    self.folder.log({"step": 0} | self._evaluate_start())

    def _evaluate_start(self) -> Metrics:
        return self.evaluate(0, model_identity(self.spec))

    def _check_evaluations(self) -> None:
        """The report will need these files. Those of step 0 can be made again, since that model is at hand."""
        try:
            Summary(self.folder).check_evaluation(0)
        except ZerorlError as error:
            say(f"Warning: {str(error).partition('. Restore')[0]}. Step 0 is evaluated again.")
            self._evaluate_start()
        Summary(self.folder).check_evaluation(self.spec.sft_steps)

    def _run_stages(self) -> None:
        try:
            with tracking(self.spec, self.folder) as self.track:
                for name in self.spec.stage_steps:
                    resolve_name((STAGES | method_builtins("stage"))[name])(self)
                if self.spec.trains:
                    self.save_model(self.folder.model, self.policy.save)
        finally:
            self.drop_policy()  # After an interruption, the next call must not take it for the untrained one.

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Hold the folder, make sure that it is this run's, and record in it how the work ended."""
        spec, folder, inputs = self.spec, self.folder, input_hashes(self.spec, self.task)
        with folder.locked(), running(spec.user_code) as code:
            folder.check(spec)
            if not folder.metrics():
                self._create(inputs)
            folder.check_inputs(inputs)
            if not folder.finished(spec):
                step = max((row["step"] for row in folder.metrics()), default=0)
                folder.reopen(spec, inputs | save_code(folder.path, folder.info(), code, step))
            try:
                yield
            except DivergedError as error:
                message = f"{error} at step {folder.metrics()[-1]['step'] + 1 if folder.metrics() else 0}."
                folder.update(status="failed", error=message)
                write_report(folder)
                kept = f"The last good checkpoint is {folder.checkpoint}. " if folder.checkpoint.exists() else ""
                raise DivergedError(f"{message}\n{kept}Start a new run with a lower learning rate.") from error
            except BaseException as error:
                self._record_failure(error)
                if type(error).__name__ == "OutOfMemoryError":
                    raise ZerorlError(
                        "The GPU ran out of memory. Lower batch_tokens, and the run resumes. Or start another with "
                        "a lower max_new_tokens, or with lora.rank=32."
                    ) from error
                raise
            finally:
                self.task.close()

    def _record_failure(self, error: BaseException) -> None:
        stopped = isinstance(error, KeyboardInterrupt)
        at_fault = [name for name in self.spec.user_code if isinstance(error, PluginError) and name in str(error)]
        with suppress(ZerorlError):  # The disk may be full.
            status = "interrupted" if stopped else "failed"
            self.folder.update(status=status, error=str(error) or None, failed_plugins=at_fault)
        if stopped and not in_live_notebook():
            say("Interrupted. The same command goes on from the last finished step.")

    def _create(self, inputs: dict[str, Any]) -> None:
        task, python = self.task, platform.python_version()
        info: dict[str, Any] = {
            "versions": {"zerorl": __version__, "python": python} | {name: version(name) for name in LIBRARIES},
            "hardware": open_generator(self.spec, lambda: self.policy, self.folder.path).describe(),
            "prompt": asdict(task.prompt),
            "funnel": task.train.funnel(),
            "notes": task.train.note_lines(),
            "sets": {name: problems.funnel() for name, problems in task.sets.items()},
            "code": {},
        }
        self.folder.create(self.spec, info | inputs)
        self.folder.rewind(-1)
        # Rows that a setting asked to leave out are only counted. Those that were at fault are listed.
        stages = [stage for problems in (task.train, *task.sets.values()) for stage in problems.stages]
        faulty = [stage for stage in stages if stage.name in ("unusable", "duplicate", "overlap", "prompt length")]
        write_lines(self.folder.path / "dropped.jsonl", stage_rows(faulty))
        say(repr(task.train))


def input_hashes(spec: RunSpec, task: Task) -> dict[str, Any]:
    """Digests of what a spec only names. The source's other columns matter only if a plug-in can read them."""
    extra = task.hash(extra=True) if spec.user_code else None
    weights = weights_digest(spec.pretrained(needs_weights=True))
    return {"data_hash": task.hash(), "extra_hash": extra, "model_hash": weights}
