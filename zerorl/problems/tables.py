"""Read the rows of a user's file with every value as it was written, and with the place that each came from."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from zerorl.errors import ZerorlError, brief
from zerorl.problems.conversations import is_conversation
from zerorl.records import Numeral
from zerorl.system.text import MAX_STREAMED_BYTES, check_size, read_text, text_lines

Row = tuple[str, dict[str, Any]]
"""Where a row is, for messages, and its values by column."""
HeaderTest = Callable[[Sequence[str]], bool]

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".xml")
MAX_ROWS = 20_000_000
MAX_SHEET_ROWS = 2**20  # Excel has no more.
TITLE_ROWS = 50
MAX_HEADER = 20_000  # characters of a line in which column names are looked for
_SPACE = re.compile(r"\s*")


def read_rows(path: Path, is_header: HeaderTest, sheet: str | None = None) -> Iterator[Row]:
    """`is_header` finds the row of column names in a spreadsheet that has a title above it."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ZerorlError(
            f"Cannot read {path}: save it as JSONL, JSON, CSV, TSV, XML, xlsx or Parquet, with that ending."
        )
    if suffix == ".parquet":
        return _parquet(path)
    if suffix == ".xlsx":
        return _workbook(path, is_header, sheet)
    if suffix == ".xml":
        return _xml(path)
    return _json(path) if "json" in suffix else _delimited(path, is_header)


def check_count(source: object, count: int, limit: int = MAX_ROWS, what: str = "rows") -> None:
    if count > limit:
        raise ZerorlError(f"{source} has over {limit:,} {what}, which is the limit. Use a part of it.")


def _json(path: Path) -> Iterator[Row]:
    """One document, or any number of them one after another, whatever the file is called.

    Objects that have a line each are streamed. From the first line that is anything else, the rest is read whole.
    """
    decoder = json.JSONDecoder(
        parse_int=Numeral, parse_float=Numeral, parse_constant=lambda _: None, object_pairs_hook=_object
    )
    lines, held, number = text_lines(path), "", 0
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    # A line is held back until another follows it, since an object that stands alone may be a whole table.
    for later_number, later in filled:
        if held:
            try:
                record = decoder.decode(held)
            except (ValueError, RecursionError):
                check_size(path, path.stat().st_size)
                held += "\n" * (later_number - number - 1) + later + "".join(lines)
                break
            yield _row(f"{path}, line {number}", record)
        is_first, number, held = not held, later_number, later
    if held:
        yield from _documents(path, decoder, held, number, is_first)


def _documents(path: Path, decoder: json.JSONDecoder, text: str, first_line: int, is_whole: bool) -> Iterator[Row]:
    position, line = 0, first_line
    while (start := _skip_space(text, position)) < len(text):
        line += text.count("\n", position, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that was cut short is noticed only on the next one.
            was_cut = text.startswith('{"', start) and text.startswith("\n{", error.pos - 1)
            line = line if was_cut else first_line + error.lineno - 1
            raise ZerorlError(f"{path}, line {line}: not valid JSON: {error.msg.removesuffix(' at')}.") from error
        except (ValueError, RecursionError) as error:
            raise ZerorlError(f"{path}, line {line}: not valid JSON: {brief(error)}.") from error
        is_alone = is_whole and position == 0 and _skip_space(text, end) == len(text)
        if (records := _records(value) if is_alone else None) is None:
            yield _row(f"{path}, line {line}", value)
        else:
            yield from (_row(f"{path}, record {i}", record) for i, record in enumerate(records, 1))
        line += text.count("\n", start, end)
        position = end


def _row(where: str, record: Any) -> Row:
    if isinstance(record, dict):
        return where, record
    if is_conversation(record):  # In Open-Reasoner-Zero's files, that is all there is to a row.
        return where, {"messages": record}
    raise ZerorlError(f'{where}: expected an object such as {{"question": ..., "answer": ...}}.')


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
        return document if isinstance(document, list) and not is_conversation(document) else None
    values = list(document.values())
    if {"columns", "data"} <= document.keys() and all(isinstance(row, list) for row in document["data"]):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    lists = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict) and not is_conversation(v)]
    if len(lists) == 1:
        return lists[0]
    if any(map(is_conversation, values)):
        return None
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(v, dict) for v in values):
        if all(key.isdigit() for key in values[0]):
            return [{name: column.get(i) for name, column in document.items()} for i in values[0]]
        return [{"id": key} | row for key, row in document.items()]
    return None


