"""Read the rows of a user's file with every value as it was written, and with the place that each came from."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from zerorl.errors import ZerorlError, brief
from zerorl.problems.damage import OnDamage, refuse
from zerorl.problems.grids import HeaderTest, delimited_rows, workbook_rows
from zerorl.problems.json_rows import json_rows
from zerorl.records import Row
from zerorl.system.text import MAX_STREAMED_BYTES, check_count, check_size, read_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".arrow", ".xml")


def read_rows(
    path: Path, is_header: HeaderTest, part: str | None = None, on_damage: OnDamage = refuse, split: str = "train"
) -> Iterator[Row]:
    """The rows of a file, or of a folder that `save_to_disk` wrote.

    `is_header` finds the row of column names in a spreadsheet that has a title above it. `part` names a sheet or a
    split, and `split` is taken where there are several and it names none.
    """
    suffix = path.suffix.lower()
    if is_saved_dataset(path) or suffix == ".arrow":
        return _saved_dataset(path, part, split)
    if suffix not in SUFFIXES:
        raise ZerorlError(
            f"Cannot read {path}: save it as JSONL, JSON, CSV, TSV, XML, xlsx or Parquet, with that ending."
        )
    if suffix == ".parquet":
        return _parquet(path)
    if suffix == ".xlsx":
        return workbook_rows(path, is_header, part)
    if suffix == ".xml":
        return _xml(path)
    return json_rows(path, on_damage) if "json" in suffix else delimited_rows(path, is_header, on_damage)


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or all(
        (path / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def pick_split(source: object, splits: Mapping[str, Any], asked: str | None, usual: str) -> Any:
    name = asked or (next(iter(splits)) if len(splits) == 1 else usual)
    if name not in splits:
        raise ZerorlError(
            f"{source} has no split '{name}'. It has {', '.join(splits)}. Name one, as in {source}:{min(splits)}."
        )
    return splits[name]


def dataset_rows(source: object, tables: Sequence[Any]) -> Iterator[Row]:
    """The rows of several `datasets.Dataset`s as they are stored, with no image decoded."""
    check_count(source, sum(map(len, tables)))
    batches = (batch for table in tables for batch in table.with_format("arrow").iter(4096))
    for i, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        yield f"{source}, row {i}", row


def _saved_dataset(path: Path, asked: str | None, usual: str) -> Iterator[Row]:
    import datasets
    import pyarrow as pa

    try:
        saved = datasets.load_from_disk(str(path.resolve())) if path.is_dir() else datasets.Dataset.from_file(str(path))
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise ZerorlError(f"{path} is not as save_to_disk writes a data set: {brief(error)}.") from error
    splits = saved if isinstance(saved, Mapping) else {str(saved.split or usual): saved}
    return dataset_rows(path, [pick_split(path, splits, asked, usual).with_format(None)])


def _xml(path: Path) -> Iterator[Row]:
    """As in ASDiv, a row is an element whose children hold only text. Its attributes are columns too."""
    try:
        root = ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise ZerorlError(f"{path} is not valid XML: {error}.") from error
    records = (element for element in root.iter() if len(element) and not any(map(len, element)))
    for i, record in enumerate(records, 1):
        yield f"{path}, record {i}", record.attrib | {child.tag: child.text for child in record}


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            check_count(path, file.metadata.num_rows)
            unpacked = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
            check_size(path, unpacked, MAX_STREAMED_BYTES)
            rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
            for i, row in enumerate(rows, 1):
                yield f"{path}, row {i}", row
    except (pa.ArrowException, OSError) as error:
        raise ZerorlError(f"{path} is not a readable Parquet file: {brief(error)}.") from error
