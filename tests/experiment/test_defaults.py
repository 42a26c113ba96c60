"""What a run counts, rewards and refuses when the user has set nothing about it."""

import re
from pathlib import Path

import pytest

import zerorl
from zerorl import ZerorlError, steps
from zerorl.inference.rollout import graded
from zerorl.records import Problem, Turn
from zerorl.report.comparison_page import write_comparison
from zerorl.rewards.scoring import assign_rewards
from zerorl.store.run_folder import RunFolder

from support.harness import cli, needs_methods, untimed, write_lines
from support.project import problems, run

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("response", "reward"),
    [
        (" The answer is 12", 0),
        (" She has 12", 0),
        (" 5 + 7 = 12", 0),
        (" The answer is 12.", 0),
        (" She has 12. Then she", 0),
        ("\n#### 12", 0),
        (r" \boxed{12", 0),
        (" The answer is 12. No, wait, I mean 1", 0),
        (" The answer is 12. To check this, we", 1),
        (r" So it is \boxed{12}", 1),
        (r" \boxed{12}. Here is another problem with 4", 1),
        (" <answer>12</answer> and", 1),
        ("\n#### 12\nNext", 1),
    ],
)
def test_a_response_that_is_cut_off_has_only_an_answer_that_was_complete(tiny_spec, response, reward):
    spec, problem = tiny_spec(), Problem("", "How many?", "12")
    prompt = steps.prepare_task(spec, None).prompt
    episode = graded(problem, 0, Turn([], [1], response, "length", 0.0), prompt)
    assign_rewards([episode], spec)
    assert (episode.reward, episode.verdict.outcome) == (reward, "correct" if reward else "no_answer")
    assert zerorl.grade(episode.response, "12").correct == bool(reward)  # as a plug-in would ask


def test_repeated_rows_of_an_evaluation_file_are_one_problem(guesser):
    rows = [row | {"index": n} for n, row in enumerate(problems(count=6) * 32)]
    scored = zerorl.evaluate(guesser, {"eval.sets": write_lines(Path("test.jsonl"), rows), "max_new_tokens": 4})
    assert "of 6 test problems" in repr(scored)
    assert "186 left out (duplicate)" in (scored.path / "report.html").read_text()


