"""Plug-ins as bytes that a study's folder can keep, so that it runs again without its notebook or its modules."""

import io
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import cloudpickle

from zerorl.errors import PluginError, brief
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.loading import adopting, find_plugin, pickled_by_value, record_code
from zerorl.system.progress import say
from zerorl.system.redaction import SECRET_NAME, holds_key, may_be_key

MAX_BYTES = 50 * 2**20
PYTHON = "{}.{}".format(*sys.version_info)


def bundle(plugins: Mapping[str, str]) -> bytes:
    """Those of the user's plug-ins, given by name and role, that can be stored and shared. Empty if none can."""
    kept = {}
    for name, found in record_code(plugins).items():
        pickled = b""
        with suppress(Exception):  # Pickling runs the user's code. A module can still be imported where it is.
            pickled = pickled_by_value(name, find_plugin(name, plugins[name]))
        if pickled and _may_hold_key(found, pickled):
            say(f"Note: {name} reads a value that may be a key, so the study's folder does not keep it.")
        elif len(pickled) > MAX_BYTES:
            say(f"Note: {name} reads over {MAX_BYTES // 2**20} MB of values, so the study's folder does not keep it.")
        elif pickled:
            kept[name] = pickled, replace(found, codes=frozenset(), cache_clears=())
    return f"{PYTHON}\n".encode() + cloudpickle.dumps(kept) if kept else b""


@contextmanager
def unbundled(content: bytes) -> Iterator[None]:
    """Until this ends, the names in a trusted bundle mean its plug-ins. A pickle of code suits one Python only."""
    file, plugins = io.BytesIO(content), {}
    if (python := file.readline().decode().strip()) == PYTHON:
        try:
            plugins = {name: (cloudpickle.loads(own), found) for name, (own, found) in cloudpickle.load(file).items()}
        except Exception as error:  # Unpickling imports what the plug-ins use.
            raise PluginError(f"Cannot load the study's plug-ins: {type(error).__name__}: {brief(error)}.") from error
    elif python:
        say(f"Warning: the study's plug-ins load only in Python {python}. Each run's plugins/ has their source.")
    with adopting(plugins):
        yield


def _may_hold_key(found: Fingerprint, pickled: bytes) -> bool:
    names = re.findall(r"(?m)^# (\S+): (?:str|bytes|dict),", found.source)
    is_named = any(map(SECRET_NAME.search, names))
    return is_named or any(map(may_be_key, found.captured)) or holds_key(" ".join(_words(pickled)))


def _words(pickled: bytes) -> list[str]:
    return [word.decode() for word in re.findall(rb"[ -~]{8,}", pickled)]
