"""Seeded families of problems that need no download."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random

from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.problems.drafts import Draft
from zerorl.records import Problem
from zerorl.seeds import derive

LEVELS = (1, 2, 3, 4, 5)


def generate(
    family: str, count: int, levels: Sequence[int] | None = None, seed: int = 0, heldout: bool = False
) -> list[Problem]:
    """`count` distinct problems, spread evenly over the levels; fewer if the levels hold no more.

    A quarter of all contents are held out, unless the family has a split of its own. A story's or a riddle's sum that
    is asked in one part is never asked in the other, in any wording or order. The same holds for a chain, whichever of
    its numbers is asked for.
    """
    usable = [level for level in levels or LEVELS if level in LEVELS]
    if not usable:
        raise ZerorlError(f"The level filter leaves no problems: {family} has levels 1-5.")
    drafts = _drafts(family, registry.find("family", family), count, tuple(usable), seed, heldout)
    return [Problem(name, d.question, d.answer, d.solution, level, family, d.numbers) for name, level, d in drafts]


@lru_cache(8)  # The arms and seeds of a study mostly ask for the same.
def _drafts(
    family: str,
    make_draft: Callable[[Random, int], Draft],
    count: int,
    levels: tuple[int, ...],
    seed: int,
    heldout: bool,
) -> list[tuple[str, int, Draft]]:
    """Each with its id and level."""
    part = "heldout" if heldout else "train"
    # One stream for each level, so that a level's problems do not depend on which others were asked for.
    streams = {level: Random(derive(family, part, level, seed)) for level in levels}
    problems: dict[str, tuple[str, int, Draft]] = {}
    turn = 0
    while streams and len(problems) < count:
        for level, rng in list(streams.items())[: count - len(problems)]:
            for _ in range(500):
                draft = make_draft(rng, level)
                is_heldout = derive(draft.content, seed) % 4 == 0 if draft.is_heldout is None else draft.is_heldout
                if is_heldout == heldout and draft.question not in problems:
                    problems[draft.question] = f"{family}/{part}/{level}/{turn}", level, draft
                    break
            else:
                del streams[level]
        turn += 1
    return list(problems.values())
