"""From a study file, and overrides, to the checked spec of each arm."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from zerorl.analysis.claims import OWN_START, Expectation
from zerorl.analysis.measures import MEASURES, find_measure
from zerorl.errors import ZerorlError, nearest
from zerorl.experiment.default_folders import RUNS
from zerorl.experiment.identity import Identity
from zerorl.plugins.loading import find_plugin, name_of
from zerorl.report.exhibits import slug
from zerorl.seeds import derive
from zerorl.spec.idle import refuse_idle
from zerorl.spec.loading import KEYS, Overrides, base_spec, changed_spec, find_yaml, flatten, pairs, read_yaml, reworded
from zerorl.spec.run import DEFAULTS, RunSpec
from zerorl.spec.section import Commas
from zerorl.spec.tables import is_table, save_table
from zerorl.system.progress import say

MAX_ARMS = 64
MAX_SEEDS = 30
Name = Annotated[str, Field(min_length=1, max_length=100)]


class StudyFile(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    question: str = Field("", max_length=1000)
    """What the study asks. It heads the report."""
    claim: str = Field("", max_length=300)
    """The published claim that the study tests."""
    paper: str = Field("", max_length=300)
    """Where that claim is made."""
    prediction: str = Field("", max_length=1000)
    """What you expect, written before the study runs. The report shows it beside the verdict."""
    expect: tuple[Expectation, ...] = Field((), max_length=MAX_ARMS)
    """The comparisons that test the claim. The verdict is computed from them."""
    descriptions: dict[Name, Annotated[str, Field(max_length=300)]] = {}
    """Arms and evaluation sets in plain words, by name."""
    margin: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The smallest difference that matters, in points or in the metric's own unit. Default: 5 points."""
    metric: str = "accuracy"
    """What the verdict is about: one of `MEASURES`, or a key of `metrics.jsonl` such as `train/entropy`."""
    base: str = "quickstart"
    """A preset, or a spec file beside the study file."""
    set: dict[str, Any] | None = None
    """Changes to the base for every arm."""
    arms: dict[Name, dict[str, Any] | None] = {}
    """Each arm's name and its own changes."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Keys and their values. Every combination is an arm, crossed with `arms` if there are any."""
    seeds: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**32)], ...], Commas] = Field(
        (0, 1, 2), min_length=1, max_length=MAX_SEEDS
    )
    """Each arm runs once with each."""
    baseline: str | None = None
    """The arm that the others are compared with. Default: the first."""
    compare: tuple[tuple[str, str], ...] = Field((), max_length=MAX_ARMS)
    """Further pairs of arms to compare, such as `[[rl, sft]]`."""
    in_distribution: Annotated[tuple[str, ...], Commas] = ()
    """The evaluation sets of the kind trained on. If there are any, the others are labelled out of distribution."""


@dataclass(frozen=True)
class PlannedArm:
    name: str
    folder: str
    spec: RunSpec
    settings: dict[str, Any]
    """The keys on which the arms differ."""

    @cached_property
    def identity(self) -> Identity:
        """Of the arm's inputs, which all its seeds share, as they were when they were first read."""
        return Identity(self.spec)


@dataclass(frozen=True)
class Plan:
    name: str
    file: StudyFile
    arms: list[PlannedArm]
    stem: str
    """How the names of its default folders begin."""
    usual_folder: Path
    """The first choice of folder. It is the same for more arms or seeds, so that those keep the finished runs."""

    @property
    def varied(self) -> list[str]:
        return _varied(arm.spec for arm in self.arms)

    def describe(self) -> dict[str, Any]:
        """What `study.json` records."""
        return {
            "name": self.name,
            **self.file.model_dump(mode="json", exclude={"base", "set", "arms", "grid"}),
            "baseline": self.file.baseline or self.arms[0].name,
            "arms": [{"name": arm.name, "folder": arm.folder, "settings": arm.settings} for arm in self.arms],
        }


