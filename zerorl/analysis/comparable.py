"""Whether a study's run had the inputs that its arm states. One that did not is left out of every comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

from zerorl.analysis.summary import Summary

ONLY_TRAINING = ("seed", "recipe", "grpo.", "sft.", "lora.", "reward.")
"""Without `data.pass_rate`, these settings change neither the problems nor the starting weights."""


def unstated_difference(run: Summary, arm: Mapping[str, Any], others: Sequence[Summary]) -> str | None:
    """`arm` is its entry in `study.json`, with the digests that were taken as the study last began."""
    if (planned := arm.get("identity")) is None:
        return next(filter(None, (_earlier_difference(run, other) for other in others)), None)
    info = run.info
    if "inputs" not in info:  # It was finished under an earlier format, and checked as the study began.
        return None
    changed = [name for name, digest in planned["inputs"].items() if info["inputs"].get(name) != digest]
    changed += [name for name, digest in planned["code"].items() if info["code"].get(name) != digest]
    changed += ["the grader"] if info["grader"] not in planned["graders"] else []
    theirs = {path: digest for other in reversed(others) for path, digest in _files(other).items()}
    changed += [path for path, digest in _files(run).items() if theirs.get(path, digest) != digest]
    return changed[0] if changed else None


def _files(run: Summary) -> dict[str, str]:
    return {path: digest for files in run.info.get("files", {}).values() for path, digest in files.items()}


def _earlier_difference(run: Summary, other: Summary) -> str | None:
    """A study of format 1 or 2 recorded no digests of its own, so its runs are held against each other."""
    ours, theirs = run.spec.identity(), other.spec.identity()
    for name, digest in run.info.get("code", {}).items():
        if other.info.get("code", {}).get(name, digest) != digest:
            return name
    if run.spec.data.pass_rate or any(ours[key] != theirs[key] and not key.startswith(ONLY_TRAINING) for key in ours):
        return None
    for key, name in (("data_hash", "the data"), ("model_hash", "the starting model")):
        if len({run.info.get(key), other.info.get(key)} - {None}) > 1:
            return name
    return None
