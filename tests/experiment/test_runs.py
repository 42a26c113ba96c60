import errno
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import zerorl
from zerorl import ZerorlError
from zerorl.experiment.experiment import Experiment
from zerorl.model.pretrained import Pretrained
from zerorl.report.run_page import write_report
from zerorl.spec.loading import presets
from zerorl.store.run_folder import RunFolder
from zerorl.study.plan import load_plan
from zerorl.train import grpo

from support import tiny
from support.harness import needs_methods, read_lines, untimed, write_lines
from support.runs import SUMS, interrupt_at, weights


def test_a_run_folder_holds_what_the_docs_say(finished, guesser):
    names = {file.name for file in finished.path.glob("[!.]*")}
    files = {"spec.yaml", "run.json", "metrics.jsonl", "dropped.jsonl", "checkpoint.pt", "report.html"}
    assert names == files | {"episodes", "index", "model"}
    info = json.loads((finished.path / "run.json").read_text())
    assert (info["format_version"], info["status"], info["hardware"]["dtype"]) == (3, "finished", "float32")
    metrics = finished.metrics.set_index("step")
    assert list(metrics.index) == [0, 1, 2, 3, 4, 5]
    assert list(metrics["eval/heldout/greedy"].dropna().index) == [0, 2, 4, 5]
    assert list(metrics["eval/heldout/pass@1"].dropna().index) == [0, 5]
    assert list(metrics["eval/heldout/few_shot"].dropna().index) == [0]
    training = finished.episodes.query("set == 'train'").groupby("step").correct
    assert list(training.size()) == [32] * 5
    assert list(training.mean()) == list(metrics["train/accuracy"].dropna())
    assert not torch.equal(weights(finished.path / "model"), weights(guesser))
    assert AutoTokenizer.from_pretrained(finished.path / "model").chat_template
    assert json.loads((finished.path / "model" / "prompt.json").read_text())["after"] == "\nAnswer:"


