"""Read the rows of a user's file with every value as it was written, and with the place that each came from."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.records import Numeral
from zerorl.spec.task import MAX_PROBLEMS
from zerorl.system.files import check_size, read_text

Row = tuple[str, dict[str, Any]]
"""Where a row is, for messages, and its values by column."""
HeaderTest = Callable[[Sequence[str]], bool]

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".xlsx", ".parquet")
TITLE_ROWS = 50
_SPACE = re.compile(r"\s*")


def read_rows(path: Path, is_header: HeaderTest, sheet: str | None = None) -> Iterator[Row]:
    """`is_header` finds the row of column names in a spreadsheet that has a title above it."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ZerorlError(f"Cannot read {path}: save it as JSONL, JSON, CSV, TSV, xlsx or Parquet, with that ending.")
    if suffix == ".parquet":
        return _parquet(path)
    if suffix == ".xlsx":
        return _workbook(path, is_header, sheet)
    text = read_text(path)
    return _json(path, text) if "json" in suffix else _delimited(path, text, is_header)


def check_count(source: object, count: int) -> None:
    if count > MAX_PROBLEMS:
        raise ZerorlError(f"{source} has over {MAX_PROBLEMS:,} rows, which is the limit. Use a part of it.")


def _json(path: Path, text: str) -> Iterator[Row]:
    """One document, or any number of them one after another, whatever the file is called."""
    check_count(path, text.count("\n{"))
    decoder = json.JSONDecoder(
        parse_int=Numeral, parse_float=Numeral, parse_constant=lambda _: None, object_pairs_hook=_object
    )
    position, line = 0, 1
    while (start := _skip_space(text, position)) < len(text):
        line += text.count("\n", position, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that was cut short is noticed only on the next one.
            line = line if text.startswith('{"', start) and text.startswith("\n{", error.pos - 1) else error.lineno
            raise ZerorlError(f"{path}, line {line}: not valid JSON: {error.msg.removesuffix(' at')}.") from error
        except (ValueError, RecursionError) as error:
            raise ZerorlError(f"{path}, line {line}: not valid JSON: {brief(error)}.") from error
        alone = position == 0 and _skip_space(text, end) == len(text)
        records = _records(value) if alone else None
        for i, record in enumerate([value] if records is None else records, 1):
            where = f"{path}, line {line}" if records is None else f"{path}, record {i}"
            if not isinstance(record, dict):
                raise ZerorlError(f'{where}: expected an object such as {{"question": ..., "answer": ...}}.')
            yield where, record
        line += text.count("\n", start, end)
        position = end


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and (twice := [key for key, value in pairs if found[key] != value]):
        raise ValueError(f"the key '{twice[0]}' has two values")
    return found


def _records(document: Any) -> list[Any] | None:
    """The rows of a whole-file document: a list, a list under one key, or one of pandas' layouts."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    values = list(document.values())
    if {"columns", "data"} <= document.keys() and all(isinstance(row, list) for row in document["data"]):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict) and "role" not in v[0]]
    if len(lists) == 1:
        return lists[0]
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(v, dict) for v in values):
        if all(key.isdigit() for key in values[0]):
            return [{name: column.get(i) for name, column in document.items()} for i in values[0]]
        return [{"id": key} | row for key, row in document.items()]
    return None


def _delimited(path: Path, text: str, is_header: HeaderTest) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    head = text[: 2**16].split("\n")[:TITLE_ROWS]
    tried = [
        (i, d, next(csv.reader([line], delimiter=d, skipinitialspace=True), []))
        for i, line in enumerate(head)
        for d in ",;\t|"
    ]
    headers = [found for found in tried if is_header(found[2])]
    # With no header that we know, the widest row gives the error its list of columns.
    start, delimiter, header = headers[0] if headers else max(tried, key=lambda found: len(found[2]))
    body = text.split("\n", start)[-1]

    def lines(quoting: Any) -> Iterator[tuple[str, list[str]]]:
        reader = csv.reader(io.StringIO(body), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        line = start + 1
        try:
            for count, cells in enumerate(reader):
                check_count(path, count)
                yield f"{path}, line {line}", cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise ZerorlError(
                f"{path}, line {line}: a quotation mark is not closed or not doubled ({error}). Fix that row."
            ) from error

    try:
        rows = list(lines(csv.QUOTE_MINIMAL))
    except ZerorlError:
        # Tab-separated files are often written with no quoting at all. Then every line has all its cells.
        rows = list(lines(csv.QUOTE_NONE)) if delimiter == "\t" else []
        if not rows or any(cells and len(cells) != len(header) for _, cells in rows):
            raise
    return _under_header(rows, is_header, separated=True)


def _under_header(lines: Iterable[tuple[str, Sequence[Any]]], is_header: HeaderTest, separated: bool) -> Iterator[Row]:
    """Rows by the names in the first line. Empty rows and repeats of the header are passed over.

    In `separated` text a row of the wrong width has had its cells shifted; in a workbook it has not.
    """
    header: list[str] = []
    for where, cells in lines:
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        if not any(texts) or texts == header:
            continue
        if not header:
            header, folded = texts, [name.casefold() for name in texts]
            if twice := [name for name in header if name and folded.count(name.casefold()) > 1]:
                raise ZerorlError(f"{where}: two columns are called '{twice[0]}'. Rename one.")
            continue
        named = max(i for i, name in enumerate(header) if name) + 1
        if separated and any(texts[named:]):
            raise ZerorlError(
                f"{where}: {len(cells)} cells under {named} column names. Quote a cell that holds the separator."
            )
        if separated and len(cells) < named and is_header(header) and not is_header(header[: len(cells)]):
            raise ZerorlError(f"{where}: {len(cells)} of {named} cells. The row is cut short, or is not a problem.")
        yield where, {name: cells[i] if i < len(cells) else None for i, name in enumerate(header) if name}


def _workbook(path: Path, is_header: HeaderTest, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {}
        for page in book.worksheets:
            page.reset_dimensions()  # some writers record a wrong size
            if sheet in (None, page.title):
                sheets[page.title] = [tuple(map(_cell, row)) for row in page.iter_rows()]
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
        raise ZerorlError(f"{path} is not a readable xlsx workbook: {brief(error)}.") from error
    if not sheets:
        raise ZerorlError(f"{path} has no sheet '{sheet}'. It has: {', '.join(book.sheetnames)}.")
    starts = {
        title: i
        for title, rows in sheets.items()
        for i, cells in reversed(list(enumerate(rows[:TITLE_ROWS])))
        if is_header([str(cell or "") for cell in cells])
    }
    if len(starts) > 1:
        raise ZerorlError(
            f"{path} has problems on the sheets {', '.join(starts)}. Name one, as in {path}:{min(starts)}."
        )
    title, start = next(iter(starts.items()), (next(iter(sheets)), 0))
    lines = ((f"{path}, sheet {title}, row {i}", cells) for i, cells in enumerate(sheets[title], 1))
    return _under_header(islice(lines, start, None), is_header, separated=False)


def _cell(cell: Any) -> Any:
    """A number as the spreadsheet shows it, where its format is part of what was typed: 025, 35%, 1/2."""
    value = cell.value
    if isinstance(value, datetime.time):
        return f"{value.hour}:{value:%M}" + (f":{value:%S}" if value.second else "")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return re.sub("_x000D_\n?|\r\n?", "\n", value) if isinstance(value, str) else value
    style = cell.number_format or ""
    if re.fullmatch("00+", style) and value == int(value):
        return str(int(value)).zfill(len(style))
    if style.endswith("%"):
        return f"{value * 100:.15g}%"
    if "?/" in style:
        return str(Fraction(value).limit_denominator(10**6))
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            check_count(path, file.metadata.num_rows)
            check_size(path, sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
            rows = (row for batch in file.iter_batches() for row in batch.to_pylist())
            for i, row in enumerate(rows, 1):
                yield f"{path}, row {i}", row
    except (pa.ArrowException, OSError) as error:
        raise ZerorlError(f"{path} is not a readable Parquet file: {brief(error)}.") from error
