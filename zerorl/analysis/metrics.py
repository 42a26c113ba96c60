"""The figures that a line of `metrics.jsonl` holds, from the episodes of its step."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from zerorl.analysis.markers import choose_markers
from zerorl.analysis.reflection import own_hits
from zerorl.records import Episode, groups


def accuracy(episodes: Sequence[Episode]) -> float:
    return fmean(episode.verdict.correct for episode in episodes)


def has_gold(episodes: Sequence[Episode]) -> bool:
    """Whether the episodes were judged right or wrong. If not, they have no accuracy."""
    return any(episode.verdict.outcome != "no_gold" for episode in episodes)


def describe(episodes: Sequence[Episode], prefix: str) -> dict[str, float]:
    outcomes = [episode.verdict.outcome for episode in episodes]
    turns = [turn for episode in episodes for turn in episode.turns]
    tokens = sum(episode.tokens for episode in episodes)
    figures = {
        "strict": fmean(episode.verdict.strict for episode in episodes),
        "formatted": fmean(episode.formatted for episode in episodes),
        "truncated": fmean(episode.truncated for episode in episodes),
        "length": tokens / len(episodes),
        "entropy": sum(turn.entropy * len(turn.ids) for turn in turns) / max(1, tokens),
        **{outcome: outcomes.count(outcome) / len(episodes) for outcome in ("no_answer", "hedged", "timeout", "error")},
    }
    if any(turn.server_tokens is not None for turn in turns):
        del figures["entropy"]
    if not has_gold(episodes):
        del figures["strict"]
    figures |= {"no_gold": outcomes.count("no_gold") / len(episodes)} if "no_gold" in outcomes else {}
    return {f"{prefix}/{name}": value for name, value in figures.items()}


def marker_metrics(episodes: Sequence[Episode], names: tuple[str, ...], prefix: str) -> dict[str, float]:
    """Reflection markers for each response and for each thousand tokens. The loose tier includes the strict."""
    markers, tokens = choose_markers(names), sum(episode.tokens for episode in episodes)
    hits = [hit for episode in episodes for hit in own_hits(markers, episode.response, episode.problem)]
    row: dict[str, float] = {}
    for tier, count in (("strict", sum(hit.tier == "strict" for hit in hits)), ("loose", len(hits))):
        row |= {f"{prefix}/{tier}_markers": count / len(episodes), f"{prefix}/{tier}_per_1k": 1000 * count / tokens}
    return row


def training_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    grouped = groups(episodes)
    row = {"train/mixed_groups": fmean(len({e.reward for e in group} - {None}) > 1 for group in grouped)}
    if has_gold(episodes):
        row["train/accuracy"] = accuracy(episodes)
        row["train/all_right"] = fmean(accuracy(group) == 1 for group in grouped)
        row["train/all_wrong"] = fmean(accuracy(group) == 0 for group in grouped)
    row |= {"train/tokens": sum(episode.tokens for episode in episodes)} | describe(episodes, "train")
    return row | reward_metrics(episodes, "train/reward", "reward")


def reward_metrics(episodes: Sequence[Episode], total_key: str, part_prefix: str) -> dict[str, float]:
    """The mean reward of the scored episodes, and the mean of each of its parts before its weight."""
    rewards = [episode.reward for episode in episodes if episode.reward is not None]
    row = {total_key: fmean(rewards)} if rewards else {}
    for part in dict.fromkeys(part for episode in episodes for part in episode.rewards):
        row[f"{part_prefix}/{part}"] = fmean(episode.rewards[part] for episode in episodes if part in episode.rewards)
    return row


def custom_metrics(rows: Iterable[Mapping[str, Any]], primary_set: str) -> dict[str, dict[str, str]]:
    """For each metric that a plug-in logged and each reward of the user's own, its keys and where each was measured."""
    found: dict[str, dict[str, str]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        own = key.removeprefix(f"eval/{primary_set}/")
        if own.startswith("custom/") or (own.startswith("reward/") and ":" in own):
            title = own.removeprefix("custom/") if own.startswith("custom/") else f"Reward {own.rpartition(':')[2]}"
            found.setdefault(title, {})[key] = "training" if own == key else f"{primary_set}, greedy"
    return found
