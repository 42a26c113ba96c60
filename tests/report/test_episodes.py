"""An episode reads as a story: the task, and then what was seen, done and earned."""

import re

import pytest

from zerorl import grade, load_spec, widgets
from zerorl.records import Episode, Move, Problem, ToolResult, Turn
from zerorl.report.markup import templates
from zerorl.store.run_folder import RunFolder

from support.pages import ATTACK, Page


def game(count, **first):
    moves = [Move(f"room {n}", n, "think", "Onward.", f"go {n}", f"room {n + 1}", True) for n in range(count)]
    for name, value in first.items():
        setattr(moves[0], name, value)
    return [Turn([], [], "", "end_token", 0.0, move=move) for move in moves]


def story(turns, reward):
    html = str(templates().get_template("turns.html").module.transcript(turns, reward))
    return " ".join(Page(html).text.split()), re.findall('<td class="earned">(.*?)</td>', html)


def test_a_turn_shows_what_it_earned_and_not_the_episodes_reward():
    turns = game(3)
    assert story(turns, 10)[1] == ["0", "0", "10"]  # In evaluation, no move has a reward.
    for turn, reward in zip(turns, (10, 9, 10), strict=True):
        turn.move.reward = reward
    assert story(turns, 10)[1] == ["0", "−1", "10"]
    turns[0].env_reward, turns[2].env_reward = 4, 6
    assert story(turns, 10)[1] == ["4", "−1", "6"]


def test_the_task_comes_first_and_once():
    assert story(game(2), 1)[0].count("room 0") == 1
    text, _ = story(game(2, observation="Example: open it. Your task: find the key.", task="find the key."), 1)
    assert text.startswith("Taskfind the key.")
    assert "Example: open it." in text


def test_a_long_episode_keeps_its_end_and_says_what_is_left_out():
    text, earned = story(game(75), 1)
    assert (len(earned), earned[-1]) == (60, "1")
    assert "15 turns are left out" in text
    assert "left out" not in story(game(60), 1)[0]


@pytest.mark.parametrize("view", ["report", "explorer"])
def test_tool_calls_and_their_errors_are_set_apart(view, tmp_path):
    results = [ToolResult("python", ATTACK, True), ToolResult("python", "42", False)]
    turns = [Turn([], [], f"print({n})", "stop_string", 0.0, tool_results=[r]) for n, r in enumerate(results)]
    episode = Episode(
        Problem("", "", "42"), 0, [*turns, Turn([], [], "It is 42.", "end_token", 0.0)], grade("42", "42")
    )
    html = str(templates().get_template("parts.html").module.response("Trained", episode))
    if view == "explorer":
        (folder := RunFolder(tmp_path)).create(load_spec("quickstart"), {})
        folder.write_episodes(0, "heldout", "greedy", [episode])
        html = widgets.explore(tmp_path).html()
    Page(html).assert_inert()
    assert re.findall('class="(call|result[^"]*)"', html) == ["call", "result failed", "call", "result"]
    assert Page(html).text.strip().endswith("It is 42.")
