"""From a study file, and overrides, to the checked spec of each arm."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Self

from zerorl.analysis.claims import OWN_START
from zerorl.errors import ZerorlError, nearest
from zerorl.experiment.default_folders import RUNS
from zerorl.experiment.identity import NAMES_OF_CONTENTS, Identity
from zerorl.plugins.bundles import bundle
from zerorl.plugins.loading import export_plugins, find_plugin, name_of
from zerorl.report.exhibits import slug
from zerorl.seeds import derive
from zerorl.spec.budget import OPEN_ENDED
from zerorl.spec.idle import idle_settings, refuse_idle
from zerorl.spec.loading import (
    KEYS,
    Overrides,
    base_spec,
    changed_spec,
    find_yaml,
    flatten,
    pairs,
    read_value,
    read_yaml,
)
from zerorl.spec.run import DEFAULTS, RunSpec
from zerorl.spec.tables import is_table, save_table
from zerorl.store.run_folder import study_run
from zerorl.study.study_file import MAX_CANDIDATES, StudyFile, arms_in, read_study_file, tuning_grid
from zerorl.system.progress import say

NESTED_KEYS = ("set", "arms", "grid", "tune", "expect", "compare", "descriptions")


@dataclass(frozen=True, eq=False)
class PlannedArm:
    name: str
    folder: str
    spec: RunSpec
    settings: dict[str, Any] = field(default_factory=dict)
    """The keys on which the arms differ."""
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """The keys that are tuned for it, with their values."""
    candidates: tuple["PlannedArm", ...] = ()
    """Until it is tuned, the arm with each combination of those values."""
    origin: "PlannedArm | None" = None
    """An arm that names the same inputs, which need not be read twice."""

    @cached_property
    def identity(self) -> Identity:
        """Of the arm's inputs, which all its seeds share, as they were when they were first read."""
        return self.origin.identity.with_spec(self.spec) if self.origin else Identity(self.spec)

    @cached_property
    def plugins(self) -> bytes:
        return self.origin.plugins if self.origin else export_plugins(self.spec.user_code)

    @cached_property
    def digest(self) -> str:
        """Of its settings, inputs and code. Keys at their defaults are left out, since a release may add some."""
        usual, contents = DEFAULTS.identity(), self.identity.contents()
        changed = [(k, v) for k, v in self.spec.identity().items() if v != usual[k] and k not in NAMES_OF_CONTENTS]
        code = [(name, found.digest) for name, found in contents.code.items()]
        return short_digest(
            sorted(changed), sorted(contents.inputs.items()), sorted(code), self.candidates and self.grid
        )

    @property
    def tuned_values(self) -> dict[str, Any]:
        flat = self.spec.flat()
        return {key: flat[key] for key in self.grid}

    def variant(self, name: str, folder: str, changes: Mapping[str, Any]) -> "PlannedArm":
        """The arm with `changes` that name no other inputs."""
        return PlannedArm(name, folder, changed_spec(self.spec, changes), origin=self)

    def describe(self) -> dict[str, Any]:
        entry = {"name": self.name, "folder": self.folder, "settings": self.settings}
        chosen = None if self.candidates else self.tuned_values
        return entry | ({"tuning": {"grid": self.grid, "chosen": chosen}} if self.grid else {})


@dataclass(frozen=True)
class PlannedRun:
    arm: PlannedArm
    seed: int

    @property
    def place(self) -> str:
        return study_run(self.arm.folder, self.seed)

    @property
    def label(self) -> str:
        return f"{self.arm.name}, seed {self.seed}"

    @property
    def identity(self) -> Identity:
        return self.arm.identity.with_seed(self.seed)


@dataclass(frozen=True)
class Plan:
    name: str
    file: StudyFile
    base: RunSpec
    """What the arms have in common."""
    arms: list[PlannedArm]
    stem: str
    """How the names of its default folders begin. It is empty for a plan that was read from a study's folder."""
    usual_folder: Path
    """The first choice of folder. It is the same for more arms or seeds, so that those keep the finished runs."""

    @property
    def varied(self) -> list[str]:
        return _varied(arm.spec for arm in self.arms)

    @property
    def runs(self) -> list[PlannedRun]:
        """An arm's seeds come together, so workers seldom wait."""
        return [PlannedRun(arm, seed) for arm in self.arms for seed in self.file.seeds]

    @property
    def every_arm(self) -> list[PlannedArm]:
        """The arms, and the candidates of those that are to be tuned."""
        return [each for arm in self.arms for each in (arm, *arm.candidates)]

    @cached_property
    def bundle(self) -> bytes:
        """The plug-ins, for the study's folder."""
        return bundle({name: role for arm in self.every_arm for name, role in arm.spec.user_code.items()})

    def as_tuned_in(self, stored: Mapping[str, Any]) -> Self:
        """With the values that the study of this `study.json` chose, for each arm that had the same grid there."""
        tunings = {arm["name"]: arm.get("tuning", {}) for arm in stored.get("arms", ())}

        def chosen(arm: PlannedArm) -> PlannedArm:
            tuning = tunings.get(arm.name, {})
            same = arm.candidates if tuning.get("grid") == arm.grid else ()
            return next((each for each in same if each.tuned_values == tuning["chosen"]), arm)

        return replace(self, arms=list(map(chosen, self.arms)))

    def describe(self) -> dict[str, Any]:
        """What `study.json` records."""
        return {
            "name": self.name,
            **self.file.model_dump(mode="json", exclude={"base", "set", "arms", "grid", "tune"}),
            "baseline": self.file.baseline or self.arms[0].name,
            "arms": [arm.describe() for arm in self.arms],
        }


