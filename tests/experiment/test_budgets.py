import pytest

import zerorl
from zerorl import ZerorlError

from support.harness import untimed
from support.runs import run_until_interrupted


def discard_half(draw, rollout):
    return rollout(draw()) and rollout(draw())


def test_a_budget_counts_discarded_tokens_and_the_schedule_follows_it(tiny_spec, tmp_path, monkeypatch):
    spec = zerorl.load_spec(
        tiny_spec({"grpo.collect": discard_half, "grpo.schedule": "linear"}), {"budget.tokens": 1300}
    )
    run = zerorl.run(spec, tmp_path / "whole")
    steps, sampled = run.metrics[1:], run.episodes.query("mode == 'training'").groupby("step").tokens
    spent = sampled.sum().cumsum()
    assert len(steps) > 5 and (sampled.count() == 64).all() and spent.iloc[-2] < 1300 <= spent.iloc[-1]
    assert steps["train/learning_rate"].tolist() == pytest.approx(
        [1e-3 * (1 - s / 1300) for s in [0, *spent[:-1]]], 1e-3
    )
    assert run.status == "finished" and f"{len(steps)} GRPO steps" in repr(run)
    assert steps["eval/heldout/pass@1"].notna().iloc[-1]

    run_until_interrupted(spec, tmp_path / "broken", at=4)
    assert untimed(zerorl.run(spec, tmp_path / "broken").path) == untimed(run.path)
    with pytest.raises(ZerorlError, match=r"budget\.tokens is 1300 there"):
        zerorl.run(zerorl.load_spec(spec, {"budget.tokens": 1350}), run.path)


def test_seconds_end_a_run_and_steps_beside_a_budget_still_do(tiny_spec, tmp_path):
    assert zerorl.run(tiny_spec({"budget.seconds": 1e-6}), tmp_path / "timed").metrics.step.tolist() == [0, 1]
    capped = zerorl.run(tiny_spec({"budget.tokens": 10**9, "grpo.steps": 2}), tmp_path / "capped")
    assert capped.metrics.step.tolist() == [0, 1, 2]


def test_a_budget_that_would_do_nothing_or_leave_no_end_is_refused():
    with pytest.raises(ZerorlError, match="budget settings do nothing"):
        zerorl.load_spec(zerorl.load_spec("quickstart", {"stages": "sft"}), {"budget.tokens": 5})
    with pytest.raises(ZerorlError, match="has no end"):
        zerorl.load_spec(zerorl.load_spec("quickstart", {"budget.tokens": 5}), {"budget.tokens": None})
