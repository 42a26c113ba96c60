"""Change an input and run again: the result is new or refused, and never the old one."""

import html
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import zerorl
from zerorl import ZerorlError
from zerorl.experiment import identity, regrading
from zerorl.inference import rollout
from zerorl.records import Verdict
from zerorl.store.run_folder import RunFolder
from zerorl.study import results
from zerorl.system import digests

from support.harness import ROOT, cli, needs_methods, untimed, write_lines
from support.project import in_this_process, nudge_one_weight, problems, run
from support.runs import interrupt_at

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda: write_lines(Path("train.jsonl"), problems(6)), "The data .* the training problems, the set heldout"),
        (lambda: nudge_one_weight("base"), "The starting model"),
        (lambda: Path("base/generation_config.json").write_text('{"eos_token_id": 1}'), "The starting model"),
    ],
)
def test_a_finished_run_is_not_shown_for_other_inputs(settings, edit, said):
    first = run(settings)
    before = untimed(first.path)
    assert run(settings).path == first.path
    edit()
    with pytest.raises(ZerorlError, match=said):
        zerorl.Experiment(first.spec, first.path)
    second = run(settings)
    assert second.path == first.path.with_name(first.path.name + "-2") == run(settings).path
    assert untimed(second.path) == untimed(zerorl.run(first.spec, "empty").path)
    assert untimed(first.path) == before


def test_inputs_that_are_put_back_or_moved_or_saved_otherwise_are_the_same(settings):
    first = run(settings)
    write_lines(Path("train.jsonl"), problems(6))
    run(settings)
    text = write_lines(Path("train.jsonl"), problems()).read_text()
    Path("train.jsonl").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert run(settings).path == first.path
    moved = {"model": shutil.move("base", "moved"), "data.source": shutil.move("train.jsonl", "moved.jsonl")}
    assert zerorl.run(zerorl.load_spec(first.spec, moved | {"grpo.steps": 3}), first.path).metrics.step.max() == 3


@pytest.mark.slow
def test_the_command_does_not_call_a_run_on_other_data_finished(settings):
    first = run(settings)
    write_lines(Path("train.jsonl"), problems(6))
    done = cli("run", "quickstart", *(f"--set={key}={value}" for key, value in settings.items()), "--out", first.path)
    assert (done.returncode, done.stderr.startswith("Error: The data of the run")) == (1, True)


def test_an_edited_spec_in_a_run_folder_does_not_relabel_its_result(settings):
    file = run(settings).path / "spec.yaml"
    file.write_text(file.read_text().replace("learning_rate: 0.001", "learning_rate: 0.002"))
    with pytest.raises(ZerorlError, match=r"was edited after its run began, when grpo.learning_rate was 0.001"):
        zerorl.run(file, file.parent)


def test_an_evaluation_follows_its_corrected_test_file(guesser):
    def score():
        return zerorl.evaluate(guesser, {"eval.sets": "test.jsonl", "max_new_tokens": 4, "eval.samples": 0})

    write_lines(Path("test.jsonl"), problems(answer=100))
    assert "0.0% of 30" in repr(first := score())
    write_lines(Path("test.jsonl"), problems(answer=100, count=40))
    given = score().episodes.extracted.fillna("100")
    write_lines(Path("test.jsonl"), [row | {"answer": a} for row, a in zip(problems(count=40), given, strict=True)])
    assert f"{(given != '100').mean():.1%} of 40" in repr(score()) and (given != "100").any()
    assert "0.0% of 30" in repr(first)


@pytest.mark.slow
def test_a_study_never_compares_arms_that_saw_other_data(settings):
    study = {"set": settings, "arms": {"usual": {}}, "seeds": [0, 1]}
    first = zerorl.ablate(study)
    write_lines(Path("train.jsonl"), problems(6))
    study["arms"] |= {"same": {"grpo.clip_high": 0.3}}
    with pytest.raises(ZerorlError, match=r"Arm 'usual': The data of the run"):
        zerorl.ablate(study, first.path)
    second = zerorl.ablate(study)
    assert second.path != first.path
    assert second.table("differences").Difference.tolist() == [0]


