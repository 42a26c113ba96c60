"""Episodes as lines of JSON, and as flat rows of a table."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from zerorl.records import Episode, Move, Problem, ToolResult, Turn, Verdict, common_prefix
from zerorl.system.files import read_lines, write_lines


def write_episodes(file: Path, episodes: Iterable[Episode], label: Mapping[str, Any] | None = None) -> None:
    write_lines(file, ({**(label or {}), **_to_row(episode)} for episode in episodes))


def read_episodes(file: Path) -> list[Episode]:
    return [to_episode(row) for row in read_lines(file, "turns")]


def _to_row(episode: Episode) -> dict[str, Any]:
    """A turn's prompt leaves out the `shared` tokens that begin the turn before, or a file would grow quadratically."""
    turns: list[dict[str, Any]] = []
    before: list[int] = []
    for turn in episode.turns:
        shared = common_prefix(before, turn.prompt_ids)
        # `asdict` would copy each token, which takes as long as a GPU takes to sample it.
        own = {field.name: getattr(turn, field.name) for field in fields(turn)}
        own |= {"prompt_ids": turn.prompt_ids[shared:], "move": turn.move and asdict(turn.move)}
        if turn.tool_results:
            own["tool_results"] = [asdict(result) for result in turn.tool_results]
        own["shared"] = shared or None
        turns.append({key: value for key, value in own.items() if value is not None})
        before = turn.prompt_ids + turn.ids
    row = asdict(replace(episode, turns=[], problem=replace(episode.problem, source_columns={})))
    del row["problem"]["source_columns"]
    return {key: value for key, value in row.items() if key != "extra" or value} | {"turns": turns}


def to_episode(row: Mapping[str, Any]) -> Episode:
    numbers = row["problem"]["numbers"]
    problem = Problem(**row["problem"] | {"numbers": numbers and tuple(numbers)})
    turns: list[Turn] = []
    for stored in map(dict, row["turns"]):
        if shared := stored.pop("shared", 0):
            stored["prompt_ids"] = (turns[-1].prompt_ids + turns[-1].ids)[:shared] + stored["prompt_ids"]
        move, results = stored.pop("move", None), stored.pop("tool_results", None)
        turns.append(
            Turn(**stored, move=move and Move(**move), tool_results=results and [ToolResult(**r) for r in results])
        )
    scores = row["formatted"], row["rewards"], row["reward"]
    return Episode(problem, row["group"], turns, Verdict(**row["verdict"]), *scores, row.get("extra", {}))


def episode_row(episode: Episode) -> dict[str, Any]:
    problem, verdict = episode.problem, episode.verdict
    row: dict[str, Any] = {
        "group": episode.group,
        "problem": problem.id,
        "level": problem.level,
        "question": problem.question,
        "answer": problem.answer,
        "response": episode.response,
        "extracted": verdict.extracted,
        "correct": verdict.correct,
        "strict": verdict.strict,
        "formatted": episode.formatted,
        "outcome": verdict.outcome,
        "reason": verdict.reason,
        "rule": verdict.rule,
        "tokens": episode.tokens,
        "stop": episode.turns[-1].stop,
        "reward": episode.reward,
        "advantage": episode.turns[-1].advantage,
        **{f"reward/{part}": value for part, value in episode.rewards.items()},
        **{f"extra/{column}": value for column, value in episode.extra.items()},
    }
    if moves := episode.moves:
        row["question"], row["response"] = moves[0].observation, "\n".join(turn.text for turn in episode.turns)
        row["advantage"] = fmean(turn.advantage for turn in episode.turns)
        row["turns"] = [replace(turn, prompt_ids=[]) for turn in episode.turns]  # a run's prompts would not fit
    return row
