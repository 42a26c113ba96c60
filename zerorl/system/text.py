"""Read a text file in UTF-8, UTF-16 or UTF-32. Any other encoding could only be guessed, and is refused."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief

MAX_BYTES = 2**30
"""The limit for a file that has to be held in memory whole."""
MAX_STREAMED_BYTES = 2**32
MAX_ROWS = 20_000_000


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise ZerorlError(
            f"{path} holds {size / 2**20:,.0f} MB, over the limit of {limit // 2**20:,} MB. Use a part of it."
        )


def check_count(source: object, count: int, limit: int = MAX_ROWS, what: str = "rows") -> None:
    if count > limit:
        raise ZerorlError(f"{source} has over {limit:,} {what}, which is the limit. Use a part of it.")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    return "".join(text_lines(path, limit))


def parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ZerorlError(f"{where} is not valid JSON: {brief(error)}.") from error


def text_lines(path: Path, limit: int = MAX_STREAMED_BYTES) -> Iterator[str]:
    try:
        check_size(path, path.stat().st_size, limit)
        with path.open("rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4))) as file:
            yield from file
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise ZerorlError(
            f"{path} is not valid {error.encoding.upper()} near {repr(near)[1:]}. "
            "It is in another encoding, or damaged.\n"
            'Save it again as UTF-8 (in Excel, as "CSV UTF-8").'
        ) from error
    except OSError as error:
        raise ZerorlError(f"Cannot read {path}: {error.strerror}.") from error
