import os
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zerorl import ZerorlError, grade
from zerorl.grading import workers
from zerorl.grading.extract import extract
from zerorl.grading.gold import answer_type, gold_fault, gold_in
from zerorl.problems.sources import read_source
from zerorl.records import Problem
from zerorl.spec.task import DataSpec

from support.harness import ROOT, read_lines

CASES = ROOT / "tests/cases"
PAIRS = [line.split("\t") for line in (CASES / "answers.tsv").read_text(encoding="utf-8").splitlines()[1:]]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """What is tested here must not depend on how busy the machine is."""
    monkeypatch.setattr(workers, "TIME_LIMIT", 30)


@pytest.mark.parametrize(
    "case",
    [case for file in sorted(CASES.glob("grader*.jsonl")) for case in read_lines(file)],
    ids=lambda case: case["kind"],
)
def test_labelled_cases(case):
    verdict = grade(case["response"], case["gold"])
    assert verdict.correct == case["correct"], verdict
    assert verdict.outcome not in ("timeout", "error")


@pytest.mark.parametrize(("label", "gold", "answer"), PAIRS)
def test_answer_pairs(label, gold, answer):
    verdict = grade(rf"So \boxed{{{answer}}}.", gold)
    assert verdict.outcome in (["correct"] if label == "=" else ["wrong", "hedged"]), verdict


@pytest.mark.parametrize(
    ("response", "form"),
    [
        (r"\fbox{12}", "box"),
        (r"$\boxed 12$", "box"),
        (r"\boxed{10}. Hmm, I forgot two: \boxed{12}", "box"),
        (r"\boxed{10}, or rather \boxed{12}", "box"),
        ("\\boxed{10}\nActually \\boxed{12}", "box"),
        (r"\boxed{12}. Wait, let me check: 3 * 4 = 12. Yes, that holds.", "box"),
        (r"\boxed{12}. Let me see if that is wrong. It is not.", "box"),
        (r"\boxed{12}. If order mattered, the answer would be 24.", "box"),
        (r"\boxed{12}. The answer is in centimetres, for all 3 boxes.", "box"),
        (r"\boxed{12}. So the answer is 12 apples.", "box"),
        (r"It is not \boxed{10}; it is \boxed{12}.", "box"),
        (r"The answer is \boxed{12}, not \boxed{10}.", "box"),
        (r"Take 3 or 4 groups, which gives \boxed{3}. Times four, the total is \boxed{12}.", "box"),
        (r"\boxed{3 \cdot 4} = \boxed{12}", "box"),
        (r"\boxed{12} or \boxed{\frac{24}{2}}", "box"),
        (r"\boxed{12}. I put it in \boxed{} as asked.", "box"),
        (r"\boxed{10} is wrong, and \boxed{12} is right.", "box"),
        ("Let me restate it.\nProblem: Find three fours.\nSolution: \\boxed{12}", "box"),
        ("Problem: Find three fours.\nSolution: \\boxed{12}", "box"),
        ("\\boxed{12}\n\n**Question 2:** What is 5?\n\\boxed{5}", "box"),
        ("\\boxed{12}\n\nQ: What is 5?\nA: \\boxed{5}", "box"),
        ("\\boxed{12}\n\n### Problem\nFind 5.\n\\boxed{5}", "box"),
        ("\\boxed{12}\n\nExample 2: Find 5.\n\\boxed{5}", "box"),
        ("\\boxed{12}<|endoftext|>Write \\boxed{5}", "box"),
        ("#### Step 1\n3 * 4\n#### Final answer\n$\\boxed{12}$", "box"),
        ("#### $12.00", "hashes"),
        ("####12 apples\n", "hashes"),
        ("#### 10\nSorry, I miscounted.\n#### 12", "hashes"),
        ("<think>\\boxed{10}?</think>\n<answer>\n12\n</answer>", "tag"),
        ("<answer>The answer is 12.</answer>", "tag"),
        ("<answer>She has 12 apples.</answer>", "tag"),
        ("<answer>10</answer> Wait, that is wrong. <answer>12</answer>", "tag"),
        (r"\boxed{10}. Wait, no. The answer is 12.", "statement"),
        (r"\boxed{10}. Oops, I mean 12.", "statement"),
        (r"\boxed{10}. Correction: 12.", "statement"),
        ("The answer is 10. Wait, I dropped two. The answer is 12.", "statement"),
        ("**Final Answer:** 12", "statement"),
        ("Final answer:\n\\[ 12 \\]", "statement"),
        ("The answer is 12, not 10.", "statement"),
        ("The answer is 12 because 3 groups hold 4.", "statement"),
        ("The answer is 12 (three groups of 4).", "statement"),
        ("The answer is 12 (3 x 4).", "statement"),
        ("The answer is $12.", "statement"),
        ("The answer is: $x = 12$.", "statement"),
        ("The answer is **12** apples.", "statement"),
        ("The answer is not 10. The answer is 12.", "statement"),
        ("3 * 4 = 12\nA: 12", "statement"),
        ("12", "bare"),
        (" 3 x 4 = 12 apples.", "bare"),
        ("Answer: 3 + 4 = 7. Then 7 + 5 = 12.", "bare"),
        ("Answer: Let us think. Each has $4, so they have $12 together. Hope that helps!", "bare"),
        ("The total is $\\frac{24}{2}$.", "bare"),
    ],
)
def test_responses_that_commit_to_twelve(response, form):
    verdict = grade(response, "12")
    assert (verdict.outcome, verdict.form) == ("correct", form), verdict
    assert verdict.strict == (form in ("box", "hashes", "tag"))


