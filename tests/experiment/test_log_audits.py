"""`zerorl audit` on logs of scalars, made up so that their truth is known."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zerorl import ZerorlError
from zerorl.experiment.audit import audit

from support.pages import ATTACK, Page

STEPS = np.arange(1, 201)


def log(end=0.5, seed=0):
    """Accuracy rises to a half by step 60, and goes to `end` between steps 100 and 140."""
    rng, truth = np.random.default_rng(seed), np.interp(STEPS, [1, 60, 100, 140], [0.1, 0.5, 0.5, end])
    entropy = rng.uniform(0.4, 0.6, 200) * np.where((STEPS > 110) & (end < 0.1), 10, 1)
    accuracy = np.where((STEPS % 20 == 0) | (STEPS == 1), (truth + rng.normal(0, 0.005, 200)).clip(0).round(3), np.nan)
    columns = {"reward": (truth + rng.normal(0, 0.05, 200)).clip(0), "entropy": entropy, "eval_acc": accuracy}
    return pd.DataFrame({"step": STEPS, **columns, "length": rng.integers(900, 1100, 200)})


def run(file, *columns):
    return audit(file, file.parent / "out", "default", columns, None)


@pytest.mark.parametrize("columns", [[], ["score="]], ids=["by evaluations", "by rewards"])
@pytest.mark.parametrize(("end", "word"), [(0.0, "collapses"), (0.35, "slides"), (0.49, "holds"), (0.8, "holds")])
def test_the_diagnosis_and_what_preceded_a_fall(tmp_path, end, word, columns):
    log(end).to_csv(file := tmp_path / "log.csv", index=False)
    headline = run(file, *columns)
    assert headline.startswith(f"The run {word}.") and "length" not in headline
    assert ("entropy rose from 0." in headline) == (word == "collapses")
    if word == "collapses":
        assert 111 <= int(pd.read_csv(tmp_path / "out/tables/precursors.csv")["From step"].item()) <= 113


def test_noise_alone_is_neither_learning_nor_a_fall(tmp_path):
    for seed in range(8):
        rewards = np.random.default_rng(seed).binomial(8, 0.3, 200) / 8
        pd.DataFrame({"step": STEPS, "reward": rewards}).to_csv(file := tmp_path / "log.csv")
        assert run(file).startswith("The run does not learn.")


def test_a_long_run_that_learns_in_its_first_steps_holds(tmp_path):
    steps = np.arange(5000)
    rewards = np.minimum(steps, 30) / 40 + np.random.default_rng(0).normal(0, 0.05, 5000)
    pd.DataFrame({"step": steps, "reward": rewards}).to_csv(file := tmp_path / "log.csv")
    assert run(file).startswith("The run holds. From 0.1")


def test_every_format_gives_the_same_scalars(tmp_path):
    frame = log(0.0)
    rows = [row.dropna().to_dict() for _, row in frame.iterrows()]
    verl = {"reward": "critic/score/mean", "entropy": "actor/entropy", "length": "response_length/mean"}
    verl |= {"eval_acc": "val-core/openai/gsm8k/acc/mean@1"}
    lines = [
        f"\x1b[36m(TaskRunner pid=1)\x1b[0m step:{row['step']:.0f} - critic/score/max:1.0 - "
        + " - ".join(f"{verl[key]}:np.float64({value})" for key, value in row.items() if key in verl)
        for row in rows
    ]
    (tmp_path / "verl.log").write_text("\n".join(["Training Progress: 0%", *lines[:50], *lines[45:]]))
    trl = frame.rename(columns={"length": "completions/mean_length", "eval_acc": "eval_rewards/accuracy_reward/mean"})
    history = [*(row.dropna().to_dict() for _, row in trl.iterrows()), {"step": 200, "train_runtime": 1, "reward": 9}]
    for step in (90, 200):
        (tmp_path / f"trl/checkpoint-{step}").mkdir(parents=True)
        state = json.dumps({"global_step": step, "log_history": history[: step + 1]}, indent=2)
        (tmp_path / f"trl/checkpoint-{step}/trainer_state.json").write_text(state)
    frame.to_csv(tmp_path / "plain.csv", index=False)
    grouped = frame.assign(length=frame.length.map("{:,}".format).str.replace(",", "."))
    grouped[::-1].to_csv(tmp_path / "german.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    frame.rename(columns=lambda name: "Step" if name == "step" else f"run-1 - {name}").to_csv(tmp_path / "wandb.csv")
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, rows)))
    frame.to_parquet(tmp_path / "table.parquet")
    for name in ("plain.csv", "german.csv", "wandb.csv", "lines.jsonl", "table.parquet", "verl.log", "trl"):
        assert run(tmp_path / name).startswith("The run collapses."), name
        read = pd.read_json(tmp_path / "out/scalars.jsonl", lines=True).rename(columns={"score": "eval_acc"})
        pd.testing.assert_frame_equal(read, frame, check_like=True, check_dtype=False)


def test_a_named_column_stays_text_and_a_loss_that_is_not_finite_is_named(tmp_path):
    frame = log().rename(columns={"eval_acc": ATTACK}).assign(loss=np.where(STEPS < 150, "0.1", "nan"))
    frame.to_csv(file := tmp_path / "log.csv", index=False)
    assert run(file, f"score={ATTACK}").endswith("At step 150, loss is not finite.")
    assert ATTACK in Page((tmp_path / "out/report.html").read_text()).text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,reward\n1,0.1\n2,high\n", r"line 3, reward: 'high' is not a number"),
        ("step,reward\n1,0.1\n", "fewer than two steps"),
        ("step,reward\n1,0.1\n2,0.2\n1,0.3\n2,0.4\n", "several runs"),
        ("Wall time,Step,Value\n1,1,0.1\n2,2,0.2\n", "--column score=NAME"),
    ],
)
def test_a_log_that_cannot_be_judged_gets_its_cause(tmp_path, text, message):
    (file := tmp_path / "log.csv").write_text(text)
    with pytest.raises(ZerorlError, match=message):
        run(file)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif("ZERORL_TEST_DATA" not in os.environ, reason="needs public data sets")
def test_three_real_logs(tmp_path):
    files = sorted(Path(os.environ["ZERORL_TEST_DATA"], "logs").glob("*.csv"))
    words = [audit(file, tmp_path, "default", (), None).partition(".")[0] for file in files]
    assert words == ["The run holds", "The run collapses", "The run slides"]
