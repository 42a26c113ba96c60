"""What the generated families share: a problem before it has an id, and chains of whole-number arithmetic."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_SHE, _HE = ("she", "her"), ("he", "him")
NAMES = dict.fromkeys(("Mia", "Sara", "Lena", "Priya", "Nora", "Amy", "Rosa", "Yuki"), _SHE) | dict.fromkeys(
    ("Tom", "Omar", "Ben", "Luis", "Sam", "Ivan", "Ravi", "Jack"), _HE
)
THINGS = ("apples", "marbles", "pencils", "stickers", "books", "cookies", "coins", "cards", "shells", "balloons")

Steps = Sequence[tuple[str, int]]


class Draft(NamedTuple):
    content: object
    """The mathematics without its wording. It and the seed decide whether the problem is held out."""
    question: str
    answer: str
    solution: str
    numbers: tuple[int, ...] | None = None
    is_heldout: bool | None = None
    """Set where the split must not depend on the seed."""


def apply(value: int, operation: str, n: int) -> int | None:
    """The result, if it is a whole number of at least 2."""
    if operation == "/" and value % n:
        return None
    result = {"+": value + n, "-": value - n, "*": value * n, "/": value // n}[operation]
    return result if result >= 2 else None


def working(start: int, steps: Steps) -> tuple[str, int]:
    """The steps written out, and their result."""
    lines = []
    for operation, n in steps:
        result = apply(start, operation, n)
        assert result is not None
        lines.append(f"{start} {operation} {n} = {result}.")
        start = result
    return " ".join(lines), start


def chain_content(start: int, steps: Steps) -> object:
    """A chain with its order removed wherever order does not matter: 3 + 5 - 2 is 5 - 2 + 3."""
    first = ("+" if steps[0][0] in "+-" else "*", start)
    return [sorted(run) for _, run in groupby([first, *steps], key=lambda step: step[0] in "+-")]
