"""The files that each plug-in reads: those that it names, and those that Python's audit hook sees it open.

A file that a plug-in writes is its log or its cache, and is no input.
"""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from zerorl.plugins.fingerprint import LIBRARY_FOLDERS, Fingerprint
from zerorl.system.digests import path_digest

NO_INPUTS = (*LIBRARY_FOLDERS, "/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
_read: dict[str, dict[str, str]] = {}
"""By a plug-in's digest, each file and the digest that it had when it was first read."""
_written: set[str] = set()
_watched: list[dict[CodeType, list[str]]] = []
_in_hook = threading.local()


def files_read(plugin: Fingerprint, named_only: bool = False) -> dict[str, str]:
    """Paths under the working directory are relative, so that they still hold when a project is moved."""
    return {
        os.path.relpath(path) if path.startswith(os.getcwd() + os.sep) else path: digest
        for path, digest in sorted(_read.get(plugin.digest, {}).items())
        if path not in _written and os.path.isfile(path) and (path in plugin.named_files or not named_only)
    }


def changed_files(files: Mapping[str, str]) -> list[str]:
    return [path for path, digest in files.items() if path_digest(Path(path)) != digest]


def refresh_files(plugin: Fingerprint) -> None:
    """If a file has changed, the plug-in's `functools` caches may hold its old contents, and are cleared."""
    known = _read.get(plugin.digest, {})
    paths = [path for path in (*known, *plugin.named_files) if path not in _written and not path.startswith(NO_INPUTS)]
    _read[plugin.digest] = now = {path: path_digest(Path(path)) for path in paths}
    if any(now.get(path, digest) != digest for path, digest in known.items()):
        for clear in plugin.cache_clears:
            clear()


@contextmanager
def watching_files(plugins: Mapping[str, Fingerprint]) -> Iterator[None]:
    owners: dict[CodeType, list[str]] = {}
    for plugin in plugins.values():
        _install_hook()
        for code in plugin.codes:
            owners.setdefault(code, []).append(plugin.digest)
    _watched.append(owners)
    try:
        yield
    finally:
        _watched.remove(owners)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect") or not _watched or getattr(_in_hook, "is_set", False):
        return
    _in_hook.is_set = True
    try:
        if isinstance(arguments[0], str | bytes | os.PathLike) and (plugins := _calling_plugins()):
            _note(os.path.abspath(os.fsdecode(arguments[0])), event == "open" and arguments[2], plugins)
    except OSError:  # The plug-in's own call reports that.
        pass
    finally:
        _in_hook.is_set = False


def _note(path: str, flags: int, plugins: list[str]) -> None:
    if flags & (os.O_WRONLY | os.O_RDWR):
        _written.add(path)
    elif path not in _written and not path.startswith(NO_INPUTS) and os.path.isfile(path):
        for files in (_read.setdefault(plugin, {}) for plugin in plugins):
            if path not in files:
                files[path] = path_digest(Path(path))


def _calling_plugins() -> list[str]:
    """An import is no read: the code that it loads is part of the fingerprint."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        if plugins := _watched[-1].get(frame.f_code):
            return plugins
        frame = frame.f_back
    return []
