"""Each turn's reward and advantage, for GRPO, GiGPO (Feng et al., 2025) and RLVMR's GRPO-MR (Zhang et al., 2025).

All three compare a turn's reward with those of all turns in its group. GiGPO and RLVMR add a second comparison, of
another reward and among fewer turns: those in the same state, or those with the same tag. Where RLVMR's paper and code
differ, the published rules are the code's.
"""

import re
from collections.abc import Hashable, Sequence

from zerorl.records import Episode, Move, Turn, groups
from zerorl.spec import RunSpec
from zerorl.train.advantages import relative

LEAST_DEVIATION = 0.1
"""Of a win. The strict rules divide by no less, so that a lone format penalty stays small."""


def assign_credit(episodes: Sequence[Episode], spec: RunSpec) -> None:
    """An unscored episode counts for nothing."""
    agent, strict = spec.agent, spec.agent.rules == "strict"
    least = strict * LEAST_DEVIATION * spec.reward.correct
    for group in groups(episode for episode in episodes if episode.reward is not None):
        rewards, buckets = [], dict[Hashable, list[tuple[Turn, float]]]()
        for episode in group:
            for place, (turn, move) in enumerate(zip(episode.turns, episode.moves, strict=True)):
                outcome, penalty = episode.reward or 0.0, agent.format_penalty * spec.reward.correct * (not move.tag)
                move.reward = outcome - penalty
                rewards.append(move.reward)
                if agent.method == "gigpo":
                    move.step_reward = agent.discount ** (len(episode.turns) - 1 - place) * outcome - penalty
                    buckets.setdefault(move.state, []).append((turn, move.step_reward))
                elif agent.method == "rlvmr":
                    move.step_reward = float(tag_pays(move, episode.moves[:place], episode.verdict.correct, strict))
                    buckets.setdefault(move.tag or "monitor", []).append((turn, move.step_reward))

        turns = [turn for episode in group for turn in episode.turns]
        for turn, advantage in zip(turns, relative(rewards, spec.grpo, least), strict=True):
            turn.advantage = advantage
        for bucket in buckets.values():
            values = [value for _, value in bucket]
            if not (agent.method == "rlvmr" and not strict and len(bucket) == 1):  # a lone tag keeps its reward
                values = relative(values, spec.grpo, least if agent.method == "gigpo" else 0.0)
            for (turn, _), advantage in zip(bucket, values, strict=True):
                turn.advantage += agent.step_weight * advantage


def tag_pays(move: Move, earlier: Sequence[Move], won: bool, strict: bool) -> bool:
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
