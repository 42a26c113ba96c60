"""The built-in rewards, and the weighted sum of a run's reward parts."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING

from zerorl.grading.votes import ballots
from zerorl.records import Episode, Outcome, groups
from zerorl.rewards.custom import CustomReward
from zerorl.seeds import derive
from zerorl.spec.task import RewardSpec
from zerorl.spec.training import StepSettings

if TYPE_CHECKING:
    from zerorl.model.prompt import Prompt

Part = Callable[[Sequence[Episode]], Sequence[float | None]]
"""Gives one value for each episode of a group, or None where it cannot score one."""


def assign_rewards(
    episodes: Sequence[Episode],
    spec: StepSettings,
    step: int = 1,
    verifier: Part | None = None,
    *,
    parts: Mapping[str, Part] | None = None,
    prompt: "Prompt | None" = None,
    refill: int = 0,
) -> None:
    """Fill in each episode's reward parts and their weighted sum, which stays None if a part cannot score it.

    `parts` supplies, by name, the rewards that a method had to train first; `verifier` is short for one of that name.
    With `prompt`, a TRL reward function is given whole prompts in place of the bare questions.
    """
    weights, coin = spec.reward.weights, Random(derive("random reward", spec.seed, step + refill * spec.grpo.steps))
    known: dict[str, Part] = {
        "correct": lambda group: [correctness(episode, spec.reward) for episode in group],
        "format": lambda group: [float(episode.formatted) for episode in group],
        "overlong": lambda group: [overlong(episode.tokens, spec.max_new_tokens) for episode in group],
        "repetition": lambda group: [repetition(episode.turns[-1].ids) for episode in group],
        "random": lambda group: [float(coin.random() < 0.5) for _ in group],
        "majority": majority,
        **({"verifier": verifier} if verifier else {}),
        **(parts or {}),
    }
    grouped = groups(episodes)
    ordered = [episode for group in grouped for episode in group]
    values: dict[str, list[float | None]] = {}
    required = {name for name, weight in weights.items() if weight}
    for name in weights:
        if name in known:
            values[name] = [value for group in grouped for value in known[name](group)]
        elif ":" in name and ordered:
            custom = CustomReward(name)
            values[name] = custom(ordered, prompt.render if prompt else str, step, spec.grpo.steps)
            if custom.is_trl:  # In TRL, None means that a function does not apply, and the others still count.
                required.discard(name)
            if getattr(custom.function, "is_correctness", False):
                _judge_by_reward(ordered, name, values[name])
    for i, episode in enumerate(ordered):
        episode.rewards = {name: value for name in values if (value := values[name][i]) is not None}
        is_scored = any(weights[name] for name in episode.rewards) and required <= episode.rewards.keys()
        episode.reward = sum(weights[name] * value for name, value in episode.rewards.items()) if is_scored else None


def _judge_by_reward(episodes: Sequence[Episode], name: str, values: Sequence[float | None]) -> None:
    """Where there is no gold answer, a reward that declares itself the test of correctness gives the verdict."""
    for episode, value in zip(episodes, values, strict=True):
        if episode.verdict.outcome == "no_gold" and value is not None:
            outcome: Outcome = "correct" if value >= 1 else "wrong"
            episode.verdict = replace(episode.verdict, outcome=outcome, reason=f"the reward {name} gave {value:g}")


def correctness(episode: Episode, spec: RewardSpec) -> float | None:
    """A response that stalls or breaks the grader counts as wrong. Left unscored, it would rank above wrong ones."""
    if episode.verdict.outcome == "no_gold" or (episode.verdict.outcome == "error" and not episode.turns[0].ids):
        return None
    if given := [turn.env_reward for turn in episode.turns if turn.env_reward is not None]:
        return sum(given)
    right = episode.verdict.strict if spec.is_strict and not episode.moves else episode.verdict.correct
    return float(right and (spec.pay_truncated or not episode.truncated))


def overlong(tokens: int, limit: int) -> float:
    """DAPO's soft length penalty, which covers the last fifth of the limit."""
    return min(0.0, max(-1.0, 4 - 5 * tokens / limit))


def repetition(ids: Sequence[int], n: int = 4) -> float:
    """Minus the share of n-grams that occurred before."""
    runs = [tuple(ids[i : i + n]) for i in range(len(ids) - n + 1)]
    return len(set(runs)) / len(runs) - 1 if runs else 0.0


def majority(group: Sequence[Episode]) -> list[float]:
    """1 for the commonest extracted answer; of several as common, the first. The gold is not consulted."""
    answers = ballots((episode.verdict.extracted for episode in group), group[0].problem.question)
    votes = Counter(answer for answer in answers if answer is not None).most_common(1)
    return [float(bool(votes) and answer == votes[0][0]) for answer in answers]
