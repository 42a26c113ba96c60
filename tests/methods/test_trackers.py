import sys
from types import SimpleNamespace

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.methods.trackers import mirrors
from zerorl.train.grpo import GrpoTrainer

from support.harness import untimed


def broken_then_resumed(spec, out, monkeypatch):
    def collect(self, task, step, *more, real=GrpoTrainer.collect):
        if step == 4:  # step 3 is logged, and the checkpoint is of step 2
            raise SystemExit
        return real(self, task, step, *more)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(GrpoTrainer, "collect", collect)
        zerorl.run(spec, out)
    return zerorl.run(spec, out)


def test_tensorboard_gets_each_step_once(tiny_spec, finished, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = broken_then_resumed(tiny_spec({"log_to": "tensorboard"}), tmp_path, monkeypatch)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for key in ("train/accuracy", "eval/heldout/greedy"):
        logged = run.metrics.set_index("step")[key].dropna()
        assert [(event.step, event.value) for event in events.Scalars(key)] == list(logged.items())
    assert untimed(tmp_path) == untimed(finished.path)
    assert not (finished.path / "tensorboard").exists()


def test_wandb_gets_every_step_in_a_new_run_once_a_sent_step_is_abandoned(tiny_spec, tmp_path, monkeypatch):
    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    broken_then_resumed(tiny_spec({"log_to": "wandb"}), tmp_path / "run", monkeypatch)
    sys.modules["wandb"].teardown()
    files = sorted((tmp_path / "run/wandb").glob("offline-run-*/*.wandb"))
    files.sort(key=lambda file: file.name.endswith("-1.wandb"))
    assert files[-1].name == files[0].name.replace(".wandb", "-1.wandb")
    assert any(b"abandoned" in file.read_bytes() for file in files[:-1])
    assert b"grpo.learning_rate" in files[-1].read_bytes()
    assert files[-1].read_bytes().count(b"train/all_wrong") >= 5


def test_a_tracker_that_fails_does_not_stop_the_run(tiny_spec, tmp_path, monkeypatch, capsys):
    tracker = SimpleNamespace(send=lambda rows: 1 / 0, close=lambda: None)
    monkeypatch.setattr(mirrors, "TensorBoard", lambda *_: tracker)
    assert zerorl.run(tiny_spec({"log_to": "tensorboard", "grpo.steps": 1}), tmp_path).status == "finished"
    assert "tensorboard missed a step" in capsys.readouterr().err


def test_a_missing_package_is_named_before_anything_is_written(tiny_spec, tmp_path, monkeypatch):
    monkeypatch.setattr("zerorl.methods.trackers.find_spec", lambda name: None)
    with pytest.raises(ZerorlError, match="pip install wandb"):
        zerorl.run(tiny_spec({"log_to": "wandb"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
