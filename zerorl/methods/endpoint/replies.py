"""Ask for many replies at once, within a budget, and keep each as soon as it arrives so that none is paid for twice."""

import json
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from zerorl.extend import ZerorlError, derive
from zerorl.extend.running import Progress
from zerorl.extend.system import read_lines, say
from zerorl.methods.endpoint.spec import EndpointSpec

MOST_REFUSED = 0.1
"""The share of a batch that may be refused, as a prompt that is too long or that a filter stops is."""


class RefusedError(ZerorlError):
    """The server will not take this request, however often it is sent."""


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    prompt_tokens: int
    """Our own count, for use until the server has given its own."""
    limit: int
    context: object
    """Whatever else decides the reply: the server, the sample's seed and the stop strings."""

    @cached_property
    def key(self) -> str:
        return f"{derive(self.body, self.context):016x}"

    @property
    def form(self) -> int:
        """Requests of one form differ only in their prompts."""
        return derive({key: value for key, value in self.body.items() if key not in ("messages", "prompt", "seed")})


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool
    prompt_tokens: int
    tokens: int


class ReplyLog:
    """A file with a line for each reply. It is both the cache and the record of what was spent."""

    def __init__(self, file: Path) -> None:
        self.file, self.lock = file, threading.Lock()
        self.replies: dict[str, Reply] = {}
        if file.exists():
            with file.open("rb+") as written:  # A run that was killed may have left half a line.
                written.truncate(written.read().rfind(b"\n") + 1)
            self.replies = {row.pop("key"): Reply(**row) for row in read_lines(file, "key")}
        self.accepted_forms: set[int] = set()
        self.spent = sum(reply.prompt_tokens + reply.tokens for reply in self.replies.values())

    def add(self, request: Request, reply: Reply) -> None:
        with self.lock:
            try:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                with self.file.open("a", encoding="utf-8", newline="\n") as lines:
                    lines.write(json.dumps({"key": request.key} | asdict(reply)) + "\n")
            except OSError as error:
                raise ZerorlError(f"Cannot write {self.file}: {error.strerror}. Make room, then try again.") from error
            self.replies[request.key] = reply
            self.spent += reply.prompt_tokens + reply.tokens


def collect(
    requests: Sequence[Request], ask: Callable[[Request], Reply], log: ReplyLog, spec: EndpointSpec, progress: Progress
) -> list[Reply]:
    """A request is sent only if the budget has room for the longest reply to it and to all those under way.

    A few that the server refuses get an empty reply, if it has taken others of their form.
    """
    waiting = deque({request.key: request for request in requests if request.key not in log.replies}.values())
    running: dict[Future[None], int] = {}  # Each has the most tokens that it can cost.
    refused: list[tuple[Request, RefusedError]] = []

    def send(request: Request) -> None:
        try:
            log.add(request, ask(request))
        except RefusedError as error:
            refused.append((request, error))

    most_refused, report = max(1, MOST_REFUSED * len(requests)), progress or (lambda count: None)
    report(len(requests) - len(waiting))
    threads = ThreadPoolExecutor(spec.concurrency)
    try:
        while running or (waiting and len(refused) <= most_refused):
            while waiting and len(running) < spec.concurrency and len(refused) <= most_refused:
                cost = waiting[0].prompt_tokens + waiting[0].limit
                if log.spent + sum(running.values()) + cost > spec.budget:
                    break
                running[threads.submit(send, waiting.popleft())] = cost
            if not running and len(refused) <= most_refused:
                raise ZerorlError(
                    f"The run has spent {log.spent:,} tokens, and another request could pass endpoint.budget="
                    f"{spec.budget}. {len(waiting):,} of this batch are left.\nRaise it, and the run resumes."
                )
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                if future.exception():
                    wait(running)  # The others are paid for, so they are kept.
                future.result()
                report(1)
    finally:
        threads.shutdown(wait=False)
    log.accepted_forms |= {request.form for request in requests if request.key in log.replies}
    if len(refused) > most_refused or any(request.form not in log.accepted_forms for request, _ in refused):
        raise ZerorlError(f"{refused[0][1]}\nTo leave out a field that it refuses, set endpoint.extra={{FIELD: null}}.")
    if refused:
        say(f"Warning: {len(refused):,} of {len(requests):,} requests count as unanswered. {refused[0][1]}")
    return [log.replies.get(request.key, Reply("", False, 0, 0)) for request in requests]
