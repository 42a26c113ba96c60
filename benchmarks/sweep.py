"""False accepts and false rejects of the grader and of math-verify, on rewritten gold answers.

    python benchmarks/sweep.py FOLDER [--set-aside] [--misses FILE]

The folder holds checkouts of QwenLM/Qwen2.5-Math, GAIR-NLP/LIMO and TIGER-AI-Lab/TheoremQA. `rewrites.py` makes the
answers. The file of misses quotes those data sets, so keep it out of the repository.

A rewrite keeps a gold's value, as a model's usual spellings do, or changes it by a sign, a digit, a dropped factor, an
order or an open end. Each label follows from the rewrite, and no grader is asked. Files are set aside by a hash of
their names. Golds that the loader drops as unusable are left out, as are Qwen2.5-Math's files of MATH and TabMWP.

False accepts remain for a gold that runs several equations together, and for the bars of ln|x| where the rest of the
formula is not real for negative x. False rejects remain for a unit in brackets with no space, a function of a bracketed
power, an option's text that differs from another only in case, is only signs or follows a program, and a gold that is
cut short.
"""

import argparse
import json
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from math_verify import parse, verify
from rewrites import DIFFERENT, SAME, value

import zerorl
from zerorl.records import Problem

FILES = ("*/evaluation/data/*/*.jsonl", "*/eval/data/*/test.jsonl", "*/theoremqa_test.json")
NO_TEST_SET = re.compile(r"train\.jsonl|eval_rm_maj_example")
# Drawn by a hash of their names before any answer was read. Sets that share a source are on the same side.
SET_ASIDE = re.compile(
    r"/(?:aime\d*|amc\d*|aqua|carp_en|cn_math_2024|cn_middle_school|gaokao_math_qa|kaoyan|mawps|svamp|tabmwp)/"
)
BOXED = r"Therefore, the answer is $\boxed{{{}}}$."
STATED = "The final answer is ${}$."


class Case(NamedTuple):
    file: str
    problem: Problem
    rewrite: str
    response: str
    is_right: bool


def latex(gold: str) -> str:
    """The gold as it would stand inside a formula."""
    return " ".join(re.sub(r"(?<!\\)\$", "", gold).split())


def cases_of(file: str, problem: Problem) -> Iterator[Case]:
    gold, random = latex(problem.answer), Random(problem.question)
    yield Case(file, problem, "copy", BOXED.format(gold), True)
    if random.random() < 0.2:
        yield Case(file, problem, "no box", STATED.format(gold), True)
    for name, rewrite in SAME.items():
        if (answer := rewrite(gold, random)) and answer != gold:
            yield Case(file, problem, name, BOXED.format(answer), True)
    for name, rewrite in DIFFERENT.items():
        if (answer := rewrite(gold, random)) and answer != gold:
            spellings = [answer, *filter(None, (respell(answer, random) for respell in SAME.values()))]
            yield Case(file, problem, name, BOXED.format(random.choice(sorted(set(spellings)))), False)
    options = problem.extra.get("choices") or problem.extra.get("options")
    if isinstance(options, list | dict) and re.fullmatch("[A-E]", gold):
        texts = [
            re.sub(r"^[A-E]\)", "", latex(str(text)))
            for text in (options.values() if isinstance(options, dict) else options)
        ]
        if len(set(texts)) == len(texts):
            right = texts.pop("ABCDE".index(gold))
            for name, text in (("option's text", right), ("other option's text", random.choice(texts))):
                if not re.fullmatch(r"\(?[A-Ea-e]\)?", text):  # That would be the letter of an option.
                    is_prose = re.search(r"(?<![\\a-z])[a-z]{3}", text) and "\\" not in text
                    yield Case(
                        file, problem, name, BOXED.format(rf"\text{{{text}}}" if is_prose else text), text == right
                    )


def all_cases(folder: Path, set_aside: bool) -> list[Case]:
    files = sorted(str(file) for pattern in FILES for file in folder.glob(pattern) if not NO_TEST_SET.search(str(file)))
    chosen = [file for file in files if bool(SET_ASIDE.search(Path(file).as_posix())) == set_aside]
    problems = {(p.question, p.answer): (file, p) for file in chosen for p in zerorl.load_problems(file)}
    if not problems:
        raise SystemExit(f"{folder} holds none of the three repositories.")
    print(f"{len(chosen)} of {len(files)} files, {len(problems):,} golds")
    return [case for file, problem in problems.values() for case in cases_of(file, problem)]


def ours(case: Case) -> bool:
    return zerorl.grade(case.response, case.problem).correct


def math_verify(case: Case) -> bool:
    return _verified(latex(case.problem.answer), case.response)


@cache
def _verified(gold: str, response: str) -> bool:
    return verify(parse(rf"$\boxed{{{gold}}}$"), parse(response))


PARTS: dict[str, Callable[[Case], bool]] = {
    "all": lambda case: True,
    "without the options' texts": lambda case: "option" not in case.rewrite,
    "golds that are no number or letter": lambda case: (
        value(latex(case.problem.answer)) is None and not re.fullmatch(r"[A-E]|[\d.]+ \(.*\)", case.problem.answer)
    ),
}


def score(name: str, grader: Callable[[Case], bool], cases: Sequence[Case]) -> list[Case]:
    """Print the grader's rates, and return the cases that it missed."""
    start = time.perf_counter()
    misses = [case for case in cases if grader(case) != case.is_right]
    print(f"{name}, {time.perf_counter() - start:.0f} s")
    for part, belongs in PARTS.items():
        print(f"  {part}")
        for label, is_right in (("false accepts", False), ("false rejects", True)):
            missed, total = (sum(belongs(c) and c.is_right == is_right for c in group) for group in (misses, cases))
            print(f"    {label}: {missed:,} of {total:,} ({missed / max(1, total):.3%})")
    print("  by rewrite:", dict(Counter(case.rewrite for case in misses).most_common()))
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set-aside", action="store_true", help="score the files that the grader is not developed on")
    parser.add_argument("--misses", type=Path, help="write zerorl's misses to this JSONL file")
    arguments = parser.parse_args()
    logging.disable()
    cases = all_cases(arguments.folder, arguments.set_aside)
    misses = score("zerorl", ours, cases)
    if arguments.misses:
        rows = (case._asdict() | {"problem": case.problem.question, "gold": case.problem.answer} for case in misses)
        arguments.misses.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    score("math-verify", math_verify, cases)


if __name__ == "__main__":
    main()
