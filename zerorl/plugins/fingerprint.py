"""Tell whether a plug-in has changed, by what would run: its bytecode, and the functions and objects that it reads.

The source text cannot tell that. It misses a changed global, and a file may have been edited since it was imported.
"""

import dis
import hashlib
import inspect
import io
import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from zerorl.system.digests import text_digest
from zerorl.system.redaction import SECRET_NAME

LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
    str(Path(__file__).parent.parent) + "/",
)
PLUMBING = {"_thread", "threading", "asyncio", "_asyncio", "concurrent", "multiprocessing", "weakref", "_contextvars"}
PLUMBING |= {"logging", "tqdm", "IPython", "ipykernel", "socket", "ssl", "requests", "urllib3", "httpcore", "aiohttp"}
"""Objects of these modules are locks, pools, logs and connections. They hold nothing that decides a result."""
SET_FOR_EACH_WORKER = re.compile(r"_NUM_THREADS$|^CUDA_VISIBLE_DEVICES$|^TMPDIR$|RANK$|^SLURM_|^HOSTNAME$")
MAX_DEPTH = 120
MAX_STRINGS = 2000  # Past these, a plug-in's strings are the cells of a table, and neither paths nor keys.


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    source: str
    """For people to read: a digest of each value that the plug-in reads, and the source of its functions."""
    incomparable: dict[int, str] = field(default_factory=dict)
    """The id and the type of each object whose contents the digest leaves out, such as a database connection."""
    named_files: tuple[str, ...] = ()
    """The files that its constants and variables name. An empty one is only a flag, such as one that pauses a run."""
    leftover_state: bool = False
    """True if an earlier run in this process changed its variables. `digest` is from before that run."""
    captured: tuple[str, ...] = field(default=(), repr=False)
    """The strings in its variables, any of which may be a key."""
    codes: frozenset[CodeType] = frozenset()
    cache_clears: tuple[Callable[[], None], ...] = ()


def fingerprint(plugin: Any) -> Fingerprint:
    reader = Reader()
    digest = text_digest(reader.describe(plugin))
    paths = {os.path.join(folder, text) for folder in reader.folders for text in [*reader.captured, *reader.constants]}
    return Fingerprint(
        digest,
        "\n".join([*dict.fromkeys(reader.values), *dict.fromkeys(reader.sources)]),
        reader.incomparable,
        tuple(sorted({os.path.abspath(path) for path in paths if os.path.isfile(path) and os.path.getsize(path)})),
        captured=tuple(reader.captured),
        codes=frozenset(reader.codes),
        cache_clears=tuple(reader.cache_clears),
    )


