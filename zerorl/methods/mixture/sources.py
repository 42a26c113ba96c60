"""Join the sources of a mixture into one set of training problems, and give each a held-out set of its own."""

from dataclasses import replace
from typing import Any

from zerorl.extend import Problem, RunSpec, ZerorlError, registry
from zerorl.extend.problems import Problems, Stage, apart_from, set_name
from zerorl.extend.running import build, load_problem_sets, with_levels
from zerorl.methods.mixture import PART, SOURCE

MOST_PARTS = 50


def mixed(
    spec: RunSpec, train: Problems, sets: dict[str, Problems], needs_gold: bool
) -> tuple[Problems, dict[str, Problems]]:
    """The levels, subjects and columns in `spec` are those of `data.source` alone."""
    data: Any = spec.data
    sources, sets, generated = {set_name(data.source): (data.source, train)}, dict(sets), set()
    # A generated family has so few templates that holding them out would leave next to none of its problems.
    with_templates = data.model_copy(update={"drop_templates": False})
    for entry in data.mix:
        source, levels = with_levels(entry)
        if (name := set_name(source) + entry.removeprefix(source)) in sources or entry == data.source:
            raise ZerorlError(f"Two sources of the mixture would both be called '{name}'. Rename or leave out one.")
        if is_family := source in registry.names("family"):
            generated.add(f"heldout-{name}")
        changes: dict[str, Any] = {"source": source, "levels": levels, "subjects": None, "columns": {}}
        own = (with_templates if is_family else data).model_copy(update=changes)
        model, trains = build.pretrained(spec), bool(spec.last_step or spec.prompt.shots)
        problems, heldout = load_problem_sets(own, ["heldout"], model, needs_gold, trains)
        sources[name], sets[f"heldout-{name}"] = (entry, problems), heldout["heldout"]

    def tagged(problem: Problem, name: str, entry: str) -> Problem:
        level = f"level {problem.level:g}" if data.curriculum and problem.level is not None else ""
        part = ", ".join(filter(None, [name if data.mix or not level else "", level]))
        own_id = problem.id if entry == data.source else f"{name}/{problem.id}"
        return replace(problem, id=own_id, extra=problem.extra | {SOURCE: entry, PART: part})

    kept = tuple(tagged(problem, name, entry) for name, (entry, problems) in sources.items() for problem in problems)
    if data.curriculum and not 1 < (count := len({problem.extra[PART] for problem in kept})) <= MOST_PARTS:
        raise ZerorlError(
            f"data.curriculum chooses among 2 to {MOST_PARTS} levels and sources, and this run has {count:,}. "
            "Change data.levels or data.mix, or filter single problems with data.pass_rate."
        )
    each = {name: problems for name, (_, problems) in sources.items()}
    remarks = [f"{name}: {remark}" for name, problems in each.items() for remark in problems.remarks]
    remarks += [f"{name} gives {len(problems):,} problems" for name, problems in each.items() if data.mix]
    stages = _joined([stage for problems in each.values() for stage in problems.stages])
    notes = _joined([note for problems in each.values() for note in problems.notes])
    train = Problems(" + ".join(each), kept, stages, notes, tuple(remarks))
    if data.mix and spec.last_step:  # One source may repeat what another holds out.
        train = apart_from(train, [(name, sets[name]) for name in sets if name not in generated], data)
        train = apart_from(train, [(name, sets[name]) for name in sets if name in generated], with_templates)
        train = replace(train, stages=_joined(list(train.stages)))
    return train, sets


def _joined(stages: list[Stage]) -> tuple[Stage, ...]:
    """One stage for each name, with the rows of all that have it."""
    joined: dict[str, Stage] = {}
    for stage in stages:
        earlier = joined.get(stage.name, Stage(stage.name, ()))
        joined[stage.name] = Stage(stage.name, earlier.rows + stage.rows, earlier.unlisted + stage.unlisted)
    return tuple(joined.values())
