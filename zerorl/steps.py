"""The pieces of one GRPO step, for taking it by hand or swapping one for your own. See `03_grpo_step.ipynb`."""

from zerorl.policy.model import load_policy
from zerorl.preparation import prepare_task
from zerorl.rewards import assign_rewards
from zerorl.rollout import rollout
from zerorl.train.advantages import assign_advantages
from zerorl.train.grpo import Grpo
from zerorl.train.loss import clipped_loss

__all__ = ["Grpo", "assign_advantages", "assign_rewards", "clipped_loss", "load_policy", "prepare_task", "rollout"]
