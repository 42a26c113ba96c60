"""One step of Group Relative Policy Optimization (Shao et al., DeepSeekMath, 2024), from top to bottom.

    sampler -> collect(rollout -> rewards) -> advantages -> loss -> optimiser -> generator.sync

By default the loss is a mean over tokens, as in DAPO, and has no KL term. Two more departures from the paper change
the cost but not the gradient: turns are packed into prefix trees, and a turn whose advantage is 0 is not computed if
the loss says that it would add nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zerorl.errors import ZerorlError
from zerorl.inference.local import LocalGenerator
from zerorl.inference.task import Task
from zerorl.model.devices import sent
from zerorl.model.packing import Pack
from zerorl.model.policy import Policy
from zerorl.plugins.metrics import add_sums, collecting_metrics
from zerorl.problems.samplers import Sampler
from zerorl.records import Episode, Turn, groups
from zerorl.rewards.scoring import Part
from zerorl.spec.training import StepSettings
from zerorl.train.advantages import LearnedAdvantage, assign_advantages
from zerorl.train.collect import Collection
from zerorl.train.learner import Learner
from zerorl.train.losses import Loss, LossInputs, kl_estimate, token_weights
from zerorl.train.schedule import learning_rate


@dataclass(frozen=True)
class Components:
    """What `build` makes for a trainer."""

    settings: StepSettings
    settings_at: Callable[[int], StepSettings]
    """Those under which a step samples and scores, which a method may change as training goes on."""
    learner: Learner
    loss: Loss
    critic: LearnedAdvantage | None
    importance_cap: float
    reference: Policy | None
    """For a KL term, a copy of the model that the stage began with."""
    load_reference: Callable[[], Policy]
    """Gets that model from disk, for a loss that alone needs it."""


@dataclass
class Term:
    """One turn's part in the loss. Each tensor has an entry for each of the turn's tokens."""

    turn: Turn
    weight: float
    """The weight of each of this turn's tokens in the loss."""
    old_logp: Tensor | None = None
    ref_logp: Tensor | None = None