@pytest.mark.parametrize(
    "response",
    [
        r"\boxed{10}, \boxed{11}, and \boxed{12}",
        r"Maybe \boxed{10}, maybe \boxed{12}.",
        r"It could be \boxed{10}. It could also be \boxed{12}.",
        r"It is \boxed{10} if order matters, or \boxed{12} if not.",
        r"The answer is \boxed{10}. The answer is \boxed{12}.",
        r"Either 10 or \boxed{12}.",
        r"$\boxed{12}$ or 10.",
        r"$\boxed{12}$ (or maybe 10)",
        r"$\boxed{12}$, but it could also be 10.",
        "Candidates:\n1. \\boxed{10}\n2. \\boxed{12}",
        "Option 1: \\boxed{10}\nOption 2: \\boxed{12}",
        "- $\\boxed{10}$\n- $\\boxed{12}$",
        "<answer>10</answer><answer>12</answer>",
        "<answer>10 or 12</answer>",
        "#### 10\n#### 12",
        "The answer is either 10 or 12.",
        "The answer is 12, or maybe 10.",
        "The answer is 12 or possibly 10.",
        "The answer is 10, 11, or 12.",
        "She has 10 or 12 apples.",
    ],
)
def test_hedges(response):
    assert grade(response, "12").outcome == "hedged"


