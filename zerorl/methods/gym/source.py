"""Make a generator's problems, and have its scorer judge a response. Both happen in a process that can be killed."""

import json
import re
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from zerorl.extend import DataSpec, Form, Problem, TruncatedText, Verdict, ZerorlError, brief, derive, nearest
from zerorl.extend.problems import MAX_ANSWER, boxes, extract, own_text, tags
from zerorl.extend.system import ENVIRONMENT, STALLED_SECONDS, Worker, WorkerDiedError, bar
from zerorl.methods.gym import worker
from zerorl.methods.gym.worker import Key

SCORING_SECONDS = 5
GENERATING_SECONDS = 60
"""Both are processor time, for one answer and for one problem."""
_WORKER, _LOCK = Worker(worker.set_up, ENVIRONMENT), threading.Lock()


def generate(name: str, data: DataSpec, split: str) -> list[Problem]:
    """Problems spread evenly over `data.levels` or, without those, at the generator's default settings."""
    if not find_spec("reasoning_gym"):
        raise ZerorlError(f"gym:{name} needs reasoning-gym: pip install 'zerorl[gym]'.")
    if name not in (known := _call(STALLED_SECONDS, worker.levels_by_name)):
        raise ZerorlError(f"reasoning-gym has no generator '{name}'. {nearest(name, known)}")
    if not (levels := [level for level in data.levels if 1 <= level <= known[name]] if data.levels else [0]):
        has = f"levels 1-{known[name]}" if known[name] else "no levels"
        raise ZerorlError(f"The level filter leaves no problems: gym:{name} has {has}.")
    problems = []
    with bar(f"gym:{name}", count := data.heldout if split == "test" else data.size) as progress:
        for place in range(count):
            number, level = place // len(levels), levels[place % len(levels)]
            problems.append(_problem(Key(name, level, derive("gym", split, level, data.seed) % 2**31, number), split))
            progress.update()
    return problems


def grade(response: str, problem: Problem) -> Verdict:
    """Scorers give partial credit, of up to 0.95. Only full credit is right."""
    form, readings = _readings(response)
    if not readings:
        return Verdict("no_answer", None, "no finished answer was given")
    _, name, *numbers = str(problem.grader).split(":")
    key, extracted = Key(name, *map(int, numbers)), readings[0][:MAX_ANSWER]
    try:
        if _call(GENERATING_SECONDS, worker.question_and_answer, key)[0] != problem.question:
            return Verdict("error", extracted, "this version of reasoning-gym makes another problem", form)
        scores = {reading: _call(SCORING_SECONDS, worker.score, key, reading) for reading in readings}
    except TimeoutError:
        return Verdict("timeout", extracted, f"the scorer took over {SCORING_SECONDS} seconds of processor time", form)
    except WorkerDiedError:
        return Verdict("error", extracted, "the scorer's process ended", form)
    best = next((reading for reading in readings if scores[reading] >= 1), readings[0])
    reason = f"the scorer of {name} gave {scores[best]:.2g}"
    return Verdict("correct" if scores[best] >= 1 else "wrong", best[:MAX_ANSWER], reason, form)


def _problem(key: Key, split: str) -> Problem:
    try:
        question, answer = _call(GENERATING_SECONDS, worker.question_and_answer, key)
    except Exception as error:  # A generator may refuse its own curriculum's settings, with any type of error.
        cause = f"it took over {GENERATING_SECONDS} seconds" if isinstance(error, TimeoutError) else brief(error)
        raise ZerorlError(f"gym:{key.name} could not make a problem: {cause}. Try other data.levels.") from None
    if answer is None:
        raise ZerorlError(f"gym:{key.name} gives no right answer to check the reward against. Choose another.")
    gold, grader = answer.strip() if isinstance(answer, str) else json.dumps(answer), ":".join(map(str, ("gym", *key)))
    name = f"{key.name}/{split}/{key.level}/{key.number}"
    return Problem(name, question, gold, level=key.level or None, subject=key.name, grader=grader)


def _readings(response: str) -> tuple[Form | None, list[str]]:
    """The last answer in tags, as reasoning-gym takes it, or else the last box.

    An answer that has neither may be a grid, a sentence or a number. So it is read as the grader of mathematics reads
    it, and as all that follows "the answer is", with and without its full stop.
    """
    text = own_text(response)
    if "<think>" in text and "</think>" not in text:
        return None, []
    if marked := list(tags(text)) or boxes(text):
        return marked[-1].form, [marked[-1].text] if marked[-1].text else []
    if isinstance(response, TruncatedText):
        return "statement", list(extract(response).parts[:1])
    *before, rest = (part.strip() for part in re.split(r"(?i)answer is:?", text))
    readings = [", ".join(extract(text).parts), rest.removesuffix("."), rest]
    return "statement" if before else "bare", list(dict.fromkeys(filter(None, readings)))


def _call(cpu_seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    with _LOCK:
        return _WORKER.call(STALLED_SECONDS, function, *arguments, cpu_seconds=cpu_seconds)
