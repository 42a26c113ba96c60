"""Inputs that would run until they were stopped are refused, or read as their real content allows."""

import re
import zipfile
from pathlib import Path

import openpyxl
import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.problems import grids
from zerorl.system.files import cache_folder

from support.harness import TINY, cli, needs_methods
from support.project import problems

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("key", ["grpo.samples_per_prompt", "eval.samples", "grpo.prompts_per_step", "max_new_tokens"])
def test_ten_million_samples_are_refused(key):
    with pytest.raises(ZerorlError, match=r"less than or equal to \d+|1,048,576 at most"):
        zerorl.load_spec("quickstart", {key: 10**7})


def test_the_samples_of_a_whole_set_are_limited(tiny_spec):
    with pytest.raises(ZerorlError, match="asks for 5,000,000 responses"):
        zerorl.run(tiny_spec({"eval.samples": 10_000, "data.heldout": 500}), "out")


def test_a_question_of_50_mb_is_dropped_and_the_others_are_read():
    Path("big.csv").write_text("question,answer\nWhat is 1 + 1?,2\n" + "word " * 10**7 + ",3\n")
    found = zerorl.load_problems("big.csv")
    assert [problem.answer for problem in found] == ["2"]
    assert found.dropped().reason.tolist() == ["the question is over 100,000 characters"]


def workbook(edit):
    book = openpyxl.Workbook()
    for row in [("question", "answer"), *(row.values() for row in problems(count=2000))]:
        book.active.append(list(row))
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("odd.xlsx", "w") as odd:
        for name in plain.namelist():
            text = plain.read(name).decode()
            odd.writestr(name, edit(text) if name.endswith("sheet1.xml") else text)
    return "odd.xlsx"


def test_empty_cells_in_the_last_column_are_not_read(monkeypatch):
    file = workbook(lambda xml: re.sub(r'(<row r="(\d+)".*?)</row>', r'\1<c r="XFD\2" s="0"/></row>', xml))
    cells, read = [], grids._cell
    monkeypatch.setattr(grids, "_cell", lambda cell: cells.append(1) or read(cell))
    assert len(zerorl.load_problems(file)) == 2000
    assert len(cells) < 10_000


def test_a_row_beyond_the_last_that_a_sheet_can_have_is_refused():
    file = workbook(lambda xml: re.sub(r'r="([AB]?)2001"', r'r="\g<1>2000000000"', xml))
    with pytest.raises(ZerorlError, match="over 1,048,576 rows"):
        zerorl.load_problems(file)


@needs_methods
def test_nested_yaml_aliases_are_refused():
    levels = ["a0: &a0 [x, x, x, x, x, x, x, x, x]", *(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 12))]
    Path("spec.yaml").write_text(f"endpoint.extra: {(table := '{' + ', '.join(levels) + '}')}")
    for spec, overrides in (("spec.yaml", None), ("quickstart", [f"endpoint.extra={table}"])):
        with pytest.raises(ZerorlError, match="with its aliases it has over 100,000 values"):
            zerorl.load_spec(spec, overrides)


def test_workers_that_do_not_fit_in_memory_are_refused(guesser, monkeypatch):
    for estimate in ("rough_memory", "least_memory"):
        monkeypatch.setattr(f"zerorl.experiment.memory_plan.{estimate}", lambda *_: 9.1e9)
    monkeypatch.setattr("zerorl.model.hardware.host_memory", lambda: 24e9)
    study = {"set": TINY | {"model": guesser}, "seeds": list(range(8))}
    with pytest.raises(ZerorlError, match=r"8 workers need at least 72.8 GB.* Use 2 at most"):
        zerorl.ablate(study, workers=8)
    assert len(zerorl.ablate(study | {"seeds": [0, 1]}, workers=8, dry_run=True)) == 2


def test_one_command_shows_and_clears_the_caches():
    table = Path(zerorl.load_spec("quickstart", {"data.source": problems(count=20_000)}).data.source)
    (own := cache_folder() / "notes.txt").write_text("Mine.")
    assert re.search(r"tables +2\.4 MB", cli("cache").stdout)
    assert "Did you mean 'tables'?" in cli("cache", "--clear", "table").stderr
    assert "Removed 2.4 MB" in cli("cache", "--clear", "all").stdout
    assert (table.exists(), own.exists()) == (False, True)
