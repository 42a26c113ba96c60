"""A study from top to bottom: check its runs, tune, train, equalise the costs, and write the report."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from zerorl.analysis.outcome import Outcome
from zerorl.errors import ZerorlError, nearest
from zerorl.experiment.preparation import checked_task
from zerorl.grading.version import GRADER_DIGEST
from zerorl.inference.task import Task
from zerorl.report.study_page import StudyPage, write_study_report
from zerorl.store.run_folder import FORMAT_VERSION, RunFolder
from zerorl.study.batches import carry_out, state
from zerorl.study.equal_cost import matched_runs
from zerorl.study.executors import Executor
from zerorl.study.folders import check_run, default_folder, only_adds, stored_study, take_finished_runs
from zerorl.study.plan import Plan, PlannedArm, PlannedRun
from zerorl.study.stored_plans import record_plan
from zerorl.study.tuning import check_candidates, tune
from zerorl.system.files import write_json
from zerorl.system.locks import sole_writer
from zerorl.system.progress import say
from zerorl.system.trust import trust_folder


def prepare(plan: Plan, out: Path | None, trust: bool = False) -> Path:
    """The study's folder, once every run in it is known to be able to start."""
    for arm in plan.every_arm:
        arm.spec.check_trusted(trust)
    out = out or default_folder(plan)
    if trust:
        trust_folder(out)
    if not (stored := stored_study(out)) and (out.is_file() or any(out.glob("[!.]*"))):
        raise ZerorlError(f"{out} holds other files. Choose a new or empty folder for the study.")
    for arm in plan.every_arm:  # All are exported first, since a check may change a plug-in's variables.
        with _naming(arm):
            _ = arm.plugins, plan.bundle
    for arm in plan.as_tuned_in(stored).arms:
        with _naming(arm):
            _check_arm(plan, arm, out)
    return out


@contextmanager
def _naming(arm: PlannedArm) -> Iterator[None]:
    try:
        yield
    except ZerorlError as error:
        raise ZerorlError(f"Arm '{arm.name}': {error}") from None


def _check_arm(plan: Plan, arm: PlannedArm, out: Path) -> None:
    runs = [PlannedRun(arm, seed) for seed in plan.file.seeds]
    for run in runs:
        check_run(plan, out.resolve(), run)
    if any(state(run, out) != "finished" for run in runs):
        sets, *_ = (checked_arm(each).sets for each in arm.candidates or [arm])
        check_candidates(arm)
        for name in {each.set for each in plan.file.expect if each.arm == arm.name and each.set} - sets.keys():
            say(f"Warning: expect names the set '{name}', which the arm '{arm.name}' lacks. {nearest(name, sets)}")


def checked_arm(arm: PlannedArm) -> Task:
    if not (task := checked_task(arm.spec)).sets:
        raise ZerorlError(f"A study compares scores on evaluation sets, and stages={arm.spec.stages} has none.")
    return task


def listing(plan: Plan, out: Path) -> str:
    runs = plan.as_tuned_in(stored_study(out)).runs
    width = max(len(run.label) for run in runs)
    lines = [f"{run.label:<{width}}  {state(run, out):<9}  {json.dumps(run.arm.settings)}" for run in runs]
    return "\n".join([*lines, f"{len(runs)} runs in {out}. The baseline is {plan.describe()['baseline']}."])


def ablate(plan: Plan, out: Path, executor: Executor) -> StudyPage:
    """`out` is what `prepare` gave."""
    info: dict[str, Any] = {"format_version": FORMAT_VERSION, "errors": {}}

    def record(**changes: Any) -> None:
        info.update(changes)
        write_json(out / "study.json", info)

    def run_batch(runs: Sequence[PlannedRun], purpose: str) -> dict[str, str]:
        take_finished_runs(plan, out, runs)
        for run in runs:
            check_run(plan, out, run)
        for place, error in carry_out(runs, purpose, out, executor):
            record(errors=info["errors"] | {place: error})
        return {run.place: info["errors"][run.place] for run in runs if run.place in info["errors"]}

    with sole_writer(out):
        for arm in plan.every_arm:  # A base model that has to be pretrained is made now, and gets all the cores.
            arm.identity.contents()
        stored = stored_study(out)
        _keep_earlier_report(known := plan.as_tuned_in(stored), out)
        with record_plan(plan, out) as plans:
            record(**known.describe(), plans=plans)

        arms, trials = tune(plan, out, run_batch)
        tuned = replace(plan, arms=arms)
        take_finished_runs(plan, out, tuned.runs)
        record(arms=_entries(tuned, trials, out), errors={})
        if not plan.stem and all(state(run, out) == "finished" for run in tuned.runs):
            say("The study is finished. To train it all again, give it a new folder to write to.")
        run_batch(tuned.runs, "runs")

        matched, runs = matched_runs(tuned, Outcome(out))
        record(matched=matched)
        if runs:
            run_batch(runs, "runs at equal cost")
        return write_study_report(out)


def _entries(plan: Plan, trials: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    """The arms for `study.json`, with the digests to which their runs are held."""
    folders = [RunFolder(out / run.place) for run in plan.runs]
    graders = {folder.info().get("grader") for folder in folders if folder.has_results()} | {GRADER_DIGEST}
    entries = [arm.describe() for arm in plan.arms]
    for arm, entry in zip(plan.arms, entries, strict=True):
        contents = arm.identity.contents()
        code = {name: found.digest for name, found in contents.code.items()}
        entry["identity"] = {"inputs": contents.inputs, "code": code, "graders": sorted(filter(None, graders))}
        entry.get("tuning", {}).update(trials.get(arm.name, {}))
    return entries


def _keep_earlier_report(plan: Plan, out: Path) -> None:
    """A plan that drops an arm or a seed, asks another question or extends its runs will not show the same."""
    if (report := out / "report.html").exists():
        is_extended = any(RunFolder(out / run.place).finished() and state(run, out) != "finished" for run in plan.runs)
        if is_extended or not only_adds(plan, stored_study(out)):
            kept = next(path for n in count(1) if not (path := out / f"report-earlier-{n}.html").exists())
            say(f"The study in {out} was another. Its report is kept as {report.rename(kept)}.")
