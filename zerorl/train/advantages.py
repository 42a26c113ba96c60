"""How much better each turn did than its group."""

from collections.abc import Sequence
from statistics import fmean, stdev

from zerorl.records import Episode, groups
from zerorl.spec import GrpoSpec


def assign_advantages(episodes: Sequence[Episode], spec: GrpoSpec) -> None:
    """Give each turn its episode's reward relative to the group. An unscored episode counts for nothing."""
    for group in groups(episodes):
        rewards = [episode.reward for episode in group if episode.reward is not None]
        # Equal rewards must give exactly 0, which their mean in floating point need not.
        mixed = len(set(rewards)) > 1
        scale = 1.0
        if mixed and spec.advantage == "normalized":
            scale = stdev(rewards) + 1e-4
        elif mixed and spec.advantage == "leave_one_out":
            scale = 1 - 1 / len(rewards)  # the same as taking away the mean of the others
        for episode in group:
            advantage = (episode.reward - fmean(rewards)) / scale if mixed and episode.reward is not None else 0.0
            for turn in episode.turns:
                turn.advantage = advantage
