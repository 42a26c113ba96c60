"""Four published variants of GRPO. Each is the core of its paper's idea, and leaves out the refinements."""

from __future__ import annotations

from random import Random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zerorl.records import Episode, Problem
    from zerorl.train.collect import Draw, Rollout


def max_rl(group: list[Episode]) -> list[float]:
    """MaxRL (arXiv 2602.02710) divides by the group's mean reward, which gives hard problems more weight."""
    rewards = [episode.reward or 0.0 for episode in group]
    mean = sum(rewards) / len(group)
    return [(reward - mean) / mean if mean else 0.0 for reward in rewards]


class Mopps:
    """MoPPS (arXiv 2507.04632) samples each problem's pass rate from a Beta posterior, and draws those near a half."""

    def __init__(self, problems: list[Problem], seed: int) -> None:
        self.problems, self.rng = problems, Random(seed)
        self.counts = {problem.id: [1, 1] for problem in problems}  # right, wrong

    def draw(self, count: int) -> list[Problem]:
        return sorted(self.problems, key=lambda p: abs(self.rng.betavariate(*self.counts[p.id]) - 0.5))[:count]

    def observe(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            self.counts[episode.problem.id][not episode.verdict.correct] += 1

    def state_dict(self) -> dict[str, Any]:
        return {"counts": self.counts, "rng": self.rng.getstate()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts = state["counts"]
        self.rng.setstate(state["rng"])


def until_mixed(draw: Draw, rollout: Rollout) -> list[Episode]:
    """Reinforce-Ada (arXiv 2510.04996) samples a problem again until it has both right and wrong responses."""
    episodes, problems = [], draw()
    for _ in range(4):
        episodes += rollout(problems)
        outcomes = {(episode.problem.id, episode.verdict.correct) for episode in episodes}
        problems = [p for p in problems if not {(p.id, True), (p.id, False)} <= outcomes]
    return episodes


class Replay:
    """As in DOTS (arXiv 2506.05316), the last step's mixed groups are learned from once more, beside this step's."""

    def __init__(self) -> None:
        self.buffer: list[Episode] = []

    def __call__(self, draw: Draw, rollout: Rollout) -> list[Episode]:
        fresh, earlier = rollout(draw()), self.buffer
        rewards = {(episode.group, episode.reward) for episode in fresh}
        self.buffer = [e for e in fresh if sum(group == e.group for group, _ in rewards) > 1]
        return fresh + earlier

    def state_dict(self) -> dict[str, Any]:
        return {"buffer": self.buffer}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer = state["buffer"]
