"""The widgets, driven through their controls. `test_browser.py` drives them in JupyterLab."""

import base64
import re
import shutil
from dataclasses import replace

import pytest

import zerorl
from zerorl import ZerorlError, cli, grade, widgets
from zerorl.analysis import episode_index
from zerorl.records import Problem
from zerorl.spec.loading import dump_spec
from zerorl.store.run_folder import RunFolder
from zerorl.widgets import live
from zerorl.widgets.view import pages

from support import tiny
from support.harness import wait_for
from support.pages import ATTACK, Page


@pytest.fixture
def folder(finished, tmp_path):
    return RunFolder(shutil.copytree(finished.path, tmp_path / "run"))


def text(view, /, **choices):
    """What the view shows once its controls are set so."""
    body = view.widget.children[-1]
    for key, value in choices.items():
        view.controls[key].value = value
    page = Page(body.value.partition("</style>")[2])
    page.assert_inert()
    return " ".join(page.text.split())


def test_the_browser_filters_pages_and_shows_what_was_dropped():
    rows = [{"question": f"What is {n} + $x^2$?", "answer": n, "level": 1 + n % 2, "subject": "sums"} for n in range(9)]
    rows += [rows[0], {"question": ATTACK, "answer": r"\sqrt{2}", "level": 2, "subject": ATTACK}]
    view = widgets.browse(rows)
    assert text(view).startswith("10 problems match; here are 1 to 4.")
    assert "<msup>" in view.html()
    assert "here are 9 to 10" in text(view, page=2)
    assert text(view, level=2).startswith("5 problems match; here are 1 to 4.")
    assert "<script>alert(1)</script>" in text(view, type="expression")
    assert text(view, type=None, text="IS 3").startswith("1 problem matches")
    assert text(view, text="[").startswith("0 problems match")
    assert "Dropped: repeats 0" in text(view, text="", level=None, rows="dropped: duplicate")


def test_the_browser_reaches_every_problem_of_a_large_source():
    view = widgets.browse(zerorl.load_problems("riddles", size=5000))
    last = view.options()["page"][-1][1]
    assert f"to {len(view.matches()):,}." in text(view, page=last)
    assert len(view.matches()) > 4000
    reached = {page for start in dict(pages(10**5, 4, 0)).values() for page in dict(pages(10**5, 4, start)).values()}
    assert reached == set(range(25_000))


def dots_of(view):
    drawings = re.findall(r'svg\+xml;base64,([^"]*)', view.html())
    return sum(base64.b64decode(drawing).count(b"<circle") for drawing in drawings)


def length(response, problem):
    return 1 / len(response)


def test_the_playground_pays_what_a_run_would(tiny_spec):
    spec = tiny_spec({"max_new_tokens": 60, "reward.format": 0.5, "reward.custom": {length: 2}})
    view = widgets.playground(spec, Problem("p", "Two and two?", "4"))
    shown = text(view, response=r"$\boxed{4}$")
    assert all(part in shown for part in ("overlong00", "repetition00", "length0.09092Your own", "Reward1.68The sum"))
    assert "Reward0.682" in text(view, answer="5")
    assert "at the stop string '\\n'" in text(view, response="3\nNo, 5")
    assert "at the limit of 60 tokens (max_new_tokens)" in text(view, response="1 " * 100)
    assert "overlong-10" in text(view, response="1 " * 100)
    assert "raised ZeroDivisionError" in text(view, response="")
    assert "<script>" in text(view, response=ATTACK[:30], question=ATTACK)
    assert "hedged" in text(view, example="a hedge")
    assert view.controls["answer"].value == r"\frac{1}{2}"
    assert "Rewardunscored" in text(view, answer="")
    assert view.controls["example"].value is None


def test_a_view_is_marked_as_busy_until_it_is_up_to_date(tiny_spec):
    view, seen = widgets.playground(tiny_spec()), []
    view.widget.children[-1].observe(lambda _: seen.append("zerorl-busy" in view.widget._dom_classes), "value")
    text(view, response="7")
    assert (seen, "zerorl-busy" in view.widget._dom_classes) == ([True], False)


