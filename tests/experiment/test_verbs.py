"""Scoring, keeping, branching, extending and interrupting a run."""

import os
import shutil
import signal

import pytest
import torch

import zerorl
from zerorl import ZerorlError
from zerorl.experiment.evaluation import Evaluation
from zerorl.model import hardware
from zerorl.notebook import default_folder
from zerorl.train import trl_trainer
from zerorl.train.grpo import GrpoTrainer

from support.harness import cli, untimed
from support.runs import interrupt_at, weights

OWN_PROMPT = {"prompt.template": "Question: {question}\nAnswer:", "prompt.stop": ["!"], "grpo.schedule": "constant"}


@pytest.fixture(scope="module")
def kept(tiny_spec, tmp_path_factory):
    return zerorl.run(tiny_spec(OWN_PROMPT | {"keep_checkpoints": True}), tmp_path_factory.mktemp("kept"))


def greedy(run, step):
    return list(run.episodes.query(f"step == {step} and mode == 'greedy'").response)


@pytest.mark.parametrize(("suffix", "step"), [("", 5), ("/model", 5), ("@2", 2), ("@0", 0)])
def test_scoring_a_step_gives_the_responses_that_the_run_got_there(kept, tmp_path, suffix, step):
    as_in_the_run = {"max_new_tokens": 4, "data.levels": 1, "data.heldout": 16} if suffix == "/model" else {}
    scored = zerorl.evaluate(f"{kept.path}{suffix}", as_in_the_run, tmp_path)
    assert (scored.spec.prompt, greedy(scored, 0)) == (kept.spec.prompt, greedy(kept, step))
    assert "Untrained" not in (tmp_path / "report.html").read_text()


def test_a_missing_step_lists_those_that_there_are(kept):
    with pytest.raises(ZerorlError, match=r"no model of step 3\. .* 0, 2, 4, 5\."):
        zerorl.evaluate(f"{kept.path}@3")
    with pytest.raises(ZerorlError, match="not a run folder"):
        zerorl.run(kept.spec, "unused", start=kept.spec.model)


def test_a_run_can_be_scored_on_its_own_training_file(tiny_spec, tmp_path):
    table = zerorl.load_problems("stories", 1)[:20]
    run = zerorl.run(tiny_spec({"data.source": table, "grpo.steps": 1}), tmp_path / "run")
    scored = zerorl.evaluate(run, {"eval.sets": table}, tmp_path / "scored")
    assert scored.episodes["mode"].value_counts().to_dict() == {"greedy": 20, "sampled": 20}


def test_evaluation_has_its_own_length_limit(tiny_spec, tmp_path):
    run = zerorl.run(tiny_spec({"eval.max_new_tokens": 1, "grpo.steps": 1}), tmp_path)
    longest = run.episodes.groupby("set").tokens.max()
    assert longest["heldout"] == 1 < longest["train"]


@pytest.mark.parametrize("tuning", [{}, {"lora.rank": 2}])
def test_the_latest_checkpoints_are_kept_as_models_and_change_nothing(tiny_spec, tmp_path, tuning):
    spec = tiny_spec(tuning | {"grpo.schedule": "constant", "checkpoint_every": 1})
    zerorl.run(zerorl.load_spec(spec, {"keep_checkpoints": 2}), tmp_path / "long")
    assert sorted(path.name for path in tmp_path.glob("long/checkpoints/*")) == ["step-00003", "step-00004"]
    zerorl.run(zerorl.load_spec(spec, {"grpo.steps": 4}), tmp_path / "short")
    assert torch.equal(weights(tmp_path / "long/checkpoints/step-00004"), weights(tmp_path / "short/model"))


def test_a_branch_begins_with_the_weights_and_the_prompt_of_its_step(kept, tiny_spec, tmp_path):
    branch = zerorl.run(tiny_spec({"grpo.steps": 1, "grpo.learning_rate": 1e-12}), tmp_path, start=f"{kept.path}@2")
    assert branch.spec.prompt == kept.spec.prompt
    torch.testing.assert_close(weights(tmp_path / "model"), weights(kept.path / "checkpoints/step-00002"))
    assert f"{kept.path.name}@2" in repr(branch)
    assert zerorl.load_spec("quickstart", {"model": kept.path, "prompt.stop": []}).prompt.stop == ()


