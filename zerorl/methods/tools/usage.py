"""How a model used its tools."""

from collections.abc import Sequence
from statistics import fmean

from zerorl.extend import Episode, ToolResult


def results(episode: Episode) -> list[ToolResult]:
    return [result for turn in episode.turns for result in turn.tool_results or ()]


def usage(episodes: Sequence[Episode]) -> dict[str, float]:
    """The share of responses with a call, the calls in a response and, if there are any, the share that failed."""
    calls = [result for episode in episodes for result in results(episode)]
    figures = {"tool_use": fmean(bool(results(e)) for e in episodes), "tool_calls": len(calls) / len(episodes)}
    return figures | ({"tool_errors": fmean(call.failed for call in calls)} if calls else {})
