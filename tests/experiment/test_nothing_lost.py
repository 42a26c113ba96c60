"""Finished work and the user's own files outlast whatever is run next."""

import shutil
from pathlib import Path

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.report.comparison_page import write_comparison
from zerorl.store.run_folder import RunFolder
from zerorl.train.grpo import GrpoTrainer

from support.harness import cli
from support.project import run

pytestmark = pytest.mark.usefixtures("here")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    "second",
    [{"question": "And KL?", "arms": {"usual": {}, "kl": {"grpo.kl": 0.1}}}, {"seeds": [5]}, {"question": "Really?"}],
)
@pytest.mark.slow
def test_another_study_on_the_same_settings_gets_another_folder(settings, second):
    study = {"question": "Clip?", "set": settings, "arms": {"usual": {}, "high": {"grpo.clip_high": 1}}, "seeds": [0]}
    first = zerorl.ablate(study)
    before = contents(first.path)
    other = zerorl.ablate(study | second)
    assert (other.path / "report.html").exists()
    assert contents(first.path) == before
    assert (zerorl.ablate(study).path, zerorl.ablate(study | second).path) == (first.path, other.path)


@pytest.mark.slow
def test_a_named_study_folder_keeps_the_report_of_what_its_plan_drops(settings):
    zerorl.ablate({"set": settings, "seeds": [0]}, "out")
    first = Path("out/report.html").read_bytes()
    zerorl.ablate({"set": settings, "seeds": [5]}, "out")
    zerorl.ablate({"set": settings, "seeds": [5, 0]}, "out")
    assert [file.read_bytes() for file in Path("out").glob("report-*.html")] == [first]


@pytest.mark.parametrize("fault", ["cut short", "no memory"])
def test_an_extension_that_cannot_begin_touches_nothing(settings, monkeypatch, fault):
    first = run(settings)
    if fault == "cut short":
        (checkpoint := first.path / "checkpoint.pt").write_bytes(checkpoint.read_bytes()[:-1000])
    else:
        monkeypatch.setattr(GrpoTrainer, "update", lambda *_: (_ for _ in ()).throw(MemoryError()))
    before = contents(first.path)
    with pytest.raises(ZerorlError if fault == "cut short" else MemoryError):
        zerorl.run(zerorl.load_spec(first.spec, {"grpo.steps": 4}), first.path)
    assert contents(first.path) == before
    assert zerorl.run(first.spec, first.path).status == "finished"


def test_an_extension_keeps_the_model_and_the_report_of_the_earlier_end(settings):
    first = run(settings | {"keep_checkpoints": 1})
    model, report = (first.path / "model/model.safetensors").read_bytes(), (first.path / "report.html").read_bytes()
    zerorl.run(zerorl.load_spec(first.spec, {"grpo.steps": 8}), first.path)
    assert sorted(path.name for path in first.path.glob("checkpoints/*")) == ["step-00002", "step-00006"]
    assert (first.path / "checkpoints/step-00002/model.safetensors").read_bytes() == model
    assert (first.path / "report-step-2.html").read_bytes() == report


@pytest.mark.slow
def test_only_a_page_that_zerorl_wrote_is_replaced(settings, finished):
    study = zerorl.ablate({"set": settings, "seeds": [0]}, "study")
    for name, arguments in {
        "index": [study.path, study.path],
        "thesis": [finished.path, "--out", "thesis.html"],
    }.items():
        (own := Path(f"{name}.html")).write_text("<h1>Mine</h1>")
        assert "was not written by zerorl" in cli("report", *arguments).stderr
        assert own.read_text() == "<h1>Mine</h1>"
    for _ in range(2):
        write_comparison([RunFolder(finished.path), RunFolder(study.runs["base"][0].path)], Path("comparison.html"))


def test_a_spec_of_the_users_own_in_the_output_folder_is_not_replaced(guesser):
    Path("mine").mkdir()
    Path("mine/spec.yaml").write_text(text := f"# My notes.\nmodel: {guesser}\n")
    with pytest.raises(ZerorlError, match=r"holds other files, such as spec.yaml"):
        zerorl.run("mine/spec.yaml", "mine")
    assert Path("mine/spec.yaml").read_text() == text


def test_an_audit_leaves_the_users_files_among_its_figures(finished):
    from zerorl.experiment.audit import audit

    audit(finished.path, Path("audit"), "default", (), None)
    shutil.copy(finished.path / "spec.yaml", "audit/tables/mine.csv")
    audit(finished.path, Path("audit"), "strict", (), None)
    assert Path("audit/tables/mine.csv").exists()
