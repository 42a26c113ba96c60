"""A source for `beyond-format`. A study finds this file because it stands beside its own."""

import re
from collections.abc import Iterator

import zerorl

PARTS_OF_A_WHOLE = re.compile(r"%|/|\d\.\d|percent|half|third|quarter|fifth", re.IGNORECASE)


def two_steps(split: str) -> Iterator[dict[str, str]]:
    """GSM8K's easiest problems: at most 45 words, whole numbers alone, and a solution of two lines and the answer's."""
    for problem in zerorl.load_problems(f"gsm8k:{split}"):
        is_short = len(problem.question.split()) <= 45 and len((problem.solution or "").strip().splitlines()) == 3
        if is_short and not PARTS_OF_A_WHOLE.search(problem.question):
            yield {"question": problem.question, "answer": problem.answer}
