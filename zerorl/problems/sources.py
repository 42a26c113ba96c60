"""Turn a source into problems: a generated family, a catalogue name, a file, a hub id, a table or a function."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from zerorl.errors import ZerorlError, brief, nearest
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming, find_plugin, name_of
from zerorl.problems.columns import has_problems
from zerorl.problems.conversations import is_conversation
from zerorl.problems.damage import Damage
from zerorl.problems.funnel import Problems
from zerorl.problems.generated import generate
from zerorl.problems.reading import to_problems
from zerorl.problems.tables import SUFFIXES, dataset_rows, is_saved_dataset, pick_split, read_rows
from zerorl.records import Problem, Row
from zerorl.spec.sources import FAMILIES, catalogue, is_plugin_source, known_name
from zerorl.spec.task import MAX_PROBLEMS, DataSpec
from zerorl.system.text import check_count

Split = Literal["train", "test"]


def set_name(source: str) -> str:
    """A short name for metrics and file names."""
    if is_plugin_source(source):
        return source.partition(":")[2]
    head, colon, rest = Path(source).name.partition(":")
    stem = Path(head).stem if Path(head).suffix.lower() in SUFFIXES else head
    return re.sub(r"[^\w.-]+", "-", (known_name(source) or stem) + colon + rest)


def read_source(source: Any, data: DataSpec, split: Split = "train", needs_gold: bool = True) -> Problems:
    """Every row of `source`, unfiltered. `split` is the one taken where the source has several and names none."""
    source = name_of(source) if callable(source) else source
    if not isinstance(source, str | os.PathLike):
        return _in_memory(source, data, split, needs_gold)
    source = os.fspath(source)
    if is_plugin_source(source):
        with blaming(f"The source {source}(split)"):
            table = find_plugin(source, "source")(split)
            table = list(islice(table, MAX_PROBLEMS + 1)) if isinstance(table, Iterator) else table
        return _in_memory(table, data, split, needs_gold)
    if name := known_name(source):
        return _named(name, source.partition(":")[2].lower(), data, split)
    if ":" in source and (kind := source.partition(":")[0]) in registry.names("source"):
        return Problems(source, tuple(registry.find("source", kind)(source.partition(":")[2], data, split)))
    path, _, part = source.rpartition(":")
    if not part or not (path.lower().endswith(".xlsx") or (path and is_saved_dataset(Path(path).expanduser()))):
        path, part = source, ""
    file = Path(path).expanduser()
    if file.is_file() or is_saved_dataset(file):
        return _file(file, data, part or None, split, needs_gold)
    if file.is_dir():
        inside = (other for other in islice(file.rglob("*"), 1000) if other.suffix.lower() in SUFFIXES)
        example = (
            f", such as {found}" if (found := min(inside, key=lambda p: (split not in p.name, p), default=None)) else ""
        )
        raise ZerorlError(
            f"{source} is a folder that save_to_disk did not write. Name a file in it{example}.\n"
            "If it holds the catalogue's sets, set data.folder to it and name one of those."
        )
    if file.suffix.lower() in (*SUFFIXES, ".xls", ".gz") or source.startswith((".", "/", "~")):
        beside = [other.name for other in file.parent.glob("*") if other.suffix.lower() in SUFFIXES][:20]
        advice = nearest(file.name, beside) if beside else "Check the path."
        advice += "" if file.is_absolute() else f" A relative path begins in the working directory, {Path.cwd()}."
        raise ZerorlError(f"There is no file {source}. {advice}")
    if re.fullmatch(r"[\w.-]+/[\w.-]+(?::[^:]+){0,2}", source):
        return _hub(source, data, split, needs_gold)
    raise ZerorlError(
        f"'{source}' is not a file, a hub id or a catalogue name. {nearest(source, [*FAMILIES, *catalogue()])}"
    )


def _named(name: str, asked: str, data: DataSpec, split: Split) -> Problems:
    splits = ["train", "test"] if name in FAMILIES else list(catalogue()[name])
    if asked and asked not in splits:
        raise ZerorlError(f"{name} has no split '{asked}'. {nearest(asked, splits)}")
    chosen = asked or (split if split in splits else splits[0])
    if name in FAMILIES:
        heldout = chosen == "test"
        count = data.heldout if heldout else data.size
        return Problems(name, tuple(generate(name, count, data.levels, data.seed, heldout)))
    entry = catalogue()[name][chosen]
    if not (folder := data.folder or os.environ.get("ZERORL_DATA")):
        return _hub(entry["hub"], data.model_copy(update={"columns": entry.get("columns", {})}), split)
    for suffix in SUFFIXES:
        if (file := Path(folder).expanduser() / (entry["file"] + suffix)).is_file():
            return _file(file, data.model_copy(update={"columns": {}}), None, split)
    raise ZerorlError(
        f"{folder} has no {entry['file']}.jsonl. Put it there, or unset data.folder and ZERORL_DATA to use the hub."
    )


def _file(path: Path, data: DataSpec, part: str | None, split: Split, needs_gold: bool = True) -> Problems:
    damage, is_header = Damage(), partial(has_problems, chosen=data.columns, needs_gold=needs_gold)
    rows = read_rows(path, is_header, part, damage.add, split)
    return to_problems(str(path), rows, data, needs_gold, path.parent, damage)


def _hub(source: str, data: DataSpec, split: Split, needs_gold: bool = True) -> Problems:
    return to_problems(source, hub_rows(source, split), data, needs_gold)


def hub_rows(source: str, split: Split) -> Iterator[Row]:
    """`id`, `id:split` or `id:config:split`. With no config named: the default, `main`, or else all of them."""
    import datasets

    repository, *named = source.split(":")
    try:
        configs = named[:1] if len(named) == 2 else datasets.get_dataset_config_names(repository)
        if len(named) == 1 and named[0] in configs:
            configs, named = named, []
        configs = [config for config in configs if config in ("default", "main", "all")][:1] or configs
        parts = [datasets.load_dataset(repository, config) for config in configs]
    except Exception as error:  # the hub's clients raise a dozen unrelated types
        raise ZerorlError(
            f"Cannot load '{source}' from the hub: {brief(error)}.\n"
            "Check the id and the connection. Without the hub, name a file, or set data.folder for catalogue names."
        ) from error
    return dataset_rows(source, [pick_split(source, part, named[-1] if named else None, split) for part in parts])


def _in_memory(table: Any, data: DataSpec, split: Split, needs_gold: bool) -> Problems:
    source = f"The {type(table).__name__}"
    if isinstance(table, Mapping) and all(hasattr(part, "features") for part in table.values()):
        table = pick_split(source, table, None, split)
    if not isinstance(table, Iterable) or isinstance(table, Mapping | bytes):
        raise ZerorlError(
            f"Cannot read problems from a {type(table).__name__}. Give a name, a path, or a table of rows."
        )
    if isinstance(table, Sized):
        check_count(source, len(table))
    if hasattr(table, "notna"):  # a DataFrame
        frame: Any = table
        table = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return to_problems(source, _numbered(source, table), data, needs_gold)


def _numbered(source: str, rows: Iterable[Any]) -> Iterator[Row]:
    for i, row in enumerate(rows):
        if isinstance(row, Problem):
            row = row.as_row(with_source=True)
        elif is_conversation(row):
            row = {"messages": row}
        if not isinstance(row, Mapping):
            raise ZerorlError(f"{source}, row {i}: expected named columns, found a {type(row).__name__}.")
        yield f"{source}, row {i}", dict(row)
