"""The update of Group Relative Policy Optimization (Shao et al., DeepSeekMath, 2024).

Departures from the paper, all set in `GrpoSpec`: the loss is a mean over tokens by default, as in DAPO, and there is
no KL term unless asked for. Two more change the cost but not the gradient. Turns are packed into prefix trees, and a
turn whose advantage is 0 is not computed unless a KL or entropy term gives it a gradient.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from zerorl.errors import DivergedError
from zerorl.policy.hardware import is_out_of_memory
from zerorl.policy.model import Policy
from zerorl.progress import say
from zerorl.records import Episode, Turn, groups
from zerorl.spec import RunSpec
from zerorl.spec.training import GrpoSpec
from zerorl.train.critic import Critic
from zerorl.train.loss import clipped_loss, kl_estimate, probability_ratio, token_weights

SMALLEST_BUDGET = 16  # below this every turn has a pass of its own already
T = TypeVar("T")


@dataclass
class Term:
    """A turn's part in the loss. Each tensor has an entry for each of its tokens."""

    turn: Turn
    weight: float
    """Of each token."""
    old_logp: Tensor | None = None
    reference_logp: Tensor | None = None

    def per_token(self) -> list[tuple[float, float, float]]:
        """Each token's advantage, weight and share of the entropy bonus."""
        turn, count = self.turn, len(self.turn.ids)
        advantages, shares = turn.token_advantages or [turn.advantage] * count, turn.entropy_weights or [1.0] * count
        return list(zip(advantages, [self.weight] * count, shares, strict=True))


def learning_rate(spec: GrpoSpec, step: int) -> float:
    """The rate at `step`, counted from 1."""
    if step <= spec.warmup_steps:
        return spec.learning_rate * step / spec.warmup_steps
    if spec.schedule == "linear":
        return spec.learning_rate * (spec.steps - step + 1) / (spec.steps - spec.warmup_steps)
    return spec.learning_rate


