"""Time GRPO steps beside TRL's GRPOTrainer, from the same weights, prompts, rewards and settings.

    python benchmarks/step.py [WORKLOAD...] [--steps 3]

The long workloads take MATH from $ZERORL_DATA or the hub. TRL is tuned: the same precision as ours, no gradient
checkpointing, generation that ends at the stop rules, and each workload's micro-batch. Each side runs in a process of
its own, so that its peak memory is its own. Run it on an idle machine.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import zerorl  # This sets how OpenMP waits, so it comes before torch.

# isort: split
import torch
from shapes import QWEN_05B, save_random_model

from zerorl.experiment.preparation import prepare_task
from zerorl.inference.generator import Sampling
from zerorl.inference.rollout import graded
from zerorl.model import decoder
from zerorl.model.hardware import cache_values, choose_hardware
from zerorl.model.policy import Policy
from zerorl.model.rounding import RoundingLinear
from zerorl.records import Episode, Problem, Turn
from zerorl.spec.run import RunSpec
from zerorl.steps import Grpo, load_policy
from zerorl.train.advantages import assign_advantages


class Workload(NamedTuple):
    settings: dict[str, Any]
    mixed: float | None
    """The share of groups to which a synthetic reward gives mixed rewards. None pays for right answers."""
    micro_batch: int
    """TRL's."""
    trl_settings: dict[str, Any] | None = None


LONG = {
    "data.source": "math",
    "data.levels": None,
    "data.max_prompt_tokens": 256,
    "prompt.stop": [],
    "max_new_tokens": 256,
}
LONG |= {"grpo.prompts_per_step": 5, "grpo.temperature": 1.0, "freeze_embeddings": False}
QWEN = LONG | {"data.source": "stories", "max_new_tokens": 64, "grpo.samples_per_prompt": 4}
WORKLOADS = {
    "short": Workload({"grpo.prompts_per_step": 8}, None, 16),
    "long": Workload(LONG, 0.4, 4),
    "long-mixed": Workload(LONG, 1.0, 4),
    "qwen": Workload(QWEN, 0.4, 10),
}


