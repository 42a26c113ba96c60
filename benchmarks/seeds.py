"""How well and how fast a preset learns, seed by seed.

    python benchmarks/seeds.py PRESET [SEED...]

Only the greedy evaluations before and after training are made. It calls only the public interface, so it also measures
another checkout that is on PYTHONPATH.
"""

import argparse
import tempfile

import zerorl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset")
    parser.add_argument("seeds", nargs="*", type=int, default=range(5))
    given = parser.parse_args()
    for seed in given.seeds:
        settings = {"seed": seed, "eval.samples": 0, "eval.shots": 0, "eval.every": 1000, "checkpoint_every": 1000}
        with tempfile.TemporaryDirectory() as folder:
            metrics = zerorl.run(zerorl.load_spec(given.preset, settings), folder).metrics
        before, after = metrics["eval/heldout/greedy"].dropna()
        print(f"Seed {seed}: {before:.1%} to {after:.1%}, at {metrics['time/step'].mean():.2f} s a step", flush=True)


if __name__ == "__main__":
    main()
