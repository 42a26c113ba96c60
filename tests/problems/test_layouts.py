"""The layouts in which maths sets are published. Every row here is our own, written in another set's shape."""

import json

import pandas as pd
import pytest

from zerorl import ZerorlError, grade, load_problems
from zerorl.problems import reading

from support.harness import read_lines, write_lines
from support.tables import pairs, workbook

CUBE = "How many faces does a cube have?"
SHORT = [("What is 2 + 3?", "5"), ("What is 10 - 5?", "5"), ("Find 20 / 4.", "5"), (CUBE, "6")]
OPENING = (
    "Work through this problem one step at a time. End your reply with a line of the form Answer: $X, where $X is "
    "your answer.\n\n"
)
CLOSING = '\n\nDo not forget that the answer goes on a last line, after "Answer:".'


def user(text):
    return {"role": "user", "content": text}


def wrapped(question, answer, index=0, opening=OPENING, closing=CLOSING):
    prompt = [user(opening + question + closing)]
    return {"data_source": "mine", "prompt": prompt, "reward_model": {"ground_truth": answer}} | {
        "extra_info": {"index": index}
    }


@pytest.mark.parametrize(
    ("document", "question", "answer"),
    [
        ([[{"from": "human", "value": CUBE}, {"from": "assistant", "ground_truth": {"value": "6"}}]], CUBE, "6"),
        ([{"prompt": [{"from": "user", "value": CUBE}], "final_answer": "6"}], CUBE, "6"),
        ([{"prompt": [user(CUBE)], "reward_model": {"ground_truth": '["6"]'}}], CUBE, "6"),
        ([{"context_messages": [user(CUBE)], "label": "6"}], CUBE, "6"),
        ([{"prompt": [user([{"type": "text", "text": CUBE}])], "answer": 6}], CUBE, "6"),
        (
            [{"Body": "A shelf holds 48 jars in 6 rows.", "Question": "How many are in a row?", "Answer": 8.0}],
            "A shelf holds 48 jars in 6 rows. How many are in a row?",
            "8.0",
        ),
        (
            [{"question": "Which is prime?", "options": ["A) 21", "B) 23", "C) 25"], "correct": "B"}],
            "Which is prime?\nA) 21\nB) 23\nC) 25",
            "B",
        ),
        ([{"question": "Which is prime?", "choices": ["21", "23"], "answer": 1}], "Which is prime?\nA) 21\nB) 23", "B"),
        (
            [
                {
                    "prompt": [user("Think of a cube."), {"role": "assistant", "content": "I do."}, user("Faces?")],
                    "gt": 6,
                }
            ],
            "User: Think of a cube.\n\nAssistant: I do.\n\nUser: Faces?",
            "6",
        ),
    ],
    ids=["ORZ", "ORZ's tests", "Skywork", "OpenRLHF", "parts", "SVAMP", "AQuA", "MMLU", "dialogue"],
)
def test_a_published_layout_loads_whole_with_no_options(tmp_path, document, question, answer):
    (tmp_path / "a.json").write_text(json.dumps(document))
    write_lines(tmp_path / "a.jsonl", document)
    assert pairs(tmp_path / "a.json") == pairs(tmp_path / "a.jsonl") == pairs(document) == [(question, answer)]


def test_asdivs_xml_loads_and_its_units_do_not_fail_a_plain_answer(tmp_path):
    (tmp_path / "a.xml").write_text(
        '<Corpus><Set><Problem ID="a-1" Grade="1"><Body>Ida has 9 marbles and wins 5.</Body><Question>How many has '
        "she now?</Question><Answer>14 (marbles)</Answer><Formula>9+5=14</Formula></Problem></Set></Corpus>"
    )
    (problem,) = problems = load_problems(tmp_path / "a.xml")
    assert (problem.id, problem.question) == ("a-1", "Ida has 9 marbles and wins 5. How many has she now?")
    assert [grade(said, problem.answer).correct for said in ("14", "She has 14 marbles.", "15")] == [True, True, False]
    assert "not used, and kept in problem.extra: 'Grade', 'Formula'" in repr(problems)


@pytest.mark.parametrize("unit", ["g", "m", "m^2", "t-shirts", " picture books"])
def test_any_unit_in_brackets_is_matched_by_the_bare_number(unit):
    assert [grade(said, f"350 ({unit})").correct for said in ("350", "35")] == [True, False]
    assert not grade("2", "2 (x-y)").correct


@pytest.mark.parametrize(("gold", "plain"), [(r"\\frac{1}{2}", "1/2"), ("about 3 or 4 weeks, he said", "3")])
def test_a_gold_is_matched_by_its_plain_answer_or_flagged(gold, plain):
    problems = load_problems([{"question": "a", "answer": gold}, {"question": "b", "answer": "1"}])
    is_flagged = "a" in [*problems.noted().question, *problems.dropped().question]
    assert grade(plain, gold).correct != is_flagged


def test_tinyzeros_rows_are_countdown_puzzles():
    gold = {"target": 24, "numbers": [3, 5, 9]}
    row = {"data_source": "countdown", "prompt": [user("Make 24.")], "reward_model": {"ground_truth": gold}}
    (problem,) = load_problems([row])
    assert (problem.answer, problem.numbers) == ("24", (3, 5, 9))
    assert [grade(f"<answer>{e}</answer>", problem).correct for e in ("3 * 5 + 9", "24")] == [True, False]