@pytest.mark.parametrize("at", [2, 4])
@pytest.mark.parametrize("changes", [{}, {"lora.rank": 2, "grpo.kl": 0.1, "reward.random": 0.5}, {"grpo.kl": 0.1}])
def test_an_interrupted_run_ends_as_an_unbroken_one(tiny_spec, tmp_path, monkeypatch, changes, at):
    unbroken = zerorl.run(tiny_spec(changes), tmp_path / "a")
    interrupt_at(monkeypatch, at)
    experiment = Experiment(tiny_spec(changes), tmp_path / "b")
    with pytest.raises(KeyboardInterrupt):
        experiment.train()
    assert zerorl.load_run(tmp_path / "b").status == "interrupted"
    resumed = experiment.finish()  # the same object, as when a notebook's cell is run again
    assert untimed(resumed.path) == untimed(unbroken.path)
    assert resumed.episodes.equals(unbroken.episodes)
    assert torch.equal(weights(resumed.path / "model"), weights(unbroken.path / "model"))


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_loses_nothing(tiny_spec, tmp_path, monkeypatch):
    spec = tiny_spec({"grpo.steps": 3, "eval.shots": 0, "eval.samples": 0, "data.size": 20})
    monkeypatch.setattr("zerorl.experiment.experiment.write_report", lambda folder: None)
    writes, room = [], float("inf")

    def fsync(_):
        writes.append(1)
        if len(writes) > room:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    expected = untimed(zerorl.run(spec, tmp_path / "whole").path)
    for fails_at in range(len(writes)):
        writes.clear()
        room = fails_at
        with pytest.raises(ZerorlError, match="No space left"):
            zerorl.run(spec, tmp_path / str(fails_at))
        room = float("inf")
        assert untimed(zerorl.run(spec, tmp_path / str(fails_at)).path) == expected
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_a_checkpoint_that_does_not_fit_is_a_message(tiny_spec, finished, tmp_path):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        with pytest.raises(ZerorlError, match=r"Cannot write .*checkpoint\.pt"):
            zerorl.run(tiny_spec(), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert untimed(zerorl.run(tiny_spec(), tmp_path).path) == untimed(finished.path)


@pytest.mark.slow
def test_a_finished_run_is_not_redone_and_opens_without_torch(finished):
    stamps = {file: file.stat().st_mtime_ns for file in finished.path.rglob("*.*")}
    code = (
        "import sys, zerorl; run = zerorl.load_run(sys.argv[1]); zerorl.run(run.spec, run.path); run._repr_html_();"
        "zerorl.grade('x+1', '1+x'); zerorl.load_problems('riddles', 1);"
        "print(len(run.episodes), 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, finished.path], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(len(finished.episodes)), "False"]
    assert stamps == {file: file.stat().st_mtime_ns for file in finished.path.rglob("*.*")}


def test_a_changed_spec_is_refused(tiny_spec, finished):
    with pytest.raises(ZerorlError, match=r"grpo\.steps is 5 there, not 4"):
        zerorl.run(tiny_spec({"grpo.steps": 4}), finished.path)


def test_changed_data_is_refused(tiny_spec, tmp_path):
    source = write_lines(tmp_path / "sums.jsonl", SUMS)
    spec = tiny_spec({"data.source": source, "data.levels": 3})
    Experiment(spec, tmp_path / "run").evaluate_untrained()
    write_lines(source, SUMS[1:])
    with pytest.raises(ZerorlError, match=r"The data .* changed"):
        zerorl.run(spec, tmp_path / "run")


def test_a_second_writer_and_a_strangers_folder_are_refused(tiny_spec, tmp_path, monkeypatch):
    monkeypatch.setattr("zerorl.system.locks.LOCK_SECONDS", 0.01)
    with RunFolder(tmp_path / "run").locked(), pytest.raises(ZerorlError, match="Another process is writing"):
        zerorl.run(tiny_spec(), tmp_path / "run")
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ZerorlError, match="holds other files"):
        zerorl.run(tiny_spec(), tmp_path)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tiny_spec, tmp_path, monkeypatch):
    real = grpo.GrpoTrainer.update

    def poisoned(self, episodes, step, *spent):
        if step == 4:
            episodes[0].turns[0].advantage = float("nan")
        return real(self, episodes, step, *spent)

    monkeypatch.setattr(grpo.GrpoTrainer, "update", poisoned)
    with pytest.raises(ZerorlError, match=r"not finite at step 4\.\nThe last good checkpoint"):
        zerorl.run(tiny_spec(), tmp_path)
    state = torch.load(tmp_path / "checkpoint.pt")
    assert state["step"] == 2
    assert all(weight.isfinite().all() for weight in state["weights"].values())
    assert zerorl.load_run(tmp_path).status == "failed"
    assert "not finite at step 4" in (tmp_path / "report.html").read_text()


def test_weights_that_overflow_are_never_checkpointed(tiny_spec, tmp_path):
    with pytest.raises(ZerorlError, match="not finite"):
        zerorl.run(tiny_spec({"grpo.learning_rate": 1e30, "checkpoint_every": 1, "reward.random": 1}), tmp_path)
    assert not (tmp_path / "checkpoint.pt").exists()


