"""What a study file may say, and the arms that it stands for."""

from collections.abc import Iterable
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from zerorl.analysis.claims import Expectation
from zerorl.analysis.measures import find_measure, measure_names
from zerorl.errors import ZerorlError, nearest
from zerorl.plugins.loading import name_of
from zerorl.spec.loading import KEYS, flatten, reworded
from zerorl.spec.section import Commas

MAX_ARMS = 64
MAX_SEEDS = 30
MAX_CANDIDATES = 32
FIRST_TUNING_SEED = 900_000_000
"""Tuning takes this seed and the next few, one for each round."""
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
    """What the verdict is about: a measure's name, or a key of `metrics.jsonl` such as `train/entropy`."""
    base: str = "quickstart"
    """A preset, or a spec file beside the study file."""
    set: dict[str, Any] | None = None
    """Changes to the base for every arm."""
    arms: dict[Name, dict[str, Any] | None] = {}
    """Each arm's name and its own changes."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Keys and their values. Every combination is an arm, crossed with `arms` if there are any."""
    tune: dict[str, Any] = {}
    """Keys and the values from which each arm chooses, on validation problems. An arm may have its own `tune`."""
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


def read_study_file(path: Path, values: dict[str, Any]) -> StudyFile:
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
        if metric not in measure_names() and "/" not in metric:
            raise ZerorlError(
                f"{path}: there is no metric '{metric}'. {nearest(metric, measure_names())} "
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
    if any(0 <= seed - FIRST_TUNING_SEED < MAX_CANDIDATES for seed in file.seeds):
        raise ZerorlError(f"{path}: the seeds near {FIRST_TUNING_SEED} are kept for tuning. Choose others.")
    return file


def tuning_grid(values: Any, where: str) -> dict[str, list[Any]]:
    """A `tune` by dotted key."""
    if not isinstance(values, dict | None):
        raise ZerorlError(f"{where}tune takes keys with lists of values, as in {{grpo.learning_rate: [1e-5, 3e-5]}}.")
    grid = flatten(values, f"{where}tune: ")
    for key, options in grid.items():
        if not isinstance(options, list) or len(options) < 2:
            raise ZerorlError(f"{where}tune needs a list of two values or more for {key}.")
        if key in ("seed", "stages", "grpo.steps") or key.startswith(("eval.", "budget.")):
            raise ZerorlError(f"{where}{key} cannot be tuned, since arms are compared under it. Vary it with grid.")
    return grid


def arms_in(path: Path, file: StudyFile) -> dict[str, tuple[dict[str, Any], dict[str, list[Any]]]]:
    """For each arm, its own settings and its own `tune`."""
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
            own, where = dict(changes or {}), f"{path}, arm '{name}': "
            grid = tuning_grid(own.pop("tune", None), where)
            arms[full] = flatten(own, where) | flatten(point, f"{path}, grid: "), grid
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
