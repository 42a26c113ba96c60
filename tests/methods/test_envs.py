"""The shipped environments, and what happens when one breaks."""

import os
import subprocess
import sys
import tarfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment.preparation import prepare_task
from zerorl.inference.generator import Sampling
from zerorl.methods.agents.envs import household
from zerorl.methods.agents.envs.alfworld import Alfworld
from zerorl.methods.agents.envs.scienceworld import ScienceWorld

from support.harness import ROOT, wait_for


def prepare_games(spec):
    return prepare_task(spec, None)


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"pip install -e '.[{package}]'")


def played_by_expert(env, task, turns=8):
    seen, slips = env.reset(task), 0
    for _ in range(turns):
        action = env.expert()[1]
        slips += action not in seen.actions
        if (seen := env.step(action)).won:
            return True, slips
    return False, slips


def gone(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert pids
    wait_for(lambda: not any(map(alive, pids)))


def listed_pids():
    return list(map(int, Path("pids").read_text().split()))


@pytest.mark.parametrize("split", household.SIZES)
def test_the_household_expert_wins_every_game_and_sometimes_slips(split):
    env = household.Household()
    wins, slips = zip(*(played_by_expert(env, task) for task in env.tasks(split)), strict=True)
    assert all(wins)
    assert max(slips) == 1
    assert 0.05 < sum(slips) / len(slips) < 0.3


def test_the_household_expert_cannot_see_where_things_are():
    env, firsts = household.Household(), []
    for task in env.tasks("train")[1::6]:
        env.reset(task)
        firsts.append(env.expert()[1] == f"go to {env.where[env.game.wanted[0]]}")
    assert sum(firsts) / len(firsts) == pytest.approx(1 / 3, abs=0.06)


def test_a_household_game_is_not_won_by_a_part_of_its_task():
    env = household.Household()
    task = next(task for task in env.tasks("train") if task.startswith("heat"))
    env.reset(task)
    (thing,), target = env.game.wanted, env.game.target
    elsewhere = next(place for place in env.game.places if place != target)
    unheated = [f"heat {thing}", f"go to {env.where[thing]}", f"take {thing}", f"cool {thing}"]
    unheated += [f"put {thing} on {target}", f"go to {target}", f"take {thing}"]
    misplaced = [f"heat {thing}", f"put {thing} on {elsewhere}", f"go to {elsewhere}", f"take {thing}"]
    assert not any(env.step(action).won for action in [*unheated, *misplaced])
    assert env.step(f"put {thing} on {target}").won


def test_the_household_splits_are_new_in_the_ways_that_they_claim(guesser):
    task = prepare_games(zerorl.load_spec("household", {"model": guesser, "eval.limit": None}))
    games = {name: {household.make_game(p.id) for p in found} for name, found in (task.sets | {"": task.train}).items()}
    kinds = {name: {game.kind for game in found} for name, found in games.items()}
    places = {name: {place for game in found for place in game.places} for name, found in games.items()}
    assert not games["L0"] & games[""]
    assert {game.places for game in games["L0"]} <= {game.places for game in games[""]}
    assert not places["L1"] & places[""]
    assert kinds[""] == kinds["L0"] == kinds["L1"] == household.GOALS.keys() - kinds["L2"]
    without = prepare_games(zerorl.load_spec("household", {"model": guesser, "eval.sets": "L0"}))
    assert len({problem.subject for problem in without.train}) == 6


@pytest.mark.slow
def test_an_environment_that_breaks_fails_its_episode_alone(agent_spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = prepare_games(agent_spec({"agent.env": "support.worlds:Faulty", "agent.timeout": 10, "eval.limit": None}))
    with closing(task):
        reasons = [e.verdict.reason for e in task.baseline("random", None, task.sets["L0"], Sampling(1, 1))]
    causes = ["KeyError: 'no such door'", "died in step", "no answer within 10 seconds", "must return an Observation"]
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=False)), reasons
    assert all("won in" in reason for reason in reasons[4:])  # in the places of those that broke
    gone(listed_pids())


