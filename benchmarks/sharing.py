"""Time the same GRPO steps on an idle machine, and then beside one busy process.

    python benchmarks/sharing.py [--steps 3]

The workload is `short` from `step.py`.
"""

import argparse
import subprocess
import sys

from step import WORKLOADS, ours

import zerorl


def seconds_a_step(steps: int) -> float:
    workload = WORKLOADS["short"]
    spec = zerorl.load_spec("quickstart", workload.settings | {"grpo.steps": steps, "eval.shots": 0, "device": "cpu"})
    return sum(step["step"] for step in ours(spec, workload)) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=3)
    steps = parser.parse_args().steps
    print(f"alone: {(alone := seconds_a_step(steps)):.1f} s a step", flush=True)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = seconds_a_step(steps)
        finally:
            busy.kill()
    print(f"beside a busy process: {beside:.1f} s a step, {beside / alone:.1f} times as long")


if __name__ == "__main__":
    main()
