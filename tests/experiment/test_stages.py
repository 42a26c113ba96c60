"""SFT, dynamic sampling and the reflection probes, in whole runs of a tiny model."""

import copy
import re
import shutil

import pytest
import torch

import zerorl
from zerorl import ZerorlError
from zerorl.experiment import build
from zerorl.experiment.experiment import Experiment
from zerorl.experiment.preparation import student
from zerorl.experiment.probes import continue_after_answer
from zerorl.inference.generator import Sampling
from zerorl.inference.local import LocalGenerator
from zerorl.records import groups
from zerorl.store.run_folder import RunFolder
from zerorl.train import sft, trl_trainer

from support.harness import untimed, write_lines
from support.policies import draw
from support.runs import weights

SFT = {"stages": "sft", "max_new_tokens": 40, "sft.steps": 5, "sft.examples_per_step": 4, "sft.learning_rate": 3e-3}


def written_examples(spec, task, count, problems=None):
    return student(task, spec).worked_solutions(problems or task.train, spec.sft.traces, count, spec.seed)


def test_an_sft_update_is_adam_on_the_response_tokens_and_the_end_token(tiny_spec, tmp_path):
    spec = tiny_spec(SFT | {"sft.steps": 1, "batch_tokens": 100})  # two passes
    experiment = Experiment(spec, tmp_path / "run")
    examples = written_examples(spec, experiment.task, 4, experiment.task.order(spec))
    assert [e.problem for e in examples] == experiment.task.batch(spec, 1)
    turns, twin = [e.turns[0] for e in examples], copy.deepcopy(experiment.policy.model)
    assert {turn.ids[-1] for turn in turns} == {0}  # <|endoftext|>, though the tokenizer's own end is <|im_end|>
    loss = sum(
        torch.nn.functional.cross_entropy(
            twin(torch.tensor([t.prompt_ids + t.ids])).logits[0, len(t.prompt_ids) - 1 : -1],
            torch.tensor(t.ids),
            reduction="sum",
        )
        for t in turns
    ) / sum(len(turn.ids) for turn in turns)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
    (row,) = sft.fine_tune(experiment.policy, examples, spec.sft, build.trainer_settings(spec), tmp_path / "scratch")
    assert (row["sft/loss"], row["sft/grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-3)


@pytest.mark.parametrize("tuning", [{"freeze_embeddings": False}, {"lora.rank": 4}])
def test_sft_then_grpo_resumes_from_inside_either_stage(tiny_spec, tmp_path, monkeypatch, tuning):
    spec = tiny_spec(SFT | tuning | {"stages": "sft+grpo", "grpo.steps": 3, "reward.random": 1, "grpo.kl": 0.1})
    unbroken = zerorl.run(spec, tmp_path / "a")
    metrics = unbroken.metrics.set_index("step")
    assert list(metrics["sft/loss"].dropna().index) == [1, 2, 3, 4, 5]
    assert metrics["sft/loss"][5] < metrics["sft/loss"][1]
    assert list(metrics["eval/heldout/pass@1"].dropna().index) == [0, 5, 8]
    assert metrics["train/kl"][6] == pytest.approx(0, abs=1e-6)  # against the SFT model
    assert "5 SFT steps and 3 GRPO steps" in repr(unbroken)
    assert f"SFT alone gave {metrics['eval/heldout/greedy'][5]:.1%}" in (unbroken.path / "report.html").read_text()

    begun, log = [], RunFolder.log

    def begin(self, args, state, *_, **__):
        begun.append(state.global_step + 1)
        if begun == [1, 2, 3, 4]:
            raise KeyboardInterrupt

    def interrupted_log(self, *rows):
        if rows[0]["step"] == 8:
            monkeypatch.setattr(RunFolder, "log", log)
            raise KeyboardInterrupt
        log(self, *rows)

    monkeypatch.setattr(trl_trainer._Steps, "on_step_begin", begin)
    monkeypatch.setattr(RunFolder, "log", interrupted_log)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            zerorl.run(spec, tmp_path / "b")
    assert untimed(zerorl.run(spec, tmp_path / "b").path) == untimed(unbroken.path)
    assert begun == [1, 2, 3, 4, 3, 4, 5]
    assert torch.equal(weights(tmp_path / "a/model"), weights(tmp_path / "b/model"))


def test_sft_teaches_the_format_and_to_stop(tiny_spec, tmp_path):
    rows = [p.as_row() | {"solution": "Count them."} for p in zerorl.load_problems("stories", 1)[:200]]
    changes = {"sft.steps": 80, "sft.learning_rate": 1e-2, "freeze_embeddings": False, "checkpoint_every": 999}
    spec = tiny_spec(SFT | changes | {"data.source": write_lines(tmp_path / "worked.jsonl", rows)})
    greedy = zerorl.run(spec, tmp_path / "run").episodes.query("mode == 'greedy'")
    first, last = greedy.query("step == 0"), greedy.query("step == 80")
    assert not first.response.str.contains("Count").any()
    assert last.response.str.fullmatch(r" Count them\. The answer is \d+\.").mean() > 0.8
    assert (last.stop == "end_token").mean() > 0.8


@pytest.mark.parametrize("traces", ["self", "teacher"])
def test_sampled_traces_are_right_ones(tiny_spec, guesser, tmp_path, traces):
    changes = {"sft.traces": traces, "sft.samples": 8}
    if traces == "teacher":
        changes["sft.teacher"] = teacher = shutil.copytree(guesser, tmp_path / "teacher")
        (teacher / "chat_template.jinja").write_text("Question: {{ messages[0].content.split('\n')[0] }}\nAnswer:")
    run = zerorl.run(tiny_spec(SFT | changes), tmp_path / "run")
    learned = run.episodes.query("mode == 'sft'")
    assert 0 < len(learned) == learned.problem.nunique() < 20
    assert learned.correct.all()
    assert learned.response.str.contains("The answer is").all() == (traces == "teacher")


@pytest.mark.parametrize("style", ["plain", "boxed", "r1", "chat"])
def test_checked_traces_end_right_and_a_third_correct_a_slip(tiny_spec, tmp_path, style):
    from zerorl.analysis.markers import choose_markers
    from zerorl.analysis.reflection import responses, turns

    spec = tiny_spec(SFT | {"sft.traces": "checked", "max_new_tokens": 200, "prompt.style": style})
    task = Experiment(spec, tmp_path).task
    examples = written_examples(spec, task, 90)
    assert [e.problem for e in examples] == task.train[:90]
    counts = turns(responses(examples, choose_markers(("default",)), 0), "strict")
    assert counts.keys() == {"wrong to right", "stayed right"}
    assert all(20 < count < 42 for count in counts.values())


def test_sft_on_answers_needs_no_solutions_and_shows_none(tiny_spec, tmp_path):
    rows = [{"question": f"Halve {n}.", "answer": n / 2} for n in range(20)]
    bare = {"data.source": write_lines(tmp_path / "bare.jsonl", rows), "data.levels": None}
    for name, changes in {"bare": bare, "worked": {}}.items():
        spec = tiny_spec(SFT | {"sft.traces": "answers", "max_new_tokens": 48} | changes)
        task = Experiment(spec, tmp_path / name).task
        examples = written_examples(spec, task, 12)
        assert [e.response.strip() for e in examples] == [f"The answer is {p.answer}." for p in task.train[:12]]
    assert zerorl.run(spec, tmp_path / "run").metrics["sft/examples"].max() > 0


def test_sft_with_nothing_to_learn_from_is_refused(tiny_spec, tmp_path):
    source = write_lines(tmp_path / "bare.jsonl", [{"question": f"Say {n}.", "answer": n} for n in range(20)])
    with pytest.raises(ZerorlError, match="no worked solutions"):
        zerorl.run(tiny_spec(SFT | {"data.source": source, "data.levels": None}), tmp_path / "a")
    with pytest.raises(ZerorlError, match="ends within 4 tokens"):
        zerorl.run(tiny_spec({"stages": "sft"}), tmp_path / "a")


def test_dynamic_sampling_learns_only_from_mixed_groups_and_counts_all(tiny_spec, tmp_path):
    spec = tiny_spec({"recipe": "dapo", "grpo.refills": 8})
    experiment = Experiment(spec, tmp_path)
    sampled, chosen = zerorl.steps.Grpo(experiment.policy, spec).collect(experiment.task, 1)
    mixed = [group for group in groups(sampled) if len({e.verdict.correct for e in group}) == 2]
    assert groups(chosen) == mixed[:4]
    assert len(chosen) == 32 < len(sampled) < 9 * 32
    hopeless = zerorl.run(tiny_spec({"recipe": "dapo", "max_new_tokens": 1, "grpo.steps": 1}), tmp_path / "none")
    assert hopeless.metrics["train/tokens"][1] == 4 * 32


def test_a_ban_gives_the_distribution_without_the_banned_text(tiny_spec, tmp_path):
    experiment = Experiment(tiny_spec(), tmp_path)
    options = {"samples": 2000, "max_new_tokens": 3, "temperature": 1.0, "seed": 0}
    free, banned = (
        [t.text for t in draw(experiment.policy, experiment.task.prompt, ["Tom"], banned=ban, **options)[0]]
        for ban in (None, re.compile(" [23]"))  # two tokens each
    )
    allowed = [text for text in free if not re.search(" [23]", text)]
    assert 0.3 < len(allowed) / 2000 < 0.8
    assert not any(re.search(" [23]", text) for text in banned)
    assert all(a == b for a, b in zip(free, banned, strict=True) if a in allowed)
    for digit in (" 4", " 5", " 6"):
        assert banned.count(digit) / 2000 == pytest.approx(allowed.count(digit) / len(allowed), abs=0.04)


def test_wait_is_forced_after_the_first_answer(tiny_spec, tmp_path):
    spec = tiny_spec(SFT | {"sft.traces": "checked", "max_new_tokens": 200})
    experiment = Experiment(spec, tmp_path)
    policy, prompt = experiment.policy, experiment.task.prompt
    examples = written_examples(spec, experiment.task, 9)
    for old, new in zip(
        examples, continue_after_answer(LocalGenerator(policy), prompt, examples, " Wait,", Sampling(3, 1)), strict=True
    ):
        opening = re.match(r".*?The answer is \d+\.", old.response)[0]
        assert new.response.startswith(opening + " Wait,")
        assert (
            policy.tokenizer.decode(new.turns[0].prompt_ids) == prompt.render(old.problem.question) + opening + " Wait,"
        )


def test_a_run_with_probes_reports_them(tiny_spec, tmp_path):
    probing = {"reflection.probes": True, "reflection.markers": "7", "eval.samples": 8}
    run = zerorl.run(tiny_spec({"stages": "none"} | probing), tmp_path)
    responses = run.episodes.groupby("mode").response
    assert responses.get_group("sampled").str.contains(" 7").any()
    assert not responses.get_group("banned").str.contains(" 7").any()
    assert responses.get_group("continued").str.contains(" So,").all()
    assert "One seed gives the differences below" in (tmp_path / "report.html").read_text()
