"""Each arm chooses its values by successive halving, on validation problems and on seeds that no verdict uses.

A round trains the candidates that are left with one more seed, and keeps the better half by their mean. Every trial
runs to its end, since a short one favours high learning rates.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from zerorl.analysis.arms import Arm
from zerorl.analysis.measures import find_measure
from zerorl.analysis.sensitivity import choice
from zerorl.analysis.summary import Summary
from zerorl.errors import ZerorlError
from zerorl.spec.budget import OPEN_ENDED, tokens_in
from zerorl.store.run_folder import RunFolder
from zerorl.study.batches import RunBatch
from zerorl.study.plan import Plan, PlannedArm, PlannedRun
from zerorl.study.study_file import FIRST_TUNING_SEED
from zerorl.system.files import remove
from zerorl.system.progress import say

T = TypeVar("T", bound=Hashable)


def halving(
    candidates: Mapping[str, Sequence[T]], score: Callable[[list[T], int], Sequence[float]]
) -> dict[str, T | None]:
    """Each arm's best candidate, or None if all have failed.

    `score(candidates, round)` gives a score for each, where higher is better and a failure is minus infinity.
    """
    left, totals = {arm: list(own) for arm, own in candidates.items()}, dict[T, float]()
    for number in count():
        if not (trying := [each for own in left.values() if len(own) > 1 for each in own]):
            break
        for each, found in zip(trying, score(trying, number), strict=True):
            totals[each] = totals.get(each, 0.0) + found
        for arm, own in left.items():
            ranked = sorted((each for each in own if totals[each] > -math.inf), key=lambda each: -totals[each])
            left[arm] = ranked[: math.ceil(len(own) / 2)]
    return {arm: own[0] if own else None for arm, own in left.items()}


def trial_count(candidates: int) -> int:
    return candidates + trial_count(math.ceil(candidates / 2)) if candidates > 1 else 0


def check_candidates(arm: PlannedArm) -> None:
    """Easier validation problems would win, so all candidates must have the same."""
    keys = [key for key in arm.grid if key.startswith("data.")]
    if keys and len({each.identity.contents().inputs["the training problems"] for each in arm.candidates}) > 1:
        raise ZerorlError(f"{keys[0]} changes the problems, and so cannot be tuned on them. Vary it with grid.")


def tune(plan: Plan, out: Path, run_batch: RunBatch) -> tuple[list[PlannedArm], dict[str, dict[str, Any]]]:
    """The arms with their values chosen, and for each that was tuned, the record of its trials.

    They are tuned for the study's metric. If that has no better end, as a length has not, they are for accuracy.
    """
    metric = plan.file.metric if find_measure(plan.file.metric).best else "accuracy"
    sign = -1 if find_measure(metric).best == "lowest" else 1
    trials: dict[PlannedArm, list[RunFolder]] = {}

    def score(candidates: list[PlannedArm], number: int) -> list[float]:
        runs = [PlannedRun(_on_validation(each, metric), FIRST_TUNING_SEED + number) for each in candidates]
        folders = [RunFolder(out / run.place) for run in runs]
        distinct = {run.place: run for run, folder in zip(runs, folders, strict=True) if not _has_diverged(folder)}
        for place, error in run_batch(list(distinct.values()), f"trials of tuning's round {number + 1}").items():
            if not _has_diverged(RunFolder(out / place)):
                raise ZerorlError(f"{distinct[place].label} failed: {error}\nThe same command goes on from there.")
        for each, folder in zip(candidates, folders, strict=True):
            trials.setdefault(each, []).append(folder)
            remove(folder.model)
        return [-math.inf if (found := _score(folder, metric)) is None else sign * found for folder in folders]

    chosen, records = halving({arm.name: arm.candidates for arm in plan.arms if arm.candidates}, score), {}
    for arm in (arm for arm in plan.arms if arm.candidates):
        if not (best := chosen[arm.name]):
            raise ZerorlError(f"Arm '{arm.name}' diverged with each of the values that are left. Tune lower rates.")
        say(f"{arm.name} takes {_assignments(best)}.")
        records[arm.name] = {"metric": metric, "trials": [_record(c, trials[c], metric) for c in arm.candidates]}
    return [chosen.get(arm.name) or arm for arm in plan.arms], records


def _on_validation(candidate: PlannedArm, metric: str) -> PlannedArm:
    """Only what decides the choice is measured. Two arms that come to the same settings share their trials."""
    changes = {"eval.validation": True, "eval.shots": 0, "eval.kl": False, "reflection.probes": False}
    changes |= {} if metric.startswith("pass@") else {"eval.samples": 0}
    changes |= {} if candidate.spec.callbacks else {"eval.every": OPEN_ENDED}
    name = f"{candidate.name} with {_assignments(candidate)}"
    return candidate.variant(name, f"tuning@{candidate.variant(name, '', changes).digest}", changes)


def _assignments(candidate: PlannedArm) -> str:
    return choice(candidate.tuned_values, candidate.grid)


def _has_diverged(folder: RunFolder) -> bool:
    return folder.exists() and not folder.finished() and folder.info().get("diverged", False)


def _score(folder: RunFolder, metric: str) -> float | None:
    if _has_diverged(folder):
        return None
    measure = find_measure(metric)
    scores = measure.scores(Arm("", {0: Summary(folder)}), "validation", False).to_numpy(float)
    if not scores.size:
        raise ZerorlError(f"The validation problems give no {measure.label} to tune for. Set metric=reward.")
    return fmean(scores.ravel())


def _record(candidate: PlannedArm, folders: Sequence[RunFolder], metric: str) -> dict[str, Any]:
    return {
        "values": candidate.tuned_values,
        "folder": folders[0].path.parent.name,
        "scores": [_score(folder, metric) for folder in folders],
        "tokens": sum(tokens_in(row) for folder in folders for row in folder.metrics()),
    }