def test_no_process_outlives_a_killed_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = """
from support import worlds
from zerorl.methods.agents.sessions import RemoteSession
session = RemoteSession(worlds.Faulty, 600)
for call in ("reset", "train2"), ("step", "left"):
    session.call(*call)
"""
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}) as run:
        wait_for(Path("hung").exists, run)
        run.kill()
    gone(listed_pids())


def test_what_is_missing_gets_its_fix(tmp_path, monkeypatch):
    for env in ("alfworld", "scienceworld"):
        monkeypatch.setattr(f"zerorl.methods.agents.envs.{env}.find_spec", lambda name: None)
    for make in (Alfworld, ScienceWorld):
        with pytest.raises(ZerorlError, match=r"pip install 'zerorl\["):
            make()
    for env in ("alfworld", "scienceworld"):
        monkeypatch.setattr(f"zerorl.methods.agents.envs.{env}.find_spec", lambda name: True)
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for make, fix in ((Alfworld, "Run alfworld-download"), (ScienceWorld, "needs Java. Install")):
        with pytest.raises(ZerorlError, match=fix):
            make()


def small(preset, guesser, sets="L0,L1"):
    settings = {"model": guesser, "device": "cpu", "agent.parallel": 2, "eval.limit": None, "eval.sets": sets}
    return zerorl.load_spec(preset, settings | {"max_new_tokens": 128})


def expert_games(task, problems):
    from zerorl.methods.agents.players import expert_player

    return [game.episode() for game in task.play(expert_player(task.tokenizer, "meta"), problems)]


@needs("alfworld")
@pytest.mark.slow
def test_alfworld_is_won_in_each_kind_of_task(real_data, guesser, tmp_path, monkeypatch):
    with tarfile.open(real_data / "alfworld/games.tar.xz") as games:
        games.extractall(tmp_path, filter="data")
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    with closing(prepare_games(small("alfworld", guesser))) as task:
        assert [len(task.train), *map(len, task.sets.values())] == [200, 140, 134]
        episodes = expert_games(task, list({problem.subject: problem for problem in task.sets["L1"]}.values()))
        assert [e.verdict.correct for e in episodes] == [True] * 6
        assert all(move.admissible for e in episodes for move in e.moves)
        assert "Your task is to" in episodes[0].moves[0].observation
        assert task.sessions[0].call("step", "not an action").text == "Nothing happens."
    held_out = prepare_games(small("alfworld", guesser, "L2"))
    assert (len(held_out.sets["L2"]), len({problem.subject for problem in held_out.train})) == (38, 4)


@needs("scienceworld")
@pytest.mark.slow
def test_scienceworld_is_won_by_its_gold_paths(guesser):
    with closing(prepare_games(small("scienceworld", guesser))) as task:
        assert [len(task.train), *map(len, task.sets.values())] == [3322, 1661, 1684]
        chosen = [p for p in task.train if p.id in ("find-non-living-thing/0", "lifespan-longest-lived/1")]
        episodes = expert_games(task, chosen)
        assert [e.verdict.correct for e in episodes] == [True, True]
        assert all(move.admissible for e in episodes for move in e.moves)
        started = [child.pid for child in psutil.Process().children(recursive=True) if child.name() == "java"]
    gone(started)


@needs("scienceworld")
def test_scienceworld_has_the_simulators_splits_and_pays_only_a_full_score():
    with closing(ScienceWorld()) as env:
        name = "lifespan-longest-lived"
        env.reset(f"{name}/1")
        for split, part in {"train": "train", "L0": "dev", "L1": "test"}.items():
            theirs = [f"{name}/{n}" for n in getattr(env.env, f"get_variations_{part}")()]
            assert [task for task in env.tasks(split) if task.startswith(f"{name}/")] == theirs
        assert len(env.tasks("L2")) == 549
        assert env.step("xyzzy").accepted is False
        env.env.envStepLimit = 0  # the simulator now says done, which with any score is a win to RLVMR's code
        partly = env.step("teleport to outside")
        assert env.env.server.getScore() > 0
        assert (partly.won, partly.lost, partly.accepted) == (False, True, True)
