"""The first process of the OS tasks' sandbox. The system's Python runs it there, so it imports nothing of ours.

It reads one request a line, and answers each with a line of an exit status and an output. As process 1 of its
namespace, it cannot be killed from inside.
"""

import ctypes
import json
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

KEPT_BYTES = 2**16
LIMITS = {resource.RLIMIT_NPROC: 64, resource.RLIMIT_AS: 2**29, resource.RLIMIT_CPU: 60, resource.RLIMIT_CORE: 0}
PR_SET_DUMPABLE = 4
# Commands arrive on descriptor 8, and a line on descriptor 9 says that one has ended.
LOOP = """exec 8<&0 9>&2 0</dev/null 2>&1; shopt -s expand_aliases
while IFS= builtin read -r -d '' -u 8 _line; do builtin eval "$_line" 8<&- 9>&-; builtin echo >&9; done"""


class Shell:
    """A bash that keeps its folder, variables and jobs from one command to the next."""

    def __init__(self) -> None:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.bash = subprocess.Popen(["bash", "-c", LOOP], start_new_session=True, **pipes)
        streams = filter(None, (self.bash.stdin, self.bash.stdout, self.bash.stderr))
        self.commands, self.output, self.ended = (stream.fileno() for stream in streams)

    def run(self, command: str, seconds: float) -> "tuple[int | None, bytes]":
        """The status is None after a timeout. If the shell has ended, the next command needs a new one."""
        with suppress(BrokenPipeError):
            os.write(self.commands, command.replace("\0", "").encode(errors="replace") + b"\0")
        printed, deadline = b"", time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            ready = select.select([self.output, self.ended], [], [], min(left, 0.1))[0]
            if self.output in ready and (chunk := os.read(self.output, KEPT_BYTES)):
                printed = (printed + chunk)[:KEPT_BYTES]
            elif (self.ended in ready and os.read(self.ended, 1)) or self.bash.poll() is not None:
                return 0, printed
        stop(self.bash)
        return None, printed


def run_apart(arguments: "list[str]", seconds: float) -> "tuple[int | None, bytes]":
    """The output goes to a file, since a job that is left running would hold a pipe open."""
    with tempfile.TemporaryFile(dir="/dev") as output:
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(arguments, stdout=output, start_new_session=True, **options)
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
            stop(process)
        output.seek(0)
        return status, output.read(KEPT_BYTES)


def stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    with suppress(ChildProcessError):  # Orphans come to process 1, and count towards the limit until it collects them.
        time.sleep(0.1)
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # The agent must not reach this process's pipes in /proc.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for limit, most in LIMITS.items():
        resource.setrlimit(limit, (most, most))
    shell = None
    for line in sys.stdin:
        request, seconds = json.loads(line)
        try:
            if isinstance(request, list):
                status, output = run_apart(request, seconds)
            else:
                shell = shell if shell and shell.bash.poll() is None else Shell()
                status, output = shell.run(request, seconds)
        except (OSError, ValueError) as error:
            status, output = 1, str(error).encode()
        print(json.dumps([status, output.decode(errors="replace")]), flush=True)


if __name__ == "__main__":
    main()
