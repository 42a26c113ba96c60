"""A study's verdict, on made-up results whose truth is known; its figure; and the gallery."""

import shutil
from itertools import product

import numpy as np
import pytest

import zerorl
from zerorl import ZerorlError, widgets
from zerorl.analysis.arms import Arm
from zerorl.analysis.claims import word_for
from zerorl.analysis.crossed import judge_one
from zerorl.analysis.verdicts import Comparison
from zerorl.report.index_page import write_index
from zerorl.report.opening import redraw, stored_opening
from zerorl.report.study_page import write_study_report
from zerorl.spec.loading import presets
from zerorl.store.run_folder import RunFolder
from zerorl.study.plan import load_plan

from support.harness import ROOT, needs_methods
from support.pages import ATTACK, Page
from support.studies import edit_study, set_answers, study_file, table


@pytest.fixture
def known(study):
    """Of 16 problems, `rl` solves 15, `none` 1, and `sft` and `both` 2."""
    for arm, right in {"none": 1, "rl": 15, "sft": 2, "both": 2}.items():
        set_answers(study, arm, "1" * right + "2" * (16 - right))
    return study


def expecting(*entries):
    return [{"arm": arm, "direction": direction, "against": against} for arm, direction, against in entries]


@pytest.mark.parametrize(
    ("entries", "word", "words"),
    [
        ([("rl", "higher", "none"), ("sft", "lower", "rl")], "holds", ["holds", "holds"]),
        ([("rl", "lower", "none"), ("sft", "higher", "none")], "does not hold", ["does not hold", "cannot tell"]),
        ([("rl", "higher", "none"), ("rl", "same", "sft")], "mixed", ["holds", "does not hold"]),
        ([("rl", "higher", "none"), ("sft", "higher", "none")], "cannot tell", ["holds", "cannot tell"]),
    ],
)
def test_the_word_is_computed_and_agrees_with_its_table(known, entries, word, words):
    edit_study(known, expect=expecting(*entries))
    answer = write_study_report(known).answer
    assert (answer.word, zerorl.load_study(known).verdict) == (word, word)
    rows = table(known, "claim")
    assert [row["Verdict"] for row in rows] == words
    deciding = rows[words.index("holds" if word == "mixed" else word)]
    first, second, low, high = (
        float(deciding[key]) for key in ("First", "Second", "Difference low", "Difference high")
    )
    assert f"greedy accuracy is {first:.1%} for" in answer.sentence
    assert f"against {second:.1%} for" in answer.sentence
    assert f"(interval {100 * low:+.1f} to {100 * high:+.1f})".replace("-", "−") in answer.sentence
    (panel,) = answer.panels
    assert panel.levels == (first, second)
    assert {line.arm: line.points[-1][1] for line in panel.lines}["rl"] == 15 / 16


@pytest.mark.parametrize(
    ("lead", "problems", "expected"),
    [
        (0.2, 2000, {"higher": "holds", "not-lower": "holds"}),
        (-0.2, 2000, {"lower": "holds", "not-higher": "holds"}),
        (0.0, 2000, {"same": "holds", "not-lower": "holds", "not-higher": "holds"}),
        (0.0, 10, dict.fromkeys(("higher", "lower", "same", "not-lower", "not-higher"), "cannot tell")),
    ],
)
def test_each_direction_against_a_known_truth(lead, problems, expected):
    ours, theirs = np.random.default_rng(0).random((2, 5, problems)) < np.array([0.5 + lead, 0.5])[:, None, None]
    differences = ours - theirs.astype(float)
    found = Comparison(Arm("a", {}), Arm("b", {}), "", differences, judge_one(differences, 1), (0, 0), 0.05)
    for direction in ("higher", "lower", "same", "not-lower", "not-higher"):
        assert word_for(direction, found) == expected.get(direction, "does not hold"), direction


def test_an_arm_is_set_against_its_own_start_and_a_missing_run_or_set_tells_nothing(known):
    edit_study(known, expect=expecting(("rl", "higher", "step 0")))
    page = write_study_report(known)
    start = page.outcome.arms["rl"].first.rows[0]["eval/heldout/greedy"]
    assert f"goes from {start:.1%} to 93.8% for “rl”" in page.headline
    edit_study(known, expect=[{"arm": "rl", "direction": "higher", "set": "gone"}])
    assert write_study_report(known).headline.startswith("Cannot tell. No finished runs give greedy accuracy on gone")
    shutil.rmtree(known / "runs/rl")
    edit_study(known, expect=expecting(("rl", "higher", "none")))
    assert write_study_report(known).answer.word == "cannot tell"


def test_without_expect_an_arm_is_best_only_if_it_leads_every_other(known):
    assert write_study_report(known).headline.startswith("“rl” is best. On held-out problems, greedy accuracy is 93.8%")
    set_answers(known, "both", "1" * 14 + "22")
    said = write_study_report(known).headline
    assert said.startswith("No arm stands out.")
    assert said.endswith("“rl” and “both” lead the baseline, “none”.")


