"""Study files, shared stages and the report. Runs happen in this process; `test_ablate.py` has the real executors."""

import json
import re
import shutil
from itertools import product

import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.analysis.answer import Evidence
from zerorl.analysis.measures import MEASURES
from zerorl.analysis.outcome import Outcome
from zerorl.report.study_page import write_study_report
from zerorl.spec.loading import presets
from zerorl.store.run_folder import RunFolder
from zerorl.study import executors
from zerorl.study.ablate import listing, prepare
from zerorl.study.plan import load_plan

from support.harness import TINY, needs_methods, untimed, write_lines
from support.pages import ATTACK, Page
from support.studies import edit_study, headline, run_study, set_answers, study_file, table


def test_shared_stages_are_computed_once_and_change_no_result(done, tmp_path):
    out, calls = done
    assert (calls.count((0, "greedy")), calls.count((0, "sampled")), calls.count("sft")) == (1, 2, 2)
    assert calls.count((2, "sampled")) == 4  # for each seed: the end of rl, and the end of SFT for two arms
    shared = RunFolder(out / "runs/both/seed1")
    assert untimed(zerorl.run(shared.spec(), tmp_path).path) == untimed(shared.path)


def test_more_seeds_or_another_baseline_keep_the_finished_runs_and_a_changed_arm_is_refused(done, study):
    file = done[0].parent / "study.yaml"
    plan = load_plan(file, ["seeds=0,1,2", "baseline=rl"])
    assert plan.usual_folder == load_plan(file).usual_folder != load_plan(file, ["grpo.steps=3"]).usual_folder
    listed = listing(plan, prepare(plan, study))
    assert (listed.count("finished"), listed.count("to run")) == (8, 4)
    with pytest.raises(ZerorlError, match=r"seed0 holds a run with another spec: grpo\.kl is 0.0 there, not 1.0"):
        prepare(load_plan(file, ["arms.rl.grpo.kl=1"]), study)
    longer = load_plan(file, ["arms.rl.grpo.steps=3"])
    assert listing(longer, prepare(longer, study)).count("to resume") == 2


def test_the_verdict_and_the_split_follow_from_the_episodes(study):
    for arm, answers in {"none": "1" + " " * 5 + "2" * 10, "rl": "2" + "1" * 15, "sft": "11" + "2" * 14}.items():
        set_answers(study, arm, answers)
    set_answers(study, "both", "1" + "2" * 15)
    said = write_study_report(study).outcome.verdicts()["heldout"]
    assert said.startswith("“rl” (+88 points) is ahead of “none”. No detectable difference for “sft”")
    assert re.search(r"could have seen one of [\d.]+( to [\d.]+)? points", said)
    gain = table(study, "gains")[0]
    assert [16 * float(gain[part]) for part in ("Format fixed", "Newly solved", "Lost", "Net")] == [5, 10, -1, 14]
    assert table(study, "seeds")[1] == {"Set": "heldout", "Arm": "rl", "Seed 0": "0.9375", "Seed 1": "0.9375"}
    cost = table(study, "cost")
    assert [(int(row["SFT tokens"]) > 0, int(row["RL tokens"]) > 0) for row in cost] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert r"rl & 2 & 93.8\% (" in (study / "tables/accuracy.tex").read_text()
    assert (study / "figures/differences-on-heldout.svg").read_text().startswith("<?xml")


def test_the_verdict_is_about_the_metric_that_the_study_names(study):
    for arm, seed in product(("none", "rl", "sft", "both"), (0, 1)):
        folder = RunFolder(study / "runs" / arm / f"seed{seed}")
        episodes = folder.episodes(step := folder.metrics()[-1]["step"], "heldout", "sampled")
        for episode in episodes:
            episode.turns[0].text = "It is 3. Wait, it is 4." if arm == "sft" else "It is 3."
        folder.write_episodes(step, "heldout", "sampled", episodes)

    def said(**changes):
        edit_study(study, **changes)
        return str(Evidence(Outcome(study)).answer)

    assert said(metric="reflection").startswith(
        "“sft” is highest. On held-out problems, the share of responses that reflect is 100.0% for “sft” against 0.0%"
    )
    assert said(metric="train/entropy") == "Cannot tell. The baseline has no figures for the metric train/entropy."
    assert "The metric train/entropy is " in said(baseline="rl")
    for name, measure in MEASURES.items():
        assert measure.label.replace("pass@k", "pass@3") in said(metric=name)
    said(metric="reflection")
    write_study_report(study)
    assert [float(row["Seed 1"]) for row in table(study, "answer-seeds")] == [0, 0, 1, 0]
    assert (study / "figures/reward.svg").exists()


