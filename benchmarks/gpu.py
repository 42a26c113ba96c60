"""Measure a GPU at Qwen2.5's shapes, with random weights and no download. `make gpu` runs this after the tests.

    python benchmarks/gpu.py [PART...] [--out runs/gpu.json]

The figures are printed, and written to the file as each is found. Use a GPU that has no other work.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.metadata import version
from multiprocessing import get_context
from operator import or_
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import step
import torch
from shapes import PUBLISHED, QWEN3_06B, QWEN_05B, QWEN_7B, QWEN_15B, random_weights, save_shape

import zerorl
from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.model.prompt import Prompt
from zerorl.records import Episode, Problem, Turn, Verdict
from zerorl.spec.run import RunSpec
from zerorl.steps import Grpo, load_policy

os.environ["HF_HUB_OFFLINE"] = "1"  # for the processes that this starts
DEVICE = "cuda"
SHAPES = {"0.5B": QWEN_05B, "1.5B": QWEN_15B, "7B": QWEN_7B, "Qwen3-0.6B": QWEN3_06B}
PRESETS = {"qwen2.5-0.5b": "0.5B", "qwen2.5-math-1.5b": "1.5B", "qwen2.5-math-7b": "7B"}
PRESETS |= {"qwen3-0.6b": "Qwen3-0.6B", "qwen-t4": "0.5B"}
STEP = step.QWEN | {"max_new_tokens": 1024, "grpo.prompts_per_step": 32, "grpo.samples_per_prompt": 8, "eval.shots": 0}
RANDOM_STOPS = {"prompt.stop": ["qz"]}  # One token in 340 holds it.
WORKLOADS = {
    ("0.5B", "full"): step.Workload(STEP, 1.0, 16, has_weights=False),
    ("0.5B", "varied"): step.Workload(STEP | RANDOM_STOPS, 0.6, 16, has_weights=False),
    ("1.5B", "full"): step.Workload(STEP, 1.0, 8, has_weights=False),
}
NOTEBOOK = Path(__file__).parent.parent / "notebooks/06_aha_moment.ipynb"
SCRATCH = tempfile.TemporaryDirectory()
Figures = Iterator[tuple[str, Any]]


@cache
def folder_of(size: str) -> str:
    return save_shape(Path(SCRATCH.name, size), SHAPES[size] | PUBLISHED)


def spec_of(preset: str, size: str, settings: dict[str, Any]) -> RunSpec:
    return zerorl.load_spec(preset, settings | {"model": folder_of(size), "device": DEVICE})


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    """Do `work` on an empty GPU, so that the peak memory is its own. A GPU that is too small for it says so."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        with random_weights(DEVICE):
            return work(*arguments)
    except (torch.OutOfMemoryError, zerorl.ZerorlError) as error:
        return {"failed": str(error).splitlines()[0][:200]}


def random_prompts(count: int, length: int, samples: int) -> list[list[int]]:
    prompts = [Random(i).choices(range(1, 1000), k=length) for i in range(count)]
    return [prompt for prompt in prompts for _ in range(samples)]


@cache
def bandwidth() -> float:
    """The best of ten large copies, in bytes read and written a second."""
    source, seconds = torch.randn(2**29, device=DEVICE), []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        source.clone()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 2 * source.nbytes / min(seconds)


def machine() -> Figures:
    yield "GPU", torch.cuda.get_device_name()
    yield "versions", {name: version(name) for name in ("torch", "transformers", "accelerate", "peft", "trl")}
    yield "copy, TB/s", bandwidth() / 1e12
    yield "matrix multiplications, TFLOP/s", step.matmul_rate(RunSpec(model="none", device=DEVICE)) / 1e12


def agreement() -> Figures:
    """How far the log-probabilities of sampled tokens lie from those of the model's own forward pass in float32."""

    @torch.no_grad()
    def gaps(precision: str) -> dict[str, Any]:
        policy = load_policy(spec_of("quickstart", "0.5B", {"precision": precision}))
        never_stops = Prompt("plain", "", "", (), ())
        turns = LocalGenerator(policy).generate(random_prompts(4, 100, 4), Sampling(512, 1.0), never_stops)

        def own(turn: Turn) -> torch.Tensor:
            logits = policy.model(torch.tensor([turn.prompt_ids + turn.ids], device=DEVICE)).logits[0, 99:-1]
            return logits.float().log_softmax(-1)[range(len(turn.ids)), turn.ids].cpu()

        exact = torch.cat([own(turn) for turn in turns])
        with policy.hardware.autocast():
            found = {"the model's own forward pass": torch.cat([own(turn) for turn in turns])}
        found["the sampler"] = torch.tensor([turn.logprobs for turn in turns]).flatten()
        found["the trainer"] = torch.cat(policy.turn_logprobs(turns, 1.0)).cpu()
        sizes = {name: (logp - exact).abs() for name, logp in found.items()}
        summary = {name: {"mean": gap.mean().item(), "largest": gap.max().item()} for name, gap in sizes.items()}
        return summary | {"CUDA graphs": bool(policy.graphs_agree)}

    for precision in ("bfloat16", "float16") if torch.cuda.get_device_capability()[0] >= 8 else ("float16",):
        yield f"0.5B in {precision}", alone(gaps, precision)