class Grpo:
    """An optimiser, PPO's value head if there is one and, for a KL term, the policy as it is when this is made."""

    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        self.policy = policy
        self.spec = spec
        self.weights = list(policy.trainable().values())
        self.optimizer = torch.optim.AdamW(self.weights, lr=spec.grpo.learning_rate, weight_decay=0.0, fused=True)
        self.reference = (
            policy.frozen_copy() if spec.grpo.kl and not policy.adapter and spec.engine == "zerorl" else None
        )
        self.critic = Critic(policy, spec.grpo.gae_lambda) if spec.grpo.advantage == "gae" else None
        self.budget = policy.hardware.batch_tokens(spec)
        """Tokens in one pass. It halves whenever memory runs out."""

    def update(self, episodes: Sequence[Episode], step: int = 1) -> dict[str, float]:
        """Learn from one rollout whose turns have their advantages. Returns means over its updates."""
        self.policy.team.tell("update", (episodes, step), {})
        grpo = self.spec.grpo
        self.optimizer.param_groups[0]["lr"] = rate = learning_rate(grpo, step)
        critic = self.critic
        judged = self._fitted(lambda: critic.judge(episodes, self.budget)) if critic else {}
        dealt = [groups(episodes)[i :: grpo.minibatches] for i in range(grpo.minibatches)]
        minibatches = [self.terms([episode for group in part for episode in group]) for part in dealt if part]
        # The first minibatch meets the sampling policy itself, so its first pass supplies its own old_logp.
        for terms in minibatches[1:]:
            for term, logp in zip(terms, self._logprobs(self.policy, terms), strict=True):
                term.old_logp = logp

        updates = minibatches * grpo.epochs
        totals: Counter[str] = Counter()
        for terms in updates:
            stats = self.backward(terms)
            stats["grad_norm"] = torch.nn.utils.clip_grad_norm_(self.weights, grpo.max_grad_norm).item()
            if not all(map(math.isfinite, stats.values())):
                self.optimizer.zero_grad()
                raise DivergedError("The loss or its gradient is not finite")
            self.optimizer.step()
            self.optimizer.zero_grad()
            totals.update(stats)
        means = {f"train/{key}": total / len(updates) for key, total in totals.items()}
        return means | judged | {"train/learning_rate": rate}

    def terms(self, episodes: Sequence[Episode]) -> list[Term]:
        """This process's share of the turns that give one update a gradient."""
        grpo, team = self.spec.grpo, self.policy.team
        turns = [turn for episode in episodes for turn in episode.turns]
        openings = [tuple(episode.turns[0].prompt_ids) for episode in episodes for _ in episode.turns]
        weighted = zip(openings, turns, token_weights(turns, grpo, self.spec.max_new_tokens), strict=True)
        by_prompt: dict[tuple[int, ...], list[Term]] = {}
        for opening, turn, weight in weighted:
            if weight and (turn.advantage or turn.token_advantages or grpo.kl or grpo.entropy):
                by_prompt.setdefault(opening, []).append(Term(turn, weight))
        terms = [term for together in team.mine(list(by_prompt.values())) for term in together]
        if grpo.kl:
            with nullcontext() if self.reference else self.policy.adapter.disable_adapter():
                for term, logp in zip(terms, self._logprobs(self.reference or self.policy, terms), strict=True):
                    term.reference_logp = logp
        return terms

    def backward(self, terms: Sequence[Term]) -> dict[str, float]:
        """Leave the gradient of one update, over all processes, in the weights' `.grad`."""
        sums = self._fitted(lambda: self._accumulate(terms))
        # Adam passes over a weight without a gradient, but moves one whose gradient is 0. Skipping must not show.
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self.policy.team.add_up([sums, *(weight.grad for weight in self.weights if weight.grad is not None)])
        loss, clipped, kl, tokens = sums.tolist()
        stats = {"loss": loss, "clipped": clipped / max(1, tokens)}
        return stats | ({"kl": kl / max(1, tokens)} if self.spec.grpo.kl else {})

    def _accumulate(self, terms: Sequence[Term]) -> Tensor:
        """Returns the sums of the loss, the clipped tokens, the KL estimate and the tokens."""
        grpo, device = self.spec.grpo, self.policy.hardware.device
        self.optimizer.zero_grad()
        sums = torch.zeros(4, device=device)
        with self.policy.recomputing():
            for pack in self.policy.pack([term.turn for term in terms], self.budget):
                here: list[Any] = [terms[i] for i in pack.turns]
                lengths = [len(term.turn.ids) for term in here]
                each = [token for term in here for token in term.per_token()]
                advantages, weights, shares = torch.tensor(each, device=device).T  # [tokens], as is all below
                logp, entropy = self.policy.logprobs(pack, grpo.temperature, entropy=bool(grpo.entropy))
                for term, own in zip(here, logp.detach().split(lengths), strict=True):
                    term.old_logp = own if term.old_logp is None else term.old_logp
                ratio = probability_ratio(logp, torch.cat([term.old_logp for term in here]), lengths, grpo)
                losses, clipped = clipped_loss(ratio, advantages, grpo)
                kl = kl_estimate(logp, torch.cat([term.reference_logp for term in here])) if grpo.kl else 0 * weights
                losses = losses + grpo.kl * kl - (0 if entropy is None else grpo.entropy * shares * entropy)
                loss = (losses * weights).sum()
                loss.backward()
                sums += torch.stack([loss, clipped.sum(), kl.sum(), torch.ones_like(weights).sum()]).detach()
        return sums

    def _logprobs(self, policy: Policy, terms: Sequence[Term]) -> list[Tensor]:
        turns = [term.turn for term in terms]
        return self._fitted(lambda: policy.turn_logprobs(turns, self.spec.grpo.temperature, self.budget))

    def _fitted(self, work: Callable[[], T]) -> T:
        """Do `work` from its start, with half the budget each time that memory runs out."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.budget < SMALLEST_BUDGET:
                    raise
            self.budget //= 2
            say(f"Memory ran out. Going on with passes of {self.budget:,} tokens, which give the same gradient.")
