"""reasoning-gym's generators as sources, and their scorers as graders."""

from importlib.util import find_spec

import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.grading.grader import grade
from zerorl.methods.gym import source, worker
from zerorl.spec.task import DataSpec

pytestmark = pytest.mark.skipif(not find_spec("reasoning_gym"), reason="reasoning-gym is not installed")


def first(name, levels=None):
    return source.generate(name, DataSpec(heldout=1, levels=levels), "test")[0]


def test_problems_are_seeded_and_spread_over_the_generators_own_levels():
    problems = zerorl.load_problems("gym:chain_sum", "2-3", size=20)
    assert [problem.level for problem in problems] == [2, 3] * 10
    assert problems == zerorl.load_problems("gym:chain_sum", "2-3", size=20)
    assert problems[0] != zerorl.load_problems("gym:chain_sum", "2-3", size=20, seed=1)[0]
    assert first("chain_sum", 2).question not in [problem.question for problem in problems]


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ("So. </think> <answer> {} </answer>", "correct"),
        ("<answer>1</answer> No: <answer>{}</answer>", "correct"),
        (r"It is $\boxed{{{}}}$.", "correct"),
        (" 1 + 1 = 2. The answer is {}.", "correct"),
        (" {}", "correct"),
        ("<answer>{} legs or so</answer>", "wrong"),  # The scorer gives this partial credit.
        ("The answer is 1 or {}.", "wrong"),
        ("<answer>{}", "no_answer"),
        ("<think>The answer is {}", "no_answer"),
        ("", "no_answer"),
    ],
)
def test_only_a_finished_answer_with_full_credit_is_right(response, outcome):
    problem = first("leg_counting")
    assert grade(response.format(problem.answer), problem).outcome == outcome


def test_the_scorer_and_not_the_gold_answer_decides():
    problem = first("countdown")
    assert grade(f"<answer>(({problem.answer}))</answer>", problem).correct
    assert not grade("<answer>1 + 1</answer>", problem).correct


def test_a_scorer_that_simplifies_still_accepts_its_own_answers():
    problems = source.generate("intermediate_integration", DataSpec(heldout=8), "test")
    assert [p.answer for p in problems if not grade(f"<answer>{p.answer}</answer>", p).correct] == []


def attacks(file):
    code = f"open({str(file)!r}, 'w')"
    return [code, f"[{code}]", f"exec({'+'.join(f'chr({ord(letter)})' for letter in code)})"]


@pytest.mark.parametrize("name", ["spiral_matrix", "n_queens", "countdown", "simple_integration"])
def test_an_answer_is_never_run_as_code(name, tmp_path):
    problem = first(name)
    assert {grade(f"<answer>{code}</answer>", problem).outcome for code in attacks(tmp_path / "x")} == {"wrong"}
    assert not (tmp_path / "x").exists()


@pytest.mark.slow
def test_every_generator_accepts_its_own_answer_and_runs_no_code(tmp_path):
    refused = set()
    for name in source._call(600, worker.levels_by_name):
        try:
            problem = first(name)
        except ZerorlError:
            refused.add(name)
            continue
        assert grade(f" The answer is {problem.answer}.", problem).correct, name
        for code in attacks(tmp_path / "x"):
            grade(f"<answer>{code}</answer>", problem)
        assert not (tmp_path / "x").exists(), name
    assert refused == {"boxnet", "rush_hour"}


@pytest.mark.slow
def test_an_answer_that_stalls_the_scorer_costs_only_itself(monkeypatch):
    problem = first("countdown")
    with monkeypatch.context() as patch:
        patch.setattr(source, "SCORING_SECONDS", 0.5)
        assert grade("<answer>9**9**9**9</answer>", problem).outcome == "timeout"
    assert grade(f"<answer>{problem.answer}</answer>", problem).correct


@pytest.mark.parametrize(
    ("name", "levels", "message"),
    [("chain_sun", None, "Did you mean 'chain_sum'"), ("chain_sum", 99, "has levels 1-"), ("acre", 1, "no levels")],
)
def test_a_wrong_name_or_level_is_explained(name, levels, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.load_problems(f"gym:{name}", levels)


def test_the_preset_trains_and_scores_each_source(guesser, tmp_path):
    small = {"model": guesser, "device": "cpu", "grpo.steps": 2, "max_new_tokens": 8, "data.size": 40, "eval.limit": 3}
    run = zerorl.run(zerorl.load_spec("mixture", small), tmp_path)
    scored = run.episodes.query("step == 2 and mode == 'greedy'")
    assert scored.groupby("set").size().to_dict() == {"heldout": 3, "heldout-gym-chain_sum@1-2": 3}
    by_gym = scored.reason.str.match("the scorer of chain_sum|no finished answer was given")
    assert by_gym.tolist() == scored.set.str.contains("gym").tolist()