def test_text_stays_text_in_the_page_and_the_exports(study):
    info = json.loads((study / "study.json").read_text())
    info["arms"][1]["name"], info["question"] = "=1+1 <script> $_%&\\", ATTACK
    info |= {"seeds": [0, 1, 2], "errors": {"runs/rl/seed2": ATTACK}}
    (study / "study.json").write_text(json.dumps(info))
    folder = RunFolder(study / "runs/rl/seed0")
    episodes = folder.episodes(2, "heldout", "sampled")
    for episode in episodes:
        episode.turns[0].text = f"{ATTACK} Wait, {ATTACK}"
    folder.write_episodes(2, "heldout", "sampled", episodes)
    write_study_report(study)
    html = (study / "report.html").read_text()
    Page(html).assert_inert()
    assert '<mark class="strict" title="backtracking">Wait</mark>' in html
    assert "4 of 12 runs failed or have not finished" in html
    assert table(study, "accuracy")[1]["Arm"].startswith("'=1+1")
    assert r"=1+1 \textless{}script\textgreater{} \$\_\%\&\textbackslash{}" in (study / "tables/cost.tex").read_text()


def test_the_largest_study_with_long_transcripts_stays_under_ten_megabytes(study):
    folder = RunFolder(study / "runs/rl/seed0")
    episodes = folder.episodes(2, "heldout", "sampled")
    for episode in episodes[:3]:
        episode.turns[0].text = r"Wait, $\frac{1}{2}$ " * 300
    folder.write_episodes(2, "heldout", "sampled", episodes)
    info = json.loads((study / "study.json").read_text())
    info["arms"] += [info["arms"][1] | {"name": f"arm {i} " + "x" * 90} for i in range(60)]
    (study / "study.json").write_text(json.dumps(info))
    write_study_report(study, study / "big.html")
    assert (study / "big.html").stat().st_size < 2 * 10**6  # with one set; figures are drawn for eight at most


def test_without_its_baseline_a_study_says_so(study):
    shutil.rmtree(study / "runs/none")
    assert write_study_report(study).headline == "Cannot tell. The baseline, “none”, has no finished run."
    shutil.rmtree(study / "runs")
    write_study_report(study)
    assert "8 of 8 runs failed" in (study / "report.html").read_text()


def test_arms_evaluated_differently_are_flagged(guesser, tmp_path):
    arms = {"a": None, "shots": {"prompt.shots": 1}, "short": {"max_new_tokens": 3, "eval.limit": 5}}
    arms["shots"]["eval.sets"] = "heldout,riddles"  # A further set is no mismatch.
    file = study_file(tmp_path, set=TINY | {"model": guesser, "stages": "none"}, arms=arms, seeds=[0])
    outcome = run_study(file, tmp_path / "out")
    assert outcome.mismatches() == {"short": ["the problems"]}  # With the same weights, the rest is what is compared.
    assert [c.differences.shape for c in outcome.comparisons] == [(1, 16), (1, 5)]
    assert "No arm stands out" in headline(outcome)  # Nothing is trained, so a second seed would change nothing.
    outcome.arms["a"].first.spec = zerorl.load_spec(outcome.arms["a"].first.spec, {"stages": "grpo"})
    del outcome.comparisons, outcome.answers
    assert outcome.mismatches() == {"shots": ["the prompt"], "short": ["max_new_tokens", "the problems"]}
    assert "no verdict on “shots” vs “a” and “short” vs “a”" in outcome.verdicts()["heldout"]


def test_a_grid_crosses_with_arms_and_recipes_yield_to_their_neighbours(tmp_path):
    (tmp_path / "mine.yaml").write_text("grpo: {average: fixed, kl: 0.5}")
    arms = {"plain": None, "dapo": {"recipe": "dapo", "grpo.clip_high": 0.3}}
    file = study_file(tmp_path, base="mine.yaml", arms=arms, grid={"grpo.learning_rate": ["1e-6", "1.5e-5"]})
    plan = load_plan(file, ["grpo.steps=3"])
    assert [arm.name for arm in plan.arms][::3] == ["plain, learning_rate=1e-6", "dapo, learning_rate=1.5e-5"]
    chosen = [(a.spec.grpo.average, a.spec.grpo.kl, a.spec.grpo.clip_high, a.spec.grpo.steps) for a in plan.arms]
    assert chosen[::3] == [("fixed", 0.5, 0.2, 3), ("token", 0, 0.3, 3)]


