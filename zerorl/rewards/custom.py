"""Call a user's reward in the way that its parameters ask for, and check what it returns.

    reward(response, problem)    one number
    reward(episode)              one number
    reward(group)                a number for each episode of one problem
    reward(completions, ...)     a number for each episode of the batch, as TRL calls it

Any of them may be async, and its calls for a batch then run concurrently.
"""

import asyncio
import inspect
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from numbers import Real
from types import SimpleNamespace
from typing import Any

from zerorl.errors import PluginError
from zerorl.plugins import registry
from zerorl.plugins.loading import blaming
from zerorl.plugins.metrics import log_metric
from zerorl.problems.columns import find_columns
from zerorl.records import ChatQuestion, Episode, groups, json_value


class CustomReward:
    def __init__(self, name: str) -> None:
        self.name, self.function = name, registry.find_callable("reward", name)
        parameters = []
        with suppress(ValueError):  # Some functions that are written in C have no signature.
            parameters = list(inspect.signature(self.function).parameters.values())
        self.required = [p.name for p in parameters if p.default is p.empty and not p.kind.name.startswith("VAR")]
        self.accepted = None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
        self.is_trl = bool({"completions", "completion_ids", "prompts"} & {p.name for p in parameters})
        self.is_trl |= [p.kind for p in parameters] == [inspect.Parameter.VAR_KEYWORD]

    def __call__(
        self, episodes: Sequence[Episode], render: Callable[[str], str], step: int, steps: int
    ) -> list[float | None]:
        """A value for each episode. `render` gives the prompt of a question."""
        if self.is_trl:
            return self._numbers(self._call_as_trl(episodes, render, step, steps), len(episodes))
        if self.required in (["group"], ["episodes"]):
            grouped = groups(episodes)
            results = self._call_each("group", [((list(group),), group[0]) for group in grouped])
            values = {
                id(episode): value
                for group, result in zip(grouped, results, strict=True)
                for episode, value in zip(group, self._numbers(result, len(group)), strict=True)
            }
            return [values[id(episode)] for episode in episodes]
        if self.required == ["episode"]:
            results = self._call_each("episode", [((episode,), episode) for episode in episodes])
        else:
            results = self._call_each("response, problem", [((e.response, e.problem), e) for e in episodes])
        return list(map(self._number, results))

    def _call_each(self, signature: str, calls: list[tuple[tuple[Any, ...], Episode]]) -> list[Any]:
        def blame(episode: Episode) -> Any:
            context = f"The problem was {episode.problem.id} and the response began {episode.response[:60]!r}."
            return blaming(f"The reward {self.name}({signature})", context)

        started = []
        try:
            for arguments, episode in calls:
                with blame(episode):
                    started.append(_start(partial(self.function, *arguments)))
            results = []
            for call, (_, episode) in zip(started, calls, strict=True):
                with blame(episode):
                    results.append(call.result())
            return results
        finally:
            for call in started:
                call.cancel()

    def _call_as_trl(self, episodes: Sequence[Episode], render: Callable[[str], str], step: int, steps: int) -> Any:
        """TRL passes texts or, for a conversational data set, messages. If the one fails, the other is tried."""
        rows = [
            problem.as_row() | {"solution": problem.solution or problem.answer} | problem.source_columns
            for problem in (episode.problem for episode in episodes)
        ]
        columns: dict[str, Any] = {name: [row.get(name) for row in rows] for name in {n for row in rows for n in row}}
        for role, names in find_columns(
            self.required, {}
        ).items():  # Such as ground_truth, for a source that says answer.
            columns |= {name: columns[role] for name in names if name not in columns}
        columns |= {
            "completion_ids": [[token for turn in episode.turns for token in turn.ids] for episode in episodes],
            "trainer_state": SimpleNamespace(global_step=max(0, step - 1), max_steps=steps),
            "log_metric": log_metric,
            "log_extra": partial(_log_extra, episodes),
        }
        texts = {
            "prompts": [render(episode.problem.question) for episode in episodes],
            "completions": [episode.response for episode in episodes],
        }
        messages = {
            "prompts": [_messages(episode.problem.question) for episode in episodes],
            "completions": [[{"role": "assistant", "content": episode.response}] for episode in episodes],
        }

        def call(conversation: dict[str, Any]) -> Any:
            given = {k: v for k, v in (columns | conversation).items() if self.accepted is None or k in self.accepted}
            return _start(partial(self.function, **given)).result()

        with blaming(f"The reward {self.name}(completions, ...)"):
            if any(isinstance(episode.problem.question, ChatQuestion) for episode in episodes):
                with suppress(TypeError, AttributeError):
                    return call(messages)
            try:
                return call(texts)
            except (TypeError, IndexError, AttributeError) as on_texts:
                try:
                    return call(messages)
                except (TypeError, AttributeError):
                    if "string indices" in str(on_texts):
                        raise
                    raise on_texts from None

    def _numbers(self, values: Any, count: int) -> list[float | None]:
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple) or len(values) != count:
            raise PluginError(f"The reward {self.name} returned {values!r:.60}. It must return {count} numbers.")
        return list(map(self._number, values))

    def _number(self, value: Any) -> float | None:
        if hasattr(value, "reshape") and len(flat := value.reshape(-1).tolist()) == 1:
            value = flat[0]
        if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
            raise PluginError(
                f"The reward {self.name} returned {value!r:.60}. It must return a finite number, or None."
            )
        return None if value is None else float(value)


def _messages(question: str) -> list[dict[str, str]]:
    return question.messages if isinstance(question, ChatQuestion) else [{"role": "user", "content": question}]


def _log_extra(episodes: Sequence[Episode], column: str, values: Any) -> None:
    if len(values := json_value(values)) != len(episodes):
        raise ValueError(f"log_extra needs a value for each of the {len(episodes)} completions, not {len(values)}")
    for episode, value in zip(episodes, values, strict=True):
        episode.extra[str(column)] = value


def _start(call: Callable[[], Any]) -> Any:
    """A future for the result of `call`, which goes on in the background if it is async."""

    async def awaited() -> Any:
        return await result

    if inspect.isawaitable(result := call()):
        return asyncio.run_coroutine_threadsafe(awaited(), _event_loop())
    return SimpleNamespace(result=lambda: result, cancel=lambda: None)


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop in a thread of its own, since a notebook's loop is already running and a client is bound to its loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
