"""Signs in a run's metrics that it is not learning, each with its cause and a fix.

The same checks warn during a run and fill the report. The last row may be a rollout that has not been learned from yet.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Self

from zerorl.spec.training import GROUP_ADVANTAGES, StepSettings

WINDOW = 5
LEAST_FALL = 0.05
"""A smaller fall in accuracy from its peak is not reported."""


@dataclass(frozen=True)
class Finding:
    name: str
    cause: str
    fix: str
    step: int = 0
    """Where it was first seen."""
    lasting: bool = True
    """Whether it still held at the last step."""

    def __str__(self) -> str:
        return f"{self.name}: {self.cause} {self.fix}"


@dataclass(frozen=True)
class History:
    """The metrics so far, by key, so that a check does not read every row again at each step."""

    spec: StepSettings
    primary_set: str
    """The evaluation set that is tracked during training."""
    problems: int
    """The number of problems in that set."""
    phrases: Mapping[str, str] = field(default_factory=dict)
    trains_by_grpo: bool = True
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, *rows: Mapping[str, Any]) -> Self:
        """A step's metrics may come in several parts."""
        for row in rows:
            for key, value in row.items():
                self.columns.setdefault(key, []).append(value)
        return self

    def series(self, key: str) -> list[Any]:
        return self.columns.get(key, [])

    def recent(self, key: str) -> float:
        """NaN, which meets no threshold, if the run does not log it."""
        return fmean(self.series(key)[-WINDOW:] or [math.nan])


def current_findings(history: History) -> list[Finding]:
    if not history.series("train/mixed_groups"):
        return []
    about_accuracy = (_out_of_reach, _shaping_only, _reward_without_accuracy) if history.series("train/no_gold") else ()
    learns_from_rewards = history.trains_by_grpo and history.spec.grpo.learns_from_rewards
    about_rewards = () if learns_from_rewards else (_out_of_reach, _no_signal, _shaping_only)
    found = (check(history) for check in _CHECKS if check not in (*about_accuracy, *about_rewards))
    return [replace(finding, step=history.series("step")[-1]) for finding in found if finding]


def all_findings(history: History, rows: Sequence[Mapping[str, Any]]) -> list[Finding]:
    """Everything that was flagged as `rows` were added to `history`, lasting findings first."""
    seen: dict[str, Finding] = {}
    for row in rows:
        now = {finding.name: finding for finding in current_findings(history.add(row))}
        seen = {name: replace(finding, lasting=False) for name, finding in seen.items()} | {
            name: replace(finding, step=seen.get(name, finding).step) for name, finding in now.items()
        }
    return sorted(seen.values(), key=lambda finding: not finding.lasting)


def _out_of_reach(h: History) -> Finding | None:
    rates = h.series("train/accuracy")
    if len(rates) < min(2 * WINDOW, h.spec.grpo.steps) or max(fmean(rates), h.recent("train/accuracy")) >= 0.05:
        return None
    return Finding(
        "Problems out of reach",
        f"{fmean(rates):.1%} of the training responses were right, and in {fmean(h.series('train/all_wrong')):.0%} "
        "of the groups none was. GRPO can only strengthen what the model already does sometimes, and at such a rate "
        "a right answer may well be a lucky guess.",
        h.phrases.get("make it easier", "Use easier problems (data.levels, data.pass_rate) or a stronger model."),
    )


def _truncated(h: History) -> Finding | None:
    if (share := h.recent("train/truncated")) < 0.8:
        return None
    return Finding(
        "Responses are truncated",
        f"{share:.0%} of the responses ran into the limit of {h.spec.max_new_tokens} tokens before they ended.",
        h.phrases.get(
            "avoid truncation",
            "Raise max_new_tokens; or, if the model answers and then runs on, add a prompt.stop or set prompt.shots.",
        ),
    )


