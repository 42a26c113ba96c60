"""The training problems and the evaluation sets that a spec names, with no problem in both."""

import re
from collections.abc import Sequence
from contextlib import suppress

from zerorl.errors import ZerorlError
from zerorl.model.pretrained import Pretrained
from zerorl.problems.columns import NoGoldError
from zerorl.problems.filters import apart_from, apply_filters, by_level, collect, distinct, draw, usable
from zerorl.problems.funnel import Problems
from zerorl.problems.sources import Split, read_source, set_name
from zerorl.problems.templates import one_of_each_template
from zerorl.spec.sources import FAMILIES, known_name
from zerorl.spec.task import DataSpec, parse_levels
from zerorl.store.lineage import question_key, trained_on


def load_problem_sets(
    data: DataSpec, entries: Sequence[str], model: Pretrained, needs_gold: bool, trains: bool
) -> tuple[Problems, dict[str, Problems]]:
    """`entries` name the evaluation sets. Unless the run `trains` on its problems, all of them may be in those sets."""
    if data.images is None:
        data = data.model_copy(update={"images": "image" in data.columns or bool(model.vision())})
    train = apply_filters(collect(data.source, _read(data.source, data, "train", needs_gold)), data, needs_gold)
    sets: dict[str, Problems] = {}
    for entry in entries:
        source, levels = with_levels(entry)
        if (name := set_name(source) + entry.removeprefix(source)) in sets:
            raise ZerorlError(f"Two evaluation sets would both be called '{name}'. Rename a file, or leave one out.")
        if source != "heldout":
            # A benchmark stays whole: the training filters do not apply to it.
            found = _read_set(source, data.model_copy(update={"levels": levels}), needs_gold)
            sets[name] = distinct(usable(by_level(collect(source, found), levels), needs_gold))
        elif known_name(data.source) in FAMILIES:
            generated = collect(name, read_source(known_name(data.source), data, "test"))
            sets[name] = _unseen(generated, model.name)
        else:
            train, sets[name] = set_aside(train, _unseen(train, model.name), data.heldout, data, "heldout")
    try:
        return apart_from(train, sets.items(), data), sets
    except ZerorlError:
        if trains:
            raise
        return train, sets


def _read(source: str, data: DataSpec, split: Split, needs_gold: bool) -> Problems:
    """A column of answers is always looked for first, since it tells a header from a title above it."""
    try:
        return read_source(source, data, split)
    except ZerorlError as error:
        if not needs_gold:
            return read_source(source, data, split, needs_gold=False)
        if isinstance(error, NoGoldError):
            raise ZerorlError(f"{error} To train on your own reward alone, set reward.correct=0.") from None
        raise


def _read_set(source: str, data: DataSpec, needs_gold: bool) -> Problems:
    """With the training file's column names if it has them, and otherwise with the usual ones."""
    if data.columns:
        with suppress(ZerorlError):
            return _read(source, data, "test", needs_gold)
    return _read(source, data.model_copy(update={"columns": {}}), "test", needs_gold)


def with_levels(entry: str) -> tuple[str, tuple[int, ...] | None]:
    if not (match := re.fullmatch(r"(.+)@(\d{1,3}(?:-\d{1,3})?)", entry)):
        return entry, None
    with suppress(ValueError):
        if match[1] != "heldout":
            return match[1], parse_levels(match[2])
    raise ZerorlError(f"'{entry}' is not a set. Name a source and its levels, as in math500@3-5.")


def _unseen(problems: Problems, model: str) -> Problems:
    """Without those that the model or its ancestors trained on, which can no longer be held out."""
    if not (seen := trained_on(model)) or seen.isdisjoint(question_key(problem.question) for problem in problems):
        return problems
    return problems.sift(
        "trained on",
        lambda p: f"{model} was trained on it" if question_key(p.question) in seen else None,
        "Name other problems in eval.sets, or keep the data.seed and data.heldout of its run.",
    )


def set_aside(train: Problems, eligible: Problems, count: int, data: DataSpec, name: str) -> tuple[Problems, Problems]:
    """The training problems that are left, and a set of `count` of the `eligible` ones, or of a fifth of all."""
    shuffled = draw(eligible, len(eligible), data.seed)
    chosen = (one_of_each_template(shuffled) if data.drop_templates else shuffled)[
        : min(count, max(1, len(train) // 5))
    ]
    questions = {problem.question for problem in chosen}
    advice = "Add problems, or name another set in eval.sets."
    rest = train.sift("held out", lambda p: "held out" if p.question in questions else None, advice)
    return rest, distinct(Problems(name, tuple(chosen)))
