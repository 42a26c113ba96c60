import csv
import datetime
import io
import json

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zerorl import ZerorlError, grade, load_problems
from zerorl.problems import reading
from zerorl.problems.sources import read_source, set_name
from zerorl.spec.task import DataSpec

from support.harness import write_lines
from support.tables import pairs, workbook

ROWS = [
    ('A café sells 5, then 20 "large" cups; how many?', "025"),
    ("Half of one,\nas a fraction?", "1/2"),
    ("Which is missing (€)?", "NA"),
    ("Ten percent of 15?", "1.50"),
]
RECORDS = [{"question": question, "answer": answer} for question, answer in ROWS]


def delimited(rows, header=("question", "answer"), **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([header, *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("a.json", "\n".join(map(json.dumps, RECORDS))),
        ("a.JSONL", json.dumps(RECORDS, indent=2, ensure_ascii=False)),
        ("a.json", json.dumps({"name": "mine", "data": RECORDS})),
        ("a.json", pd.DataFrame(RECORDS).to_json()),
        ("a.json", pd.DataFrame(RECORDS).to_json(orient="split")),
        ("a.json", pd.DataFrame(RECORDS).to_json(orient="index")),
        ("a.csv", delimited(ROWS, (" PROBLEM ", "Final Answer"))),
        ("a.csv", "sep=;\nMy sheet, 2026;\n;\n" + delimited([*ROWS, ("", "")], delimiter=";")),
        ("a.csv", delimited(ROWS[:2]) + delimited(ROWS[2:])),
        ("a.tsv", delimited(ROWS, delimiter="\t")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.replace("\r\n", "\n").replace("\n", "\r\n").encode(encoding))
    assert pairs(tmp_path / name) == ROWS


def test_tables_in_memory_and_binary_files(tmp_path):
    frame = pd.DataFrame(RECORDS)
    frame.to_parquet(tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", [["Notes"]], [["Title"], [], ["Question", "Answer"], *ROWS[:2], [], *ROWS[2:]])
    dataset = datasets.Dataset.from_list(RECORDS)
    in_memory = [frame, RECORDS, dataset, datasets.DatasetDict(train=dataset), load_problems(frame)]
    assert [pairs(source) for source in [*in_memory, tmp_path / "a.parquet", tmp_path / "a.xlsx"]] == [ROWS] * 7


def test_numbers_stay_as_written(tmp_path):
    written = ["1.10", "12345678901234567890123", "1e-7", "0"]
    (tmp_path / "a.jsonl").write_text("".join(f'{{"question": "q{n}", "answer": {n}}}\n' for n in written))
    assert [answer for _, answer in pairs(tmp_path / "a.jsonl")] == written
    frame = pd.DataFrame({"question": list("abc"), "answer": [1e-7, None, 3.0], "level": [1, None, 2]})
    assert [(p.answer, p.level) for p in load_problems(frame)] == [("0.0000001", 1), ("3.0", 2)]


def test_a_workbooks_number_formats_are_part_of_the_answer(tmp_path):
    path, cells = tmp_path / "a.xlsx", [(25, "000"), (0.35, "0%"), (1 / 3, "# ?/?"), (0.1 + 0.2, "General")]
    book = workbook(path, [["question", "answer"], *([f"q{i}", value] for i, (value, _) in enumerate(cells))])
    for row, (_, style) in enumerate(cells, 2):
        book.worksheets[1].cell(row, 2).number_format = style
    book.save(path)
    assert [answer for _, answer in pairs(path)] == ["025", "35%", "1/3", "0.3"]


def test_a_workbook_with_dates_or_several_sheets_is_not_guessed_at(tmp_path):
    path, header = tmp_path / "a.xlsx", ["question", "answer"]
    workbook(path, [header, ["Half?", datetime.date(2026, 1, 2)]], [header, ["One?", 1]])
    with pytest.raises(ZerorlError, match="sheets Sheet1, Sheet2"):
        load_problems(path)
    with pytest.raises(ZerorlError, match="row 2: the answer is the date"):
        load_problems(f"{path}:Sheet1")
    assert pairs(f"{path}:Sheet2") == [("One?", "1")]


@pytest.mark.parametrize(
    "content",
    [
        "One and one?",
        "Question:\nOne and one?\nAnswer:\nLet's think step by step.\n",
        "<|im_start|>system\nHelp.<|im_end|>\n<|im_start|>user\nOne and one?\nPlease reason step by step, and box it."
        "<|im_end|>\n<|im_start|>assistant\n",
    ],
)
def test_the_verl_layout(tmp_path, content):
    row = {
        "data_source": "mine",
        "prompt": [{"role": "system", "content": "Help."}, {"role": "user", "content": content}],
        "reward_model": {"style": "rule", "ground_truth": "02"},
        "extra_info": {"index": 7, "level": 3},
    }
    pd.DataFrame([row]).to_parquet(tmp_path / "train.parquet")
    for source in (tmp_path / "train.parquet", pd.read_parquet(tmp_path / "train.parquet")):
        (problem,) = load_problems(source)
        assert (problem.id, problem.question, problem.answer, problem.level) == ("7", "Help.\n\nOne and one?", "02", 3)


def test_golds_come_from_worked_solutions():
    rows = [
        {"question": "a", "answer": "2 * 3 = <<2*3=6>>6\n#### 6"},
        {"problem": "b", "solution": r"So $\boxed{1}$ and $\boxed{2}$.", "level": "Level 4", "type": "Algebra"},
        {"problem": "c", "solution": "34", "level": "Level ?"},
        {"problem": "d", "solution": "We add them up and get 7."},
    ]
    problems = load_problems(rows)
    assert [(p.answer, p.level, p.subject) for p in problems] == [
        ("6", None, None),
        ("1, 2", 4, "Algebra"),
        ("34", None, None),
    ]
    assert problems[0].solution == rows[0]["answer"]
    assert list(problems.dropped().question) == ["d"]


def test_columns_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_text(delimited(ROWS, ("Aufgabe", "Lösung")), encoding="utf-8")
    assert pairs(tmp_path / "a.csv", columns={"question": "aufgabe", "answer": "Lösung"}) == ROWS
    with pytest.raises(ZerorlError, match="no question column among 'Aufgabe', 'Lösung'"):
        load_problems(tmp_path / "a.csv")
    with pytest.raises(ZerorlError, match="Did you mean 'Lösung'"):
        load_problems(tmp_path / "a.csv", columns={"question": "Aufgabe", "answer": "Losung"})


GOOD = b'{"question": "a", "answer": "1"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"question": "a", "answer": "1", "answer": "2"}', "line 1: .* two values"),
        ("a.json", b'[\n{"question": "a", "answer": "1"},\n]', "line 3: not valid JSON|line 2: not valid JSON"),
        ("a.json", b"[" * 100_000, "not valid JSON"),
        ("a.csv", b'question,answer\n"a,1\nb,2\n', "line 2: a quotation mark"),
        ("a.csv", b"question,answer,Answer\na,1,2\n", "two columns are called"),
        ("a.csv", b"question,notes\na,1\n", "no answer column"),
        ("a.csv", "question,answer\nA café?,1\n".encode("cp1252"), r"(?s)near .*caf.xe9.*CSV UTF-8"),
        ("a.csv", "question,answer\nСколько,1\n".encode("cp1251"), "another encoding"),
        ("a.arrow", b"question,answer", "not as save_to_disk writes"),
        ("a.csv", b"question,answer\n", "has no rows"),
        ("a.csv", b"", "has no rows"),
        ("a.xlsx", b"question,answer", "not a readable xlsx"),
        ("a.parquet", b"question,answer", "not a readable Parquet"),
        ("a.docx", b"", "save it as"),
    ],
)
def test_a_broken_file_gets_its_name_line_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ZerorlError, match=message) as error:
        load_problems(tmp_path / name)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("a.jsonl", b'{"question": "b", "answer": "2"\n', "not valid JSON"),
        ("a.jsonl", b'{"question": "b\n', "not valid JSON"),
        ("a.jsonl", b'{"question": "\\sqrt2", "answer": "1"}\n', "not valid JSON"),
        ("a.jsonl", b"[1]\n", "expected an object"),
        ("a.jsonl", b'{"answer": "2"}\n', "no question column"),
        ("a.jsonl", b'{"question": "b", "answer": "\\frac12"}\n', "lost its backslash"),
        ("a.jsonl", b'{"question": "\\ud83d", "answer": "1"}\n', "half of a Unicode"),
        ("a.csv", b"One, two,3\n", "3 cells under 2"),
        ("a.csv", b"b\n", "1 of 2 cells"),
        ("a.csv", b"b\0\0,1\n", "a NUL byte"),
    ],
)
@pytest.mark.parametrize("place", [0, 5, 30])
def test_one_damaged_row_is_left_out_and_named_but_many_refuse_the_file(tmp_path, name, row, cause, place):
    template, header = (
        (b"q%d,%d\n", [b"question,answer\n"]) if name == "a.csv" else (b'{"question": "q%d", "answer": %d}\n', [])
    )
    good, path = [template % (i, i) for i in range(30)], tmp_path / name
    path.write_bytes(b"".join([*header, *good[:place], row, *good[place:]]))
    problems, line = load_problems(path), f"line {place + len(header) + 1}"
    assert [problem.answer for problem in problems] == list(map(str, range(30)))
    (reason,) = problems.dropped("damaged").reason
    assert f"{name}, {line}: " in reason and cause in reason and reason in repr(problems)
    path.write_bytes(b"".join([*header, *good, *[row] * 5]))
    with pytest.raises(ZerorlError, match=f"(?s){cause}.*5 of the 35 rows are damaged"):
        load_problems(path)