def is_users(module_name: str | None) -> bool:
    """Whether the module is the user's own, as opposed to a part of Python, of zerorl or of an installed library."""
    if module_name == "__main__" or (module := sys.modules.get(module_name or "")) is None:
        return True
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return bool(file) and not f"{file}/".startswith(LIBRARY_FOLDERS)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class Reader:
    """Describes an object as text that is the same in every process, so without addresses or line numbers."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self.sources: list[str] = []
        self.incomparable: dict[int, str] = {}
        self.captured: set[str] = set()
        self.constants: set[str] = set()
        self.folders = {""}
        """Where a relative path may begin: the working directory, and the folder of each of the user's modules."""
        self.codes: set[CodeType] = set()
        self.cache_clears: list[Callable[[], None]] = []
        self.described: dict[int, tuple[Any, str]] = {}
        """Each object that has been met, kept alive so that its id is not used again, and its description."""
        self.depth = self.library_depth = 0

    def describe(self, value: Any) -> str:
        if isinstance(value, str | PurePath) and len(self.captured) < MAX_STRINGS and not self.library_depth:
            self.captured.add(str(value)[:4096])
        if value is None or isinstance(value, int | float | complex | str | bytes | range | PurePath | Enum):
            return repr(value)
        if self.depth == MAX_DEPTH:
            self.incomparable[id(value)] = f"deeply nested {type(value).__name__}"
        elif id(value) not in self.described:
            self.described[id(value)] = value, "..."  # This stands for an object inside itself.
            self.depth += 1
            parts = ", ".join(self._parts(value))
            self.depth -= 1
            self.described[id(value)] = value, f"{type(value).__name__}({text_digest(parts)})"
        return self.described.get(id(value), (None, "..."))[1]

    def _parts(self, value: Any) -> list[str]:
        if isinstance(value, list | tuple):
            return list(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.describe, value))
        if isinstance(value, dict | MappingProxyType):
            return list(map(self.describe, value.items()))
        if isinstance(value, CodeType):
            return [self._unseen(self.bytecode(value))]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, partial):
            return [self.describe(value.func), *self._named({"arguments": value.args, **value.keywords})]
        if isinstance(value, MethodType | BuiltinMethodType):
            return self._method(value)
        if isinstance(value, property):
            return [self.describe(value.fget)]
        if isinstance(value, re.Pattern):
            return [self.describe((value.pattern, value.flags))]
        if isinstance(value, ModuleType):
            return [value.__name__]
        return self._instance(value)

    def bytecode(self, code: CodeType) -> object:
        """Instructions hold their constants by value, so a docstring, which none of them loads, does not count."""
        instructions = list(dis.get_instructions(code))
        steps = [
            (this.opname, code.co_consts[this.arg or 0] if this.opcode in dis.hasconst else this.arg)
            for this, following in pairwise([*instructions, instructions[-1]])
            if following.argval not in ("__doc__", "__firstlineno__")
        ]
        return steps, code.co_names, code.co_varnames, code.co_argcount, code.co_exceptiontable

    def _function(self, function: FunctionType) -> list[str]:
        closure = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                closure[name] = cell.cell_contents
        if not is_users(function.__globals__.get("__name__")):
            return [function.__qualname__, *self._named(closure)]
        with suppress(OSError, TypeError):  # Code that was given to exec has no source.
            self.sources.append(inspect.getsource(function.__code__))
        codes = list(nested_code(function.__code__))
        constants = {constant for code in codes for constant in code.co_consts if isinstance(constant, str)}
        self.codes.update(codes)
        self.constants |= constants
        self.folders.add(os.path.dirname(function.__globals__.get("__file__") or ""))

        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        # A name that the code uses as an attribute may also be a global by chance, so only real reads count.
        loaded = _operands(codes, "LOAD_GLOBAL", "LOAD_NAME")
        read = {name: function.__globals__[name] for name in names if name in loaded and name in function.__globals__}
        read |= closure | _users_modules(sorted(_operands(codes, "IMPORT_NAME")))
        read |= _module_attributes(read, names)
        if {"environ", "getenv"} & set(names):  # A new key changes no result, so it must not end a run.
            variables = sorted(name for name in constants if name in os.environ and not SECRET_NAME.search(name))
            variables = [name for name in variables if not SET_FOR_EACH_WORKER.search(name)]
            read |= {f"${name}": os.environ[name] for name in variables}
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

    def _method(self, method: Any) -> list[str]:
        owner = method.__self__
        is_exported = getattr(sys.modules.get(type(owner).__module__), method.__name__, None) is method
        if owner is None or isinstance(owner, ModuleType) or is_exported:  # such as torch.mean and random.choice
            return [method.__name__]
        return [self.describe((getattr(method, "__func__", method.__name__), owner))]

    def _instance(self, value: Any) -> list[str]:
        kind, library = type(value), type(value).__module__.partition(".")[0]
        state = _attributes(value)
        if library in ("numpy", "torch") and hasattr(kind, "tolist"):
            return self.array(value)
        if library == "pandas" and hasattr(kind, "to_csv"):
            return [value.to_csv()]
        if library in ("fractions", "decimal", "datetime") or kind.__name__ in ("dtype", "device"):
            return [str(value)]
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in state:
            self.cache_clears += [value.cache_clear] if hasattr(kind, "cache_clear") else []
            return [self.describe(value.__wrapped__)]
        if is_users(kind.__module__) or library in ("zerorl", "types") or (self.depth == 1 and state):
            return [self.describe(kind), *self._named(state, f"{kind.__name__}.")]
        return [] if library in PLUMBING else self._library_object(value)

    def array(self, array: Any) -> list[str]:
        if hasattr(array, "detach"):
            data = array.detach().to_dense().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
        elif array.dtype.hasobject:
            return [self.describe(array.tolist())]
        else:
            data = array.tobytes()
        return [repr(tuple(array.shape)), str(array.dtype), hashlib.sha256(data).hexdigest()]

    def _library_object(self, value: Any) -> list[str]:
        """Another library's object is known by what pickle would store of it."""
        kind = type(value)
        if hasattr(kind, "base_url"):  # An API's client. The rest of it is a key and a pool of connections.
            self.describe([item for item in _attributes(value).values() if isinstance(item, str | dict)])
            return [str(value.base_url)]
        if isinstance(value, io.IOBase) and not value.closed and value.writable():
            return []
        if kind.__name__ == "GenerationConfig":  # It holds a hash of itself, which differs in each process.
            return [value.to_json_string()]
        if kind.__module__ == "tokenizers":  # Each call leaves its own padding and truncation in the tokenizer.
            with suppress(AttributeError):
                return [repr(json.loads(value.to_str()) | {"padding": None, "truncation": None})]
        if inspect.isroutine(value) and not inspect.ismethoddescriptor(value) and hasattr(value, "__name__"):
            return [value.__name__]
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # Pickling runs the library's code.
            if isinstance(name := getattr(value, "__name__", None), str) and callable(value):
                return [name]  # A function that is written in C, such as numpy.mean.
            self.incomparable[id(value)] = f"{kind.__module__}.{kind.__name__}"
            return []
        if isinstance(reduced, str):
            return [reduced]
        self.describe([item for item in _attributes(value).values() if isinstance(item, str)])
        return [self._unseen([list(part) if isinstance(part, Iterator) else part for part in reduced])]

    def _unseen(self, value: object) -> str:
        """Describe what holds no captured strings, such as a function's names or a library's insides."""
        self.library_depth += 1
        description = self.describe(value)
        self.library_depth -= 1
        return description

    def _named(self, values: dict[str, Any], prefix: str = "") -> list[str]:
        described = {name: self.describe(value) for name, value in values.items()}
        for name, value in values.items():
            if not self.library_depth and not callable(value) and not isinstance(value, ModuleType):
                self.values.append(
                    f"# {prefix}{name}: {type(value).__name__}, digest {text_digest(described[name])[:8]}"
                )
        return [f"{name}={description}" for name, description in described.items()]