class GrpoTrainer:
    def __init__(self, components: Components) -> None:
        self.components, self.settings, self.learner = components, components.settings, components.learner
        self.policy = self.learner.policy
        self.generator = LocalGenerator(self.policy)
        self.sampler: Sampler | None = None
        """It is made from the task of the first step."""
        self.reference = components.reference

    def step(
        self,
        task: Task,
        step: int,
        rewards: Mapping[str, Part] | None = None,
        on_rollout: Callable[[list[Episode]], None] | None = None,
        spent: float = 0.0,
    ) -> dict[str, float]:
        """Take step number `step`, counted from 1, with that share of the budget `spent`. Returns its metrics."""
        sampled, chosen = self.collect(task, step, rewards)
        if on_rollout:
            on_rollout(sampled)
        self.generator.release()
        metrics = self.update(chosen, step, spent)
        self.generator.sync(self.policy)
        return metrics

    def collect(
        self, task: Task, step: int, rewards: Mapping[str, Part] | None = None
    ) -> tuple[list[Episode], list[Episode]]:
        """Sample and score. Returns every episode that was sampled, and those to learn from, with their advantages.

        The two differ with dynamic sampling, or with a `grpo.collect` of the user's.
        """
        settings = self.components.settings_at(step)
        self.sampler = task.sampler(self.settings) if self.sampler is None else self.sampler
        collection = Collection(settings, task, self.sampler, self.generator, step, rewards)
        chosen = collection.run()
        assign_advantages(chosen, settings.grpo, task.advantage)
        return collection.sampled, chosen

    def update(self, episodes: Sequence[Episode], step: int = 1, spent: float = 0.0) -> dict[str, float]:
        """Learn from one rollout whose turns have their advantages. Returns means over its optimiser steps."""
        grpo, learner, processes = self.settings.grpo, self.learner, self.policy.processes
        processes.broadcast_call("update", episodes, step, spent)
        learner.set_learning_rate(rate := learning_rate(grpo, step, spent), grpo.learning_rate)
        metrics = {"train/learning_rate": rate}
        if critic := self.components.critic:
            learner.changed = True
            metrics |= learner.retry_on_oom(lambda: critic.estimate(episodes, learner.budget))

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
                row = self.backward(its_terms, tokens)
                norm = learner.step(row["loss"], f"The loss {grpo.loss}" if ":" in grpo.loss else "The loss")
                rows.append(row | {"grad_norm": norm})
        learner.refresh()
        add_sums(processes.all_gather(logged.sums))
        means = {f"train/{name}": fmean(row[name] for row in rows if name in row) for some in rows for name in some}
        return means | metrics | logged.means()

    def terms(self, episodes: Sequence[Episode]) -> list[Term]:
        """This process's share of the turns that give a minibatch its gradient."""
        grpo = self.settings.grpo
        skips = getattr(self.components.loss, "skips_zero_advantage", False) and not grpo.kl and not grpo.entropy
        first_prompt = {id(turn): tuple(episode.turns[0].prompt_ids) for episode in episodes for turn in episode.turns}
        by_prompt: dict[tuple[int, ...], list[Term]] = {}  # Turns that share a prefix go to the same process.
        for term in self._weighted(episodes):
            if not skips or term.turn.advantage or any(term.turn.token_advantages or ()):
                by_prompt.setdefault(first_prompt[id(term.turn)], []).append(term)
        return [term for together in self.policy.processes.shard(list(by_prompt.values())) for term in together]

    def backward(self, terms: Sequence[Term], tokens: int | None = None) -> dict[str, float]:
        """Leave a minibatch's gradient, over all processes, in `.grad`. `tokens` counts its skipped turns too."""
        turns = [term.turn for term in terms]
        sums = self.learner.backward(turns, lambda pack: self._loss(pack, [terms[i] for i in pack.turns]), outputs=5)
        loss, clipped, kl, mismatch, computed = sums
        count = max(1, tokens or computed)
        metrics = {"loss": loss} | ({"kl": kl / count} if self.settings.grpo.kl else {})
        known = {"clipped": clipped / count, "sampler_mismatch": mismatch / (computed or math.nan)}
        return metrics | {name: value for name, value in known.items() if not math.isnan(value)}

    def _loss(self, pack: Pack, terms: list[Any]) -> list[Tensor]:
        """One forward pass. Returns the sums of the loss, clipped tokens, KL, mismatch and tokens."""
        grpo, turns = self.settings.grpo, [term.turn for term in terms]
        lengths = [len(turn.ids) for turn in turns]

        def per_token(values: list[Any]) -> Tensor:
            """From a list or a single number for each turn, a tensor of [tokens]."""
            rows = [np.full(length, own, np.float32) for own, length in zip(values, lengths, strict=True)]
            return sent(np.concatenate(rows), logp.device, np.float32)

        def sampler_logp() -> Tensor:
            if any(turn.logprobs is None for turn in turns):
                raise ZerorlError("these turns were not sampled here, so they have no sampler_logp")
            return per_token([turn.logprobs for turn in turns])

        score = self.learner.trained.scorer(pack, grpo.temperature)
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

        losses, kl = self.components.loss(inputs), torch.zeros_like(advantages)
        cap = self.components.importance_cap
        was_sampled = cap or all(turn.logprobs for turn in turns)
        mismatch = inputs.old_logp - (inputs.sampler_logp if was_sampled else math.nan)
        if cap:  # truncated importance sampling (Yao et al., 2025)
            losses = losses * mismatch.exp().clamp(max=cap)
        if grpo.kl:
            kl = kl_estimate(logp, inputs.ref_logp)
            losses = losses + grpo.kl * kl
        if grpo.entropy:
            losses = losses - grpo.entropy * per_token([t.entropy_weights or 1.0 for t in turns]) * inputs.entropy
        losses = losses * per_token([term.weight for term in terms])
        clipped = torch.full_like(kl, math.nan) if inputs.clipped is None else inputs.clipped  # NaN: it is not known.
        return [part.sum() for part in (losses, clipped, kl, mismatch.abs(), torch.ones_like(kl))]

    def _weighted(self, episodes: Sequence[Episode]) -> list[Term]:
        """A term for each turn that is not masked out of the loss."""
        turns = [turn for episode in episodes for turn in episode.turns]
        weights = token_weights(turns, self.settings.grpo, self.settings.max_new_tokens)
        return [Term(turn, weight) for turn, weight in zip(turns, weights, strict=True) if weight]

    def _logprobs(self, terms: Sequence[Term]) -> list[Tensor]:
        turns, learner, temperature = [term.turn for term in terms], self.learner, self.settings.grpo.temperature
        return learner.retry_on_oom(lambda: self.policy.turn_logprobs(turns, temperature, learner.budget))

    @torch.no_grad()
    def _ref_logp(self, pack: Pack, terms: list[Any]) -> Tensor:
        """With LoRA the reference is the policy without its adapter."""
        if any(term.ref_logp is None for term in terms):
            if not self.reference and not self.policy.adapter:
                self.reference = self.components.load_reference()
            with nullcontext() if self.reference else self.policy.adapter.disable_adapter():
                logp, _ = (self.reference or self.policy).logprobs(pack, self.settings.grpo.temperature)
            for term, own in zip(terms, logp.split([len(term.turn.ids) for term in terms]), strict=True):
                term.ref_logp = own
        return torch.cat([term.ref_logp for term in terms])