def test_what_save_to_disk_wrote_loads(tmp_path):
    dataset = datasets.Dataset.from_list(RECORDS)
    dataset.save_to_disk(tmp_path / "one", num_shards=2)
    datasets.DatasetDict(train=dataset.select([0, 1]), test=dataset.select([3])).save_to_disk(tmp_path / "two")
    assert pairs(tmp_path / "one") == ROWS
    assert pairs(tmp_path / "two") == pairs(next(tmp_path.glob("two/train/*.arrow"))) == ROWS[:2]
    assert pairs(f"{tmp_path}/two:test") == pairs(tmp_path / "two/test") == ROWS[3:]
    assert [p.answer for p in read_source(tmp_path / "two", DataSpec(), "test")] == [ROWS[3][1]]
    with pytest.raises(ZerorlError, match=r"no split 'dev'\. It has train, test"):
        load_problems(f"{tmp_path}/two:dev")


def test_the_advice_for_any_other_folder_works(tmp_path):
    (tmp_path / "data").mkdir()
    for split in ("test", "train"):
        pd.DataFrame(RECORDS).to_parquet(tmp_path / f"data/{split}-00000.parquet")
    with pytest.raises(ZerorlError, match="such as") as error:
        load_problems(tmp_path)
    named = str(error.value).partition("such as ")[2].partition(".\n")[0]
    assert "train" in named and pairs(named) == ROWS


