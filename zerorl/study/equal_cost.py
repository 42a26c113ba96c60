"""Where two arms that are compared differ in cost, the costlier is trained again with the other's tokens as its budget.

Its own curve could not be read off at that cost: it may have no evaluation there, and its schedule is not at its end.
"""

from itertools import accumulate
from typing import Any

from zerorl.analysis.outcome import Outcome
from zerorl.analysis.summary import Summary
from zerorl.spec.budget import tokens_in
from zerorl.study.plan import Plan, PlannedRun, short_digest


def matched_runs(plan: Plan, outcome: Outcome) -> tuple[list[dict[str, Any]], list[PlannedRun]]:
    """The entries for `study.json`, and the runs that they stand for."""
    planned, entries, runs = {arm.name: arm for arm in plan.arms}, [], []
    for costlier, cheaper in outcome.unequal_pairs():
        arm = planned[costlier.name]
        if not arm.spec.grpo_steps or arm.spec.engine != "zerorl":  # A budget ends only our own GRPO steps.
            continue
        name = f"{arm.name} at the cost of {cheaper.name}"
        folder = f"{arm.folder}@{short_digest(arm.digest, planned[cheaper.name].digest)}"
        entries.append({"name": arm.name, "against": cheaper.name, "folder": folder})
        for seed in (seed for seed in costlier.runs if seed in cheaper.runs):
            budget = {"budget.tokens": _budget(costlier.runs[seed], cheaper.runs[seed])}
            runs.append(PlannedRun(arm.variant(name, folder, budget | {"grpo.steps": arm.spec.grpo.steps}), seed))
    return entries, runs


def _budget(costlier: Summary, cheaper: Summary) -> int:
    """The step that reaches a budget passes it by half of its own tokens, on average. Those are taken off."""
    target, steps = sum(map(tokens_in, cheaper.rows)), list(map(tokens_in, costlier.rows))
    last = next((tokens for tokens, total in zip(steps, accumulate(steps), strict=True) if total >= target), 0)
    return max(1, target - last // 2)