def time_steps(side: Callable[..., list[dict[str, float]]], size: str, kind: str, steps: int) -> dict[str, Any]:
    """Medians of the steps after the first, which also compiles kernels and starts the grader."""
    workload = WORKLOADS[size, kind]
    first, *later = side(spec_of("quickstart", size, workload.settings | {"grpo.steps": steps}), workload)
    found: dict[str, Any] = {part: median(s[part] for s in later) for part in ("step", "sampling", "grading", "update")}
    responses = STEP["grpo.prompts_per_step"] * STEP["grpo.samples_per_prompt"]
    found["tokens a response"] = median(s["tokens"] for s in later)
    found["tokens a second"] = median(responses * s["tokens"] / s["sampling"] for s in later)
    if "bytes" in first:
        found["share of the bandwidth"] = median(s["bytes"] / s["sampling"] for s in later) / bandwidth()
    return found | {"each step": [s["step"] for s in (first, *later)], "peak GB": later[-1]["peak"] * 2**30 / 1e9}


def speed() -> Figures:
    """Steps of 256 responses. If `full`, each has 1,024 tokens and no group is skipped for its equal rewards."""
    for size, kind in WORKLOADS:
        yield f"{size}, {kind}, zerorl", (ours := alone(time_steps, step.ours, size, kind, 4))
        yield f"{size}, {kind}, TRL", (theirs := alone(time_steps, step.trl, size, kind, 2))
        if "step" in ours.keys() & theirs.keys():
            yield f"{size}, {kind}, times as fast", theirs["step"] / ours["step"]


def memory() -> Figures:
    """Each preset's peaks, against those of its rehearsal. That of a T4 is in float16.

    Sampling takes the preset's whole batch. Its cache is allocated in full at the start, so the responses are made to
    end early. The update takes two passes of the longest prompts and responses, as the rehearsal's does.
    """

    def peaks(spec: RunSpec) -> dict[str, Any]:
        grpo, longest = spec.grpo, spec.data.max_prompt_tokens
        trainer = Grpo(load_policy(spec), spec)
        episodes, groups = [], 1 + 2 * trainer.learner.budget // (grpo.samples_per_prompt * spec.max_new_tokens)
        for i, prompt in enumerate(random_prompts(groups, longest, grpo.samples_per_prompt)):
            turn = Turn(prompt, Random(i).choices(range(1000), k=spec.max_new_tokens), "", "length", 0.0, i - 0.5)
            episodes.append(Episode(Problem("", "", ""), 0, [turn], Verdict("wrong", None, "")))
        prompts = random_prompts(grpo.prompts_per_step, 100, grpo.samples_per_prompt)
        prompts[-grpo.samples_per_prompt :] = [episodes[0].turns[0].prompt_ids] * grpo.samples_per_prompt
        soon_ends = Prompt("plain", "", "", (), frozenset(range(0, trainer.policy.vocab_size, 4)))

        def peak(work: Callable[[], object]) -> float:
            torch.cuda.reset_peak_memory_stats()
            work()
            return torch.cuda.max_memory_allocated() / 1e9

        trainer.update(episodes[:1])  # Adam's moments now exist.
        return {
            "sampling GB": peak(
                lambda: trainer.generator.generate(prompts, Sampling(spec.max_new_tokens, 1), soon_ends)
            ),
            "update GB": peak(lambda: trainer.update(episodes)),
            "tokens in a pass": trainer.learner.budget,
        }

    specs = [
        spec_of(preset, size, {"precision": "float16"} if preset == "qwen-t4" else {})
        for preset, size in PRESETS.items()
    ]
    card = torch.cuda.get_device_properties(DEVICE)  # By name, a rehearsal takes none of its memory.
    name = f"{round(card.total_memory / 2**30)}gb" if card.major >= 8 else "t4"
    with ProcessPoolExecutor(len(specs), get_context("spawn")) as pool:
        rehearsals, measured = pool.map(partial(rehearsed, gpu=name), specs), [alone(peaks, spec) for spec in specs]
        yield from zip(PRESETS, map(or_, measured, rehearsals), strict=True)


def rehearsed(spec: RunSpec, gpu: str) -> dict[str, Any]:
    phases = zerorl.rehearse(spec, gpu).peaks.phases
    return {"rehearsed GB": {phase: phases[phase] / 1e9 for phase in ("sampling", "update")}}


def notebook() -> Figures:
    """Notebook 06 through papermill, with one seed. It pretrains the testbed's three base models, and trains each."""
    start, executed = time.perf_counter(), Path("runs/06_aha_moment.ipynb")
    executed.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "papermill",
            NOTEBOOK,
            executed,
            "-y",
            "seeds: [0]",
            "-p",
            "out",
            f"{out}/study",
        ]
        subprocess.run(command, check=True)
    yield str(executed), {"seconds": time.perf_counter() - start}


PARTS = {part.__name__: part for part in (machine, agreement, speed, memory, notebook)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS), default=list(PARTS))
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.json"))
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"choose parts from {', '.join(PARTS)}, not {unknown.pop()}")
    if not torch.cuda.is_available():
        parser.error("torch sees no CUDA GPU")
    given.out.parent.mkdir(parents=True, exist_ok=True)
    figures: dict[str, dict[str, Any]] = {}
    for part in given.parts:
        for name, value in PARTS[part]():
            rounded = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))
            figures.setdefault(part, {})[name] = rounded
            given.out.write_text(json.dumps(figures, indent=2) + "\n")
            print(f"{part}, {name}: {rounded}", flush=True)


if __name__ == "__main__":
    main()
