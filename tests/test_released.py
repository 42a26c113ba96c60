"""The two promises: a release's programs keep working, and what it stored keeps opening. See `released/record.py`."""

import csv
import html
import io
import json
import shutil
import sys
import tarfile
from dataclasses import replace
from functools import reduce
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import zerorl
from zerorl.notebook import default_folder
from zerorl.report.run_page import write_report
from zerorl.store.run_folder import RunFolder
from zerorl.study.folders import default_folder as study_folder
from zerorl.study.plan import load_plan

from released import record
from support.harness import ROOT

RELEASES = {"678d9f5": record.INTERRUPTED, "6658149": record.INTERRUPTED | record.SINCE_FORMAT_2}
"""Each release's commit, and the runs that were interrupted under it."""
SURFACES = {commit: json.loads((ROOT / f"tests/released/{commit}.json").read_text()) for commit in RELEASES}
NEVER_SHOWN = {f"zerorl.steps:Grpo.{name}" for name in ("retry_on_oom", "refresh", "exact_weights")}
"""The recordings list every method of a public class. No manual or notebook showed these, which the learner has."""


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    with tarfile.open(ROOT / f"tests/released/{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for module in ("mine", "theirs"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    yield json.loads((tmp_path / "expected.json").read_text())
    for module in ("mine", "theirs"):
        sys.modules.pop(module, None)


def without_cut_offs(then):
    """The releases read an answer from a response that was cut off. None of those in these runs was right."""
    for row in then["metrics"]:
        row.pop("train/no_answer", None)
    for row in (row for row in then["episodes"] if row["stop"] == "length"):
        row |= dict.fromkeys(("extracted", "outcome", "reason", "rule"))
    return then


def assert_holds(now, then, tolerance=1e-9):
    """Every value that the release read is read now. There may be more."""
    assert (now["status"], {key: now["spec"][key] for key in then["spec"]}) == (then["status"], then["spec"])
    for table in ("metrics", "episodes"):
        assert len(now[table]) == len(then[table]) > 0
        for new, old in zip(now[table], then[table], strict=True):
            known = {key: value for key, value in old.items() if value is not None}
            assert {key: new[key] for key in known} == pytest.approx(known, abs=tolerance)


@pytest.mark.parametrize(
    ("release", "name"),
    [(c, name) for c, surface in SURFACES.items() for name in surface["names"] if name not in NEVER_SHOWN],
)
def test_a_released_name_takes_the_calls_that_it_took(release, name):
    module, _, path = name.partition(":")
    assert path.partition(".")[0] in import_module(module).__all__
    value = reduce(getattr, path.split("."), import_module(module))
    if then := SURFACES[release]["names"][name]:
        now = record.parameters(value)
        positional = [parameter for parameter in then if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[: len(positional)] == positional
        assert all(parameter in now for parameter in then)
        assert all(default is not None for *_, default in (parameter for parameter in now if parameter not in then))


def test_released_commands_settings_presets_and_notebook_parameters_remain(release):
    now, then = record.surface(), SURFACES[release]
    assert then["settings"].items() <= now["settings"].items()
    assert set(then["presets"]) <= set(now["presets"])
    for kind in ("commands", "notebooks"):
        for name, parameters in then[kind].items():
            assert [parameter for parameter in parameters if parameter not in now[kind][name]] == []


def test_released_runs_open_whole_in_the_folders_that_their_commands_name(expected, release):
    for name, (preset, settings) in (record.FINISHED | RELEASES[release]).items():
        folder = default_folder(preset, zerorl.load_spec(preset, settings))
        assert str(folder) == expected["folders"][name]
        assert_holds(record.contents(zerorl.load_run(folder)), expected["runs"][name])
        write_report(RunFolder(folder))
        assert "responses match" in zerorl.widgets.explore(folder).html()
    assert "beam" in zerorl.widgets.searches(expected["folders"]["search"]).html()


@pytest.mark.parametrize(("release", "name"), [(commit, name) for commit, runs in RELEASES.items() for name in runs])
def test_an_interrupted_run_ends_as_the_release_would_have_ended_it(expected, release, name, capsys):
    run = zerorl.run(zerorl.load_spec(*RELEASES[release][name]), expected["folders"][name])
    assert "Resuming after step" in capsys.readouterr().err
    for row in expected["unbroken"][name]["metrics"] if release == "678d9f5" else ():
        row.pop("train/clipped")  # That release left skipped tokens out of this share.
    if name == "closure":  # Its name ends in its digest.
        expected["unbroken"][name]["spec"].pop("grpo.advantage")
    assert_holds(record.contents(run), without_cut_offs(expected["unbroken"][name]), tolerance=1e-3)


def test_a_released_run_still_refuses_an_edited_reward(expected, tmp_path):
    (tmp_path / "mine.py").write_text(record.REWARD.replace("100", "10"))
    with pytest.raises(zerorl.ZerorlError, match="The reward of the run"):
        zerorl.run(zerorl.load_spec(*record.INTERRUPTED["custom-reward"]), expected["folders"]["custom-reward"])


def test_a_released_run_is_scored_as_it_scored_itself(expected):
    then = expected["runs"]["grpo"]["metrics"]
    for step in (0, 4):
        scored = zerorl.evaluate(f"{expected['folders']['grpo']}@{step}")
        assert scored.metrics["eval/heldout/greedy"][0] == then[step]["eval/heldout/greedy"]


def test_what_a_released_model_trained_on_is_not_held_out(expected):
    parent = zerorl.load_run(expected["folders"]["grpo"])
    trained = set(parent.episodes.query("set == 'train'").question)
    rows = [{"question": question, "answer": 1} for question in [*trained, "What is new?"]]
    scored = zerorl.evaluate(parent, {"eval.sets": rows})
    assert f"{len(trained)} of which it was trained on" in repr(scored)


@pytest.mark.parametrize("release", ["6658149"])
def test_a_released_branch_finds_its_start_after_its_parent_is_extended(expected):
    parent = zerorl.load_run(expected["folders"]["grpo"])
    zerorl.run(zerorl.load_spec(parent.spec, {"grpo.steps": 5}), parent.path)
    assert zerorl.evaluate("runs/branch@0").spec.model.endswith("checkpoints/step-00004")


@pytest.mark.parametrize("release", ["6658149"])
def test_a_released_run_that_the_grader_now_judges_otherwise_resumes_and_says_so(expected):
    folder = RunFolder(expected["folders"]["ppo"])
    episodes = folder.episodes(0, "heldout", "greedy")
    wrong = next(episode for episode in episodes if not episode.verdict.correct)
    wrong.verdict = replace(wrong.verdict, outcome="correct")
    folder.write_episodes(0, "heldout", "greedy", episodes)
    run = zerorl.run(zerorl.load_spec(*record.INTERRUPTED["ppo"]), folder.path)
    assert_holds(record.contents(run), expected["unbroken"]["ppo"], tolerance=1e-3)
    assert "The grader changed after step 3" in folder.report.read_text()


@pytest.mark.parametrize("release", ["6658149"])
def test_a_released_study_whose_arms_saw_other_data_has_no_verdict(expected):
    path = Path(expected["study"]["folder"])
    RunFolder(path / "runs/rl/seed1").update(data_hash="other")
    assert "the data changed between the study's runs" in html.unescape(zerorl.load_study(path).show("verdict").data)


def test_a_released_run_can_be_extended_and_its_model_keeps_its_prompt(expected):
    folder = expected["folders"]["grpo"]
    spec = zerorl.load_run(folder).spec
    assert zerorl.load_spec("quickstart", {"model": f"{folder}/model"}).prompt == spec.prompt
    moved = zerorl.load_spec("quickstart", {"model": shutil.copytree(f"{folder}/model", "moved")})
    assert (moved.prompt.template, "!" in moved.prompt.stop) == (spec.prompt.template, True)
    assert list(zerorl.run(zerorl.load_spec(spec, {"grpo.steps": 5}), folder).metrics.step) == [0, 1, 2, 3, 4, 5]


def test_a_released_study_opens_whole_and_can_take_another_seed(expected):
    then = expected["study"]
    study = zerorl.load_study(then["folder"])
    for name, text in then["tables"].items():
        columns = next(csv.reader([text.partition("\n")[0]]))[1:]
        # The corrected intervals, and the power that follows from them, are today's statistics and not stored data.
        kept = [column for column in columns if column and not column.startswith(("Corrected", "Could have seen"))]
        stored = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)[kept]
        assert study.table(name)[kept].to_csv() == stored.to_csv()
    for arm, runs in then["runs"].items():
        for seed, contents in runs.items():
            assert_holds(record.contents(study.runs[arm][int(seed)]), contents)
    assert str(study_folder(load_plan(record.STUDY))) == then["folder"]
    states = zerorl.ablate(record.STUDY | {"seeds": [0, 1, 2]}, dry_run=True).state
    assert list(states) == ["finished", "finished", "to run"] * 2
