"""FSDP2 on several processes against one ordinary process."""

import shutil
import signal
import subprocess
import sys

import pytest
import torch

import zerorl
from zerorl import ZerorlError
from zerorl.experiment.launcher import open_trainer
from zerorl.model.policy import Policy
from zerorl.spec.loading import dump_spec
from zerorl.spec.saved_models import kept_model
from zerorl.steps import load_policy
from zerorl.train.grpo import GrpoTrainer

from support import tiny
from support.gradients import assert_close, made_episodes, spec_of
from support.harness import needs_methods, untimed
from support.runs import helpers, posix, weights

pytestmark = posix
SHARDED = {"sharded": True, "processes": 2}


@pytest.fixture(autouse=True)
def unfused(monkeypatch):
    """In bfloat16, only the model's own layers round as the shards do."""
    monkeypatch.setattr(Policy, "fuses_training", False)


def flat(policy):
    return torch.cat([weight.detach().flatten() for weight in policy.model.parameters()])


def assert_same_run(path, finished):
    assert zerorl.load_run(path).episodes.response.tolist() == finished.episodes.response.tolist()
    assert untimed(path) == [pytest.approx(row, abs=1e-3) for row in untimed(finished.path)]
    start = weights(finished.spec.model)
    assert_close(weights(path / "model") - start, weights(finished.path / "model") - start, 1e-2)


def at_step(monkeypatch, at, action):
    update = GrpoTrainer.update
    monkeypatch.setattr(
        GrpoTrainer, "update", lambda self, e, step, *s: (step == at and action(), update(self, e, step, *s))[1]
    )


@pytest.mark.parametrize(
    ("processes", "tied", "grpo", "changes"),
    [
        (1, True, {"kl": 0.1}, {"precision": "bfloat16"}),
        pytest.param(2, True, {"epochs": 2, "minibatches": 2, "max_grad_norm": 0.1}, {}, marks=pytest.mark.slow),
        pytest.param(3, False, {"kl": 0.1, "entropy": 0.1}, {"max_new_tokens": 1000}, marks=pytest.mark.slow),
        pytest.param(3, False, {}, {"freeze_embeddings": True}, marks=pytest.mark.slow),
    ],
)
def test_shards_end_with_the_weights_of_one_process_also_with_unequal_batches(tmp_path, processes, tied, grpo, changes):
    folder = tiny.save_model(tmp_path, "llama", tie_word_embeddings=tied)
    alone = zerorl.load_spec(spec_of(folder, grpo | {"learning_rate": 1e-4}), changes)
    found, metrics = [], []
    for spec in (alone, zerorl.load_spec(alone, {"sharded": True, "processes": processes})):
        start = flat(policy := load_policy(spec))
        with open_trainer(policy, spec) as trainer:
            # Two groups teach something, then one that is not rank 0's only prompt, and then none.
            for rewards in ([[1, 0, 0, 1], [0] * 4, [1, 0.5, 0, 0.5]], [[0] * 4, [1, 0, 0, 0]], [[0] * 4, [1] * 4]):
                metrics.append(trainer.update(made_episodes(spec, rewards)))
            if spec.sharded:
                own = sum(weight.to_local().numel() for weight in trainer.learner.weights)
                assert own == pytest.approx(
                    sum(weight.numel() for weight in trainer.learner.weights) / processes, rel=0.05
                )
        found.append(flat(policy) - start)
        assert policy.trainable().keys() == load_policy(alone).trainable().keys()
    assert_close(*found, 1e-3)
    assert metrics[3:] == [pytest.approx(row, rel=1e-3, abs=1e-6) for row in metrics[:3]]
    assert not helpers()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after"),
    [(SHARDED, SHARDED), (SHARDED | {"processes": 3}, SHARDED), (SHARDED, {}), ({"processes": 2}, SHARDED)],
    ids=["2 shards", "3 shards, then 2", "2 shards, then none", "none, then 2"],
)
def test_a_run_that_loses_a_process_resumes_on_any_number(tiny_spec, finished, tmp_path, monkeypatch, before, after):
    with (
        monkeypatch.context() as patch,
        pytest.raises(ZerorlError, match=r"Process \d of the run ended: it was killed"),
    ):
        at_step(patch, 4, lambda: helpers()[0].kill())
        zerorl.run(tiny_spec(before), tmp_path)
    zerorl.run(tiny_spec(after), tmp_path)
    assert_same_run(tmp_path, finished)
    assert [path.name for path in tmp_path.glob("checkpoint-shards/*")] == ["step-5"] * bool(after)