def test_placeholder_golds_are_dropped():
    rows = [{"problem": f"Show {i}.", "answer": gold} for i, gold in enumerate(["proof", "notfound", "Not Found", "7"])]
    problems = load_problems(rows)
    assert ([p.answer for p in problems], len(problems.dropped("unusable"))) == (["7"], 3)


def test_levels_are_read_or_noted():
    levels = ["4.5", "1E+00", "Level 5", "easy", "5.5"]
    rows = [{"question": f"q{i}", "answer": i, "level": level} for i, level in enumerate(levels)]
    problems = load_problems(rows)
    assert [p.level for p in problems] == [4.5, 1, 5, None, 5.5]
    assert list(problems.noted().reason) == ["level 'easy'"]
    assert [p.level for p in load_problems(rows, "4-5")] == [4.5, 5]


def test_rows_that_differ_only_in_their_system_message_are_both_kept():
    rows = [{"prompt": [{"role": "system", "content": f"Use base {b}."}, user("Find 7 + 7.")]} for b in (8, 9)]
    assert pairs([rows[0] | {"answer": 16}, rows[1] | {"answer": 15}]) == [
        ("Use base 8.\n\nFind 7 + 7.", "16"),
        ("Use base 9.\n\nFind 7 + 7.", "15"),
    ]


def test_an_instruction_around_every_question_is_taken_off_with_a_note():
    rows = [wrapped(*pair, i) for i, pair in enumerate(SHORT)]
    assert pairs(rows) == SHORT
    assert "every question opens with 'Work through" in repr(load_problems(rows))
    assert [question for question, _ in pairs(rows, unwrap=False)] == [OPENING + q + CLOSING for q, _ in SHORT]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("A bag holds 12 balls. ", ""), ("", " Round your answer to the nearest ten."), ("", " Answer in metres.")],
)
def test_shared_text_that_decides_the_answer_stays(opening, closing):
    rows = [wrapped(*pair, i, opening, closing) for i, pair in enumerate(SHORT)]
    assert pairs(rows) == [(opening + question + closing, answer) for question, answer in SHORT]


@pytest.mark.parametrize("unwrap", [True, False])
def test_overlap_is_found_inside_any_wrapper(unwrap):
    rows = [wrapped(*pair, i, f"Task {i} of our set: ", f" (worth {i} marks)") for i, pair in enumerate(SHORT)]
    bare = [{"question": question, "answer": answer} for question, answer in SHORT[1:]]
    assert [p.id for p in load_problems(rows, exclude=[bare], unwrap=unwrap)] == ["0"]
    assert pairs([*bare, {"question": "Other?", "answer": 5}], exclude=[rows], unwrap=unwrap) == [("Other?", "5")]


@pytest.mark.parametrize("unwrap", [True, False])
def test_math500_inside_an_instruction_is_all_found(real_data, unwrap):
    rows = [wrapped(row["problem"], row["answer"], i) for i, row in enumerate(read_lines(real_data / "math500.jsonl"))]
    problems = load_problems([*rows, wrapped(CUBE, "6", 500)], exclude=real_data / "math500.jsonl", unwrap=unwrap)
    assert ([p.id for p in problems], len(problems.dropped("overlap"))) == (["500"], 500)


def test_a_large_source_counts_its_copies_and_holds_only_its_distinct_problems(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MANY_ROWS", 10)
    monkeypatch.setattr(reading, "MAX_PROBLEMS", 4)
    rows = [wrapped(*pair, i) for i, pair in enumerate(SHORT * 100)]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    assert pairs(tmp_path / "a.parquet") == SHORT
    assert load_problems(tmp_path / "a.parquet").funnel()[:2] == [
        {"filter": "read", "dropped": 0, "left": 400},
        {"filter": "copy", "dropped": 396, "left": 4},
    ]


def test_a_file_in_another_code_page_is_never_misread(tmp_path):
    (tmp_path / "a.csv").write_bytes("question,answer\nIle to jest pięć plus sześć?,11\n".encode("cp1250"))
    with pytest.raises(ZerorlError, match=r"near .*jest pi.xea.*\nSave it again as UTF-8"):
        load_problems(tmp_path / "a.csv")


def test_under_a_title_a_missing_question_column_is_named(tmp_path):
    rows = [["Week 3"], ["Aufgabe", "Ergebnis", "Stufe"], ["Eins?", "1", "1"], ["Zwei?", "2", "1"]]
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)))
    workbook(tmp_path / "a.xlsx", rows)
    for name in ("a.csv", "a.xlsx"):
        with pytest.raises(ZerorlError, match="no question column among 'Aufgabe', 'Ergebnis', 'Stufe'"):
            load_problems(tmp_path / name)


@pytest.mark.parametrize("depth", [400, 900, 5000])
def test_a_deeply_nested_question_is_one_line(tmp_path, depth):
    (tmp_path / "a.jsonl").write_text(f'{{"question": {"[" * depth}"a"{"]" * depth}, "answer": 1}}\n')
    try:
        assert pairs(tmp_path / "a.jsonl") == [("a", "1")]
    except ZerorlError as error:
        assert "a.jsonl" in str(error)


def test_a_missing_file_says_where_a_relative_path_begins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ZerorlError, match=f"working directory, .*{tmp_path.name}"):
        load_problems("mine.csv")
