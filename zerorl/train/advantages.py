"""How much better each turn did than its group."""

from collections.abc import Sequence
from statistics import fmean, stdev

from zerorl.records import Episode, groups
from zerorl.spec.training import GrpoSpec


def assign_advantages(episodes: Sequence[Episode], spec: GrpoSpec) -> None:
    """Give each turn its episode's reward relative to the group. An unscored episode counts for nothing."""
    for group in groups(episodes):
        scored = [episode.reward for episode in group if episode.reward is not None]
        advantages = iter(relative(scored, spec))
        for episode in group:
            advantage = 0.0 if episode.reward is None else next(advantages)
            for turn in episode.turns:
                turn.advantage = advantage


def relative(rewards: Sequence[float], spec: GrpoSpec, least_deviation: float = 0.0) -> list[float]:
    """Each reward less the mean of all, scaled as `grpo.advantage` says."""
    # Equal rewards must give exactly 0, which their mean in floating point need not. GAE is left to the update.
    if len(set(rewards)) < 2 or spec.advantage == "gae":
        return [0.0] * len(rewards)
    scales = {
        "normalized": max(stdev(rewards), least_deviation) + 1e-4,
        "centered": 1.0,
        "leave_one_out": 1 - 1 / len(rewards),  # the same as taking away the mean of the others
    }
    mean = fmean(rewards)
    return [(reward - mean) / scales[spec.advantage] for reward in rewards]