def test_a_grid_names_its_arms_by_what_tells_them_apart(tmp_path):
    grid = {"model": ["a/model", "b/model"], "grpo.steps": [1], "sft.steps": [2]}
    names = [arm.name for arm in load_plan(study_file(tmp_path, set={"stages": "sft+grpo"}, grid=grid)).arms]
    assert names == [f"model={owner}/model, grpo.steps=1, sft.steps=2" for owner in "ab"]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"arm": {}}, "no key 'arm'. Did you mean 'arms'"),
        ({"model": "x"}, "under 'set'"),
        ({"metric": "reflexion"}, "no metric 'reflexion'. Did you mean 'reflection'"),
        ({"expect": [{"arm": "bsae", "direction": "higher"}]}, "no arm 'bsae'.*Did you mean 'base'"),
        ({"expect": [{"arm": "base", "direction": "higher"}]}, "against itself"),
        ({"expect": [{"arm": "base"}]}, "expect.0.direction is missing"),
        ({"expect": [{"arm": "base", "direction": "up"}]}, "expect.0.direction cannot be 'up'.*'higher'"),
        ({"expect": [{"arm": "base", "direction": "same", "vs": "a"}]}, "expect.0.vs is unknown.*against"),
        ({"expect": [{"arm": "base", "direction": "same", "metric": "length"}]}, "give a margin"),
        ({"expect": [{"arm": "base", "direction": "same", "metric": "lenght"}]}, "Did you mean 'length'"),
        ({"expect": "base is higher"}, "expect cannot be"),
        ({"arms": ["a", "b"]}, "arms cannot be"),
        ({"arms": {"a": None, "b": {"grpo.stpes": 1}}}, "arm 'b': Unknown setting .* 'grpo.steps'"),
        ({"arms": {"a": None, "b": {"grpo.steps": "x"}}}, "Arm 'b': grpo.steps cannot be 'x'"),
        ({"arms": {"a": None, "b": {"seed": 1}}}, "List them under seeds"),
        ({"arms": {"a": None, "b": {"data.source": "gone.csv"}}}, "Arm 'b': There is no file gone.csv"),
        ({"arms": {"a": None, "b": {"stages": "sft"}}}, "Arm 'b': None of 100 worked solutions"),
        ({"arms": {"a b": None, "A/B": {"grpo.kl": 1}}}, "would share a folder"),
        ({"grid": {"grpo.kl": [0, 1]}, "baseline": "kl=2"}, "no arm 'kl=2'"),
        ({"grid": {"grpo.kl": [0, 1]}, "seeds": [1, 1]}, "listed twice"),
        ({"grid": {"grpo.kl": list(range(99)), "grpo.steps": list(range(99))}}, "9,801 arms"),
    ],
)
def test_a_mistake_in_any_arm_is_refused_before_any_run(guesser, tmp_path, study, message):
    with pytest.raises(ZerorlError, match=message):
        run_study(study_file(tmp_path, set=TINY | {"model": guesser}, **study), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_each_worker_gets_its_own_gpu_or_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    assert [share["OMP_NUM_THREADS"] for share in executors.worker_shares(3, {"cpu"})] == ["2"] * 3
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert [share["CUDA_VISIBLE_DEVICES"] for share in executors.worker_shares(2, {"auto"})] == ["5", "3"]
    with pytest.raises(ZerorlError, match="a GPU for each"):
        executors.worker_shares(3, {"auto"})


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[needs_methods] * name.endswith(("countdown", "search", "teachers", "tools", "-testbed"))
        )
        for name in presets("studies")
        # The tests of their methods run these.
        if not name.startswith(("agent", "coso", "rlvmr-testbed", "long-context", "sparse-prefill", "nlrl"))
    ],
)
@pytest.mark.slow
def test_every_shipped_study_runs_with_a_tiny_model(name, guesser, tmp_path, monkeypatch):
    monkeypatch.setenv("ZERORL_DATA", str(tmp_path))  # A plug-in does not see data.folder.
    files = ["math_train", "math500", "gsm8k_train", "gsm8k_test", "aime24", "amc23", "mawps", "svamp"]
    for i, file in enumerate(files):
        rows = [
            {"question": f"{file} {i}: {n}?", "answer": 2 + n % 8, "solution": "So.", "level": 1 + n % 5}
            for n in range(20)
        ]
        if name == "beyond-format":  # Its plug-in keeps the solutions of three lines.
            rows = [row | {"solution": "So.\nSo.\nSo."} for row in rows]
        write_lines(tmp_path / f"{file}.jsonl", rows)
    small = {"model": guesser, "device": "cpu", "seeds": 0, "data.folder": tmp_path, "data.size": 40, "eval.limit": 2}
    small |= {
        "grpo.steps": 1,
        "grpo.prompts_per_step": 4,
        "sft.steps": 1,
        "sft.examples_per_step": 4,
        "eval.samples": 2,
    }
    small |= {"max_new_tokens": 48}
    if name.endswith("-testbed"):  # The tiny model's answers are single digits, as those of gaps are.
        small |= {"data.source": "gaps", "max_new_tokens": 64, "sft.samples": 32}
    if name.endswith("-word-problems") or name == "teachers":  # Few stories have a single digit for an answer.
        small |= {"sft.samples": 32, "sft.examples_per_step": 16}
    if name in ("distillation-testbed", "model-family-testbed"):  # A teacher is asked through any chat template.
        small["model"] = shutil.copytree(guesser, tmp_path / "base", ignore=shutil.ignore_patterns("chat_template.*"))
    if name == "teachers":
        teacher = shutil.copytree(guesser, tmp_path / "teacher", ignore=shutil.ignore_patterns("chat_template.*"))
        small |= {"arms.sft.sft.teacher": teacher, "arms.distilled.distill.teacher": teacher, "data.levels": 1}
    if name.startswith("league-"):  # Tuning is slow, and tuning-testbed covers it.
        small["tune"] = {}
    if name == "beyond-format":  # The rows above share one template.
        small["data.drop_templates"] = False
    if name == "search":
        small |= {"verifier.problems": 10, "search.budgets": 8, "data.heldout": 10}
    if name == "search-testbed":
        for arm in ("vote", "q-star"):
            small |= {f"arms.{arm}.verifier.problems": 30, f"arms.{arm}.search.budgets": 8}
    if name == "difficulty-gpu":
        small["arms.pass-rate.prompt.style"] = "plain"  # the tiny model solves nothing in another
    if name == "aha-moment-gpu":
        small["arms.distilled.sft.teacher"] = teacher = shutil.copytree(guesser, tmp_path / "teacher")
        small["arms.distilled.sft.samples"] = 32
        (teacher / "chat_template.jinja").write_text("Question: {{ messages[0].content.split('\n')[0] }}\nAnswer:")
    for stage in ("sft", "grpo"):
        if not any(stage in arm.spec.stages for arm in load_plan(name).arms):
            small = {key: value for key, value in small.items() if not key.startswith(f"{stage}.")}
    outcome = run_study(name, tmp_path / "out", [f"{key}={value}" for key, value in small.items()])
    assert outcome.missing == []
    assert len(Outcome(tmp_path / "out").on(outcome.sets[0])) >= len(outcome.arms) - 1 >= 1


