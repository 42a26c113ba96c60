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
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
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
MAX_ELEMENTS = 100_000  # A larger array is known by this many evenly spaced elements, or up to twice as many.


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    source: str
    """For people to read: the values that the plug-in reads, and the source of its functions."""
    opaque: tuple[int, ...] = field(default=(), compare=False)
    """The ids of the objects that the digest knows only by their type, such as another library's model."""


def fingerprint(plugin: Any) -> Fingerprint:
    reader = _Reader()
    description = reader.describe(plugin)
    digest = hashlib.sha256(description.encode(errors="backslashreplace")).hexdigest()
    return Fingerprint(
        digest, "\n".join([*dict.fromkeys(reader.values), *dict.fromkeys(reader.sources)]), tuple(reader.opaque)
    )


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
        self.opaque: list[int] = []
        self.described: dict[int, tuple[Any, str]] = {}
        """Each object that has been met, kept alive so that its id is not used again, and its description."""
        self.depth = 0

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | complex | str | bytes | range | PurePath | Enum):
            return repr(value)
        if id(value) not in self.described and self.depth < MAX_DEPTH:
            self.described[id(value)] = value, "..."  # This stands for an object inside itself.
            self.depth += 1
            parts = ", ".join(self._parts(value)).encode(errors="backslashreplace")
            self.depth -= 1
            self.described[id(value)] = value, f"{type(value).__name__}({hashlib.sha256(parts).hexdigest()})"
        return self.described.get(id(value), (None, "..."))[1]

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
        state = {f.name: getattr(value, f.name, None) for f in fields(value)} if is_dataclass(value) else {}
        state = getattr(value, "__dict__", state)
        if library in ("numpy", "torch") and hasattr(value, "tolist"):
            stride = max(1, len(flat := value.reshape(-1)) // MAX_ELEMENTS)
            return [repr(tuple(value.shape)), repr(flat[::stride].tolist())]
        if library == "pandas" and hasattr(value, "to_csv"):
            return [value.to_csv()]
        if library in ("fractions", "decimal", "datetime") or type(value).__name__ in ("dtype", "device", "deque"):
            return [str(value)]
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in state:
            return [self.describe(value.__wrapped__)]
        if is_users(type(value).__module__) or library in ("zerorl", "types") or (self.depth == 1 and state):
            return [self.describe(type(value)), *self._named(dict(state), f"{type(value).__name__}.")]
        if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
            return [name]  # A function that is written in C, such as torch.mean.
        self.opaque.append(id(value))
        return []

    def _named(self, values: dict[str, Any], prefix: str = "") -> list[str]:
        for name, value in values.items():
            if isinstance(value, int | float | str | list | tuple | dict | set | re.Pattern) and value != ():
                self.values.append(f"# {prefix}{name} = {value!r:.300}")
        return [f"{name}={self.describe(value)}" for name, value in values.items()]


def _loaded_globals(code: CodeType) -> set[str]:
    instructions = (instruction for inner in nested_code(code) for instruction in dis.get_instructions(inner))
    return {instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