def short_digest(*parts: object) -> str:
    return f"{derive(*parts) % 16**10:010x}"


def load_plan(study: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = None) -> Plan:
    """An override is a key of the study, a key of every arm's spec, or `arms.NAME.KEY` for one arm."""
    if isinstance(study, Mapping):  # a new arm or seed must find the same folder
        path = Path(f"study-{_suffix(study.get('base'), _identity(study.get('set')))}")
        return replace(plan_of(path, dict(study), overrides), stem="study")
    return plan_of(path := find_yaml(study, "studies"), read_yaml(path), overrides)


def plan_of(path: Path, written: dict[str, Any], overrides: Overrides, is_stored: bool = False) -> Plan:
    """A plan that `is_stored` in a study's folder spells out every setting, idle ones too, and imports no plug-in."""
    given = dict(pairs(overrides))
    own = {key: given.pop(key) for key in StudyFile.model_fields if key in given}
    own |= {key: read_value(key, own[key]) for key in NESTED_KEYS if isinstance(own.get(key), str)}
    if isinstance(own.get("seeds"), str | int):
        own["seeds"] = str(own["seeds"]).strip("[]")
    if own.keys() & {"arms", "grid"}:
        written.pop("expect", None)  # It was about the arms that these replace.
    file = read_study_file(path, written | own)
    decisive = sorted(_identity(given).items())
    folder = RUNS / (path.stem + (f"-{_suffix(decisive, own.get('base'))}" if decisive or "base" in own else ""))
    aimed = {key: given.pop(key) for key in list(given) if key.startswith("arms.")}
    everywhere = flatten(given)
    beside = path.parent / file.base
    common, tune = flatten(file.set, f"{path}, set: "), tuning_grid(file.tune, f"{path}: ")
    base = changed_spec(base_spec(beside if beside.is_file() else file.base), common)

    specs, as_written, grids = {}, {}, {}
    for name, (changes, own_tune) in arms_in(path, file).items():
        mine = flatten({k.removeprefix(f"arms.{name}."): aimed.pop(k) for k in list(aimed) if _is_for(k, name)})
        if "seed" in {**common, **changes, **everywhere, **mine}:
            raise ZerorlError("A study gives each run its seed. List them under seeds, as in seeds=0,1,2.")
        if replaced := sorted(changes.keys() & everywhere.keys()):
            say(f"Warning: an override replaces the {', '.join(replaced)} that the arm '{name}' has of its own.")
        try:
            as_written[name] = changed_spec(base, changes)
            specs[name] = changed_spec(as_written[name], everywhere | mine)
            refuse_idle(mine | own_tune, [specs[name]])
            if not is_stored:
                refuse_idle(changes if name in file.arms else {}, [specs[name], as_written[name]])
        except ZerorlError as error:
            raise ZerorlError(f"Arm '{name}': {error}") from None
        fixed = {*everywhere, *mine, *file.grid, *idle_settings(specs[name])}
        # Of the keys that every arm tunes, only the prompt's change an arm that does not train.
        shared = {key: values for key, values in tune.items() if specs[name].trains or key.startswith("prompt.")}
        grids[name] = {
            key: values for key, values in (shared | own_tune).items() if not {key, key.partition(".")[0]} & fixed
        }
        if not is_stored and (replaced := sorted(changes.keys() & grids[name].keys())):
            say(f"Note: tune replaces the {', '.join(replaced)} that the arm '{name}' has of its own.")
    for key in aimed:
        raise ZerorlError(f"'{key}' names no arm and setting. The arms are: {', '.join(specs)}.")
    _check_names(path, file, list(specs))
    refuse_idle(everywhere, specs.values())
    refuse_idle(tune, specs.values(), f"{path}, tune: ")
    if not is_stored:
        refuse_idle(common | file.grid, [*specs.values(), *as_written.values(), base], f"{path}: ")
    _check_teachers(specs, grids)
    if file.metric.startswith("pass@") and not all(spec.eval.samples for spec in specs.values()):
        raise ZerorlError(f"{path}: the metric {file.metric} needs eval.samples of 1 or more in every arm.")
    plan = Plan(path.stem, file, base, _planned(specs, grids, base), path.stem, folder)
    for spec in (arm.spec for arm in plan.every_arm if not is_stored and not arm.spec.untrusted_settings):
        for plugin, role in spec.user_code.items():
            if (path.parent / f"{plugin.partition(':')[0]}.py").is_file():
                find_plugin(plugin, role, path.parent)
    return plan


