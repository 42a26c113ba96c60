"""Where a run goes if no folder is named: to the one that holds it already, or else to a new one."""

import glob
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from zerorl.errors import ChangedError, ZerorlError
from zerorl.experiment.identity import Identity, changed_plugins, check_folder, check_settings
from zerorl.plugins.loading import record_code
from zerorl.seeds import derive
from zerorl.spec.loading import base_spec
from zerorl.spec.run import RunSpec
from zerorl.store.run_folder import RunFolder

RUNS = Path("runs")


def default_folder(name_or_path: str | os.PathLike[str], spec: RunSpec) -> Path:
    """The folder under `runs/` that holds this spec's run on today's data, weights and code, or else a new one.

    Its name is the preset's, with a suffix that depends on the changed settings and on the plug-ins' code.
    """
    spec.check_trusted()
    base = base_spec(name_or_path).identity()
    changed = sorted((key, value) for key, value in spec.identity().items() if value != base[key])
    changed += [(name, found.digest) for name, found in record_code(spec.user_code).items()]
    suffix = f"-seed{spec.seed}" if changed == [("seed", spec.seed)] else f"-{derive(changed) % 16**6:06x}"
    return run_folder_for(Identity(spec), Path(name_or_path).stem, suffix if changed else "")


def run_folder_for(identity: Identity, stem: str, suffix: str) -> Path:
    """`runs/STEM` with `suffix`, and a number if other inputs have taken that name. Only that folder is extended."""
    usual = RUNS / (stem + suffix)
    for path in folders_like(usual, stem):
        if holds_run(RunFolder(path), identity, may_extend=path == usual):
            return path
    return next(path for path in numbered(usual) if _is_free(RunFolder(path)))


def folders_like(usual: Path, stem: str) -> list[Path]:
    """`usual`, and then the other folders that the same preset or study has been run into."""
    return [usual, *sorted({*RUNS.glob(glob.escape(stem)), *RUNS.glob(f"{glob.escape(stem)}-*")} - {usual})]


def numbered(path: Path) -> Iterator[Path]:
    yield path
    for number in count(2):
        yield path.with_name(f"{path.name}-{number}")


def holds_run(folder: RunFolder, identity: Identity, may_extend: bool = False) -> bool:
    """Whether the folder has results of this spec on today's inputs. The inputs are read only if the settings agree."""
    spec = identity.spec
    try:
        if not folder.exists() or (folder.spec().grpo.steps != spec.grpo.steps and not may_extend):
            return False
        check_settings(folder, spec)
    except ZerorlError:
        return False
    if not folder.has_results():
        return False
    identity.contents()  # A fault in the inputs is no reason to look for another folder.
    try:
        check_folder(folder, identity)
    except ChangedError:
        return False
    # A run that is mended, or is extended under a falling learning rate, is not what an empty folder would give.
    stored, info = folder.spec(), folder.info()
    is_extended = stored.grpo_steps != spec.grpo_steps or info.get("extended")
    if changed_plugins(folder, identity) or info.get("mended") or (is_extended and spec.grpo.schedule != "constant"):
        return False
    return stored.model == spec.model  # The report names the model.


def _is_free(folder: RunFolder) -> bool:
    if folder.exists():
        return not folder.has_results()
    return not folder.path.is_file() and not any(folder.path.glob("[!.]*"))
