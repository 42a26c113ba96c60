"""Sample the next rollout on a vLLM server while the trainer learns from this one.

Each rollout but the first then comes from weights that are one step old. The importance weights correct for that
together with the server's other differences.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from zerorl.extend import registry
from zerorl.extend.training import GrpoStage


def take_steps(stage: GrpoStage, steps: range) -> None:
    if not stage.spec.vllm.overlap:
        return registry.find("engine", stage.spec.engine)(stage, steps)
    trainer, task, rewards = stage.trainer, stage.experiment.task, stage.rewards
    generator: Any = trainer.generator
    sampled, chosen = trainer.collect(task, steps[0], rewards)
    with ThreadPoolExecutor(1) as thread:
        for step in steps:
            stage.after_rollout(sampled)
            ahead = None
            if step + 1 in steps:
                generator.send_weights()  # They must be read before the update changes them.
                ahead = thread.submit(trainer.collect, task, step + 1, rewards)
            metrics = trainer.update(chosen, step, stage.spent)
            if ahead:
                sampled, chosen = ahead.result()
            generator.sync(trainer.policy)
            stage.after_update(metrics)
