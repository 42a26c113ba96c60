"""Several processes against one."""

import os

import psutil
import pytest
import torch

import zerorl
from zerorl import ZerorlError
from zerorl.experiment.launcher import open_trainer
from zerorl.steps import load_policy
from zerorl.train.grpo import GrpoTrainer

from support.gradients import assert_close, gradient, made_episodes, spec_of
from support.harness import untimed
from support.runs import helpers, posix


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
            trainer.learner.optimizer.register_step_pre_hook(
                lambda *_, t=trainer, s=seen: s.append(gradient(t.policy.model))
            )
            assert len(trainer.terms(made_episodes(spec))) == (6, 4)[processes - 1]
            trainer.update(made_episodes(spec))
            trainer.update(made_episodes(spec, [[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1]]))
            for helper in helpers():
                assert {link.laddr.ip for link in psutil.net_connections() if link.pid == helper.pid} == {"127.0.0.1"}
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
    spec, update = tiny_spec({"processes": 2}), GrpoTrainer.update

    def killing(self, episodes, step, *spent):
        if step == 4:
            helpers()[0].kill()
        return update(self, episodes, step, *spent)

    with monkeypatch.context() as patch, pytest.raises(ZerorlError, match="Process 1 of the run ended: it was killed"):
        patch.setattr(GrpoTrainer, "update", killing)
        zerorl.run(spec, tmp_path)
    assert zerorl.run(spec, tmp_path).episodes.response.tolist() == finished.episodes.response.tolist()
    assert untimed(tmp_path) == [pytest.approx(row, abs=1e-3) for row in untimed(finished.path)]


def test_more_processes_than_gpus_are_refused(tiny_spec, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    with pytest.raises(ZerorlError, match="processes=2 needs a CUDA GPU for each, and this machine has 1"):
        zerorl.run(tiny_spec({"processes": 2, "device": "cuda"}), tmp_path)
