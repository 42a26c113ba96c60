"""Run untrusted code under bubblewrap: in namespaces of its own, with no network and none of the user's files."""

import errno
import platform
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

WALL_FACTOR = 4
"""Code that waits, or shares a busy processor, is stopped after this many times its limit on the wall."""
REQUIREMENTS = "It needs Linux, the package bubblewrap and user namespaces."

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox")
# For each processor, its AUDIT_ARCH and the numbers of two sets of system calls. The first would get round a process's
# own limits or reach the user's keys: memfd_create, memfd_secret, shmget, msgget, semget, add_key, request_key and
# keyctl. The second starts processes: clone, clone3 and, where they exist, fork and vfork.
_REFUSED_CALLS = {
    "x86_64": (0xC000003E, (319, 447, 29, 68, 64, 248, 249, 250), (56, 435, 57, 58)),
    "aarch64": (0xC00000B7, (279, 447, 194, 186, 190, 217, 218, 219), (220, 435)),
}
_RUNNER = """
import random, resource, sys
seconds, memory, output = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for name, most in (("AS", memory), ("FSIZE", output), ("NOFILE", 64), ("CORE", 0)):
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (most, most))
random.seed(0)
try:
    exec(compile(sys.stdin.read(), "<code>", "exec"), {"__name__": "__main__"})
except Exception as error:
    sys.exit(f"\\0{type(error).__name__}: {error}")
"""
_WHEEL_NAMES = {"PIL": "pillow", "sklearn": "scikit_learn"}  # A wheel's own libraries are in a folder of its name.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@contextmanager
def sandboxed(options: Sequence[str], program: Sequence[str], may_fork: bool = False) -> Iterator[dict[str, Any]]:
    """The arguments with which `subprocess` starts `program`. It sees only what bubblewrap's `options` mount."""
    if not (bwrap := shutil.which("bwrap")):
        raise OSError("the program bwrap is not on the PATH")
    with tempfile.TemporaryFile() as rules:
        rules.write(_seccomp_filter(may_fork))
        rules.seek(0)
        yield {
            "args": [bwrap, *_ISOLATION, *options, "--seccomp", str(rules.fileno()), *program],
            "pass_fds": [rules.fileno()],
            "start_new_session": True,  # Ctrl-C at the terminal must not look like a fault of the code.
        }


def run_python(
    code: str,
    seconds: int,
    memory_mb: int,
    output_chars: int,
    packages: Sequence[str],
    files: Mapping[Path, str],
    scratch_mb: int = 0,
) -> tuple[str, str]:
    """What `code` prints, and its error if it has one. It is a single process of CPython.

    It sees the system's libraries, those of `packages` that are installed, and each of `files` at the path given.
    It can write nowhere, unless `scratch_mb` gives it a working folder in memory.
    """
    python, prefix = Path(sys.executable).resolve(), Path(sys.base_prefix).resolve()
    shown = {path: path for path in (python, prefix / "lib", prefix / "lib64", "/usr/lib", "/usr/lib64")}
    shown |= {path: path for path in ("/lib", "/lib64", "/etc/alternatives")} | dict(files)
    for package in filter(None, map(find_spec, packages)):
        source = Path(str(package.origin)).parent if package.submodule_search_locations else Path(str(package.origin))
        libraries = source.with_name(f"{_WHEEL_NAMES.get(source.name, source.name)}.libs")
        shown |= {path: f"/packages/{path.name}" for path in (source, libraries)}
    variables = {"PYTHONPATH": "/packages", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", **_ONE_THREAD}
    variables |= {"PYTHONHOME": str(prefix), "LD_LIBRARY_PATH": str(prefix / "lib")}
    options = [str(part) for source, place in shown.items() for part in ("--ro-bind-try", source, place)]
    options += ["--size", str(scratch_mb * 2**20), "--tmpfs", "/tmp"] if scratch_mb else []
    limits = (seconds, memory_mb * 2**20, 4 * output_chars + 1024)
    program = [str(python), "-SBu", "-c", _RUNNER, *map(str, limits)]
    with (
        tempfile.TemporaryFile() as output,
        sandboxed([*options, "--remount-ro", "/", "--chdir", "/tmp" if scratch_mb else "/"], program) as command,
    ):
        try:
            status = subprocess.run(
                **command,
                input=code.encode(errors="replace"),
                stdout=output,
                stderr=output,
                env=variables,
                timeout=WALL_FACTOR * seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            status = 128 + signal.SIGKILL
        output.seek(0)
        text = output.read().decode(errors="replace")
    printed, _, error = text.partition("\0") if status else (text, "", "")  # The runner marks its message so.
    if status == 128 + signal.SIGKILL:
        error = "TimeoutError"
    return printed, error.strip() or (f"Error: the exit status is {status}." if status else "")


def _seccomp_filter(may_fork: bool) -> bytes:
    """A classic BPF program, as `bwrap --seccomp` reads it, that fails `_REFUSED_CALLS` with EPERM.

    RLIMIT_NPROC would not do to keep code to one process, since it does not bind root.
    """
    if platform.machine() not in _REFUSED_CALLS:
        raise OSError(f"zerorl has no system call filter for {platform.machine()}")
    architecture, always, forking = _REFUSED_CALLS[platform.machine()]
    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    refuse, allow = (give, 0, 0, 0x50000 | errno.EPERM), (give, 0, 0, 0x7FFF0000)
    steps = [(load, 0, 0, 4), (if_equal, 1, 0, architecture), refuse]
    steps += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), refuse]  # The x32 interface numbers its calls anew.
    numbers = always if may_fork else always + forking
    steps += [step for number in numbers for step in ((if_equal, 0, 1, number), refuse)]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])
