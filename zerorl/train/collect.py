"""How a GRPO step gets its episodes, as `grpo.collect`: a function of `draw` and `rollout`.

`draw(count=None)` gives problems from the sampler. `rollout(problems, samples=None)` gives scored episodes, all of
which are logged. The function returns those to learn from.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from zerorl.errors import PluginError
from zerorl.inference.generator import Generator, Sampling
from zerorl.inference.task import Task
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.problems.samplers import Sampler, draw_from, set_step
from zerorl.records import Episode, Problem, groups
from zerorl.rewards.scoring import Part, assign_rewards
from zerorl.seeds import step_seed
from zerorl.spec.section import MAX_EPISODES
from zerorl.spec.training import StepSettings

Draw = Callable[..., list[Problem]]
Rollout = Callable[..., list[Episode]]


def one_rollout(draw: Draw, rollout: Rollout) -> list[Episode]:
    return rollout(draw())


def dynamic_sampling(draw: Draw, rollout: Rollout, refills: int) -> list[Episode]:
    """DAPO (Yu et al., 2025): sample up to `refills` more times, to replace all-right and all-wrong groups."""
    mixed: list[list[Episode]] = []
    for _ in range(refills + 1):
        problems = draw()
        mixed += filter(_is_mixed, groups(rollout(problems)))
        if len(mixed) >= len(problems):
            break
    return [episode for group in mixed[: len(problems)] for episode in group]


def _is_mixed(group: list[Episode]) -> bool:
    """As in DAPO, this goes by correctness where that is rewarded: a length penalty alone does not keep a group."""
    return len({episode.rewards.get("correct", episode.reward) for episode in group} - {None}) > 1


class Collection:
    """The sampling of one step. It supplies `draw` and `rollout`, and keeps every episode in `sampled`."""

    def __init__(
        self,
        spec: StepSettings,
        task: Task,
        sampler: Sampler,
        generator: Generator,
        step: int,
        rewards: Mapping[str, Part] | None,
    ) -> None:
        self.spec, self.task, self.sampler, self.generator = spec, task, sampler, generator
        self.step, self.rewards = step, rewards
        self.sampled: list[Episode] = []
        self.rollouts = 0
        self.groups: dict[int, tuple[int, Problem]] = {}
        """By the `id` of a problem, its group. The problem is held too, so that its `id` is not used again."""

    def run(self) -> list[Episode]:
        """The episodes to learn from."""
        grpo = self.spec.grpo
        set_step(self.sampler, self.step, grpo.sampler)
        if grpo.collect:
            chosen = self._by_plugin(grpo.collect)
        else:
            collect = partial(dynamic_sampling, refills=grpo.refills) if grpo.refills else one_rollout
            chosen = collect(self.draw, self.rollout)
        with blaming(f"The sampler {grpo.sampler}'s observe(episodes)"):
            self.sampler.observe(list(self.sampled))
        return chosen

    def draw(self, count: int | None = None) -> list[Problem]:
        """Each is a copy, so that a problem which is drawn twice has two groups."""
        count = self.spec.grpo.prompts_per_step if count is None else count
        return list(map(copy.copy, draw_from(self.sampler, count, self.spec.grpo.sampler)))

    def rollout(self, problems: Iterable[Problem], samples: int | None = None) -> list[Episode]:
        """The episodes of a problem that has already been rolled out in this step join its group."""
        spec, grpo, problems = self.spec, self.spec.grpo, list(problems)
        samples = grpo.samples_per_prompt if samples is None else samples
        if not problems or samples < 1:
            return []
        if len(self.sampled) + len(problems) * samples > MAX_EPISODES and grpo.collect:
            raise PluginError(f"The collector {grpo.collect} asks for over {MAX_EPISODES:,} episodes in one step.")
        seed = step_seed(spec.seed, self.step) + self.rollouts
        sampling = Sampling(spec.max_new_tokens, grpo.temperature, seed, grpo.top_p, grpo.top_k)
        episodes = self.task.rollout(self.generator, problems, samples, sampling)
        for episode in episodes:
            problem = problems[episode.group]
            episode.group, _ = self.groups.setdefault(id(problem), (len(self.groups), problem))
        assign_rewards(episodes, spec, self.step, parts=self.rewards, prompt=self.task.prompt, refill=self.rollouts)
        self.rollouts += 1
        self.sampled += episodes
        return list(episodes)

    def _by_plugin(self, name: str) -> list[Episode]:
        with blaming(f"The collector {name}(draw, rollout)"):
            chosen: Any = registry.find_callable("collector", name)(self.draw, self.rollout)
        if not isinstance(chosen, Sequence) or not all(isinstance(episode, Episode) for episode in chosen):
            raise PluginError(f"The collector {name} returned {chosen!r:.60}. It must return a list of episodes.")
        if not self.sampled:
            raise PluginError(f"The collector {name} sampled nothing. It must call rollout(problems) in every step.")
        return self._with_own_groups(chosen)

    def _with_own_groups(self, chosen: Sequence[Episode]) -> list[Episode]:
        """Episodes from earlier steps have group numbers that this step has used. Copies of them get new ones."""
        of_this_step = {id(episode.problem) for episode in self.sampled}
        replayed: dict[tuple[int, Problem], int] = {}
        episodes = []
        for episode in chosen:
            if id(episode.problem) not in of_this_step:
                group = replayed.setdefault((episode.group, episode.problem), len(self.groups) + len(replayed))
                episode = replace(episode, group=group, turns=list(map(copy.copy, episode.turns)))
            episodes.append(episode)
        return episodes
