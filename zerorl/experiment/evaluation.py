"""Score a model on a run's evaluation sets, in each mode that the step calls for."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from zerorl.analysis.markers import choose_markers
from zerorl.analysis.metrics import accuracy, describe, has_gold, reward_metrics
from zerorl.analysis.wording import phrases
from zerorl.errors import PluginError
from zerorl.experiment import build
from zerorl.experiment.identity import acting_plugins, episodes_key, problems_digest
from zerorl.experiment.probes import CUES, continue_after_answer
from zerorl.inference.generator import Generator, Sampling
from zerorl.inference.task import Task
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.plugins.metrics import collecting_metrics, log_metric
from zerorl.plugins.state import keeping_states
from zerorl.records import Episode
from zerorl.rewards.scoring import assign_rewards
from zerorl.seeds import derive
from zerorl.spec.run import RunSpec
from zerorl.store.episodes import read_episodes, write_episodes
from zerorl.store.run_folder import Metrics, RunFolder
from zerorl.system.locks import exclusive
from zerorl.system.progress import bar, say

if TYPE_CHECKING:
    from zerorl.model.policy import Policy


@dataclass(frozen=True)
class Evaluation:
    spec: RunSpec
    task: Task
    folder: RunFolder
    policy: Callable[[], "Policy"]
    step: int
    weights: object = None
    """What decides the weights, if other runs of a study may have the same. They then share the episodes."""

    def run(self) -> Metrics:
        """Store the episodes, and return their metrics."""
        row: Metrics = {}
        start = time.perf_counter()
        for name, modes in self._plan():
            scores = {}
            for mode in modes:
                with collecting_metrics() as logged:
                    episodes = self._episodes(name, mode)
                    self._reward(episodes, name, mode)
                    if mode == "greedy":
                        self._log_own_metrics(episodes)
                self.folder.write_episodes(self.step, name, mode, episodes)
                if has_gold(episodes):
                    scores["pass@1" if mode == "sampled" else mode] = accuracy(episodes)
                if mode == "greedy":
                    row |= describe(episodes, f"eval/{name}")
                    row |= build.behaviour_metrics(self.spec, self.task, episodes, f"eval/{name}")
                    row |= reward_metrics(episodes, f"eval/{name}/reward", f"eval/{name}/reward")
                    row |= logged.means(f"eval/{name}/")
                elif mode == "sampled" and self.spec.eval.kl:
                    row[f"eval/{name}/kl"] = self._kl(episodes) if self.step else 0.0
            row |= {f"eval/{name}/{metric}": score for metric, score in scores.items()}
            say(announcement(self.spec, row | {"step": self.step}, name, len(self.task.sets[name])))
        for evaluate in registry.provided("evaluation", self.spec.methods):
            row |= evaluate(self)
        return row | {"time/eval": time.perf_counter() - start}

    def generator(self) -> Generator:
        return build.generator(self.spec, self.policy, self.folder.path)

    def shared_key(self, *more: object) -> str | None:
        """A name under which a study may keep what depends on this model and on `more`; None outside a study."""
        if self.weights is None or self.folder.shared is None:
            return None
        return episodes_key(self.spec, self.weights, bool(self.spec.lora.rank), self.spec.eval_max_new_tokens, *more)

    def _plan(self) -> Iterator[tuple[str, list[str]]]:
        """Every set is followed greedily throughout. The rest is done before training and at the end of each stage."""
        spec = self.spec
        complete = self.step in (0, spec.sft_steps, spec.last_step)
        for i, name in enumerate(self.task.sets):
            modes = ["greedy"]
            modes += ["sampled"] if complete and spec.eval.samples else []
            modes += self.task.baselines if self.step == 0 else []
            if i == 0 and self.step == spec.last_step and spec.reflection.probes:
                modes += ["banned", *CUES]
            yield name, modes

    def _episodes(self, name: str, mode: str) -> list[Episode]:
        spec, task = self.spec, self.task
        prompt = (task.few_shot_prompts, task.few_shot_room) if mode == "few_shot" else task.prompt
        decoding = None if mode in ("greedy", "few_shot") else (mode, spec.eval.samples, self._sampling(name, mode))
        problems = problems_digest(task.sets[name], with_columns=bool(acting_plugins(spec)))
        key = self.shared_key(prompt, problems, decoding, mode == "banned" and spec.reflection.markers)
        if not key or not self.folder.shared:
            return self._sample(name, mode)
        with exclusive(self.folder.shared / f"eval-{key}.jsonl") as file:
            if not file.exists():
                write_episodes(file, self._sample(name, mode))
            return [replace(episode, problem=task.sets[name][episode.group]) for episode in read_episodes(file)]

    def _sampling(self, name: str, mode: str) -> Sampling:
        spec, settings = self.spec, self.spec.eval
        # A ban uses the same random numbers as free sampling, so a response differs only from where it would break it.
        seed = derive("go on" if mode in CUES else "eval", spec.seed, name)
        temperature = 0.0 if mode in ("greedy", "few_shot") else settings.temperature
        return Sampling(spec.eval_max_new_tokens, temperature, seed, settings.top_p, settings.top_k)

    def _sample(self, name: str, mode: str) -> list[Episode]:
        task, generator, sampling = self.task, self.generator(), self._sampling(name, mode)
        samples = 1 if mode == "greedy" or mode in task.baselines else self.spec.eval.samples
        with bar(f"step {self.step}, {name}, {mode}", len(task.sets[name]) * samples) as progress:
            if mode in task.baselines:
                return task.baseline(mode, generator, task.sets[name], sampling, progress.update)
            if mode in CUES:
                sampled = self.folder.episodes(self.step, name, "sampled")
                return continue_after_answer(generator, task.prompt, sampled, CUES[mode], sampling, progress.update)
            if mode == "banned":
                sampling = replace(sampling, banned=choose_markers(self.spec.reflection.markers).pattern)
            return task.rollout(generator, task.sets[name], samples, sampling, progress.update)

    def _log_own_metrics(self, episodes: list[Episode]) -> None:
        with keeping_states(self.spec.user_code):
            for name in self.spec.eval.metrics:
                with blaming(f"The metric {name}(episodes)"):
                    log_metric(name.rpartition(":")[2], registry.find_callable("metric", name)(list(episodes)))

    def _kl(self, episodes: list[Episode]) -> float:
        """KL(policy, starting model) in nats a response, as the mean log-ratio of the policy's own samples."""
        turns = [turn for episode in episodes for turn in episode.turns if turn.ids]
        ours, theirs = (
            sum(logp.sum().item() for logp in model.turn_logprobs(turns, self.spec.eval.temperature))
            for model in (self.policy(), self._starting_model)
        )
        return (ours - theirs) / len(episodes)

    @cached_property
    def _starting_model(self) -> "Policy":
        return build.load_policy(self.spec.model_copy(update={"stages": "none"}), self.policy().hardware)

    def _reward(self, episodes: list[Episode], name: str, mode: str) -> None:
        """A benchmark may lack a column that a reward reads. That costs the set its rewards, and not the run."""
        try:
            if mode in ("greedy", "sampled"):
                step = max(0, self.step - self.spec.sft_steps)
                with keeping_states(self.spec.user_code):
                    assign_rewards(episodes, self.spec, step, prompt=self.task.prompt)
        except PluginError as error:
            say(f"Warning: the {mode} responses on {name} get no rewards. {error}")


def announcement(spec: RunSpec, row: Metrics, name: str, size: int) -> str:
    """One line with the scores that a row of metrics has for a set."""
    modes = ("greedy", "pass@1", "few_shot", "random", "banned", *CUES) if row.get(f"eval/{name}/no_gold") != 1 else ()
    said = [f"{mode.replace('_', '-')} {row[key]:.1%}" for mode in modes if (key := f"eval/{name}/{mode}") in row]
    if spec.reward.custom and f"eval/{name}/reward" in row:
        said.append(f"reward {row[f'eval/{name}/reward']:.3g}")
    problems = phrases(spec)["problems"]
    problems = problems.removesuffix("s") if size == 1 else problems
    return f"Step {row['step']}, {name} ({size:,} {problems}): {', '.join(said)}"
