"""One run, stage by stage. Each stage does only what the run folder does not hold yet, so running again resumes."""

import gc
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from zerorl import __version__
from zerorl.analysis.episode_index import update_index
from zerorl.analysis.summary import Summary
from zerorl.errors import ChangedError, DivergedError, PluginError, ZerorlError
from zerorl.experiment.evaluation import Evaluation, announcement
from zerorl.experiment.identity import Identity, changed_plugins, check_folder, check_inputs, check_settings, identify
from zerorl.experiment.preparation import checked_task, with_model
from zerorl.experiment.regrading import regrade_evaluations, regrading_change
from zerorl.experiment.results import Run, RunLike
from zerorl.experiment.trackers import tracking
from zerorl.generate.generator import open_generator
from zerorl.generate.task import Task
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.loading import running
from zerorl.plugins.methods import method_builtins
from zerorl.plugins.opened_files import files_read
from zerorl.plugins.state import keeping_states
from zerorl.policy.pretrained import save_stop_rules
from zerorl.problems.funnel import stage_rows
from zerorl.report.run_page import write_report
from zerorl.spec.loading import load_spec
from zerorl.spec.run import RunSpec
from zerorl.spec.saved_models import STARTING_MODEL, is_run
from zerorl.store.code import save_code, source_file
from zerorl.store.lineage import question_key, questions_in, save_trained_on, trained_on
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.system.files import remove, replacing, write_json, write_lines
from zerorl.system.interrupts import brief_interrupt
from zerorl.system.memory import release_frames
from zerorl.system.progress import in_live_notebook, say
from zerorl.system.redaction import redact
from zerorl.system.trust import trust_folder

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

LIBRARIES = ("torch", "transformers", "peft", "trl", "datasets", "math-verify")
STAGES = {"sft": "zerorl.experiment.sft_stage:run_sft", "grpo": "zerorl.experiment.grpo_stage:run_grpo"}
"""A stage is a function of the `Experiment`. It trains `policy`, logs its steps, and can be called again to resume."""


def run(
    spec: RunSpec | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    start: RunLike | None = None,
    trust: bool = False,
) -> Run:
    """Evaluate, train and report into the folder `out`. A broken run resumes, and a finished one is only opened.

    `start` is a run, its folder or `"RUN@STEP"` to branch from: training begins with its weights and its prompt.
    `trust` vouches for a folder from elsewhere: `out`, or the one that the spec was read from.
    """
    return Experiment(load_spec(spec, {"model": start_of_branch(start)} if start else None), out, trust=trust).finish()


def start_of_branch(start: RunLike) -> str:
    reference = os.fspath(start.path if isinstance(start, Run) else start)
    if not is_run(reference):
        raise ZerorlError(f"{reference} is not a run folder or RUN@STEP. To start from another model, set model.")
    return reference


