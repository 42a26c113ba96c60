"""Time GRPO steps beside TRL's GRPOTrainer, from the same weights, prompts and settings.

    python benchmarks/step.py [WORKLOAD...] [--steps 3] [--trl PRECISION:MICRO_BATCH ...]

zerorl runs with its defaults. TRL takes one step in each precision and then with other micro-batches, and is timed with
the fastest; `--trl` names the ones to try. Each side runs in a process of its own, and TRL's does not import zerorl.
The long workloads take MATH from $ZERORL_DATA or the hub. Run it on an idle machine.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from meter import Meter
from shapes import QWEN_05B, save_random_model

import zerorl
from zerorl.experiment.preparation import prepare_task
from zerorl.inference.generator import Sampling
from zerorl.inference.rollout import graded
from zerorl.model import decoder
from zerorl.model.hardware import cache_values, choose_hardware, cpu_multiplies_bfloat16
from zerorl.model.policy import Policy
from zerorl.records import Episode, Problem, Turn
from zerorl.spec.run import RunSpec
from zerorl.steps import Grpo, load_policy
from zerorl.train.advantages import assign_advantages


class Workload(NamedTuple):
    settings: dict[str, Any]
    mixed: float | None
    """The share of groups to which a synthetic reward gives mixed rewards. None pays for right answers."""
    micro_batch: int
    """The one from which TRL's search begins."""
    has_weights: bool = True
    """Whether the model's folder holds them. If not, each side makes random ones."""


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
    """Hooks on the model's modules cannot count, since a hook turns the fused decoder off."""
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
def counting_module_flops(meter: Meter) -> Iterator[None]:
    """A backward pass adds one product for the input's gradient, and one for that of a trained weight."""
    linear = torch.nn.functional.linear

    def counted(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        output = linear(x, weight, bias)
        meter.now["flops"] += 2 * (1 + output.requires_grad * (1 + weight.requires_grad)) * x.numel() * len(weight)
        return output

    with patch.object(torch.nn.functional, "linear", counted):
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

    meter = Meter(policy.hardware.device.type)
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
        with counting_module_flops(meter):
            trainer.update(episodes, step)
        meter.end_step()
    return meter.steps


def trl(
    spec: RunSpec, workload: Workload, precision: str = "bfloat16", micro_batch: int = 0, **options: Any
) -> list[dict[str, float]]:
    """`options` go to its `GRPOConfig`."""
    task, grpo = prepare_task(spec, None), spec.grpo
    problems = [problem for step in range(1, grpo.steps + 1) for problem in task.batch(spec, step)]
    job = {
        "model": spec.model,
        "has_weights": workload.has_weights,
        "options": options,
        "device": choose_hardware(spec.device).device.type,
        "precision": precision,
        "micro_batch": micro_batch or workload.micro_batch,
        "rows": [{"prompt": task.prompt.render(problem.question), "answer": problem.answer} for problem in problems],
        "stop_ids": task.prompt.stop_ids(task.tokenizer),
        "mixed": workload.mixed,
        "max_new_tokens": spec.max_new_tokens,
        "freeze_embeddings": spec.freeze_embeddings,
        "grpo": grpo.model_dump(),
    }
    script = [sys.executable, str(Path(__file__).with_name("trl_step.py"))]
    done = subprocess.run(script, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def tuned_trl(spec: RunSpec, workload: Workload, named: list[tuple[str, int]]) -> list[dict[str, float]]:
    one_step, seconds = zerorl.load_spec(spec, {"grpo.steps": 1}), dict[tuple[str, int], float]()

    def fastest(choices: list[tuple[str, int]]) -> tuple[str, int]:
        for choice in choices:
            seconds[choice] = trl(one_step, workload, *choice)[0]["step"]
            print(f"  TRL, {choice[0]}, micro-batches of {choice[1]}: {seconds[choice]:.1f} s", flush=True)
        return min(seconds, key=seconds.__getitem__)

    if named:
        return trl(spec, workload, *(fastest(named) if len(named) > 1 else named[0]))
    precisions = ["float32", "autocast", "bfloat16"] if cpu_multiplies_bfloat16() else ["float32"]
    precision, size = fastest([(name, workload.micro_batch) for name in precisions])
    responses = spec.grpo.prompts_per_step * spec.grpo.samples_per_prompt
    return trl(spec, workload, *fastest([(precision, n) for n in (size // 2, size * 2) if responses % n == 0]))


def describe_cpu() -> str:
    """Its name, and the best of ten copies of 256 MB, counting both the reading and the writing."""
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.processor())
    source, target, seconds = torch.ones(2**26), torch.ones(2**26), []
    for _ in range(10):
        start = time.perf_counter()
        target.copy_(source)
        seconds.append(time.perf_counter() - start)
    kind = "with" if cpu_multiplies_bfloat16() else "without"
    return (
        f"{name}, {kind} bfloat16, {torch.get_num_threads()} threads, {2 * source.nbytes / min(seconds) / 1e9:.0f} GB/s"
    )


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


def report(sides: dict[str, list[dict[str, float]]], rate: float) -> None:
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
    parser.add_argument("--trl", nargs="*", default=[], help="float32, autocast or bfloat16, as in autocast:16")
    given = parser.parse_args()
    if unknown := set(given.workloads) - WORKLOADS.keys():
        parser.error(f"choose workloads from {', '.join(WORKLOADS)}, not {unknown.pop()}")
    common = {"grpo.steps": given.steps, "device": "cpu", "eval.shots": 0}
    named = [(choice.partition(":")[0], int(choice.partition(":")[2])) for choice in given.trl]
    print(describe_cpu())
    peers: dict[str, list[dict[str, float]]] = {}  # TRL skips no group, so its work is the same whatever the rewards
    for name in given.workloads:
        print(name, flush=True)
        pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
        with pool, tempfile.TemporaryDirectory() as scratch:
            spec = zerorl.load_spec("quickstart", WORKLOADS[name].settings | common)
            if name.startswith("qwen"):
                model = pool.submit(save_random_model, Path(scratch, "model"), QWEN_05B).result()
                spec = zerorl.load_spec(spec, {"model": model})
            mine, peer = pool.submit(ours, spec, WORKLOADS[name]).result(), name.removesuffix("-mixed")
            peers[peer] = peers.get(peer) or pool.submit(tuned_trl, spec, WORKLOADS[name], named).result()
            report({"zerorl": mine, "TRL": peers[peer]}, pool.submit(matmul_rate, spec).result())


if __name__ == "__main__":
    main()
