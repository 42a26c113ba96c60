"""`grpo.sampler`, `grpo.collect`, `grpo.optimizer`, `callbacks` and `eval.metrics`."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file

import zerorl
from zerorl import ZerorlError, steps
from zerorl.errors import PluginError
from zerorl.records import groups
from zerorl.spec.loading import dump_spec
from zerorl.store.run_folder import RunFolder

from support.harness import TINY, untimed


class InOrder:
    def __init__(self, problems, seed):
        self.problems = problems

    def set_step(self, step):
        self.step = step

    def draw(self, count):
        return self.problems[self.step * count : (self.step + 1) * count]

    def observe(self, episodes):
        zerorl.log_metric("observed", len(episodes))


def twice(draw, rollout):
    problems = draw(2)
    return rollout(problems, 3) + rollout(problems[:1], 2)


def two_rates(parameters, lr):
    return torch.optim.AdamW([{"params": parameters[:1], "lr": lr / 10}, {"params": parameters[1:]}], lr)


def at_three(metrics):
    return metrics["step"] == 3


def longest(episodes):
    return max(episode.tokens for episode in episodes)


def doubles(split):
    return ({"question": f"What is twice {n}?", "answer": 2 * n} for n in (range(40) if split == "train" else (50, 60)))


class Greedy(steps.LocalGenerator):
    def generate(self, prompts, sampling, stop_rules, progress=None):
        zerorl.log_metric("calls", 1)
        return super().generate(prompts, replace(sampling, top_k=2), stop_rules, progress)


def flatten(experiment):
    zerorl.log_metric("problems", len(experiment.task.train))
    experiment.policy.model.model.norm.weight.data *= 0


class Patience:
    """Ends the run after two evaluations."""

    seen = 0

    def __call__(self, metrics):
        self.seen += "eval/heldout/greedy" in metrics
        return self.seen == 2

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


ALL = {"grpo.sampler": InOrder, "grpo.collect": twice, "grpo.optimizer": two_rates}
ALL |= {"callbacks": at_three, "eval.metrics": [longest], "generator": Greedy, "data.source": doubles}
ALL |= {"data.levels": None}


@pytest.fixture(scope="module")
def with_all(tiny_spec, tmp_path_factory):
    return zerorl.run(tiny_spec(ALL), tmp_path_factory.mktemp("all"))


def test_the_sampler_and_the_collector_decide_what_is_sampled_and_all_of_it_is_logged(with_all):
    problems, folder = steps.prepare_task(with_all.spec, None).train, RunFolder(with_all.path)
    for step in (1, 2, 3):
        found = groups(folder.episodes(step, "train", "training"))
        assert [(g[0].problem.id, len(g)) for g in found] == [
            (problems[2 * step].id, 5),
            (problems[2 * step + 1].id, 3),
        ]
    assert with_all.metrics["custom/observed"].dropna().tolist() == [8] * 3


def test_a_metric_is_logged_at_each_evaluation_also_when_the_run_is_scored_again(with_all, tmp_path):
    greedy = with_all.episodes.query("mode == 'greedy'").groupby("step").tokens.max()
    assert with_all.metrics.set_index("step")["eval/heldout/custom/longest"].dropna().to_dict() == greedy.to_dict()
    assert zerorl.evaluate(with_all, out=tmp_path).metrics["eval/heldout/custom/longest"].tolist() == [greedy[3]]


def test_a_callback_ends_the_run_as_one_of_that_many_steps_would_end(tiny_spec, tmp_path):
    constant = {"grpo.schedule": "constant"}
    ended = zerorl.run(tiny_spec(constant | {"callbacks": [at_three]}), tmp_path / "ended")
    short = zerorl.run(tiny_spec(constant | {"grpo.steps": 3}), tmp_path / "short")
    assert ended.status == "finished" and untimed(ended.path) == untimed(short.path)
    assert repr(ended).partition(": ")[2] == repr(short).partition(": ")[2]
    assert zerorl.load_spec("quickstart", {"model": f"{ended.path}@3"}).model == str(ended.path / "model")
    with pytest.raises(ZerorlError, match="no model of step 5"):
        zerorl.load_spec("quickstart", {"model": f"{ended.path}@5"})
    for count in (5, 9):
        again = zerorl.run(tiny_spec(constant | {"callbacks": [at_three], "grpo.steps": count}), ended.path)
        assert untimed(again.path) == untimed(short.path)


@pytest.mark.parametrize("broken_at", [3, 4])
def test_a_callbacks_state_survives_an_interruption(tiny_spec, tmp_path, monkeypatch, broken_at):
    spec, log = tiny_spec({"callbacks": Patience, "grpo.steps": 7}), RunFolder.log

    def interrupted(self, *rows):
        if rows[0]["step"] == broken_at:
            raise KeyboardInterrupt
        log(self, *rows)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "log", interrupted)
        zerorl.run(spec, tmp_path)
    assert zerorl.run(spec, tmp_path).metrics.step.max() == 4


def test_a_generator_samples_the_rollouts_and_no_evaluation(with_all):
    assert with_all.metrics["custom/calls"].count() == 3 and "eval/heldout/custom/calls" not in with_all.metrics
    for group in groups(RunFolder(with_all.path).episodes(1, "train", "training")):
        assert len({episode.turns[0].ids[0] for episode in group}) <= 2


def test_a_function_is_a_source_for_training_and_for_evaluation(tiny_spec):
    task = steps.prepare_task(tiny_spec({"data.source": doubles, "data.levels": None, "eval.sets": [doubles]}), None)
    assert len(task.train) == len(zerorl.load_problems(doubles)) == 40
    assert [problem.answer for problem in task.sets["doubles"]] == ["100", "120"]


@pytest.mark.parametrize("source", ["gsm8k:test", "gsm8k:tset", "book.xlsx:Sheet", "saved:test", "org/set:main"])
def test_a_split_or_a_sheet_is_no_plug_in(source):
    assert zerorl.load_spec("quickstart", {"data.source": source}).user_code == {}


@pytest.mark.parametrize("key", ["data.source", "eval.sets", "stages", "generator", "grpo.sampler", "callbacks"])
def test_code_that_a_folder_from_elsewhere_names_needs_trust(finished, tmp_path, key):
    shutil.copy(finished.path / "run.json", tmp_path)
    (tmp_path / "spec.yaml").write_text(dump_spec(zerorl.load_spec(finished.spec, {key: "theirs:code"})))
    with pytest.raises(ZerorlError, match="run the code of theirs:code"):
        zerorl.run(tmp_path / "spec.yaml", tmp_path / "again")


@pytest.mark.parametrize("after_sft", [False, True])
def test_a_stage_is_one_step_whose_model_is_evaluated_and_saved(guesser, tmp_path, after_sft):
    settings = {"model": guesser, "max_new_tokens": 12, "data.size": 50, "data.heldout": 8, "stages": flatten}
    settings |= {"stages": ["sft", flatten], "sft.steps": 2, "sft.traces": "answers"} if after_sft else {}
    run = zerorl.run(zerorl.load_spec("quickstart", settings), tmp_path)
    last = run.metrics.iloc[-1]
    assert last.step == 1 + 2 * after_sft and last["custom/problems"] == 50
    assert not load_file(run.path / "model/model.safetensors")["model.norm.weight"].any()
    assert last["eval/heldout/greedy"] == 0 and "flatten" in (run.path / "report.html").read_text()


def test_the_schedule_keeps_the_ratio_of_an_optimisers_own_rates(tiny_spec):
    spec = tiny_spec({"grpo.optimizer": two_rates, "grpo.schedule": "linear"})
    trainer = steps.Grpo(steps.load_policy(spec), spec)
    rate = trainer.step(steps.prepare_task(spec, None), 3)["train/learning_rate"]
    assert rate < spec.grpo.learning_rate
    assert [group["lr"] for group in trainer.learner.optimizer.param_groups] == pytest.approx([rate / 10, rate])


def test_muon_takes_the_hidden_matrices_and_adamw_the_rest(tiny_spec):
    spec = tiny_spec({"grpo.optimizer": "muon", "freeze_embeddings": False})
    trainer = steps.Grpo(steps.load_policy(spec), spec)
    names = {id(weight): name for name, weight in trainer.policy.model.named_parameters()}
    muon, adamw = (
        [names[id(w)] for w in part.param_groups[0]["params"]] for part in trainer.learner.optimizer.optimizers
    )
    assert muon and all("proj.weight" in name for name in muon)
    assert any("embed" in name for name in adamw) and not any("proj.weight" in name for name in adamw)


@pytest.mark.slow
def test_a_study_compares_arms_that_end_at_different_steps(here, guesser):
    def by_seed(metrics):
        return metrics["step"] >= 2 and round(metrics["train/entropy"] * 1e6) % 2 == 0

    arms = {"usual": {}, "all": ALL, "early": {"callbacks": by_seed}}
    study = zerorl.ablate({"question": "?", "set": TINY | {"model": guesser}, "arms": arms, "seeds": [0, 1]}, "study")
    assert {run.metrics.step.max() for run in study.runs["all"].values()} == {3}
    assert "longest" in (here / "study/report.html").read_text()


@pytest.mark.slow
def test_they_give_the_same_run_on_two_processes(tiny_spec, with_all, tmp_path):
    both = zerorl.run(tiny_spec(ALL | {"processes": 2}), tmp_path)
    for key in ("train/reward", "train/grad_norm"):
        assert both.metrics[key].dropna().tolist() == pytest.approx(with_all.metrics[key].dropna().tolist(), rel=1e-3)


class Forgetful(InOrder):
    def draw(self, count):
        self.problems = self.problems[count:]
        return self.problems[:count]


def test_a_sampler_with_undeclared_state_is_warned_of(tiny_spec, tmp_path, capsys):
    zerorl.run(tiny_spec({"grpo.sampler": Forgetful, "grpo.steps": 1}), tmp_path)
    assert "the sampler test_seams:Forgetful changes its own variables" in capsys.readouterr().err


class Short(InOrder):
    def draw(self, count):
        return self.problems[:1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grpo.sampler": Short}, "The sampler .*Short.* drew .* a list of 4 problems"),
        ({"grpo.sampler": Patience}, r"The sampler .*Patience.*\(problems, seed\) raised TypeError"),
        ({"grpo.collect": lambda draw, rollout: draw()}, "It must return a list of episodes"),
        ({"grpo.collect": lambda draw, rollout: []}, "sampled nothing"),
        ({"grpo.collect": lambda draw, rollout: rollout(draw(), 10**7)}, "asks for over 1,048,576 episodes"),
        ({"grpo.optimizer": lambda parameters, lr: torch.optim.SGD}, "not a torch.optim.Optimizer"),
        ({"callbacks": lambda metrics: metrics["loss"]}, r"The callback .*\(metrics\) raised KeyError"),
        ({"eval.metrics": lambda episodes: "high"}, r"The metric .*\(episodes\) raised .* finite numbers"),
    ],
)
def test_a_faulty_plug_in_is_named(tiny_spec, tmp_path, settings, message):
    with pytest.raises(PluginError, match=message):
        zerorl.run(tiny_spec(settings | {"eval.samples": 0, "eval.shots": 0}), tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grpo.collect": twice, "grpo.refills": 2}, "set grpo.refills=0"),
        ({"grpo.optimizer": "adam"}, "adamw, adamw_8bit, sgd, muon or your own"),
        ({"grpo.optimizer": "sgd", "grpo.betas": "0.9,0.9"}, "grpo.betas does nothing while grpo.optimizer is sgd"),
        ({"grpo.optimizer": "sgd", "sharded": True}, "Set grpo.optimizer=adamw"),
        ({"callbacks": "stop"}, "or its module:name"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(tiny_spec, settings, message):
    with pytest.raises(ZerorlError, match=message):
        tiny_spec(settings)


def test_a_stored_run_of_the_engine_trl_vllm_opens(finished, tmp_path):
    for name in ("run.json", "metrics.jsonl", "spec.yaml"):
        (tmp_path / name).write_text((finished.path / name).read_text().replace("engine: zerorl", "engine: trl-vllm"))
    assert zerorl.load_run(tmp_path).spec.engine == "trl"


PACKAGE = """
from zerorl.extend import Method, Section


