"""Compare a plug-in with the digest that format 1 or 2 recorded of it."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

from zerorl.plugins.fingerprint import Fingerprint, Reader
from zerorl.plugins.loading import find_plugin, name_by_digest
from zerorl.plugins.opened_files import files_read
from zerorl.system.digests import text_digest

WHOLE_ARRAY = 200_000  # Format 2 sampled the elements of a larger array.


def is_same_plugin(info: Mapping[str, Any], plugins: Mapping[str, str], name: str, found: Fingerprint) -> bool:
    """Neither format recorded files, or what is in another library's object, so a plug-in with those has changed."""
    if files_read(found):
        return False
    if "code" not in info:
        return _format_1_digest(plugins) == info["reward_hash"]
    return _format_2_digest(find_plugin(name, plugins[name])) in info["code"].values()


def with_todays_names(stored: dict[str, Any], plugins: Mapping[str, str]) -> dict[str, Any]:
    """The name of a lambda or a closure ends in its digest, which format 2 computed differently."""
    text = json.dumps(stored)
    for name in (name for name in plugins if name.startswith("__main__:")):
        plugin = find_plugin(name, plugins[name])
        text = text.replace(json.dumps(name_by_digest(plugin, _format_2_digest(plugin))), json.dumps(name))
    return json.loads(text)


class _Format2Reader(Reader):
    def bytecode(self, code: CodeType) -> object:
        return code.co_code, code.co_consts, code.co_names, code.co_varnames

    def array(self, array: Any) -> list[str]:
        flat = array.reshape(-1)
        return [repr(tuple(array.shape)), repr(flat.tolist())] if len(flat) < WHOLE_ARRAY else ["not compared"]


def _format_2_digest(plugin: Any) -> str:
    return text_digest(_Format2Reader().describe(plugin))


def _format_1_digest(plugins: Mapping[str, str]) -> str:
    """A digest of the plug-ins' own text."""
    digest = hashlib.sha256()
    for name in sorted(plugins):
        found = find_plugin(name, plugins[name])
        for part in vars(found).values() if isinstance(found, type) else [found]:
            with suppress(OSError, TypeError):
                digest.update(inspect.getsource(part).encode())
    return digest.hexdigest()
