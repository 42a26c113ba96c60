"""Tell whether a plug-in has changed, by what would run: its bytecode, and the values and functions that it reads.

The source text cannot tell that. It misses a changed global, and a file may have been edited since it was imported.
"""

import dis
import hashlib
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    str(Path(__file__).parent.parent) + "/",
)
MAX_DEPTH = 40


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    source: str
    """For people to read: the values that the plug-in reads, and the source of its functions."""


def fingerprint(plugin: Any) -> Fingerprint:
    reader = _Reader()
    description = reader.describe(plugin)
    digest = hashlib.sha256(description.encode(errors="backslashreplace")).hexdigest()
    return Fingerprint(digest, "\n".join([*dict.fromkeys(reader.values), *dict.fromkeys(reader.sources)]))


def is_users(module_name: str | None) -> bool:
    """Whether the module is the user's own, as opposed to a part of Python, of zerorl or of an installed library."""
    if module_name == "__main__" or (module := sys.modules.get(module_name or "")) is None:
        return True
    file = getattr(module, "__file__", None)
    return bool(file) and not str(file).startswith(_LIBRARY_FOLDERS)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class _Reader:
    """Describes an object as text that is the same in every process, so without addresses or line numbers."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self.sources: list[str] = []
        self.path: list[int] = []

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | complex | str | bytes | range | PurePath):
            return repr(value)
        if id(value) in self.path or len(self.path) > MAX_DEPTH:
            return "..."
        self.path.append(id(value))
        try:
            return f"{type(value).__name__}({', '.join(self._parts(value))})"
        finally:
            self.path.pop()

    def _parts(self, value: Any) -> list[str]:
        if isinstance(value, list | tuple):
            return list(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.describe, value))
        if isinstance(value, dict):
            return list(map(self.describe, value.items()))
        if isinstance(value, CodeType):
            return [self.describe((value.co_code, value.co_consts, value.co_names, value.co_varnames))]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, partial):
            return [self.describe(value.func), *self._named({"arguments": value.args, **value.keywords})]
        if isinstance(value, MethodType):
            return [self.describe((value.__func__, value.__self__))]
        if isinstance(value, property):
            return [self.describe(value.fget)]
        if isinstance(value, re.Pattern):
            return [self.describe((value.pattern, value.flags))]
        if isinstance(value, ModuleType):
            return [value.__name__]
        return self._instance(value)

    def _function(self, function: FunctionType) -> list[str]:
        closure = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                closure[name] = cell.cell_contents
        if not is_users(function.__globals__.get("__name__")):
            return [function.__qualname__, *self._named(closure)]
        with suppress(OSError, TypeError):  # Code that was given to exec has no source.
            self.sources.append(inspect.getsource(function.__code__))
        names = dict.fromkeys(name for code in nested_code(function.__code__) for name in code.co_names)
        read = {name: function.__globals__[name] for name in names if name in function.__globals__} | closure
        for module_name, module in list(read.items()):
            if isinstance(module, ModuleType) and is_users(module.__name__):
                read |= {f"{module_name}.{name}": vars(module)[name] for name in names if name in vars(module)}
        # A name that the code uses as an attribute may also be a global by chance, so only real reads count.
        loaded = _loaded_globals(function.__code__) | closure.keys()
        read = {name: value for name, value in read.items() if name.partition(".")[0] in loaded}
        code = (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
        return [self.describe(code), *self._named(read)]

    def _class(self, cls: type) -> list[str]:
        if not is_users(cls.__module__):
            return [cls.__qualname__]
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc"))
        }
        return [self.describe(cls.__bases__), *self._named(members, f"{cls.__name__}.")]

    def _instance(self, value: Any) -> list[str]:
        library = type(value).__module__.partition(".")[0]
        if library in ("numpy", "torch") and hasattr(value, "tolist"):
            return [repr(value.tolist())]
        if library == "pandas" and hasattr(value, "to_csv"):
            return [value.to_csv()]
        if library in ("fractions", "decimal", "types"):
            return [self.describe(vars(value)) if hasattr(value, "__dict__") else str(value)]
        state = getattr(value, "__dict__", {})
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in state:
            return [self.describe(value.__wrapped__)]
        if is_users(type(value).__module__) or library == "zerorl" or len(self.path) == 1:
            return [self.describe(type(value)), *self._named(state, f"{type(value).__name__}.")]
        return []  # Another library's object, such as a client or a model, counts by its type alone.

    def _named(self, values: dict[str, Any], prefix: str = "") -> list[str]:
        for name, value in values.items():
            if isinstance(value, int | float | str | list | tuple | dict | set | re.Pattern) and value != ():
                self.values.append(f"# {prefix}{name} = {value!r:.300}")
        return [f"{name}={self.describe(value)}" for name, value in values.items()]


def _loaded_globals(code: CodeType) -> set[str]:
    instructions = (instruction for inner in nested_code(code) for instruction in dis.get_instructions(inner))
    return {instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