class Meter:
    """Seconds and counts, for each step."""

    def __init__(self, policy: Policy) -> None:
        self.on_gpu = policy.hardware.device.type == "cuda"
        self.steps: list[dict[str, float]] = []
        self.now: Any = Counter()
        self.start = self.clock()

    def clock(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        start = self.clock()
        yield
        self.now[part] += self.clock() - start

    def end_step(self) -> None:
        seconds = self.clock() - self.start
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = torch.cuda.max_memory_allocated() if self.on_gpu else resident
        update = seconds - self.now["sampling"] - self.now["grading"]
        self.steps.append({**self.now, "step": seconds, "update": update, "peak": peak / 2**30})
        self.now, self.start = Counter(), self.clock()


def scored(problems: list[Problem], turns: list[Turn], prompt: Any, mixed: float | None, meter: Meter) -> list[Episode]:
    size = len(turns) // len(problems)
    with meter.timing("grading"):
        episodes = [graded(problems[i // size], i // size, turn, prompt) for i, turn in enumerate(turns)]
    for i, e in enumerate(episodes):
        e.reward = float(e.verdict.correct if mixed is None else e.group < mixed * len(problems) and i % 2)
    meter.now["tokens"] = sum(e.tokens for e in episodes) / len(episodes)
    return episodes


@contextmanager
def counting_decoder_flops(meter: Meter) -> Iterator[None]:
    """Hooks on the model's modules cannot count these, since a hook turns the fused decoder off."""
    make_product = decoder._product

    def make_counted(weight: torch.Tensor, *rest: Any) -> Any:
        product, outputs = make_product(weight, *rest), len(weight)

        def counted(x: torch.Tensor) -> torch.Tensor:
            meter.now["flops"] += 2 * x.numel() * outputs
            return product(x)

        return counted

    with patch.object(decoder, "_product", make_counted):
        yield


@contextmanager
def counting_module_flops(policy: Policy, meter: Meter) -> Iterator[None]:
    """A backward pass adds one product for the input's gradient, and one for that of a trained weight."""

    def count(layer: Any, _: Any, output: torch.Tensor) -> None:
        products = 1 + output.requires_grad * (1 + layer.weight.requires_grad)
        meter.now["flops"] += 2 * products * output.numel() * layer.in_features

    with ExitStack() as hooks:
        for layer in policy.model.modules():
            if isinstance(layer, torch.nn.Linear):
                hooks.enter_context(layer.register_forward_hook(count))
        yield


def least_bytes_read(policy: Policy, turns: list[Turn]) -> int:
    """To sample `turns` as one batch, a step reads the weights and the cache of each live response and prompt."""
    config, longest = policy.model.config, {}
    for turn in turns:
        longest[prompt] = max(longest.get(prompt := tuple(turn.prompt_ids), 0), len(turn.ids))
    cached = sum(len(prompt) * steps for prompt, steps in longest.items())
    cached += sum(len(turn.ids) * (len(turn.ids) - 1) // 2 for turn in turns)
    weights = sum(layer.weight.numel() for layer in policy.model.modules() if isinstance(layer, torch.nn.Linear))
    return policy.hardware.dtype.itemsize * (weights * max(longest.values()) + cached * cache_values(config))


def ours(spec: RunSpec, workload: Workload) -> list[dict[str, float]]:
    policy, grpo = load_policy(spec), spec.grpo
    task, trainer = prepare_task(spec, lambda: policy), Grpo(policy, spec)

    meter = Meter(policy)
    for step in range(1, grpo.steps + 1):
        problems = task.batch(spec, step)
        with meter.timing("sampling"):
            encoded = task.prompt.encode(policy.tokenizer, [problem.question for problem in problems])
            prompts = [ids for ids in encoded for _ in range(grpo.samples_per_prompt)]
            sampling = Sampling(spec.max_new_tokens, grpo.temperature, step)
            with counting_decoder_flops(meter):
                turns = trainer.generator.generate(prompts, sampling, task.prompt)
        meter.now["bytes"] = least_bytes_read(policy, turns)
        episodes = scored(problems, turns, task.prompt, workload.mixed, meter)
        assign_advantages(episodes, grpo)
        with counting_module_flops(policy, meter):
            trainer.update(episodes, step)
        meter.end_step()
    return meter.steps


def trl(spec: RunSpec, workload: Workload) -> list[dict[str, float]]:
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOTrainer

    from zerorl.methods.trl_engine.engine import trl_config
    from zerorl.train.trl_trainer import CHECKPOINTING

    policy, grpo = load_policy(spec), spec.grpo
    task, meter = prepare_task(spec, lambda: policy), Meter(policy)
    policy.model.set_attn_implementation("sdpa")
    for layer in policy.model.modules():
        if type(layer) is RoundingLinear:  # Our rounding would cost TRL time.
            layer.__class__ = torch.nn.Linear

    class Trainer(GRPOTrainer):
        def _generate(self, prompts: list[str]) -> Any:
            with meter.timing("sampling"):
                return super()._generate(prompts)

    class Steps(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            meter.start = meter.clock()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            meter.end_step()

    def reward(completions: list[str], completion_ids: list[list[int]], **_: Any) -> list[Any]:
        pairs = zip(completion_ids, completions, strict=True)
        turns = [Turn([], ids, task.prompt.cut(text), "length", 0.0) for ids, text in pairs]
        problems = task.batch(spec, len(meter.steps) + 1)
        return [episode.reward for episode in scored(problems, turns, task.prompt, workload.mixed, meter)]

    rows = [
        {"prompt": task.prompt.render(p.question)} for step in range(grpo.steps) for p in task.batch(spec, step + 1)
    ]
    sized = zerorl.load_spec(spec, {"batch_tokens": workload.micro_batch * spec.max_new_tokens})
    with tempfile.TemporaryDirectory() as scratch:
        config = trl_config(sized, policy, task.prompt, 0, grpo.steps, scratch)
        changes = {"learning_rate": grpo.learning_rate, CHECKPOINTING: False} | (workload.trl_settings or {})
        for name, value in changes.items():
            setattr(config, name, value)
        trainer = Trainer(
            policy.model, reward, config, Dataset.from_list(rows), None, policy.tokenizer, callbacks=[Steps()]
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return meter.steps


def matmul_rate(spec: RunSpec) -> float:
    """The best of ten large matrix multiplications, in operations a second."""
    hardware = choose_hardware(spec.device, spec.precision)
    size, seconds = 2048 if hardware.device.type == "cpu" else 8192, []
    matrix = torch.randn(size, size, device=hardware.device, dtype=hardware.dtype)
    for _ in range(10):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def report(name: str, sides: dict[str, list[dict[str, float]]], rate: float) -> None:
    print(name)
    for side, steps in sides.items():
        parts = ", ".join(f"{part} {median(s[part] for s in steps):.2f}" for part in ("sampling", "grading", "update"))
        each = ", ".join(f"{step['step']:.1f}" for step in steps)
        print(
            f"  {side:<7} {median(s['step'] for s in steps):.1f} s a step ({each}); {parts}; "
            f"{median(s['tokens'] for s in steps):.1f} tokens a response; peak {steps[-1]['peak']:.1f} GB"
        )
    mine, theirs = sides.values()
    speed = median(s["step"] for s in theirs) / median(s["step"] for s in mine)
    share = sum(s["flops"] for s in mine) / sum(s["step"] for s in mine) / rate
    print(
        f"  {speed:.1f} times as fast in {mine[-1]['peak'] / theirs[-1]['peak']:.0%} of the memory, "
        f"at {share:.0%} of this machine's {rate / 1e9:,.0f} GFLOP/s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.workloads) - WORKLOADS.keys():
        parser.error(f"choose workloads from {', '.join(WORKLOADS)}, not {unknown.pop()}")
    common = {"grpo.steps": given.steps, "device": "cpu", "eval.shots": 0}
    common |= {"precision": "float32"}  # TRL's micro-batches were tuned for it.
    peers: dict[str, list[dict[str, float]]] = {}  # TRL skips no group, so its work is the same whatever the rewards
    for name in given.workloads:
        pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
        with pool, tempfile.TemporaryDirectory() as scratch:
            spec = zerorl.load_spec("quickstart", WORKLOADS[name].settings | common)
            if name.startswith("qwen"):
                model = pool.submit(save_random_model, Path(scratch, "model"), QWEN_05B).result()
                spec = zerorl.load_spec(spec, {"model": model})
            mine, peer = pool.submit(ours, spec, WORKLOADS[name]).result(), name.removesuffix("-mixed")
            peers[peer] = peers.get(peer) or pool.submit(trl, spec, WORKLOADS[name]).result()
            report(name, {"zerorl": mine, "TRL": peers[peer]}, pool.submit(matmul_rate, spec).result())


if __name__ == "__main__":
    main()