@pytest.mark.parametrize(
    "response",
    [
        r"\boxed{12}. No, that is wrong.",
        r"\boxed{12} is wrong.",
        r"\boxed{12}. Wait, I made a mistake. Let me redo",
        r"\boxed{12}. Actually, it's 10.",
        r"\boxed{12}. On reflection the final answer is 10.",
        r"The answer is not \boxed{12}.",
        r"\boxed{12",
        r"There are 12 of them: \boxed{}",
        r"There are 12 of them: \boxed{ }",
        r"There are 12 of them: \boxed{?}",
        r"There are 12 of them: \boxed",
        "<think>It is 12.</think><answer>12",
        "<think>It might be 12",
        "<think>It is 12.</think>",
        "<think>It is \\boxed{12}.</think> I give up.",
        "She has 12.\n####",
        "She has 12. The answer is",
        "The answer is between 10 and 12.",
        "The answer is at least 12.",
        "The answer is greater than 12.",
        "The answer isn't 12.",
        "The answer cannot be 12.",
        "The answer is 12 + 1.",
        "Is it 12?",
        "I don't know how to share 12 apples.",
        "There are 12 apples. I have no idea what to do next.",
        "We need to share 12 apples.",
        "Let me think about the 12 apples.",
        "3 + 12",
        "x^12",
        "It is 12\\pi",
        "It is -12.",
        "It is 0.12.",
        "It is 1/12.",
        "I am not sure.\n\nQuestion: What is 3 * 4?\nAnswer: 12",
        "\n\nQuestion: What is 3 * 4?\nAnswer: 12",
        "#### 10\n\nProblem: What is 3 * 4?\n#### 12",
    ],
)
def test_responses_that_do_not_commit_to_twelve(response):
    assert grade(response, "12").outcome in ("wrong", "no_answer", "hedged")


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        (r"$x = \boxed{2}$ or $x = \boxed{3}$", "3, 2"),
        (r"One root is \boxed{2}. The other is \boxed{3}.", "2, 3"),
        (r"$x = \boxed{2}$ and $y = \boxed{3}$", "(2, 3)"),
        ("The answer is (B).", "B"),
        ("The correct answer is option B.", "B"),
        ("Answer: B) 14", "B"),
        ("The answer is A.", "A"),
        ("The answer is Thursday.", r"\text{Thursday}"),
        ("The answer is 4:30 p.m.", r"\text{4:30 p.m.}"),
        ("The answer is (3, -8).", "(3,-8)"),
        ("The answer is 1,250.", 1250),
        ("The answer is 3/4.", 0.75),
        (r"\boxed{0.00001}", 1e-5),
        (r"\boxed{4}", r"Two and two make $\boxed{4}$."),
    ],
)
def test_other_golds(response, gold):
    assert grade(response, gold).correct


def test_a_gold_that_cannot_be_used_is_an_error_not_a_wrong_answer():
    assert {grade(r"\boxed{1}", gold).outcome for gold in ("", r"\frac{1}{2", "#N/A", "1" * 2000)} == {"error"}
    with pytest.raises(ZerorlError, match="not NoneType"):
        grade(None, "1")


@pytest.mark.parametrize("answer", ["9^{9^{9^{9}}}", "100000000!", "4^{4^{4^{4^{4}}}-1}+3"])
def test_endless_arithmetic_is_stopped_and_the_next_call_works(monkeypatch, answer):
    monkeypatch.setattr(workers, "TIME_LIMIT", 0.3)
    assert grade(rf"\boxed{{{answer}}}", "2").outcome in ("timeout", "error")
    monkeypatch.setattr(workers, "TIME_LIMIT", 30)
    assert grade(rf"\boxed{{\sqrt{{{len(answer) ** 2}}}}}", len(answer)).correct


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").is_dir(), reason="memory is capped on Linux")
def test_memory_is_capped():
    assert "memory limit" in grade(r"\boxed{2^{2^{34}}}", "1").reason


