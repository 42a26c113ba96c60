import shutil

import pytest

import zerorl
from zerorl import ZerorlError, grade, widgets
from zerorl.store.run_folder import RunFolder

from support.pages import ATTACK, Page


def test_diff_shows_what_training_fixed_and_broke(finished, tmp_path):
    folder = RunFolder(shutil.copytree(finished.path, tmp_path / "run"))
    for step, answers in {0: "2" * 7 + "1" * 9, 5: "1" * 7 + "2" + "1" * 8}.items():
        episodes = folder.episodes(step, "heldout", "greedy")
        for episode, answer in zip(episodes, answers, strict=True):
            episode.verdict, episode.turns[0].text = grade(answer, "1"), f"{ATTACK} at {step} for {episode.group}."
        folder.write_episodes(step, "heldout", "greedy", episodes)

    def shown(view):
        text = " ".join(Page(view.html()).text.split())
        assert "7 fixed and 1 broken" in text
        return [group for group in range(16) if f"at 0 for {group}." in text and f"at 5 for {group}." in text]

    view = widgets.diff(folder.path)
    assert shown(view) == [0, 1, 2, 3, 4, 7]
    assert view.widget and ATTACK in Page(view.html()).text
    view.controls["page"].value = 1
    assert shown(view) == [5, 6]
    view.controls["show"].value = "broken"
    assert shown(view) == [7]
    assert "0 fixed and 0 broken" in " ".join(Page(widgets.diff(finished, finished).html()).text.split())
    with pytest.raises(ZerorlError, match="no evaluation after step 0"):
        widgets.diff(zerorl.evaluate(finished, out=tmp_path / "scored"))
