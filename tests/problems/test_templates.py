from pathlib import Path

import pytest

import zerorl
from zerorl.experiment.preparation import checked_task
from zerorl.problems.templates import template

from support.harness import write_lines

STORIES = [
    "{} packs {} figs in each of 4 crates. How many figs does she pack?",
    "A ferry that {} steers takes {} cars and lands 2. How many stay aboard?",
    "{} reads {} pages before noon and 6 later on. What is the day's total?",
    "There are {1} moths near {0}'s lamp until 3 fly off. Count those that remain.",
    "{} splits {} metres of rope into 5 equal lengths. Give one length.",
    "Each morning {} swims {} laps. Find the distance after a week.",
]
NAMES = ["Ann", "Bo", "Mrs. Cho", "Dev"]
ROWS = [
    {"question": story.format(name, 10 + n), "answer": 100 * kind + n, "kind": kind}
    for kind, story in enumerate(STORIES)
    for n, name in enumerate(NAMES)
]


def kinds(problems):
    return [problem.extra["kind"] for problem in problems]


@pytest.mark.parametrize(
    "other",
    [
        "Mr. Bo Li has 1,200.5 pens . He gives two to Ann 's aunt . How many are his ?",
        "Zed has 3/4 pens. She gives 1 to Ola\u2019s aunt. How many are hers?",
    ],
)
def test_names_numbers_and_spacing_are_no_part_of_a_template(other):
    first = "Ann has 7 pens. She gives 2 to Bo's aunt. How many are hers?"
    assert template(other) == template(first) != template(first.replace("gives", "adds"))


def test_a_story_about_other_things_counts_as_the_same_template():
    scored = [{"question": "Eli packs 9 plums in each of 2 crates. How many plums does he pack?", "answer": 18}]
    assert 0 in kinds(zerorl.load_problems(ROWS, exclude=[scored]))
    assert set(kinds(zerorl.load_problems(ROWS, exclude=[scored], drop_templates=True))) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("is_validation", [False, True])
def test_no_template_is_on_both_sides(tiny_spec, is_validation):
    settings = {"data.source": ROWS, "data.levels": None, "data.heldout": 2, "eval.validation": is_validation}
    usual, task = (checked_task(tiny_spec(settings | {"data.drop_templates": drop})) for drop in (False, True))
    assert set(kinds(usual.train)) & set(kinds(*usual.sets.values()))
    scored = kinds(*task.sets.values())
    assert len(set(scored)) == len(scored) == 2
    assert not set(scored) & set(kinds(task.train))
    assert len(task.train) == (8 if is_validation else 16)


def test_another_source_of_a_mixture_loses_the_held_out_templates_too(tiny_spec, here):
    pytest.importorskip("zerorl.methods.mixture")
    write_lines(Path("more.jsonl"), [row | {"question": row["question"].replace("1", "7")} for row in ROWS])
    settings = {"data.source": ROWS, "data.levels": None, "data.heldout": 2, "data.mix": {"more.jsonl": 1}}
    task = checked_task(tiny_spec(settings | {"data.drop_templates": True}))
    assert not set(kinds(task.train)) & {kind for problems in task.sets.values() for kind in kinds(problems)}


def test_a_source_of_one_template_is_refused(tiny_spec):
    with pytest.raises(zerorl.ZerorlError, match=r"(?s)'template' filter drops all.*unset data.drop_templates"):
        checked_task(tiny_spec({"data.source": ROWS[:4], "data.levels": None, "data.drop_templates": True}))


def test_mawps_keeps_problems_to_train_on(tiny_spec, real_data):
    settings = {"data.source": "mawps", "data.folder": str(real_data), "data.levels": None, "data.heldout": 350}
    task = checked_task(tiny_spec(settings | {"data.drop_templates": True, "eval.sets": "heldout,svamp"}))
    assert [len(problems) for problems in (task.train, *task.sets.values())] == [701, 350, 1000]
    scored = {template(problem.question) for problems in task.sets.values() for problem in problems}
    assert not scored & {template(problem.question) for problem in task.train}
