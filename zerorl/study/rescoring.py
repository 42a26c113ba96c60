"""`zerorl eval STUDY`: score every arm's models on other sets, as a study with the same claim and statistics.

Each run becomes one with `stages=load`, which scores the starting model as step 0 and the trained one as step 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zerorl.analysis.arms import Arm
from zerorl.analysis.measures import measure_names
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.summary import Summary
from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.experiment.default_folders import RUNS, holds_run, numbered
from zerorl.experiment.identity import check_folder
from zerorl.experiment.score_model import scoring_spec
from zerorl.grading.version import GRADER_DIGEST
from zerorl.report.study_page import write_study_report
from zerorl.spec.loading import Overrides, changed_spec, flatten
from zerorl.spec.saved_models import find_model
from zerorl.store.run_folder import FORMAT_VERSION, RunFolder
from zerorl.study.ablate import checked_arm
from zerorl.study.batches import carry_out
from zerorl.study.executors import Executor
from zerorl.study.folders import stored_study
from zerorl.study.plan import PlannedArm, PlannedRun, short_digest
from zerorl.study.stored_plans import latest_plan, plugins_of, trained_study
from zerorl.system.files import write_json
from zerorl.system.locks import sole_writer
from zerorl.system.progress import say
from zerorl.system.trust import trust_folder


@contextmanager
def rescoring(study: Path, overrides: Overrides, trust: bool) -> Iterator[tuple[dict[str, Any], list[PlannedRun]]]:
    """The new study's `study.json` and its runs. The plug-ins of `study` are at hand until this ends."""
    trained_study(study)
    if trust:
        trust_folder(study)
    outcome, changes = Outcome(study), flatten(overrides)
    if outcome.missing:
        name, seed, why = outcome.missing[0]
        raise ZerorlError(f"{study} has no result for the arm '{name}' with seed {seed}. {why}")
    if fixed := sorted(changes.keys() & {"model", "seed", "stages", "load.model"}):
        raise ZerorlError(f"Each of a study's runs has its own {fixed[0]}. Leave that setting out.")
    arms = [(entry, outcome.arms[entry["name"]]) for entry in outcome.info["arms"]]
    pairs = [
        (entry, outcome.matched.get((entry["name"], entry["against"]))) for entry in outcome.info.get("matched", ())
    ]
    matched = [(entry, arm) for entry, arm in pairs if arm]
    with plugins_of(latest_plan(study)):
        runs = [run for entry, arm in (*arms, *matched) for run in _runs_of(arm, entry["folder"], changes)]
        sets = {name for arm in {run.arm.folder: run.arm for run in runs}.values() for name in checked_arm(arm).sets}
        identity = {"inputs": {}, "code": {}, "graders": [GRADER_DIGEST]}
        yield (
            outcome.info
            | _question_on(sets, outcome.info)
            | {
                "format_version": FORMAT_VERSION,
                "errors": {},
                "scores_of": str(study),
                "changes": changes,
                "arms": [entry | {"cost": arm.cost, "identity": identity} for entry, arm in arms],
                "matched": [entry | {"cost": arm.cost} for entry, arm in matched],
            },
            runs,
        )


def rescore(info: dict[str, Any], runs: Sequence[PlannedRun], out: Path | None, executor: Executor) -> Path:
    usual = RUNS / f"eval-{Path(info['scores_of']).resolve().name}-{short_digest(sorted(info['changes'].items()))[:6]}"
    out = out or next(path for path in numbered(usual) if _is_for(info, path) and _holds(runs, path))
    if not _is_for(info, out):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder for the scores.")
    for run in runs:
        check_folder(RunFolder(out / run.place), run.identity)
    with sole_writer(out):
        write_json(out / "study.json", info)
        for place, error in carry_out(runs, "evaluations", out, executor):
            info["errors"][place] = error
            write_json(out / "study.json", info)
        write_study_report(out)
    if errors := info["errors"]:
        raise ZerorlError(f"{len(errors)} of {len(runs)} evaluations failed. The first: {next(iter(errors.values()))}")
    return out


def _is_for(info: Mapping[str, Any], path: Path) -> bool:
    """Whether the folder is empty, or has scores of some of the same arms and seeds."""
    if not (stored := stored_study(path)):
        return not path.is_file() and not any(path.glob("[!.]*"))
    has_arms = {arm["folder"] for arm in stored["arms"]} <= {arm["folder"] for arm in info["arms"]}
    return "scores_of" in stored and has_arms and set(stored["seeds"]) <= set(info["seeds"])


def _holds(runs: Sequence[PlannedRun], path: Path) -> bool:
    folders = [(RunFolder(path / run.place), run) for run in runs]
    return all(holds_run(folder, run.identity) for folder, run in folders if folder.has_results())


def _runs_of(arm: Arm, folder: str, changes: dict[str, Any]) -> list[PlannedRun]:
    return [PlannedRun(PlannedArm(arm.name, folder, _spec(run, changes)), seed) for seed, run in arm.runs.items()]


def _spec(run: Summary, changes: dict[str, Any]) -> Any:
    """It keeps the run's own name for the starting model, such as `zerorl:testbed`, while that means the same."""
    path, spec = str(run.folder.path), run.spec
    scoring, start = scoring_spec(f"{path}@0", changes), find_model(f"{path}@0", spec)
    is_in_place = spec.is_served or start == build.pretrained(spec).source()
    own = {key: value for key, value in scoring.flat().items() if key.startswith("prompt.")}
    own |= {"model": spec.model if is_in_place else start}
    own |= {"stages": "load", "load.model": str(Path(find_model(path, spec)).resolve())} if spec.trains else {}
    return changed_spec(scoring, own)


def _question_on(sets: set[str], info: Mapping[str, Any]) -> dict[str, Any]:
    """A prediction about a set that is not scored, or about a key of the runs' metrics, cannot be tested here."""
    metric = info.get("metric", "accuracy")
    changes: dict[str, Any] = {} if metric in measure_names() else {"metric": "accuracy", "margin": None}
    for each in info.get("expect", ()):
        if each.get("set") not in (None, *sets) or (each.get("metric") or metric) not in measure_names():
            say("Note: these scores cannot test the study's claim, so the report names the best arm instead.")
            return changes | {"expect": [], "claim": "", "prediction": ""}
    return changes