def test_arms_and_sets_are_described_and_responses_stand_side_by_side(known):
    edit_study(known, descriptions={"rl": "RL from the base", "heldout": "new stories"}, metric="pass@1")
    write_study_report(known)
    assert {"First arm's mean", "Second arm's mean"} <= table(known, "answer")[0].keys()
    edit_study(known, metric="accuracy")
    folder = RunFolder(known / "runs/rl/seed0")
    episodes = folder.episodes(2, "heldout", "greedy")
    for episode in episodes:
        episode.turns[0].text = "It is 2. Wait, it is 1."
    folder.write_episodes(2, "heldout", "greedy", episodes)
    shown = write_study_report(known).text.partition('<details class="section">')[0]
    text = Page(shown).text
    for phrase in (
        "On new stories",
        "rlRL from the base",
        'sftstages="sft"',
        "rl, before training",
        "rl, after training",
    ):
        assert phrase in text
    assert 'href="data:text' not in zerorl.load_study(known).show("Accuracy").data  # Untrusted, they would be dead.
    assert '<mark class="strict" title="backtracking">Wait</mark>' in shown


def test_a_report_draws_its_verdict_again_without_its_runs(known, tmp_path):
    edit_study(known, expect=expecting(("rl", "higher", "none")))
    page = write_study_report(known).text
    start, end = page.index("<header>"), page.index("</header>")
    (alone := tmp_path / "alone.html").write_text(page[:start] + "<header>" + page[end:])
    shutil.rmtree(known)
    redraw(alone, alone)
    assert alone.read_text() == page
    alone.write_text(page.replace("zerorl-opening", "zerorl-study"))
    with pytest.raises(ZerorlError, match="holds no data to draw from"):
        redraw(alone, alone)


def test_the_index_has_a_card_for_any_report_and_keeps_text_as_text(known, finished, tmp_path):
    edit_study(known, claim=f'"{ATTACK}', question=f'"{ATTACK}', expect=expecting(("rl", "higher", "none")))
    page = write_study_report(known)
    (tmp_path / "a #1").mkdir()
    (earlier := tmp_path / "a #1/report.html").write_text(page.text.replace("zerorl-opening", "zerorl-study"))
    write_index([known, earlier, finished.path / "report.html"], tmp_path / "index.html")
    index = Page((tmp_path / "index.html").read_text())
    index.assert_inert()
    links = [value for name, value in index.attributes if name == "href"]
    assert links[1:3] == ["./study/report.html", "./a%20%231/report.html"]
    assert (index.text.count(ATTACK), index.text.count(f"Holds {page.answer.sentence}")) == (3, 2)
    assert sum(name == "src" for name, _ in index.attributes) == 3
    earlier.write_text("<h1>Another program's page</h1>")
    with pytest.raises(ZerorlError, match="not a report of zerorl's"):
        write_index([known, earlier], tmp_path / "index.html")
    with pytest.raises(ZerorlError, match="one of the reports to list"):
        write_index([known], known / "report.html")


def test_a_keyword_gets_its_curve_from_the_stored_responses(study):
    for seed, (step, count) in product((0, 1), {1: 0, 2: 8}.items()):
        folder = RunFolder(study / f"runs/rl/seed{seed}")
        episodes = folder.episodes(step, "train", "training")
        for place, episode in enumerate(episodes):
            episode.turns[0].text = "Eureka! It is 3." if place < count else "Eurekas abound."
        folder.write_episodes(step, "train", "training", episodes)
    share = f"0.0% to {8 / len(episodes):.1%}"
    assert f"rl: {share}" in Page(widgets.track(study, "eureka").html()).text
    view = widgets.track(folder.path)
    assert "Training samples with a reflection marker0.0% to 0.0%" in Page(view.html()).text
    view.choose(keyword=f"eureka, {ATTACK}")
    Page(view.html()).assert_inert()
    assert share in Page(view.html()).text


@needs_methods
@pytest.mark.parametrize("name", presets("studies"))
def test_a_shipped_study_says_what_its_claim_predicts(name):
    plan = load_plan(name)
    assert bool(plan.file.expect) == bool(plan.file.claim)
    assert all(expected.metric for expected in plan.file.expect)  # Another `metric` must not change the claim's test.


def test_an_override_that_replaces_the_arms_drops_what_was_expected_of_them(tmp_path):
    file = study_file(tmp_path, arms={"a": {}, "b": {"grpo.kl": 1}}, expect=expecting(("b", "higher", "a")))
    assert len(load_plan(file, {"seeds": 0}).file.expect) == 1
    assert load_plan(file, {"arms": {"a": {}, "c": {"grpo.kl": 2}}}).file.expect == ()


def test_the_gallery_lists_every_committed_report_with_the_missions_two_first():
    links = [value for name, value in Page((ROOT / "reports/index.html").read_text()).attributes if name == "href"][1:]
    assert links[:2] == ["./aha-testbed.html", "./sft-vs-rl-testbed.html"]
    assert {*links, "./index.html"} == {f"./{report.name}" for report in ROOT.glob("reports/*.html")}
    assert stored_opening((ROOT / "reports/aha-testbed.html").read_text()).answer.panels


@needs_methods
@pytest.mark.parametrize("name", ["sft-vs-rl-testbed", "sft-vs-rl-word-problems", "sft-vs-rl-gpu"])
def test_rl_cannot_be_said_to_generalise_without_improving(name):
    lead, *rest = load_plan(name).file.expect
    assert ("rl", "higher", "step 0", lead.set) in [(e.arm, e.direction, e.against, e.set) for e in rest]
