"""Word problems in which someone's pile of things changes, told in order.

| Level | Steps | Numbers |
|---|---|---|
| 1 | one addition or subtraction | up to 12 |
| 2 | one of the four operations | up to 20; factors up to 10 |
| 3 | two | up to 12 |
| 4 | three | up to 30 |
| 5 | four, with a number that does not matter | up to 99 |
"""

import itertools
from random import Random

from zerorl.problems.drafts import NAMES, THINGS, Draft, apply, chain_content, working

# For each level: the steps, the operations to draw from, the largest term and the largest factor.
_LEVELS = {
    1: (1, "+-", 12, 0),
    2: (1, "+-*/", 20, 10),
    3: (2, "++--*", 12, 5),
    4: (3, "++--*/", 30, 6),
    5: (4, "++--*/", 99, 9),
}
_START = (
    "{name} has {n} {things}.",
    "{name} starts with {n} {things}.",
    "{name} has collected {n} {things}.",
    "There are {n} {things} in {name}'s bag.",
)
_START_GROUPS = (
    "{name} has {n} boxes with {m} {things} in each box.",
    "{name} buys {n} packs of {things}. Each pack has {m} {things}.",
    "Each bag holds {m} {things}, and {name} has {n} bags.",
)
_CHANGE = {
    "+": (
        "{He} buys {n} more {things}.",
        "{He} finds {n} more.",
        "{other} gives {him} {n} more {things}.",
        "{He} gets {n} more {things} from {other}.",
    ),
    "-": (
        "{He} gives {n} {things} to {other}.",
        "{He} loses {n} of them.",
        "{He} sells {n} {things}.",
        "{He} gives away {n} {things}.",
    ),
    "*": ("A week later {he} has {n} times as many.", "{He} trades them for {n} times as many {things}."),
    "/": (
        "{He} splits them into {n} equal piles and keeps one pile.",
        "{He} divides them equally among {n} boxes and keeps only one box.",
    ),
}
_ASK = {
    "+": ("How many {things} does {name} have now?", "How many {things} does {he} have in total?"),
    "-": ("How many {things} does {name} have left?", "How many {things} does {he} have now?"),
    "*": ("How many {things} does {name} have in all?", "How many {things} does {he} have?"),
    "/": ("How many {things} does {name} keep?", "How many {things} does {he} have now?"),
}
_ASIDE = ("{other} is {n} years old.", "{other} lives at house number {n}.", "The walk home takes {n} minutes.")


def draft(rng: Random, level: int) -> Draft:
    start, steps = _arithmetic(rng, level)
    name, other = rng.sample(sorted(NAMES), 2)
    he, him = NAMES[name]
    words = {"name": name, "other": other, "he": he, "He": he.title(), "him": him, "things": rng.choice(THINGS)}

    def say(wordings: tuple[str, ...], **numbers: int) -> str:
        return rng.choice(wordings).format(**words, **numbers)

    grouped = steps[0][0] == "*"
    sentences = [say(_START_GROUPS, n=start, m=steps[0][1]) if grouped else say(_START, n=start)]
    sentences += [say(_CHANGE[operation], n=n) for operation, n in steps[grouped:]]
    if level == 5:
        sentences.append(say(_ASIDE, n=rng.randint(5, 60)))
    sentences.append(say(_ASK[steps[-1][0]]))
    solution, answer = working(start, steps)
    return Draft(chain_content(start, steps), " ".join(sentences), str(answer), solution)


def _arithmetic(rng: Random, level: int) -> tuple[int, list[tuple[str, int]]]:
    """A start and steps whose every result is a whole number of at least 2, so that all nouns are plural."""
    count, operations, term, factor = _LEVELS[level]
    # Operations are kept over many tries, so that those with few valid numbers stay as common as the rest. Some have
    # none: no start is large enough for four divisions.
    for attempt in itertools.count():
        if attempt % 500 == 0:
            chosen = rng.choices(operations, k=count)
        steps = [(operation, rng.randint(2, term if operation in "+-" else factor)) for operation in chosen]
        start = rng.randint(2, term if chosen[0] in "+-" else factor) * (steps[0][1] if chosen[0] == "/" else 1)
        value: int | None = start
        for operation, n in steps:
            value = None if value is None else apply(value, operation, n)
        # Level 2 does not repeat level 1's sums.
        if value is not None and not (level == 2 and chosen[0] in "+-" and max(start, steps[0][1]) <= 12):
            break
    return start, steps
