"""Settings and models that are given beside a preset or a run reach it as the user meant them."""

import pytest
import yaml

import zerorl
from zerorl.spec.loading import dump_spec, load_spec
from zerorl.study.plan import load_plan

from support.harness import TINY, needs_methods, read_lines, write_lines

ROWS = [{"question": f"What is {i} + 1?", "answer": i + 1} for i in range(30)]
UNTRAINED = {key: value for key, value in TINY.items() if not key.startswith("data.")}


def test_a_presets_filters_do_not_follow_onto_another_source(tmp_path):
    mine = {"data.source": str(write_lines(tmp_path / "mine.jsonl", ROWS))}
    assert (
        load_spec("quickstart").data.levels == load_spec("quickstart", {"data.source": "stories"}).data.levels == (1, 2)
    )
    assert load_spec("quickstart", mine).data.levels is None
    assert load_spec(load_spec("quickstart", {"seed": 1}), mine).data.levels is None
    assert load_spec("passkey", mine).data.drop_overlap
    plan = load_plan({"question": "?", "base": "quickstart", "arms": {"theirs": {}, "mine": mine}})
    assert [arm.spec.data.levels for arm in plan.arms] == [(1, 2), None]


def test_filters_that_the_user_asked_for_stay(tmp_path):
    mine, levels = {"data.source": "mine.jsonl"}, {"data.levels": "1-2"}
    (tmp_path / "spec.yaml").write_text("data: {source: math, levels: 1-2}")
    specs = [load_spec("quickstart", mine | levels), load_spec(load_spec("quickstart", levels), mine)]
    assert [spec.data.levels for spec in [*specs, load_spec(tmp_path / "spec.yaml", mine)]] == [(1, 2)] * 3


@needs_methods
def test_a_requests_further_fields_are_sent_as_typed(tmp_path):
    extra = {"user": "123", "stop": ["1", "true"], "seed": 7, "min_p": 0.05, "echo": False}
    (tmp_path / "a.yaml").write_text(dump_spec(spec := load_spec("endpoint", {"endpoint.extra": extra})))
    typed = 'endpoint.extra={user: "123", stop: ["1", "true"], seed: 7, min_p: 0.05, echo: false}'
    for found in (spec, load_spec(tmp_path / "a.yaml"), load_spec("endpoint", [typed]), load_spec(spec, {"seed": 1})):
        assert repr(found.endpoint.extra) == repr(extra)
    assert yaml.safe_load(dump_spec(load_spec("endpoint", [typed])))["endpoint"]["extra"] == extra


def test_a_run_is_scored_from_another_directory_and_without_its_training_file(guesser, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    write_lines(project / "train.jsonl", ROWS)
    run = zerorl.run(load_spec("quickstart", UNTRAINED | {"model": guesser, "data.source": "train.jsonl"}), "runs/a")
    monkeypatch.chdir(tmp_path)
    again = zerorl.evaluate(project / "runs/a", out="again")
    assert set(again.episodes.question) == set(
        zerorl.load_run(project / run.path).episodes.query("mode == 'greedy'").question
    )
    (project / "train.jsonl").unlink()
    scored = zerorl.evaluate(project / "runs/a", {"eval.sets": "riddles", "eval.limit": 4}, out="scored")
    assert "eval/riddles/greedy" in scored.metrics
    with pytest.raises(zerorl.ZerorlError, match=r"no file train\.jsonl"):
        zerorl.evaluate(project / "runs/a", out="lost")


@needs_methods
def test_a_run_names_the_damaged_rows_of_an_evaluation_set(tiny_spec, tmp_path, capsys):
    file = write_lines(tmp_path / "test.jsonl", [*ROWS[:4], {"question": "\frac12?", "answer": 1}])
    zerorl.run(tiny_spec({"eval.sets": [file], "stages": "none"}), tmp_path / "run")
    assert "test.jsonl, line 5: the question holds" in capsys.readouterr().err
    assert [row["id"] for row in read_lines(tmp_path / "run/dropped.jsonl") if row["filter"] == "damaged"] == ["line 5"]
