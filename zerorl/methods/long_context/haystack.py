"""The sources `passkey:LENGTHS` and `needles:LENGTHS`: a number is hidden in a long text, alone or among others."""

import re
from functools import partial
from itertools import cycle, islice, product
from random import Random
from typing import Any

from zerorl.extend import Problem, ZerorlError, derive

DEPTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
SHORTEST, LONGEST = 200, 1_000_000
MOST_TOKENS = 50_000_000
OWNERS = ("Anna", "Ben", "Clara", "David", "Emma", "Frank")
# Each word is one token in the usual tokenizers, so every sentence of the filler takes 8.
FILLER = (
    ("The old", "The young", "The quiet", "The tall", "The happy"),
    ("farmer", "teacher", "doctor", "child", "painter", "cook"),
    ("walked to", "looked at", "waited by", "came from", "thought about"),
    ("the river.", "the market.", "the garden.", "the bridge.", "the school.", "the forest."),
)


def _problems(kind: str, needles: int, details: str, data: Any, split: str) -> list[Problem]:
    """Every length at every depth in turn. A length is in tokens, to within about 1%."""
    lengths = [int(part) if re.fullmatch("[0-9]{1,9}", part) else 0 for part in details.split("+")]
    if not all(SHORTEST <= length <= LONGEST for length in lengths):
        raise ZerorlError(f"Write {kind}:2000+4000, with lengths from {SHORTEST} to {LONGEST:,}, not {kind}:{details}.")
    cells = list(islice(cycle(product(lengths, DEPTHS)), data.size if split == "train" else data.heldout))
    if sum(length for length, _ in cells) > MOST_TOKENS:
        raise ZerorlError(f"{kind}:{details} would take over {MOST_TOKENS:,} tokens. Lower data.size or data.heldout.")
    return [_problem(f"{kind}/{split}/{n}", needles, *cell, data.seed) for n, cell in enumerate(cells)]


def _problem(name: str, needles: int, length: int, depth: float, seed: int) -> Problem:
    rng = Random(derive(name, length, seed))
    owners, keys = rng.sample(OWNERS, needles), rng.sample(range(10_000, 100_000), needles)
    facts = [
        f"The pass key of {owner} is the number {key}. Remember it." for owner, key in zip(owners, keys, strict=True)
    ]
    text = [" ".join(map(rng.choice, FILLER)) for _ in range((length - 30 - 18 * needles) // 8)]
    for other in facts[1:]:
        text.insert(rng.randrange(len(text)), other)
    text.insert(round(depth * len(text)), facts[0])
    question = f"A pass key is hidden in this text. Find it.\n{' '.join(text)}\nWhat is the pass key of {owners[0]}?"
    return Problem(name, question, str(keys[0]), extra={"length": length, "depth": depth})


passkey = partial(_problems, "passkey", 1)
needles = partial(_problems, "needles", 4)