class Experiment:
    def __init__(self, spec: RunSpec, out: str | os.PathLike[str], *, trust: bool = False) -> None:
        self.spec = spec
        self.folder = RunFolder(out)
        if trust:
            trust_folder(self.folder.path)
        spec.check_trusted(trust)
        check_folder(self.folder, spec)
        self.track: Callable[[], None] = lambda: None
        """Sends what the folder has logged to TensorBoard or Weights & Biases."""
        self._reopen: Callable[[], None] | None = None
        self._code: dict[str, Fingerprint] = {}
        self._trained_on: dict[Path, set[str]] = {}

    @cached_property
    def _checked_task(self) -> Task:
        return checked_task(self.spec, lambda: self.policy)

    @cached_property
    def task(self) -> Task:
        return replace(with_model(self._checked_task, self.spec, lambda: self.policy), history=self.folder.metrics)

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
                    self.before_change()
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

    def save_model(self, path: Path, write: Callable[[Path], None], examples: Path | None = None) -> None:
        """Save a model with its prompt and the problems that it has trained on, which include those of `examples`.

        `write` is the policy's `save` or `save_copy`.
        """
        files = [examples] if examples else self.folder.training_files(self.spec.last_step)
        for file in set(files) - self._trained_on.keys():
            self._trained_on[file] = questions_in([file])
        with replacing(path) as model:
            write(model)
            save_stop_rules(model, self.task.prompt, self.task.tokenizer)
            write_json(model / "prompt.json", asdict(self.task.prompt) | {"settings": self.spec.prompt.model_dump()})
            save_trained_on(model, trained_on(self.spec.model).union(*self._trained_on.values()))

    def before_change(self) -> None:
        """Call this before a step is logged or saved. A finished run is untouched until its extension has a step."""
        if reopen := self._reopen:
            self._reopen = None
            reopen()
        info = self.folder.info()
        files = {name: files_read(found) | info.get("files", {}).get(name, {}) for name, found in self._code.items()}
        if files != info.get("files", {}):
            self.folder.update(files=files)

    def drop_policy(self) -> None:
        vars(self).pop("policy", None)

    def _begin(self) -> None:
        if not self.folder.metrics():
            with self._writing():
                if not self.folder.metrics():
                    row = {"step": 0} | self._evaluate_start()
                    self.before_change()
                    self.folder.log(row)

    def _evaluate_start(self) -> Metrics:
        return self.evaluate(0, weights=STARTING_MODEL)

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
        spec, folder, task = self.spec, self.folder, self.task
        with folder.locked(), running(spec.user_code) as self._code, keeping_states(spec.user_code):
            identity = identify(spec, self._checked_task)
            folder.check_is_ours(spec)
            if not folder.has_results():
                self._create(identity)
            else:
                check_settings(folder, spec)
                check_inputs(folder, identity)
                if folder.info()["data_hash"] != task.hash():
                    raise ChangedError(
                        f"data.pass_rate now keeps other problems than it did for {folder.path}. Choose another folder."
                    )
                self._reopen = None if folder.finished(spec) else partial(self._record_resumption, identity)
            try:
                if not folder.finished():
                    self.before_change()
                yield
            except DivergedError as error:
                message = f"{error} at step {folder.metrics()[-1]['step'] + 1 if folder.metrics() else 0}."
                if not folder.finished():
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
            if not self.folder.finished():
                message = redact(str(error), self.spec.model_dump_json()) or None
                self.folder.update(
                    status="interrupted" if stopped else "failed", error=message, failed_plugins=at_fault
                )
        if stopped and not in_live_notebook():
            say("Interrupted. The same command goes on from the last finished step.")

    def _record_resumption(self, identity: Identity) -> None:
        """A plug-in that failed may have been mended, and the grader may have changed since formats 1 and 2."""
        folder, info, step = self.folder, self.folder.info(), self.folder.metrics()[-1]["step"]
        mended = changed_plugins(folder, identity)
        changes = identity.record() | save_code(folder.path, identity.code, mended, step)
        changes["mended"] = [*info.get("mended", ()), *([name, step] for name in mended)]
        changes["files"] = {name: files for name, files in info.get("files", {}).items() if name not in mended}
        if "grader" not in info and regrading_change(folder, identity.task):
            changes["grader_changed_after"] = step
            regrade_evaluations(folder, identity.task())
        folder.reopen(self.spec, changes)

    def _create(self, identity: Identity) -> None:
        task, python = self.task, platform.python_version()
        info: dict[str, Any] = {
            "versions": {"zerorl": __version__, "python": python} | {name: version(name) for name in LIBRARIES},
            "hardware": open_generator(self.spec, lambda: self.policy, self.folder.path).describe(),
            "prompt": asdict(task.prompt),
            "funnel": task.train.funnel(),
            "notes": task.train.note_lines(),
            "sets": {name: problems.funnel() for name, problems in task.sets.items()},
            "trained_on": self._count_trained_on(),
            "data_hash": task.hash(),
            "leftover_state": [name for name, found in identity.code.items() if found.leftover_state],
            "code": {},
        }
        self.folder.create(self.spec, info | identity.record())
        self.folder.rewind(-1)
        for name in identity.code:
            source_file(self.folder.path, name).unlink(missing_ok=True)
        self.folder.update(**save_code(self.folder.path, identity.code))
        for name in info["leftover_state"]:
            say(f"Warning: {name} begins with variables that an earlier run changed. Define it again to reset them.")
        # Rows that a setting asked to leave out are only counted. Those that were at fault are listed.
        stages = [stage for problems in (task.train, *task.sets.values()) for stage in problems.stages]
        faulty = [stage for stage in stages if stage.name in ("unusable", "duplicate", "overlap", "prompt length")]
        write_lines(self.folder.path / "dropped.jsonl", stage_rows(faulty))
        say(repr(task.train))

    def _count_trained_on(self) -> dict[str, int]:
        """For each evaluation set, its problems that the starting model trained on or that this run may draw."""
        seen, task = trained_on(self.spec.model), self.task
        if self.spec.trains and not self.spec.data.drop_overlap:
            seen |= {question_key(problem.question) for problem in task.train}
        return {name: sum(question_key(p.question) in seen for p in found) for name, found in task.sets.items() if seen}
