"""Our own files: writing so that each is either whole or unchanged, and reading them back."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError
from zerorl.system.text import read_text, text_lines


def shipped(*parts: str) -> Path:
    """A path under `data/` or `notebooks/`, which a wheel holds inside the package and a checkout beside it."""
    package = Path(__file__).parent.parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent).joinpath(*parts)


def cache_folder() -> Path:
    """Where pass rates, and tables that were given in memory, are kept between runs."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "zerorl")
    return Path(os.environ.get("ZERORL_CACHE") or usual).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path for a file or a folder. It takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(partial)
        yield partial
        for file in partial.rglob("*") if partial.is_dir() else [partial]:
            if file.is_file() and not file.is_symlink():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if partial.is_dir():
            remove(path)
        partial.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            remove(partial)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


def append_text(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> ZerorlError:
    cause = error.strerror or error
    return ZerorlError(f"Cannot write {path}: {cause}. Make room or choose another place, then try again.")


def link(path: Path, target: Path) -> None:
    """Have `path` read as the file `target`. Windows lets only an administrator make a symbolic link."""
    if sys.platform == "win32":
        shutil.copyfile(target, path)
    else:
        path.symlink_to(target.resolve())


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
    for number, line in enumerate(text_lines(file), 1):
        if line.strip():
            yield _parse(line, f"{file}, line {number}", key)


def read_json(file: Path, key: str) -> dict[str, Any]:
    """The object in a JSON file that zerorl wrote. It must have `key`."""
    return _parse(read_text(file), str(file), key)


def _parse(text: str, where: str, key: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict) or key not in value:
        raise ZerorlError(f"{where} is damaged: it is not a JSON object with '{key}'. Restore the file from a copy.")
    return value
