"""How the cost of loading and filtering grows with the number of problems.

    python benchmarks/loading.py

The problems come from a few templates, which is the hard case for finding near-repeats, and one in twenty is a
reworded copy of another.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import zerorl
from zerorl.problems.generated import generate
from zerorl.store.run_folder import write_lines


def main() -> None:
    made = generate("stories", 95_000, [3, 4, 5])
    heldout = generate("stories", 500, heldout=True)
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        for count in (10_000, 100_000):
            originals = made[: count * 19 // 20]
            copies = [replace(p, question=f"Solve: {p.question}") for p in originals[: count // 20]]
            write_lines(file := Path(scratch, "problems.jsonl"), (p.as_row() for p in originals + copies))
            repeats = []
            for _ in range(3):
                start = time.perf_counter()
                kept = len(zerorl.load_problems(file, "3-5", exclude=[heldout], answer_types="integer"))
                repeats.append(time.perf_counter() - start)
            seconds.append(sorted(repeats)[1])
            print(f"{count:>7,} problems: {seconds[-1]:.2f} s (median of 3), {count - kept:,} dropped")
    print(f"Ten times the problems cost {seconds[1] / seconds[0]:.1f} times as much")


if __name__ == "__main__":
    main()
