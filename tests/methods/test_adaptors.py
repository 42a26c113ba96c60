"""GAIA on questions of our own, OSWorld on a stand-in for its desktop, and gymnasium's and TextArena's real games."""

import json
import shutil
from contextlib import closing

import pandas as pd
import pytest
from PIL import Image

import zerorl
from zerorl.envs.gymnasium import GymnasiumGame, registered_game
from zerorl.errors import ZerorlError
from zerorl.experiment.preparation import prepare_task
from zerorl.methods.benchmarks.envs.gaia import Gaia, is_right

from support.harness import write_lines
from support.playing import needs, play
from support.worlds import Echo

needs_bwrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="apt install bubblewrap")


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("$1,200.0", "1200", True),
        ("1200 m", "1200", False),
        ("Sea gull!", "seagull", True),
        ("the seagull", "seagull", False),
        ("A b; 2%", "ab, 2", True),
        ("2, ab", "ab, 2", False),
        ("ab., 2", "ab, 2", False),
        ("ab", "ab, 2", False),
        ("1200", "1,200", False),
    ],
)
def test_gaia_scores_by_the_form_of_the_gold_answer(answer, gold, right):
    assert is_right(answer, gold) == right


@pytest.fixture
def gaia_folder(tmp_path):
    (folder := tmp_path / "gaia/2023/validation").mkdir(parents=True)
    pd.DataFrame({"sold": [3, 4]}).to_excel(folder / "sales.xlsx", index=False)
    (folder / "long.txt").write_text("a" * 3000 + "café", encoding="utf-16")
    (folder / "sound.mp3").write_bytes(bytes(range(256)))
    Image.new("RGB", (8, 8)).save(folder / "photo.png")
    row = {"Question": "How many?", "Level": 1, "Final answer": "7"}
    names = ["sales.xlsx", "long.txt", "sound.mp3", "photo.png", ""]
    write_lines(folder / "metadata.jsonl", [row | {"task_id": n, "file_name": name} for n, name in enumerate(names)])
    return folder


@needs("markitdown")
@needs_bwrap
class TestGaia:
    def test_attachments_are_read_in_pages_and_by_python(self, gaia_folder):
        game = Gaia(str(gaia_folder.parent.parent))
        assert game.reset("level1/0").text == "How many?\nAttached: /files/sales.xlsx"
        assert "| 4 |" in game.step("read").text
        assert game.step("python import pandas\nprint(pandas.read_excel('/files/sales.xlsx').sold.sum())").text == "7"
        assert "FileNotFoundError" in game.step(f"python open('{gaia_folder}/metadata.jsonl')").text
        assert game.step("search sales").accepted is False
        assert game.step("answer 7").won
        pages = {}
        for number in range(1, 5):
            game.reset(f"level1/{number}")
            pages[number] = game.step("read 2").text
        assert pages == {
            1: "Page 2 of 2:\ncafé",
            2: "The file cannot be read as text. Python can open it.",
            3: "You cannot see images.",
            4: "There is no such action.",
        }

    def test_a_run_calls_the_users_search_and_cannot_train(self, gaia_folder, guesser):
        pd.read_json(gaia_folder / "metadata.jsonl", lines=True).to_parquet(gaia_folder / "metadata.parquet")
        settings = {"model": guesser, "agent.parallel": 1, "gaia.folder": gaia_folder.parent.parent}
        spec = zerorl.load_spec("gaia", settings | {"gaia.search": lambda query: len(query)})
        with closing(prepare_task(spec, None)) as task:
            assert "search WORDS" in task.prompt.before
            episodes = play(
                task, task.sets["validation"], lambda t: f"answer {t.observation.text}" if t.turns else "search seagull"
            )
        assert [episode.verdict.correct for episode in episodes] == [True] * 5
        with pytest.raises(ZerorlError, match="can only be scored"):
            prepare_task(zerorl.load_spec(spec, {"stages": "grpo"}), None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"file_name": "../validation/long.txt"}, "line 1: the attachment"),
        ({"file_name": "gone.pdf"}, "line 1: the attachment"),
        ({"Final answer": None}, "line 1: there is no 'Final answer'"),
        ({}, "line 2: the task_id a was used before"),
    ],
)
def test_a_faulty_row_of_gaia_is_named(gaia_folder, changes, message):
    row = {"task_id": "a", "Question": "Why?", "Level": "2", "Final answer": "x"}
    write_lines(gaia_folder / "metadata.jsonl", [row | changes, row])
    with pytest.raises(ZerorlError, match=message):
        Gaia(str(gaia_folder.parent.parent))


