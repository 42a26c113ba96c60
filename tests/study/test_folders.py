"""A study's folder is enough to run it again, to score it on other sets, and to list it."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import zerorl
from zerorl import ZerorlError, cli
from zerorl.study.plan import load_plan
from zerorl.study.stored_plans import _written, opened_plan
from zerorl.system import trust

from support import project
from support.harness import TINY, untimed

QUICK = TINY | {"grpo.steps": 2, "eval.samples": 0, "eval.shots": 0}
CELL = """
WEIGHT = {weight}
def brevity(response, problem):
    return -WEIGHT * len(response)
"""


@pytest.fixture
def plan(here, guesser):
    return {"set": QUICK | {"model": str(guesser)}, "seeds": [0, 1]}


def from_cell(code, name="brevity"):
    exec(code, names := {"__name__": "__main__"})
    return names[name]


def become_another_person(monkeypatch, here):
    monkeypatch.setenv("XDG_DATA_HOME", str(here / "their-data"))
    monkeypatch.setenv("ZERORL_CACHE", str(here / "their-cache"))
    monkeypatch.setattr(trust, "_trusted_here", set())


@pytest.mark.slow
def test_a_notebooks_study_runs_again_from_a_copy_in_a_new_process(plan, here, monkeypatch):
    (here / "own.py").write_text("def wrong(group):\n    return [e.verdict.correct - 1.0 for e in group]\n")
    monkeypatch.setenv("ZERORL_CACHE", str(here / "cache"))
    plan["set"] |= {"data.source": pd.DataFrame(project.problems(count=60)), "data.levels": None}
    arms = {
        "plain": {},
        "brief": {"reward.custom": from_cell(CELL.format(weight=0.01))},
        "nsr": {"grpo.advantage": "own:wrong"},
    }
    study = zerorl.ablate(plan | {"arms": arms})
    copy = shutil.copytree(study.path, here / "elsewhere" / "theirs")
    (here / "own.py").unlink()
    shutil.rmtree(here / "cache")
    become_another_person(monkeypatch, here)

    def command(*more):
        words = [sys.executable, "-m", "zerorl", "ablate", "theirs", *more]
        return subprocess.run(words, cwd=copy.parent, capture_output=True, text=True)

    assert "comes from elsewhere, and using it would run the code of" in command().stderr
    again = command("--trust", "--out", "again")
    assert again.returncode == 0 and "6 of 6 runs to do" in again.stderr, again.stderr
    assert again.stdout.splitlines()[0] == repr(study).partition(": ")[2]
    for run in ("brief/seed1", "nsr/seed0"):
        assert untimed(copy.parent / "again/runs" / run) == untimed(study.path / "runs" / run)
    assert "3 of 9 runs to do" in command("--set", "seeds=0,1,2").stderr


def test_a_folders_plug_ins_are_its_own_and_need_trust(plan, here, monkeypatch):
    (here / "own.py").write_text(CELL.format(weight=0.01))
    study = zerorl.ablate(plan | {"arms": {"brief": {"reward.custom": "own:brevity"}}, "seeds": [0]})
    (here / "own.py").write_text(CELL.format(weight=0.05))
    again = zerorl.ablate(study, "again")
    assert untimed(again.runs["brief"][0].path) == untimed(study.runs["brief"][0].path)
    edited = zerorl.ablate(plan | {"arms": {"brief": {"reward.custom": "own:brevity"}}, "seeds": [0]})
    assert untimed(edited.runs["brief"][0].path) != untimed(study.runs["brief"][0].path)

    (study.path / "plans/1.pkl").write_bytes((study.path / "plans/1.pkl").read_bytes() + b"tampered")
    with pytest.raises(ZerorlError, match="comes from elsewhere"):
        zerorl.ablate(study.path)
    become_another_person(monkeypatch, here)
    for name in (again.path, again.path / "plans/1.yaml"):
        with pytest.raises(ZerorlError, match=r"The study in .* would run the code of own:brevity"):
            zerorl.ablate(name, dry_run=True)
    assert zerorl.ablate(again.path, dry_run=True, trust=True).state.tolist() == ["finished"]


@pytest.mark.parametrize(
    "line", ['WORD = "q7x9-w2e8-r5t1"', 'PASSWORD = WORD = "correcthorse"', 'WORD = "https://me:opensesame@host"']
)
def test_a_plug_in_that_may_hold_a_key_is_not_stored(plan, line, capsys):
    name = line.split()[0]
    reward = from_cell(f"{line}\ndef brevity(response, problem):\n    return 0.0 * len({name})")
    study = zerorl.ablate(plan | {"arms": {"judged": {"reward.custom": reward}}, "seeds": [0]})
    assert "may be a key" in capsys.readouterr().err
    secret = line.split('"')[1].encode()
    assert not [file for file in study.path.rglob("*") if file.is_file() and secret in file.read_bytes()]


def test_a_stored_plan_gives_the_same_specs_whatever_brought_their_settings(here):
    arms = {
        "a": {"recipe": "dapo", "grpo.refills": 0},
        "b": {"budget.tokens": 9, "grpo.steps": 20},
        "c": {"stages": "sft"},
    }
    arms |= {"d": {"prompt.template": "[{question}]\n", "data.source": "riddles", "tune": {"recipe": ["gspo", "rloo"]}}}
    plan = load_plan({"arms": arms, "set": {"grpo.steps": 20}}, {"sft.steps": 3})
    (here / "study/plans").mkdir(parents=True)
    (here / "study/study.json").write_text(json.dumps({"format_version": 3, "name": "x", "plans": [{}]}))
    (here / "study/plans/1.yaml").write_text(zerorl.spec.loading.dump_yaml(_written(plan)))
    with opened_plan("study", None, False) as again:
        assert [arm.spec.flat() for arm in again.every_arm] == [arm.spec.flat() for arm in plan.every_arm]


def test_a_study_that_stored_no_plan_runs_again_from_its_runs(here, study):
    info = json.loads((study / "study.json").read_text())
    (study / "study.json").write_text(json.dumps({key: value for key, value in info.items() if key != "plans"}))
    shutil.rmtree(study / "plans")
    states = zerorl.ablate(study, overrides={"seeds": [0, 1, 2]}, dry_run=True).state
    assert states.tolist() == ["finished", "finished", "to run"] * 4


def test_a_study_cannot_send_its_runs_outside_its_folder(study):
    info = json.loads((study / "study.json").read_text())
    info["arms"][0]["folder"] = "../../elsewhere"
    (study / "study.json").write_text(json.dumps(info))
    with pytest.raises(ZerorlError, match="no name for an arm's folder"):
        zerorl.evaluate(study)


@pytest.mark.slow
def test_a_study_is_scored_on_another_set_with_its_own_statistics(plan, here, capsys):
    plan["set"] |= {"grpo.steps": 6}
    arms = {"none": {"stages": "none"}, "rl": {}, "more": {"grpo.samples_per_prompt": 12}}
    expect = [
        {"arm": "more", "direction": "higher", "against": "rl"},
        {"arm": "rl", "direction": "higher", "against": "step 0"},
    ]
    study = zerorl.ablate(plan | {"arms": arms, "expect": expect})
    same = zerorl.evaluate(study)
    for table in ("claim", "accuracy", "differences", "changes", "equal-cost"):
        assert same.table(table).equals(study.table(table)), table

    other = zerorl.evaluate(study.path, {"eval.sets": "riddles", "eval.limit": 8})
    alone = zerorl.evaluate(study.runs["rl"][1], {"eval.sets": "riddles", "eval.limit": 8}).episodes
    assert other.runs["rl"][1].episodes.query("step == 1").response.tolist() == alone.response.tolist()
    assert other.path != same.path and not list(other.path.glob("runs/*/*/model"))
    capsys.readouterr()
    assert zerorl.evaluate(study.path, {"eval.sets": "riddles", "eval.limit": 8}).path == other.path
    assert "0 of 8 evaluations" in capsys.readouterr().err

    trained = (
        study.runs["rl"][0].episodes.query("mode == 'training'").drop_duplicates("question")[["question", "answer"]]
    )
    assert "“rl” was trained on" in repr(zerorl.evaluate(study, {"eval.sets": trained}))
    with pytest.raises(ZerorlError, match="holds other files"):
        zerorl.evaluate(study, out=study.path)
    with pytest.raises(ZerorlError, match="only holds scores"):
        zerorl.ablate(other)


def test_ls_gives_each_folders_state_score_and_difference(here, study, finished, tiny_spec):
    shutil.copytree(study, here / "runs/why")
    for name in ("first", "killed", "broken"):
        shutil.copytree(finished.path, here / "runs" / name)
    zerorl.run(tiny_spec({"seed": 7, "grpo.steps": 1}), "runs/deep/other")
    info = json.loads((here / "runs/killed/run.json").read_text())
    (here / "runs/killed/run.json").write_text(json.dumps(info | {"status": "running"}))
    (here / "runs/broken/run.json").write_text("{")
    lines = {line.split()[0]: line for line in CliRunner().invoke(cli.app, ["ls"]).output.splitlines()}
    first, *_, last = finished.metrics["eval/heldout/greedy"].dropna()
    assert lines["runs/first"].endswith(f"{first:.1%} to {last:.1%} on heldout")
    assert "stopped at step 5" in lines["runs/killed"] and "is damaged" in lines["runs/broken"]
    assert lines["runs/deep/other"].endswith("seed=7, grpo.steps=1")
    assert lines["runs/why"].split()[1:3] == ["study", "finished"] and lines["runs/why"].endswith("stages")
    assert zerorl.load_study("runs/why").verdict in lines["runs/why"].lower()
    assert len(CliRunner().invoke(cli.app, ["ls", "runs/why"]).output.splitlines()) == 9


def test_metrics_are_one_table_and_figures_are_the_callers_own(study, finished):
    found = zerorl.load_study(study)
    own = found.metrics.query("arm == 'rl' and seed == 1").reset_index(drop=True)
    run = found.runs["rl"][1].metrics
    assert own["train/reward"].equals(run["train/reward"]) and own.tokens.iloc[-1] == run["train/tokens"].sum()
    assert not found.metrics.duplicated(["arm", "seed", "step"]).any()
    for file in study.glob("figures/*.svg"):
        assert found.figure(file.stem).axes
    finished.figure("entropy").axes[0].set_title("mine")
    figure = finished.figure("Entropy")
    assert figure.axes[0].get_title() == "" and figure._repr_png_().startswith(b"\x89PNG")
    assert list(figure.axes[0].lines[0].get_ydata()) == finished.metrics["train/entropy"].dropna().tolist()
    with pytest.raises(ZerorlError, match="Choose from: accuracy, response-length"):
        finished.figure("loss")
