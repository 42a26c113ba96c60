"""What was changed in a study's plan after results could be seen, and what a further look costs.

Each of the `plans` in `study.json` has its seeds, its metrics and a digest of each arm. All but the last also have the
seeds that each arm had `finished` when the plan was changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from zerorl.analysis.summary import listed, quoted

FIRST_LOOK = 0.8
"""The share of the error rate that a study spends at once. The rest is kept for looks with other seeds."""
Plans = Sequence[Mapping[str, Any]]


def share_of_alpha(look: int) -> float:
    """The shares of looks 1, 2, 3 and so on add up to 1."""
    return FIRST_LOOK if look == 1 else (1 - FIRST_LOOK) / (look * (look - 1))


def look_number(plans: Plans, *arms: str) -> int:
    """One more than the other sets of seeds with which these arms, as they are now, have had a verdict."""
    seen = set()
    for plan in plans[:-1]:
        digests, now = plan["arms"], plans[-1]
        if set(plan["seeds"]) != set(now["seeds"]) and all(
            digests.get(a, "") in (now["arms"].get(a), None) for a in arms
        ):
            seen.add(frozenset(plan["seeds"]).intersection(*(plan["finished"][arm] for arm in arms)))
    return 1 + sum(len(seeds) > 1 for seeds in seen)


def edits(plans: Plans) -> Iterator[tuple[Mapping[str, Any], bool, list[str]]]:
    """Each plan after the first, whether any run had finished before it, and what it changed."""
    has_results = False
    for before, after in pairwise(plans):
        has_results = has_results or any(before["finished"].values())
        yield after, has_results, list(_changes(before, after))


def late_changes(plans: Plans) -> list[str]:
    return list(dict.fromkeys(change for _, has_results, changes in edits(plans) if has_results for change in changes))


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for noun, old, new in (
        ("arm", list(map(quoted, before["arms"])), list(map(quoted, after["arms"]))),
        ("seed", list(map(str, before["seeds"])), list(map(str, after["seeds"]))),
        ("metric", _metrics(before), _metrics(after)),
    ):
        yield from _clause(noun, [name for name in new if name not in old], "added")
        yield from _clause(noun, [name for name in old if name not in new], "dropped")
    changed = [quoted(arm) for arm, digest in after["arms"].items() if before["arms"].get(arm) not in (digest, None)]
    yield from _clause("arm", changed, "changed")
    for key in ("expect", "baseline", "compare", "margin"):
        if (before.get(key) or None) != (after.get(key) or None):
            yield f"the study's {key} was changed"


def _metrics(plan: Mapping[str, Any]) -> list[str]:
    named = [plan.get("metric", "accuracy"), *(each.get("metric") for each in plan.get("expect", ()))]
    return list(dict.fromkeys(filter(None, named)))


def _clause(noun: str, names: Sequence[str], verb: str) -> list[str]:
    subject = f"the {noun}s {listed(names)} were" if len(names) > 1 else f"the {noun} {''.join(names)} was"
    return [f"{subject} {verb}"] if names else []