# The signatures and return values are those of desktop-env 1.0.2.
DESKTOP = """
class DesktopEnv:
    def __init__(self, provider_name="vmware", region=None, path_to_vm=None, snapshot_name="init_state",
                 action_space="pyautogui", cache_dir="cache", screen_size=(1920, 1080), headless=False,
                 require_a11y_tree=True):
        self.has_tree = require_a11y_tree

    def reset(self, task_config=None, seed=None, options=None):
        self.config, self.history = task_config, []
        return self.observe()

    def step(self, action, pause=2):
        self.history.append(action)
        return self.observe(), 0, action in ("DONE", "FAIL"), {}

    def observe(self):
        tree = f"<frame n='{len(self.history)}'/>" if self.has_tree else None
        return {"screenshot": None, "accessibility_tree": tree}

    def evaluate(self):
        return self.config["worth"] if "pyautogui.press('A')" in self.history and "FAIL" not in self.history else 0

    def close(self):
        open("closed", "w").close()
"""


def test_osworld_is_scored_at_done_and_when_the_turns_run_out(guesser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for folder in ("desktop_env", "evaluation_examples/examples/os"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "desktop_env/desktop_env.py").write_text(DESKTOP)
    (tmp_path / "evaluation_examples/test_all.json").write_text(json.dumps({"os": list("abcd")}))
    for name, worth in zip("abcd", (1, 1, 1, 0.5), strict=True):
        config = {"instruction": "Press A.", "worth": worth}
        (tmp_path / f"evaluation_examples/examples/os/{name}.json").write_text(json.dumps(config))
    settings = {"model": guesser, "osworld.folder": tmp_path, "osworld.observe": "text", "agent.max_turns": 2}
    with closing(prepare_task(zerorl.load_spec("osworld", settings), None)) as task:
        (tmp_path / "closed").unlink()
        endings = ["DONE", "WAIT", "FAIL", "DONE"]
        episodes = play(task, task.sets["test"], lambda t: endings[t.number] if t.turns else "pyautogui.press('A')")
    assert [(e.verdict.correct, e.turns[-1].env_reward) for e in episodes] == [(1, 1), (1, 1), (0, 0), (0, 0.5)]
    assert episodes[0].moves[0].observation == "Press A.\n\n<frame n='0'/>"
    assert (tmp_path / "closed").exists()


def test_any_env_with_gymnasiums_methods_is_a_game(agent_spec):
    spec = agent_spec({"agent.env": lambda: GymnasiumGame(Echo()), "agent.format": "react", "eval.sets": "test"})
    with closing(prepare_task(zerorl.load_spec(spec, {"agent.parallel": 1}), None)) as task:
        episodes = play(task, task.train[:2], lambda t: "Word1000")
    assert [(e.verdict.correct, sum(turn.env_reward for turn in e.turns)) for e in episodes] == [(True, 1), (False, 0)]


@needs("gymnasium")
def test_a_discrete_env_is_read_as_text_and_played_by_numbers():
    game = registered_game("FrozenLake-v1")
    seen = game.reset("0")
    assert (seen.text.split()[0], seen.actions) == ("[S]FFF", ["0", "1", "2", "3"])
    assert game.step("left").text == "Nothing happens."
    assert any(game.step("1").lost for _ in range(100))
    with pytest.raises(ZerorlError, match="no text to render"):
        registered_game("CartPole-v1").reset("0")


@needs("textarena")
def test_a_textarena_game_is_won_by_bisection(guesser):
    settings = {"model": guesser, "agent.env": "gymnasium", "gymnasium.id": "textarena:GuessTheNumber-v0"}
    spec = zerorl.load_spec("household", settings | {"stages": "grpo", "eval.sets": "test", "agent.parallel": 1})

    def bisect(trajectory):
        told = [(int(turn.move.action), turn.move.result) for turn in trajectory.turns]
        low = max((guess for guess, result in told if "higher" in result), default=0)
        return str((low + min((guess for guess, result in told if "lower" in result), default=21)) // 2)

    with closing(prepare_task(spec, None)) as task:
        episodes = play(task, task.train[:3], bisect)
    assert all(episode.verdict.correct for episode in episodes)
    assert len({episode.moves[-1].action for episode in episodes}) > 1
