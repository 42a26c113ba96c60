"""The grader beside math-verify: agreement with labels, throughput, and hostile input.

    python benchmarks/grader.py DATA_FOLDER

The folder holds the catalogue's files, `gsm8k_gpt3_labelled.jsonl` and `math_cot_100_labelled.jsonl`.
"""

import argparse
import json
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from math_verify import parse, verify

import zerorl
from zerorl.problems.sources import read_source
from zerorl.spec.task import DataSpec

Case = tuple[str, str, str, bool]
"""A response, its gold answer, its question and its label."""
GOLDS = ("math_train", "math_test", "math500", "gsm8k_train", "gsm8k_test", "aime24", "amc23", "mawps")
HOSTILE = {
    "power tower": r"\boxed{9^{9^{9^{9}}}}",
    "huge factorial": r"\boxed{100000000!}",
    "5,000 nested braces": r"\boxed{" + "{" * 5000 + "1" + "}" * 5000 + "}",
    "1 MB of prose": "We add 3 and 4, so the answer is 7. " * 29_200,
    "1 MB of boxes": r"\boxed{1} " * 105_000,
    "1 MB of open boxes": r"\boxed{" * 150_000,
    "1 MB of digits": "7" * 2**20,
    "1 MB of dollar signs": "$1 " * 350_000,
    "1 MB of blank lines": "\\boxed{1} Question" + "\n" * 2**20,
    "1 MB of tags": "<answer>" * 131_000 + "</answer>",
}


def rows(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def labelled_outputs(folder: Path) -> list[Case]:
    cases = [
        (output["solution"], row["ground_truth"].rpartition("A:")[2].strip(), row["question"], output["is_correct"])
        for row in rows(folder / "gsm8k_gpt3_labelled.jsonl")
        for output in row.values()
        if isinstance(output, dict)
    ]
    for row in rows(folder / "math_cot_100_labelled.jsonl"):
        if row["idx"] not in (3, 72):  # their labels are doubtful and wrong
            labelled = zip(row["response"], row["score"], strict=True)
            cases += [(text, row["answer"], row["question"], label) for text, label in labelled]
    return cases


def ours(response: str, gold: str, question: str = "") -> bool:
    return zerorl.grade(response, gold, question).correct


def math_verify(response: str, gold: str, question: str) -> bool:
    return verify(parse(f"${gold}$"), parse(response))


def compare(title: str, cases: Sequence[Case]) -> None:
    graders: dict[str, Callable[[str, str, str], bool]] = {"zerorl": ours, "math-verify": math_verify}
    print(f"{title}: {len(cases):,}")
    for name, grader in graders.items():
        grader(r"\boxed{\sqrt{4}}", "2", "")  # neither is charged for starting up
        start = time.perf_counter()
        verdicts = [grader(*case[:3]) for case in cases]
        rate = len(cases) / (time.perf_counter() - start)
        misses = [verdict for verdict, case in zip(verdicts, cases, strict=True) if verdict != case[3]]
        print(f"  {name:<12} {len(cases) - len(misses):,} agree, {sum(misses)} false accepts, {rate:,.0f} a second")


def own_solutions(folder: Path) -> None:
    problems = [p for name in GOLDS for p in read_source(folder / f"{name}.jsonl", DataSpec())]
    graded = [p for p in problems if p.answer]
    failed = [p.id for p in graded if not ours(p.solution or rf"\boxed{{{p.answer}}}", p.answer, p.question)]
    print(f"Golds against their own solutions: {len(graded) - len(failed):,} of {len(graded):,}; failed: {failed}")
    print(f"  {len(problems) - len(graded)} more rows have no single gold answer, and are dropped on loading")


def hostile() -> None:
    print("Hostile responses:")
    for name, response in HOSTILE.items():
        start = time.perf_counter()
        outcome = zerorl.grade(response, "2").outcome
        seconds = time.perf_counter() - start
        works = ours(rf"\boxed{{\sqrt{{{len(response) ** 2}}}}}", str(len(response)))
        print(f"  {name:<22} {outcome:<10} {seconds:.2f} s; the next call {'works' if works else 'FAILS'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.disable()
    compare("Labelled model outputs", labelled_outputs(folder))
    cases = rows(Path(__file__).parent.parent / "tests" / "cases" / "grader.jsonl")
    compare("Model-labelled hard cases", [(case["response"], case["gold"], "", case["correct"]) for case in cases])
    own_solutions(folder)
    hostile()


if __name__ == "__main__":
    main()
