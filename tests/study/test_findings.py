"""What a study says before it runs, how it reads a null result, and its measures of change."""

import json
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import zerorl
from zerorl import ZerorlError
from zerorl.analysis.arms import Arm
from zerorl.analysis.crossed import judge
from zerorl.analysis.measures import MEASURES
from zerorl.analysis.outcome import Outcome
from zerorl.analysis.verdicts import Comparison, verdict
from zerorl.experiment.preparation import prepare_task
from zerorl.report.study_page import write_study_report
from zerorl.store.run_folder import RunFolder
from zerorl.study.forecast import EXTREMES, _seconds, forecast
from zerorl.study.plan import load_plan

from support.policies import plain_logp, policy_of
from support.studies import SMALL, run_study, set_answers, study_file, table


def said_of(problems, level=0.5, margin=0.05, lead=0.0):
    ours, theirs = np.random.default_rng(0).random((2, 5, problems)) < np.array([level + lead, level])[:, None, None]
    (judgement,) = judge([differences := ours - theirs.astype(float)])
    found = Comparison(Arm("a", {}), Arm("b", {}), "", differences, judgement, (ours.mean(), theirs.mean()), margin)
    return verdict([found], MEASURES["accuracy"]), judgement.bound


def test_a_null_result_is_told_from_too_little_data_and_from_a_floor_or_ceiling():
    text, bound = said_of(2000)
    stated = int(re.fullmatch(r"no difference larger than (\d) points for “a” vs “b”\.", text)[1])
    assert stated - 1 < 100 * bound <= stated
    for text, _ in (said_of(50), said_of(2000, margin=0.005)):
        assert "too little data" in text
        assert "no difference larger" not in text.lower()
    assert "under 10%, and so near the floor" in said_of(500, 0.03)[0]
    assert "over 90%, and so near the ceiling" in said_of(500, 0.97)[0]
    assert re.match(r"“a” \(\+\d\.\d points\) is ahead of “b”\. .* near the ceiling", said_of(500, 0.95, lead=0.04)[0])
    assert "ceiling" not in said_of(500, 0.8, lead=0.19)[0]


@pytest.mark.parametrize(("lead", "said"), [(20, "(+20 tokens) is higher"), (0, "no difference larger than 0 tokens")])
def test_a_difference_in_length_is_given_in_tokens(lead, said):
    (judgement,) = judge([differences := np.full((5, 50), float(lead))], of_shares=False)
    found = Comparison(Arm("a", {}), Arm("b", {}), "", differences, judgement, (30 + lead, 30), 5)
    assert said in verdict([found], MEASURES["length"])


def test_the_forecast_improves_with_seeds_and_problems_and_goes_by_finished_runs(done, study, tmp_path):
    def sentences(out, *overrides):
        return forecast(load_plan(done[0].parent / "study.yaml", overrides), out, 1)

    def points(*overrides):
        return float(re.findall(r"([\d.]+) points", sentences(tmp_path / "new", *overrides)[0])[1])

    assert points() > points("seeds=0,1,2,3,4") > points("seeds=0,1,2,3,4", "data.heldout=60") > 5
    assert sentences(study) == []
    for metrics in study.glob("runs/*/*/metrics.jsonl"):
        *rows, last = (json.loads(line) for line in metrics.read_text().splitlines())
        metrics.write_text("".join(json.dumps(row) + "\n" for row in [*rows, last | {"time/step": 3600}]))
    power, time = sentences(study, "seeds=0,1,2,3")
    assert power.startswith("With 4 seeds and 16 problems")
    assert power.endswith("going by its finished runs.")
    assert "about 8 hours" in time


@pytest.mark.parametrize(("width", "parameters", "measured"), [(896, 494e6, 6.5), (1536, 1544e6, 10.3)])
def test_the_forecast_of_a_gpus_step_is_near_the_benchmarks(done, monkeypatch, width, parameters, measured):
    model = Mock(num_parameters=lambda: parameters, get_input_embeddings=lambda: Mock(embedding_dim=width))
    monkeypatch.setattr("zerorl.model.weights.skeleton", lambda _: model)
    monkeypatch.setattr("zerorl.study.forecast._matmul_rate", lambda *_: (783e12, True))
    arm = load_plan(done[0].parent / "study.yaml").arms[0]
    assert _seconds(arm, 4 * 256 * 1024, EXTREMES[1][1], 1) == pytest.approx(measured, rel=0.15)


