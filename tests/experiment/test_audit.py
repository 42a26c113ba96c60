import csv
import json

import datasets
import pandas as pd
import pytest

from zerorl import ZerorlError
from zerorl.experiment.audit import audit

from support.harness import read_lines, write_lines
from support.pages import ATTACK, Page
from support.studies import table

ROWS = [
    {"step": 0, "prompt": "What is 3 + 4?", "completion": "The waiter says 8.", "answer": "007"},
    {"step": 0, "prompt": "What is 3 + 4?", "completion": "The answer is 7.", "answer": "007"},
    {
        "step": 5,
        "prompt": "What is 3 + 4?",
        "completion": "The answer is 8.\nWait, no. The answer is 7.",
        "answer": "007",
    },
    {"step": 5, "prompt": "What is 3 + 4?", "completion": "", "answer": "007"},
]


def graded(source, out, markers="default", columns=(), problems=None):
    audit(source, out, markers, columns, problems)
    return [(row["step"], row.get("outcome"), row["turn"]) for row in read_lines(out / "graded.jsonl")]


EXPECTED = [(0, "wrong", None), (0, "correct", None), (5, "correct", "wrong to right"), (5, "no_answer", None)]


def test_jsonl_and_a_spreadsheets_csv_give_the_same_analysis(tmp_path):
    assert graded(write_lines(tmp_path / "a.jsonl", ROWS), tmp_path / "a") == EXPECTED
    with (tmp_path / "b.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [["Log"], ["Step", "Prompt", "Text 1", "Answer"], *(r.values() for r in ROWS)]
        )
    assert graded(tmp_path / "b.csv", tmp_path / "b", columns=["response=Text 1"]) == EXPECTED
    assert table(tmp_path / "a", "markers") == table(tmp_path / "b", "markers")
    page = Page((tmp_path / "a/report.html").read_text()).text
    assert "Not in this sample. At step 0, 0 of 2 responses" in page
    assert "1 went from wrong to right" in page
    assert table(tmp_path / "a", "grading")[0]["pass@2"] == "1.0"


@pytest.mark.parametrize("chat", [False, True])
def test_trls_completion_files_take_their_golds_from_the_problems(tmp_path, chat):
    (tmp_path / "trl/completions").mkdir(parents=True)
    for step, rows in pd.DataFrame(ROWS).drop(columns="answer").assign(advantage=0.0, label=1).groupby("step"):
        rows["prompt"] = "Q: What is 1 + 1?\nA: 2\nQ: " + rows.prompt + "\nA:"
        for column, role in [("prompt", "user"), ("completion", "assistant")] * chat:
            rows[column] = [[{"role": role, "content": text}] for text in rows[column]]
        rows.to_parquet(tmp_path / f"trl/completions/completions_{step:05d}.parquet", index=False)
    golds = write_lines(
        tmp_path / "golds.jsonl",
        [{"question": "What is 1 + 1?", "answer": 2}, {"question": "What is 3 + 4?", "answer": 7}],
    )
    assert graded(tmp_path / "trl", tmp_path / "out", problems=str(golds)) == EXPECTED
    assert [outcome for _, outcome, _ in graded(tmp_path / "trl", tmp_path / "out")] == [None] * 4
    assert "4 responses have no gold answer" in (tmp_path / "out/report.html").read_text()