def test_a_study_opens_as_tables_sections_and_runs(study):
    opened = zerorl.load_study(study)
    assert opened.table("seeds")["Seed 1"].tolist() == [float(row["Seed 1"]) for row in table(study, "seeds")]
    assert opened.runs["both"][1].spec.stages == "sft+grpo"
    shown = Page(opened.show("cost").data).text
    assert ("RL tokens" in shown, "Why?" in shown, "Why?" in opened._repr_html_()) == (True, False, True)
    for mistake, message in [(opened.table, "Did you mean 'cost'"), (opened.show, "Did you mean 'cost'")]:
        with pytest.raises(ZerorlError, match=message):
            mistake("costs")
    with pytest.raises(ZerorlError, match="not a study folder"):
        zerorl.load_study(study / "runs")


def test_a_study_from_a_dict_keeps_its_folder_as_it_grows_and_names_a_missing_reward(guesser, tmp_path):
    plan = {"set": TINY | {"model": guesser}, "grid": {"grpo.kl": [0, 0.1]}, "seeds": [4]}
    preview = zerorl.ablate(plan, tmp_path / "out", dry_run=True)
    assert preview.to_numpy().tolist() == [["kl=0", 4, "to run", 0], ["kl=0.1", 4, "to run", 0.1]]
    grown = plan | {"grid": {"grpo.kl": [0, 0.1, 0.2]}}
    assert load_plan(grown, {"seeds": 5}).usual_folder == load_plan(plan).usual_folder
    with pytest.raises(ZerorlError, match="Cannot load the reward __main__:short"):
        zerorl.ablate(plan, tmp_path / "out", {"reward.custom": "__main__:short"})
    with pytest.raises(ZerorlError, match="workers cannot be 0"):
        zerorl.ablate(plan, tmp_path / "out", workers=0)
    assert not (tmp_path / "out").exists()