def test_warnings_come_before_the_first_update(tiny_spec, tmp_path, monkeypatch, capsys):
    interrupt_at(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        zerorl.run(tiny_spec({"max_new_tokens": 1}), tmp_path)
    said = capsys.readouterr().err
    assert re.search(r"Responses are truncated: 100% .* Raise max_new_tokens", said)
    assert re.search(r"No mixed groups: .* every response was wrong\. Use easier", said)


def rewards_nothing(response, problem):
    return 0.0


@pytest.mark.parametrize(
    "changes", [{"prompt.stop": "is"}, {"reward.correct": -1}, {"reward.correct": 0, "reward.custom": rewards_nothing}]
)
def test_a_reward_that_fails_right_answers_is_refused_before_weights_load(tiny_spec, tmp_path, monkeypatch, changes):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    with pytest.raises(ZerorlError, match="Known-right answers earn no more than wrong ones on 32 of 32"):
        zerorl.run(tiny_spec(changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_overlap_and_long_prompts_are_dropped_and_listed(tiny_spec, tmp_path):
    long = {"question": "Count " + "and count " * 50, "answer": 1, "level": 3}
    source = write_lines(tmp_path / "sums.jsonl", [*SUMS, long])
    exam = write_lines(tmp_path / "exam.jsonl", [{"problem": "what is 1  plus 5", "answer": "6.0"}])
    changes = {"data.source": source, "data.levels": 3, "eval.sets": [exam], "data.max_prompt_tokens": 40}
    run = zerorl.run(tiny_spec(changes | {"grpo.steps": 0}), tmp_path / "run")
    assert [(row["filter"], row["id"]) for row in read_lines(run.path / "dropped.jsonl")] == [
        ("overlap", "0"),
        ("prompt length", "20"),
    ]
    assert repr(run).endswith("of 1 exam problems.")


def test_held_out_problems_are_never_trained_on(tiny_spec, tmp_path):
    spec = tiny_spec({"data.source": write_lines(tmp_path / "sums.jsonl", SUMS), "data.levels": 3})
    task = Experiment(spec, tmp_path / "run").task
    first_pass = [problem for step in range(1, 5) for problem in task.batch(spec, step)]
    assert len(task.sets["heldout"]) == 4
    assert sorted(p.question for p in [*first_pass, *task.sets["heldout"]]) == sorted(r["question"] for r in SUMS)
    assert not any(problem.question in task.few_shot.before for problem in task.sets["heldout"])


def test_few_shot_examples_show_different_operations(tiny_spec, tmp_path):
    shown = Experiment(tiny_spec({"data.levels": "1-2", "eval.shots": 4}), tmp_path).task.few_shot.before
    assert sorted(re.findall(r"\d (.) \d+ =", shown)) == sorted("+-*/")


def test_pass_rates_filter_and_are_measured_once(guesser, tmp_path, monkeypatch):
    options = {"model": guesser, "max_new_tokens": 4, "size": 40, "pass_rate_samples": 32}
    some = zerorl.load_problems("stories", 1, pass_rate=[0.01, 1], **options)
    assert some
    assert all(int(problem.answer) < 10 for problem in some)  # the model writes one digit
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    never = zerorl.load_problems("stories", 1, pass_rate=[0, 0], **options)
    assert [problem.id for problem in never] == list(some.dropped("pass rate").id)
    with pytest.raises(ZerorlError, match="'pass rate' filter drops all"):
        zerorl.load_problems("stories", 1, pass_rate=[1, 1], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    [
        *sorted(
            {*presets()}
            - {"household", "alfworld", "scienceworld", "endpoint", "mixture", "teacher", "tools", "two-step"}
            - {"household-testbed", "aide-table", "aide-recipe", "nlrl", "passkey", "miniwob-screenshots"}
            - {"counting", "numberline", "miniwob", "webshop", "agentbench-db", "agentbench-os", "gaia", "osworld"}
        ),
        pytest.param("tools", marks=needs_methods),
        pytest.param("two-step", marks=needs_methods),
    ],
)
def test_every_preset_runs_with_a_tiny_model_and_local_data(preset, guesser, tmp_path):
    for i, name in enumerate(["math_train", "math500", "gsm8k_train", "gsm8k_test", "aime24", "amc23", "mawps"]):
        write_lines(tmp_path / f"{name}.jsonl", [row | {"question": f"{i}: {row['question']}"} for row in SUMS])
    small = {"grpo.steps": 2, "grpo.prompts_per_step": 4, "max_new_tokens": 6, "eval.limit": 3, "data.size": 50}
    if preset == "two-step":
        small |= {"verifier.problems": 10, "search.budgets": 8}
        small |= {"sft.steps": 2, "max_new_tokens": 160}  # a worked solution has to fit
    spec = zerorl.load_spec(preset, small | {"model": guesser, "data.folder": tmp_path, "device": "cpu"})
    run = zerorl.run(spec, tmp_path / "run")
    assert run.status == "finished"
    last = run.episodes.query(f"step == {spec.last_step} and mode == 'greedy'").groupby("set").correct
    assert last.size().to_dict() == dict.fromkeys(spec.eval.sets, 3)
    assert last.mean().to_dict() == {name: run.metrics.iloc[-1][f"eval/{name}/greedy"] for name in spec.eval.sets}
    assert run.episodes.query("mode == 'training'").step.nunique() == 2
    assert weights(run.path / "model").shape == weights(guesser).shape


def test_countdown_trains(tiny_spec, tmp_path):
    run = zerorl.run(tiny_spec({"data.source": "countdown", "grpo.steps": 1, "prompt.style": "r1"}), tmp_path)
    assert run.episodes.question.str.startswith("Make ").all()


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("run.json", '{"format_version": 99}', "Upgrade zerorl"),
        ("run.json", "{", r"run\.json is damaged"),
        ("metrics.jsonl", '{"step": 0}\n{"st', r"metrics\.jsonl, line 2 is damaged"),
    ],
)
def test_a_damaged_or_newer_folder_is_named(finished, tmp_path, file, text, message):
    shutil.copytree(finished.path, tmp_path / "run")
    (tmp_path / "run" / file).write_text(text)
    with pytest.raises(ZerorlError, match=message):
        len(zerorl.load_run(tmp_path / "run").metrics)


@pytest.fixture
def killed(tiny_spec, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        zerorl.run(tiny_spec(), tmp_path / "run")
    return tmp_path / "run"


def test_an_emptied_evaluation_is_named_by_the_report_and_made_again_by_a_resume(killed, finished):
    (file := killed / "episodes/00000-heldout-greedy.jsonl").write_text("")
    with pytest.raises(ZerorlError, match=file.name):
        write_report(RunFolder(killed))
    assert zerorl.run(finished.spec, killed).episodes.response.tolist() == finished.episodes.response.tolist()


def test_a_half_written_last_line_of_metrics_does_not_block_a_resume(killed, finished):
    with (killed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "train/acc')
    assert untimed(zerorl.run(finished.spec, killed).path) == untimed(finished.path)


def test_a_saved_model_stops_where_training_did(finished):
    words, config = (kind.from_pretrained(finished.path / "model") for kind in (AutoTokenizer, GenerationConfig))
    assert {0, *words("\n").input_ids} <= set(config.eos_token_id)
    assert "\nQuestion:" in config.stop
    assert Pretrained(str(finished.path / "model")).end_ids() == [0, 2]


def test_every_evaluation_set_is_followed_through_training(tiny_spec, tmp_path):
    run = zerorl.run(tiny_spec({"eval.sets": ["heldout", "riddles"], "grpo.steps": 3, "eval.shots": 0}), tmp_path)
    assert run.metrics["eval/riddles/greedy"].count() == run.metrics["eval/heldout/greedy"].count() == 3


def test_deeply_nested_yaml_is_one_line(tmp_path):
    (tmp_path / "deep.yaml").write_text("seed: " + "[" * 5000 + "]" * 5000)
    with pytest.raises(ZerorlError, match="nested too deeply"):
        zerorl.load_spec(tmp_path / "deep.yaml")


def test_a_long_question_gets_fewer_examples_and_never_refuses_the_run(tiny_spec, tmp_path):
    model = tiny.save_model(tmp_path / "model", "llama", max_position_embeddings=200)
    rows = [{"question": "Tom has " * n + "how many?", "answer": 1} for n in (1, 40, 85, 500)]
    changes = {"model": model, "eval.sets": [write_lines(tmp_path / "exam.jsonl", rows)], "eval.shots": 2}
    run = zerorl.run(tiny_spec(changes | {"stages": "none"}), tmp_path / "run")
    prompts = [e.turns[0].prompt_ids for e in RunFolder(run.path).episodes(0, "exam", "few_shot")]
    shots = [tiny.tokenizer().decode(ids).count("Question:") - 1 for ids in prompts]
    assert (len(shots), shots[0], shots[-1]) == (3, 2, 0)
    assert max(map(len, prompts)) <= 200 - 4


@pytest.mark.slow
def test_every_qwen_math_preset_and_study_passes_its_checks_in_the_real_context_length(real_data, tmp_path):
    model = tiny.save_model(tmp_path, "qwen2", max_position_embeddings=4096)  # Its tokens are shorter than Qwen's.
    specs = [zerorl.load_spec(name) for name in ("qwen2.5-math-1.5b", "qwen2.5-math-7b")]
    specs += [arm.spec for name in presets("studies") if name.endswith("-gpu") for arm in load_plan(name).arms]
    kinds = {
        (str(s.prompt), s.max_new_tokens, s.eval.shots, s.reflection.probes): s for s in specs if "Math" in s.model
    }
    for spec in kinds.values():
        local = {"model": model, "data.folder": real_data, "data.pass_rate": None, "data.levels": 3, "stages": "grpo"}
        task = zerorl.steps.prepare_task(zerorl.load_spec(spec, local), None)
        assert len(task.sets["math500"]) > 490
    assert len(kinds) > 2
