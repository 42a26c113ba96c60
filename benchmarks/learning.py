"""Whether RL learns, on a model that is made on the spot: python benchmarks/learning.py

A small model is pretrained on sums, of which it works out 35% and guesses the rest. Its likeliest response is then a
guess, and GRPO has to find that working pays. The held-out sums are new to GRPO, but pretraining has seen them.
"""

import json
import tempfile
from itertools import product
from pathlib import Path
from random import Random

import torch
from shapes import SMALL, save_random_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import zerorl
from zerorl.model.hardware import choose_hardware

SUMS = {f"What is {a} + {b}?": a + b for a, b in product(range(1, 21), repeat=2)}
PRETRAINING_STEPS = 1000


def pretrain(folder: str) -> None:
    device, rng = choose_hardware().device, Random(0)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, PRETRAINING_STEPS, cycle_momentum=False)

    def text(question: str) -> str:
        worked, guessed = f"Adding gives {SUMS[question]}.", f"The answer is {rng.randint(2, 40)}."
        return f"Question: {question}\nAnswer: {worked if rng.random() < 0.35 else guessed}<|endoftext|>"

    for _ in range(PRETRAINING_STEPS):
        batch = tokenizer([*map(text, rng.sample(list(SUMS), 128))], padding=True, return_tensors="pt").to(device)
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save_pretrained(folder)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pretrain(model := save_random_model(Path(scratch, "model"), SMALL))
        rows = (json.dumps({"question": question, "answer": answer}) for question, answer in SUMS.items())
        (problems := Path(scratch, "sums.jsonl")).write_text("\n".join(rows))
        settings = {"model": model, "data.source": problems, "data.heldout": 80, "eval.shots": 0}
        settings |= {"grpo.steps": 20, "grpo.learning_rate": 1e-4, "grpo.temperature": 1.0}
        for seed in range(3):
            run = zerorl.run(zerorl.load_spec("quickstart", settings | {"seed": seed}), Path(scratch, str(seed)))
            before, *_, after = run.metrics["eval/heldout/greedy"].dropna()
            print(f"Seed {seed}: held-out accuracy goes from {before:.0%} to {after:.0%} in 20 steps.", flush=True)


if __name__ == "__main__":
    main()
