"""The stages of one run. Each does only what the run folder does not hold yet, so running them again resumes."""

import json
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from zerorl import __version__
from zerorl.analysis.health import History, current_findings
from zerorl.analysis.metrics import accuracy, describe, training_metrics
from zerorl.errors import DivergedError, ZerorlError
from zerorl.files import replacing, write_text
from zerorl.problems.funnel import stage_rows
from zerorl.progress import bar, say
from zerorl.report.run_page import write_report
from zerorl.results import Run
from zerorl.rewards import assign_rewards
from zerorl.seeds import derive
from zerorl.settings import load_spec
from zerorl.spec import RunSpec
from zerorl.store import Metrics, RunFolder, write_lines
from zerorl.task import Task, prepare_task, reward_hash

if TYPE_CHECKING:
    from zerorl.policy.model import Policy

LIBRARIES = ("torch", "transformers", "peft", "datasets", "math-verify")


def run(spec: RunSpec | str | os.PathLike[str], out: str | os.PathLike[str]) -> Run:
    """Evaluate, train and report into the folder `out`. A broken run resumes; a finished one is only opened."""
    return Experiment(load_spec(spec), out).finish()


class Experiment:
    def __init__(self, spec: RunSpec, out: str | os.PathLike[str]) -> None:
        self.spec = spec
        self.folder = RunFolder(out)
        self.folder.check(spec)
        self.warned: set[str] = set()

    @cached_property
    def task(self) -> Task:
        return prepare_task(self.spec, lambda: self.policy)

    @cached_property
    def policy(self) -> "Policy":
        """The untrained model. `train` takes it away to train it."""
        from zerorl.policy.model import load_policy

        return load_policy(self.spec)

    def evaluate_untrained(self) -> Run:
        """Step 0: greedy, sampled and few-shot accuracy on every set."""
        if not self.folder.metrics():
            with self._writing():
                if not self.folder.metrics():
                    self.folder.log({"step": 0} | self._evaluate(self.policy, 0))
        return Run(self.folder.path)

    def train(self) -> Run:
        """Take the remaining steps, evaluate the result and save the model."""
        self.evaluate_untrained()
        if not self.folder.finished():
            with self._writing():
                if not self.folder.finished():
                    policy = self.policy
                    del self.policy  # if this is interrupted, the next call must not take it for untrained
                    if self.spec.grpo.steps:
                        self._grpo(policy)
                        self._save(policy)
                    self.folder.update(status="finished")
        return Run(self.folder.path)

    def finish(self) -> Run:
        """Do what is left, and write the report."""
        result = self.train()
        if not self.folder.report.exists():
            with self.folder.locked():
                write_report(self.folder)
        return result

    def _grpo(self, policy: "Policy") -> None:
        from zerorl.rollout import rollout
        from zerorl.train.advantages import assign_advantages
        from zerorl.train.checkpoint import load_checkpoint, save_checkpoint
        from zerorl.train.grpo import Grpo

        spec, grpo, folder = self.spec, self.spec.grpo, self.folder
        trainer = Grpo(policy, spec)
        done = load_checkpoint(folder.checkpoint, trainer)
        if len(folder.metrics()) > 1:
            say(f"Resuming after step {done}.")
        folder.rewind(done)
        with bar("GRPO", grpo.steps, done, leave=True) as shown:
            for step in range(done + 1, grpo.steps + 1):
                start = time.perf_counter()
                episodes = rollout(
                    policy,
                    self.task.prompt,
                    self.task.batch(spec, step),
                    samples=grpo.samples_per_prompt,
                    max_new_tokens=spec.max_new_tokens,
                    temperature=grpo.temperature,
                    seed=derive("train", spec.seed, step),
                )
                assign_rewards(episodes, spec, step)
                assign_advantages(episodes, grpo)
                row = {"step": step, "time/rollout": time.perf_counter() - start} | training_metrics(episodes)
                self._warn(row)
                row |= trainer.update(episodes, step)
                row["time/step"] = time.perf_counter() - start

                folder.write_episodes(step, "train", "training", episodes)
                if step % spec.eval.every == 0 or step == grpo.steps:
                    shown.clear()
                    row |= self._evaluate(policy, step)
                    self._warn(row)
                folder.log(row)
                if step % spec.checkpoint_every == 0 or step == grpo.steps:
                    policy.check_finite(episodes[0].turns[0])  # a checkpoint must be good, not only the latest
                    save_checkpoint(folder.checkpoint, trainer, step)
                shown.set_postfix_str(
                    f"right {row['train/accuracy']:.0%}, mixed groups {row['train/mixed_groups']:.0%}", refresh=False
                )
                shown.update()

    def _evaluate(self, policy: "Policy", step: int) -> Metrics:
        from zerorl.rollout import rollout

        spec, task, start = self.spec, self.task, time.perf_counter()
        # For each mode: its metric, prompt, samples and temperature.
        modes = {"greedy": ("greedy", task.prompt, 1, 0.0)}
        complete = step in (0, spec.grpo.steps)
        if complete and spec.eval.samples:
            modes["sampled"] = ("pass@1", task.prompt, spec.eval.samples, spec.eval.temperature)
        if step == 0 and task.few_shot:
            modes["few_shot"] = ("few_shot", task.few_shot, 1, 0.0)
        row: Metrics = {}
        for name, problems in list(task.sets.items())[: None if complete else 1]:
            scores = []
            for mode, (metric, prompt, samples, temperature) in modes.items():
                with bar(f"step {step}, {name}, {metric}", len(problems) * samples) as shown:
                    episodes = rollout(
                        policy,
                        prompt,
                        problems,
                        samples=samples,
                        max_new_tokens=spec.max_new_tokens,
                        temperature=temperature,
                        seed=derive("eval", spec.seed, name),
                        progress=shown.update,
                    )
                self.folder.write_episodes(step, name, mode, episodes)
                row[f"eval/{name}/{metric}"] = accuracy(episodes)
                row |= describe(episodes, f"eval/{name}") if mode == "greedy" else {}
                scores.append(f"{metric} {accuracy(episodes):.1%}")
            say(f"Step {step}, {name} ({len(problems):,} problems): {', '.join(scores)}")
        return row | {"time/eval": time.perf_counter() - start}

    def _warn(self, row: Metrics) -> None:
        name, problems = next(iter(self.task.sets.items()))
        for finding in current_findings(History([*self.folder.metrics(), row], self.spec, name, len(problems))):
            if finding.name not in self.warned:
                self.warned.add(finding.name)
                say(f"Warning at step {finding.step}. {finding}")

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
            elif changed := [key.removesuffix("_hash") for key in identity if identity[key] != folder.info()[key]]:
                raise ZerorlError(
                    f"The {changed[0]} of the run in {folder.path} changed since it began. "
                    "Restore it, or choose another folder with --out."
                )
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
                raise DivergedError(f"{message}\n{kept}Start a new run with a lower grpo.learning_rate.") from error
            except BaseException as error:
                stopped = isinstance(error, KeyboardInterrupt)
                with suppress(ZerorlError):  # the disk may be full
                    folder.update(status="interrupted" if stopped else "failed", error=str(error) or None)
                if type(error).__name__ == "OutOfMemoryError":
                    raise ZerorlError(
                        "The GPU ran out of memory. Lower batch_tokens or max_new_tokens, or set lora.rank=32."
                    ) from error
                raise

    def _create(self, identity: dict[str, str]) -> None:
        task = self.task
        info: dict[str, Any] = {
            "versions": {"zerorl": __version__, "python": platform.python_version()}
            | {n: version(n) for n in LIBRARIES},
            "hardware": self.policy.hardware.describe(),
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
