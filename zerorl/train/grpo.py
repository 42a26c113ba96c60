"""The update of Group Relative Policy Optimization (Shao et al., DeepSeekMath, 2024).

Departures from the paper, all set in `GrpoSpec`: the loss is a mean over tokens by default, as in DAPO, and there is
no KL term unless asked for. Two more change the cost but not the gradient. Turns are packed into prefix trees, and a
turn whose advantage is 0 is not computed unless a KL or entropy term gives it a gradient.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from zerorl.errors import DivergedError
from zerorl.policy.model import Policy
from zerorl.policy.packing import Pack
from zerorl.records import Episode, groups
from zerorl.spec import GrpoSpec, RunSpec
from zerorl.train.loss import clipped_loss, kl_estimate, probability_ratio, token_weights


@dataclass
class Batch:
    """One pass through the model. Each tensor has an entry for each of `pack.targets`."""

    pack: Pack
    lengths: list[int]
    """Of each turn."""
    advantages: Tensor
    weights: Tensor
    old_logp: Tensor | None = None
    reference_logp: Tensor | None = None


def learning_rate(spec: GrpoSpec, step: int) -> float:
    """The rate at `step`, counted from 1."""
    if step <= spec.warmup_steps:
        return spec.learning_rate * step / spec.warmup_steps
    if spec.schedule == "linear":
        return spec.learning_rate * (spec.steps - step + 1) / (spec.steps - spec.warmup_steps)
    return spec.learning_rate


class Grpo:
    """An optimiser and, for a KL term, the policy as it is when this is made."""

    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        self.policy = policy
        self.spec = spec
        self.weights = list(policy.trainable().values())
        self.optimizer = torch.optim.AdamW(self.weights, lr=spec.grpo.learning_rate, weight_decay=0.0, fused=True)
        self.reference = policy.frozen_copy() if spec.grpo.kl and policy.adapter is None else None

    def update(self, episodes: Sequence[Episode], step: int = 1) -> dict[str, float]:
        """Learn from one rollout whose turns have their advantages. Returns means over its updates."""
        grpo = self.spec.grpo
        self.optimizer.param_groups[0]["lr"] = rate = learning_rate(grpo, step)
        dealt = [groups(episodes)[i :: grpo.minibatches] for i in range(grpo.minibatches)]
        minibatches = [self.batches([episode for group in part for episode in group]) for part in dealt if part]
        # The first minibatch meets the sampling policy itself, so its first pass supplies its own old_logp.
        with torch.no_grad():
            for batch in (batch for minibatch in minibatches[1:] for batch in minibatch):
                batch.old_logp = self.policy.logprobs(batch.pack, grpo.temperature)[0]

        updates = minibatches * grpo.epochs
        totals: Counter[str] = Counter()
        for minibatch in updates:
            stats = self.backward(minibatch)
            stats["grad_norm"] = torch.nn.utils.clip_grad_norm_(self.weights, grpo.max_grad_norm).item()
            if not all(map(math.isfinite, stats.values())):
                self.optimizer.zero_grad()
                raise DivergedError("The loss or its gradient is not finite")
            self.optimizer.step()
            self.optimizer.zero_grad()
            totals.update(stats)
        return {f"train/{key}": total / len(updates) for key, total in totals.items()} | {"train/learning_rate": rate}

    def batches(self, episodes: Sequence[Episode]) -> list[Batch]:
        """The passes that make up one update."""
        grpo, device = self.spec.grpo, self.policy.hardware.device
        turns = [turn for episode in episodes for turn in episode.turns]
        weights = token_weights(turns, grpo, self.spec.max_new_tokens)
        kept = [i for i, turn in enumerate(turns) if weights[i] and (turn.advantage or grpo.kl or grpo.entropy)]
        batches = []
        for pack in self.policy.pack([turns[i] for i in kept], self.spec.batch_tokens):
            owners = [kept[j] for j in pack.turns for _ in turns[kept[j]].ids]
            advantages = torch.tensor([turns[i].advantage for i in owners], device=device)
            lengths = [len(turns[kept[j]].ids) for j in pack.turns]
            batch = Batch(pack, lengths, advantages, torch.tensor([weights[i] for i in owners], device=device))
            batch.reference_logp = self._reference_logp(pack) if grpo.kl else None
            batches.append(batch)
        return batches

    def backward(self, batches: Sequence[Batch]) -> dict[str, float]:
        """Accumulate the gradient of one update in the weights' `.grad`."""
        grpo = self.spec.grpo
        stats = {"loss": 0.0, "clipped": 0.0} | ({"kl": 0.0} if grpo.kl else {})
        tokens = sum(len(batch.weights) for batch in batches)
        with self.policy.recomputing():
            for batch in batches:
                logp, entropy = self.policy.logprobs(batch.pack, grpo.temperature, entropy=bool(grpo.entropy))
                if batch.old_logp is None:
                    batch.old_logp = logp.detach()
                ratio = probability_ratio(logp, batch.old_logp, batch.lengths, grpo)
                losses, clipped = clipped_loss(ratio, batch.advantages, grpo)
                if batch.reference_logp is not None:
                    kl = kl_estimate(logp, batch.reference_logp)
                    losses = losses + grpo.kl * kl
                    stats["kl"] += kl.sum().item() / tokens
                if entropy is not None:
                    losses = losses - grpo.entropy * entropy
                loss = (losses * batch.weights).sum()
                loss.backward()
                stats["loss"] += loss.item()
                stats["clipped"] += clipped.sum().item() / tokens
        # Adam passes over a weight without a gradient, but moves one whose gradient is 0. Skipping must not show.
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return stats

    @torch.no_grad()
    def _reference_logp(self, pack: Pack) -> Tensor:
        if self.reference is not None:
            return self.reference.logprobs(pack, self.spec.grpo.temperature)[0]
        with self.policy.adapter.disable_adapter():
            return self.policy.logprobs(pack, self.spec.grpo.temperature)[0]
