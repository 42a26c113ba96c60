"""Load and filter problems outside a run."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

from zerorl.problems.filters import apply_filters, collect, without_overlap
from zerorl.problems.funnel import Problems
from zerorl.problems.sources import read_source
from zerorl.spec.loading import KEYS, load_spec
from zerorl.spec.run import RunSpec


def load_problems(source: Any, levels: Any = None, *, exclude: Any = (), **settings: Any) -> Problems:
    """The usable, distinct problems of a catalogue name, hub id, file, `datasets.Dataset` or DataFrame.

    `levels` is like `3`, `"Level 3"` or `"3-5"`. `exclude` names sources whose problems must not recur. `settings` are
    the spec's `data` keys, such as `subjects="Algebra"`. `max_prompt_tokens` and `pass_rate` are measured with `model`.
    Print the result to see what each filter dropped.
    """
    overrides = {key if key in KEYS and key != "seed" else f"data.{key}": value for key, value in settings.items()}
    if levels is not None:
        overrides["data.levels"] = list(levels) if isinstance(levels, range | set) else levels
    one = isinstance(exclude, str | os.PathLike | Problems) or hasattr(exclude, "shape")
    return select(source, load_spec(RunSpec(), overrides), [exclude] if one else exclude or ())


def select(source: Any, spec: RunSpec, exclude: Iterable[Any] = ()) -> Problems:
    problems = apply_filters(collect(_label(source), read_source(source, spec.data)), spec.data)
    whole = RunSpec().data.model_copy(update={"folder": spec.data.folder, "seed": spec.data.seed})
    others = [(_label(other), read_source(other, whole, "test")) for other in exclude]
    if others:
        problems = without_overlap(problems, others)
    if not spec.data.pass_rate and not spec.data.max_prompt_tokens:
        return problems
    return _by_model(problems, spec)


def _by_model(problems: Problems, spec: RunSpec) -> Problems:
    from zerorl.experiment.preparation import by_pass_rate, by_prompt_length
    from zerorl.generate.task import Task
    from zerorl.policy.model import load_policy
    from zerorl.policy.pretrained import end_ids, load_tokenizer
    from zerorl.policy.prompt import build_prompt

    tokenizer = load_tokenizer(spec.pretrained())
    prompt = build_prompt(spec.prompt, tokenizer, end_ids(spec.pretrained()))
    task = by_prompt_length(Task(problems, {}, prompt, tokenizer), spec)
    return by_pass_rate(task, spec, cache(lambda: load_policy(spec))).train


def _label(source: Any) -> str:
    if callable(source):
        return getattr(source, "__name__", "a function")
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"a {type(source).__name__}"
