"""Lay turns out as prefix trees, so that a training pass holds no padding and computes shared tokens once.

A pack is one row in depth-first order. The prompt of a group, and any opening that its responses have in common,
occur once. Each token keeps the position that it has in its own sequence and attends only to its ancestors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from zerorl.records import Turn, common_prefix


@dataclass
class Pack:
    turns: list[int] = field(default_factory=list)
    """Which of the given turns are here, in the order of `sources` and `targets`."""
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """Token j is an ancestor of token i, or i itself, when j <= i < ends[j]."""
    paths: list[list[int]] = field(default_factory=list)
    """For each turn, the places of the tokens that it reads."""
    sources: list[int] = field(default_factory=list)
    """For each response token, the place in the row that predicts it."""
    targets: list[int] = field(default_factory=list)


def pack_turns(turns: Sequence[Turn], max_tokens: int) -> list[Pack]:
    """Packs of `max_tokens` at most. A turn is never split, nor is a chain of turns that each go on from the last."""
    inputs = [turn.prompt_ids + turn.ids[:-1] for turn in turns]  # the last token predicts nothing
    order = sorted(range(len(turns)), key=inputs.__getitem__)
    reach = [len(sequence) for sequence in inputs]
    chained = set()
    for i, j in reversed(list(pairwise(order))):
        if inputs[i] in (inputs[j], turns[j].prompt_ids[: len(inputs[i])]):
            reach[i] = reach[j]
            chained.add(j)
    packs: list[Pack] = []
    previous: list[int] = []
    path: list[int] = []  # where the previous sequence's tokens are in the row
    for i in order:
        sequence = inputs[i]
        shared = common_prefix(previous, sequence)
        if not packs or (i not in chained and len(packs[-1].ids) + reach[i] - shared > max_tokens):
            packs.append(Pack())
            shared = 0
        pack = packs[-1]
        path = path[:shared] + list(range(len(pack.ids), len(pack.ids) + len(sequence) - shared))
        pack.ids += sequence[shared:]
        pack.positions += range(shared, len(sequence))
        pack.ends += [len(pack.ids)] * (len(sequence) - shared)
        for place in path[:shared]:
            pack.ends[place] = len(pack.ids)
        pack.turns.append(i)
        pack.paths.append(path)
        pack.sources += path[len(turns[i].prompt_ids) - 1 :]
        pack.targets += turns[i].ids
        previous = sequence
    return packs
