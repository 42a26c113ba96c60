"""Time a GRPO step beside TRL's GRPOTrainer, from the same weights, prompts, reward and settings.

    python benchmarks/step.py [--steps 3]

TRL is tuned for a CPU: float32, no gradient checkpointing, generation that stops at a newline, micro-batches of 16.
Each side runs in a process of its own, so that its peak memory is its own. Run it on an idle machine.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from statistics import fmean, median
from typing import Any, NamedTuple

import zerorl
from zerorl.experiment import Experiment
from zerorl.spec import RunSpec


class Timing(NamedTuple):
    seconds: list[float]
    tokens: float
    """Mean response length."""
    gigabytes: float


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def ours(spec: RunSpec) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        steps = zerorl.run(spec, scratch).metrics.query("step > 0")
    return Timing(list(steps["time/step"]), steps["train/length"].mean(), peak_memory())


def trl(spec: RunSpec) -> Timing:
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    grpo, stamps, lengths = spec.grpo, [], []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            stamps.append(time.perf_counter())

        on_train_begin = on_step_end

    def reward(completions: list[str], completion_ids: list[list[int]], answer: list[str], **_: Any) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [float(zerorl.grade(task.prompt.cut(c), a).correct) for c, a in zip(completions, answer, strict=True)]

    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(spec, scratch)
        task, model, tokenizer = experiment.task, experiment.policy.model, experiment.policy.tokenizer
        tokenizer.pad_token = tokenizer.eos_token
        # TRL cannot take stop strings on a CPU. Every token that holds a newline is made an end token instead.
        newlines = [i for i in range(len(tokenizer)) if "\n" in tokenizer.decode([i])]
        model.generation_config.eos_token_id = [*task.prompt.end_ids, *newlines]
        problems = [problem for step in range(1, grpo.steps + 1) for problem in task.batch(spec, step)]
        config = GRPOConfig(
            output_dir=scratch,
            max_steps=grpo.steps,
            per_device_train_batch_size=16,
            gradient_accumulation_steps=grpo.prompts_per_step * grpo.samples_per_prompt // 16,
            num_generations=grpo.samples_per_prompt,
            max_completion_length=spec.max_new_tokens,
            temperature=grpo.temperature,
            learning_rate=grpo.learning_rate,
            shuffle_dataset=False,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
        )
        rows = Dataset.from_list([{"prompt": task.prompt.render(p.question), "answer": p.answer} for p in problems])
        GRPOTrainer(model, reward, config, rows, processing_class=tokenizer, callbacks=[Clock()]).train()
    return Timing([b - a for a, b in pairwise(stamps)], fmean(lengths), peak_memory())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3)
    settings = {"grpo.steps": parser.parse_args().steps, "grpo.prompts_per_step": 8, "device": "cpu"}
    spec = zerorl.load_spec("quickstart", settings | {"eval.limit": 1, "eval.shots": 0, "eval.samples": 0})
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        timings = {"zerorl": pool.submit(ours, spec).result(), "TRL": pool.submit(trl, spec).result()}
    for name, timing in timings.items():
        each = ", ".join(f"{seconds:.1f}" for seconds in timing.seconds)
        print(
            f"{name:<7} median {median(timing.seconds):.1f} s a step ({each}), "
            f"{timing.tokens:.1f} tokens a response, peak {timing.gigabytes:.1f} GB"
        )
    print(f"zerorl is {median(timings['TRL'].seconds) / median(timings['zerorl'].seconds):.1f} times faster")


if __name__ == "__main__":
    main()
