"""What a run trains on and is judged by, and the few steps in which an agent's run differs from a math run."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Any

from zerorl.analysis.metrics import marker_metrics
from zerorl.errors import ZerorlError
from zerorl.policy.pretrained import load_config
from zerorl.policy.prompt import Prompt
from zerorl.problems.funnel import Problems
from zerorl.progress import bar
from zerorl.records import Episode, Problem
from zerorl.seeds import derive
from zerorl.spec import RunSpec
from zerorl.traces import written_examples
from zerorl.train.advantages import assign_advantages

if TYPE_CHECKING:
    from zerorl.policy.model import Policy
    from zerorl.search.space import Space

Episodes = list[Episode]


@dataclass(frozen=True)
class Task:
    train: Problems
    sets: dict[str, Problems]
    prompt: Prompt
    few_shot: Prompt | None

    def order(self, spec: RunSpec, epoch: int = 0, refill: int = 0) -> list[Problem]:
        """One pass over the data. SFT and GRPO begin with the same, so that they learn from the same problems."""
        return Random(derive("order", spec.seed, epoch) + refill).sample(self.train.kept, len(self.train))

    def batch(self, spec: RunSpec, step: int, refill: int = 0) -> list[Problem]:
        """The problems of a GRPO step, counted from 1. Each of dynamic sampling's refills has its own order."""
        size, count = spec.grpo.prompts_per_step, len(self.train)
        places = range((step - 1) * size, step * size)
        orders = {epoch: self.order(spec, epoch, refill) for epoch in {place // count for place in places}}
        return [orders[place // count][place % count] for place in places]

    def hash(self) -> str:
        digest = hashlib.sha256()
        for problems in (self.train, *self.sets.values()):
            digest.update(ascii([(p.question, p.answer, p.solution) for p in problems]).encode())
        return digest.hexdigest()

    @property
    def baselines(self) -> list[str]:
        """The modes of evaluation that stand beside the untrained model's."""
        return ["few_shot"] if self.few_shot else []

    def rollout(self, policy: Callable[[], "Policy"], problems: Sequence[Problem], mode: str, **how: Any) -> Episodes:
        from zerorl.rollout import rollout

        return rollout(policy(), (mode == "few_shot" and self.few_shot) or self.prompt, problems, **how)

    def attempts(
        self, policy: Callable[[], "Policy"], spec: RunSpec, problems: Sequence[Problem], purpose: str, **how: Any
    ) -> Episodes:
        """Episodes to learn from offline. `how` gives the `samples` and the `temperature`."""
        how |= {"max_new_tokens": spec.max_new_tokens, "seed": derive(purpose, spec.seed)}
        with bar(purpose, len(problems) * how["samples"]) as shown:
            return self.rollout(policy, problems, "sampled", progress=shown.update, **how)

    def space(self, policy: "Policy", spec: RunSpec) -> "Space":
        from zerorl.search.space import Reasoning

        return Reasoning(policy, self.prompt, spec)

    def assign_advantages(self, episodes: Episodes, spec: RunSpec) -> None:
        assign_advantages(episodes, spec.grpo)

    def examples(self, spec: RunSpec) -> Episodes:
        """The worked solutions that SFT imitates."""
        return written_examples(spec, self.order(spec), self.prompt, spec.sft.steps * spec.sft.examples_per_step)

    def behaviour(self, episodes: Episodes, spec: RunSpec, prefix: str) -> dict[str, float]:
        """Metrics of how the model went about it."""
        return marker_metrics(episodes, spec, prefix)

    def close(self) -> None:
        """End whatever the rollouts started."""


def draw(problems: Iterable[Problem], count: int, seed: int) -> list[Problem]:
    """A random subset that depends on the questions, not on their order or on what else is there."""
    return sorted(problems, key=lambda problem: derive(problem.question, seed))[:count]


def limited(problems: Problems, spec: RunSpec) -> Problems:
    chosen = set(draw(problems, spec.eval.limit or len(problems), spec.data.seed))
    return problems.sift("limit", lambda p: None if p in chosen else "beyond eval.limit", "")


def prompt_room(spec: RunSpec) -> int:
    context = getattr(load_config(spec.model), "max_position_embeddings", None) or 10**9
    # A probe adds a cue and a second response to the first.
    needed = 2 * spec.max_new_tokens + 8 if spec.reflection.probes else spec.max_new_tokens
    if needed >= context:
        raise ZerorlError(
            f"A response takes up to {needed:,} tokens, and {spec.model} reads {context:,} in all. "
            "Lower max_new_tokens."
        )
    return context - needed
