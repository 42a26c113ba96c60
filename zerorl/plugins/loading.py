"""Name a user's function or class, find it again by that name, and carry it to another process.

A spec holds only names, of the form `module:name`. A lambda, partial or closure has no name that can be imported, so
it is given one that ends in its fingerprint, and is kept here.
"""

import linecache
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial, reduce
from importlib import import_module, invalidate_caches
from itertools import chain, count
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import psutil

from zerorl.errors import PluginError, ZerorlError, brief
from zerorl.plugins.fingerprint import Fingerprint, fingerprint, is_users, nested_code
from zerorl.plugins.opened_files import refresh_files, watching_files
from zerorl.system.handover import handed_over
from zerorl.system.redaction import remember_captured

_unnamed: dict[str, Any] = {}
_adopted: dict[str, tuple[Any, Fingerprint]] = {}
"""The plug-ins of a study's folder while that is run, each with the fingerprint that it had when it was stored."""
_instances: dict[type, Any] = {}
_loaded_sources: dict[str, bytes] = {}
_before_use: dict[str, Fingerprint] = {}
"""For the digest of a plug-in that changed its own variables while it ran, the fingerprint that it had before."""


def name_of(plugin: Any) -> str:
    """The name under which a spec holds `plugin`."""
    module, qualified = getattr(plugin, "__module__", None), getattr(plugin, "__qualname__", "")
    with suppress(AttributeError, KeyError):
        if reduce(getattr, qualified.split("."), sys.modules[str(module)]) is plugin:
            return f"{module}:{qualified}"
    found = fingerprint(plugin)
    stem = name_by_digest(plugin, _original(found).digest)
    # Two partials that differ only in a connection have one digest, and must not take each other's place.
    names = chain([stem], (f"{stem}_{number}" for number in count(2)))
    name = next(n for n in names if n not in _unnamed or fingerprint(_unnamed[n]).incomparable == found.incomparable)
    _unnamed[name] = plugin
    return name


def name_by_digest(plugin: Any, digest: str) -> str:
    inner = plugin.func if isinstance(plugin, partial) else plugin
    label = re.sub(r"\W", "", getattr(inner, "__name__", type(inner).__name__))
    return f"__main__:{label}_{digest[:6]}"


def find_plugin(name: str, role: str, folder: Path | None = None) -> Any:
    """The function or class called `name`: from a cell, an installed module, the working directory or `folder`."""
    if name in (known := _unnamed | _carried()[0]):
        return known[name]
    module, _, attribute = name.partition(":")
    sys.path += [os.getcwd(), os.path.abspath(folder or "")]
    try:
        if module not in sys.modules:
            invalidate_caches()
        plugin = reduce(getattr, attribute.split("."), import_module(module))
    except Exception as error:  # Importing runs the user's code.
        fix = "Put the module in the working directory or on PYTHONPATH."
        fix = "Run the cell that defines it, or put it in a module." if module == "__main__" else fix
        raise PluginError(f"Cannot load the {role} {name}: {type(error).__name__}: {brief(error)}.\n{fix}") from error
    finally:
        del sys.path[-2:]
    if not callable(plugin):
        raise PluginError(f"The {role} {name} is not a function or a class.")
    return plugin


def instance_of(plugin: Any, subject: str) -> Any:
    """A class is made once in a run, with no arguments. One that has `from_spec` is left for `build` to make."""
    if not isinstance(plugin, type) or hasattr(plugin, "from_spec"):
        return plugin
    if plugin not in _instances:
        with blaming(f"{subject}()"):
            _instances[plugin] = plugin()
    return _instances[plugin]


