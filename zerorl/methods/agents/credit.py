"""Each turn's reward and advantage, for GRPO, GiGPO (Feng et al., 2025) and RLVMR's GRPO-MR (Zhang et al., 2025).

All three compare a turn's reward with those of all turns in its group. GiGPO and RLVMR add a second comparison, of
another reward and among fewer turns: those in the same state, or those with the same tag. Where RLVMR's paper and code
differ, the published rules are the code's.

By RLVMR's published rules, `planning` earns 1 in an episode that is won, `explore` if no well-formed turn took the
action before, and `reflection` on the first turn or for a different action after a malformed or inadmissible one. A tag
that is used once in a group keeps its reward as its advantage.

By the strict rules, `explore` needs an action that no turn at all took, and `reflection` earns nothing on the first
turn. Any tag needs an admissible action, and a thought of two words that are not just the action. A tag that is used
once gets 0. The standard deviation counts as at least a tenth of a win, so that a group of failures does not scale its
format penalties up to full size.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from zerorl.extend import Episode, Move, RunSpec
from zerorl.extend.training import group_relative

LEAST_DEVIATION = 0.1
"""The strict rules divide by no less than this share of a win, so that a lone format penalty stays small."""


def turn_advantages(group: list[Episode], spec: RunSpec) -> list[Any]:
    """The advantage function of an agent's run: for each episode, a value for each turn."""
    agent, kind, strict = spec.agent, spec.grpo.advantage, spec.agent.rules == "strict"
    least = strict * LEAST_DEVIATION * spec.reward.correct
    rewards: list[float] = []
    buckets: dict[Hashable, list[tuple[int, float]]] = {}  # For each state or tag, turns' places and step rewards.
    for episode in group:
        for place, move in enumerate(episode.moves):
            outcome, penalty = episode.reward or 0.0, agent.format_penalty * spec.reward.correct * (move.tag is None)
            move.reward = outcome - penalty
            if agent.method == "gigpo":
                move.step_reward = agent.discount ** (len(episode.turns) - 1 - place) * outcome - penalty
                buckets.setdefault(move.state, []).append((len(rewards), move.step_reward))
            elif agent.method == "rlvmr":
                move.step_reward = float(tag_is_rewarded(move, episode.moves[:place], episode.verdict.correct, strict))
                buckets.setdefault(move.tag or "monitor", []).append((len(rewards), move.step_reward))
            rewards.append(move.reward)
    if not buckets and all(move.tag == "" for episode in group for move in episode.moves):
        return group_relative([episode.reward or 0.0 for episode in group], kind)  # Free text has no format penalty.

    advantages = group_relative(rewards, kind, least)
    for bucket in buckets.values():
        values = [value for _, value in bucket]
        if not (agent.method == "rlvmr" and not strict and len(bucket) == 1):  # A lone tag keeps its reward.
            values = group_relative(values, kind, least if agent.method == "gigpo" else 0.0)
        for (place, _), value in zip(bucket, values, strict=True):
            advantages[place] += agent.step_weight * value
    remaining = iter(advantages)
    return [[next(remaining) for _ in episode.moves] or 0.0 for episode in group]


def tag_is_rewarded(move: Move, earlier: Sequence[Move], won: bool, strict: bool) -> bool:
    if strict and not (move.admissible and _says_something(move)):
        return False
    if move.tag == "planning":
        return won
    if move.tag == "explore":
        return all(old.action != move.action for old in earlier if old.tag or strict)
    if move.tag == "reflection" and earlier:
        return not (earlier[-1].tag and earlier[-1].admissible) and earlier[-1].action != move.action
    return move.tag == "reflection" and not strict


def _says_something(move: Move) -> bool:
    """Two words or more, and not only the action again. No rule can tell whether they are true."""
    words = re.findall(r"[^\W\d_]{2,}", move.thought.lower())
    return len(set(words)) >= 2 and not set(words) <= set((move.action or "").split())
