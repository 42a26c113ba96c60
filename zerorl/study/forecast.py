"""Before a study runs: the smallest difference that it could detect, and how long it will take."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

from zerorl.analysis.crossed import Components, components, detectable
from zerorl.analysis.edits import look_number, share_of_alpha
from zerorl.analysis.measures import MEASURES, Measure
from zerorl.analysis.outcome import Outcome, compared_pairs, depends_on_seed, set_alpha
from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.inference.task import Task
from zerorl.plugins import registry
from zerorl.store.run_folder import RunFolder, study_run
from zerorl.study.ablate import checked_arm
from zerorl.study.executors import check_gpus
from zerorl.study.folders import stored_study
from zerorl.study.plan import Plan, PlannedArm
from zerorl.study.stored_plans import plans_with_results
from zerorl.study.tuning import trial_count

# Without finished runs, two arms are taken to disagree on a quarter of the answers, a third of that with every seed.
USUAL = Components(seeds=0.0, problems=0.25 / 3, residual=0.25 * 2 / 3)
USUAL_SEED_DEVIATION = 0.02
EXTREMES = ((0.25, 0.9), (1.0, 0.5))
"""Short responses and long ones: their share of the token limit, and the share of a processor's rate of matrix
multiplications that a run then achieves. Short ones do better, since they share most of their tokens."""
FULL_WIDTH = {"cpu": 550, "cuda": 4000}
"""A narrower model achieves that much less of the rate, at best. An H200 gave 20% at 896, and 40% at 1,536."""
STARTING_SECONDS = 20  # for a run's kernel, its imports and its report


def forecast(plan: Plan, out: Path, workers: int) -> list[str]:
    """Sentences about a study whose runs have been checked. A finished study gets none."""
    plans = plans_with_results(out) if stored_study(out) else []
    plans += [last | {"seeds": plan.file.seeds} for last in plans[-1:]]
    look = max((look_number(plans, *pair) for pair in compared_pairs(plan.describe())), default=1)
    plan = plan.as_tuned_in(stored_study(out))
    left = [arm for arm in plan.arms if not all(run.complete(arm.spec.last_step) for run in _runs(plan, arm, out))]
    tasks = {arm.name: checked_arm(arm) for arm in left}
    return list(filter(None, [_power(plan, tasks, out, look), _time(plan, tasks, out, workers)])) if tasks else []


def _runs(plan: Plan, arm: PlannedArm, out: Path) -> list[RunFolder]:
    return [RunFolder(out / study_run(arm.folder, seed)) for seed in plan.file.seeds]


def _power(plan: Plan, tasks: Mapping[str, Task], out: Path, look: int) -> str:
    seeds, pairs = len(plan.file.seeds), compared_pairs(plan.describe())
    if not pairs:
        return ""
    if seeds == 1:
        seeds_matter = depends_on_seed(MEASURES["accuracy"], any(arm.spec.stage_steps for arm in plan.arms))
        return "With one seed there is no verdict." if seeds_matter else ""
    sets = (tasks.get(plan.describe()["baseline"]) or next(iter(tasks.values()))).sets
    name, problems = next((name, len(problems)) for name, problems in sets.items())

    def size(parts: Components, measure: Measure = MEASURES["accuracy"]) -> str:
        scored, alpha = (problems, set_alpha(0, len(sets))) if measure.is_by_set else (1, set_alpha(0, 1))
        found = detectable(parts, seeds, scored, len(pairs), alpha * share_of_alpha(look), measure.is_share)
        return f"{100 * min(1.0, found):.1f} points" if measure.is_share else measure.size(found, "") + measure.unit

    opening = f"With {seeds} seeds and {problems:,} problems, it could detect a difference of"
    pilot = Outcome(out) if (out / "study.json").exists() else None
    finished = [c.differences for c in pilot.answers if c.set == name and len(c.differences) > 1] if pilot else []
    if pilot and finished:
        parts = Components(*map(fmean, zip(*map(components, finished), strict=True)))
        return f"{opening} {size(parts, pilot.measure)} in {pilot.measure.label}, going by its finished runs."
    varying = USUAL._replace(seeds=2 * USUAL_SEED_DEVIATION**2)
    return (
        f"{opening} {size(USUAL)} in accuracy on {name} if an arm's seeds agree, "
        f"and of {size(varying)} if they vary by 2 points."
    )


def _time(plan: Plan, tasks: Mapping[str, Task], out: Path, workers: int) -> str:
    """An arm that has a finished run goes by that. Any other goes by its arithmetic, for short and long responses."""
    try:
        check_gpus(arm.spec.device for arm in plan.arms)
    except ZerorlError as error:
        return f"It cannot run on this machine, so its time is not known. {str(error).splitlines()[0]}"
    low = high = 0.0
    for arm in (arm for arm in plan.arms if arm.name in tasks):
        runs = _runs(plan, arm, out)
        left = sum(not run.complete(arm.spec.last_step) for run in runs) + trial_count(len(arm.candidates))
        if took := [_seconds_taken(run) / workers for run in runs if run.finished(arm.spec.last_step)]:
            least = most = fmean(took)
        else:
            least, most = sorted(_estimate(arm, tasks[arm.name], len(runs), workers, *each) for each in EXTREMES)
        low += left * (least + STARTING_SECONDS / workers)
        high += left * (most + STARTING_SECONDS / workers)
    said = f"The runs that are left should take about {' to '.join(dict.fromkeys(map(_duration, (low, high))))} here."
    specs = [arm.spec for arm in plan.arms if arm.name in tasks]
    worded = [phrases(spec) for spec in specs for phrases in registry.provided("phrases", spec.methods)]
    unknown = dict.fromkeys(phrases["extra work"] for phrases in worded if "extra work" in phrases)
    if sum(bool(spec.grpo_steps and not spec.budget.is_set) for spec in specs) > 1:
        unknown["any runs at equal cost"] = None
    return said + (f" That leaves out {' and '.join(unknown)}." if unknown else "")


def _estimate(
    arm: PlannedArm, task: Task, seeds: int, workers: int, share_of_limit: float, share_of_rate: float
) -> float:
    """The seconds of one run, which a budget may end early."""

    def seconds(steps: int) -> float:
        return _seconds(arm, _passes(arm, task, share_of_limit, seeds, steps), share_of_rate, workers)

    spec, steps = arm.spec, arm.spec.grpo_steps
    if tokens := spec.budget.tokens:
        in_step = spec.grpo.prompts_per_step * spec.grpo.samples_per_prompt * share_of_limit * spec.max_new_tokens
        steps = min(steps, math.ceil(tokens / in_step))
    return min(seconds(steps), seconds(0) + (spec.budget.seconds or math.inf) / workers)


def _seconds_taken(run: RunFolder) -> float:
    return sum(row.get(key, 0) for row in run.metrics() for key in ("time/step", "time/traces", "time/eval"))


def _passes(arm: PlannedArm, task: Task, share_of_limit: float, seeds: int, grpo_steps: int) -> float:
    """How often a run passes a token through the model. Learning from a token takes three passes.

    Half of the groups are taken to have mixed rewards, and so to be learned from.
    """
    spec, grpo, sft = arm.spec, arm.spec.grpo, arm.spec.sft
    prompt = _mean_length(task, [problem.question for problem in task.train[:100]])
    response, answer = share_of_limit * spec.max_new_tokens, share_of_limit * spec.eval_max_new_tokens
    passes = grpo_steps * grpo.prompts_per_step * (prompt + grpo.samples_per_prompt * response)
    passes *= 1 + 3 * grpo.epochs * (1 if grpo.kl or grpo.entropy else 0.5)
    attempts = sft.samples * (sft.traces in ("self", "teacher"))
    passes += spec.sft_steps * sft.examples_per_step * (3 * (prompt + response) + attempts * response)
    ends = 1 + len(spec.stage_steps)
    shared = (1 + bool(spec.eval.shots)) / seeds  # All seeds have the same greedy responses before training.
    greedy = shared + len(spec.stage_steps) + max(0, grpo_steps - 1) // spec.eval.every
    sizes = [len(problems) for problems in task.sets.values()]
    passes += sum(sizes) * (greedy * (prompt + answer) + ends * spec.eval.samples * answer)
    return passes + sizes[0] * 3 * spec.reflection.probes * spec.eval.samples * (prompt + answer)


def _seconds(arm: PlannedArm, passes: float, share_of_rate: float, workers: int) -> float:
    """A pass takes two operations a parameter."""
    from zerorl.model.weights import skeleton

    model, (rate, is_gpu) = skeleton(build.pretrained(arm.spec)), _matmul_rate(arm.spec.device, arm.spec.precision)
    rate *= min(share_of_rate, model.get_input_embeddings().embedding_dim / FULL_WIDTH["cuda" if is_gpu else "cpu"])
    return 2 * model.num_parameters() * passes / (rate * (workers if is_gpu else 1))


def _mean_length(task: Task, questions: Sequence[str]) -> float:
    return fmean(map(len, task.prompt.encode(task.tokenizer, questions)))


@cache
def _matmul_rate(device: str, precision: str) -> tuple[float, bool]:
    """Operations a second in the best of five matrix multiplications, and whether each worker has a GPU to itself."""
    import torch

    from zerorl.model.hardware import choose_hardware

    hardware, seconds = choose_hardware(device, precision), []
    size = 8192 if hardware.device.type == "cuda" else 1024
    matrix = torch.ones(size, size, device=hardware.device, dtype=hardware.dtype)
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds), hardware.device.type == "cuda"


def _duration(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes} minute{'s' * (minutes > 1)}" if minutes < 120 else f"{minutes / 60:,.0f} hours"
