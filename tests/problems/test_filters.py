import re

import pytest

from zerorl import ZerorlError, load_problems
from zerorl.grading.grader import grade
from zerorl.problems.filters import usable
from zerorl.problems.funnel import Problems
from zerorl.problems.generated import generate
from zerorl.records import Problem
from zerorl.spec.sources import FAMILIES

STORY = "{} buys {} red apples at the market in the morning and eats 2 of them on the way home. How many are left?"
ROWS = [
    {"id": "a", "question": STORY.format("Ann", 7), "answer": "5", "level": 1, "subject": "Counting & Probability"},
    {"id": "spaced", "question": STORY.format("ANN ", "$7$"), "answer": "6", "level": 1},
    {"id": "renamed", "question": STORY.format("Bea", 7), "answer": "5.0", "level": 2},
    {"id": "renumbered", "question": STORY.format("Ann", 9), "answer": "7", "level": 3},
    {"id": "drawn", "question": "[asy]draw(unitcircle);[/asy] Its area?", "answer": r"\pi", "level": 4},
    {"id": "blank", "question": "No answer here", "answer": "", "level": 5},
]


def ids(*args, **settings):
    return [problem.id for problem in load_problems(ROWS, *args, **settings)]


def test_each_filter():
    assert ids() == ["a", "renumbered", "drawn"]
    assert ids(drop_duplicates=False) == ["a", "spaced", "renamed", "renumbered", "drawn"]
    assert ids("3-5") == ["renumbered", "drawn"]
    assert ids("Level 3") == ids(3) == ["renumbered"]
    assert ids(subjects="counting_and_probability") == ["a"]
    assert ids(drop_diagrams=True) == ids(answer_types="integer") == ["a", "renumbered"]
    assert ids(exclude=[[{"question": STORY.format("Cy", 9), "answer": "07"}]]) == ["a", "drawn"]


def test_remembered_repeats_follow_the_texts_and_name_todays_rows():
    renamed = [row | {"id": f"new-{row['id']}"} for row in ROWS]
    reasons = [list(load_problems(rows).dropped("duplicate").reason) for rows in (ROWS, renamed)]
    assert reasons == [[f"repeats {name}, whose answer is 5"] * 2 for name in ("a", "new-a")]
    assert "renamed" in [p.id for p in load_problems([*ROWS[:2], ROWS[2] | {"answer": "4"}, *ROWS[3:]])]


def test_the_funnel_accounts_for_every_row():
    problems = load_problems(ROWS, "1-3,5")
    assert [tuple(row.values()) for row in problems.funnel()] == [
        ("read", 0, 6),
        ("level", 1, 5),
        ("unusable", 1, 4),
        ("duplicate", 2, 2),
    ]
    assert list(problems.dropped("duplicate").reason) == ["repeats a, whose answer is 5"] * 2
    assert list(problems.noted("diagram code").id) == ["drawn"]
    assert re.search(r"duplicate +2 +2 +\(id spaced, renamed\)", repr(problems))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"levels": 9}, "(?s)'level' filter.*levels are 1, 2, 3, 4, 5"),
        ({"levels": 5}, "'unusable' filter"),
        ({"subjects": "Art"}, "(?s)'subject' filter.*Counting & Probability"),
        ({"answer_types": "text"}, "'answer type' filter"),
        ({"exclude": [ROWS]}, "'overlap' filter"),
        ({"subject": "Art"}, "nearest is 'data.subjects'"),
    ],
)
def test_a_filter_that_leaves_nothing_says_which(settings, message):
    with pytest.raises(ZerorlError, match=message):
        load_problems(ROWS, **settings)


@pytest.mark.slow
def test_the_funnel_finds_what_is_odd_in_math(real_data):
    problems = load_problems("math", folder=real_data, exclude="math:test")
    dropped = {
        row.id.removeprefix("train/").removesuffix(".json"): row.filter for row in problems.dropped().itertuples()
    }
    expected = {"number_theory/7115": "unusable", "number_theory/7117": "unusable", "algebra/2794": "duplicate"}
    expected |= {"algebra/24377": "duplicate", "algebra/517": "overlap", "geometry/6032": "overlap"}
    assert expected.items() <= dropped.items()
    assert [len(note.rows) for note in problems.notes][:3] == [707, 114, 2]
    assert load_problems("math", "3-5", folder=real_data).funnel()[1]["left"] == 5586


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_problems_are_seeded_distinct_and_solved_by_their_solutions(family):
    problems = generate(family, 300)
    assert problems == generate(family, 300) != generate(family, 300, seed=1)
    assert len({problem.question for problem in problems}) == len({problem.id for problem in problems}) == 300
    assert [sum(problem.level == level for problem in problems) for level in range(1, 6)] == [60] * 5
    assert all(grade(problem.solution, problem).correct for problem in problems)
    assert generate(family, 60, [3]) == [problem for problem in problems if problem.level == 3]


@pytest.mark.parametrize("family", ["stories", "riddles"])
def test_worked_solutions_are_true_and_use_the_questions_numbers(family):
    for problem in generate(family, 500):
        steps = re.findall(r"(\d+ [-+*/] \d+) = (\d+)", problem.solution)
        assert all(eval(sum_) == int(result) for sum_, result in steps)
        assert {sum_.split()[2] for sum_, _ in steps} <= set(re.findall(r"\d+", problem.question))
        assert len(steps) == (problem.level if family == "riddles" else max(1, problem.level - 1))


def test_no_held_out_sum_is_trained_on_in_any_wording_order_or_family():
    def sums(family, heldout):
        steps = [problem.solution.split() for problem in generate(family, 1500, [1, 2], heldout=heldout)]
        return {(s[1], *(sorted(s[0:3:2]) if s[1] in "+*" else s[0:3:2])) for s in steps if len(s) == 5}

    heldout = sums("stories", True) | sums("riddles", True)
    assert len(heldout) > 100
    assert not heldout & (sums("stories", False) | sums("riddles", False))


def test_countdown_puzzles_keep_their_numbers_through_a_table():
    puzzles = load_problems("countdown", size=20)
    assert load_problems([puzzle.as_row() for puzzle in puzzles]) == puzzles


def test_without_golds_a_stray_line_is_still_unusable():
    rows = [Problem("0", "Name a prime.", ""), Problem("1", "```", "")]
    assert list(usable(Problems("mine", tuple(rows)), needs_gold=False)) == rows[:1]