@contextmanager
def blaming(plugin: str, context: str = "") -> Iterator[None]:
    """Turn what a plug-in raises into an error that names it. Running out of memory is left to the caller."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PluginError) or re.search("out of memory|allocate memory|OutOfMemory", repr(error)):
            raise
        raise PluginError(f"{plugin} raised {type(error).__name__}: {brief(error)}.\n{context}".strip()) from error


def record_code(plugins: Mapping[str, str]) -> dict[str, Fingerprint]:
    """The fingerprint of each plug-in, given by name and role. An edited module is loaded again first."""
    carried, expected = _carried()
    record = {}
    for name, role in plugins.items():
        if (module := sys.modules.get(name.partition(":")[0])) and module.__name__ != "__main__":
            _reload_if_edited(module)
        found = record[name] = _original(fingerprint(find_plugin(name, role)))
        remember_captured(found.captured)
        if (module := sys.modules.get(name.partition(":")[0])) and (source := _read_source(module)):
            _loaded_sources[module.__name__] = source
        if name in carried:
            record[name] = replace(expected[name], codes=found.codes, cache_clears=found.cache_clears)
        elif name in expected and expected[name].digest != found.digest:
            raise PluginError(
                f"The {role} {name} is not the same in a new process: its file was edited meanwhile, or a value that "
                "it reads was set after the import or differs at each import. Set such values in the file."
            )
        refresh_files(record[name])
    return record


@contextmanager
def running(plugins: Mapping[str, str], is_check: bool = False) -> Iterator[dict[str, Fingerprint]]:
    """Record the plug-ins and the files that they read. What they do to their own variables meanwhile is no edit."""
    record = record_code(plugins)
    at_start = {name: fingerprint(find_plugin(name, role)).digest for name, role in plugins.items()}
    try:
        with watching_files(record):
            yield record
    finally:
        _instances.clear()
        for name, before in record.items():
            with suppress(PluginError):
                if (after := fingerprint(find_plugin(name, plugins[name])).digest) not in (
                    at_start[name],
                    before.digest,
                ):
                    _before_use[after] = replace(before, leftover_state=before.leftover_state or not is_check)


def export_plugins(plugins: Mapping[str, str]) -> bytes:
    """What a new process needs in order to run the same code. Only what it cannot import is carried by value."""
    if not plugins:
        return b""
    record = {name: replace(found, codes=frozenset(), cache_clears=()) for name, found in record_code(plugins).items()}
    pickles = {}
    for name, role in plugins.items():
        try:
            if name.startswith("__main__:") or name in _adopted:
                pickles[name] = pickled_by_value(name, find_plugin(name, role))
        except Exception as error:  # Pickling runs the user's code.
            raise ZerorlError(
                f"The {role} {name} cannot be sent to another process: {brief(error)}.\n"
                "Create open files, clients and locks inside it, or put it in a module and import it."
            ) from error
    files = [getattr(sys.modules.get(name.partition(":")[0]), "__file__", None) for name in plugins.keys() - pickles]
    return cloudpickle.dumps((pickles, record, [*sys.path, os.getcwd(), *map(os.path.dirname, filter(None, files))]))


def pickled_by_value(name: str, plugin: Any) -> bytes:
    """With the code that it uses from its own module. It is empty for a plug-in that an installed library has."""
    if not is_users(module_name := name.partition(":")[0]):
        return b""
    with ExitStack() as stack:
        if module := sys.modules.get(module_name):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(plugin)


@contextmanager
def adopting(plugins: Mapping[str, tuple[Any, Fingerprint]]) -> Iterator[None]:
    """Until this ends, these come before any cell or module of the same name."""
    _adopted.update(plugins)
    try:
        yield
    finally:
        for name in plugins:
            del _adopted[name]


def _carried() -> tuple[dict[str, Any], dict[str, Fingerprint]]:
    """The plug-ins that came as pickles, and the fingerprints that plug-ins had where they came from."""
    plugins, expected = _from_parent()
    return (
        plugins | {name: plugin for name, (plugin, _) in _adopted.items()},
        expected | {name: found for name, (_, found) in _adopted.items()},
    )


@cache
def _from_parent() -> tuple[dict[str, Any], dict[str, Fingerprint]]:
    if not (exported := handed_over()):
        return {}, {}
    pickles, record, import_path = cloudpickle.loads(exported)
    sys.path += [folder for folder in import_path if folder not in sys.path]
    return {name: cloudpickle.loads(pickled) for name, pickled in pickles.items()}, record


def _original(found: Fingerprint) -> Fingerprint:
    """A cell that was run again gives new code objects, whatever the digest."""
    return replace(_before_use.get(found.digest, found), codes=found.codes, cache_clears=found.cache_clears)


def _read_source(module: ModuleType) -> bytes | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file.read_bytes() if is_users(module.__name__) and file.suffix == ".py" and file.is_file() else None


def _reload_if_edited(module: ModuleType) -> None:
    """`importlib.reload` trusts cached bytecode, and so misses an edit of the same size within one second."""
    if (source := _read_source(module)) is None or source == _loaded_sources.get(module.__name__):
        return
    file = str(module.__file__)
    if Path(file).stat().st_mtime < psutil.Process().create_time():
        return
    with blaming(f"Loading {file} again"):
        code = compile(source, file, "exec", dont_inherit=True)
        on_disk = set(nested_code(code))
        loaded = [value.__code__ for value in vars(module).values() if isinstance(value, FunctionType)]
        if module.__name__ in _loaded_sources or any(c.co_filename == file and c not in on_disk for c in loaded):
            linecache.checkcache(file)
            exec(code, vars(module))