def test_lists_of_responses_thinking_and_hostile_text(tmp_path):
    rows = [
        {"question": ATTACK, "responses": [f"Wait, {ATTACK}", "2"], "ground_truth": 2},
        {"question": "q", "message_thinking": "The answer is 1. Wait, 2.", "message_content": "2", "gold": 2},
    ]
    found = graded(write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out")
    assert found[1:] == [(None, "correct", None), (None, "correct", "wrong to right")]
    Page((tmp_path / "out/report.html").read_text()).assert_inert()


@pytest.mark.slow
def test_a_run_folder_is_read_with_other_markers(finished, tmp_path):
    audit(finished.path, tmp_path, "7", (), None)
    read = finished.episodes.query("mode == 'training' or step == 0 and mode != 'few_shot'")
    sevens = read.response.str.contains(r"\b7\b").sum()
    assert sum(bool(row["markers"]) for row in read_lines(tmp_path / "graded.jsonl")) == sevens > 0
    assert "At step 0, " in Page((tmp_path / "report.html").read_text()).text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"prompt": "a", "reply": "b"}), "line 1: no response column among 'prompt', 'reply'"),
        (json.dumps({"response": "b", "step": "last"}), "line 1: the step is 'last'"),
        ('{"response": "b"}\n{"resp\n{"response": "b"}\n{"resp', "line 2: not valid JSON"),
        ("", "has no responses"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, text, message):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(ZerorlError, match=message):
        graded(tmp_path / "a.jsonl", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_real_r1_traces_reflect(real_data, tmp_path):
    assert "100.0% of 5 responses" in audit(real_data / "r1_full_traces_math.jsonl", tmp_path, "default", (), None)
    assert "wrong to right" not in {row["turn"] for row in read_lines(tmp_path / "graded.jsonl")}
    assert {float(row["Wrong to right"]) for row in table(tmp_path, "turnarounds")} == {0}


def outcomes(rows, tmp_path):
    return [outcome for _, outcome, _ in graded(write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out")]


def asked(responses, **more):
    return [{"question": "q", "response": rf"\boxed{{{n}}}", **{k: f(n) for k, f in more.items()}} for n in responses]


@pytest.mark.parametrize(
    ("rows", "expected", "said"),
    [
        (asked([120], answer=str, ground_truth=lambda _: "126"), ["wrong"], "answer = 'ground_truth'"),
        (asked([120], output=lambda n: rf"\boxed{{{n}}}"), [None], "response = 'response', question = 'question'."),
        (asked([120], answer=lambda n: rf"\boxed{{{n}}}"), [None], "it repeats the responses"),
        (asked([120, 126, 7], answer=str), [None] * 3, "follows what each of them says"),
        (asked([1, 2], label=lambda n: n == 1), [None] * 2, "look like verdicts"),
    ],
)
def test_a_response_is_never_graded_against_itself_and_the_columns_are_named(tmp_path, capsys, rows, expected, said):
    assert outcomes(rows, tmp_path) == expected
    assert said in capsys.readouterr().err
    assert said in Page((tmp_path / "out/report.html").read_text()).text


def harness_line(name):
    line = {"doc_id": 0, "doc": {"question": "3 + 4?", "answer": "3 + 4 = 7\n#### 7"}, "target": "3 + 4 = 7\n#### 7"}
    return line | {"resps": [["It is 7."]], "filtered_resps": ["7"], "filter": name, "exact_match": 1.0}


@pytest.mark.parametrize(
    "rows",
    [
        [{"input": "user\n3 + 4?\nassistant\n", "output": "It is 7.", "gts": "7", "score": 1.0, "step": 1}],
        [{"input": "3 + 4?", "output": "It is 7.", "label": "7", "reward": 1}],
        [harness_line("strict-match"), harness_line("flexible-extract")],
        [{"completion": [{"role": "assistant", "content": [{"type": "text", "text": "1 no\nIt is 7."}]}], "gt": 7}],
        [{"messages": [{"role": "user", "content": "3 + 4?"}, {"role": "assistant", "content": "7"}], "answer": 7}],
    ],
    ids=["verl", "OpenRLHF", "lm-evaluation-harness", "content in parts", "a transcript"],
)
def test_other_tools_dumps_need_no_options(tmp_path, rows):
    assert outcomes(rows, tmp_path) == ["correct"]
    assert "'type'" not in (tmp_path / "out/graded.jsonl").read_text()


def test_thinking_that_the_prompt_opened_and_nothing_closed_is_no_answer(tmp_path):
    rows = [{"prompt": "3 + 4?\n<think>\n", "completion": text, "answer": 7} for text in ("So 7", "8?</think> So 7")]
    assert outcomes(rows, tmp_path) == ["no_answer", "correct"]


def test_the_headline_and_the_table_give_one_measure_with_its_denominator(tmp_path):
    rows = [{"question": f"q{i}", "response": "7", "gold": 7} for i in range(4)]
    rows += [{"question": "hard", "response": "8", "gold": 7}] * 16 + [
        {"question": "open", "response": "7", "gold": ""}
    ]
    headline = audit(write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out", "default", (), None)
    assert "Accuracy is 80.0%, as a mean over 5 problems (20 of the 21 responses could be graded)." in headline
    assert float(table(tmp_path / "out", "grading")[0]["Accuracy"]) == 0.8


def test_a_second_audit_leaves_nothing_of_the_first(tmp_path):
    outcomes(ROWS, tmp_path)
    assert (tmp_path / "out/tables/grading.csv").exists() and list((tmp_path / "out/figures").iterdir())
    outcomes([{"response": "7"}], tmp_path)
    assert not (tmp_path / "out/tables/grading.csv").exists() and not list(tmp_path.glob("out/figures/*"))


def test_markers_that_follow_no_stated_answer_are_not_passed_off_as_changing_nothing(tmp_path):
    responses = ["2 + 2 = 5. Wait, let me check. The answer is 4.", "The answer is 5. Wait, no. The answer is 4."]
    rows = [{"question": "What is 2 + 2?", "response": response, "answer": "4"} for response in responses]
    (tmp_path / "rollouts.json").write_text(json.dumps(rows))
    graded(tmp_path / "rollouts.json", tmp_path / "out")
    page = Page((tmp_path / "out/report.html").read_text()).text
    assert "1 went from wrong to right after it and 0 from right to wrong. That cannot be told for 1 of them" in page


def headline(rows, tmp_path, *columns, problems=None):
    return audit(write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out", "default", columns, problems)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (r"<think>So the answer is 11.</think>We have 3*3 = 9. Let me check: \boxed{11}", "stayed right"),
        (r"Fill in $5 + 6 = \boxed{}$. So 5 + 5 = 10. Wait, one more: \boxed{11}", "no answer yet"),
        (r"Fill in $5 + 6 = \boxed{\phantom{00}}$. Let me check. \boxed{11}", "no answer yet"),
        (r"Fill in $5 + 6 = \boxed{?}$. Let me check. The answer is 10. Wait, no. \boxed{11}", "wrong to right"),
        (r"<think>So the answer is 10.</think>Let me check: \boxed{11}", "wrong to right"),
    ],
)
def test_only_a_stated_answer_that_later_changes_is_wrong_to_right(tmp_path, response, expected):
    file = write_lines(tmp_path / "a.jsonl", [{"response": response, "gold": 11}])
    assert graded(file, tmp_path / "out") == [(None, "correct", expected)]


def test_rows_are_one_problem_only_if_a_question_or_an_id_says_so(tmp_path):
    rows = [{"response": "2", "gold": 2}] * 3 + [{"response": "1", "gold": 9}]
    assert "Accuracy is 75.0%, as a mean over 4 problems" in headline(rows, tmp_path)
    rows = [row | {"problem_id": row["gold"]} for row in rows]
    assert "Accuracy is 50.0%, as a mean over 2 problems" in headline(rows, tmp_path)


@pytest.mark.parametrize("has_verdicts", [True, False])
def test_an_answer_column_that_follows_the_responses_gets_a_question_whose_advice_works(tmp_path, has_verdicts):
    rows = [
        {"question": f"q{i}?", "response": f"The answer is {i}.", "answer": i, "key": i if i < 3 else -1}
        for i in range(20)
    ]
    rows = [row | {"is_correct": row["answer"] == row["key"]} for row in rows] if has_verdicts else rows
    with pytest.raises(ZerorlError, match="which column is the gold answer\\? The column 'answer' may not be"):
        headline(rows, tmp_path)
    assert "Accuracy is 15.0%" in headline(rows, tmp_path, "answer=key")
    golds = write_lines(tmp_path / "golds.jsonl", [{"question": row["question"], "answer": row["key"]} for row in rows])
    assert "Accuracy is 15.0%" in headline(rows, tmp_path, problems=str(golds))
    assert "Accuracy" not in headline(rows, tmp_path, "answer=")


def test_the_dumps_own_verdicts_vouch_for_its_golds_and_are_set_beside_ours(tmp_path, capsys):
    rows = [{"question": f"q{i}", "prediction": f"So {i or 5}.", "answer": i, "is_correct": i > 1} for i in range(40)]
    rows += [{"question": "hard", "prediction": "So 1.", "answer": 2, "is_correct": False}]
    assert "Accuracy is 95.1%" in headline(rows, tmp_path)
    assert (
        "calls 92.7% of 41 responses right. zerorl accepts 1 that it calls wrong, and rejects 0"
        in capsys.readouterr().err
    )


def test_a_dump_over_steps_shows_its_first_and_last(tmp_path):
    rows = [
        {"step": s, "question": f"q{i}", "response": str(int(i < s)), "gold": 1}
        for s in range(1, 10)
        for i in range(10)
    ]
    said = headline(rows, tmp_path)
    assert said.startswith("From step 1 to step 9, ") and said.endswith("accuracy from 10.0% to 90.0%.")
    names = [row["Responses of"] for row in table(tmp_path / "out", "grading")]
    assert (names[0], names[-1]) == ("step 1", "step 9")


def test_a_csv_with_no_response_column_is_told_its_real_header(tmp_path):
    lines = [
        ["", "question", "reply", "answer"],
        *([i, "One,\ntwo, or, three?", "a, b,\nc, d, e, f", 1] for i in range(9)),
    ]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(lines)
    with pytest.raises(ZerorlError, match="no response column among 'question', 'reply', 'answer'"):
        graded(tmp_path / "a.csv", tmp_path / "out")


def test_an_audit_knows_the_options_and_names_a_damaged_row(tmp_path, capsys):
    rows = [
        {"question": "Day?", "choices": ["Sunday", "Tuesday"], "gold": "Tuesday", "response": "The answer is B."}
    ] * 2
    assert outcomes([*rows, rows[0] | {"gold": "\frac12"}], tmp_path) == ["correct"] * 2
    assert "line 3: the answer holds" in capsys.readouterr().err


def test_a_dump_reads_the_same_however_it_was_saved(tmp_path):
    frame = pd.DataFrame({"question": ["a", "b"], "responses": [["1", "It's 2."], ["3", "4"]], "gold": [2, 3]})
    (saved := tmp_path / "saved").mkdir()
    frame.to_csv(saved / "a.csv")
    frame.to_json(saved / "a.json")
    frame.to_excel(saved / "a.xlsx")
    frame.to_parquet(saved / "a.parquet")
    datasets.Dataset.from_pandas(frame).save_to_disk(saved / "folder")
    for source in saved.iterdir():
        assert [outcome for _, outcome, _ in graded(source, tmp_path / "out")] == [
            "wrong",
            "correct",
            "correct",
            "wrong",
        ]
