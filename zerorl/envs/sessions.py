"""Instances of an environment, each in a process of its own, so that one that hangs or crashes fails alone."""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from zerorl.envs import Observation
from zerorl.errors import ZerorlError, brief

CLOSE_SECONDS = 5


class EnvError(ZerorlError):
    """An environment raised, died, hung or broke the protocol."""


class Local:
    """In this process, for an environment that can be trusted to answer."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.env = make()

    def send(self, *call: Any) -> None:
        self.call = call

    def receive(self) -> Any:
        return answer(self.env, *self.call)

    def close(self) -> None:
        pass


class Remote:
    """Sending does not wait, so that many can work at once. After a failure, the next call starts a new process."""

    def __init__(self, make: Callable[[], Any], timeout: float) -> None:
        self.timeout = timeout
        self.running = self.waiting = False
        try:
            self.make = cloudpickle.dumps(make)  # unlike pickle, it can carry a class from a notebook cell
        except Exception as error:  # pickling runs the user's code
            raise EnvError(f"it cannot be sent to another process: {brief(error)}") from error

    def send(self, *call: Any) -> None:
        if self.waiting:  # its caller was interrupted, and the answer to come is stale
            self._stop()
        if not self.running:
            self._start()
        self.method, self.waiting = call[0], True
        with suppress(OSError):  # `receive` tells of a process that is gone
            self.pipe.send((self.make, call))

    def receive(self) -> Any:
        try:
            if self.pipe.poll(self.timeout):
                failure, value = self.pipe.recv()
            else:
                failure = f"{self.method} gave no answer within {self.timeout:g} seconds (agent.timeout)"
        except (EOFError, OSError):
            failure = f"its process died in {self.method}"
        self.waiting = False
        if failure:
            self._stop()
            raise EnvError(failure)
        return value

    def close(self) -> None:
        if self.running and not self.waiting:
            self.send("close")
            self.pipe.poll(CLOSE_SECONDS)
        self._stop()

    def _start(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, os.getcwd()])},
                start_new_session=True,
            )
        self.kill, self.running = weakref.finalize(self, _kill, process, self.pipe), True

    def _stop(self) -> None:
        if self.running:
            self.kill()
        self.running = self.waiting = False


Session = Local | Remote


def answer(env: Any, method: str, *arguments: Any) -> Any:
    """Call the environment, and check what comes back."""
    if method == "describe":
        return str(getattr(env, "instructions", "")), hasattr(env, "expert")
    if method == "close":
        getattr(env, "close", lambda: None)()
        return None
    value = getattr(env, method)(*arguments)
    if method == "tasks" and (names := _texts(value)) is not None:
        return names
    if method == "expert" and len(pair := _texts(value) or ()) == 2:
        return pair
    if method in ("reset", "step") and isinstance(value, Observation) and isinstance(value.text, str):
        actions = None if value.actions is None else _texts(value.actions)
        if (actions is None) == (value.actions is None):
            return Observation(value.text, actions, bool(value.won), bool(value.lost), value.accepted)
    wanted = {"tasks": "a list of strings", "expert": "two strings"}.get(method, "an Observation of strings")
    raise ZerorlError(f"{method} must return {wanted}, not {value!r:.60}")


def _texts(values: Any) -> list[str] | None:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return None
    listed = list(values)
    return listed if all(isinstance(value, str) for value in listed) else None


def _kill(process: "subprocess.Popen[bytes]", pipe: Connection) -> None:
    with process, pipe, suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # the group holds whatever the environment started


def main() -> None:
    # The run holds standard input open. However it ends, this then kills the group, even if Python is stuck.
    subprocess.Popen(["sh", "-c", "read _; kill -s KILL 0"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    pipe, env = Connection(int(sys.argv[1])), None
    os.set_inheritable(pipe.fileno(), False)
    with suppress(EOFError, OSError):
        while True:
            make, (method, *arguments) = pipe.recv()
            try:
                env = cloudpickle.loads(make)() if env is None else env
                reply: tuple[Any, Any] = None, answer(env, method, *arguments)
            except ZerorlError as error:
                reply = str(error).rstrip("."), None
            except Exception as error:
                where = "starting it" if env is None else method
                reply = f"{where} raised {type(error).__name__}: {brief(error)}", None
            sys.stdout.flush()
            pipe.send(reply)


if __name__ == "__main__":
    main()
