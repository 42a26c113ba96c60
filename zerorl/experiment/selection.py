"""Load and filter problems outside a run."""

import os
from collections.abc import Iterable
from typing import Any

from zerorl.problems.filters import apply_filters, collect, without_overlap, without_templates
from zerorl.problems.funnel import Problems
from zerorl.problems.sources import read_source
from zerorl.spec.loading import KEYS, Overrides, load_spec
from zerorl.spec.run import DEFAULTS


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
    return select(source, overrides, [exclude] if one else exclude or ())


def select(source: Any, overrides: Overrides, exclude: Iterable[Any] = ()) -> Problems:
    spec = load_spec(DEFAULTS, overrides)
    problems = apply_filters(collect(_label(source), read_source(source, spec.data)), spec.data)
    whole = DEFAULTS.data.model_copy(update={"folder": spec.data.folder, "seed": spec.data.seed})
    others = [(_label(other), read_source(other, whole, "test")) for other in exclude]
    if others:
        problems = without_overlap(problems, others)
        problems = without_templates(problems, others) if spec.data.drop_templates else problems
    if not spec.data.pass_rate and not spec.data.max_prompt_tokens:
        return problems
    from zerorl.experiment.preparation import filtered_by_model

    return filtered_by_model(problems, spec)


def _label(source: Any) -> str:
    if callable(source):
        return getattr(source, "__name__", "a function")
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"a {type(source).__name__}"
