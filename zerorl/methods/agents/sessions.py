"""Instances of a game, each in a process of its own, so that one that hangs or crashes fails alone."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cloudpickle

from zerorl.envs import Observation
from zerorl.extend import ZerorlError, brief
from zerorl.extend.system import REFERENCE, Worker, WorkerDiedError, add_sums, collecting_metrics, redact
from zerorl.methods.agents.observations import checked, texts


class EnvError(ZerorlError):
    """A game raised an error, died, hung or broke the protocol."""


class Traits(NamedTuple):
    """What a game offers beyond `tasks`, `reset` and `step`."""

    instructions: str
    case_sensitive: bool
    has_expert: bool
    scores_unfinished: bool


class LocalSession:
    """A game in this process, for one that sets `in_process` because it can be trusted to answer."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    @cached_property
    def game(self) -> Any:
        return self.make()

    def call(self, method: str, *arguments: Any) -> Any:
        return _call(self.game, method, *arguments)

    def close(self) -> None:
        pass


class RemoteSession:
    """A game in a worker process. After a failure, the next call starts a new one.

    The worker has a temporary folder of its own, so that a browser or a database that is killed leaves no files.
    """

    def __init__(self, make: Callable[[], Any], timeout: float) -> None:
        self.timeout, self.worker, self.busy = timeout, Worker(), False
        self.scratch: TemporaryDirectory[str] | None = None
        try:
            self.make = cloudpickle.dumps(make)
        except Exception as error:  # Pickling runs the user's code.
            raise EnvError(f"it cannot be sent to another process: {brief(error)}") from error

    def call(self, method: str, *arguments: Any) -> Any:
        if not self.worker.pool:
            self.scratch = TemporaryDirectory(prefix="zerorl-", ignore_cleanup_errors=True)
            self.worker.env["TMPDIR"] = self.scratch.name
        self.busy = True
        try:
            failure, value, sums = self.worker.call(self.timeout, _serve, self.make, method, arguments)
        except TimeoutError:
            failure = f"{method} gave no answer within {self.timeout:g} seconds (agent.timeout)"
        except WorkerDiedError:
            failure = f"its process died in {method}"
        finally:
            self.busy = False
        if failure:
            self._kill()
            raise EnvError(redact(failure))
        add_sums(sums)
        return value

    def close(self) -> None:
        if self.worker.pool and not self.busy:
            with suppress(TimeoutError, WorkerDiedError):
                self.worker.call(self.timeout, _serve, self.make, "close", ())
        self._kill()

    def _kill(self) -> None:
        self.worker.kill()
        if self.scratch:
            self.scratch.cleanup()


Session = LocalSession | RemoteSession


@cache
def _workers_game(make: bytes) -> Any:
    sys.path.append(os.getcwd())
    return cloudpickle.loads(make)()


def _serve(make: bytes, method: str, arguments: tuple[Any, ...]) -> tuple[str | None, Any, Any]:
    """In the worker: why the call failed, or else its result and the metrics that it logged."""
    where = "starting it"
    try:
        game, where = _workers_game(make), method
        with collecting_metrics() as logged:
            return None, _call(game, method, *arguments), logged.sums
    except ZerorlError as error:
        return str(error).rstrip("."), None, None
    except (Exception, SystemExit) as error:
        return f"{where} raised {type(error).__name__}: {brief(error)}", None, None
    finally:
        sys.stdout.flush()


def _call(game: Any, method: str, *arguments: Any) -> Any:
    """Call the game, and check what comes back."""
    if method == "describe":
        instructions, is_case_sensitive = getattr(game, "instructions", ""), getattr(game, "case_sensitive", False)
        return Traits(
            str(instructions), bool(is_case_sensitive), hasattr(game, "expert"), hasattr(game, "out_of_turns")
        )
    if method == "close":
        getattr(game, "close", lambda: None)()
        return None
    value = getattr(game, method)(*arguments)
    if method in ("reset", "step", "out_of_turns"):
        if isinstance(value, Observation) and isinstance(value.text, str):  # A shell prints whatever it is told to.
            value = replace(value, text=REFERENCE.sub(r"<image: \1>", value.text))
        return checked(value, method)
    if (strings := texts(value)) is None or (method == "expert" and len(strings) != 2):
        wanted = "two strings" if method == "expert" else "a list of strings"
        raise ZerorlError(f"{method} must return {wanted}, not {value!r:.60}")
    return strings
