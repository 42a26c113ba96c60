"""The set `lm-eval:gsm8k`. The expected verdicts, draws and digest are those that lm-evaluation-harness 0.4.13 gave."""

from hashlib import sha256
from pathlib import Path

import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.inference.local import LocalGenerator
from zerorl.methods.lm_eval import gsm8k
from zerorl.records import Problem, TruncatedText
from zerorl.spec.task import DataSpec

from support import tiny
from support.harness import write_lines

VERDICTS = [
    (" 9 * 2 = 18\n#### 18", "18", True, True),
    ("#### 1,200.", "1200", True, True),
    ("#### -3", "-3", True, True),
    ("#### 18.0", "18", False, False),
    ("#### $18", "18", False, True),
    ("####18", "18", False, True),
    ("She earns $18.", "18", False, True),
    ("#### 18\nThat took 3 steps", "18", True, False),
    ("#### 7\n#### 18", "18", False, True),
    ("It is 18, and so on...", "18", False, False),
    (TruncatedText("#### 18"), "18", True, True),
    ("", "18", False, False),
]


def write_set(split, count, word="hens"):
    rows = [{"question": f"{split} {n} {word}?", "answer": f"<<{n}>>\n#### {n + 1000:,}"} for n in range(count)]
    write_lines(Path(f"gsm8k_{split}.jsonl"), rows)


@pytest.fixture
def settings(here, monkeypatch):
    monkeypatch.setattr(gsm8k, "ROWS", {"train": 20, "test": 6})
    write_set("train", 20)
    write_set("test", 6)
    return {"eval.sets": ["heldout", "lm-eval:gsm8k"], "data.folder": ".", "eval.limit": 3}


@pytest.mark.parametrize(("response", "gold", "strict", "flexible"), VERDICTS)
def test_both_scores_read_a_response_as_the_harness_does(response, gold, strict, flexible):
    problem = Problem("0", "?", gold, grader="lm-eval:gsm8k:0")
    assert zerorl.grade(response, problem).correct == strict
    assert gsm8k.grade(response, problem, "flexible-extract").correct == flexible


def test_the_prompts_are_the_harnesss(real_data):
    problems = gsm8k.load("gsm8k", DataSpec(folder=str(real_data)), "test")
    assert (
        sha256("\0".join(p.source_columns["prompt"] for p in problems).encode()).hexdigest()[:16] == "84119a05b6c77e92"
    )


def test_a_run_keeps_its_own_prompt_and_limit_for_every_other_set(tiny_spec, settings, monkeypatch):
    asked, generate = set(), LocalGenerator.generate

    def recording(self, prompts, sampling, rules, progress=None):
        text = self.tokenizer.decode(prompts[0])
        asked.add((text.count("####"), text.endswith("hens?\nAnswer:"), sampling.max_new_tokens, rules.stop[0]))
        return generate(self, prompts, sampling, rules, progress)

    monkeypatch.setattr(LocalGenerator, "generate", recording)
    run = zerorl.run(tiny_spec(settings | {"grpo.steps": 1, "eval.samples": 2}), "out")
    assert asked == {(5, True, 256, "Question:"), (0, False, 4, "\nQuestion:")}
    own = run.episodes.query("set == 'lm-eval-gsm8k' and step == 0")
    assert own.groupby("mode").size().to_dict() == {"greedy": 3, "sampled": 6}
    assert all(
        int(row.answer) == int(row.problem) + 1000 and row.question == f"test {row.problem} hens?"
        for row in own.itertuples()
    )
    assert {"eval/lm-eval-gsm8k/flexible-extract", "eval/heldout/few_shot"} <= set(run.metrics)
    assert not {"eval/heldout/flexible-extract", "eval/lm-eval-gsm8k/few_shot"} & set(run.metrics)
    assert "GSM8K, as lm-evaluation-harness scores it" in (run.path / "report.html").read_text()


def test_a_studys_table_has_each_score(tiny_spec, spec_file, settings, monkeypatch):
    generate = LocalGenerator.generate

    def scripted(self, prompts, *rest):
        turns = generate(self, prompts, *rest)
        for turn in turns:
            number = int(self.tokenizer.decode(turn.prompt_ids).split()[-3])
            turn.text = ["#### {}", "It is {}.", "It is {}.0"][number % 3].format(number + 1000)
        return turns

    monkeypatch.setattr(LocalGenerator, "generate", scripted)
    own = settings | {"eval.sets": "lm-eval:gsm8k", "eval.limit": None, "eval.samples": 0, "stages": "none"}
    study = zerorl.ablate({"base": str(spec_file), "set": own, "arms": {"base": {}}, "seeds": [0]})
    (row,) = study.table("lm-eval").to_dict("records")
    assert [row[score] for score in ("strict-match", "flexible-extract", "zerorl's grader")] == pytest.approx(
        [1 / 3, 2 / 3, 1]
    )


def test_a_prompt_that_does_not_fit_loses_its_beginning(settings, tmp_path):
    model = tiny.save_model(tmp_path / "short", "llama", max_position_embeddings=300)
    run = zerorl.evaluate(model, settings | {"eval.sets": "lm-eval:gsm8k", "eval.samples": 0}, "out")
    ids = run._folder.episodes(0, "lm-eval-gsm8k", "greedy")[0].turns[0].prompt_ids
    assert len(ids) == 300 - 256
    assert tiny.tokenizer().decode(ids).endswith("hens?\nAnswer:")


def test_other_examples_make_another_evaluation(tiny_spec, settings):
    spec = tiny_spec(settings | {"stages": "none", "eval.samples": 0})
    zerorl.run(spec, "out")
    write_set("train", 20, "ducks")
    with pytest.raises(ZerorlError, match=r"changed since it began: the set lm-eval-gsm8k"):
        zerorl.run(spec, "out")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval.sets": "lm-eval:math"}, "The only one is lm-eval:gsm8k"),
        ({"data.source": "lm-eval:gsm8k"}, "only for eval.sets"),
        ({"eval.sets": "lm-eval:gsm8k", "reflection.probes": True}, "Put a set before it"),
    ],
)
def test_what_would_not_be_the_protocol_is_refused(tiny_spec, settings, changes, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(tiny_spec(settings | changes), "out")


def test_a_part_of_the_data_set_is_refused(tiny_spec, settings):
    write_set("train", 19)
    with pytest.raises(ZerorlError, match=r"needs GSM8K's 20 train rows .*gsm8k_train.jsonl has 19"):
        zerorl.run(tiny_spec(settings), "out")
