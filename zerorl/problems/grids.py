"""The rows of a CSV file or a workbook, under the line that names their columns."""

import csv
import datetime
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.problems.columns import has_usual_name
from zerorl.problems.damage import DamagedRowError, OnDamage
from zerorl.records import Row
from zerorl.system.text import check_count, check_size, text_lines

HeaderTest = Callable[[Sequence[str]], bool]

MAX_SHEET_ROWS = 2**20  # Excel has no more.
TITLE_ROWS = 50
MAX_HEADER = 20_000  # characters of a line in which column names are looked for


def delimited_rows(path: Path, is_header: HeaderTest, on_damage: OnDamage) -> Iterator[Row]:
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
    return _under_header(rows(chain(head, lines), quoting), is_header, on_damage)


def _likeliest_header(rows: Sequence[Sequence[Any]]) -> int:
    """The row whose names an error should list: the first with a usual name, or else with the table's usual width."""
    widths = [sum(cell not in (None, "") for cell in row) for row in rows]
    for place, row in enumerate(rows):
        if widths[place] > 1 and has_usual_name(str(cell)[:MAX_HEADER] for cell in row):
            return place
    usual = Counter(width for width in widths if width > 1).most_common(1)
    return widths.index(usual[0][0]) if usual else 0


def _under_header(
    lines: Iterable[tuple[str, Sequence[Any]]], is_header: HeaderTest, on_shifted: OnDamage | None
) -> Iterator[Row]:
    """Rows by the names in the first line. Empty rows and repeats of the header are passed over.

    In a CSV file a row of the wrong width has had its cells shifted. In a workbook it has not.
    """
    header: list[str] = []
    for where, cells in lines:
        texts = ["" if cell is None else str(cell).strip().lstrip("\ufeff") for cell in cells]
        if not any(texts) or texts == header:
            continue
        if not header:
            header, folded = texts, [name.casefold() for name in texts]
            if twice := [name for name in header if name and folded.count(name.casefold()) > 1]:
                raise ZerorlError(f"{where}: two columns are called '{twice[0]}'. Rename one.")
            named = max(i for i, name in enumerate(header) if name) + 1
            continue
        if on_shifted and any(texts[named:]) and is_header(header):
            fault = f"{len(cells)} cells under {named} column names. Quote a cell that holds the separator"
            on_shifted(DamagedRowError(f"{where}: {fault}."))
        elif on_shifted and len(cells) < named and is_header(header) and not is_header(header[: len(cells)]):
            fault = f"{len(cells)} of {named} cells. The row is cut short, or is not a problem"
            on_shifted(DamagedRowError(f"{where}: {fault}."))
        else:
            yield where, {name: cells[i] if i < len(cells) else None for i, name in enumerate(header) if name}


def workbook_rows(path: Path, is_header: HeaderTest, sheet: str | None) -> Iterator[Row]:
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
    return _under_header(islice(lines, start, None), is_header, None)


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
