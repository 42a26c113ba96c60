"""Time greedy evaluation beside transformers' batched `generate`, and decoding beside llama.cpp's.

    python benchmarks/evaluation.py [--problems 256] [--batch-sizes 32 128] [--gguf FILE]

The model is SmolLM2-135M, on GSM8K's test problems from $ZERORL_DATA or the hub. `generate` gets our precision and stop
rules, prompts sorted by length, and the fastest of its batch sizes. It only samples, while our side also loads the
model, grades and writes the report. `--gguf` is the same model in bfloat16, for `llama-batched-bench` on PATH.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import zerorl
from zerorl import steps
from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.spec.run import RunSpec

MODEL = "HuggingFaceTB/SmolLM2-135M"
NEW_TOKENS = 128
BATCH, PROMPT_TOKENS = 64, 64  # of the comparison with llama.cpp


def ours(problems: int) -> tuple[float, RunSpec]:
    settings = {"eval.sets": "gsm8k", "eval.limit": problems, "eval.samples": 0, "max_new_tokens": NEW_TOKENS}
    with tempfile.TemporaryDirectory() as scratch:
        zerorl.evaluate(MODEL, settings | {"eval.limit": 1}, f"{scratch}/imports")
        start = time.perf_counter()
        run = zerorl.evaluate(MODEL, settings, f"{scratch}/timed")
        seconds = time.perf_counter() - start
        print(f"zerorl.evaluate: {seconds:.1f} s, {run.episodes.tokens.mean():.0f} tokens a response", flush=True)
        return seconds, run.spec


def generate(spec: RunSpec, dtype: torch.dtype, batch_size: int) -> float:
    task, tokenizer = steps.prepare_task(spec, None), AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    tokenizer.pad_token, model = tokenizer.eos_token, AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    prompts = sorted((task.prompt.render(p.question) for own in task.sets.values() for p in own), key=len)
    rules = {"stop_strings": list(task.prompt.stop) or None, "eos_token_id": task.prompt.stop_ids(tokenizer)}
    start, tokens = time.perf_counter(), 0
    for first in range(0, len(prompts), batch_size):
        batch = tokenizer(prompts[first : first + batch_size], padding=True, return_tensors="pt")
        out = model.generate(
            **batch,
            **rules,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            tokenizer=tokenizer,
            pad_token_id=tokenizer.pad_token_id,
        )
        tokens += int((out[:, batch.input_ids.shape[1] :] != tokenizer.pad_token_id).sum())
    seconds = time.perf_counter() - start
    print(
        f"generate, batches of {batch_size}: {seconds:.1f} s, {tokens / len(prompts):.0f} tokens a response", flush=True
    )
    return seconds


def beside_llama_cpp(spec: RunSpec, gguf: str) -> None:
    """Both read random prompts and write a fixed number of tokens."""
    generator, prompts = LocalGenerator(steps.load_policy(spec)), torch.randint(100, 9000, (BATCH, PROMPT_TOKENS))
    never_stops = replace(steps.prepare_task(spec, None).prompt, stop=(), end_ids=())
    generator.generate(prompts[:1].tolist(), Sampling(1, 0.0), never_stops)
    start = time.perf_counter()
    generator.generate(prompts.tolist(), Sampling(NEW_TOKENS, 0.0), never_stops)
    seconds = {"zerorl": time.perf_counter() - start}
    sizes = {"-npp": PROMPT_TOKENS, "-ntg": NEW_TOKENS, "-npl": BATCH, "-c": 2 * BATCH * NEW_TOKENS}
    sizes |= {"-t": torch.get_num_threads(), "-tb": torch.get_num_threads()}
    for attention in ("on", "off"):
        command = ["llama-batched-bench", "-m", gguf, "-fa", attention, "--output-format", "jsonl"]
        command += [str(part) for pair in sizes.items() for part in pair]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        seconds[f"llama.cpp, flash attention {attention}"] = json.loads(next(x for x in lines if "{" in x))["t"]
    for name, own in seconds.items():
        print(f"{name}: {BATCH * NEW_TOKENS / own:,.0f} new tokens a second in {BATCH} rows, with their prompts")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", type=int, default=256)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 128])
    parser.add_argument("--gguf")
    given = parser.parse_args()
    seconds, spec = ours(given.problems)
    dtype = steps.load_policy(spec).hardware.dtype
    print(f"{min(generate(spec, dtype, size) for size in given.batch_sizes) / seconds:.1f} times as fast")
    if given.gguf:
        beside_llama_cpp(spec, given.gguf)


if __name__ == "__main__":
    main()
