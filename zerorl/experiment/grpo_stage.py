"""What a run does around each GRPO step, whichever engine takes it: log, checkpoint, evaluate and warn."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from zerorl import migrations
from zerorl.analysis.episode_index import update_index
from zerorl.analysis.health import History, current_findings
from zerorl.analysis.metrics import training_metrics
from zerorl.analysis.wording import phrases
from zerorl.errors import DivergedError, PluginError, ZerorlError
from zerorl.experiment import build
from zerorl.experiment.launcher import open_trainer
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.plugins.metrics import collecting_metrics
from zerorl.plugins.state import PluginStates
from zerorl.records import Episode
from zerorl.spec.saved_models import kept_model, kept_models
from zerorl.store.run_folder import Metrics
from zerorl.system.files import remove
from zerorl.system.interrupts import deferring_interrupt
from zerorl.system.progress import bar, say, show_step

if TYPE_CHECKING:
    from zerorl.experiment.experiment import Experiment


def run_grpo(experiment: "Experiment") -> None:
    GrpoStage(experiment).run()


def take_steps(stage: "GrpoStage", steps: range) -> None:
    """The engine `zerorl`. An engine calls `after_rollout` and then `after_update` in each step."""
    task = stage.experiment.task
    for step in steps:
        stage.after_update(stage.trainer.step(task, step, stage.rewards, stage.after_rollout, stage.spent))


class _EndedEarly(Exception):
    pass


class GrpoStage:
    def __init__(self, experiment: "Experiment") -> None:
        self.experiment, self.spec, self.folder = experiment, experiment.spec, experiment.folder
        # A learned reward is trained on the model that the stage begins with, so before the checkpoint is loaded.
        learned = [name for name in registry.names("reward") if name in self.spec.reward.weights]
        self.rewards = {name: registry.find("reward", name)(experiment) for name in learned}
        self.done = self.saved = 0
        """The last of the stage's steps that is logged, and the last that is in the checkpoint."""
        self.phrases = phrases(self.spec)
        self.warned: set[str] = set()

    @property
    def spent(self) -> float:
        """The share of the budget that the logged steps have used."""
        return self.spec.budget.spent(self.folder.metrics()) if self.spec.budget.is_set else 0.0

    def run(self) -> None:
        with open_trainer(self.experiment.policy, self.spec) as self.trainer:
            self.learner = self.trainer.learner
            self.done = self.saved = self.learner.load(self.folder.checkpoint)
            with build.rollout_generator(self.spec, self.trainer.policy) as self.trainer.generator:
                self._restore_plugins()
                self._resume()

    def _restore_plugins(self) -> None:
        spec, saved = self.spec, self.learner.plugin_state
        sampler = self.trainer.sampler = self.experiment.task.sampler(spec)
        if not spec.grpo.sampler and hasattr(sampler, "state_dict"):
            for step in migrations.unobserved_steps(saved, self.done):
                sampler.observe(self.folder.episodes(spec.sft_steps + step, "train", "training"))
        made: dict[str, object] = {spec.grpo.sampler or "sampler": sampler}
        made |= {spec.generator: self.trainer.generator} if spec.generator in spec.user_code else {}
        self.plugins = PluginStates(spec.user_code, made)
        mended = [name for name, step in self.folder.info().get("mended", ()) if step >= spec.sft_steps + self.done]
        self.plugins.restore(saved, mended)
        has_state = spec.grpo.loss in saved.get("states", ()) or "loss" in self.learner.companions
        if self.done and has_state and max(spec.processes, saved["processes"]) > 1:
            raise ZerorlError(
                f"The loss {spec.grpo.loss} has state, and a checkpoint holds only the first process's. "
                "Start a new run with processes=1, which can resume."
            )

    def _resume(self) -> None:
        """Sharded weights are saved by all the processes together, so there an interrupt waits for the step's end."""
        spec, learner = self.spec, self.learner
        if (logged := self.folder.metrics()[-1]["step"]) < spec.sft_steps + self.done:
            raise ZerorlError(
                f"{self.folder.path / 'metrics.jsonl'} is damaged: it ends at step {logged}, before the checkpoint's. "
                f"Restore it from a copy, or delete {self.folder.checkpoint} to train again."
            )
        if self.folder.finished() and logged > spec.sft_steps + self.done:
            raise ZerorlError(f"{self.folder.checkpoint} is not from the end of its run. Restore it from a copy.")
        if logged > spec.sft_steps:
            say(f"Resuming after step {spec.sft_steps + self.done}.")
        self.folder.rewind(spec.sft_steps + self.done)
        if self.folder.info().get("ended_after"):  # The run was killed as it ended, which is decided again.
            self.folder.update(ended_after=None)
        name, problems = next(iter(self.experiment.task.sets.items()))
        self.history = History(spec, name, len(problems), self.phrases).add(*self.folder.metrics())
        self._evaluate_if_due()
        if (self.done and self._ends_here()) or self.done == spec.grpo.steps:
            return
        engine = registry.replacement("engine", spec.methods) or registry.find("engine", spec.engine)
        try:
            with (
                bar(self.phrases["algorithm"], spec.grpo.steps, self.done, leave=True) as self.progress,
                deferring_interrupt(lambda: learner.changed or spec.sharded) as self.interrupted,
                collecting_metrics() as self.logged,
            ):
                self.start = time.perf_counter()
                engine(self, range(self.done + 1, spec.grpo.steps + 1))
        except _EndedEarly:
            pass
        except (KeyboardInterrupt, PluginError):
            if self.done > self.saved and not learner.changed and not spec.sharded:
                self.plugins.within_step()
                with suppress(DivergedError):
                    self._checkpoint()
            raise

    def after_rollout(self, episodes: list[Episode]) -> None:
        """The health checks run before the update, so that a hopeless run is warned of at once."""
        self.episodes, seconds = episodes, time.perf_counter() - self.start
        self.row: Metrics = {"step": self.spec.sft_steps + self.done + 1, "time/rollout": seconds}
        self.row |= training_metrics(episodes) | build.behaviour_metrics(
            self.spec, self.experiment.task, episodes, "train"
        )
        self._warn(self.row)

    def after_update(self, metrics: Metrics) -> None:
        spec, row = self.spec, self.row
        row |= metrics | self.logged.means() | {"time/step": time.perf_counter() - self.start}
        self.logged.sums.clear()
        self.experiment.before_change()
        self.folder.write_episodes(row["step"], "train", "training", self.episodes)
        self.folder.log(row)
        self.last_turn = next(episode.turns[0] for episode in self.episodes if episode.tokens)
        step = self.done + 1
        is_due = step % spec.checkpoint_every == 0 or step == spec.grpo.steps
        self.plugins.after_step(is_due or self.interrupted.is_set())
        self.done, self.learner.changed = step, False
        right = f", right {row['train/accuracy']:.0%}" if "train/accuracy" in row else ""
        score = f"reward {row.get('train/reward', 0):.3g}{right}, mixed groups {row['train/mixed_groups']:.0%}"
        if spec.budget.is_set:
            self.progress.total = spec.budget.expected_steps(self.folder.metrics(), spec.grpo.steps)
            score += f", {min(1, self.spent):.0%} of the budget"
        show_step(self.progress, self.phrases["algorithm"], self.done, score)
        is_interrupted = self.interrupted.is_set()
        if is_due or is_interrupted:
            self._checkpoint()
        if is_interrupted:
            raise KeyboardInterrupt
        self._evaluate_if_due()
        ends = self._ends_here()
        self.experiment.track()
        if ends:
            raise _EndedEarly
        self.start = time.perf_counter()

    def _ends_here(self) -> bool:
        """Call the callbacks. If one of them or the budget ends the run, this step is evaluated as its last.

        A checkpoint holds their state from before this call, which a resumed run therefore makes again.
        """
        spec, causes = self.spec, ["The budget"] if self.spent >= 1 else []
        for name in spec.callbacks:
            with blaming(f"The callback {name}(metrics)"):
                if registry.find_callable("callback", name)(dict(self.folder.metrics()[-1])):
                    causes.append(f"The callback {name}")
        if not causes or self.done == spec.grpo.steps:
            return False
        say(f"{causes[0]} ends the run at step {spec.sft_steps + self.done}.")
        if self.done > self.saved:
            self._checkpoint()
        self.folder.amend(self.experiment.evaluate(spec.sft_steps + self.done, spec=spec.ending_at(self.done)))
        self.folder.update(ended_after=self.done)
        return True

    def _checkpoint(self) -> None:
        spec, policy = self.spec, self.trainer.policy
        policy.check_finite(self.last_turn)  # A checkpoint must be good, and not only the latest.
        if spec.keep_checkpoints and self.done < spec.grpo.steps:
            with self.learner.exact_weights():
                self.experiment.save_model(kept_model(self.folder.path, spec.sft_steps + self.done), policy.save)
            if spec.keep_checkpoints != "all":
                ends = {spec.sft_steps + steps for steps in (0, *self.folder.info().get("extended", ()))}
                kept = [path for step, path in kept_models(self.folder.path).items() if step not in ends]
                for path in kept[: -spec.keep_checkpoints]:
                    remove(path)
        self.learner.plugin_state = self.plugins.state_dict() | {"processes": spec.processes}
        self.learner.save(self.folder.checkpoint, self.done)
        self.saved = self.done
        update_index(self.folder)

    def _evaluate_if_due(self) -> None:
        """A step is logged before it is evaluated, so an interrupted evaluation is made up for on resuming."""
        is_due = self.done % self.spec.eval.every == 0 or self.done == self.spec.grpo.steps
        if is_due and "time/eval" not in self.folder.metrics()[-1]:
            self.folder.amend(scores := self.experiment.evaluate(self.spec.sft_steps + self.done))
            self._warn(scores)

    def _warn(self, metrics: Metrics) -> None:
        for finding in current_findings(self.history.add(metrics)):
            if finding.name not in self.warned:
                self.warned.add(finding.name)
                say(f"Warning at step {finding.step}. {finding}")
