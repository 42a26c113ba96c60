"""Whether memory stays flat over a long run: python benchmarks/memory.py"""

import tempfile
from pathlib import Path
from random import random

import psutil
from shapes import TINY, save_random_model

import zerorl
from zerorl.records import Problem

STEPS, RESPONSES = 500, 4 * 8
resident: list[int] = []


def watching(response: str, problem: Problem) -> float:
    resident.append(psutil.Process().memory_info().rss)
    return random()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"model": save_random_model(Path(scratch, "model"), TINY), "max_new_tokens": 8, "eval.limit": 16}
        settings |= {"grpo.steps": STEPS, "grpo.prompts_per_step": 4, "reward.custom": watching, "reward.check": False}
        zerorl.run(zerorl.load_spec("quickstart", settings), Path(scratch, "run"))
    for step in (20, *range(100, STEPS + 1, 100)):
        print(f"step {step}: {resident[step * RESPONSES - 1] / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
