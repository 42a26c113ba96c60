"""The episodes from which a scaffold fills its memory. They are cached, so a run that resumes has the same memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from random import Random
from typing import TYPE_CHECKING, Any

from zerorl.extend import Episode, Problem, RunSpec, ZerorlError, derive
from zerorl.extend.running import Sampling, build, episodes_key, problems_digest, read_episodes, write_episodes
from zerorl.extend.system import cache_folder, exclusive

if TYPE_CHECKING:
    from zerorl.methods.agents.task import MultiTurnTask


def practise(task: "MultiTurnTask", spec: RunSpec, policy: Callable[[], Any]) -> None:
    """`spec` is that of the model that plays. Practice follows `data.seed`, so a study's seeds share one memory."""
    assert task.scaffold
    sampling = Sampling(spec.max_new_tokens, spec.agent.practice_temperature, spec.data.seed)
    folder = cache_folder() / "practice" / episodes_key(spec, task.prompt, sampling)
    generator = cache(lambda: build.generator(spec, policy, folder))

    def cached(
        play: Callable[[Sequence[Problem]], list[Episode]], who: str, problems: Sequence[Problem]
    ) -> list[Episode]:
        if not problems:
            raise ZerorlError(f"{spec.agent.env} has no training tasks from which {spec.agent.scaffold} could learn.")
        with exclusive(folder / f"{who}-{problems_digest(problems, with_columns=True)[:16]}.jsonl") as file:
            if not file.exists():
                write_episodes(file, play(problems))
            return read_episodes(file)

    def by_model(problems: Sequence[Problem]) -> list[Episode]:
        return task.attempts(generator(), problems, 1, replace(sampling, seed=derive(problems)), "practice")

    by_expert = partial(cached, replace(task, scaffold=None).expert_episodes, "expert") if task.has_expert else None
    problems = Random(spec.data.seed).sample(task.train.kept, len(task.train))
    task.scaffold.practise(problems, partial(cached, by_model, "model"), by_expert)
