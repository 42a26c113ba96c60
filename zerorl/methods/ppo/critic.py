"""PPO's advantages (Schulman et al., 2017): a value head, and generalised advantage estimation (2015) with no discount.

The head is linear and reads the policy's hidden states without passing a gradient back, so it needs no second model and
cannot disturb the first.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from zerorl.extend import Episode
from zerorl.extend.training import LearnedAdvantage, Policy

LEARNING_RATE = 1e-3
HEAD_UPDATES = 20  # The head takes this many steps after each rollout.


def gae(rewards: Tensor, values: Tensor, decay: float) -> Tensor:
    """For one episode; all are [tokens]. A token's value is that of the state before it."""
    errors = rewards + torch.cat([values[1:], values.new_zeros(1)]) - values
    return torch.tensor(lfilter([1], [1, -decay], errors.flip(0).tolist())).flip(0).to(values)


def token_rewards(episode: Episode) -> Tensor:
    """The episode's reward on its last token, and an agent's format penalties on the last token of their turns."""
    rewards = [torch.zeros(len(turn.ids)) for turn in episode.turns]
    for own, turn in zip(rewards, episode.turns, strict=True):
        if turn.move and turn.move.reward is not None:
            own[-1] = turn.move.reward - (episode.reward or 0.0)
    rewards[-1][-1] += episode.reward or 0.0
    return torch.cat(rewards)


class ValueHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(()))

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.layer_norm(hidden, self.weight.shape) @ self.weight + self.bias


class Critic(LearnedAdvantage):
    def __init__(self, policy: Policy, decay: float) -> None:
        self.policy, self.decay = policy, decay
        self.head = ValueHead(policy.model.get_output_embeddings().weight.shape[1]).to(policy.hardware.device)
        self.optimizer = torch.optim.Adam(self.head.parameters(), lr=LEARNING_RATE)

    @classmethod
    def from_spec(cls, spec: Any, policy: Policy) -> Self:
        return cls(policy, spec.grpo.gae_lambda)

    def state_dict(self) -> Any:
        return [self.head.state_dict(), self.optimizer.state_dict()]

    def load_state_dict(self, state: Any) -> None:
        self.head.load_state_dict(state[0])
        self.optimizer.load_state_dict(state[1])

    def estimate(self, episodes: Sequence[Episode], max_tokens: int) -> dict[str, float]:
        """Give each token its advantage, standardised over the rollout, and then fit the head to the returns."""
        if not (scored := [episode for episode in episodes if episode.reward is not None]):
            return {}
        turns = [turn for episode in scored for turn in episode.turns]
        hidden = torch.cat(self.policy.turn_states(turns, max_tokens))
        values, lengths = self.head(hidden).detach().cpu(), [episode.tokens for episode in scored]
        pairs = zip(map(token_rewards, scored), values.split(lengths), strict=True)
        advantages = torch.cat([gae(rewards, own, self.decay) for rewards, own in pairs])
        standard = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-4)
        for turn, own in zip(turns, standard.split([len(turn.ids) for turn in turns]), strict=True):
            turn.advantage, turn.token_advantages = own.mean().item(), own.tolist()

        returns = (values + advantages).to(hidden.device)
        for _ in range(HEAD_UPDATES):
            nn.functional.mse_loss(self.head(hidden), returns).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return {"train/value": values.mean().item(), "train/value_loss": advantages.square().mean().item()}