def _attributes(value: Any) -> dict[str, Any]:
    if hasattr(value, "__dict__"):
        return dict(value.__dict__)
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    names = [member.name for member in fields(value)] if is_dataclass(value) else slots
    return {name: getattr(value, name, None) for name in names if name != "__weakref__"}


def _operands(codes: list[CodeType], *opnames: str) -> set[str]:
    return {step.argval for code in codes for step in dis.get_instructions(code) if step.opname in opnames}


def _users_modules(names: list[str]) -> dict[str, ModuleType]:
    """Of the modules that a function imports in its body, the user's own."""
    modules = {}
    for name in names:
        with suppress(Exception):  # An import that fails is reported when the plug-in runs.
            found: Any = find_spec(name.partition(".")[0])
            origin = found.origin or next(iter(found.submodule_search_locations))
            if os.path.exists(origin) and not origin.startswith(LIBRARY_FOLDERS):
                modules[name] = import_module(name)
    return modules


def _module_attributes(values: dict[str, Any], names: list[str], depth: int = 4) -> dict[str, Any]:
    """Those of `names` that the user's modules among `values` have, and so on for their submodules."""
    found = {
        f"{prefix}.{name}": vars(module)[name]
        for prefix, module in values.items()
        if isinstance(module, ModuleType) and is_users(module.__name__)
        for name in names
        if name in vars(module)
    }
    return found | (_module_attributes(found, names, depth - 1) if found and depth else {})