def test_each_filter_of_the_explorer_selects_what_a_query_does(folder):
    episodes = folder.episodes(3, "train", "training")
    episodes[5].turns[0].text = "It is 7. Wait, let me check. " + ATTACK
    episodes[6].turns[0].text, episodes[6].turns[0].stop = "First, the waiter.", "length"
    folder.write_episodes(3, "train", "training", episodes)
    table, view = zerorl.load_run(folder.path).episodes, widgets.explore(folder.path)
    clear = {"step": None, "source": None, "verdict": None, "marker": None, "text": ""}
    for choices, wanted in [
        ({}, table),
        ({"step": 0}, table.query("step == 0")),
        ({"source": "heldout, few-shot"}, table.query("mode == 'few_shot'")),
        ({"source": "training", "verdict": "correct"}, table.query("set == 'train' and correct")),
        ({"verdict": "truncated"}, table.query("stop == 'length'")),
        ({"marker": "loose"}, table[table.response.str.contains("(?i)wait")]),
        ({"marker": "verifying"}, table[table.response.str.contains("Wait")]),
        ({"text": "COINS"}, table[table.question.str.contains("coins")]),
        ({"text": "alert(1)"}, table[table.response.str.contains("Wait")]),
    ]:
        assert len(wanted)
        assert text(view, **clear | choices).startswith(f"{len(wanted)} of {len(table)} responses match")
        found = view.table.iloc[view.matches]
        responses = [record["response"] for record in view.index.records(view.matches)]
        assert sorted(zip(found.step, responses, strict=True)) == sorted(zip(wanted.step, wanted.response, strict=True))
        assert [place for _, place in view.controls["row"].options] == list(found.index[:100])
        assert view.controls["source"].label == (choices.get("source") or "any")
    assert '<mark class="strict" title="backtracking">Wait</mark>' in view.html()
    assert text(view, verdict="timeout") == f"0 of {len(table)} responses match."
    text(view, **clear, page=1)
    assert view.controls["row"].value == 100


def test_the_explorer_shows_a_group_by_advantage_and_a_problem_by_step(finished):
    table, view = finished.episodes, widgets.explore(finished, source="training", verdict="correct")
    first = table.query("set == 'train' and correct").iloc[0]
    group = table.query(f"set == 'train' and step == {first.step} and group == {first.group}")
    said = [float(part.split()[0].replace("−", "-")) for part in text(view).split("advantage ")[1:]]
    assert said == sorted(group.advantage.round(2), reverse=True)
    assert view.html().count('"tile chosen"') == 1

    across = text(view, verdict=None, source="heldout, greedy", view="steps")
    rows = table[(table["mode"] == "greedy") & (table.problem == view.table.problem[view.chosen["row"]])]
    assert list(rows.step) == [0, 2, 4, 5]
    assert all(f"{row.step} greedy {row.outcome} · read as {row.extracted}" in across for row in rows.itertuples())


def test_the_explorer_reads_a_growing_run_again(folder):
    view = widgets.explore(folder.path, step=5)
    text(view)
    folder.rewind(2)
    view.widget.children[0].children[-1].click()
    assert [step for _, step in view.controls["step"].options] == [None, 0, 1, 2]


