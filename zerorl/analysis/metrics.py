"""The figures that a line of `metrics.jsonl` holds, from the episodes of its step."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from zerorl.analysis.reflection import own_hits
from zerorl.markers import choose_markers
from zerorl.records import Episode, groups
from zerorl.spec import RunSpec


def accuracy(episodes: Sequence[Episode]) -> float:
    return fmean(episode.verdict.correct for episode in episodes)


def describe(episodes: Sequence[Episode], prefix: str) -> dict[str, float]:
    outcomes = [episode.verdict.outcome for episode in episodes]
    turns = [turn for episode in episodes for turn in episode.turns]
    tokens = sum(len(turn.ids) for turn in turns)
    figures = {
        "strict": fmean(episode.verdict.strict for episode in episodes),
        "formatted": fmean(episode.formatted for episode in episodes),
        "truncated": fmean(episode.truncated for episode in episodes),
        "length": tokens / len(episodes),
        "entropy": sum(turn.entropy * len(turn.ids) for turn in turns) / max(1, tokens),
        **{outcome: outcomes.count(outcome) / len(episodes) for outcome in ("no_answer", "hedged", "timeout", "error")},
    }
    return {f"{prefix}/{name}": value for name, value in figures.items()}


def marker_metrics(episodes: Sequence[Episode], spec: RunSpec, prefix: str) -> dict[str, float]:
    """Reflection markers for each response and for each thousand tokens. The loose tier includes the strict."""
    markers, tokens = choose_markers(spec.reflection.markers), sum(episode.tokens for episode in episodes)
    hits = [hit for episode in episodes for hit in own_hits(markers, episode.response, episode.problem)]
    row: dict[str, float] = {}
    for tier, count in (("strict", sum(hit.tier == "strict" for hit in hits)), ("loose", len(hits))):
        row |= {f"{prefix}/{tier}_markers": count / len(episodes), f"{prefix}/{tier}_per_1k": 1000 * count / tokens}
    return row


def search_metrics(searches: Sequence[dict[str, Any]], spec: RunSpec) -> dict[str, float]:
    found: dict[str, list[bool]] = {}
    for row in searches:
        if row["strategy"] in spec.search.strategies and row["verifier"] != "random":
            found.setdefault(f"search/{row['strategy']}/{row['budget']}", []).append(row["correct"])
    return {key: fmean(right) for key, right in found.items()}


def training_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    grouped = groups(episodes)
    row = {
        "train/accuracy": accuracy(episodes),
        "train/mixed_groups": fmean(len({e.reward for e in group} - {None}) > 1 for group in grouped),
        "train/all_right": fmean(accuracy(group) == 1 for group in grouped),
        "train/all_wrong": fmean(accuracy(group) == 0 for group in grouped),
        "train/tokens": sum(episode.tokens for episode in episodes),
        **describe(episodes, "train"),
    }
    if rewards := [episode.reward for episode in episodes if episode.reward is not None]:
        row["train/reward"] = fmean(rewards)
    for part in dict.fromkeys(part for episode in episodes for part in episode.rewards):
        row[f"reward/{part}"] = fmean(episode.rewards[part] for episode in episodes if part in episode.rewards)
    return row
