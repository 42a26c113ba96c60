"""A study's folder keeps each edit of its plan in `plans/`, with all that it takes to run that plan again."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from zerorl import migrations
from zerorl.errors import ZerorlError
from zerorl.plugins.bundles import unbundled
from zerorl.spec.loading import KEYS, Overrides, changed_spec, dump_yaml, pairs, read_yaml
from zerorl.store.run_folder import RunFolder, study_run
from zerorl.study.folders import earlier_edit, stored_study
from zerorl.study.plan import Plan, load_plan, plan_of
from zerorl.study.study_file import StudyFile
from zerorl.system.files import replacing, write_text
from zerorl.system.text import read_text
from zerorl.system.trust import action_of, is_trusted, trust_file, trust_folder, untrusted

JUDGED_BY = ("seeds", "metric", "expect", "baseline", "compare", "margin")
"""With the arms, these decide the verdict."""
TABLE = re.compile(r"(.*table-[0-9a-f]{12}\.jsonl)(@[\d-]+)?")
"""The file to which a table in memory was saved, perhaps with levels."""


def _plans_with(plan: Plan, earlier: Path | None) -> list[dict[str, Any]]:
    """The `plans` for `study.json`: those of the `earlier` folder, and this one unless it is no edit."""
    plans, described = plans_with_results(earlier) if earlier else [], plan.describe()
    entry = {key: described[key] for key in JUDGED_BY} | {"arms": {arm.name: arm.digest for arm in plan.arms}}
    is_same = earlier and entry.items() <= plans[-1].items()
    if is_same and earlier and (last := latest_plan(earlier)).exists():
        is_same = read_text(last) == dump_yaml(_written(plan))
    return plans if is_same else [*plans, entry | {"time": datetime.now(UTC).isoformat(timespec="seconds")}]


@contextmanager
def record_plan(plan: Plan, out: Path) -> Iterator[list[dict[str, Any]]]:
    """Gives the `plans` for `study.json`. The files follow that, since it is what makes the folder a study's."""
    earlier = out if stored_study(out) else earlier_edit(plan, out)
    yield (plans := _plans_with(plan, earlier))
    if earlier and earlier != out and (earlier / "plans").is_dir():
        shutil.copytree(earlier / "plans", out / "plans", dirs_exist_ok=True)
    write_text(file := out / "plans" / f"{len(plans)}.yaml", dump_yaml(_written(plan)))
    trust_file(file)
    if plan.bundle:
        with replacing(file.with_suffix(".pkl")) as partial:
            partial.write_bytes(plan.bundle)
        trust_file(file.with_suffix(".pkl"))
    sources = {source for arm in plan.arms for source in (arm.spec.data.source, *arm.spec.eval.sets)}
    for table in (Path(match[1]) for match in map(TABLE.fullmatch, sources) if match):
        if not (file.parent / table.name).exists():
            with replacing(file.parent / table.name) as partial:
                shutil.copyfile(table, partial)


@contextmanager
def opened_plan(study: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides, trust: bool) -> Iterator[Plan]:
    """The plan of a name, a file, a dict or a study's folder. A folder's plug-ins are at hand until this ends."""
    if isinstance(study, Mapping) or not (folder := _study_of(path := Path(study).expanduser())):
        yield load_plan(study, overrides)
        return
    stored = trained_study(folder)
    if trust:
        trust_folder(folder)
    file = path if path.is_file() else latest_plan(folder)
    written = _with_tables(read_yaml(file), file.parent) if file.exists() else _from_runs(folder)
    for settings in (written.get("set") or {}, *(written.get("arms") or {}).values()):
        known = {key: value for key, value in migrations.settings(settings).items() if key in (*KEYS, "tune")}
        settings.clear()
        settings.update(known)
    plan = plan_of(file, written, overrides, is_stored=True)
    vouching = [file] if file.exists() else list(folder.glob("runs/*/*/spec.yaml"))
    named = {value for _, value in pairs(overrides) if isinstance(value, str)}  # These are the user's own word.
    active = sorted({name for arm in plan.every_arm for name in arm.spec.active_settings} - named)
    vouching += [pickle] if (pickle := file.with_suffix(".pkl")).exists() else []
    if active and not all(map(is_trusted, vouching)):
        raise untrusted(folder, action_of(active[0]), "study")
    with plugins_of(file):
        yield replace(plan, name=stored["name"], stem="", usual_folder=folder)


