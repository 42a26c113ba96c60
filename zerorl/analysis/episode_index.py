"""A Parquet index of a run's episodes, so that millions of them open at once.

Each episode file has an index file without its token ids. Opening reads only the narrow columns. Text is read when it
is shown or searched. The episode files stay the record: one with no current index is indexed in memory instead.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zerorl.analysis.markers import BEHAVIOURS, Markers, choose_markers
from zerorl.analysis.reflection import own_hits
from zerorl.errors import ZerorlError, brief
from zerorl.records import Problem
from zerorl.seeds import derive
from zerorl.store.episodes import episode_row, to_episode
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import read_lines, remove, replacing

MARKS = ("strict", "loose", *BEHAVIOURS)
"""The meaning of each bit of the column `marks`, from the lowest."""
NARROW = {"group": pa.int64(), "problem": pa.string(), "correct": pa.bool_(), "outcome": pa.string()}
NARROW |= {"stop": pa.string(), "advantage": pa.float64(), "marks": pa.int16()}
TEXT = ["question", "response", "observations"]
"""What a search reads. `observations` holds all that an agent saw."""
SCHEMA = pa.schema(NARROW | dict.fromkeys([*TEXT, "details"], pa.string()))
"""`details` holds the rest of `episode_row`, as JSON."""
ROW_GROUP = 1024  # Showing one response unpacks the text of this many.
TAIL_BYTES = 4096


class StaleIndexError(ZerorlError):
    """The run has dropped or replaced episodes since its index was opened."""


class EpisodeIndex:
    """`table` has a row for each episode, in order of steps. A step's greedy responses come first."""

    def __init__(self, folder: RunFolder) -> None:
        self.markers = choose_markers(folder.spec().reflection.markers)
        self.files = sorted(_episode_files(folder), key=lambda f: (_label(f)[0], _label(f)[2] != "greedy", f.name))
        self.parts: list[Path | pa.Buffer] = []
        """The index of each of `files`, on disk or in memory."""
        tables = [self._open(folder, file) for file in self.files]
        if not any(map(len, tables)):
            raise ZerorlError(f"{folder.path} has no responses yet. Try again after its first evaluation.")

        sizes = list(map(len, tables))
        self.starts = np.cumsum([0, *sizes])
        labels = pd.DataFrame(map(_label, self.files), columns=["step", "set", "mode"])
        named = labels["set"] + ", " + labels["mode"].str.replace("_", "-")
        labels["source"] = labels["mode"].where(labels["set"] == "train", named)
        labels = labels.astype(dict.fromkeys(["set", "mode", "source"], "category"))
        narrow = pa.concat_tables(tables).combine_chunks().to_pandas(strings_to_categorical=True)
        self.table = pd.concat([labels.loc[labels.index.repeat(sizes)].reset_index(drop=True), narrow], axis=1)

    def _open(self, folder: RunFolder, file: Path) -> pa.Table:
        part: Path | pa.Buffer = _index_file(folder, file, self.markers)
        try:
            narrow = pq.ParquetFile(part).read(NARROW, use_threads=False)
        except (OSError, pa.ArrowException):
            narrow = pq.ParquetFile(part := _indexed(file, self.markers)).read(NARROW)
        self.parts.append(part)
        return narrow

    def locate(self, row: int) -> tuple[Path, int]:
        """The episode file of a row of `table`, and its place there. These stay the same while a run grows."""
        part = np.searchsorted(self.starts, row, side="right") - 1
        return self.files[part], int(row - self.starts[part])

    def row_at(self, file: Path, place: int) -> int | None:
        if file not in self.files:
            return None
        start, end = self.starts[(part := self.files.index(file)) : part + 2]
        return int(start + place) if start + place < end else None

    def records(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """Everything about these rows, in the order given."""
        found: dict[int, dict[str, Any]] = {}
        for wanted, table in self._read(np.unique(rows), SCHEMA.names):
            found |= dict(zip(wanted, table.to_pylist(), strict=True))
        return [json.loads(found[row].pop("details")) | found[row] for row in rows]

    def containing(self, rows: np.ndarray, text: str) -> np.ndarray:
        """Those of the sorted `rows` that hold `text`, in any letter case."""
        kept = [rows[:0]]
        for wanted, table in self._read(rows, TEXT):
            found = (pc.match_substring(table[name], text, ignore_case=True) for name in TEXT)
            kept.append(wanted[reduce(pc.or_, found).to_numpy()])
        return np.concatenate(kept)

    def texts(self, rows: np.ndarray) -> Iterator[tuple[str, str]]:
        """The question and the response of each of the sorted `rows`."""
        for _, table in self._read(rows, ["question", "response"]):
            yield from zip(*table.to_pydict().values(), strict=True)

    def _read(self, rows: np.ndarray, columns: list[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """The sorted `rows` with their values, a row group at a time."""
        by_part = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        for part, start, inside in zip(self.parts, self.starts, by_part, strict=False):
            groups, places = np.divmod(inside - start, ROW_GROUP)
            for group in np.unique(groups):
                try:
                    table = pq.ParquetFile(part).read_row_group(group, columns)
                except FileNotFoundError:
                    raise StaleIndexError(
                        "The run has changed since it was opened. Press the refresh button."
                    ) from None
                except (OSError, pa.ArrowException) as error:
                    raise ZerorlError(f"{part} is damaged. Delete it, since the episodes do not need it.") from error
                yield inside[groups == group], table.take(places[groups == group])


def update_index(folder: RunFolder) -> None:
    """Index the episode files that are new or changed. The caller must hold the folder's lock."""
    markers = choose_markers(folder.spec().reflection.markers)
    wanted = {_index_file(folder, file, markers): file for file in _episode_files(folder)}
    present = set(folder.index.glob("*.parquet"))
    for stale in present - wanted.keys():
        remove(stale)
    for path in sorted(wanted.keys() - present):
        # A damaged episode file is reported to whoever opens it. It is no reason to stop a run.
        with suppress(ZerorlError), replacing(path) as partial:
            partial.write_bytes(_indexed(wanted[path], markers))


def _episode_files(folder: RunFolder) -> Iterator[Path]:
    return folder.path.glob("episodes/[0-9]*-*-*.jsonl")


def _label(file: Path) -> tuple[int, str, str]:
    """The step, the set and the mode."""
    step, *name, mode = file.stem.split("-")
    return int(step), "-".join(name), mode


def _index_file(folder: RunFolder, file: Path, markers: Markers) -> Path:
    """Its name depends on what it was made from. That leaves out the file's time, which a copy may not keep."""
    stat = file.stat()
    return _named_index(folder.index, file, stat.st_size, (stat.st_ino, stat.st_ctime_ns), markers.entries)


@lru_cache(maxsize=2**14)
def _named_index(index: Path, file: Path, size: int, stamp: object, markers: object) -> Path:
    """A run asks for every file's name at each checkpoint. `stamp` changes whenever the file does."""
    with file.open("rb") as stream:
        stream.seek(max(0, size - TAIL_BYTES))
        return index / f"{file.stem}-{derive(size, stream.read().hex(), markers, SCHEMA.names):016x}.parquet"


def _indexed(file: Path, markers: Markers) -> pa.Buffer:
    try:
        table = pa.Table.from_pylist([_index_row(stored, markers) for stored in read_lines(file, "turns")], SCHEMA)
    except (LookupError, TypeError, AttributeError, pa.ArrowException) as error:
        raise ZerorlError(
            f"{file} is damaged: an episode has a wrong or missing field ({brief(error)}). Restore it from a copy."
        ) from error
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, ROW_GROUP, compression="zstd", write_statistics=False)
    return sink.getvalue()


def _index_row(stored: dict[str, Any], markers: Markers) -> dict[str, Any]:
    row = episode_row(episode := to_episode(stored))
    seen = (text for move in episode.moves for text in (move.observation, move.result))
    row["observations"] = "\n".join(dict.fromkeys(seen))
    hits = own_hits(markers, row["response"], Problem("", row["question"], ""))
    row["marks"] = sum({1 << MARKS.index(mark) for hit in hits for mark in (hit.tier, hit.behaviour, "loose")})
    for name in ("problem", *TEXT):  # Arrow refuses half of a Unicode character, which an environment may write.
        row[name] = str(row[name]).encode(errors="backslashreplace").decode()
    if "turns" in row:
        shown = ("text", "advantage", "move", "env_reward")
        row["turns"] = [{name: getattr(turn, name) for name in shown} for turn in row["turns"]]
    elif episode.turns[0].tool_results:
        row["calls"] = [{"text": turn.text, "tool_results": turn.tool_results} for turn in episode.turns]
    own = {name: row.pop(name) for name in (*NARROW, *TEXT)}
    return own | {"details": json.dumps(row, default=asdict)}
