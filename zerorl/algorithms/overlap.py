"""Sample the next rollout on a vLLM server while the trainer learns from this one.

Each rollout but the first then comes from weights that are one step old. The importance weights correct for that
together with the server's other differences.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from zerorl.algorithms.grpo import Grpo
from zerorl.generate.task import Task
from zerorl.records import Episode
from zerorl.rewards.scoring import Part


def overlapped_steps(
    trainer: Grpo, task: Task, steps: range, rewards: Mapping[str, Part], on_rollout: Callable[[list[Episode]], None]
) -> Iterator[dict[str, float]]:
    """The metrics of each step, as `Grpo.step` gives them."""
    generator: Any = trainer.generator
    sampled, chosen = trainer.collect(task, steps[0], rewards)
    with ThreadPoolExecutor(1) as thread:
        for step in steps:
            on_rollout(sampled)
            ahead = None
            if step + 1 in steps:
                generator.send_weights()  # They must be read before the update changes them.
                ahead = thread.submit(trainer.collect, task, step + 1, rewards)
            metrics = trainer.update(chosen, step)
            if ahead:
                sampled, chosen = ahead.result()
            generator.sync(trainer.policy)
            yield metrics
