import shutil
from dataclasses import replace

import pytest

import zerorl
from zerorl import grade, load_run
from zerorl.analysis.plots import short_labels
from zerorl.analysis.summary import Summary
from zerorl.report.comparison_page import write_comparison
from zerorl.report.markup import answer, passage, prose
from zerorl.report.run_page import write_report
from zerorl.spec.loading import dump_spec, load_spec
from zerorl.store.run_folder import RunFolder
from zerorl.system.files import write_lines

from support.pages import ATTACK, Page


@pytest.fixture
def folder(finished, tmp_path):
    return RunFolder(shutil.copytree(finished.path, tmp_path / "run"))


def set_right(folder, step, mode, count):
    episodes = folder.episodes(step, "heldout", mode)
    graded = [replace(e, verdict=grade("1" if i < count else "2", "1")) for i, e in enumerate(episodes)]
    folder.write_episodes(step, "heldout", mode, graded)


@pytest.mark.parametrize(
    ("before", "few_shot", "after", "expected"),
    [
        (2, 5, 14, ["from 12.5% to 87.5% on 16 held-out problems", "+75.0 points", "alone gives 25% of the gain"]),
        (2, 13, 14, ["raised", "cannot be told from that", "only from learning the answer format"]),
        (14, 14, 2, ["lowered"]),
        (6, 6, 7, ["no detectable difference"]),
        (0, 0, 0, ["solves almost nothing here: 0 of 16"]),
    ],
)
def test_the_opening_follows_from_the_episodes(folder, before, few_shot, after, expected):
    for step, mode, count in [(0, "greedy", before), (0, "few_shot", few_shot), (5, "greedy", after)]:
        set_right(folder, step, mode, count)
    write_lines(
        folder.path / "metrics.jsonl",
        [row | {"train/accuracy": 0.5} if row["step"] else row for row in folder.metrics()],
    )
    summary = Summary(folder)
    said = " ".join([summary.headline(), *summary.explanation()])
    assert [phrase for phrase in expected if phrase not in said] == []


def test_examples_without_working_are_not_taken_for_what_prompting_can_do(folder):
    for step, mode, count in [(0, "greedy", 2), (0, "few_shot", 3), (5, "greedy", 14)]:
        set_right(folder, step, mode, count)
    bare = [replace(e, problem=replace(e.problem, solution=None)) for e in folder.episodes(0, "heldout", "few_shot")]
    folder.write_episodes(0, "heldout", "few_shot", bare)
    said = Summary(folder).explanation()[-1]
    assert ("bare answers" in said, "of the gain" in said) == (True, False)


@pytest.mark.parametrize(("right", "expected"), [(2, "solves almost nothing"), (8, "no detectable difference")])
def test_failing_in_training_does_not_deny_what_the_evaluation_solved(folder, right, expected):
    for step in (0, 5):
        set_right(folder, step, "greedy", right)
    rows = [row | {"train/accuracy": 0.0} if row["step"] else row for row in folder.metrics()]
    write_lines(folder.path / "metrics.jsonl", rows)
    assert expected in Summary(folder).headline()


def test_text_from_anywhere_stays_text_and_nothing_is_requested(folder, finished, tmp_path):
    for step in (0, 5):
        episodes = folder.episodes(step, "heldout", "greedy")
        for episode in episodes:
            episode.problem = replace(episode.problem, question=ATTACK + r" $\frac{1}{2}$", answer=ATTACK)
            episode.turns[0].text = ATTACK
            episode.verdict = replace(episode.verdict, extracted=ATTACK, reason='" onclick="x')
        folder.write_episodes(step, "heldout", "greedy", episodes)
    spec = load_spec(folder.spec(), {"model": "<iframe>", "data.source": "<object>"})
    (folder.path / "spec.yaml").write_text(dump_spec(spec))
    folder.update(status="failed", error=ATTACK, prompt=folder.info()["prompt"] | {"before": ATTACK})
    write_report(folder)
    write_comparison([folder, RunFolder(finished.path)], tmp_path / "both.html")

    page, both = Page(folder.report.read_text()), Page((tmp_path / "both.html").read_text())
    for each in (page, both, Page(load_run(folder.path)._repr_html_())):
        each.assert_inert()
        assert "<script>alert(1)</script>" in each.text
    assert "mfrac" in page.tags
    assert "These runs differ in the problems, the prompt." in both.text


def test_mathematics_is_rendered_and_money_and_bad_latex_are_not():
    assert "<msqrt>" in prose(r"So \(\sqrt{2}\) and $x < y$.")
    assert "<menclose" in prose(r"so \boxed{\frac{1}{2}}")
    assert "<mfrac>" in answer(r"\frac12")
    assert prose("It costs $5 and then $30.") == "It costs $5 and then $30."
    assert prose(r"$\left( x^$") == r"$\left( x^$"
    assert len(prose("x" * 10**6)) < 201_000