class DecaySpec(Section):
    steps: int = 2
    factor: float = 0.5


def decay(experiment):
    for step in range(1, experiment.spec.decay.steps + 1):
        for weight in experiment.policy.model.parameters():
            weight.data *= experiment.spec.decay.factor
        if step > experiment.folder.metrics()[-1]["step"]:
            experiment.folder.log({"step": step} | experiment.evaluate(step))


class Decay(Method):
    sections = {"decay": DecaySpec}
    provides = {"stage": {"decay": "shrink:decay"}, "report": "shrink"}

    def is_used(self, spec):
        return spec.stages == "decay"


def of_run(summary):
    from zerorl.extend.reporting import Table, section

    table = Table("decay", [{"Factor": summary.spec.decay.factor}])
    return section("Shrinking", "Weights were scaled down.", [table], [])


METHOD = Decay()
"""
PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "shrink"
version = "1"
[project.entry-points."zerorl.methods"]
shrink = "shrink:METHOD"
[tool.hatch.build.targets.wheel]
include = ["shrink.py"]
"""


@pytest.mark.slow
def test_a_method_in_another_package_works_after_pip_install(guesser, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "shrink.py").write_text(PACKAGE)
    (source / "pyproject.toml").write_text(PROJECT)
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", source]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    settings = [f"model={guesser}", "stages=decay", "decay.factor=0.25", "data.heldout=8", "max_new_tokens=4"]
    command = [sys.executable, "-m", "zerorl", "run", "quickstart", "--out", "run", *(f"--set={s}" for s in settings)]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Weights were scaled down." in (tmp_path / "run/report.html").read_text()
    entropies = [row["eval/heldout/entropy"] for row in untimed(tmp_path / "run")]
    assert len(entropies) == 3 and entropies[0] < fmean(entropies[1:])