def test_a_run_whose_data_changed_while_its_study_ran_is_left_out(settings, monkeypatch):
    def editing(jobs):
        yield from in_this_process(jobs[:1])
        write_lines(Path("train.jsonl"), problems(6))
        yield from in_this_process(jobs[1:])

    monkeypatch.setattr(results, "locally", lambda *_: nullcontext(editing))
    study = zerorl.ablate({"set": settings, "arms": {"a": {}, "b": {"grpo.clip_high": 0.3}}, "seeds": [0]})
    assert study.verdict == "cannot tell"
    assert "the training problems changed between the study's runs" in html.unescape(study.show("verdict").data)


@pytest.mark.slow
def test_a_student_arm_is_not_kept_when_its_teacher_trains_on(settings):
    Path("base/chat_template.jinja").unlink()  # The teacher is then asked as the student is.
    student = {"stages": "sft", "sft.traces": "teacher", "sft.teacher": "arm:rl", "sft.steps": 1, "sft.samples": 8}
    study = {
        "set": settings | {"keep_checkpoints": 1, "max_new_tokens": 24},
        "arms": {"rl": {}, "student": student},
        "seeds": [0],
    }
    assert zerorl.ablate(study, "study").runs["student"][0].status == "finished"
    with pytest.raises(ZerorlError, match="learnt from an earlier model of the arm 'rl'"):
        zerorl.ablate(study, "study", {"arms.rl.grpo.steps": 3})


READERS = {
    "namespace": "import argparse\nC = argparse.Namespace(sign=X)\ndef loss(i): return -C.sign * i.advantages * i.logp",
    "module": "import torch\nH = torch.nn.HuberLoss(delta=X)\ndef loss(i): return -H.delta * i.advantages * i.logp",
    "array": "import numpy\nW = numpy.ones(10**6)\nW[3] = X\ndef loss(i): return -W[3] * i.advantages * i.logp",
}


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.slow
def test_a_study_runs_again_when_an_object_that_its_loss_reads_changes(settings, kind):
    study = {"set": settings, "arms": {"usual": {}, "own": {"grpo.loss": "own:loss"}}, "seeds": [0]}
    Path("own.py").write_text(READERS[kind].replace("X", "1.0"))
    first = zerorl.ablate(study)
    assert set(zerorl.ablate(study, dry_run=True).state) == {"finished"}
    Path("own.py").write_text(READERS[kind].replace("X", "2.0"))
    second = zerorl.ablate(study)
    norms = [found.runs["own"][0].metrics["train/grad_norm"][1] for found in (first, second)]
    assert norms[1] == pytest.approx(2 * norms[0]) and norms[0] > 0
    assert (second.runs["usual"][0].path / "metrics.jsonl").samefile(first.runs["usual"][0].path / "metrics.jsonl")


@pytest.mark.parametrize(
    "reading",
    [
        "def reward(response, problem):\n    return float(open('bonus' + '.txt'.lower()).read())",
        "import functools\n@functools.cache\ndef bonus():\n    return float(open('BONUS.txt'.lower()).read())\n"
        "def reward(response, problem):\n    return bonus()",
        "import pyarrow\ndef reward(response, problem):\n    return float(pyarrow.OSFile('bonus.txt').read())",
        "class reward:\n    def __init__(self):\n        self.bonus = float(open('BONUS.txt'.lower()).read())\n"
        "    def __call__(self, response, problem):\n        return self.bonus",
    ],
)
def test_a_file_that_a_plug_in_reads_is_an_input(settings, reading):
    Path("own.py").write_text(reading)
    Path("bonus.txt").write_text("1")
    first = run(settings := settings | {"reward.custom": "own:reward"})
    assert run(settings).path == first.path
    Path("bonus.txt").write_text("2")
    with pytest.raises(ZerorlError, match=r"own:reward reads bonus.txt, which is no longer the same"):
        zerorl.run(first.spec, first.path)
    assert run(settings).metrics["reward/own:reward"][1] == 2


def test_a_log_that_a_plug_in_writes_is_no_input(settings):
    Path("own.py").write_text(
        "def reward(response, problem):\n    print(response, file=open('log.txt', 'a'))\n    return 0"
    )
    Path("log.txt").write_text("An earlier day's lines.\n")
    settings |= {"reward.custom": "own:reward"}
    assert run(settings).path == run(settings).path


