"""The rehearsal against real runs on this CPU, and its table of the Qwen presets.

python benchmarks/rehearsal.py accuracy [SHAPE...]
python benchmarks/rehearsal.py presets [PRESET...]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from shapes import PUBLISHED, QWEN3_06B, QWEN3_17B, QWEN_05B, SHAPES, SMOLLM2_135M, save_random_model, save_shape

import zerorl
from zerorl.spec.loading import dump_spec, presets

RUNS = {
    "SmolLM2-135M": (SMOLLM2_135M, {"grpo.prompts_per_step": 2, "max_new_tokens": 48}),
    "Qwen2.5-0.5B": (QWEN_05B, {"grpo.prompts_per_step": 1, "max_new_tokens": 16}),
    "Qwen3-1.7B, 2 layers": (QWEN3_17B | {"num_hidden_layers": 2}, {"grpo.prompts_per_step": 1, "max_new_tokens": 32}),
    "Qwen3-0.6B, 8 layers": (QWEN3_06B | {"num_hidden_layers": 8}, {"grpo.prompts_per_step": 1, "max_new_tokens": 40}),
}
# A random reward leaves no group out of the update, and random weights write to the length limit.
SETTINGS = {"device": "cpu", "grpo.steps": 2, "grpo.minibatches": 1, "freeze_embeddings": False, "reward.random": 0.5}
SETTINGS |= {"reward.check": False, "eval.limit": 4, "eval.samples": 0, "eval.shots": 0}
RUN = "import sys, zerorl; zerorl.run(*sys.argv[1:]); print(open('/proc/self/status').read())"


def accuracy(scratch: Path, names: list[str]) -> None:
    """The measure is the peak resident memory of a process that evaluates, takes two steps, checkpoints and saves."""
    print("| Shape | LoRA rank | Rehearsed, GB | Measured, GB | Difference |\n|---|---|---|---|---|")
    for name in names or RUNS:
        shape, own = RUNS[name]
        model = save_random_model(scratch / name, shape | PUBLISHED)
        for rank in (0, 32):
            spec = zerorl.load_spec("quickstart", SETTINGS | own | {"model": model, "lora.rank": rank})
            (file := scratch / "spec.yaml").write_text(dump_spec(spec))
            with tempfile.TemporaryDirectory() as out:
                done = subprocess.run(
                    [sys.executable, "-c", RUN, file, out], capture_output=True, check=True, text=True
                )
            real = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", done.stdout)[0]) / 1e9
            said = zerorl.rehearse(spec).device_bytes / 1e9
            print(f"| {name} | {rank} | {said:.2f} | {real:.2f} | {said / real - 1:+.0%} |", flush=True)


def table(scratch: Path, names: list[str]) -> None:
    print("| Preset | T4 | 24 GB | H100 | Host |\n|---|---|---|---|---|")
    for name in names or [name for name in presets() if name.startswith("qwen")]:
        folder = save_shape(scratch / name, SHAPES[zerorl.load_spec(name).model] | PUBLISHED)
        plans = [zerorl.rehearse(zerorl.load_spec(name, {"model": folder}), gpu) for gpu in ("t4", "24gb", "h100")]
        cells = [f"{plan.device_bytes / 1e9:.1f}{'*' if plan.is_frugal and plan.fits else ''}" for plan in plans]
        cells = [cell if plan.fits else f"{cell}: {plan.advice}" for cell, plan in zip(cells, plans, strict=True)]
        print(f"| `{name}` | {' | '.join(cells)} | {plans[-1].host_bytes / 1e9:.1f} |", flush=True)


if __name__ == "__main__":
    if not (part := {"accuracy": accuracy, "presets": table}.get("".join(sys.argv[1:2]))):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        part(Path(folder), sys.argv[2:])
