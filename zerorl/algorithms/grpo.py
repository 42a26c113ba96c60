"""One step of Group Relative Policy Optimization (Shao et al., DeepSeekMath, 2024), from top to bottom.

    sampler -> collect(rollout -> rewards) -> advantages -> loss -> optimiser -> generator.sync

By default the loss is a mean over tokens, as in DAPO, and has no KL term. Two more departures from the paper change
the cost but not the gradient: turns are packed into prefix trees, and a turn whose advantage is 0 is not computed if
the loss says that it would add nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from zerorl.algorithms.advantages import assign_advantages, learned_advantage
from zerorl.algorithms.collect import Collection
from zerorl.algorithms.losses import LossInputs, find_loss, kl_estimate, token_weights
from zerorl.algorithms.optimizers import make_optimizer
from zerorl.algorithms.schedule import learning_rate
from zerorl.errors import DivergedError, ZerorlError
from zerorl.generate.local import LocalGenerator
from zerorl.generate.task import Task
from zerorl.plugins.methods import load_builtin, method_builtins
from zerorl.plugins.metrics import add_sums, collecting_metrics
from zerorl.policy.hardware import is_out_of_memory
from zerorl.policy.model import Policy, load_policy
from zerorl.policy.packing import Pack
from zerorl.problems.samplers import Sampler
from zerorl.records import Episode, Turn, groups
from zerorl.rewards.scoring import Part
from zerorl.spec.run import RunSpec
from zerorl.system.progress import say

SMALLEST_PASS = 16  # Below this many tokens, every turn already has a pass of its own.
T = TypeVar("T")


@dataclass
class Term:
    """One turn's part in the loss. Each tensor has an entry for each of the turn's tokens."""

    turn: Turn
    weight: float
    """The weight of each of this turn's tokens in the loss."""
    old_logp: Tensor | None = None
    ref_logp: Tensor | None = None