def test_the_explorer_opens_a_finished_run_or_its_copy_without_parsing_episodes(finished, tmp_path, monkeypatch):
    copy = shutil.copytree(finished.path, tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.setattr(episode_index, "read_lines", None)
    assert text(widgets.explore(copy)).startswith(f"{len(finished.episodes)} of")


@pytest.mark.parametrize("fate", ["deleted", "damaged"])
def test_the_explorer_shows_the_same_without_the_index_and_writes_nothing(folder, fate):
    indexed = [widgets.explore(folder.path, text="coins", view=view).html() for view in ("group", "steps")]
    for file in folder.index.iterdir():
        file.unlink() if fate == "deleted" else file.write_bytes(file.read_bytes()[:100])
    stamps = {file: file.stat().st_mtime_ns for file in folder.path.rglob("*")}
    assert [widgets.explore(folder.path, text="coins", view=view).html() for view in ("group", "steps")] == indexed
    assert stamps == {file: file.stat().st_mtime_ns for file in folder.path.rglob("*")}


@pytest.mark.parametrize(("old", "new"), [("}\n", "\n"), ('"text"', '"txet"'), ('"group": 0', '"group": "0"')])
def test_a_damaged_episode_file_is_named_by_the_explorer_and_does_not_stop_indexing(folder, old, new):
    file = folder.episode_file(3, "train", "training")
    file.write_text(file.read_text().replace(old, new))
    episode_index.update_index(folder)
    with pytest.raises(ZerorlError, match=r"00003-train-training.jsonl(, line 1)? is damaged"):
        widgets.explore(folder.path)


def test_rebuilding_a_report_indexes_an_older_run(folder):
    names = sorted(file.name for file in folder.index.iterdir())
    shutil.rmtree(folder.index)
    cli.report([folder.path], None)
    assert sorted(file.name for file in folder.index.iterdir()) == names
    assert len(names) == len(list(folder.path.glob("episodes/*.jsonl")))


def test_the_index_finds_rows_across_row_groups_and_empty_files(folder, monkeypatch):
    monkeypatch.setattr(episode_index, "ROW_GROUP", 4)
    first = folder.episodes(3, "train", "training")[0]
    texts = [f"<{i}>" + "\ud800 É.*" * (i % 3 == 0) for i in range(11)]
    folder.rewind(-1)
    for step, part in enumerate([texts[:9], [], texts[9:]]):
        episodes = [replace(first, turns=[replace(first.turns[0], text=text)]) for text in part]
        folder.write_episodes(step, "my-set", "few_shot", episodes)
    episode_index.update_index(folder)
    index = episode_index.EpisodeIndex(folder)
    assert len(list(folder.index.iterdir())) == 3
    assert set(index.table.source) == {"my-set, few-shot"}
    assert [record["response"] for record in index.records([10, 4, 8, 1])] == ["<10>", "<4>", "<8>", "<1>"]
    assert index.containing(index.table.index.to_numpy()[1:], "é.*").tolist() == [3, 6, 9]


def test_the_explorer_follows_a_run_that_takes_steps_back(folder):
    view = widgets.explore(folder.path)
    text(view)
    folder.rewind(2)
    episode_index.update_index(folder)
    left = len(zerorl.load_run(folder.path).episodes)
    assert text(view, step=5).startswith(f"{left} of {left} responses match")


def chosen(view):
    row = view.table.iloc[view.chosen["row"]]
    return row.step, row.source, row.problem, view.index.records([row.name])[0]["response"]


def test_the_chosen_response_stays_in_every_view_and_through_a_refresh(folder):
    episodes = folder.episodes(3, "train", "training")
    crowd = [replace(episodes[0], turns=[replace(episodes[0].turns[0], text=f"<{i}>")]) for i in range(70)]
    folder.write_episodes(3, "train", "training", crowd)
    view = widgets.explore(folder.path, step=3)
    text(view)
    for place in (1, 3, 68):
        for name in ("group", "steps", "response"):
            assert f"<{place}>" in text(view, row=int(view.matches[place]), view=name)
    before = chosen(view)
    folder.write_episodes(1, "train", "training", episodes[:3])
    view.widget.children[0].children[-1].click()
    assert chosen(view) == before


def test_an_sft_example_is_not_shown_among_those_of_other_problems(tiny_spec, tmp_path):
    run = zerorl.run(tiny_spec({"stages": "sft", "sft.steps": 1, "max_new_tokens": 48}), tmp_path)
    examples = run.episodes.query("set == 'train'")
    assert examples.groupby("group").problem.nunique().max() == 1 < len(examples)


def test_the_live_view_follows_a_folder_that_another_writer_fills(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "POLL_SECONDS", 0.02)
    rows, earlier = folder.metrics(), widgets.watch(tmp_path / "later")
    assert text(earlier).startswith("Waiting for a run")
    view = widgets.watch(tmp_path / "later")
    text(view)
    assert earlier.done.is_set()
    folder.rewind(1)
    folder.update(status="running")
    folder = RunFolder(folder.path.rename(tmp_path / "later"))
    wait_for(lambda: text(view).startswith("Step 1 of 5 · not running"))
    dots = dots_of(view)
    with folder.locked():
        folder.log(rows[2] | {"train/truncated": 2.0})
        wait_for(lambda: text(view).startswith("Step 2 of 5 · about"))
        assert "Responses are truncated" in text(view)
        assert dots_of(view) == dots + 6
    folder.update(status="failed", error=ATTACK)
    wait_for(lambda: "failed: <script>" in text(view))
    view.done.set()


def test_the_time_left_counts_steps_and_evaluations(tiny_spec):
    rows = [{"step": 0, "time/eval": 100}, {"step": 1, "time/step": 1, "train/mixed_groups": 0}]
    rows.append({"step": 2, "time/step": 3, "train/mixed_groups": 0, "time/eval": 10})
    assert live.seconds_left(rows[:1], sft_steps=0, grpo_steps=5, eval_every=2) is None
    assert live.seconds_left(rows, sft_steps=0, grpo_steps=5, eval_every=2) == 3 * 2 + 10 + 100


def test_the_comparison_finds_runs_and_shows_how_their_specs_differ(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ZerorlError, match="no runs under runs/"):
        widgets.compare()
    for name, changes in {"a": {}, "b": {"grpo.kl": 0.5, "prompt.template": ATTACK + "{question}"}}.items():
        copy = shutil.copytree(finished.path, tmp_path / "runs" / name)
        (copy / "spec.yaml").write_text(dump_spec(zerorl.load_spec(finished.spec, changes)))
    view = widgets.compare()
    assert "grpo.kl0.00.5" in text(view, runs=("a", "b"))
    assert "seed" not in text(view).partition("Where they differ")[2].partition("Accuracy")[0]
    assert "No setting differs" in text(view, runs=("a",))
    assert text(view, metric="train/grad_norm").endswith("Training train/grad_norm")
    assert text(view, runs=()).startswith("Choose runs")


def test_paint_colours_each_token_by_its_value(finished, tiny_spec):
    policy = zerorl.steps.load_policy(tiny_spec())
    episodes = RunFolder(finished.path).episodes(1, "train", "training")[::-3]
    values = policy.response_logprobs(episodes)
    for episode, value in zip(episodes, values, strict=True):
        assert value.tolist() == pytest.approx(policy.response_logprobs([episode])[0].tolist(), abs=1e-4)
    titles = [
        v for name, v in Page(widgets.paint(episodes, values, policy.tokenizer).data).attributes if name == "title"
    ]
    assert [title for title in titles if title[0] in "+-"] == [f"{x:+.3g}" for value in values for x in value]
    with pytest.raises(ZerorlError, match="a value for each token"):
        widgets.paint(episodes, values[1:], policy.tokenizer)


def test_paint_keeps_a_character_that_spans_tokens_whole(finished):
    words, episode = tiny.tokenizer(), RunFolder(finished.path).episodes(1, "train", "training")[0]
    episode.turns[0].ids = ids = words("6 ÷ 2 × 3").input_ids
    shown = Page(widgets.paint([episode], [[1.0] * len(ids)], words).data).text
    assert ("6 ÷ 2 × 3" in shown, "\ufffd" in shown) == (True, False)


def test_a_finished_run_links_to_its_report(folder, monkeypatch):
    monkeypatch.chdir(folder.path.parent)
    assert ("href", "run/report.html") in Page(zerorl.load_run(folder.path)._repr_html_()).attributes


def test_rich_displays_keep_text_as_text(tiny_spec):
    problem = Problem(ATTACK, ATTACK, ATTACK, ATTACK, 1, ATTACK)
    for thing in (problem, replace(grade("1", "1"), extracted=ATTACK), tiny_spec({"data.source": ATTACK})):
        page = Page(thing._repr_html_())
        page.assert_inert()
        assert "<script>alert(1)</script>" in page.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: widgets.explore(run, verdict="corect"), "Did you mean 'correct'"),
        (lambda run: widgets.explore(run, step=77), "no step 77"),
        (lambda run: widgets.explore(run.path / "episodes"), "not a run folder"),
        (lambda run: widgets.watch(run.spec), "Give a run or its folder"),
        (lambda run: widgets.compare(run, metric="train/entropi"), "Did you mean 'train/entropy'"),
        (lambda run: widgets.browse("riddles", level=9), "no level 9"),
    ],
)
def test_a_mistake_names_its_cause(finished, call, message):
    with pytest.raises(ZerorlError, match=message):
        call(finished)
