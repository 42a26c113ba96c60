"""MiniWoB++ in a real Chromium."""

import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment.preparation import prepare_task
from zerorl.methods.benchmarks.envs.miniwob import expert
from zerorl.methods.benchmarks.envs.miniwob.game import MiniWoB
from zerorl.system.images import open_image, store_image

from support.harness import wait_for
from support.notebooks import lacking, shown
from support.playing import are_gone, by_expert, needs, play, started_by
from support.studies import run_study, table

pytestmark = [needs("miniwob", "playwright"), pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")]


@pytest.fixture(scope="module")
def browser():
    with closing(MiniWoB().browser) as shared:
        yield shared


def game_in(browser, **options):
    game = MiniWoB(**options)
    game.browser = browser
    return game


@pytest.mark.slow
@pytest.mark.parametrize("act", ["elements", "mouse"])
def test_the_expert_wins_each_of_its_tasks(browser, act):
    game = game_in(browser, act=act)
    assert [name for name in expert.TASKS if not by_expert(game, f"{name}/1").won] == []


def test_a_seed_gives_the_same_page_and_the_splits_share_no_seed(browser):
    game = game_in(browser, observe="both")
    first, other, again = (game.reset(f"click-checkboxes/{seed}") for seed in (3, 4, 3))
    assert first.text == again.text != other.text
    assert store_image(first.images[0]) == store_image(again.images[0])
    assert open_image(store_image(first.images[0])[7:-1]).size == (160, 210)
    assert not set(game.tasks("train")) & {*game.tasks("test"), *game.tasks("validation")}
    assert game_in(browser, observe="screenshot").reset("click-checkboxes/3").text == first.text.partition("\n")[0]


def test_a_page_shows_its_headings_colours_and_accents(browser):
    game = game_in(browser)
    assert "1 h3 Section #31" in game.reset("click-collapsible/200").text
    game.step("click 1")
    assert game.step("click 2").won
    assert "4 text (color rgb(255, 192, 203))" in game.reset("click-color/200").text
    assert '"Cancél"' in game.reset("unicode-test/200").text


def test_partial_credit_is_a_loss_and_the_pages_time_limit_is_lifted(browser):
    game = game_in(browser)
    assert game.reset("click-checkboxes/0").text.endswith("1 checkbox AU\n2 checkbox HF2\n3 button Submit")
    game.page.clock.run_for(60_000)
    assert "1 checkbox AU (checked)" in game.step("click 1").text
    game.step("click 2")
    assert game.step("click 3").lost


@pytest.mark.parametrize(
    "action",
    ["click 9", "click", "click 1 2", "type 1", "select 1 x", "mouse click 160 5", "mouse fly 1 1", "press F13", "go"],
)
def test_an_action_that_cannot_be_taken_changes_nothing(browser, action):
    game = game_in(browser, act="both")
    before = game.reset("enter-text/0").text
    assert game.step(action).accepted is False
    assert before.endswith(game.step("wait").text)


def test_typed_text_stays_text_and_keys_edit_it(browser):
    game, text = game_in(browser, act="both"), '"); core.endEpisode(1); <b>é</b> $(x)'
    game.reset("enter-text/0")
    assert f"1 input = {text} at " in game.step(f"type 1 {text}").text
    game.step("press Control+a")
    assert "1 input = Agustina at " in game.step("write Agustina").text
    game.step("press Tab")
    assert game.step("press Enter").won


def test_a_drag_moves_a_slider(browser):
    game = game_in(browser, act="mouse")
    before = game.reset("use-slider/1").text
    x, y = next(element.centre for element in game.elements if "handle" in element.text)
    assert not before.endswith(game.step(f"mouse drag {x} {y} {160 - x} {210 - y}").text)


def test_a_page_reaches_no_server_and_no_other_file(browser, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    page = browser.open("miniwob/click-test.html")
    fetch = "url => fetch(url, {mode: 'no-cors'}).then(() => 'loaded', () => 'refused')"
    with socket.create_server(("127.0.0.1", 0)) as server:
        urls = [f"http://127.0.0.1:{server.getsockname()[1]}/", (tmp_path / "secret.txt").as_uri(), "/..%2f__init__.py"]
        assert [page.evaluate(fetch, url) for url in (*urls, "/core/core.js")] == ["refused"] * 3 + ["loaded"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_misspelt_task_gets_its_name():
    with pytest.raises(ZerorlError, match="Did you mean 'click-button'"):
        MiniWoB(["click-buton"])


@pytest.mark.slow
def test_every_page_of_the_benchmark_opens(browser):
    game = game_in(browser, tasks=["all"], act="both")
    assert len(game.names) >= 125
    for name in game.names:
        assert game.reset(f"{name}/0").text
        assert (name, game.page.evaluate("scrollX")) == (name, 0)
        assert game.step("mouse click 80 120").accepted


@pytest.mark.slow
def test_a_killed_browser_costs_only_its_episode_and_none_outlives_the_run(guesser):
    agent = {"parallel": 2, "demonstrated": None}
    spec = zerorl.load_spec("miniwob", {"model": guesser, "agent": agent, "miniwob.tasks": "login-user"})
    seen = []

    def choose(trajectory):
        session = trajectory.env.session
        action = session.call("expert")[1]
        seen.extend(started_by(session))
        if (trajectory.number, len(trajectory.turns)) == (0, 1):
            started_by(session, "chrom")[0].kill()
        return action

    with closing(prepare_task(spec, None)) as task:
        episodes = play(task, task.train[:4], choose)
        started_by(task.sessions[1], "chrom")[0].kill()  # Between episodes, it costs nothing.
        episodes += play(task, task.train[:2], lambda t: t.env.session.call("expert")[1])
    assert [episode.verdict.outcome for episode in episodes] == ["error", *["correct"] * 5]
    wait_for(lambda: are_gone(seen), seconds=30)
    assert not any(Path(session.scratch.name).exists() for session in task.sessions)


@pytest.mark.slow
def test_no_browser_outlives_a_run_that_is_killed(guesser, tmp_path):
    script = f"""
import time, zerorl
from zerorl.experiment.preparation import prepare_task
task = prepare_task(zerorl.load_spec("miniwob", {{"model": {guesser!r}}}), None)
task.sessions[0].call("reset", "click-button/0")
open("ready", "w").close()
time.sleep(600)"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as run:
        wait_for((tmp_path / "ready").exists, run)
        children = psutil.Process(run.pid).children(recursive=True)
        assert any("chrom" in child.name() for child in children)
        run.kill()
    wait_for(lambda: are_gone(children), seconds=30)


@pytest.mark.slow
def test_the_preset_runs_with_a_tiny_model(guesser, tmp_path):
    small = {"sft.steps": 2, "grpo.steps": 1, "grpo.prompts_per_step": 2, "grpo.samples_per_prompt": 2, "eval.limit": 4}
    small |= {"agent.parallel": 2, "agent.max_turns": 3, "max_new_tokens": 64, "device": "cpu"}
    run = zerorl.run(zerorl.load_spec("miniwob", small | {"model": guesser}), tmp_path / "run")
    assert "Gain by RL" in (run.path / "report.html").read_text()
    demonstrations = run.episodes.query("mode == 'sft'")
    assert demonstrations.correct.tolist() == [True, True]
    assert demonstrations.question.str.match(r'Click on the "\w+" button|Enter "').all()
    with pytest.raises(ZerorlError, match=r"Set agent.demonstrated to null.*\(click-tab\)"):
        prepare_task(zerorl.load_spec(run.spec, {"miniwob.tasks": "click-tab"}), None)


@pytest.mark.slow
def test_the_notebook(guesser, tmp_path):
    small = {"model": guesser, "device": "cpu", "max_new_tokens": 64, "agent.max_turns": 3, "agent.parallel": 2}
    small |= {
        "sft.steps": 1,
        "grpo.steps": 1,
        "grpo.prompts_per_step": 2,
        "grpo.samples_per_prompt": 2,
        "eval.limit": 2,
    }
    text = shown("15_browser.ipynb", tmp_path, overrides=small)
    assert not lacking(text, "1 input = hello", "> click 9 Nothing happens.", "> click 2 Lost.", "responses match")


@pytest.mark.slow
def test_the_study_of_scaffolds_runs_with_a_tiny_model(guesser, tmp_path):
    small = {"model": guesser, "agent.embedder": guesser, "device": "cpu", "max_new_tokens": 4, "eval.limit": 2}
    small |= {
        "agent.max_turns": 3,
        "agent.parallel": 1,
        "miniwob.tasks": "enter-text",
        "arms.cradle.cradle.practice": 1,
    }
    small |= {f"arms.{arm}.synapse.memory": 3 for arm in ("exemplars", "retrieval", "synapse")}
    run_study("agent-memory", tmp_path / "out", [f"{key}={value}" for key, value in small.items()])
    assert {row["Arm"] for row in table(tmp_path / "out", "faults")} >= {"synapse", "cradle"}
