"""Several sources in one run, and the curriculum."""

from collections import Counter

import pytest
import torch

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment.experiment import Experiment
from zerorl.experiment.preparation import prepare_task
from zerorl.experiment.sft_stage import _new_folder
from zerorl.records import Episode, Verdict

from support.harness import untimed, write_lines


@pytest.fixture
def sums(tmp_path):
    rows = [{"question": f"What is {n} plus 1?", "answer": n + 1} for n in range(100, 125)]
    return str(write_lines(tmp_path / "sums.jsonl", rows))


def drawn(task, spec, steps, key="mixture_part"):
    return Counter(problem.extra[key] for step in steps for problem in task.batch(spec, step))


def test_every_step_has_the_sources_in_proportion_and_a_small_one_goes_round_evenly(tiny_spec, sums):
    spec = tiny_spec({"data.mix": {sums: 2, "riddles@2": 1}, "grpo.prompts_per_step": 8})
    task = prepare_task(spec, None)
    for step in range(1, 61):  # This is more than two passes over the data.
        assert drawn(task, spec, [step]) == {"stories": 2, "sums": 4, "riddles@2": 2}
    seen = Counter(problem for step in range(1, 61) for problem in task.batch(spec, step) if "plus" in problem.question)
    assert list(seen.values()) == [12] * 20
    assert {name: len(problems) for name, problems in task.sets.items()} == {
        "heldout": 16,
        "heldout-sums": 5,
        "heldout-riddles@2": 16,
    }
    assert {problem.level for problem in task.sets["heldout-riddles@2"]} == {2}
    assert len({problem.id for problem in task.train}) == len(task.train) == task.train.funnel()[-1]["left"]
    assert task.train.funnel()[0]["left"] == 225


def test_an_added_family_keeps_its_templates_but_for_those_of_an_evaluation_set(tiny_spec, tmp_path):
    def riddles(question, drop):
        scored = write_lines(tmp_path / "scored.jsonl", [{"question": question, "answer": 9}])
        settings = {"data.mix": "riddles@1", "eval.sets": str(scored), "data.drop_templates": drop}
        return [p.question for p in prepare_task(tiny_spec(settings), None).train if p.id.startswith("riddles")]

    usual = riddles("What is 7 plus 2?", False)
    assert riddles("What is 7 plus 2?", True) == usual
    assert 0 < len(riddles(usual[0], True)) < len(riddles(usual[0], False))


def test_one_source_does_not_train_on_what_another_holds_out(tiny_spec, sums, tmp_path):
    rows = [{"question": f"What is {n} plus 1 ?", "answer": n + 1} for n in range(100, 200)]
    more = str(write_lines(tmp_path / "more.jsonl", rows))
    task = prepare_task(tiny_spec({"data.source": sums, "data.levels": None, "data.mix": more}), None)
    tested = {problem.answer for problems in task.sets.values() for problem in problems}
    assert tested.isdisjoint(problem.answer for problem in task.train)


def test_arms_that_weigh_the_sources_differently_do_not_share_their_sft(tiny_spec, tmp_path):
    (tmp_path / "study.json").write_text("{}")
    specs = [
        tiny_spec({"data.mix": {"riddles": weight}, "stages": "sft", "max_new_tokens": 200}) for weight in (1, 1, 2)
    ]
    first, same, other = (_new_folder(Experiment(spec, tmp_path / "runs/arm/seed0")) for spec in specs)
    assert first == same != other


def test_the_curriculum_follows_the_level_that_is_solved_half_of_the_time(tiny_spec):
    spec = tiny_spec({"data.levels": "1-3", "data.curriculum": True, "grpo.prompts_per_step": 300})
    task = prepare_task(spec, None)

    def after(*phases):
        sampler = task.sampler(spec)
        of_level = {problem.level: problem for problem in task.train}
        for phase in (phase for phase in phases for _ in range(30)):
            outcomes = [
                (level, "correct" if i < 2 * rate else "wrong") for level, rate in enumerate(phase, 1) for i in (0, 1)
            ]
            sampler.observe([Episode(of_level[level], 0, [], Verdict(outcome, "", "")) for level, outcome in outcomes])
        return Counter(problem.extra["mixture_part"] for problem in sampler.draw(300))

    assert all(70 < count < 130 for count in after().values())
    assert after((0.5, 0, 0))["level 1"] > 250
    later = after((0.5, 0, 0), (1, 0.5, 0))
    assert later["level 2"] > 230
    assert min(later["level 1"], later["level 3"]) > 0


@pytest.mark.parametrize("is_format_2", [False, True])
def test_a_curriculum_resumes_to_the_same_run_and_reports_each_part(
    tiny_spec, sums, tmp_path, monkeypatch, is_format_2
):
    spec = tiny_spec({"data.mix": sums, "data.curriculum": True, "grpo.prompts_per_step": 12})
    whole = zerorl.run(spec, tmp_path / "whole")
    trained_on = whole.episodes.query("step == 5 and mode == 'training'").groupby("group").problem.first().tolist()
    assert trained_on != [problem.id for problem in prepare_task(spec, None).batch(spec, 5)]  # It has learnt the rates.
    report = (whole.path / "report.html").read_text()
    assert [text for text in ("stories + sums.jsonl", "heldout-sums", "What was drawn") if text not in report] == []
    assert "train/strict_markers" in whole.metrics

    broken = Experiment(spec, tmp_path / "broken")
    log = broken.folder.log
    monkeypatch.setattr(broken.folder, "log", lambda row: 1 / (row["step"] - 4) and log(row))
    with pytest.raises(ZeroDivisionError):
        broken.train()
    if is_format_2:
        state = torch.load(broken.folder.checkpoint)
        torch.save({key: value for key, value in state.items() if key != "plugins"}, broken.folder.checkpoint)
    assert untimed(zerorl.run(spec, broken.folder.path).path) == untimed(whole.path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.mix": "{riddles: 0}"}, "greater than 0"),
        ({"data.mix": "stories"}, "both be called 'stories'"),
        ({"data.mix": "ridles"}, "Did you mean 'riddles'"),
        ({"data.mix": "riddles", "grpo.sampler": "zerorl.problems.samplers:Shuffle"}, "a sampler of their own"),
        ({"data.curriculum": True}, "this run has 1"),
        ({"data.curriculum": True, "data.levels": "1-2", "engine": "trl"}, "engine=zerorl"),
    ],
)
def test_a_mixture_that_cannot_work_is_refused(tiny_spec, settings, message):
    with pytest.raises(ZerorlError, match=message):
        prepare_task(tiny_spec(settings), None)
