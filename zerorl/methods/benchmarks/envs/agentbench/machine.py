"""A throwaway Linux system under bubblewrap, in place of AgentBench's Docker container.

Its root is a small file system in memory, in which the host's programs are mounted read-only.
"""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from zerorl.extend import ZerorlError, brief
from zerorl.extend.system import REQUIREMENTS, sandboxed

SECONDS = 10
DISK_BYTES = 2**28
MAX_COMMAND_CHARS = 10_000
NOBODY = 65534
_PROGRAMS = ("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/etc/alternatives")
_FOLDERS = "root home tmp opt mnt srv run var/log var/tmp var/lib usr/local/bin usr/local/sbin usr/local/lib"
_ACCOUNTS = (
    "echo root:x:0:0:root:/root:/bin/bash >/etc/passwd; echo root:x:0: >/etc/group; touch /etc/profile ~/.bashrc"
)
_VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


class Machine:
    def __init__(self) -> None:
        options = ["--unshare-user", "--disable-userns", "--uid", "0", "--gid", "0", "--as-pid-1"]
        options += ["--size", str(DISK_BYTES), "--tmpfs", "/", "--proc", "/proc", "--chdir", "/"]
        for device in ("null", "zero", "random", "urandom"):  # bubblewrap's own /dev would be a disk with no limit.
            options += ["--dev-bind", f"/dev/{device}", f"/dev/{device}"]
        for number, stream in enumerate(("stdin", "stdout", "stderr")):
            options += ["--symlink", f"/proc/self/fd/{number}", f"/dev/{stream}"]
        options += ["--symlink", "/proc/self/fd", "/dev/fd"]
        options += [part for folder in _PROGRAMS for part in ("--ro-bind-try", folder, folder)]
        options += [
            part for name in ("bin", "sbin", "lib", "lib64") for part in ("--symlink", f"usr/{name}", f"/{name}")
        ]
        options += [part for folder in _FOLDERS.split() for part in ("--dir", f"/{folder}")]
        # The source comes in on a line of its own, so that a listing of the processes is not filled with it.
        program = ["/usr/bin/python3", "-Ic", "import json; exec(json.loads(input()))"]
        # The limit on processes does not bind root, who could also read more of the system's files.
        user: dict[str, Any] = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            with sandboxed(options, program, may_fork=True) as command:
                self.process: Any = subprocess.Popen(**command, **user, **pipes, env=_VARIABLES, cwd="/", text=True)
            self._send(Path(__file__).with_name("supervisor.py").read_text())
            self.run(["bash", "-c", _ACCOUNTS])
        except (OSError, ZerorlError) as error:
            raise ZerorlError(
                f"The sandbox does not start, and the agent's commands never run without one: {brief(error)}. "
                f"{REQUIREMENTS} It also needs /usr/bin/python3."
            ) from error

    def run(self, request: str | list[str]) -> tuple[int | None, str]:
        """Run a text in the lasting shell, or a list as a program of its own. The status is None after a timeout."""
        self._send([request, SECONDS])
        if not (line := self.process.stdout.readline()):
            raise ZerorlError(f"the sandbox has stopped: {self.process.stderr.read().strip() or 'it was killed'}")
        status, output = json.loads(line)
        return status, output

    def close(self) -> None:
        """When process 1 ends, the kernel kills every other process in the sandbox."""
        self.process.kill()
        self.process.communicate()

    def _send(self, value: object) -> None:
        with suppress(BrokenPipeError):  # Reading the answer says why.
            print(json.dumps(value), file=self.process.stdin, flush=True)
