"""Score a model on a run's evaluation sets, in each mode that the step calls for."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from shutil import copytree
from typing import TYPE_CHECKING

from zerorl import __version__
from zerorl.analysis.metrics import accuracy, describe, search_metrics
from zerorl.files import replacing
from zerorl.markers import choose_markers
from zerorl.progress import bar, say
from zerorl.records import Episode
from zerorl.seeds import derive
from zerorl.shared import turn_at
from zerorl.spec import RunSpec
from zerorl.store import Metrics, RunFolder, read_episodes, write_episodes
from zerorl.task import Task

if TYPE_CHECKING:
    from zerorl.policy.model import Policy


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
            scores = []
            for mode in modes:
                episodes = self._episodes(name, mode)
                self.folder.write_episodes(self.step, name, mode, episodes)
                metric = "pass@1" if mode == "sampled" else mode
                row[f"eval/{name}/{metric}"] = accuracy(episodes)
                scores.append(f"{metric.replace('_', '-')} {accuracy(episodes):.1%}")
                if mode == "greedy":
                    row |= describe(episodes, f"eval/{name}") | self.task.behaviour(episodes, self.spec, f"eval/{name}")
            noun = "games" if self.spec.agent.env else "problems"
            say(f"Step {self.step}, {name} ({len(self.task.sets[name]):,} {noun}): {', '.join(scores)}")
        if self.spec.search.strategies and self.step in (0, self.spec.last_step):
            row |= self._search()
        return row | {"time/eval": time.perf_counter() - start}

    def _plan(self) -> Iterator[tuple[str, list[str]]]:
        """The lead set is followed throughout. The rest is done before training and at the end of each stage."""
        spec = self.spec
        complete = self.step in (0, spec.sft_steps, spec.last_step)
        for i, name in enumerate(list(self.task.sets)[: None if complete else 1]):
            modes = ["greedy"]
            modes += ["sampled"] if complete and spec.eval.samples else []
            modes += self.task.baselines if self.step == 0 else []
            if i == 0 and self.step == spec.last_step and spec.reflection.probes:
                modes += ["banned", "forced", "continued"]
            yield name, modes

    def _episodes(self, name: str, mode: str) -> list[Episode]:
        if self.weights is None or self.folder.shared is None:
            return self._sample(name, mode)
        spec = self.spec
        prompt = self.task.few_shot if mode == "few_shot" else self.task.prompt
        decoding = None if mode in ("greedy", "few_shot") else (mode, name, spec.seed, spec.eval.samples)
        key = self._key(
            prompt,
            self.task.sets[name].kept,
            decoding and (decoding, spec.eval.temperature, mode == "banned" and spec.reflection.markers),
        )
        with turn_at(self.folder.shared / f"eval-{key:016x}.jsonl") as file:
            if not file.exists():
                write_episodes(file, self._sample(name, mode))
            return read_episodes(file)

    def _search(self) -> Metrics:
        from zerorl.search_stage import SearchStage

        spec, task, own = self.spec, self.task, self.folder.search(self.step)
        if self.weights is None or self.folder.shared is None:
            SearchStage(spec, task, self.policy, own).evaluate()
        else:
            lead = next(iter(task.sets.values()))
            settings = (spec.search, spec.verifier, spec.seed, spec.eval.temperature, task.train.kept, lead.kept)
            with turn_at(self.folder.shared / f"search-{self._key(task.prompt, settings):016x}") as shared:
                SearchStage(spec, task, self.policy, shared).evaluate()
                with replacing(own) as copy:
                    copytree(shared, copy)
        return search_metrics(self.folder.searches(self.step), spec)

    def _key(self, prompt: object, *more: object) -> int:
        spec = self.spec
        model = (__version__, self.weights, spec.device, bool(spec.lora.rank), prompt, spec.max_new_tokens)
        return derive(model, spec.agent.game, *more)

    def _sample(self, name: str, mode: str) -> list[Episode]:
        from zerorl.probes import CUES, go_on

        spec, problems, greedy = self.spec, self.task.sets[name], mode in ("greedy", "few_shot")
        samples = 1 if greedy or mode in self.task.baselines else spec.eval.samples
        if mode in CUES:
            sampled = self.folder.episodes(self.step, name, "sampled")
            draw = partial(go_on, self.policy(), self.task.prompt, sampled, CUES[mode])
        else:
            ban = {"banned": choose_markers(spec.reflection.markers).pattern} if mode == "banned" else {}
            draw = partial(self.task.rollout, self.policy, problems, mode, samples=samples, **ban)
        # A ban uses the same random numbers as free sampling, so a response differs only from where it would break it.
        seed = derive("go on" if mode in CUES else "eval", spec.seed, name)
        with bar(f"step {self.step}, {name}, {mode}", len(problems) * samples) as shown:
            temperature = 0.0 if greedy else spec.eval.temperature
            return draw(max_new_tokens=spec.max_new_tokens, temperature=temperature, seed=seed, progress=shown.update)
