"""The rows of a JSON or JSON Lines file, whatever it is called."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from zerorl.errors import brief
from zerorl.problems.conversations import is_conversation
from zerorl.problems.damage import DamagedRowError, OnDamage
from zerorl.records import Numeral, Row
from zerorl.system.text import read_text, text_lines

SAMPLED_LINES = 20
_SPACE = re.compile(r"[\s\ufeff]*")  # Files that were joined keep their byte order marks.


def json_rows(path: Path, on_damage: OnDamage) -> Iterator[Row]:
    """If most of the first lines hold a row each, the file is streamed. Any other file is read whole."""
    decoder = json.JSONDecoder(
        parse_int=Numeral, parse_float=Numeral, parse_constant=lambda _: None, object_pairs_hook=_object
    )
    lines = ((number, line) for number, line in enumerate(text_lines(path), 1) if not line.isspace())
    head = list(islice(lines, SAMPLED_LINES))
    if len(head) < 2 or sum(_is_row(line) for _, line in head) < len(head) / 2:
        yield from _documents(path, decoder, read_text(path), 1, is_whole=True)
        return
    for number, line in chain(head, lines):
        try:
            yield from _documents(path, decoder, line.rstrip(), number, is_whole=False)
        except DamagedRowError as error:
            on_damage(error)


def _is_row(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(value := json.loads(line), dict) or is_conversation(value)
    return False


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
            raise DamagedRowError(f"{path}, line {line}: not valid JSON: {error.msg.removesuffix(' at')}.") from error
        except (ValueError, RecursionError) as error:
            raise DamagedRowError(f"{path}, line {line}: not valid JSON: {brief(error)}.") from error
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
    raise DamagedRowError(f'{where}: expected an object such as {{"question": ..., "answer": ...}}.')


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
