"""A value model: the chance of ending right, by logistic regression on a frozen policy's states and surprise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from zerorl.extend import Turn, common_prefix
from zerorl.extend.training import Policy
from zerorl.methods.search.tree import State

DECAYS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
MAX_ITERATIONS = 30
AT_ONCE = 64
SURPRISES = 4
"""The first features say how surprised the model was. They are few, so they get a hundredth of the decay."""


@dataclass(frozen=True)
class Verifier:
    policy: Policy
    weights: list[float]
    """One for each feature, and then the bias."""

    def __call__(self, states: Sequence[State]) -> list[float]:
        return _logits(torch.tensor(self.weights), features(self.policy, states)).sigmoid().tolist()


def features(policy: Policy, states: Sequence[State]) -> Tensor:
    """[states, SURPRISES + 2 * width], from the tokens since the problem."""
    rows, order = {}, sorted(states, key=lambda state: state.ids)  # so that a problem's states share a pass
    for first in range(0, len(order), AT_ONCE):
        batch, turns = order[first : first + AT_ONCE], []
        for state in batch:
            start = common_prefix(state.turns[0].prompt_ids, state.ids) if state.turns else len(state.ids)
            turns.append(Turn(state.ids[:start], [*state.ids[start:], 0], "", "length", 0.0))
        for state, read in zip(batch, policy.turn_readings(turns), strict=True):
            rows[state] = _summary(read[:, :-1], -read[:-1, -1]).cpu()
    return torch.stack([rows[state] for state in states])


def _summary(hidden: Tensor, surprise: Tensor) -> Tensor:
    """`surprise` is [tokens], in nats, and `hidden` has the state before them and after each.

    A mistake is usually one token that the model doubted, which a plain mean of the states would drown.
    """
    doubt, total = 1 - (-surprise).exp(), surprise.sum()
    most = surprise.max() if len(surprise) else total
    sizes = torch.stack([total / max(1, len(surprise)), most, (total + 0.05).log(), (most + 0.05).log()])
    return torch.cat([sizes, doubt @ hidden[1:] / (doubt.sum() + 0.1), hidden[-1]])


def fit(states: Sequence[State], x: Tensor, labels: Mapping[State, Sequence[float]], fitted: bool) -> list[float]:
    """Weights for the features `x`. A state has a label for each time that it was met or rolled out.

    With `fitted`, a partial answer's label is instead the best value among its children, again and again.
    """
    y = torch.tensor([sum(labels[state]) / len(labels[state]) for state in states])
    counts = torch.tensor([float(len(labels[state])) for state in states])
    problems = list(dict.fromkeys(state.problem for state in states))
    aside = set(Random(0).sample(problems, max(1, len(problems) // 5)))
    check = torch.tensor([state.problem in aside for state in states])

    def checked(decay: float) -> float:
        weights = _regress(x[~check], y[~check], counts[~check], decay)
        return log_loss(_logits(weights, x[check]), y[check], counts[check]).item()

    decay = min(DECAYS, key=checked)
    weights = _regress(x, y, counts, decay)
    for _ in range(MAX_ITERATIONS if fitted else 0):
        values = dict(zip(states, _logits(weights, x).sigmoid().tolist(), strict=True))
        values |= {state: float(outcomes[0]) for state, outcomes in labels.items() if state.finished}
        old, y = y, torch.tensor([max(values[s] for s in state.children.values() or [state]) for state in states])
        weights = _regress(x, y, counts, decay)
        if (y - old).abs().max() < 0.01:
            break
    return weights.tolist()


def _logits(weights: Tensor, x: Tensor) -> Tensor:
    return x @ weights[:-1] + weights[-1]


@torch.enable_grad()
def _regress(x: Tensor, y: Tensor, counts: Tensor, decay: float) -> Tensor:
    """The decay acts on standardised features. The result takes raw ones."""
    mean, scale = x.mean(0), x.std(0, correction=0) + 1e-3
    standard, weights = (x - mean) / scale, torch.zeros(x.shape[1] + 1, requires_grad=True)
    decays = torch.full((x.shape[1],), decay)
    decays[:SURPRISES] /= 100
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = log_loss(_logits(weights, standard), y, counts / counts.mean()) + decays @ weights[:-1].square()
        value.backward()
        return value

    optimizer.step(loss)
    slopes = weights.detach()[:-1] / scale
    return torch.cat([slopes, weights.detach()[-1:] - mean @ slopes])
