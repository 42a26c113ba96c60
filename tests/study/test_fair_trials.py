"""Equal cost, tuning, and the record of a plan's edits."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.analysis.costs import Cost, cost_to_reach
from zerorl.analysis.crossed import ALPHA, judge
from zerorl.analysis.edits import look_number, share_of_alpha
from zerorl.analysis.sensitivity import at_edge
from zerorl.report.study_page import write_study_report
from zerorl.study.plan import load_plan
from zerorl.study.tuning import halving, trial_count

from support.harness import TINY, needs_methods
from support.pages import Page
from support.studies import edit_study, set_answers

QUICK = TINY | {"grpo.steps": 8, "eval.samples": 0, "eval.shots": 0, "eval.every": 4}


@pytest.fixture
def plan(here, guesser):
    return {"set": QUICK | {"model": str(guesser)}, "seeds": [0, 1]}


def stored(study):
    return json.loads((study.path / "study.json").read_text())


def text(study):
    return " ".join(Page((study.path / "report.html").read_text()).text.split())


def test_an_arm_that_samples_more_is_judged_at_the_others_cost(plan):
    study = zerorl.ablate(plan | {"arms": {"usual": {}, "more": {"grpo.samples_per_prompt": 32}}})
    (entry,) = stored(study)["matched"]
    tokens = study.metrics.groupby(["arm", "seed"]).tokens.max()
    for seed in (0, 1):
        matched = zerorl.load_run(study.path / "runs" / entry["folder"] / f"seed{seed}").metrics
        assert tokens["more", seed] > 3 * tokens["usual", seed]
        assert matched["train/tokens"].sum() == pytest.approx(
            tokens["usual", seed], abs=matched["train/tokens"].max() / 2
        )

    set_answers(study.path, "more", "1" * 16)
    for arm in ("usual", entry["folder"]):
        set_answers(study.path, arm, "11" + "2" * 14)
    page = write_study_report(study.path)
    assert page.answer.word == "no arm stands out" and page.answer.sentence.startswith("At equal cost")
    assert page.answer.panels[0].is_by_tokens and page.answer.panels[0].levels == (2 / 16, 2 / 16)
    (row,) = zerorl.load_study(study.path).table("equal-cost").to_dict("records")
    assert (row["Difference as planned"], row["Difference at equal cost"]) == (14 / 16, 0)

    edit_study(study.path, matched=[])  # as in a study of an earlier release
    page = write_study_report(study.path)
    assert page.answer.word == "cannot tell" and "no verdict, since “more” sampled" in page.answer.sentence
    set_answers(study.path, "more", "2" * 16)
    set_answers(study.path, "usual", "1" * 16)
    assert write_study_report(study.path).answer.word == "“usual” is best"


@needs_methods
@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ({"engine": "trl", "grpo.steps": 1}, {"grpo.samples_per_prompt": 32}),
        ({"stages": "nlrl", "nlrl": {"game": "tic-tac-toe", "steps": 1, "games": 2}}, {"nlrl.games": 16}),
    ],
    ids=["trl", "nlrl"],
)
def test_an_arm_that_no_budget_can_end_is_not_said_to_be_at_equal_cost(plan, settings, more):
    study = zerorl.ablate(plan | {"arms": {"usual": settings, "more": settings | more}})
    assert stored(study)["matched"] == [] and not stored(study)["errors"]
    assert "times the tokens of “usual”." in text(study) and "equal cost" not in text(study)


def test_equal_budgets_and_a_sweep_of_steps_train_nothing_again(plan):
    arms = {"usual": {}, "more": {"grpo.samples_per_prompt": 16}}
    study = zerorl.ablate(plan | {"arms": arms}, overrides={"budget.tokens": 1200, "eval.every": 10})
    steps, cost = study.metrics.groupby("arm").step.max(), study.table("cost").set_index("Arm")
    assert stored(study)["matched"] == [] and steps["usual"] > 1.5 * steps["more"] and steps["usual"] > 8
    assert cost["RL tokens"].between(1200, 1400).all()
    assert cost["Tokens to the baseline's score"]["usual"] <= cost["RL tokens"]["usual"]
    assert study.figure("accuracy against tokens").axes[0].dataLim.xmax == pytest.approx(cost["RL tokens"].max(), abs=1)
    assert study.figure("Accuracy against time").axes[0].get_xlabel() == "minutes of training"

    study = zerorl.ablate(plan | {"grid": {"grpo.steps": [1, 3]}})
    assert stored(study)["matched"] == [] and "times the tokens of “steps=1”." in repr(study)


def test_only_tokens_of_the_same_model_and_stages_are_a_like_cost():
    usual = Cost(100, None, 1, 1)
    assert Cost(111, None, 1, 2).is_unfair_to(usual) and not Cost(109, None, 1, 2).is_unfair_to(usual)
    assert not Cost(400, None, 2, 2).is_unfair_to(usual) and not usual.is_unfair_to(Cost(0, None, 1, 2))
    assert not Cost(400, 60, 1, 2).is_unfair_to(usual._replace(seconds=60))


def test_the_cost_to_a_score_lies_between_evaluations():
    curve = pd.DataFrame({0: [0.1, 0.3, 0.2, 0.9], 1: [0.1, 0.7, 0.6, 0.7]}, [0, 100, 200, 300])
    assert [cost_to_reach(curve, score) for score in (0.05, 0.3, 0.6, 0.9)] == [0, pytest.approx(50), 250, None]


def test_tuning_uses_no_test_problem_and_no_seed_of_the_verdict(plan, capsys):
    rates = {"grpo.learning_rate": [1e-9, 3e-3, 1e30]}
    arms = {"low": {"grpo.learning_rate": 1e-9}, "doubled": {"grpo.learning_rate": 2e-9}, "none": {"stages": "none"}}
    study = zerorl.ablate(plan | {"arms": arms, "tune": rates})
    low, doubled, none = stored(study)["arms"]
    assert low["tuning"] == doubled["tuning"] and "tuning" not in none
    assert [len(trial["scores"]) for trial in low["tuning"]["trials"]] == [2, 2, 1]
    assert study.table("tuning").Result.tolist()[2] == "diverged"
    best = max(low["tuning"]["trials"][:2], key=lambda trial: sum(trial["scores"]))["values"]
    assert low["tuning"]["chosen"] == best == {"grpo.learning_rate": study.runs["doubled"][1].spec.grpo.learning_rate}
    assert study.table("differences").Difference[0] == 0

    trials = [zerorl.load_run(path) for path in study.path.glob("runs/tuning@*/*")]
    tested = set(study.runs["low"][0].episodes.query("set == 'heldout'").question)
    assert len(trials) == 5 and not {run.spec.seed for run in trials} & {0, 1}
    for run in trials:
        questions = run.episodes.groupby("set").question.agg(set)
        assert not tested & set(run.episodes.question) and not questions["validation"] & questions.get("train", set())
    assert study.figure("sensitivity to grpo.learning_rate").axes[0].lines[0].get_xdata().tolist() == [1e-9, 3e-3]

    capsys.readouterr()
    assert zerorl.ablate(plan | {"arms": arms, "tune": rates}).path == study.path
    assert ", seed" not in capsys.readouterr().err and len(stored(study)["plans"]) == 1
    wider = zerorl.ablate(plan | {"arms": arms, "tune": {"grpo.learning_rate": [1e-9, 3e-3, 1e-10]}})
    assert wider.path != study.path and "1 of 3 trials of tuning's round 1" in capsys.readouterr().err
    assert "the arms “low” and “doubled” were changed" in repr(wider)
    assert ("grid's edge" in repr(wider)) == (
        stored(wider)["arms"][0]["tuning"]["chosen"]["grpo.learning_rate"] != 1e-9
    )


def test_halving_drops_the_worse_half_by_the_mean_of_all_rounds():
    scores, asked = {"a": [9, 1], "b": [8, 3], "c": [1], "d": [-np.inf], "e": [-np.inf], "f": [-np.inf]}, Counter()

    def score(candidates, number):
        asked.update(candidates)
        return [scores[each][number] for each in candidates]

    assert halving({"one": "abcd", "two": "ef"}, score) == {"one": "b", "two": None}
    assert asked == {name: len(own) for name, own in scores.items()} and trial_count(4) == 6


@pytest.mark.parametrize(
    ("grid", "chosen", "edge"),
    [
        ([1.0, 2.0, 4.0], 4.0, "highest"),
        ([0.5, 1.0], 0.5, "lowest"),
        ([1, 2, 4], 2, None),
        ([1, 2], 1, None),
        ([0.0, 0.1], 0.0, None),
        (["a", "b"], "b", None),
    ],
)
def test_a_choice_at_the_grids_edge_is_noticed_unless_nothing_lies_beyond(grid, chosen, edge):
    assert at_edge({"grid": {"key": grid}, "chosen": {"key": chosen}}).get("key") == edge


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"grpo.learning_rate": 1e-4}, "a list of two values or more"),
        ({"grpo.learning_rate": [1e-4, "0.0001"]}, "listed twice"),
        ({"grpo.learning_rate": [1e-4, -1]}, "Arm 'rl', tune: grpo.learning_rate cannot be -1"),
        ({"grpo.lr": [1, 2]}, "The nearest is 'grpo.learning_rate'"),
        ({"grpo.steps": [1, 2]}, "cannot be tuned"),
        ({"sft.learning_rate": [1, 2]}, "do nothing"),
        ({"data.levels": [1, 2]}, "changes the problems"),
        ({"grpo.kl": list(range(6)), "grpo.entropy": list(range(6))}, "36 combinations"),
    ],
)
def test_a_bad_tune_is_refused_before_anything_runs(plan, here, tune, message):
    with pytest.raises(ZerorlError, match=message):
        zerorl.ablate(plan | {"arms": {"rl": {}}, "tune": tune})
    assert not (here / "runs").exists()


def test_each_arm_tunes_the_keys_that_it_reads_and_an_override_fixes_one():
    arms = {
        "rl": {},
        "sft": {"stages": "sft"},
        "sgd": {"grpo.optimizer": "sgd", "tune": {"grpo.learning_rate": [1, 2]}},
    }
    study = {"arms": arms, "tune": {"grpo": {"learning_rate": [1e-5, 1e-4]}, "sft.learning_rate": [1e-3, 1e-2]}}
    assert [arm.grid for arm in load_plan(study).arms] == [
        {"grpo.learning_rate": [1e-5, 1e-4]},
        {"sft.learning_rate": [1e-3, 1e-2]},
        {"grpo.learning_rate": [1, 2]},
    ]
    assert load_plan(study, ["arms.rl.grpo.learning_rate=3e-5"]).arms[0].grid == {}
    assert load_plan(study, ["tune={grpo.kl: [0, 0.1]}"]).arms[0].grid == {"grpo.kl": [0, 0.1]}


def test_the_report_says_what_was_changed_after_results_were_seen(plan):
    plan["set"] |= {"grpo.steps": 1}
    arms = {"none": {"stages": "none"}, "rl": {}}
    first = zerorl.ablate(plan | {"arms": arms})
    assert "After results were seen" not in repr(first)

    again = zerorl.ablate(plan | {"arms": arms | {"slow": {"grpo.learning_rate": 1e-4}}, "seeds": [0, 1, 2]})
    assert again.path == first.path
    assert "the arm “slow” was added and the seed 2 was added. The intervals are wider" in text(again)
    plans = stored(again)["plans"]
    assert (look_number(plans, "rl", "none"), look_number(plans, "slow", "none")) == (2, 1)
    unrecorded = shutil.copytree(again.path, "unrecorded")
    edit_study(zerorl.load_study(unrecorded).path, plans=plans[-1:])
    with_record, without = (
        zerorl.load_study(p).table("differences")["Corrected high"] for p in (again.path, unrecorded)
    )
    assert with_record[0] > without[0] and with_record[1] == without[1]

    last = zerorl.ablate(plan | {"arms": arms, "seeds": [0, 1, 2], "metric": "length"})
    assert last.path != first.path and len(list(last.path.glob("plans/*.yaml"))) == 3
    assert last.table("edits").Changes.tolist()[1] == (
        "the arm “slow” was dropped; the metric length was added; the metric accuracy was dropped"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "looks", "seed_noise"), [(2, (3, 5, 8, 12), 0.2), (2, (5, 10), 0.0), (4, (3, 6, 9), 0.1)]
)
def test_identical_arms_seldom_give_a_winner_with_tuning_and_further_looks(arms, looks, seed_noise):
    """A user adds seeds until there is a winner. The three values that are tuned are as good as each other."""
    rng, winners, studies = np.random.default_rng(0), 0, 1000

    def runs(ease, seeds):
        return (ease + rng.normal(0, seed_noise, (seeds, 1)) + rng.normal(size=(seeds, len(ease))) > 0).astype(float)

    for _ in range(studies):
        validation, test = rng.normal(size=(2, 200))
        quality = {(arm, value): 0.0 for arm in range(arms) for value in range(3)}
        chosen = halving(
            {arm: [(arm, value) for value in range(3)] for arm in range(arms)},
            lambda candidates, _: [runs(validation + quality[each], 1).mean() for each in candidates],  # noqa: B023
        )
        baseline, *others = (runs(test + quality[each], looks[-1]) for each in chosen.values())
        plans = []
        for seeds in looks:
            finished = dict.fromkeys("ab", range(seeds))
            plans.append({"seeds": list(range(seeds)), "arms": {"a": "", "b": ""}, "finished": finished})
            alpha = ALPHA * share_of_alpha(look_number(plans, "a", "b"))
            if any(each.sign for each in judge([(other - baseline)[:seeds] for other in others], alpha)):
                winners += 1
                break
    print(f"{arms} arms, looks at {looks} seeds, seed noise {seed_noise}: {winners / studies:.1%}")
    assert 0.005 < winners / studies <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / studies)
    assert sum(map(share_of_alpha, range(1, 10_000))) < 1


def test_many_arms_are_ranked_in_one_figure(plan):
    plan["set"] |= {"stages": "none"}
    study = zerorl.ablate(plan | {"arms": {f"a{n}": {"max_new_tokens": 4 + n} for n in range(6)}})
    for n, right in enumerate((4, 16, 0, 5, 3, 8)):
        set_answers(study.path, f"a{n}", "1" * right + "2" * (16 - right))
    write_study_report(study.path)
    labels = [label.get_text() for label in zerorl.load_study(study.path).figure().axes[0].get_yticklabels()]
    assert labels == ["a1  100.0%", "a5  50.0%", "a3  31.2%", "a0  25.0%", "a4  18.8%", "a2  0.0%"]
    assert "a band is their range. Intervals" not in (study.path / "report.html").read_text()


@pytest.mark.parametrize("is_own", [False, True])
def test_an_untrained_arm_chooses_its_prompt_on_validation_problems(plan, capsys, is_own):
    example = "Question: Tom has 2 pens, and then gets 3 more. How many has he?\nAnswer: 5\n\n"
    templates = [example + "{question} Say nothing.", example + "Question: {question}\nAnswer:"]
    tune = {"tune": {"prompt.template": templates}}
    arms = {"prompted": {"stages": "none"} | (tune if is_own else {})}
    study = zerorl.ablate(plan | {"arms": arms} | ({} if is_own else tune))
    (arm,) = stored(study)["arms"]
    scores = [trial["scores"][0] for trial in arm["tuning"]["trials"]]
    best = scores.index(max(scores))
    assert study.runs["prompted"][0].spec.prompt.template == templates[best]
    assert f"prompted takes prompt.template number {best + 1}." in capsys.readouterr().err
