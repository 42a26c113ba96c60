"""Episodes as lines of JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from zerorl.records import Episode, Move, Problem, Turn, Verdict, common_prefix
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
        own = asdict(replace(turn, prompt_ids=turn.prompt_ids[shared:])) | {"shared": shared or None}
        turns.append({key: value for key, value in own.items() if value is not None})
        before = turn.prompt_ids + turn.ids
    return asdict(replace(episode, turns=[])) | {"turns": turns}


def to_episode(row: Mapping[str, Any]) -> Episode:
    numbers = row["problem"]["numbers"]
    problem = Problem(**row["problem"] | {"numbers": numbers and tuple(numbers)})
    turns: list[Turn] = []
    for stored in map(dict, row["turns"]):
        if shared := stored.pop("shared", 0):
            stored["prompt_ids"] = (turns[-1].prompt_ids + turns[-1].ids)[:shared] + stored["prompt_ids"]
        move = stored.pop("move", None)
        turns.append(Turn(**stored, move=move and Move(**move)))
    return Episode(
        problem, row["group"], turns, Verdict(**row["verdict"]), row["formatted"], row["rewards"], row["reward"]
    )
