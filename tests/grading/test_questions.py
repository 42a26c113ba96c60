"""What the grader makes of an answer when it knows the question, and votes by its equality."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zerorl import grade, load_problems
from zerorl.analysis.samples import majority_vote
from zerorl.grading import workers
from zerorl.grading.question import Question
from zerorl.grading.votes import ballots
from zerorl.records import Episode, Problem
from zerorl.rewards.scoring import majority

DAYS = "Which day follows Monday?\nA) Sunday\nB) Tuesday\nC) Friday"
SIDES = r"Find the side. $\textbf{(A) }12\qquad\textbf{(B) }\frac{1}{2}\qquad\textbf{(C) }2\sqrt{2}$"
BOXES = "Tom fills 3 boxes with 5 marbles each. How many marbles has he?"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(workers, "TIME_LIMIT", 30)


@pytest.mark.parametrize(
    "question",
    [
        "Pick.\nA) 1\nB) two\nC) $x+1$",
        "Pick. A. 1 B. two C. x+1",
        "Pick (A) or not. (A) 1 (B) two (C) $x+1$\n\nPlease box it.",
        "Pick: (a) $1$. (b) two. (c) $x+1$. Which is it?",
        r"Pick. $\textbf{(A)}\ 1 \qquad \textbf{(B)}\ two \qquad \textbf{(C)}\ x+1$",
        "Q: One?\nA) 7\nB) 8\nC) 9\nD) 10\n\nQ: Pick.\nA) 1\nB) two\nC) x+1",
    ],
)
def test_options_are_found_in_each_usual_style(question):
    assert Question(question).options == {"A": "1", "B": "two", "C": "x+1"}


@pytest.mark.parametrize("question", ["Find f(a) + f(b).", "Is P(A) = P(B)?", "Q: One?\nA: 1\nQ: Two?\nA:", BOXES])
def test_other_letters_are_no_options(question):
    assert Question(question).options == {}


@pytest.mark.parametrize(
    ("question", "gold", "response", "is_right"),
    [
        (DAYS, "Tuesday", "The answer is B.", True),
        (DAYS, "Tuesday", "The answer is C.", False),
        (DAYS, "B", r"\boxed{Tuesday}", True),
        (DAYS, "B", r"\boxed{\text{Friday}}", False),
        (DAYS, "B", r"\boxed{\text{B) Friday}}", False),
        (DAYS, "Friday", r"\boxed{\text{B) Friday}}", False),
        (DAYS, "B", r"\boxed{\text{Tuesday or Friday}}", False),
        (DAYS, "Tuesday", "Option A is correct. Option B is correct.", False),
        (DAYS, "BC", r"\boxed{C, B}", True),
        (DAYS, "BC", r"\boxed{B \text{ or } C}", False),
        (SIDES, "B", r"\boxed{0.5}", True),
        (SIDES, "C", r"\boxed{\sqrt{8}}", True),
        (SIDES, r"2\sqrt2", r"\boxed{C}", True),
        (SIDES, "12", r"\boxed{C}", False),
        (SIDES, "A", "It is $\\boxed{12}$.\n\nThe answer is (A).", True),
        (SIDES, "B", "It is $\\boxed{12}$.\n\nThe answer is (B).", False),
        ("Which is in lowest terms? A) 2/4 B) 1/2", "B", r"\boxed{1/2}", True),
        ("Which is in lowest terms? A) 2/4 B) 1/2", "B", r"\boxed{2/4}", False),
        ("Which is in lowest terms? A) 2/4 B) 1/2", "B", r"\boxed{0.5}", False),
        ("Which? (A) one (B) two (C) both (A) and (B)", "A", r"\boxed{one}", True),
        ("Which hold?\nA) one\nB) two\nC) A and B", "C", r"\boxed{\text{A and B}}", True),
        ("Simplify. (A) 2a (B) a", "a", r"\boxed{2a}", False),
        ("Simplify. (A) 2a (B) a", "a", r"\boxed{B}", True),
        # A variable is no unit.
        ("Simplify $9m - 2m$.", "7 m", r"\boxed{7}", False),
        ("Simplify 9m - 2m.", "7 m", r"\boxed{7}", False),
        ("Simplify $9m - 2m$.", "7 m", r"\boxed{7m}", True),
        ("A mass $m$ hangs under gravity $g$. Find the force.", "2mg", r"\boxed{2}", False),
        ("Find $h$ if $2h = 8$.", "4", r"\boxed{4 h}", False),
        ("A rope of 9 m loses 2 m. How long is it, in m?", "7 m", r"\boxed{7}", True),
        ("A rope of $9 m$ loses $2 m$. How long is it?", "7", r"\boxed{7 m}", True),
        ("Find the length $m$.", "7", r"\boxed{7 \text{ m}}", True),
        # A number that the question gave is not the result.
        (BOXES, "15", "He has 15 marbles in 3 boxes.", True),
        (BOXES, "3", "He has 15 marbles in 3 boxes.", False),
        (BOXES, "15", "In 3 boxes he has 15 marbles.", True),
        (BOXES, "5", "Tom fills 3 boxes with 5 marbles each.", False),
        ("Of 8 cups, she has used 4 cups of flour. How many are left?", "4", "4 cups of flour", True),
        ("Ann has 10 pens and loses 5. How many are left?", "5", "She has 10 - 5 = 5 left.", True),
        ("Ann has 10 pens and loses 3.", "7", "She had 10 pens and after that loss 7 remain.", True),
        ("Ann has 10 pens and loses 3.", "7", "She has 7 pens after she has lost 3.", True),
        # The formula that is to be worked on is no answer.
        ("Simplify $3 - 2(n - 5)$.", "13 - 2n", r"\boxed{3 - 2(n-5)}", False),
        ("Simplify $3 - 2(n - 5)$.", "13 - 2n", r"\boxed{-2n + 13}", True),
        ("Simplify $3 - 2(n - 5)$.", "13 - 2n", r"\boxed{3 - 2(n-5) = 13 - 2n}", True),
        ("Factor $x^2 - 1$.", "(x-1)(x+1)", r"\boxed{x^2-1}", False),
        (r"Evaluate $\sqrt{49}$.", "7", r"\boxed{\sqrt{49}}", False),
        ("Solve $x^2 - 3x + 2 = 0$ for 1 or 2 roots.", "1,2", r"\boxed{2, 1}", True),
        # Order counts where it is asked for.
        ("List the roots in increasing order.", "1, 2, 4", r"\boxed{4, 2, 1}", False),
        ("Find the width and the height, respectively.", "3, 5", r"\boxed{5, 3}", False),
        ("Find the width and the height, respectively.", "3, 5", r"\boxed{3 \text{ and } 5}", True),
        ("The sides are 6 and 8, respectively. Find all x.", "3, 5", r"\boxed{5, 3}", True),
        ("Return the two values as a list.", "[3, 5]", r"\boxed{3, 5}", True),
        ("Find the range.", "[3, 5]", r"\boxed{3, 5}", False),
    ],
)
def test_the_question_bears_on_the_verdict(question, gold, response, is_right):
    verdict = grade(response, gold, question)
    assert verdict == grade(response, Problem("p", question, gold))
    assert verdict.outcome in (["correct"] if is_right else ["wrong", "hedged", "no_answer"]), verdict


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=10, unique=True), st.booleans(), st.data())
def test_of_a_loaded_problems_options_only_the_right_one_is_paid_by_letter_or_by_text(options, by_letter, data):
    right, letters = data.draw(st.integers(0, len(options) - 1)), "ABCDEFGHIJ"[: len(options)]
    gold = letters[right] if by_letter else options[right]
    (problem,) = load_problems([{"question": f"Which of {options}?", "choices": options, "answer": gold}])
    for answers in (letters, options):
        assert [i for i, answer in enumerate(answers) if grade(rf"\boxed{{{answer}}}", problem).correct] == [right]


@pytest.mark.parametrize(
    ("question", "gold", "answers", "winners"),
    [
        ("", "5", ["5", "5", "x=5", "x=5", "3", "3", "3"], 4),
        ("", "2, 3", ["2, 3", "3, 2", "7"], 2),
        ("", r"2\sqrt2", [r"\sqrt8", r"2\sqrt{2}", r"\frac{4}{\sqrt2}", "3", "3"], 3),
        (DAYS, "B", ["B", "Tuesday", r"\text{(B)}", "C", "C"], 3),
    ],
)
def test_answers_that_the_grader_calls_equal_vote_together(question, gold, answers, winners):
    problem = Problem("p", question, gold)
    group = [Episode(problem, 0, [], grade(rf"\boxed{{{answer}}}", problem)) for answer in reversed(answers)]
    assert majority(group) == [0.0] * (len(answers) - winners) + [1.0] * winners
    assert majority_vote([episode.verdict for episode in group], question) == 1


def test_an_answer_that_stalls_the_algebra_keeps_no_other_from_its_vote(monkeypatch):
    monkeypatch.setattr(workers, "TIME_LIMIT", 0.3)
    assert ballots(["9^{9^{9^9}}", "5", None, "x=5"]) == ["9^{9^{9^9}}", "5", None, "5"]