def _delimited(path: Path, is_header: HeaderTest) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    head = list(islice(lines := text_lines(path), TITLE_ROWS))
    starts = [line[:MAX_HEADER] for line in head]
    tried = {d: [next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for line in starts] for d in ",;\t|"}
    headers = [(i, d) for i in range(len(head)) for d, rows in tried.items() if is_header(rows[i])]
    widest = max(tried, key=lambda d: sum(len(cells) > 1 for cells in tried[d]))
    start, delimiter = headers[0] if headers else (_likeliest_header(tried[widest]), widest)

    def rows(text: Iterable[str], quoting: Any) -> Iterator[tuple[str, list[str]]]:
        body = islice(text, start, None)
        reader = csv.reader(body, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        line = start + 1
        try:
            for cells in reader:
                yield f"{path}, line {line}", cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise ZerorlError(
                f"{path}, line {line}: a quotation mark is not closed or not doubled ({error}). Fix that row."
            ) from error

    quoting: Any = csv.QUOTE_MINIMAL
    if delimiter == "\t":
        try:
            all(rows(text_lines(path), quoting))
        except ZerorlError:
            # Tab-separated files are often written with no quoting at all. Then every line has all its cells.
            quoting = csv.QUOTE_NONE
            if len({len(cells) for _, cells in rows(text_lines(path), quoting) if cells}) > 1:
                raise
    return _under_header(rows(chain(head, lines), quoting), is_header, separated=True)


def _likeliest_header(rows: Sequence[Sequence[Any]]) -> int:
    """Where no row has names that we know, the error lists those of the first row with the table's usual width."""
    widths = [sum(cell not in (None, "") for cell in row) for row in rows]
    usual = Counter(width for width in widths if width > 1).most_common(1)
    return widths.index(usual[0][0]) if usual else 0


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
            named = max(i for i, name in enumerate(header) if name) + 1
            continue
        if separated and any(texts[named:]) and is_header(header):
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
                sheets[page.title] = _sheet_rows(path, page)
    except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
        raise ZerorlError(f"{path} is not a readable xlsx workbook: {brief(error)}.") from error
    if not sheets:
        raise ZerorlError(f"{path} has no sheet '{sheet}'. It has: {', '.join(book.sheetnames)}.")
    starts = {
        title: i
        for title, rows in sheets.items()
        for i, cells in reversed(list(enumerate(rows[:TITLE_ROWS])))
        if is_header([str(cell or "")[:MAX_HEADER] for cell in cells])
    }
    if len(starts) > 1:
        raise ZerorlError(
            f"{path} has problems on the sheets {', '.join(starts)}. Name one, as in {path}:{min(starts)}."
        )
    title = next(iter(starts or {name: rows for name, rows in sheets.items() if rows} or sheets))
    start = starts[title] if starts else _likeliest_header(sheets[title][:TITLE_ROWS])
    lines = ((f"{path}, sheet {title}, row {i}", cells) for i, cells in enumerate(sheets[title], 1))
    return _under_header(islice(lines, start, None), is_header, separated=False)


def _sheet_rows(path: Path, page: Any) -> list[tuple[Any, ...]]:
    """Each row up to its last value. openpyxl makes up every row and cell that lies between those in the file."""
    from openpyxl.cell.read_only import EMPTY_CELL

    rows = []
    for row in page.iter_rows():
        filled = [cell for cell in row if cell is not EMPTY_CELL and cell.value is not None]
        rows.append(tuple(map(_cell, row[: filled[-1].column])) if filled else ())
        check_count(path, len(rows), MAX_SHEET_ROWS)
    return rows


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