def _no_signal(h: History) -> Finding | None:
    if h.recent("train/mixed_groups") > 0.02 or h.spec.grpo.advantage not in GROUP_ADVANTAGES:
        return None
    if h.recent("train/all_right") > 0.5:
        cause, fix = (
            "the model got them right already",
            h.phrases.get("make it harder", "Use harder problems (data.levels, data.pass_rate)."),
        )
    elif h.recent("train/all_wrong") > 0.9 and not h.series("train/no_gold"):
        cause = "every response was wrong"
        usual = "Use easier problems (data.levels, data.pass_rate), a stronger model, or more grpo.samples_per_prompt."
        fix = h.phrases.get("make it easier", usual)
    else:
        cause, fix = "a group's responses all earned the same", "Check the reward settings, or raise grpo.temperature."
    how_many = "Almost no" if h.recent("train/mixed_groups") else "No"
    return Finding("No mixed groups", f"{how_many} group had mixed rewards, so there was no gradient: {cause}.", fix)


def _shaping_only(h: History) -> Finding | None:
    if not h.spec.reward.correct or h.recent("train/accuracy") or not h.recent("train/mixed_groups"):
        return None
    return Finding(
        "Only shaping rewards teach",
        "No response was right, so the whole gradient came from the other reward parts.",
        "Use easier problems, or expect the model to learn form and not mathematics.",
    )


def _entropy_collapse(h: History) -> Finding | None:
    entropy = h.series("train/entropy")
    if len(entropy) <= WINDOW or (now := fmean(entropy[-3:])) >= 0.1 * entropy[0] or h.recent("train/accuracy") > 0.9:
        return None
    return Finding(
        "Entropy collapse",
        f"Entropy fell from {entropy[0]:.2f} to {now:.2f} nats a token, so the model nearly stopped exploring.",
        "Lower grpo.learning_rate, or raise grpo.entropy or grpo.temperature.",
    )


def _falling(h: History) -> Finding | None:
    scores = h.series(f"eval/{h.primary_set}/greedy")
    best, last = max(scores, default=0.0), scores[-1] if scores else 0.0
    noise = math.sqrt((best * (1 - best) + last * (1 - last)) / h.problems)
    if best - last <= max(LEAST_FALL, 2 * noise):
        return None
    return Finding(
        "Held-out accuracy is falling",
        f"Greedy accuracy on {h.primary_set} fell from {best:.1%} to {last:.1%}.",
        "Lower grpo.learning_rate, raise grpo.prompts_per_step, or stop at fewer grpo.steps.",
    )


def _reward_without_accuracy(h: History) -> Finding | None:
    rewards, rates = h.series("train/reward"), h.series("train/accuracy")
    if len(rewards) < 2 * WINDOW:
        return None
    gain, rise = (fmean(values[-WINDOW:]) - fmean(values[:WINDOW]) for values in (rewards, rates))
    scale = sum(map(abs, h.spec.reward.weights.values())) - abs(h.spec.reward.correct)
    # Under strict extraction a reward for correctness alone can rise on formatting.
    if gain <= 0.15 * (scale or abs(h.spec.reward.correct)) + max(rise, 0) * h.spec.reward.correct or rise > 0.02:
        return None
    return Finding(
        "Reward rises without accuracy",
        f"Mean reward rose by {gain:.2f} while training accuracy moved {100 * rise:+.1f} points.",
        "The model is being rewarded for something else: read its responses, and lower the other reward weights.",
    )


def _ungraded(h: History) -> Finding | None:
    if (share := h.recent("train/timeout") + h.recent("train/error")) < 0.02:
        return None
    return Finding(
        h.phrases.get("no verdict", "The grader gives no verdict"),
        f"{share:.0%} of the episodes ended in a timeout or an error, and were counted as wrong.",
        "Read the reasons in the run's episodes.",
    )


_CHECKS: tuple[Callable[[History], Finding | None], ...] = (
    _out_of_reach,
    _truncated,
    _no_signal,
    _shaping_only,
    _entropy_collapse,
    _falling,
    _reward_without_accuracy,
    _ungraded,
)
