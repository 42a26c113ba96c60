"""The pieces of one GRPO step, for taking it by hand. Notebooks 3 and 4 use them."""

import re
from collections.abc import Sequence
from typing import Any

from zerorl.experiment.build import grpo_components, load_policy
from zerorl.experiment.preparation import prepare_task
from zerorl.inference.generator import Progress, Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.inference.rollout import answer_problems
from zerorl.model.policy import Policy
from zerorl.model.prompt import Prompt
from zerorl.records import Episode, Problem
from zerorl.rewards.scoring import assign_rewards
from zerorl.seeds import step_seed
from zerorl.train.advantages import assign_advantages
from zerorl.train.grpo import GrpoTrainer
from zerorl.train.losses import clipped_loss

__all__ = [
    "Grpo",
    "LocalGenerator",
    "assign_advantages",
    "assign_rewards",
    "clipped_loss",
    "load_policy",
    "prepare_task",
    "rollout",
    "step_seed",
]


class Grpo(GrpoTrainer):
    """The trainer that a run of `spec` has."""

    def __init__(self, policy: Policy, spec: Any) -> None:
        super().__init__(grpo_components(spec, policy))


def rollout(
    policy: Policy,
    prompt: Prompt,
    problems: Sequence[Problem],
    *,
    samples: int,
    max_new_tokens: int,
    temperature: float,
    top_p: float = 1.0,
    top_k: int = 0,
    seed: int = 0,
    openings: Sequence[list[int]] | None = None,
    banned: re.Pattern[str] | None = None,
    progress: Progress = None,
) -> list[Episode]:
    """`samples` graded episodes for each problem, grouped by the problem's place in `problems`.

    Temperature 0 is greedy. `openings` are tokens that each problem's responses must begin with, and a token that would
    complete a match of `banned` is never drawn.
    """
    sampling = Sampling(max_new_tokens, temperature, seed, top_p, top_k, banned)
    return answer_problems(LocalGenerator(policy), prompt, problems, samples, sampling, progress, openings)