def test_a_worker_that_dies_is_an_error_and_is_replaced(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_compare", lambda *_: os._exit(1))
        assert grade(r"\boxed{\sqrt{12321}}", "111").outcome == "error"
    assert grade(r"\boxed{\sqrt{12321}}", "111").correct


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(6) as threads:
        verdicts = threads.map(lambda n: grade(rf"\boxed{{\sqrt{{{n * n + n % 2}}}}}", n), range(200, 230))
    assert [verdict.outcome for verdict in verdicts] == ["correct", "wrong"] * 15


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_its_own_worker():
    assert grade(r"\boxed{\sqrt{49}}", "7").correct
    if not (child := os.fork()):
        os._exit(0 if not workers.POOL.idle and grade(r"\boxed{\sqrt{64}}", "8").correct else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_model_text_is_never_run(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    for answer in (
        code,
        rf"\text{{{code}}}+1",
        rf"\operatorname{{{code}}}(1)",
        rf"\begin{{pmatrix}}{code}\end{{pmatrix}}x",
    ):
        assert not grade(rf"\boxed{{{answer}}}", "x+1").correct
        assert not grade(rf"\boxed{{{answer}}}", Problem("", "", "3", numbers=(1, 2))).correct
    time.sleep(0.1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("<answer>(8 - 2) * 4</answer>", "makes the target"),
        (r"\boxed{4 \times (8-2) = 24}", "makes the target"),
        ("The answer is (8 - 2) * 4.", "makes the target"),
        ("I try (8 - 2) * 4", "makes the target"),
        (r"\boxed{24}", "exactly once"),
        (r"\boxed{8 * 4 - 8}", "exactly once"),
        (r"\boxed{8 + 4 + 2 = 24}", "makes 14"),
        (r"\boxed{8 / (4 - 4)}", "divides by zero"),
        (r"\boxed{8 ** 4 ** 2}", "not an expression"),
        (r"\boxed{8 // 4 + 2}", "not an expression"),
        (r"\boxed{" + "(" * 500 + "}", "over 200"),
        (r"\boxed{8 + 4 + 2} or \boxed{(8 - 2) * 4}", "several"),
    ],
)
def test_countdown(response, reason):
    verdict = grade(response, Problem("", "", "24", numbers=(2, 4, 8)))
    assert reason in verdict.reason
    assert verdict.correct == (reason == "makes the target")


def test_countdown_is_exact():
    assert grade(r"\boxed{8 / (3 - \frac{8}{3})}", Problem("", "", "24", numbers=(3, 3, 8, 8))).correct


@pytest.mark.parametrize(
    ("solution", "gold"),
    [
        (r"So $\boxed{5}$. Another way also gives $\boxed{5.0}$.", "5.0"),
        (r"They meet at $\boxed{(1,2)}$ and $\boxed{(3,4)}$.", "(1,2), (3,4)"),
        (r"Hence $t = \boxed{1}$ or $t = \boxed{2}$.", "1, 2"),
        (r"One angle is $\boxed{20}$. That leaves $\boxed{70}$.", ""),
        (r"This is $\boxed{a-1}$, or $\boxed{-1+a}$.", ""),
        (r'[asy]label("$\boxed{1}$");[/asy] We get $\boxed 7$.', "7"),
        ("2 * 600 = <<2*600=1200>>1200\n#### 1,200", "1,200"),
        (r"There are $\boxed{}$.", ""),
    ],
)
def test_gold_in_a_solution(solution, gold):
    assert gold_in(solution) == gold


def test_answer_types():
    kinds = {"025": "integer", r"\$1,000": "integer", "1/2": "number", r"2\pi": "expression", "x": "expression"}
    kinds |= {"(1,2)": "list", r"\pm 1": "list", r"\text{(B)}": "choice", r"\text{even}": "text"}
    assert {gold: answer_type(gold) for gold in kinds} == kinds


FORMS = [r"\boxed{{{}}}", "\n#### {}", "<answer>{}</answer>", "The answer is {}.", r"so $\boxed{{{}}}$."]
working = st.lists(st.sampled_from(["We add 3 and 4.", "Then $x^{2} = 9$.", "\n", "It costs $5.", r"\frac{1}{2}."]))
FRAGMENTS = (
    r"\boxed{ { } \frac \sqrt \text{ $ $$ \( \) #### <answer> </answer> </think> , . ( ) [ ] ^ _ - = / \\ & % ½ ² ٣"
)
noise = st.lists(st.sampled_from([*FRAGMENTS.split(), " ", "\n", "1", "0", "x", " or ", "answer is ", "Wait"])).map(
    "".join
)


@given(working, st.sampled_from(FORMS), st.fractions(max_denominator=50), st.integers(1, 3))
def test_a_number_is_read_back_in_any_form_whatever_came_before_or_ran_on(lines, form, value, scale):
    written = f"{value.numerator * scale}/{value.denominator * scale}"
    response = " ".join(["Well.", *lines, form.format(written)]) + "\n\nQuestion: And now?\nAnswer: \\boxed{1}"
    assert grade(response, str(value)).correct
    assert grade(response, str(value + Fraction(1, 10**12))).outcome == "wrong"


@given(st.lists(st.integers(0, 999), min_size=2, max_size=6, unique=True), st.sampled_from([" or ", ", ", "\n", " "]))
def test_no_member_of_a_hedge_is_paid(values, joint):
    response = joint.join(rf"$\boxed{{{value}}}$" for value in values)
    assert {grade(response, value).outcome for value in values} == {"hedged"}


@given(
    st.recursive(st.sampled_from("1x"), lambda inner: st.tuples(inner, inner).map(r"\frac{%s}{%s}".__mod__)), st.data()
)
def test_nested_braces_are_read_whole_and_a_cut_box_is_no_answer(answer, data):
    response = rf"\boxed{{{answer}}}"
    assert extract(response).parts == (answer,)
    assert extract(response[: data.draw(st.integers(6, len(response) - 1))]).parts == ()


@given(*[st.from_regex(r"-?[0-3]{1,2}(\.[05]{1,2})?", fullmatch=True)] * 2)
def test_plain_numerals_get_the_verdict_of_any_other_notation(answer, gold):
    plain, dressed = (grade(rf"\boxed{{{text}}}", gold) for text in (answer, f"x = {answer}"))
    assert (plain.correct, plain.reason) == (dressed.correct, dressed.reason)


@settings(max_examples=400)
@given(noise | st.text(), noise)
def test_any_text_gets_a_verdict_and_any_usable_gold_equals_itself(text, gold):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers.POOL, "compare", lambda *_: (False, 0.0))
        assert grade(text, "1").reason
        assert grade(rf"\boxed{{{text}}}", gold).reason
        assert grade(text, Problem("", "", "1", numbers=(1, 0))).reason
        if not gold_fault(gold) and not any(mark in gold for mark in (r"\boxed", "####", "answer", "think")):
            assert grade(rf"\boxed{{{gold} }}", gold).correct


def test_real_golds_match_their_own_solutions(real_data):
    problems = [
        p
        for name in ("math500", "gsm8k_test", "amc23")
        for p in read_source(name.replace("_", ":"), DataSpec(folder=str(real_data)))
    ]
    assert len(problems) == 1859
    assert [p.id for p in problems if not grade(p.solution or rf"\boxed{{{p.answer}}}", p.answer).correct] == []


def test_real_outputs_match_their_labels(real_data):
    rows = [row for row in read_lines(real_data / "math_cot_100_labelled.jsonl") if row["idx"] not in (3, 72)]
    assert [[grade(text, row["answer"]).correct for text in row["response"]] for row in rows] == [
        r["score"] for r in rows
    ]


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2009"])
def test_other_spaces_are_spaces(space):
    assert grade("The answer is 7. It took 2 steps.".replace(" ", space), "7").correct


@pytest.mark.parametrize(
    ("response", "rule"),
    [
        ("<think>So the answer is 12, unless", "unfinished"),
        (r"\boxed{10}. Oops, I mean 12.", "corrected"),
        (r"\boxed{12}. No, that is wrong.", "retracted"),
        (r"It is not \boxed{12}.", "negated"),
        ("#### 12", "marked"),
        (r"\boxed{10} each. The final answer is 12.", "stated"),
        ("She has 12.", "concluded"),
        ("Hello there, you.", None),
    ],
)
def test_a_verdict_names_its_rule(response, rule):
    assert grade(response, "12").rule == rule


def test_only_processor_time_counts_against_a_verdict(monkeypatch):
    monkeypatch.setattr(workers, "TIME_LIMIT", 0.2)
    monkeypatch.setattr(workers, "_compare", lambda *_: (time.sleep(0.6), (True, 0.0))[1])
    assert grade(r"\boxed{\sqrt{54756}}", "234").correct


LAYOUTS = {
    "named": lambda rows: "; ".join(f"x={x}, y={y}" for x, y in rows),
    "named with or": lambda rows: r" \text{ or } ".join(f"x = {x}, y = {y}" for x, y in rows),
    "numbered": lambda rows: ", ".join(f"x_{i}={x}, y_{i}={y}" for i, (x, y) in enumerate(rows, 1)),
    "tuples": lambda rows: ", ".join(f"({x}, {y})" for x, y in rows),
    "semicolons": lambda rows: ", ".join(f"({x}; {y})" for x, y in rows),
    "set": lambda rows: r"(x, y) \in \{" + ", ".join(f"({x},{y})" for x, y in rows) + r"\}",
}
SHAPES = [
    *("{}", "-{}", "{}.{}", r"\frac{{{}}}{{{}}}", r"{}\sqrt{{{}}}", r"{}\pi", "{}:{}", "[{}, {})", "{}, {}, {}"),
    *("{} (apples)", r"\text{{(B) }} {}", "|PQ| = {}", "|x - {}| < {}", "x({}x + {})", "exp({}) + {}", r"{}\%"),
]
layouts = st.sampled_from(sorted(LAYOUTS)).map(LAYOUTS.get)
numbers = st.lists(st.integers(2, 99), min_size=7, max_size=7, unique=True)


@settings(max_examples=300)
@given(numbers, st.integers(1, 3), layouts, layouts, st.data())
def test_solutions_with_a_number_changed_or_two_swapped_are_never_accepted(values, count, ours, theirs, data):
    def verdict(flat):
        rows = data.draw(st.permutations(list(zip(flat[::2], flat[1::2], strict=True))))
        return grade(rf"\boxed{{{ours(rows)}}}", theirs(list(zip(right[::2], right[1::2], strict=True))))

    right = values[: 2 * count]
    i, j = data.draw(st.permutations(range(len(right))))[:2]
    changed, swapped = list(right), list(right)
    changed[i], swapped[i], swapped[j] = values[-1], right[j], right[i]
    assert [verdict(flat).correct for flat in (right, changed, swapped)] == [True, False, False]


@settings(max_examples=300)
@given(
    numbers, st.sampled_from(SHAPES), st.sampled_from([r"\boxed{{{}}}", "The answer is ${}$.", "#### {}"]), st.data()
)
def test_an_answer_with_one_number_changed_is_never_accepted(values, shape, form, data):
    changed = list(values)
    changed[data.draw(st.integers(0, shape.count("{}") - 1))] = values[-1]
    gold = shape.format(*values)
    assert grade(form.format(gold), gold).correct
    assert not grade(form.format(shape.format(*changed)), gold).correct


@pytest.mark.parametrize(
    ("question", "gold", "response", "is_right"),
    [
        ("Subtract 1149 from 7934.", "6785", "7934 - 1149.", False),
        ("Subtract 1,149 from 7,934.", "6,785", "The answer is 7934 - 1149 + 0.", False),
        ("Subtract 7934 from 1149.", "-6785", r"\boxed{1149 - 7934}", False),
        ("Divide 81 by 9.", "9", "81 / 9.", False),
        ("Divide 84 by 7.", "12", r"\boxed{\frac{84}{7}}", False),
        ("Multiply 2.5 by 3.", "7.5", r"\boxed{2.5 \times 3}", False),
        ("Compute $2^{10}$.", "1024", r"\boxed{2^{10}}", False),
        ("Subtract 1149 from 7934.", "6785", r"\boxed{7934 - 1149 = 6785}", True),
        ("Divide 81 by 9.", "9", r"\boxed{81 / 9 = 9}", True),
        ("Share 1 cake among 2 people.", "0.5", r"\boxed{\frac{1}{2}}", True),
        ("How many subsets has a set of 10 things?", "1024", r"\boxed{2^{10}}", True),
        ("Add 1 to the root of 2.", r"1+\sqrt{2}", r"\boxed{\sqrt{2} + 1}", True),
    ],
)
def test_restating_the_question_is_no_answer_in_a_run(question, gold, response, is_right):
    assert grade(response, gold).correct
    assert grade(response, Problem("p", question, gold)).correct == is_right
