"""Read a text file line by line, in whichever encoding and with whichever line endings it was saved."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import chardet

from zerorl.errors import ZerorlError, brief
from zerorl.system.progress import say

MAX_BYTES = 2**30
"""The limit for a file that has to be held in memory whole."""
MAX_STREAMED_BYTES = 2**32
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_BAD_BYTE = re.compile("[\udc80-\udcff]")
# Western text has its accents one or two at a time, and never in the patterns of UTF-8.
_NOT_WESTERN = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\x80-\xff]{4}")
_ADVICE = 'Save it again as UTF-8 (in Excel, as "CSV UTF-8").'


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise ZerorlError(
            f"{path} holds {size / 2**20:,.0f} MB, over the limit of {limit // 2**20:,} MB. Use a part of it."
        )


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    return "".join(text_lines(path, limit))


def parse_json(text: str, where: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ZerorlError(f"{where} is not valid JSON: {brief(error)}.") from error


def text_lines(path: Path, limit: int = MAX_STREAMED_BYTES) -> Iterator[str]:
    """The lines of a file in UTF-8, UTF-16, UTF-32 or Windows-1252. Each but the last ends in a line feed."""
    number = 0
    try:
        check_size(path, path.stat().st_size, limit)
        with path.open(encoding=_encoding(path), errors="surrogateescape", newline="\n") as file:
            for piece in file:
                piece = piece.replace("\ufeff", "").removesuffix("\x1a")
                for line in re.findall(r".*\n|.+", re.sub(r"\r\r?\n|\r", "\n", piece)) if "\r" in piece else [piece]:
                    number += 1
                    if "\0" in line:
                        raise ZerorlError(f"{path}, line {number}: a NUL byte. The file is damaged or is not text.")
                    if not line.isascii() and (bad := _BAD_BYTE.search(line)):
                        raise ZerorlError(
                            f"{path}, line {number}: byte 0x{ord(bad[0]) - 0xDC00:02x} is not valid "
                            f"{file.encoding.upper()}. The file is damaged or in another encoding. {_ADVICE}"
                        )
                    yield line
    except UnicodeError as error:
        raise ZerorlError(f"{path} is damaged after line {number}: {getattr(error, 'reason', error)}.") from error
    except OSError as error:
        raise ZerorlError(f"Cannot read {path}: {error.strerror}.") from error


def _encoding(path: Path) -> str:
    """Outside Unicode an encoding can only be guessed. So only Windows-1252 is accepted, and the guess is shown."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, 2**20), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    candidates = (*_UNICODE, "cp1252", "cp1250")
    guess = (chardet.detect(sample, max_bytes=2**20, include_encodings=candidates)["encoding"] or "utf-8").lower()
    if guess in _UNICODE:
        return "utf-8" if guess == "ascii" else guess
    if _NOT_WESTERN.search(sample):
        return "utf-8"
    words = [word for word in sample.replace(b",", b" ").split() if not word.isascii()]
    readings = [(word[:40].decode("cp1252", "replace"), word[:40].decode(guess, "replace")) for word in words]
    if differing := next((pair for pair in readings if pair[0] != pair[1]), None):
        raise ZerorlError(
            f"{path} is not UTF-8, and its encoding is unclear: {differing[0]!r} in Windows-1252 is {differing[1]!r} "
            f"in {guess.title()}. {_ADVICE}"
        )
    if shown := ", ".join(list(dict.fromkeys(repr(word) for word, _ in readings))[:3]):
        say(f"Note: {path} is not UTF-8, and is read as Windows-1252: {shown}. Is that wrong? {_ADVICE}")
    return "cp1252"
