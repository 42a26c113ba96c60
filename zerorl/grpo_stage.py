"""The GRPO stage of a run: what happens around each step, whichever engine takes it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from zerorl.analysis.health import History, current_findings
from zerorl.analysis.metrics import training_metrics
from zerorl.collection import collect
from zerorl.evaluation import Evaluation
from zerorl.progress import bar, say
from zerorl.records import Episode
from zerorl.spec import RunSpec
from zerorl.store import Metrics, RunFolder
from zerorl.task import Task

if TYPE_CHECKING:
    from zerorl.policy.model import Policy


@dataclass
class GrpoStage:
    spec: RunSpec
    task: Task
    folder: RunFolder
    track: Callable[[], None]
    warned: set[str] = field(default_factory=set)

    def run(self, policy: "Policy") -> None:
        from zerorl.train.checkpoint import load_checkpoint
        from zerorl.train.grpo import Grpo
        from zerorl.train.helpers import helped

        spec, folder, task = self.spec, self.folder, self.task
        verifier = None
        if spec.reward.verifier:
            from zerorl.search_stage import SearchStage

            verifier = SearchStage(spec, task, lambda: policy, folder.search(spec.sft_steps)).reward()
        self.trainer = trainer = Grpo(policy, spec)
        done = load_checkpoint(folder.checkpoint, trainer)
        if folder.metrics()[-1]["step"] > spec.sft_steps:
            say(f"Resuming after step {spec.sft_steps + done}.")
        folder.rewind(spec.sft_steps + done)
        if not (steps := range(done + 1, spec.grpo.steps + 1)):
            return
        with helped(trainer, folder.checkpoint), bar(spec.method, spec.grpo.steps, done, leave=True) as self.shown:
            self.step, self.start = steps[0], time.perf_counter()
            if spec.engine == "zerorl":
                for step in steps:
                    episodes, chosen = collect(policy, task, spec, step, verifier)
                    self.sampled(episodes)
                    self.learned(trainer.update(chosen, step))
            else:
                from zerorl.train.trl_engine import train_by_trl

                batches = {step: task.batch(spec, step) for step in steps}
                train_by_trl(trainer, task.prompt, batches, self.sampled, self.learned)

    def sampled(self, episodes: list[Episode]) -> None:
        """Before the update, so that a hopeless run is warned of at once."""
        self.episodes = episodes
        self.row: Metrics = {"step": self.spec.sft_steps + self.step, "time/rollout": time.perf_counter() - self.start}
        self.row |= training_metrics(episodes) | self.task.behaviour(episodes, self.spec, "train")
        self._warn()

    def learned(self, stats: Metrics) -> None:
        from zerorl.train.checkpoint import save_checkpoint

        spec, folder, step, row, policy = self.spec, self.folder, self.step, self.row, self.trainer.policy
        row |= stats | {"time/step": time.perf_counter() - self.start}
        folder.write_episodes(row["step"], "train", "training", self.episodes)
        if step % spec.eval.every == 0 or step == spec.grpo.steps:
            self.shown.clear()
            row |= Evaluation(spec, self.task, folder, lambda: policy, row["step"]).run()
            self._warn()
        folder.log(row)
        self.track()
        if step % spec.checkpoint_every == 0 or step == spec.grpo.steps:
            # A checkpoint must be good, not only the latest.
            policy.check_finite(next(episode.turns[0] for episode in self.episodes if episode.tokens))
            save_checkpoint(folder.checkpoint, self.trainer, step)
        news = f"right {row['train/accuracy']:.0%}, mixed groups {row['train/mixed_groups']:.0%}"
        self.shown.set_postfix_str(news, refresh=False)
        self.shown.update()
        self.step, self.start = step + 1, time.perf_counter()

    def _warn(self) -> None:
        name, problems = next(iter(self.task.sets.items()))
        for finding in current_findings(History([*self.folder.metrics(), self.row], self.spec, name, len(problems))):
            if finding.name not in self.warned:
                self.warned.add(finding.name)
                say(f"Warning at step {finding.step}. {finding}")
