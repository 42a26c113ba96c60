"""Training time until quickstart first reaches a held-out accuracy, with each engine: python benchmarks/accuracy.py

It looks every second step. The engines learn from different samples, so one seed does not show that either needs fewer.
"""

import signal
import subprocess
import sys
import tempfile
import time

from zerorl.store.run_folder import RunFolder

TARGET, KEY = 0.5, "eval/heldout/greedy"
COMMON = ["eval.every=2", "eval.samples=0", "eval.shots=0"]
ENGINES = {"zerorl": [], "TRL": ["engine=trl", "batch_tokens=1280"]}  # TRL's passes then hold 16 responses


def main() -> None:
    for name, settings in ENGINES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, options = RunFolder(scratch), [f"--set={setting}" for setting in COMMON + settings]
            command = [sys.executable, "-m", "zerorl", "run", "quickstart", "--out", scratch, *options]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
                while run.poll() is None and not any(row.get(KEY, 0) >= TARGET for row in folder.metrics()):
                    time.sleep(1)
                run.send_signal(signal.SIGINT)
            seconds = 0.0
            for row in folder.metrics():
                seconds += row.get("time/step", 0)
                if KEY in row:
                    print(
                        f"{name}: {row[KEY]:.1%} at step {row['step']}, after {seconds:.0f} s of training", flush=True
                    )


if __name__ == "__main__":
    main()
