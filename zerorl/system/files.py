"""Reading text however it was saved, and writing so that a file is either whole or unchanged."""

import codecs
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError

MAX_BYTES = 2**30
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def shipped(*parts: str) -> Path:
    """A path under `data/` or `notebooks/`, which a wheel holds inside the package and a checkout beside it."""
    package = Path(__file__).parent.parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent).joinpath(*parts)


def cache_folder() -> Path:
    """Where pass rates, and tables that were given in memory, are kept between runs."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "zerorl")
    return Path(os.environ.get("ZERORL_CACHE") or usual).expanduser()


def check_size(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise ZerorlError(
            f"{path} holds {size / 2**20:,.0f} MB, over the limit of {limit // 2**20:,} MB. Use a part of it."
        )


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with any line endings."""
    try:
        check_size(path, path.stat().st_size, limit)
        data = path.read_bytes()
    except OSError as error:
        raise ZerorlError(f"Cannot read {path}: {error.strerror}.") from error
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise ZerorlError(
            f"{path}, line {line}: byte 0x{data[error.start]:02x} is not valid {encoding.upper()}. "
            "The file is damaged or in another encoding; save it again as UTF-8."
        ) from error
    text = (
        text.replace("\ufeff", "")
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace("\r", "\n")
        .removesuffix("\x1a")
    )
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise ZerorlError(f"{path}, line {line}: a NUL byte. The file is damaged or is not text.")
    return text


def _encoding(data: bytes) -> str:
    for bom, encoding in _BOMS.items():
        if data.startswith(bom):
            return encoding
    head = data[:400]
    for offset, encoding in enumerate(("utf-16-be", "utf-16-le")):
        if head[offset::2].count(0) > len(head) / 4 > head[1 - offset :: 2].count(0):
            return encoding
    # Western text has its accents one or two at a time. A UTF-8 sequence, or a longer run, means that it is not that.
    western = not data.isascii() and not re.search(
        rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\x80-\xff]{4}", data
    )
    return "cp1252" if western else "utf-8"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path for a file or a folder. It takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(partial)
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if partial.is_dir():
            remove(path)
        partial.replace(path)
    except OSError as error:
        raise ZerorlError(
            f"Cannot write {path}: {error.strerror or error}. Make room or choose another place, then try again."
        ) from error
    finally:
        with suppress(OSError):
            remove(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(file: Path, value: Any) -> None:
    write_text(file, json.dumps(value, indent=2) + "\n")


def write_lines(file: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(file, "".join(json.dumps(row) + "\n" for row in rows))


def read_lines(file: Path, key: str) -> Iterator[dict[str, Any]]:
    """The objects of a JSON Lines file that zerorl wrote. Each must have `key`."""
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            yield _parse(line, f"{file}, line {number}", key)


def read_json(file: Path, key: str) -> dict[str, Any]:
    """The object in a JSON file that zerorl wrote. It must have `key`."""
    return _parse(read_text(file), str(file), key)


def _parse(text: str, where: str, key: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict) or key not in value:
        raise ZerorlError(f"{where} is damaged: it is not a JSON object with '{key}'. Restore the file from a copy.")
    return value