def trained_study(folder: Path) -> dict[str, Any]:
    """The folder's `study.json`, unless that only scores another study's models."""
    if source := (stored := stored_study(folder)).get("scores_of"):
        raise ZerorlError(f"{folder} only holds scores. Name the study that trained its models: {source}")
    return stored


def latest_plan(folder: Path) -> Path:
    return folder / "plans" / f"{len(stored_study(folder).get('plans', ()))}.yaml"


@contextmanager
def plugins_of(plan_file: Path) -> Iterator[None]:
    """An untrusted pickle is left alone. What needs it is refused where its name is met."""
    file = plan_file.with_suffix(".pkl")
    with unbundled(file.read_bytes() if is_trusted(file) else b""):
        yield


def _study_of(path: Path) -> Path | None:
    folder = path.parent.parent if path.is_file() and path.parent.name == "plans" else path
    return folder if (folder / "study.json").is_file() else None


def _written(plan: Plan) -> dict[str, Any]:
    """A study file that depends on no preset."""
    common, arms = plan.base.flat(), {}
    for arm in plan.arms:
        own = arm.spec.flat()
        changes = {key: value for key, value in own.items() if value != common[key]}
        # A recipe, a budget or a saved model brings settings with it, which the arm may have changed back.
        changes |= {
            key: own[key] for key, value in changed_spec(plan.base, changes).flat().items() if value != own[key]
        }
        changes = {key: value for key, value in changes.items() if key != "seed"}
        arms[arm.name] = changes | ({"tune": arm.grid} if arm.grid else {})
    return _wording(plan.describe()) | {"arms": arms, "set": {k: v for k, v in common.items() if k != "seed"}}


def _wording(described: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in described.items() if key in StudyFile.model_fields and key != "arms"}


def _from_runs(folder: Path) -> dict[str, Any]:
    """The plan of a study that stored none."""
    stored, arms = stored_study(folder), {}
    for arm in stored["arms"]:
        runs = [RunFolder(folder / study_run(arm["folder"], seed)) for seed in stored["seeds"]]
        if not (run := next((run for run in runs if run.exists()), None)):
            raise ZerorlError(
                f"{folder} holds no plan, and its arm '{arm['name']}' never began. Name the study's file."
            )
        arms[arm["name"]] = {key: value for key, value in run.spec().flat().items() if key != "seed"}
    return _wording(stored) | {"set": dict(arms[stored["baseline"]]), "arms": arms}


def _with_tables(value: Any, folder: Path) -> Any:
    """A table that is not in this machine's cache is read from the folder."""
    if isinstance(value, dict):
        return {key: _with_tables(inner, folder) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_tables(inner, folder) for inner in value]
    match = isinstance(value, str) and TABLE.fullmatch(value)
    if match and not Path(match[1]).exists() and (kept := folder / Path(match[1]).name).exists():
        return f"{kept.resolve()}{match[2] or ''}"
    return value


def plans_with_results(folder: Path) -> list[dict[str, Any]]:
    """The folder's record, in which the last plan is given the seeds that each arm has finished."""
    stored = stored_study(folder)
    unrecorded = {key: stored[key] for key in JUDGED_BY if key in stored}
    *earlier, last = stored.get("plans") or [unrecorded | {"arms": {arm["name"]: None for arm in stored["arms"]}}]
    finished = {
        arm["name"]: [seed for seed in stored["seeds"] if RunFolder(folder / study_run(arm["folder"], seed)).finished()]
        for arm in stored["arms"]
    }
    return [*earlier, last | {"finished": finished}]
