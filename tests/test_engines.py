"""Several processes, and TRL's trainer, against one process of our own."""

import os
import sys

import psutil
import pytest
import torch
from conftest import untimed
from test_grpo import assert_close, gradient, made_episodes, spec_of
from test_runs import weights

import zerorl
from zerorl import ZerorlError
from zerorl.algorithms.grpo import Grpo
from zerorl.algorithms.launcher import open_trainer
from zerorl.policy.model import load_policy
from zerorl.store.run_folder import RunFolder

posix = pytest.mark.skipif(sys.platform == "win32", reason="the processes talk over a POSIX loopback interface")


def helpers():
    living = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if "zerorl.algorithms.launcher" in child.cmdline()]


@posix
@pytest.mark.slow
def test_two_processes_give_the_gradient_of_one_also_when_one_has_nothing_to_do(guesser, tmp_path):
    def loss(inputs):  # It has no importable name, so it has to be sent to the other process.
        return -inputs.advantages * (inputs.logp - inputs.old_logp).exp()

    loss.skips_zero_advantage = True
    found, environment = {1: [], 2: []}, dict(os.environ)
    for processes, seen in found.items():
        spec = spec_of(guesser, {"epochs": 2, "learning_rate": 1e-4}, processes=processes)
        spec = zerorl.load_spec(spec, {"grpo.loss": loss})
        with open_trainer(load_policy(spec), spec) as trainer:
            trainer.optimizer.register_step_pre_hook(lambda *_, t=trainer, s=seen: s.append(gradient(t.policy.model)))
            assert len(trainer.terms(made_episodes(spec))) == (6, 4)[processes - 1]
            trainer.update(made_episodes(spec))
            trainer.update(made_episodes(spec, [[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1]]))
            for helper in helpers():
                assert {link.laddr.ip for link in helper.net_connections()} == {"127.0.0.1"}
    assert len(found[1]) == 4
    for one, two in zip(*found.values(), strict=True):
        assert_close(one, two, 1e-3)
    assert not helpers()
    assert os.environ == environment


@posix
@pytest.mark.slow
def test_a_run_that_loses_a_process_says_so_and_resumes_to_the_result_of_one(
    tiny_spec, finished, tmp_path, monkeypatch
):
    spec, update = tiny_spec({"processes": 2}), Grpo.update

    def killing(self, episodes, step):
        if step == 4:
            helpers()[0].kill()
        return update(self, episodes, step)

    with monkeypatch.context() as patch, pytest.raises(ZerorlError, match="Process 1 of the run ended: it was killed"):
        patch.setattr(Grpo, "update", killing)
        zerorl.run(spec, tmp_path)
    assert zerorl.run(spec, tmp_path).episodes.response.tolist() == finished.episodes.response.tolist()
    assert untimed(tmp_path) == [pytest.approx(row, abs=1e-3) for row in untimed(finished.path)]


def test_more_processes_than_gpus_are_refused(tiny_spec, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    with pytest.raises(ZerorlError, match="processes=2 needs a CUDA GPU for each, and this machine has 1"):
        zerorl.run(tiny_spec({"processes": 2, "device": "cuda"}), tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"grpo.epochs": 2, "grpo.kl": 0.1, "grpo.warmup_steps": 2, "prompt.stop": [" 3"], "batch_tokens": 300},
        {"recipe": "dr-grpo", "lora.rank": 2},
    ],
)
def test_trls_trainer_ends_where_ours_does_on_the_samples_that_it_stored(tiny_spec, finished, tmp_path, changes):
    spec = tiny_spec(changes | {"grpo.steps": 3, "engine": "trl"})
    run = zerorl.run(spec, tmp_path / "run")
    assert set(finished.metrics) - {"train/sampler_mismatch"} <= set(run.metrics)
    assert (run.path / "report.html").exists()
    assert set(run.episodes.query("set == 'train'").stop) >= ({"stop_string"} if "prompt.stop" in changes else set())

    native = zerorl.load_spec(spec, {"engine": "zerorl"})
    ours = Grpo(load_policy(native), native)
    for step in (1, 2, 3):
        ours.update(RunFolder(run.path).episodes(step, "train", "training"), step)
    ours.policy.save(tmp_path / "ours")
    start = weights(spec.model)
    assert (weights(run.path / "model") - start).norm() > 0
    assert_close(weights(run.path / "model") - start, weights(tmp_path / "ours") - start, 0.05)


def test_trls_trainer_resumes(tiny_spec, tmp_path, monkeypatch, capsys):
    spec, log = tiny_spec({"engine": "trl", "grpo.minibatches": 2}), RunFolder.log

    def interrupted(self, *rows):
        if rows[0]["step"] == 4:
            raise KeyboardInterrupt
        log(self, *rows)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "log", interrupted)
        zerorl.run(spec, tmp_path / "broken")
    assert untimed(zerorl.run(spec, tmp_path / "broken").path) == untimed(zerorl.run(spec, tmp_path / "whole").path)
    assert "Resuming after step 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipe": "dapo"}, "cannot honour grpo.refills, grpo.mask_truncated"),
        ({"recipe": "rloo"}, "leave_one_out, grpo.ratio=product"),
        ({"grpo.minibatches": 3}, "do not divide"),
        ({"grpo.loss": "cispo"}, "cannot honour grpo.loss=cispo"),
        ({"processes": 2}, "cannot honour processes"),
        ({"grpo.optimizer": "sgd"}, "cannot honour grpo.optimizer=sgd"),
        ({"engine": "trl-vllm"}, "set generator=vllm"),
    ],
)
def test_what_trl_cannot_honour_is_refused(tiny_spec, tmp_path, changes, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(tiny_spec({"engine": "trl"} | changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()