def test_an_interrupt_saves_its_step_and_damaged_shards_are_named(tiny_spec, finished, tmp_path, monkeypatch, capsys):
    spec, out = tiny_spec({"sharded": True}), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 3, lambda: signal.raise_signal(signal.SIGINT))
        zerorl.run(spec, out)
    shutil.copytree(out, tmp_path / "damaged")
    next(tmp_path.glob("damaged/checkpoint-shards/*/*.distcp")).write_bytes(b"")
    with pytest.raises(ZerorlError, match=r"checkpoint\.pt is damaged"):
        zerorl.run(spec, tmp_path / "damaged")
    zerorl.run(spec, out)
    assert "Resuming after step 3" in capsys.readouterr().err
    assert_same_run(out, finished)


@pytest.mark.parametrize("changes", [{}, pytest.param({"grpo.advantage": "gae"}, marks=needs_methods)])
def test_in_bfloat16_kept_models_have_the_unrounded_weights(tiny_spec, tmp_path, changes):
    spec = tiny_spec(changes | {"precision": "bfloat16", "keep_checkpoints": "all", "grpo.steps": 3})
    whole = zerorl.run(spec, tmp_path / "whole")
    zerorl.run(zerorl.load_spec(spec, {"sharded": True}), tmp_path / "sharded")
    assert_same_run(tmp_path / "sharded", whole)
    assert_close(*(weights(kept_model(tmp_path / run, 2)) for run in ("sharded", "whole")), 1e-5)


def test_what_cannot_be_sharded_is_refused(tiny_spec, tmp_path):
    with pytest.raises(ZerorlError, match=r"Set lora\.rank=0"):
        tiny_spec(SHARDED | {"lora.rank": 2})
    with pytest.raises(ZerorlError, match="needs prefix-packed attention"):
        zerorl.run(tiny_spec({"sharded": True, "model": tiny.save_model(tmp_path / "m", "bloom")}), tmp_path / "run")


def test_running_out_of_memory_names_the_setting_and_does_not_try_again_alone(guesser):
    spec = spec_of(guesser, {}, sharded=True)
    with open_trainer(load_policy(spec), spec) as trainer, pytest.raises(ZerorlError, match="batch_tokens below 30"):
        trainer.learner.retry_on_oom(lambda: torch.empty(2**50))


def in_a_network_of_its_own(script, *arguments):
    """torchrun's store listens on every interface, so it is given none but the loopback."""
    command = ["unshare", "--map-root-user", "--net", "sh", "-ec", f"ip link set lo up; {script}", "sh", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_two_torchrun_nodes_take_a_run_through_sft_and_grpo_and_leave_a_finished_one(tiny_spec, tmp_path):
    if not shutil.which("unshare") or in_a_network_of_its_own("true").returncode:
        pytest.skip("it needs unshare, ip and the right to make a network namespace")
    spec = tiny_spec({"stages": "sft+grpo", "sft.steps": 2, "sft.learning_rate": 1e-6, "max_new_tokens": 40})
    (tmp_path / "spec.yaml").write_text(dump_spec(spec))
    node = '"$1" -m torch.distributed.run --nnodes 2 --node-rank {} -m zerorl run "$2" --set sharded=true --out "$3"'
    script = f"export GLOO_SOCKET_IFNAME=lo; {node.format(1)} & {node.format(0)}; wait $!"
    for said in ("GRPO", "already finished"):
        done = in_a_network_of_its_own(script, sys.executable, tmp_path / "spec.yaml", tmp_path / "run")
        assert done.returncode == 0, done.stderr
        assert said in done.stderr
    assert zerorl.load_run(tmp_path / "run").spec.processes == 2
    assert_same_run(tmp_path / "run", zerorl.run(spec, tmp_path / "alone"))