def test_a_run_with_only_step_zero_or_nothing_has_a_report(folder):
    folder.update(status="interrupted")
    for step, expected in [(0, "Untrained, "), (-1, "Nothing has been evaluated yet")]:
        folder.rewind(step)
        write_report(folder)
        assert expected in folder.report.read_text()
        assert "has not finished (interrupted)" in folder.report.read_text()


@pytest.mark.parametrize(
    "text",
    [
        "```\necho $HOME/$USER\n```",
        "Run `a=$x+$y`.",
        "Tom has 5$, Ann has 3$.",
        "Each pays $50/2=$<<50/2=25.0>>25.0 in all.",
        "It is $5+$x, or $7*2=$ 14.",
        "echo $HOME/$USER",
        "export PATH=$HOME:$PATH; echo $a$b ${x}$y",
        "$1 2 3$",
        r"$1\phantom{2}3$",
        r"$5 \\ 6$",
        "$" + "{" * 450 + "1" + "}" * 449 + "$",
    ],
)
def test_what_typesetting_would_change_is_left_as_text(text):
    assert Page(prose(text)).text == text


def test_formulas_keep_their_rows_gaps_and_per_cent_signs():
    assert prose(r"\[\begin{aligned} 2x + 1 &= 7 \\ 2x &= 6 \end{aligned}\]").count("<mtr") == 2
    assert prose(r"$x = 1 \quad 2 \quad 3$").count("<mspace") == 2
    assert Page(prose(r"\[ 10% \times 250 = 25 \]")).text == "10%×250=25"
    assert "<math" in prose("$ x $")
    assert 'notation="box"' not in prose(r"$\cancel{5}$")


@pytest.mark.parametrize(
    "text", [r"$\sin x$", r"$\log_2 8$", r"$\gcd(4, 6)$", "the $n$th", "$x^+$", r"$a^*$", "$x$, $y$", r"$\lim_{n} 1$"]
)
def test_real_maths_is_typeset(text):
    assert "<math" in prose(text)


def test_a_branch_does_not_call_its_start_untrained(finished, tiny_spec, tmp_path):
    branch = zerorl.run(tiny_spec({"grpo.steps": 1}), tmp_path / "branch", start=finished)
    for run, label, other in ((branch, "At the start", "Untrained"), (finished, "Untrained", "At the start")):
        text = Page((run.path / "report.html").read_text()).text
        assert label in text
        assert other not in text


def test_a_comparison_shows_long_settings_where_they_differ(folder, tmp_path):
    other = RunFolder(shutil.copytree(folder.path, tmp_path / "other"))
    for run, word in ((folder, "apples"), (other, "pears")):
        template = "Think it over. " * 40 + f"Count the {word}. " + "Take care. " * 40 + "{question}"
        (run.path / "spec.yaml").write_text(dump_spec(load_spec(run.spec(), {"prompt.template": template})))
    write_comparison([folder, other], tmp_path / "both.html")
    text = Page((tmp_path / "both.html").read_text()).text
    assert "Count the apples" in text
    assert "Count the pears" in text


def test_a_long_response_is_shown_to_its_end_and_has_its_raw_text():
    text = r"So $\frac{1}{2}$. " * 600 + "The answer is 42."
    shown = Page(passage(text)).text
    assert shown.startswith("raw text" + text)
    assert shown.count("The answer is 42.") == 2


def test_a_comparison_gives_the_paired_difference_and_says_when_it_cannot(folder, tmp_path):
    other = RunFolder(shutil.copytree(folder.path, tmp_path / "other"))
    set_right(folder, 5, "greedy", 2)
    set_right(other, 5, "greedy", 14)

    def said(*folders):
        verdicts = write_comparison(folders, tmp_path / "both.html")
        assert verdicts.splitlines()[0] in Page((tmp_path / "both.html").read_text()).text
        return verdicts

    assert "“other” is ahead of “run” on heldout: +75.0 points, 95% interval +42.3 to +91.0." in said(folder, other)
    assert "is behind" in said(other, folder)
    assert "named more than once" in said(folder, folder)
    said(folder, other, RunFolder(shutil.copytree(other.path, tmp_path / "third")))
    assert "<h1>2 runs against “run” on heldout</h1>" in (tmp_path / "both.html").read_text()
    episodes = other.episodes(5, "heldout", "greedy")
    episodes[0].problem = replace(episodes[0].problem, question="Another?")
    other.write_episodes(5, "heldout", "greedy", episodes)
    assert "on the 15 that they share" in said(folder, other)
    other.update(status="interrupted")
    other.rewind(1)
    assert "“other” has not finished. Its latest score is from step 0 of 5." in said(folder, other)


def test_long_names_stay_apart_in_a_legend():
    names = [f"{kind}/quickstart-with-a-very-long-name-of-its-own/seed0" for kind in ("first", "second")]
    assert len(set(short_labels(names).values())) == 2