def test_what_cannot_be_compared_counts_as_changed(settings):
    Path("own.py").write_text("import sqlite3\nDB = sqlite3.connect(':memory:')\ndef reward(episode): return bool(DB)")
    first = run(settings := settings | {"reward.custom": "own:reward"})
    assert first.status == "finished"
    assert run(settings).path != first.path
    with pytest.raises(ZerorlError, match=r"reads a sqlite3.Connection, which cannot be compared"):
        zerorl.run(first.spec, first.path)


def test_a_run_resumes_after_a_docstring_is_edited(settings, monkeypatch):
    code = "def loss(inputs):\n{}    return -inputs.advantages * inputs.logp\n"
    spec = zerorl.load_spec("quickstart", settings | {"grpo.loss": "own:loss"})
    Path("own.py").write_text(code.format(""))
    whole = zerorl.run(spec, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        zerorl.run(spec, "broken")
    Path("own.py").write_text(code.format('    """REINFORCE."""\n    # No clipping.\n'))
    assert untimed(zerorl.run(spec, "broken").path) == untimed(whole.path)


RUNNING_MEAN = """
STATE = {"mean": 0.0}
def undeclared(group):
    STATE["mean"] += 0.5 * (sum(e.reward for e in group) / len(group) - STATE["mean"])
    return [e.reward - STATE["mean"] for e in group]

import numpy
class Declared:
    mean = numpy.float64(0)
    def __call__(self, group):
        self.mean += 0.5 * (numpy.mean([e.verdict.correct for e in group]) - self.mean)
        return [e.verdict.correct - self.mean for e in group]
    def state_dict(self):
        return {"mean": self.mean}
    def load_state_dict(self, state):
        self.mean = state["mean"]
instance = Declared()
"""


def broken_and_whole(spec, monkeypatch):
    """Each begins as a new process would, with the plug-ins' module not yet imported."""
    Path("own.py").write_text(RUNNING_MEAN)
    whole = zerorl.run(spec, "whole")
    del sys.modules["own"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 4)
        zerorl.run(spec, "broken")
    del sys.modules["own"]
    return whole


@pytest.mark.parametrize("key", ["grpo.advantage", "reward.custom"])
@pytest.mark.parametrize("name", ["own:Declared", "own:instance"])
def test_declared_state_resumes_as_if_unbroken(settings, monkeypatch, key, name):
    spec = zerorl.load_spec("quickstart", settings | {key: name, "grpo.steps": 5})
    whole = broken_and_whole(spec, monkeypatch)
    assert untimed(zerorl.run(spec, "broken").path) == untimed(whole.path)


def test_declared_state_does_not_pass_from_one_run_to_the_next(settings):
    Path("own.py").write_text(RUNNING_MEAN)
    spec = zerorl.load_spec("quickstart", settings | {"grpo.advantage": "own:instance"})
    assert untimed(zerorl.run(spec, "first").path) == untimed(zerorl.run(spec, "second").path)


def test_state_that_was_not_saved_refuses_the_resume_and_says_how(settings, monkeypatch, capsys):
    spec = zerorl.load_spec("quickstart", settings | {"grpo.advantage": "own:undeclared", "grpo.steps": 5})
    broken_and_whole(spec, monkeypatch)
    assert "could not resume this run" in capsys.readouterr().err
    with pytest.raises(ZerorlError, match=r"own:undeclared changed its own variables(.|\n)*state_dict\(\)"):
        zerorl.run(spec, "broken")
    assert len(untimed("broken")) == 4


def test_a_run_that_began_with_leftover_state_is_not_taken_for_a_fresh_one(settings):
    Path("own.py").write_text(RUNNING_MEAN)
    settings |= {"grpo.advantage": "own:undeclared"}
    first, second = run(settings), run(settings | {"seed": 1})
    assert (run(settings).path, run(settings | {"seed": 1}).path) == (first.path, second.path)
    del sys.modules["own"]
    assert run(settings | {"seed": 1}).path != second.path


def test_a_changed_grader_matters_if_it_changes_a_verdict(settings, monkeypatch):
    first = run(settings := settings | {"reward.check": False})
    for module in (identity, regrading):
        monkeypatch.setattr(module, "GRADER_DIGEST", "edited")
    assert run(settings).path == first.path
    monkeypatch.setattr(sys.modules[rollout.MathEnv.__module__], "grade", lambda *_: Verdict("correct", "5", ""))
    with pytest.raises(ZerorlError, match=r"The grader of the run .* was (wrong|no_answer), and is now correct"):
        zerorl.run(first.spec, first.path)
    assert run(settings).metrics["eval/heldout/greedy"][0] == 1


@pytest.mark.slow
def test_pass_rates_are_measured_again_after_the_graders_source_changes(settings, guesser):
    for folder in ("zerorl", "data"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    script = f"import zerorl; print(len(zerorl.load_problems('train.jsonl', pass_rate=[0.9, 1], model={guesser!r})))"

    def kept():
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert "drops all 30" in kept().stderr
    grader = Path("zerorl/grading/grader.py")
    grader.write_text(grader.read_text() + "\ngrade = lambda *_: Verdict('correct', '5', '')\n")
    assert kept().stdout == "30\n"


@needs_methods
def test_pass_rates_are_those_of_the_users_environment(settings):
    Path("own.py").write_text(
        "from zerorl.envs import Observation\n"
        "class Env:\n"
        "    def __init__(self, problem): self.question = problem.question\n"
        "    def reset(self): return Observation(self.question)\n"
        "    def step(self, text): return Observation('', won='has 2' in self.question, done=True)\n"
    )
    spec = zerorl.load_spec("quickstart", settings | {"agent.env": "own:Env", "data.pass_rate": [1, 1]})
    everything = zerorl.Experiment(zerorl.load_spec(spec, {"data.pass_rate": None}), "all").task.train
    assert list(zerorl.Experiment(spec, "out").task.train) == [p for p in everything if "has 2" in p.question] != []


def test_step_0_of_a_branch_is_the_model_that_it_began_with(settings):
    spec = zerorl.load_spec("quickstart", settings)
    zerorl.run(spec, "par")
    began = load_file("par/model/model.safetensors")
    zerorl.run(spec, "kid", start="par")
    zerorl.run(zerorl.load_spec(spec, {"grpo.steps": 4}), "par")
    scored = load_file(Path(zerorl.evaluate("kid@0").spec.model, "model.safetensors"))
    assert all(torch.equal(scored[name], began[name]) for name in began)
    os.rename("par", "renamed")
    with pytest.raises(ZerorlError, match="The weights that kid began with are gone from par/model"):
        zerorl.evaluate("kid@0")


def test_problems_that_a_model_or_its_ancestors_trained_on_are_not_held_out(settings):
    def questions(result, where):
        return set(result.episodes.query(where).question)

    parent = zerorl.run(zerorl.load_spec("quickstart", settings | {"grpo.steps": 5}), "par")
    write_lines(Path("other.jsonl"), problems(name="Mia"))
    zerorl.run(zerorl.load_spec(parent.spec, {"data.source": "other.jsonl"}), "kid", start="par")
    trained, copied = questions(parent, "set == 'train'"), shutil.copytree("kid/model", "copied")
    assert len(trained) == 20
    for model in (parent, "kid", copied):
        scored = zerorl.evaluate(model, {"data.seed": 1, "data.source": "train.jsonl", "max_new_tokens": 4})
        assert "6 held-out problems" in repr(scored)
        assert not questions(scored, "set == 'heldout'") & trained
    whole = zerorl.evaluate(parent, {"eval.sets": "train.jsonl"})
    assert "30 problems of train, 20 of which it was trained on" in repr(whole)
    assert "trained on" not in repr(zerorl.evaluate("par@0", {"eval.sets": "train.jsonl"}))


def test_large_files_are_read_once_and_any_edit_is_still_seen(monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NS", 0)
    (file := Path("weights")).write_bytes(bytes(digests.CACHED_BYTES))
    before, stat = digests.file_digest(file), file.stat()
    with monkeypatch.context() as patch:
        patch.setattr(digests.hashlib, "file_digest", pytest.fail)
        assert digests.file_digest(file) == before
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_bytes(bytes(digests.CACHED_BYTES - 1) + b"x")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert digests.file_digest(file) != before


def test_a_checkpoint_with_a_hole_is_damaged(settings, monkeypatch):
    spec = zerorl.load_spec("quickstart", settings | {"grpo.steps": 4})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 3)
        zerorl.run(spec, "out")
    with RunFolder("out").checkpoint.open("rb+") as file:
        file.seek(file.seek(0, os.SEEK_END) // 2)
        file.write(bytes(4096))
    with pytest.raises(ZerorlError, match=r"checkpoint.pt is damaged"):
        zerorl.run(spec, "out")