def _check_names(path: Path, file: StudyFile, arms: list[str]) -> None:
    named = [file.baseline, *(name for pair in file.compare for name in pair), *(each.arm for each in file.expect)]
    named += [each.against for each in file.expect if each.against != OWN_START]
    for name in filter(None, named):
        if name not in arms:
            raise ZerorlError(f"{path}: there is no arm '{name}' to compare with. {nearest(name, arms)}")
    for expected in file.expect:
        if expected.arm == (expected.against or file.baseline or arms[0]):
            raise ZerorlError(
                f"{path}: expect sets '{expected.arm}' against itself. Give against another arm, or '{OWN_START}'."
            )


def _check_teachers(specs: dict[str, RunSpec], grids: dict[str, Any]) -> None:
    for name, spec in specs.items():
        if teacher := spec.sft_steps and spec.sft.teacher_arm:
            if teacher not in specs:
                raise ZerorlError(f"Arm '{name}': there is no arm '{teacher}' to learn from. {nearest(teacher, specs)}")
            if not specs[teacher].last_step or (specs[teacher].sft_steps and specs[teacher].sft.teacher_arm):
                raise ZerorlError(f"Arm '{name}': its teacher, '{teacher}', must train, and not from another arm.")
            if grids[name] or grids[teacher]:
                raise ZerorlError(f"Arm '{name}' learns from '{teacher}', so neither can be tuned. Give fixed values.")


def _identity(settings: Any) -> Any:
    """Without the settings that cannot change a result, so that a study resumes after one of them is changed."""
    operational = set(KEYS) - DEFAULTS.identity().keys()
    return {k: v for k, v in settings.items() if k not in operational} if isinstance(settings, Mapping) else settings


def _suffix(*settings: Any) -> str:
    """The end of a folder's name, which must be the same in every process."""

    def named(value: Any) -> Any:
        if callable(value) or (is_table(value) and not isinstance(value, list)):
            return name_of(value) if callable(value) else save_table(value)
        if isinstance(value, dict):
            return {named(key): named(inner) for key, inner in value.items()}
        return type(value)(map(named, value)) if type(value) in (list, tuple) else value

    return f"{derive(*map(named, settings)) % 16**6:06x}"


def _is_for(key: str, arm: str) -> bool:
    return key.startswith(f"arms.{arm}.") and not re.match(r"\d", key.removeprefix(f"arms.{arm}."))


def _varied(specs: Iterable[RunSpec]) -> list[str]:
    flats = [spec.flat() for spec in specs]
    return [key for key in KEYS if any(flat[key] != flats[0][key] for flat in flats)]


def _planned(specs: dict[str, RunSpec], grids: dict[str, Any], base: RunSpec) -> list[PlannedArm]:
    flats = {name: spec.flat() for name, spec in specs.items()}
    usual, varied = base.flat(), _varied(specs.values())
    arms: dict[str, PlannedArm] = {}
    for name, spec in specs.items():
        folder = slug(name) or "arm"
        if folder in arms:
            raise ZerorlError(f"The arms '{arms[folder].name}' and '{name}' would share a folder. Rename one.")
        if twin := next((arm for arm in arms.values() if arm.spec == spec and grids[arm.name] == grids[name]), None):
            say(f"Warning: the arms '{twin.name}' and '{name}' have the same settings.")
        settings = {key: flats[name][key] for key in varied if key == "stages" or flats[name][key] != usual[key]}
        if spec.grpo.steps == OPEN_ENDED:  # Its budget says more.
            settings.pop("grpo.steps", None)
        arm = PlannedArm(name, folder, spec, settings)
        try:
            arms[folder] = _with_candidates(arm, grids[name]) if grids[name] else arm
        except ZerorlError as error:
            raise ZerorlError(f"Arm '{name}', tune: {error}") from None
    return list(arms.values())


def _with_candidates(arm: PlannedArm, written: dict[str, list[Any]]) -> PlannedArm:
    """Each candidate has a folder of its own, so a wider grid can choose another and lose no run."""
    if (count := prod(map(len, written.values()))) > MAX_CANDIDATES:
        raise ZerorlError(f"there are {count:,} combinations. Give {MAX_CANDIDATES} at most.")
    points = [dict(zip(written, values, strict=True)) for values in product(*written.values())]
    specs = [changed_spec(arm.spec, flatten(point)) for point in points]
    points = [{key: flat[key] for key in written} for flat in map(RunSpec.flat, specs)]
    if len(set(map(repr, points))) < len(points):
        raise ZerorlError("a value is listed twice.")
    grid = {key: list({repr(point[key]): point[key] for point in points}.values()) for key in written}
    candidates = tuple(
        PlannedArm(arm.name, f"{arm.folder}@{short_digest(sorted(point.items()))}", spec, arm.settings | point, grid)
        for spec, point in zip(specs, points, strict=True)
    )
    return replace(arm, folder=f"{arm.folder}@untuned", grid=grid, candidates=candidates)