def test_a_list_of_numbers_is_an_answer_in_order_however_it_was_saved(tmp_path):
    frame = pd.DataFrame({"question": ["Ranks?", "Ones?"], "answer": [[4, 1, 2], [1, 1]]})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, *tmp_path.iterdir()):
        ranks, ones = load_problems(source)
        assert (ranks.answer, ones.answer) == ("[4, 1, 2]", "[1, 1]")
        assert [grade(rf"\boxed{{{text}}}", ranks).correct for text in ("[4, 1, 2]", "1, 2, 4")] == [True, False]


def test_a_table_or_a_context_is_part_of_the_question():
    rows = [{"question": "How many pets in all?", "table": f"cats {n}\ndogs {7 - n}", "answer": "7"} for n in (3, 5)]
    assert [q for q, _ in pairs(rows)] == [f"cats {n}\ndogs {7 - n}\nHow many pets in all?" for n in (3, 5)]
    assert len(load_problems([*rows, rows[0] | {"question": None}]).dropped("unusable")) == 1
    row = {"context": "A shop.", "table_title": "Pets", "table": "cats | 3", "question": "Cats?", "answer": 3}
    assert pairs([row]) == [("A shop.\nPets\ncats | 3\nCats?", "3")]
    row = {"chart": "cats 3", "task": "Cats?", "answer": 3}
    assert pairs([row], columns={"question": ["chart", "task"]}) == pairs([row], columns="{question: [chart, task]}")
    assert pairs([row], columns={"question": ["chart", "task"]}) == [("cats 3\nCats?", "3")]
    with pytest.raises(ZerorlError, match="no column 'chrat'"):
        load_problems([row], columns={"question": ["chrat", "task"]})
    with pytest.raises(ZerorlError, match="one column for each"):
        load_problems([row], columns={"answer": ["chart", "task"]})


def test_the_gold_is_in_whichever_column_is_filled():
    choice = {"question": "Two?", "options": ["(A)1", "(B)2"], "label": "B", "answer": None}
    cloze = {"question": "Three?", "options": None, "label": None, "answer": "3"}
    assert [answer for _, answer in pairs([choice])] == ["B"]
    assert [answer for _, answer in pairs([choice, cloze])] == ["B", "3"]
    # Beside an answer, a label is something else, and does not stand in for a missing one.
    assert pairs([{"question": "a", "answer": "7", "label": 1}, {"question": "b", "answer": "", "label": 0}]) == [
        ("a", "7")
    ]


def test_a_float_that_a_program_printed_is_matched_by_its_exact_value():
    (problem,) = load_problems(pd.DataFrame({"question": ["A third?"], "answer": [1 / 3]}))
    assert [grade(f"The answer is {text}.", problem).correct for text in ("1/3", "0.33")] == [True, False]


def test_a_tsv_without_quoting(tmp_path):
    (tmp_path / "a.tsv").write_text('question\tanswer\n"Pi" to one digit?\t3\n')
    assert pairs(tmp_path / "a.tsv") == [('"Pi" to one digit?', "3")]