class Grpo:
    """The trainer. It holds the policy, its optimiser and, for a KL term, a copy of the policy as it is now."""

    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        grpo = spec.grpo
        self.policy, self.spec = policy, spec
        if not policy.adapter and policy.model.dtype == torch.bfloat16:  # It was loaded only to be sampled.
            policy.model.float()
        self.generator = LocalGenerator(policy)
        needs_construction = grpo.loss in method_builtins("loss")
        self.loss = load_builtin("loss", grpo.loss)(policy, spec) if needs_construction else find_loss(grpo.loss)
        self.learner = self._make_learner()
        """The model that takes the gradients. It is the policy itself unless that is sharded among processes."""
        self.weights = list(self.learner.trainable().values())
        embeddings = [policy.model.get_input_embeddings().weight, policy.model.get_output_embeddings().weight]
        self.optimizer = make_optimizer(self.weights, grpo, embeddings)
        self.lr_factors = [group["lr"] / grpo.learning_rate for group in self.optimizer.param_groups]
        """The schedule keeps the ratios between the rates of a user's parameter groups."""
        self.sampler: Sampler | None = None
        """It is made from the task of the first step."""
        self.reference = policy.frozen_copy() if grpo.kl and not policy.adapter and spec.engine == "zerorl" else None
        estimator = learned_advantage(grpo)
        self.learned_advantage = estimator(policy, grpo) if estimator else None
        self.budget = policy.hardware.batch_tokens(spec.batch_tokens, spec.max_new_tokens)
        """The tokens in one forward and backward pass. It halves whenever memory runs out."""
        self.plugin_state: dict[str, Any] = {}
        """What a checkpoint holds of the user's plug-ins."""
        self.hit_oom = False
        """True after an out-of-memory retry."""
        self.changed = False
        """Set before any trained state changes. The caller clears it, and so knows when a checkpoint would be whole."""

    def step(
        self,
        task: Task,
        step: int,
        rewards: Mapping[str, Part] | None = None,
        on_rollout: Callable[[list[Episode]], None] | None = None,
    ) -> dict[str, float]:
        """Take step number `step`, counted from 1, and return the metrics of its update."""
        sampled, chosen = self.collect(task, step, rewards)
        if on_rollout:
            on_rollout(sampled)
        self.generator.release()
        metrics = self.update(chosen, step)
        self.generator.sync(self.policy)
        return metrics

    def collect(
        self, task: Task, step: int, rewards: Mapping[str, Part] | None = None
    ) -> tuple[list[Episode], list[Episode]]:
        """Sample and score. Returns every episode that was sampled, and those to learn from, with their advantages.

        The two differ with dynamic sampling, or with a `grpo.collect` of the user's.
        """
        spec = self.spec.at_step(step)
        self.sampler = task.sampler(self.spec) if self.sampler is None else self.sampler
        collection = Collection(spec, task, self.sampler, self.generator, step, rewards)
        chosen = collection.run()
        estimator = next(filter(None, (method.advantage(spec) for method in spec.methods)), None)
        assign_advantages(chosen, spec.grpo, estimator)
        return collection.sampled, chosen

    def update(self, episodes: Sequence[Episode], step: int = 1) -> dict[str, float]:
        """Learn from one rollout whose turns have their advantages. Returns means over its optimiser steps."""
        grpo, processes = self.spec.grpo, self.policy.processes
        processes.broadcast_call("update", episodes, step)
        rate = learning_rate(grpo, step)
        for group, factor in zip(self.optimizer.param_groups, self.lr_factors, strict=True):
            group["lr"] = rate * factor
        metrics = {"train/learning_rate": rate}
        if estimator := self.learned_advantage:
            self.changed = True
            metrics |= self.retry_on_oom(lambda: estimator.estimate(episodes, self.budget))

        split = [groups(episodes)[i :: grpo.minibatches] for i in range(grpo.minibatches)]
        minibatches = [[episode for group in part for episode in group] for part in split if part]
        terms = [self.terms(minibatch) for minibatch in minibatches]
        # The first minibatch meets the sampling policy itself, so its own forward pass supplies its old_logp.
        for later in terms[1:]:
            for term, logp in zip(later, self._logprobs(later), strict=True):
                term.old_logp = logp

        rows = []
        with collecting_metrics() as logged:
            for minibatch, its_terms in list(zip(minibatches, terms, strict=True)) * grpo.epochs:
                tokens = sum(len(term.turn.ids) for term in self._weighted(minibatch))
                rows.append(self._optimizer_step(self.backward(its_terms, tokens)))
        add_sums(processes.all_gather(logged.sums))
        means = {f"train/{name}": fmean(row[name] for row in rows if name in row) for some in rows for name in some}
        return means | metrics | logged.means()

    def terms(self, episodes: Sequence[Episode]) -> list[Term]:
        """This process's share of the turns that give a minibatch its gradient."""
        grpo = self.spec.grpo
        skips = getattr(self.loss, "skips_zero_advantage", False) and not grpo.kl and not grpo.entropy
        first_prompt = {id(turn): tuple(episode.turns[0].prompt_ids) for episode in episodes for turn in episode.turns}
        by_prompt: dict[tuple[int, ...], list[Term]] = {}  # Turns that share a prefix go to the same process.
        for term in self._weighted(episodes):
            if not skips or term.turn.advantage or any(term.turn.token_advantages or ()):
                by_prompt.setdefault(first_prompt[id(term.turn)], []).append(term)
        return [term for together in self.policy.processes.shard(list(by_prompt.values())) for term in together]

    def backward(self, terms: Sequence[Term], tokens: int | None = None) -> dict[str, float]:
        """Leave a minibatch's gradient, over all processes, in `.grad`. `tokens` counts its skipped turns too."""

        def accumulate() -> Tensor:
            self.optimizer.zero_grad()
            sums = torch.zeros(5, device=self.policy.hardware.device)
            for pack in self._passes(terms):
                with self._saving_memory(pack):
                    sums += self._backward_pack(pack, [terms[i] for i in pack.turns])
            return sums

        sums = self.retry_on_oom(accumulate)
        # Adam passes over a weight with no gradient, but moves one whose gradient is 0. Skipping must not show.
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self._sum_gradients()
        self.policy.processes.all_reduce([sums])
        loss, clipped, kl, mismatch, computed = sums.tolist()
        tokens = max(1, tokens or computed)
        metrics = {"loss": loss} | ({"kl": kl / tokens} if self.spec.grpo.kl else {})
        known = {"clipped": clipped / tokens, "sampler_mismatch": mismatch / (computed or math.nan)}
        return metrics | {name: value for name, value in known.items() if not math.isnan(value)}

    def _backward_pack(self, pack: Pack, terms: list[Any]) -> Tensor:
        """One forward and backward pass. Returns the sums of the loss, clipped tokens, KL, mismatch and tokens."""
        grpo, turns = self.spec.grpo, [term.turn for term in terms]
        lengths = [len(turn.ids) for turn in turns]

        def per_token(values: list[Any]) -> Tensor:
            """From a list or a single number for each turn, a tensor of [tokens]."""
            rows = [v if isinstance(v, list) else [v] * n for v, n in zip(values, lengths, strict=True)]
            return torch.tensor([x for row in rows for x in row], dtype=torch.float32, device=logp.device)

        def sampler_logp() -> Tensor:
            if any(turn.logprobs is None for turn in turns):
                raise ZerorlError("these turns were not sampled here, so they have no sampler_logp")
            return per_token([turn.logprobs for turn in turns])

        score = self.learner.scorer(pack, grpo.temperature)
        logp, entropy = score(bool(grpo.entropy))
        for term, own in zip(terms, logp.detach().split(lengths), strict=True):
            term.old_logp = own if term.old_logp is None else term.old_logp
        lazy: dict[str, Any] = {
            "sampler_logp": sampler_logp,
            "ref_logp": lambda: self._ref_logp(pack, terms),
            "entropy": lambda: score(True)[1] if entropy is None else entropy,
        }
        advantages = per_token([turn.token_advantages or turn.advantage for turn in turns])
        old_logp = torch.cat([term.old_logp for term in terms])
        inputs = LossInputs(logp, old_logp, advantages, lengths, grpo, lazy, turns=turns)

        losses, kl = self.loss(inputs), torch.zeros_like(advantages)
        cap = self.spec.importance_cap
        was_sampled = cap or all(turn.logprobs for turn in turns)
        mismatch = inputs.old_logp - (inputs.sampler_logp if was_sampled else math.nan)
        if cap:  # truncated importance sampling (Yao et al., 2025)
            losses = losses * mismatch.exp().clamp(max=cap)
        if grpo.kl:
            kl = kl_estimate(logp, inputs.ref_logp)
            losses = losses + grpo.kl * kl
        if grpo.entropy:
            losses = losses - grpo.entropy * per_token([t.entropy_weights or 1.0 for t in turns]) * inputs.entropy
        loss = (losses * per_token([term.weight for term in terms])).sum()
        loss.backward()
        clipped = torch.full_like(kl, math.nan) if inputs.clipped is None else inputs.clipped  # NaN: it is not known.
        return torch.stack([part.sum() for part in (loss, clipped, kl, mismatch.abs(), torch.ones_like(kl))]).detach()

    def _saving_memory(self, pack: Pack) -> AbstractContextManager[None]:
        """Checkpoint the gradients of the layers that do not fit, or of all of them once memory has run out."""
        hardware, config = self.policy.hardware, self.policy.model.config.get_text_config()
        if not hardware.recomputes(self.spec.max_new_tokens):
            return nullcontext()
        return self.learner.recomputing(0 if self.hit_oom else hardware.layers_kept(config, len(pack.ids)))

    def _optimizer_step(self, metrics: dict[str, float]) -> dict[str, float]:
        grpo = self.spec.grpo
        metrics["grad_norm"] = self._clip_gradients().item()
        try:
            if not all(map(math.isfinite, metrics.values())):
                raise DivergedError(f"The loss{f' {grpo.loss}' * (':' in grpo.loss)} or its gradient is not finite")
            self.changed = True
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        return metrics

    def _weighted(self, episodes: Sequence[Episode]) -> list[Term]:
        """A term for each turn that is not masked out of the loss."""
        turns = [turn for episode in episodes for turn in episode.turns]
        weights = token_weights(turns, self.spec.grpo, self.spec.max_new_tokens)
        return [Term(turn, weight) for turn, weight in zip(turns, weights, strict=True) if weight]

    def _logprobs(self, terms: Sequence[Term]) -> list[Tensor]:
        turns = [term.turn for term in terms]
        return self.retry_on_oom(lambda: self.policy.turn_logprobs(turns, self.spec.grpo.temperature, self.budget))

    @torch.no_grad()
    def _ref_logp(self, pack: Pack, terms: list[Any]) -> Tensor:
        """With LoRA the reference is the policy without its adapter. A loss that alone needs one gets it from disk."""
        if any(term.ref_logp is None for term in terms):
            if not self.reference and not self.policy.adapter:
                start = self.spec.model_copy(update={"model": self.policy.model.name_or_path, "stages": "none"})
                self.reference = load_policy(start, self.policy.hardware)
            with nullcontext() if self.reference else self.policy.adapter.disable_adapter():
                logp, _ = (self.reference or self.policy).logprobs(pack, self.spec.grpo.temperature)
            for term, own in zip(terms, logp.split([len(term.turn.ids) for term in terms]), strict=True):
                term.ref_logp = own
        return torch.cat([term.ref_logp for term in terms])

    # `sharding.py` overrides the methods from here on.

    def retry_on_oom(self, work: Callable[[], T]) -> T:
        """Do `work` from its start, with half the budget each time that memory runs out."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.budget < SMALLEST_PASS:
                    raise
            self.budget, self.hit_oom = self.budget // 2, True
            say(f"Memory ran out. Going on with passes of {self.budget:,} tokens, which give the same gradient.")

    def refresh(self) -> None:
        """Bring the policy up to date with the learner."""

    def exact_weights(self) -> AbstractContextManager[None]:
        """While this lasts, the policy holds the learner's weights unrounded, and can be saved."""
        return nullcontext()

    def _make_learner(self) -> Policy:
        return self.policy

    def _passes(self, terms: Sequence[Term]) -> list[Pack]:
        return self.learner.pack([term.turn for term in terms], self.budget)

    def _sum_gradients(self) -> None:
        self.policy.processes.all_reduce(weight.grad for weight in self.weights if weight.grad is not None)

    def _clip_gradients(self) -> Tensor:
        return torch.nn.utils.clip_grad_norm_(self.weights, self.spec.grpo.max_grad_norm)
