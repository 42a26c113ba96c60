"""One GRPO step of a run: sample, score and, with dynamic sampling, replace the groups that would teach nothing."""

from typing import TYPE_CHECKING

from zerorl.records import Episode, groups
from zerorl.rewards import Part, assign_rewards
from zerorl.seeds import derive
from zerorl.spec import RunSpec
from zerorl.task import Task

if TYPE_CHECKING:
    from zerorl.policy.model import Policy


def collect(
    policy: "Policy", task: Task, spec: RunSpec, step: int, verifier: Part | None = None
) -> tuple[list[Episode], list[Episode]]:
    """Every episode that `step` samples, and those to learn from, which have their advantages."""
    grpo = spec.grpo
    sampled: list[Episode] = []
    for refill in range(grpo.refills + 1):
        episodes = task.rollout(
            lambda: policy,
            task.batch(spec, step, refill),
            "training",
            samples=grpo.samples_per_prompt,
            max_new_tokens=spec.max_new_tokens,
            temperature=grpo.temperature,
            seed=derive("train", spec.seed, step) + refill,
        )
        for episode in episodes:
            episode.group += refill * grpo.prompts_per_step
        assign_rewards(episodes, spec, step + refill * grpo.steps, verifier)
        sampled += episodes
        useful = [group for group in groups(sampled) if not grpo.refills or _mixed(group)]
        if len(useful) >= grpo.prompts_per_step:
            break
    chosen = [episode for group in useful[: grpo.prompts_per_step] for episode in group]
    task.assign_advantages(chosen, spec)
    return sampled, chosen


def _mixed(group: list[Episode]) -> bool:
    """As in DAPO, by correctness where that is paid: a length penalty alone does not make a group worth keeping."""
    return len({episode.rewards.get("correct", episode.reward) for episode in group} - {None}) > 1