def test_a_trl_reward_gets_the_true_step_in_every_refill(settings):
    def step(completions, trainer_state, **kwargs):
        return [trainer_state.global_step] * len(completions)

    write_lines(Path("train.jsonl"), problems(answer=100))
    changes = {"recipe": "dapo", "grpo.steps": 3, "reward.custom": step, "reward.check": False}
    third = run(settings | changes).episodes.query("step == 3 and set == 'train'")
    assert third.group.nunique() > 4
    assert set(third.filter(like=":step").squeeze()) == {2}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        {"answer": 7, "level": "Level 3"},
        {"answer": "3 + 4 = <<3+4=7>>7\n#### 7"},
        {"ground_truth": "7", "id": 12},
        {"reward_model": {"ground_truth": 7.0, "style": "rule"}},
    ],
)
def test_a_trl_reward_gets_every_column_as_the_source_has_it(settings, columns, loaded):
    def same(completions, log_extra, **kwargs):
        log_extra("seen", [repr({name: kwargs[name][i] for name in columns}) for i in range(len(completions))])
        return [0] * len(completions)

    write_lines(Path("train.jsonl"), [{"question": row["question"]} | columns for row in problems()])
    source = {"data.source": zerorl.load_problems("train.jsonl")} if loaded else {}
    result = run(settings | source | {"reward.custom": same, "grpo.steps": 1})
    assert set(result.episodes["extra/seen"]) == {repr(columns)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("sft.steps=500", "The sft settings do nothing while stages is grpo"),
        ("lora.alpha=8", "lora.alpha does nothing while lora.rank is 0"),
        ("beta=0.04", "For TRL's beta, set 'grpo.kl'"),
        pytest.param("dpo.beta=0.04", "The dpo settings do nothing .* set grpo.kl", marks=needs_methods),
        pytest.param("grpo.gae_lambda=1", "grpo.gae_lambda does nothing", marks=needs_methods),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused_in_every_interface(finished, setting, said):
    key, value = setting.split("=")
    Path("spec.yaml").write_text(f"{key}: {value}")
    for use in (
        lambda: zerorl.load_spec("quickstart", {key: value}),
        lambda: zerorl.load_spec(finished.spec, [setting]),
        lambda: zerorl.load_spec("spec.yaml"),
        lambda: zerorl.ablate({"set": {key: value}}),
        lambda: zerorl.ablate({"arms": {"a": {}, "b": {key: value}}}),
        lambda: zerorl.ablate({"grid": {key: [value]}}),
        lambda: zerorl.ablate({}, overrides=[setting]),
    ):
        with pytest.raises(ZerorlError, match=said):
            use()
    assert re.search(said, cli("run", "quickstart", "--set", setting).stderr)


def test_an_evaluation_refuses_a_training_setting(finished):
    with pytest.raises(ZerorlError, match="The grpo settings do nothing"):
        zerorl.evaluate(finished, {"grpo.steps": 3})


def short(response, problem):
    return float("5" in response)


def passes(response, problem):
    return float("5" in response)


passes.is_correctness = True


@pytest.fixture
def without_gold(settings):
    write_lines(Path("train.jsonl"), [{"question": row["question"]} for row in problems()])
    return settings | {"reward.correct": 0, "eval.samples": 2}


@pytest.mark.slow
def test_a_run_without_gold_answers_shows_no_accuracy(without_gold, capsys):
    study = zerorl.ablate(
        {"set": without_gold | {"reward.custom": short}, "grid": {"grpo.kl": [0, 1]}, "seeds": [0, 1]}
    )
    first, second = (runs[0] for runs in study.runs.values())
    assert first.metrics.filter(regex="greedy|pass@1|accuracy|all_wrong|all_right|strict$").columns.tolist() == []
    assert "right" not in capsys.readouterr().err
    assert "The mean reward" in repr(first) and "went from" in repr(first)
    assert "no gold answers" in repr(study)
    write_comparison([RunFolder(first.path), RunFolder(second.path)], Path("comparison.html"))
    for page in (first.path / "report.html", study.path / "report.html", Path("comparison.html")):
        assert "<b>0.0%</b>" not in page.read_text() and "<h2>Accuracy" not in page.read_text()


def test_a_reward_can_declare_what_is_correct(without_gold):
    result = run(without_gold | {"reward.custom": passes})
    assert result.episodes.correct.tolist() == result.episodes.response.str.contains("5").tolist()
    assert result.metrics["train/accuracy"][1] == result.metrics["train/reward"][1] > 0


def test_a_reward_of_weight_0_is_logged_and_not_trained_on(settings):
    logged, plain = untimed(run(settings | {"reward.custom": {short: 0}}).path), untimed(run(settings).path)
    assert logged[1]["reward/test_defaults:short"] > 0
    assert [{key: value for key, value in row.items() if ":short" not in key} for row in logged] == plain


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("last", ["And now?", "And <|im_end|> now?"])
def test_chat_rows_go_through_the_chat_template_with_their_roles(settings, last, loaded):
    roles = [("system", "Be brief."), ("user", "What is {} + 1?"), ("assistant", "I cannot say."), ("user", last)]
    rows = [{"prompt": [{"role": r, "content": c.format(n)} for r, c in roles], "answer": n + 1} for n in range(20)]
    write_lines(Path("train.jsonl"), rows)
    changes = {"prompt.style": "chat", "prompt.template": "{question}", "grpo.steps": 1}
    result = run(settings | changes | ({"data.source": zerorl.load_problems("train.jsonl")} if loaded else {}))
    tokenizer = steps.prepare_task(result.spec, None).tokenizer
    for episode in RunFolder(result.path).episodes(1, "train", "training"):
        messages = rows[int(episode.problem.answer) - 1]["prompt"]
        ids = episode.turns[0].prompt_ids
        assert tokenizer.decode(ids) == tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        assert ids.count(tokenizer.convert_tokens_to_ids("<|im_end|>")) == 4


@pytest.mark.slow
def test_a_set_has_no_label_that_the_user_did_not_give(settings):
    sets = [write_lines(Path(f"{name}.jsonl"), problems(name=name, count=4)) for name in ("val", "test")]
    study = {"set": settings | {"eval.sets": sets}, "grid": {"stages": ["none", "grpo"]}, "seeds": [0]}
    assert "distribution" not in (zerorl.ablate(study).path / "report.html").read_text()
    labelled = zerorl.ablate(study | {"in_distribution": "val"}).table("accuracy")
    assert {"val (in distribution)", "test (out of distribution)"} <= set(labelled)