def test_raising_the_steps_extends_a_finished_run_and_keeps_its_earlier_model(kept, tmp_path, capsys):
    short = zerorl.run(zerorl.load_spec(kept.spec, {"grpo.steps": 3, "keep_checkpoints": 0}), tmp_path / "run")
    branch = zerorl.Experiment(zerorl.load_spec(short.spec, {"model": short.path}), tmp_path / "branch")
    branch.evaluate_untrained()
    earlier = weights(short.path / "model")
    longer = zerorl.run(kept.spec, short.path)
    assert "Resuming after step 3" in capsys.readouterr().err
    assert (longer.status, longer.spec.grpo.steps) == ("finished", 5)
    assert torch.equal(weights(longer.path / "model"), weights(kept.path / "model"))
    assert torch.equal(weights(longer.path / "checkpoints/step-00003"), earlier)
    assert "5 GRPO steps" in (longer.path / "report.html").read_text()
    with pytest.raises(ZerorlError, match="The starting model of the run"):
        branch.finish()
    (longer.path / "checkpoint.pt").unlink()
    with pytest.raises(ZerorlError, match="cannot be extended"):
        zerorl.run(zerorl.load_spec(kept.spec, {"grpo.steps": 6}), longer.path)


def test_settings_that_cannot_change_the_result_do_not_stop_a_resume(tiny_spec, finished, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        zerorl.run(tiny_spec(), tmp_path)
    changed = tiny_spec({"batch_tokens": 64, "checkpoint_every": 1})
    assert default_folder("quickstart", changed) == default_folder("quickstart", tiny_spec())
    assert zerorl.run(changed, tmp_path).spec == changed
    assert untimed(tmp_path) == [pytest.approx(row, abs=1e-3) for row in untimed(finished.path)]


@pytest.mark.parametrize(
    ("owner", "method", "calls", "resumes"),
    [
        (GrpoTrainer, "collect", 2, 1),
        (GrpoTrainer, "backward", 4, 2),
        (Evaluation, "run", 2, 2),
    ],
    ids=["while sampling", "between minibatches", "while evaluating"],
)
def test_ctrl_c_saves_the_last_finished_step(tiny_spec, tmp_path, monkeypatch, capsys, owner, method, calls, resumes):
    spec, real, seen = tiny_spec({"checkpoint_every": 99, "grpo.minibatches": 2}), getattr(owner, method), []

    def pressing(*arguments):
        seen.append(1)
        if len(seen) == calls:
            signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, method, pressing)
        zerorl.run(spec, tmp_path / "broken")
    assert untimed(zerorl.run(spec, tmp_path / "broken").path) == untimed(zerorl.run(spec, tmp_path / "whole").path)
    assert f"Resuming after step {resumes}." in capsys.readouterr().err


def test_ctrl_c_in_sft_saves_its_step(tiny_spec, tmp_path, monkeypatch):
    spec, begun = tiny_spec({"stages": "sft", "max_new_tokens": 40, "sft.steps": 3, "checkpoint_every": 99}), []

    def begin(self, args, state, *_, **__):
        begun.append(state.global_step + 1)
        if begun == [1]:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(trl_trainer._Steps, "on_step_begin", begin)
    with pytest.raises(KeyboardInterrupt):
        zerorl.run(spec, tmp_path)
    assert list(zerorl.run(spec, tmp_path).metrics.step) == [0, 1, 2, 3]
    assert begun == [1, 2, 3]


@pytest.mark.slow
def test_the_commands_score_branch_and_extend(kept, spec_file, tmp_path):
    shutil.copytree(kept.path, tmp_path / "parent")
    scored = cli("eval", "parent@2", "--set", "eval.sets=riddles", "--set", "eval.limit=3", cwd=tmp_path)
    assert "parent@2 solves 0.0% of 3 riddles problems" in scored.stdout, scored.stderr
    assert (tmp_path / scored.stdout.split("Report: ")[1].strip()).exists()
    for steps in (1, 2):
        done = cli("run", spec_file, "--from", "parent@2", "--set", f"grpo.steps={steps}", "--out", "b", cwd=tmp_path)
        assert f"{steps} GRPO step" in done.stdout, done.stderr
    assert "Resuming after step 1" in done.stderr
    assert zerorl.load_run(tmp_path / "b").spec.model == os.path.join("parent", "checkpoints", "step-00002")


@pytest.mark.parametrize("at_first", [False, True])
def test_resuming_on_another_cpu_keeps_float32_or_warns(tiny_spec, tmp_path, monkeypatch, capsys, at_first):
    monkeypatch.setattr(hardware, "WIDE", 1)
    monkeypatch.setattr(hardware, "cpu_multiplies_bfloat16", lambda: at_first)
    zerorl.Experiment(tiny_spec(), tmp_path).evaluate_untrained()
    monkeypatch.setattr(hardware, "cpu_multiplies_bfloat16", lambda: not at_first)
    assert zerorl.Experiment(tiny_spec(), tmp_path).policy.hardware.dtype == torch.float32
    assert ("began in bfloat16, and goes on in float32" in "".join(capsys.readouterr())) == at_first
