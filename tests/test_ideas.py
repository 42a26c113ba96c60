"""The six ideas of `docs/ideas.md`, run as they are printed there or stand in the league."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from random import Random
from statistics import fmean

import pytest
import torch

import zerorl
from zerorl import steps
from zerorl.records import Episode, Problem, Turn, Verdict, groups
from zerorl.spec.loading import flatten, read_yaml
from zerorl.store.run_folder import RunFolder

from support.harness import ROOT, untimed

CODE = dict(
    zip(
        ["cuts", "momentum"],
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/ideas.md").read_text(), re.DOTALL)[1:],
        strict=True,
    )
)
LEAGUE = read_yaml(ROOT / "data/studies/league-testbed.yaml")["arms"]
for name, arm in {"max_rl": "maxrl", "mopps": "mopps", "ada": "reinforce-ada", "replay": "replay"}.items():
    CODE[name] = f"from league_plugins import *\nsettings = {json.dumps(flatten(LEAGUE[arm]))}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ideas")
    shutil.copy(ROOT / "data/studies/league_plugins.py", folder)
    for name, code in CODE.items():
        (folder / f"idea_{name}.py").write_text(code)
    return folder


@pytest.fixture
def idea(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    return lambda name: importlib.import_module(f"idea_{name}")


@pytest.fixture
def trainer_of(tiny_spec, idea):
    def make(name):
        spec = tiny_spec(idea(name).settings)
        return steps.Grpo(steps.load_policy(spec), spec), steps.prepare_task(spec, None)

    return make


def episode(reward, problem=None, tokens=1):
    turn = Turn([0], list(range(tokens)), "", "end_token", 0.0, logprobs=[0.0] * tokens)
    return Episode(problem, 0, [turn], Verdict("correct" if reward else "wrong", "", ""), reward=reward)


@pytest.mark.parametrize("name", ["cuts", "momentum"])
def test_each_is_short_and_needs_nothing_private(name):
    assert len(CODE[name].splitlines()) <= 25
    assert "zerorl" not in CODE[name]


def test_max_rl_gives_a_rare_success_more_weight(idea):
    assert idea("max_rl").max_rl([episode(reward) for reward in (1, 0, 0, 0)]) == [3, -1, -1, -1]
    assert idea("max_rl").max_rl([episode(0), episode(0)]) == [0, 0]


def test_mopps_comes_to_draw_the_problems_that_are_solved_half_of_the_time(idea):
    problems, rng = [Problem(str(i), "", str(i % 3 / 2)) for i in range(30)], Random(0)
    sampler, drawn = idea("mopps").Mopps(problems, 0), []
    for _ in range(40):
        drawn += (batch := sampler.draw(4))
        sampler.observe([episode(rng.random() < float(p.answer), p) for p in batch for _ in range(8)])
    assert Counter(problem.answer for problem in drawn[-40:])["0.5"] >= 38


def test_reinforce_ada_samples_each_problem_until_its_group_is_mixed(trainer_of):
    trainer, task = trainer_of("ada")
    found = [group for step in (1, 2, 3) for group in groups(trainer.collect(task, step)[1])]
    assert len(found) == 12 and len({len(group) for group in found}) > 1
    for group in found:
        assert len({e.problem for e in group}) == 1
        assert len({e.verdict.correct for e in group[:-4]}) < 2
        assert len(group) == 16 or len({e.verdict.correct for e in group}) == 2


def test_replay_learns_from_the_last_steps_mixed_groups_in_groups_of_their_own(trainer_of):
    trainer, task = trainer_of("replay")
    before, replayed = [], 0
    for step in range(1, 5):
        sampled, chosen = trainer.collect(task, step)
        expected = [[e.turns[0].ids for e in group] for group in groups(before) if len({e.reward for e in group}) > 1]
        assert [[e.turns[0].ids for e in group] for group in groups(chosen)[4:]] == expected
        assert all(any(e.turns[0].advantage for e in group) for group in groups(chosen)[4:])
        before, replayed = sampled, replayed + len(expected)
    assert replayed


def test_prefix_cuts_train_on_fewer_tokens_and_give_each_its_advantage_on_average(idea, trainer_of):
    cuts, rng = idea("cuts"), Random(0)
    draws = [cuts.reweighted([cuts.cut(episode(r, tokens=4), rng) for r in (1, 0)])[0] for _ in range(4000)]
    assert [fmean([*values, 0, 0, 0][t] for values in draws) for t in range(4)] == pytest.approx([0.5] * 4, abs=0.05)
    trainer, task = trainer_of("cuts")
    sampled, chosen = trainer.collect(task, 1)
    assert [e.group for e in chosen] == [e.group for e in sampled]
    assert sum(e.tokens for e in chosen) < sum(e.tokens for e in sampled)


def test_sgd_takes_a_step_of_the_learning_rate_times_the_gradient(trainer_of):
    trainer, task = trainer_of("momentum")
    start = torch.nn.utils.parameters_to_vector(trainer.learner.weights).detach()
    norm = trainer.step(task, 1)["train/grad_norm"]
    moved = (torch.nn.utils.parameters_to_vector(trainer.learner.weights) - start).norm().item()
    assert norm > 0 and moved == pytest.approx(0.01 * min(norm, 1), rel=0.01)


@pytest.mark.slow
def test_each_resumes_in_a_new_process_exactly_as_an_unbroken_run_goes_on(
    idea, folder, tiny_spec, finished, tmp_path, monkeypatch
):
    log = RunFolder.log

    def interrupted(self, *rows):
        if rows[0]["step"] == 4:
            raise KeyboardInterrupt
        log(self, *rows)

    specs = {name: tiny_spec(idea(name).settings) for name in CODE} | {"muon": tiny_spec({"grpo.optimizer": "muon"})}
    for name, spec in specs.items():
        assert untimed(zerorl.run(spec, tmp_path / "whole" / name).path) != untimed(finished.path)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(RunFolder, "log", interrupted)
            zerorl.run(spec, tmp_path / "broken" / name)
    code = "import sys, zerorl\nfor run in sys.argv[1:]: zerorl.run(run + '/spec.yaml', run)"
    command = [sys.executable, "-c", code, *(tmp_path / "broken" / name for name in specs)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder)}, capture_output=True, text=True)
    assert done.stderr.count("Resuming after step") == len(specs), done.stderr
    for name in specs:
        assert untimed(tmp_path / "broken" / name) == untimed(tmp_path / "whole" / name), name
