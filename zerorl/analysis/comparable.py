"""Whether a study's run had the inputs that its arm states. One that did not is left out of every comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

from zerorl import migrations
from zerorl.analysis.summary import Summary


def unstated_difference(run: Summary, arm: Mapping[str, Any], others: Sequence[Summary]) -> str | None:
    """`arm` is its entry in `study.json`, with the digests that were taken as the study last began."""
    if (planned := arm.get("identity")) is None:
        return migrations.difference(_recorded(run), map(_recorded, others))
    info = run.info
    if migrations.is_earlier(info):  # It was finished under an earlier format, and checked as the study began.
        return None
    changed = [name for name, digest in planned["inputs"].items() if info["inputs"].get(name) != digest]
    changed += [name for name, digest in planned["code"].items() if info["code"].get(name) != digest]
    changed += ["the grader"] if info["grader"] not in planned["graders"] else []
    theirs = {path: digest for other in reversed(others) for path, digest in _files(other).items()}
    changed += [path for path, digest in _files(run).items() if theirs.get(path, digest) != digest]
    return changed[0] if changed else None


def _files(run: Summary) -> dict[str, str]:
    return {path: digest for files in run.info.get("files", {}).values() for path, digest in files.items()}


def _recorded(run: Summary) -> dict[str, Any]:
    return run.info | {"settings": run.spec.identity()}
