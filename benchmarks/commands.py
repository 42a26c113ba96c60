"""Time what a user waits for, from the command to the report: runs, a small study and pretraining.

    python benchmarks/commands.py [run] [study] [step] [pretrain] [flat]

It calls only the command and the public interface, so it also times another checkout that is on PYTHONPATH.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import zerorl

TINY = {"pretrain.width": 32, "pretrain.layers": 1, "pretrain.steps": 20, "max_new_tokens": 4, "data.size": 100}
TINY |= {"data.heldout": 16, "grpo.prompts_per_step": 4, "eval.samples": 0, "eval.shots": 0}
SMALL = {"grpo.steps": 3, "data.heldout": 100, "eval.samples": 0, "eval.shots": 0}
STUDY = "base: testbed\narms: {normalized: {}, centered: {grpo.advantage: centered}}\n"


def seconds(*arguments: object, settings: dict[str, object]) -> float:
    options = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "zerorl", *map(str, arguments), *options], check=True, capture_output=True)
    return time.perf_counter() - start


def run(folder: Path) -> Iterator[str]:
    """The first run fills the caches."""
    times = [seconds("run", "testbed", "--out", folder / name, settings=TINY | {"grpo.steps": 1}) for name in "ab"]
    yield f"a one-step run of a tiny model: {times[1]:.1f} s"


def study(folder: Path) -> Iterator[str]:
    (file := folder / "study.yaml").write_text(STUDY)
    zerorl.pretrain()
    yield f"six testbed runs of three steps: {seconds('ablate', file, '--out', folder / 'small', settings=SMALL):.1f} s"
    zerorl.pretrain({key: value for key, value in TINY.items() if key.startswith("pretrain.")})
    few, many = (
        seconds("ablate", file, "--out", folder / seeds, settings=TINY | {"grpo.steps": 1, "seeds": seeds})
        for seeds in ("0", "0,1,2")
    )
    yield f"each further one-step run of a tiny model in a study: {(many - few) / 4:.1f} s"


def step(folder: Path) -> Iterator[str]:
    seconds("run", "quickstart", "--out", folder, settings=SMALL | {"grpo.steps": 6, "data.heldout": 8})
    yield f"a step of the quickstart, the median of six: {zerorl.load_run(folder).metrics['time/step'].median():.1f} s"


def pretrain(folder: Path) -> Iterator[str]:
    with patch.dict(os.environ, ZERORL_CACHE=str(folder / "cache")):
        took = seconds("pretrain", "--out", folder / "model", settings={"pretrain.steps": 200})
    yield f"pretraining for 200 steps: {took:.1f} s"


def flat(folder: Path) -> Iterator[str]:
    """The time from one step's episodes to the next's includes logs, checkpoints and evaluations.

    A random reward gives late steps as much to learn from as early ones.
    """
    zerorl.run(zerorl.load_spec("testbed", TINY | {"grpo.steps": 1000, "reward.random": 1}), folder / "long")
    ends = [file.stat().st_mtime for file in sorted(folder.glob("long/episodes/*-train-training.jsonl"))]
    gaps = [later - earlier for earlier, later in pairwise(ends)]
    early, late = fmean(gaps[50:150]), fmean(gaps[-100:])
    yield f"steps near 100 take {1000 * early:.0f} ms, and those near 1,000 {late / early:.2f} times as long"


def main() -> None:
    parts = {part.__name__: part for part in (run, study, step, pretrain, flat)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts), default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            for line in parts[name](Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
