"""How long the explorer takes to answer a control, on a made-up run of 200,000 episodes.

    python benchmarks/explorer.py [--characters 600]

The time runs from setting a control to having the new HTML, so it leaves out the browser's drawing.
"""

import argparse
import tempfile
import time
from random import Random

from zerorl import widgets
from zerorl.problems.generated import generate
from zerorl.records import Episode, Turn, Verdict
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import RunFolder

STEPS, PROMPTS, SAMPLES = 200, 125, 8
CHANGES = [
    ("verdict", "wrong"),
    ("marker", "backtracking"),
    ("text", "marbles"),
    ("text", "words that occur nowhere"),
    ("text", "× 7"),
    ("step", 150),
    ("view", "steps"),
    ("step", None),
    ("marker", None),
    ("text", ""),
    ("page", 500),
    ("view", "group"),
    ("source", "training"),
]


def make_run(folder: RunFolder, characters: int) -> None:
    rng, problems = Random(0), generate("stories", 5000)
    sentences = [f"{p.question} So ${p.solution}$" for p in problems] + ["Wait, let me check."] * 200
    folder.create(RunSpec(), {})
    for step in range(1, STEPS + 1):
        episodes = []
        for group, problem in enumerate(rng.sample(problems, PROMPTS)):
            for _ in range(SAMPLES):
                text = " ".join(rng.choices(sentences, k=characters // 40))[:characters]
                right = rng.random() < 0.5
                turn = Turn([1] * 40, [1] * (characters // 4), text, "end_token", 1.0, right - 0.5)
                verdict = Verdict("correct" if right else "wrong", problem.answer, "made up")
                episodes.append(Episode(problem, group, [turn], verdict, reward=float(right)))
        folder.write_episodes(step, "train", "training", episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--characters", type=int, default=600, help="in each response")
    with tempfile.TemporaryDirectory() as scratch:
        make_run(RunFolder(scratch), parser.parse_args().characters)
        start = time.perf_counter()
        view = widgets.explore(scratch)
        body = view.widget.children[-1]
        print(f"opening {len(view.table):,} episodes: {time.perf_counter() - start:.1f} s")
    for key, value in CHANGES:
        start, before = time.perf_counter(), body.value
        view.controls[key].value = value
        seconds, same = time.perf_counter() - start, " (the same page)" * (body.value == before)
        print(f"{key} = {value!r}: {seconds:.2f} s, {len(view.matches):,} match{same}")


if __name__ == "__main__":
    main()
