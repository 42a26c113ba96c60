"""Where a run goes if no folder is named: to the one that holds it already, or else to a new one."""

import glob
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path

from zerorl.errors import ChangedError, ZerorlError
from zerorl.experiment.identity import Identity, changed_plugins, check_folder, check_settings, identify
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import RunFolder

RUNS = Path("runs")


def run_folder_for(spec: RunSpec, stem: str, suffix: str) -> Path:
    """`runs/STEM` with `suffix`, and a number if other inputs have taken that name. Only that folder is extended."""
    usual, identity = RUNS / (stem + suffix), cache(lambda: identify(spec))
    for path in folders_like(usual, stem):
        if holds_run(RunFolder(path), spec, identity, may_extend=path == usual):
            return path
    return next(path for path in numbered(usual) if _is_free(RunFolder(path)))


def folders_like(usual: Path, stem: str) -> list[Path]:
    """`usual`, and then the other folders that the same preset or study has been run into."""
    return [usual, *sorted({*RUNS.glob(glob.escape(stem)), *RUNS.glob(f"{glob.escape(stem)}-*")} - {usual})]


def numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in count(2):
        yield path.with_name(f"{path.name}-{number}")


def holds_run(folder: RunFolder, spec: RunSpec, identity: Callable[[], Identity], may_extend: bool = False) -> bool:
    """Whether the folder has results of this spec on today's inputs. The inputs are read only if the settings agree."""
    try:
        if not folder.exists() or (folder.spec().grpo.steps != spec.grpo.steps and not may_extend):
            return False
        check_settings(folder, spec)
    except ZerorlError:
        return False
    if not folder.has_results():
        return False
    today = identity()
    try:
        check_folder(folder, spec, identity)
    except ChangedError:
        return False
    # A run that is mended, or is extended under a falling learning rate, is not what an empty folder would give.
    stored, info = folder.spec(), folder.info()
    is_extended = stored.grpo_steps != spec.grpo_steps or info.get("extended")
    if changed_plugins(folder, today) or info.get("mended") or (is_extended and spec.grpo.schedule != "constant"):
        return False
    return stored.model == spec.model  # The report names the model.


def _is_free(folder: RunFolder) -> bool:
    return (
        not folder.has_results()
        if folder.exists()
        else not folder.path.is_file() and not any(folder.path.glob("[!.]*"))
    )
