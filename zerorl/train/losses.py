"""Policy losses. A loss is a function from `LossInputs` to a tensor with one value for each token.

The trainer averages those values as `grpo.average` says, and adds the KL and entropy terms. A loss that is 0 wherever
the advantage is 0 can set `skips_zero_advantage = True` on itself, and the trainer then does not compute such turns.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from zerorl.errors import PluginError
from zerorl.plugins.loading import blaming
from zerorl.records import Turn, responses
from zerorl.spec.training import GrpoSpec


@dataclass
class LossInputs:
    """The response tokens of some turns, one turn after another. Every tensor is [tokens]."""

    logp: Tensor
    """Log-probabilities under the policy as it is now, at the training temperature. They carry the gradient."""
    old_logp: Tensor
    """Log-probabilities under the policy as it was before this rollout's first update."""
    advantages: Tensor
    lengths: list[int]
    """The number of tokens in each turn, as `Tensor.split` takes it."""
    spec: GrpoSpec
    lazy: Mapping[str, Callable[[], Tensor]]
    """How to compute each of the three tensors below, which happens only if it is read."""
    clipped: Tensor | None = None
    """A loss that clips may set this to say where, for the metric `train/clipped`."""
    turns: Sequence[Turn] = ()
    """The turns themselves, for a loss that reads their tokens."""

    @cached_property
    def sampler_logp(self) -> Tensor:
        """Log-probabilities as the generator reported them, after top-k and top-p."""
        return self.lazy["sampler_logp"]()

    @cached_property
    def ref_logp(self) -> Tensor:
        """Log-probabilities under the model that the stage began with."""
        return self.lazy["ref_logp"]()

    @cached_property
    def entropy(self) -> Tensor:
        """The entropy of the policy at each token, in nats. It carries a gradient."""
        return self.lazy["entropy"]()


Loss = Callable[[LossInputs], Tensor]


def ppo(inputs: LossInputs) -> Tensor:
    """PPO's clipped surrogate (Schulman et al., 2017), with the ratio that `grpo.ratio` names."""
    losses, inputs.clipped = clipped_loss(probability_ratio(inputs, inputs.spec.ratio), inputs.advantages, inputs.spec)
    return losses


def gspo(inputs: LossInputs) -> Tensor:
    """The same surrogate with one ratio for each sequence (Zheng et al., 2025)."""
    losses, inputs.clipped = clipped_loss(probability_ratio(inputs, "sequence"), inputs.advantages, inputs.spec)
    return losses


def cispo(inputs: LossInputs) -> Tensor:
    """CISPO (MiniMax, 2025) clips the importance weight, so that every token keeps a gradient."""
    ratio = probability_ratio(inputs, inputs.spec.ratio).detach()
    weight = ratio.clamp(1 - inputs.spec.clip_low, 1 + inputs.spec.clip_high)
    inputs.clipped = (weight != ratio) & (inputs.advantages != 0)
    return -weight * inputs.advantages * inputs.logp


for builtin in (ppo, gspo, cispo):
    vars(builtin)["skips_zero_advantage"] = True


def probability_ratio(inputs: LossInputs, level: str) -> Tensor:
    """Each token's own ratio, or the geometric mean or the product of those in its sequence."""
    log_ratio = inputs.logp - inputs.old_logp
    if level == "token":
        return log_ratio.exp()
    pool = torch.mean if level == "sequence" else torch.sum
    return torch.cat([pool(turn).exp().expand(len(turn)) for turn in log_ratio.split(inputs.lengths)])


def clipped_loss(ratio: Tensor, advantages: Tensor, spec: GrpoSpec) -> tuple[Tensor, Tensor]:
    """PPO's pessimistic surrogate, and a mask of the tokens whose gradient the clip took away."""
    free, clipped = ratio * advantages, ratio.clamp(1 - spec.clip_low, 1 + spec.clip_high) * advantages
    return -torch.minimum(free, clipped), clipped < free


def kl_estimate(logp: Tensor, ref_logp: Tensor) -> Tensor:
    """The non-negative estimator of KL(policy, reference) that the GRPO paper uses."""
    difference = ref_logp - logp
    return difference.exp() - difference - 1


def token_weights(turns: Sequence[Turn], spec: GrpoSpec, max_new_tokens: int) -> list[float]:
    """For each turn, the weight that each of its tokens has in the loss. Turns that will be skipped count too."""
    sequences = responses(turns)
    lengths = [
        0 if spec.mask_truncated and sequence[-1].stop == "length" else sum(len(turn.ids) for turn in sequence)
        for sequence in sequences
    ]
    if spec.average == "sequence":
        weights = [length and 1 / (length * len(sequences)) for length in lengths]
    else:
        tokens = sum(lengths) if spec.average == "token" else len(sequences) * max_new_tokens
        weights = [length and 1 / tokens for length in lengths]
    return [weight for weight, sequence in zip(weights, sequences, strict=True) for _ in sequence]


def checked_loss(function: Loss, name: str) -> Loss:
    """A user's loss, with a check of what it returns."""

    def checked(inputs: LossInputs) -> Tensor:
        with blaming(f"The loss {name}(inputs)"):
            losses = function(inputs)
        if not isinstance(losses, Tensor) or losses.shape != inputs.logp.shape:
            found = f"shape {list(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
            raise PluginError(
                f"The loss {name} returned {found}. It must return a tensor of shape {list(inputs.logp.shape)}, "
                "with one value for each token; the trainer takes the mean."
            )
        if not losses.requires_grad:
            raise PluginError(f"The loss {name} has no gradient. Compute it from inputs.logp, without detaching that.")
        if not losses.isfinite().all() and inputs.logp.isfinite().all():
            raise PluginError(f"The loss {name} returned NaN or infinity, though the log-probabilities are finite.")
        return losses

    vars(checked)["skips_zero_advantage"] = getattr(function, "skips_zero_advantage", False)
    return checked
