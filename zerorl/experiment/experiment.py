"""One run, stage by stage. Each stage does only what the run folder does not hold yet, so running again resumes."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from zerorl.analysis.episode_index import update_index
from zerorl.analysis.summary import Summary
from zerorl.errors import ChangedError, DivergedError, ZerorlError
from zerorl.experiment import build
from zerorl.experiment.evaluation import Evaluation, announcement
from zerorl.experiment.identity import Identity, check_folder, check_inputs, check_settings
from zerorl.experiment.preparation import checked_task, with_model
from zerorl.experiment.results import Run, RunLike, start_of_branch
from zerorl.experiment.run_record import record_failure, record_files, record_resumption, record_start
from zerorl.inference.task import Task
from zerorl.model.pretrained import save_stop_rules
from zerorl.plugins import registry
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.loading import blaming, find_plugin, running
from zerorl.plugins.metrics import collecting_metrics
from zerorl.plugins.state import keeping_states
from zerorl.report.run_page import write_report
from zerorl.spec.loading import load_spec
from zerorl.spec.run import RunSpec
from zerorl.spec.saved_models import STARTING_MODEL
from zerorl.store.lineage import questions_in, save_trained_on, trained_on
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.system.files import remove, replacing, write_json
from zerorl.system.interrupts import brief_interrupt
from zerorl.system.memory import collect_models, release_frames
from zerorl.system.progress import in_live_notebook, say
from zerorl.system.trust import trust_folder

if TYPE_CHECKING:
    from zerorl.model.policy import Policy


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


class Experiment:
    def __init__(self, spec: RunSpec, out: str | os.PathLike[str], *, trust: bool = False) -> None:
        self.spec = spec
        self.folder = RunFolder(out)
        if trust:
            trust_folder(self.folder.path)
        spec.check_trusted(trust)
        check_folder(self.folder, Identity(spec))
        self.track: Callable[[], None] = lambda: None
        """Sends what the folder has logged to TensorBoard or Weights & Biases."""
        self._reopen: Callable[[], None] | None = None
        self._code: dict[str, Fingerprint] = {}
        self._trained_on: dict[Path, set[str]] = {}

    @cached_property
    def _checked_task(self) -> Task:
        return checked_task(self.spec)

    @cached_property
    def task(self) -> Task:
        return with_model(self._checked_task, self.spec, lambda: self.policy)

    @cached_property
    def policy(self) -> "Policy":
        """The model that the stages train. Whenever no stage is running, it is the untrained one."""
        release_frames()
        return self.load_policy(self.spec.model)

    def load_policy(self, model: str) -> "Policy":
        """A run that began in float32 on a CPU stays in it on any CPU. Any other change of precision is announced."""
        from zerorl.model.hardware import choose_hardware

        began = self.folder.info()["hardware"] if self.folder.metrics() and not self.spec.is_served else {}
        spec = self.spec.model_copy(update={"model": model})
        if began.get("dtype") == "float32" and began["device"] == choose_hardware(spec.device).device.type == "cpu":
            spec = spec.model_copy(update={"precision": "float32"})
        policy = build.load_policy(spec)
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
        if not self.folder.finished(self.spec.last_step):
            with self._writing():
                if not self.folder.finished(self.spec.last_step):
                    self._check_evaluations()
                    self._run_stages()
                    self.before_change()
                    update_index(self.folder)
                    self.folder.update(status="finished")
                    for stage in registry.names("stage").keys() - registry.CORE["stage"]:
                        remove(self.folder.scratch(stage))
            collect_models()
        return Run(self.folder.path)

    def finish(self) -> Run:
        """Do what is left, and write the report."""
        result = self.train()
        if not self.folder.report.exists():
            with self.folder.locked():
                write_report(self.folder)
        return result

    def evaluate(self, step: int, weights: object = None, spec: RunSpec | None = None) -> Metrics:
        """Score the policy as the model of `step`. Runs of a study that give the same `weights` share the episodes."""
        return Evaluation(spec or self.spec, self.task, self.folder, lambda: self.policy, step, weights).run()

    def save_model(self, path: Path, write: Callable[[Path], None], examples: Path | None = None) -> None:
        """Save a model with its prompt and the problems that it has trained on, which include those of `examples`.

        `write` is the policy's `save`.
        """
        from zerorl.model.saving import name_own_base

        files = [examples] if examples else self.folder.training_files()
        for file in set(files) - self._trained_on.keys():
            self._trained_on[file] = questions_in([file])
        with replacing(path) as model:
            write(model)
            name_own_base(model, path)
            save_stop_rules(model, self.task.prompt, self.task.tokenizer)
            write_json(model / "prompt.json", asdict(self.task.prompt) | {"settings": self.spec.prompt.model_dump()})
            save_trained_on(model, trained_on(self.spec.model).union(*self._trained_on.values()))

    def before_change(self) -> None:
        """Call this before a step is logged or saved. A finished run is untouched until its extension has a step."""
        if reopen := self._reopen:
            self._reopen = None
            reopen()
        record_files(self.folder, self._code)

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
        mirror = self.spec.log_to and registry.find("tracker", self.spec.log_to)(self.spec.flat(), self.folder)
        try:
            with mirror or nullcontext(self.track) as self.track:
                for name in self.spec.stage_steps:
                    if name in self.spec.user_code:
                        self._run_own_stage(name)
                    else:
                        registry.find("stage", name)(self)
                if self.spec.trains:
                    self.save_model(self.folder.model, self.policy.save)
        finally:
            self.track = lambda: None
            self.drop_policy()  # After an interruption, the next call must not take it for the untrained one.

    def _run_own_stage(self, name: str) -> None:
        """A user's function changes `policy`. That counts as one step, which an interrupted run takes again."""
        self.folder.rewind(self.spec.sft_steps)
        with collecting_metrics() as logged, blaming(f"The stage {name}(experiment)"):
            find_plugin(name, "stage")(self)
        self.policy.model.eval()
        self.before_change()
        self.folder.log({"step": self.spec.last_step} | logged.means() | self.evaluate(self.spec.last_step))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Hold the folder, make sure that it is this run's, and record in it how the work ended."""
        spec, folder, task = self.spec, self.folder, self.task
        with folder.locked(), running(spec.user_code) as self._code, keeping_states(spec.user_code):
            folder.check_is_ours(spec)
            identity = Identity(spec, self._checked_task)
            if not folder.has_results():
                record_start(folder, identity, task, build.generator(spec, lambda: self.policy, folder.path).describe())
                say(repr(task.train))
            else:
                check_settings(folder, spec)
                check_inputs(folder, identity)
                if folder.info()["data_hash"] != task.hash():
                    raise ChangedError(
                        f"data.pass_rate now keeps other problems than it did for {folder.path}. Choose another folder."
                    )
                self._reopen = None if folder.finished(spec.last_step) else partial(record_resumption, folder, identity)
            try:
                if not folder.finished():
                    self.before_change()
                yield
            except DivergedError as error:
                message = f"{error} at step {folder.metrics()[-1]['step'] + 1 if folder.metrics() else 0}."
                if not folder.finished():
                    folder.update(status="failed", error=message, diverged=True)
                    write_report(folder)
                kept = f"The last good checkpoint is {folder.checkpoint}. " if folder.checkpoint.exists() else ""
                raise DivergedError(f"{message}\n{kept}Start a new run with a lower learning rate.") from error
            except BaseException as error:
                with suppress(ZerorlError):  # The disk may be full.
                    if not folder.finished():
                        record_failure(folder, identity, error)
                if isinstance(error, KeyboardInterrupt) and not in_live_notebook():
                    say("Interrupted. The same command goes on from the last finished step.")
                if type(error).__name__ == "OutOfMemoryError":
                    raise ZerorlError(
                        "The GPU ran out of memory. Lower batch_tokens, and the run resumes. Or start another with "
                        "a lower max_new_tokens."
                    ) from error
                raise
            finally:
                self.task.close()
                if cpu := sys.modules.get("zerorl.model.cpu"):  # Importing it would load torch.
                    cpu.release_cpu()