def load_plan(study: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = None) -> Plan:
    """An override is a key of the study, a key of every arm's spec, or `arms.NAME.KEY` for one arm."""
    if isinstance(study, Mapping):  # a new arm or seed must find the same folder
        path, written = Path(f"study-{_suffix(study.get('base'), _identity(study.get('set')))}"), dict(study)
    else:
        written = read_yaml(path := find_yaml(study, "studies"))
    given = dict(pairs(overrides))
    own = {key: given.pop(key) for key in StudyFile.model_fields if key in given}
    if isinstance(own.get("seeds"), str | int):
        own["seeds"] = str(own["seeds"]).strip("[]")
    if own.keys() & {"arms", "grid"}:
        written.pop("expect", None)  # It was about the arms that these replace.
    file = _study_file(path, written | own)
    decisive = sorted(_identity(given).items())
    folder = RUNS / (path.stem + (f"-{_suffix(decisive, own.get('base'))}" if decisive or "base" in own else ""))
    aimed = {key: given.pop(key) for key in list(given) if key.startswith("arms.")}
    everywhere = flatten(given)
    beside = path.parent / file.base
    common = flatten(file.set, f"{path}, set: ")
    base = changed_spec(base_spec(beside if beside.is_file() else file.base), common)

    specs, as_written = {}, {}
    for name, changes in _arms(path, file).items():
        mine = flatten({k.removeprefix(f"arms.{name}."): aimed.pop(k) for k in list(aimed) if _is_for(k, name)})
        if "seed" in {**common, **changes, **everywhere, **mine}:
            raise ZerorlError("A study gives each run its seed. List them under seeds, as in seeds=0,1,2.")
        if replaced := sorted(changes.keys() & everywhere.keys()):
            say(f"Warning: an override replaces the {', '.join(replaced)} that the arm '{name}' has of its own.")
        try:
            as_written[name] = changed_spec(base, changes)
            specs[name] = changed_spec(as_written[name], everywhere | mine)
            refuse_idle(mine, [specs[name]])
            refuse_idle(flatten(file.arms.get(name)), [specs[name], as_written[name]])
        except ZerorlError as error:
            raise ZerorlError(f"Arm '{name}': {error}") from None
    for key in aimed:
        raise ZerorlError(f"'{key}' names no arm and setting. The arms are: {', '.join(specs)}.")
    named = [file.baseline, *(name for pair in file.compare for name in pair), *(each.arm for each in file.expect)]
    named += [each.against for each in file.expect if each.against != OWN_START]
    for name in filter(None, named):
        if name not in specs:
            raise ZerorlError(f"{path}: there is no arm '{name}' to compare with. {nearest(name, specs)}")
    for expected in file.expect:
        if expected.arm == (expected.against or file.baseline or next(iter(specs))):
            raise ZerorlError(
                f"{path}: expect sets '{expected.arm}' against itself. Give against another arm, or '{OWN_START}'."
            )
    refuse_idle(everywhere, specs.values())
    refuse_idle(common | file.grid, [*specs.values(), *as_written.values(), base], f"{path}: ")
    _check_arms(path, specs)
    if file.metric.startswith("pass@") and not all(spec.eval.samples for spec in specs.values()):
        raise ZerorlError(f"{path}: the metric {file.metric} needs eval.samples of 1 or more in every arm.")
    return Plan(path.stem, file, _planned(specs, base), "study" if isinstance(study, Mapping) else path.stem, folder)


def _check_arms(path: Path, specs: dict[str, RunSpec]) -> None:
    """Find their teachers, and the plug-ins that are beside the study file."""
    for name, spec in specs.items():
        if teacher := spec.sft_steps and spec.sft.teacher_arm:
            if teacher not in specs:
                raise ZerorlError(f"Arm '{name}': there is no arm '{teacher}' to learn from. {nearest(teacher, specs)}")
            if not specs[teacher].last_step or (specs[teacher].sft_steps and specs[teacher].sft.teacher_arm):
                raise ZerorlError(f"Arm '{name}': its teacher, '{teacher}', must train, and not from another arm.")
        for plugin, role in spec.user_code.items() if not spec.untrusted_settings else ():
            if (path.parent / f"{plugin.partition(':')[0]}.py").is_file():
                find_plugin(plugin, role, path.parent)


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


