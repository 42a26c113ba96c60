"""TRL's trainer against our own."""

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.steps import Grpo, load_policy
from zerorl.store.run_folder import RunFolder

from support.gradients import assert_close
from support.harness import untimed
from support.runs import run_until_interrupted, weights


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


def test_trls_trainer_resumes(tiny_spec, tmp_path, capsys):
    spec = tiny_spec({"engine": "trl", "grpo.minibatches": 2})
    run_until_interrupted(spec, tmp_path / "broken", at=4)
    assert untimed(zerorl.run(spec, tmp_path / "broken").path) == untimed(zerorl.run(spec, tmp_path / "whole").path)
    assert "Resuming after step 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipe": "dapo"}, "cannot honour grpo.refills, grpo.mask_truncated"),
        ({"recipe": "rloo"}, "leave_one_out, grpo.ratio=product"),
        ({"grpo.minibatches": 3}, "do not divide"),
        ({"grpo.loss": "cispo"}, "cannot honour grpo.loss=cispo"),
        ({"context.length_limits": {2: 3}}, "the settings that long_context changes from step to step"),
        ({"tools": "python"}, "cannot honour tools"),
        ({"processes": 2}, "cannot honour processes"),
        ({"grpo.optimizer": "sgd"}, "cannot honour grpo.optimizer=sgd"),
        ({"engine": "trl-vllm"}, "it should be zerorl or trl"),
    ],
)
def test_what_trl_cannot_honour_is_refused(tiny_spec, tmp_path, changes, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(tiny_spec({"engine": "trl"} | changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()