def test_limits_are_refused(tmp_path, monkeypatch):
    with (tmp_path / "big.jsonl").open("wb") as file:
        file.truncate(2**32 + 2**20)
    with pytest.raises(ZerorlError, match="over the limit of 4,096 MB"):
        load_problems(tmp_path / "big.jsonl")
    monkeypatch.setattr(reading, "MAX_PROBLEMS", 3)
    (tmp_path / "a.csv").write_text(delimited(ROWS), encoding="utf-8")
    for source in (RECORDS, tmp_path / "a.csv", write_lines(tmp_path / "a.jsonl", RECORDS)):
        with pytest.raises(ZerorlError, match="over 3 problems"):
            load_problems(source)


def test_the_catalogue_reads_a_local_folder(tmp_path, monkeypatch):
    write_lines(tmp_path / "gsm8k_train.jsonl", RECORDS[:2])
    write_lines(tmp_path / "gsm8k_test.jsonl", RECORDS[1:])
    write_lines(tmp_path / "math500.jsonl", RECORDS[:1])
    assert pairs("MATH-500", folder=tmp_path) == ROWS[:1]
    monkeypatch.setenv("ZERORL_DATA", str(tmp_path))
    assert pairs("GSM8K:test") == ROWS[1:]
    assert pairs("gsm8k", exclude="gsm8k") == ROWS[:1]
    with pytest.raises(ZerorlError, match=r"has no aime24\.jsonl"):
        load_problems("aime24")
    with pytest.raises(ZerorlError, match="Did you mean 'gsm8k'"):
        load_problems("gms8k")
    assert [set_name(s) for s in ("MATH-500", "gsm8k:test", "a/b c.csv", "org/set")] == [
        "math500",
        "gsm8k-test",
        "b-c",
        "set",
    ]


def test_hub_ids_go_through_datasets(tmp_path, monkeypatch):
    """A repository laid out on disk as on the hub, with a config for each subject."""
    repository = tmp_path / "repository"
    repository.mkdir()
    card = "---\nconfigs:\n"
    for config, (train, test) in {"algebra": (0, 1), "geometry": (2, 3)}.items():
        card += f"- config_name: {config}\n  data_files:\n"
        for split, row in (("train", train), ("test", test)):
            pd.DataFrame([RECORDS[row]]).to_parquet(repository / f"{config}-{split}.parquet")
            card += f"  - split: {split}\n    path: {config}-{split}.parquet\n"
    (repository / "README.md").write_text(card + "---\n")
    with pytest.raises(ZerorlError, match="Cannot load 'org/set' from the hub"):
        load_problems("org/set")
    load, names = datasets.load_dataset, datasets.get_dataset_config_names
    monkeypatch.setattr(datasets, "load_dataset", lambda _, name: load(str(repository), name, cache_dir=tmp_path / "c"))
    monkeypatch.setattr(datasets, "get_dataset_config_names", lambda _: names(str(repository)))
    assert pairs("org/set") == [ROWS[0], ROWS[2]]
    assert pairs("org/set:test") == [ROWS[1], ROWS[3]]
    assert pairs("org/set:geometry") == [ROWS[2]]
    assert pairs("org/set:geometry:test") == [ROWS[3]]


cell = st.text("ab é€\"',;|\t\n0123/.\\{}-", min_size=1, max_size=12).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(cell, cell), min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t", "json"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_any_table_comes_back_as_written(tmp_path_factory, rows, form, encoding, newline, title):
    if form == "json":
        text = "".join(json.dumps({"Problem": q, "ANSWER": a}, ensure_ascii=False) + "\n" for q, a in rows)
    else:
        text = "Sheet one\n\n" * title + delimited(rows, delimiter=form, lineterminator="\n")
    path = tmp_path_factory.getbasetemp() / ("any.jsonl" if form == "json" else "any.csv")
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert [(p.question, p.answer) for p in read_source(path, DataSpec())] == rows


@given(st.integers(0, 10**6))
def test_a_cut_jsonl_file_is_never_read_short_in_silence(tmp_path_factory, cut):
    text = "".join(json.dumps(record) + "\n" for record in RECORDS)
    text = text[: 1 + cut % len(text)]
    path = tmp_path_factory.getbasetemp() / "cut.jsonl"
    path.write_text(text)
    if text.rstrip().endswith("}"):
        assert pairs(path) == ROWS[: text.count("}")]
    elif "\n" in text:
        assert f"line {text.count(chr(10)) + 1}: not valid JSON" in repr(load_problems(path))
    else:
        with pytest.raises(ZerorlError, match=f"line {text.count(chr(10)) + 1}"):
            load_problems(path)