@pytest.mark.parametrize("metric", ["reward", "eval/heldout/pass@1"])
def test_a_pilot_forecasts_the_studys_own_measure(done, study, metric):
    info = json.loads((study / "study.json").read_text()) | {"metric": metric}
    (study / "study.json").write_text(json.dumps(info))

    def size(seeds):
        power, _ = forecast(load_plan(done[0].parent / "study.yaml", {"seeds": seeds}), study, 1)
        label = re.escape(Outcome(study).measure.label)
        return float(re.search(rf"difference of (\S+) in {label}, going by", power)[1])

    assert size("0,1,2") > size("0,1,2,3,4,5") > 0


def test_gain_and_forgetting_are_against_each_arms_own_start(study):
    set_answers(study, "rl", "1" * 4 + "2" * 4 + "1" * 8)
    for seed in (0, 1):
        folder = RunFolder(study / f"runs/rl/seed{seed}")
        episodes = folder.episodes(0, "heldout", "greedy")
        for place, episode in enumerate(episodes):
            episode.verdict = zerorl.grade("1" if place < 6 else "2", "1")
        folder.write_episodes(0, "heldout", "greedy", episodes)
    arm = write_study_report(study).outcome.arms["rl"]
    row = table(study, "changes")[0]
    assert [16 * float(row[key]) for key in ("Before", "After", "Change", "Forgotten")] == [6, 12, 6, 2]
    assert [16 * MEASURES[name].scores(arm, "heldout", False).to_numpy().mean() for name in ("gain", "forgetting")] == [
        6,
        2,
    ]


def test_a_study_of_pass_at_k_names_its_k_and_its_power(study):
    info = json.loads((study / "study.json").read_text()) | {"metric": "pass@k"}
    (study / "study.json").write_text(json.dumps(info))
    outcome = (page := write_study_report(study)).outcome
    assert f"(pass@{outcome.baseline.first.spec.eval.samples})" in page.headline
    assert float(table(study, "answer")[0]["Could have seen"]) == pytest.approx(
        min(1, outcome.answers[0].judgement.detectable), abs=1e-3
    )


def test_kl_from_the_start_is_the_mean_log_ratio_of_the_samples(tiny_spec, guesser, tmp_path):
    run = zerorl.run(tiny_spec({"eval.kl": True, "eval.samples": 4, "eval.temperature": 1}), tmp_path)
    turns = [episode.turns[0] for episode in RunFolder(tmp_path).episodes(5, "heldout", "sampled")]
    with torch.no_grad():
        ours, theirs = (
            sum(plain_logp(policy, turn)[range(len(turn.ids)), turn.ids].sum().item() for turn in turns)
            for policy in map(policy_of, (str(tmp_path / "model"), guesser))
        )
    assert ours > theirs
    assert run.metrics["eval/heldout/kl"].dropna().tolist() == pytest.approx([0, (ours - theirs) / 64], abs=1e-4)


def test_grpo_can_learn_from_a_few_problems_that_the_seed_draws(tiny_spec):
    def asked(seed):
        spec = tiny_spec({"grpo.problems": 3, "seed": seed})
        task = prepare_task(spec, None)
        return {problem for step in range(1, 6) for problem in task.batch(spec, step)}

    assert len(asked(0)) == len(asked(1)) == 3
    assert asked(0) != asked(1)


def test_an_arm_learns_from_another_arms_model_and_plug_ins_stand_beside_the_file(guesser, tmp_path):
    (tmp_path / "beside_the_study.py").write_text("def always(group):\n    return [1.0] * len(group)\n")
    student = {"stages": "sft", "sft": {"traces": "teacher", "teacher": "arm:The teacher", "samples": 8}}
    arms = {"student": student, "The teacher": {"grpo.advantage": "beside_the_study:always"}}
    model = shutil.copytree(guesser, tmp_path / "base", ignore=shutil.ignore_patterns("chat_template.*"))
    file = study_file(tmp_path, set=SMALL | {"model": str(model)}, arms=arms, seeds=[0])
    assert run_study(file, tmp_path / "out").missing == []
    shutil.rmtree(tmp_path / "out/runs")
    with pytest.raises(ZerorlError, match=r"teacher's run, .*the-teacher/seed0, has not finished"):
        zerorl.run(load_plan(file).arms[0].spec, tmp_path / "out/runs/student/seed0")
    with pytest.raises(ZerorlError, match="no arm 'teacher' to learn from"):
        load_plan(file, ["arms.student.sft.teacher=arm:teacher"])
    with pytest.raises(ZerorlError, match="must train, and not from another arm"):
        load_plan(file, ["arms.student.sft.teacher=arm:student"])