def _study_file(path: Path, values: dict[str, Any]) -> StudyFile:
    for key in values:
        if key not in StudyFile.model_fields:
            advice = "Put a run's settings under 'set'." if key in KEYS else nearest(str(key), StudyFile.model_fields)
            raise ZerorlError(f"{path}: a study has no key '{key}'. {advice}")
    try:
        file = StudyFile.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as errors:
        error = errors.errors()[0]
        where = ".".join(map(str, error["loc"][: 3 if error["loc"][0] == "expect" else 2]))
        if error["type"] in ("missing", "extra_forbidden") and error["loc"][0] == "expect":
            problem = "is missing" if error["type"] == "missing" else "is unknown"
            raise ZerorlError(
                f"{path}: {where} {problem}. The keys are: {', '.join(Expectation.model_fields)}."
            ) from None
        raise ZerorlError(f"{path}: {where} cannot be {error['input']!r:.60}: {reworded(error['msg'])}.") from None
    for metric in (file.metric, *(expected.metric for expected in file.expect if expected.metric)):
        if metric not in MEASURES and "/" not in metric:
            raise ZerorlError(
                f"{path}: there is no metric '{metric}'. {nearest(metric, MEASURES)} "
                "A key of the runs' metrics, such as train/entropy or custom/NAME, works too."
            )
    for expected in file.expect:
        metric = expected.metric or file.metric
        has_margin = expected.margin or find_measure(metric).is_share or (metric == file.metric and file.margin)
        if expected.needs_margin and not has_margin:
            raise ZerorlError(
                f"{path}: to expect '{expected.direction}' of {metric}, give a margin: "
                "the smallest difference that matters."
            )
    if len(set(file.seeds)) < len(file.seeds):
        raise ZerorlError(f"{path}: a seed is listed twice. A repeat is not a second trial.")
    return file


def _arms(path: Path, file: StudyFile) -> dict[str, dict[str, Any]]:
    count = max(1, len(file.arms)) * prod(map(len, file.grid.values()))
    if count > MAX_ARMS:
        raise ZerorlError(f"{path} gives {count:,} arms. Give {MAX_ARMS} at most under arms or grid.")
    arms = {}
    for name, changes in (file.arms or {"": None}).items():
        for values in product(*file.grid.values()):
            point = dict(zip(file.grid, values, strict=True))
            parts = [f"{_short_key(key, file.grid)}={_short(value, file.grid[key])}" for key, value in point.items()]
            full = ", ".join(filter(None, [name, *parts])) or "base"
            if full in arms:
                raise ZerorlError(f"{path}: the grid gives '{full}' twice. Remove the repeat, or name the arms.")
            arms[full] = flatten(changes, f"{path}, arm '{name}': ") | flatten(point, f"{path}, grid: ")
    return arms


def _short_key(key: str, keys: Iterable[str]) -> str:
    last = key.rpartition(".")[2]
    return last if sum(other.rpartition(".")[2] == last for other in keys) == 1 else key


def _short(value: Any, values: list[Any]) -> str:
    """A value in an arm's name. Of a path, that is as many of its last parts as tell it from the other `values`."""

    def ending(value: Any, parts: int) -> str:
        value = name_of(value).partition(":")[2] if callable(value) else value
        if isinstance(value, list):
            return "+".join(map(str, value))
        return "/".join(str(value).rstrip("/").split("/")[-parts:])[: 60 * parts]

    parts = next((n for n in range(1, 9) if len({ending(other, n) for other in values}) == len(values)), 1)
    return ending(value, parts)


def _varied(specs: Iterable[RunSpec]) -> list[str]:
    flats = [spec.flat() for spec in specs]
    return [key for key in KEYS if any(flat[key] != flats[0][key] for flat in flats)]


def _planned(specs: dict[str, RunSpec], base: RunSpec) -> list[PlannedArm]:
    flats = {name: spec.flat() for name, spec in specs.items()}
    usual, varied = base.flat(), _varied(specs.values())
    arms: dict[str, PlannedArm] = {}
    for name, spec in specs.items():
        folder = slug(name) or "arm"
        if folder in arms:
            raise ZerorlError(f"The arms '{arms[folder].name}' and '{name}' would share a folder. Rename one.")
        if twin := next((arm for arm in arms.values() if arm.spec == spec), None):
            say(f"Warning: the arms '{twin.name}' and '{name}' have the same settings.")
        settings = {key: flats[name][key] for key in varied if key == "stages" or flats[name][key] != usual[key]}
        arms[folder] = PlannedArm(name, folder, spec, settings)
    return list(arms.values())
