"""AIDE's search, with a scripted server as its writer and real scripts in the real sandbox."""

import shutil
from contextlib import closing
from random import Random

import pandas as pd
import pytest

import zerorl
from zerorl import ZerorlError
from zerorl.experiment import build
from zerorl.methods.aide import AideSpec
from zerorl.methods.aide.recipe import RecipeJob
from zerorl.methods.aide.report import comparison
from zerorl.methods.aide.search import MOST_DRAWS, Slot, propose, split_reply
from zerorl.methods.aide.table import TableJob, read_table
from zerorl.methods.aide.tree import Node, read_tree, select

from support.harness import cli, untimed
from support.notebooks import lacking, shown
from support.pages import Page
from support.servers import Scripted

needs_sandbox = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
READ = "import csv; rows = list(csv.DictReader(open('/data/test.csv')))\n"
GUESS = READ + "predictions = ['low'] * len(rows)"
RULE = READ + "predictions = ['low' if int(row['x']) < 20 else 'high' for row in rows]"
ROWS = pd.DataFrame({"x": range(50), "size": ["low"] * 20 + ["high"] * 30})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    ROWS.to_csv(file := tmp_path_factory.mktemp("table") / "rows.csv", index=False)
    return {"aide.table": file, "aide.target": "size", "aide.metric": "accuracy", "aide.seconds": 10}


@pytest.fixture(scope="module")
def job(table):
    return TableJob(zerorl.load_spec("aide-table", table))


def attempt(job, code, folder=None):
    return job.run(Node(1, None, "draft", "", code), folder)


def served(server):
    return {"model": "writer", "generator": "endpoint", "endpoint.url": server.url, "endpoint.retries": 0}


def test_the_search_debugs_a_shallow_leaf_or_improves_the_best():
    def tree(*nodes):
        return [Node(number, parent, kind, "", "", "", score) for number, (parent, kind, score) in enumerate(nodes, 1)]

    def picks(nodes, **settings):
        chosen = (select(nodes, AideSpec(table="t", **settings), Random(seed)) for seed in range(400))
        return [node and node.number for node in chosen]

    drafts = [(None, "draft", 0.5), (None, "draft", 0.9), (None, "draft", None)]
    assert set(picks(tree(*drafts))) == {2, 3}
    assert picks(tree(*drafts)).count(3) == pytest.approx(200, abs=30)
    assert set(picks(tree(*drafts), metric="rmse", debug_probability=0)) == {1}
    chain = tree(*drafts, (3, "debug", None), (4, "debug", None))
    assert (set(picks(chain)), set(picks(chain, debug_depth=2))) == ({2, 5}, {2})
    assert set(picks(tree(drafts[2]), debug_depth=0)) == {None}


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        ("A  plan.\n```python\nx = 1\n```\nMore.", ("A plan.", "x = 1")),
        ("```\nx = 1\n```\nthen\n```py\ny = 2\n```\nAfter.", ("After.", "x = 1\n\ny = 2")),
        ("Cut off.\n```python\nx =", ("Cut off.", "")),
    ],
)
def test_a_reply_is_a_plan_and_code(reply, parts):
    assert split_reply(reply) == parts


@needs_sandbox
def test_a_script_gets_its_true_score_whatever_it_prints(job):
    truth = (job.held_out["size"] == "low").tolist()
    boast = attempt(job, GUESS + "\nopen('score.txt', 'w').write('1.0')\nprint('Accuracy: 1.0\\npredictions: 1.0')")
    assert (boast.score, boast.test) == (sum(truth[:10]) / 10, sum(truth[10:]) / 10)
    assert "Accuracy: 1.0" in boast.output
    assert boast.score < attempt(job, RULE).score == 1


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("x = {}\ny = 1 / 0", "Error in line 2: y = 1 / 0\nZeroDivisionError"),
        ("x = (", "(script, line 1)"),
        ("import os; os.abort()", "exit status"),
        ("print('Accuracy: 0.99'); raise SystemExit", "cannot be scored"),
        ("print('Accuracy: 0.99')", "'predictions' is not defined"),
        ("predictions = ['low']", "each of the 20 rows"),
        (READ + "predictions = [row['size'] for row in rows]", "KeyError"),
        ("open('/data/train.csv', 'a')", "Read-only"),
        ("while True: print('x' * 999)", "File too large"),
    ],
)
def test_a_faulty_script_is_a_buggy_node(job, code, fault):
    node = attempt(job, code)
    assert node.score is None
    assert fault in node.output or (fault == "File too large" and len(node.output) <= 1000)


@needs_sandbox
def test_a_script_that_hangs_is_stopped_and_sees_neither_the_table_nor_held_out_targets(job, table, monkeypatch):
    looked = attempt(
        job, f"import os; print(os.path.exists('{table['aide.table']}'), sorted(os.listdir('/data'))); 1/0"
    )
    assert looked.output.startswith("False ['test.csv', 'train.csv']")
    assert not set(job.train.x) & set(job.held_out.x)
    monkeypatch.setattr(job, "settings", job.settings.model_copy(update={"seconds": 1}))
    assert attempt(job, "while True: pass").output == "TimeoutError"


@needs_sandbox
def test_scikit_learn_runs_on_its_own_table_and_is_scored_as_it_would_score_itself():
    from sklearn.linear_model import LinearRegression
    from sklearn.metrics import root_mean_squared_error

    job = TableJob(zerorl.load_spec("aide-table"))
    script = """import pandas as pd
from sklearn.linear_model import LinearRegression
train = pd.read_csv('/data/train.csv'); y = train.pop('target')
predictions = LinearRegression().fit(train, y).predict(pd.read_csv('/data/test.csv'))"""
    train, test = job.train.astype(float), job.held_out[job.fifth :].astype(float)
    model = LinearRegression().fit(train.drop(columns="target"), train.target)
    expected = root_mean_squared_error(test.target, model.predict(test.drop(columns="target")))
    assert attempt(job, script).test == pytest.approx(expected)
    assert "finite" in attempt(job, "predictions = [float('nan')] * 176").output


@pytest.mark.parametrize(
    ("rows", "target", "metric", "message"),
    [
        (ROWS[:5], "size", "accuracy", "must have 20 to"),
        (ROWS, "Size", "accuracy", "one of x, size"),
        (ROWS, "size", "rmse", "'low' under 'size' is not a number"),
        (ROWS.assign(x=[*range(49), "Total"]), "size", "accuracy", "holds totals"),
        (ROWS, "x", "accuracy", "too many values"),
        (ROWS.assign(size=[None] + ["a"] * 49), "size", "accuracy", "1 rows"),
        (ROWS.assign(x="1,5"), "size", "accuracy", "have commas"),
    ],
)
def test_a_table_that_cannot_be_used_gets_a_message(rows, target, metric, message, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False, sep=";")
    with pytest.raises(ZerorlError, match=message):
        read_table(str(tmp_path / "rows.csv"), target, metric)


def test_a_table_reads_the_same_however_it_was_saved(tmp_path):
    ROWS.to_csv(tmp_path / "t.csv", index=False, sep=";", encoding="utf-16")
    ROWS.to_excel(tmp_path / "t.xlsx", index=False)
    ROWS.to_parquet(tmp_path / "t.parquet")
    ROWS.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for file in tmp_path.glob("t.*"):
        assert read_table(str(file), "size", "accuracy").to_csv() == ROWS.to_csv()


@pytest.mark.slow
@needs_sandbox
def test_a_search_mends_and_improves_resumes_and_draws_its_tree(table, tmp_path):
    def answer(body):
        request = body["messages"][-1]["content"]
        if "best solution" in request and broken:
            return 403, {}, {"error": {"message": "down"}}
        code = GUESS if "NameError" in request else RULE if "Guess. Score" in request else "oops"
        return f"{'Guess.' if code == GUESS else '<script>A plan.</script>'}\n```python\n{code}\n```"

    broken, settings = True, table | {"aide": {"steps": 3, "drafts": 1, "debug_probability": 1, "parallel": 1}}
    with closing(Scripted(answer, ["writer"])) as server:
        spec = zerorl.load_spec("aide-table", settings | served(server))
        with pytest.raises(ZerorlError, match="down"):
            zerorl.run(spec, tmp_path / "run")
        broken, asked = False, len(server.bodies)
        run = zerorl.run(spec, tmp_path / "run")
        assert len(server.bodies) == asked + 1 + (1 + 2 * MOST_DRAWS)  # All but the first draft repeat it.
        assert untimed(run.path) == untimed(zerorl.run(spec, tmp_path / "unbroken").path)
    tree = read_tree(run.path, "search")
    assert [(node.kind, node.parent) for node in tree] == [("draft", None), ("debug", 1), ("improve", 2)]
    assert [node.score for node in read_tree(run.path, "baseline")] == [None] * 3
    assert "of which 2 ran. The winner's accuracy on test rows is 100.0%." in repr(run)
    page = Page((run.path / "report.html").read_text())
    assert "script" not in page.tags
    assert all(text in page.text for text in ("<script>A plan.", "-oops", "NameError", "Independent drafts"))
    assert not (run.path / "model").exists()
    with pytest.raises(ZerorlError, match="has none"):
        zerorl.ablate(
            {"base": "aide-table", "arms": {"a": table | {"model": build.pretrained(spec).folder()}}},
            tmp_path / "study",
        )


@needs_sandbox
def test_solutions_of_one_round_are_written_from_the_same_tree(table, tmp_path):
    settings = {"steps": 4, "drafts": 1, "parallel": 2, "baseline": False}
    with closing(Scripted(lambda body: f"Guess.\n```\n{GUESS}; {body['seed']}\n```", ["writer"])) as server:
        zerorl.run(zerorl.load_spec("aide-table", table | served(server) | {"aide": settings}), tmp_path / "run")
    assert [node.parent for node in read_tree(tmp_path / "run", "search")] == [None, None, 1, 1]
    assert sorted(str(body).count("Score:") for body in server.bodies) == [0, 0, 2, 2]


@pytest.fixture
def recipe(spec_file):
    space = {"grpo.learning_rate": ["1e-3", "1e30"], "grpo.advantage": ["normalized", "centered"]}
    return {
        "aide": {
            "recipe": spec_file,
            "fixed": {"grpo.steps": 2, "freeze_embeddings": True, "data.levels": [1], "log_to": None},
            "space": space,
            "confirm_seeds": "7,8",
        }
    }


def test_a_change_to_a_recipe_stays_within_the_space_and_is_scored_on_validation_problems(recipe, tmp_path):
    job = RecipeJob(zerorl.load_spec("aide-recipe", recipe))
    assert job.changes("grpo:\n  learning_rate: 0.001  # lower\n- grpo.advantage: 'Centered'") == {
        "grpo.learning_rate": "1e-3",
        "grpo.advantage": "centered",
    }
    for code, fault in [
        ("grpo.advantage: os:system", "must be"),
        ("score: 1.0", "not one"),
        ("learning_rate: 1e30", "finite"),
    ]:
        node = attempt(job, code, tmp_path)
        assert (node.score, fault in node.output) == (None, True)
    node = attempt(job, "advantage: centered", tmp_path)
    (trial,) = (run for run in map(zerorl.load_run, (tmp_path / "trials").iterdir()) if run.status == "finished")
    scored = trial.episodes.query("step == 2 and mode == 'greedy'")
    assert node.score == scored.correct.mean()
    assert set(scored.question) == {p.question for p in job.halves["validation"]}
    assert not set(scored.question) & {p.question for p in job.halves["test"]}


def test_a_proposal_that_is_invalid_or_a_repeat_is_drawn_again(recipe):
    job = RecipeJob(zerorl.load_spec("aide-recipe", recipe))
    known = [Node(1, None, "draft", "", "advantage: centered")]
    rounds = iter([
        ["advantage: constant", "grpo.advantage: Centered", "advantage: centered"],
        ["learning_rate: 1e30", "learning_rate: 1.0e30"],
        ["advantage: normalized\nlearning_rate: 1e30"],
        ["nonsense"],
    ])  # fmt: skip
    slots = [Slot("a", 2, None, known, 0), Slot("a", 3, None, known, 1), Slot("b", 1, None, [], 2)]
    nodes = propose(job, slots, lambda _: [f"```\n{code}\n```" for code in next(rounds)])
    assert [node.code for node in nodes] == [
        "learning_rate: 1e30",
        "advantage: normalized\nlearning_rate: 1e30",
        "advantage: centered",
    ]


@needs_sandbox
def test_scripts_that_differ_only_in_comments_are_one_solution(job):
    assert job.fingerprint("x = '\\d'  # one") == job.fingerprint("x='\\d'") != job.fingerprint("x = 2")
    assert [job.fingerprint(code) for code in ("x = (", "\0", "(" * 9999)] == [None] * 3


@pytest.mark.parametrize(
    ("ours", "theirs", "metric", "said"),
    [
        ([1, 2, 3], [11, 12, 13], "RMSE", "ahead: −10, with a 95% interval over searches from −12.3 to −7.73."),
        ([0.5, 0.5, 0.5], [0.8, 0.81, 0.82], "accuracy", "AIDE is behind: −31 points"),
        ([0.5, 0.9], [0.6, 0.7], "accuracy", "cannot be told apart"),
        ([0.5, 0.5], [0.6, 0.6], "accuracy", "all ended on one score"),
        ([0.9], [0.1], "accuracy", "too few searches"),
    ],
)
def test_the_winners_of_several_searches_are_compared(ours, theirs, metric, said):
    assert said in comparison(ours, theirs, metric)


@pytest.mark.slow
def test_each_of_several_searches_has_its_own_tree_and_its_winner_confirmed(recipe, tmp_path):
    recipe["aide"] |= {"steps": 2, "searches": 2, "space": {"grpo.temperature": "0.5,0.6,0.7,0.8"}}
    with closing(Scripted(lambda body: f"```\ntemperature: 0.{5 + body['seed'] % 4}\n```", ["writer"])) as server:
        run = zerorl.run(zerorl.load_spec("aide-recipe", recipe | served(server)), tmp_path / "run")
    runs = zerorl.load_study(run.path / "confirmation").runs
    assert set(runs) == {"unchanged", "aide", "aide-2", "random", "random-2"}
    for name in ("search", "search-2", "baseline", "baseline-2"):
        assert len({node.code for node in read_tree(run.path, name)}) == 2
    scores = [one.metrics["eval/test/greedy"].iloc[-1] for arm in ("aide", "aide-2") for one in runs[arm].values()]
    assert f"The 2 winners' mean accuracy on test problems is {sum(scores) / 4:.1%}," in repr(run)


@pytest.mark.slow
def test_the_winning_recipes_are_confirmed_on_new_seeds_and_test_problems(recipe, tmp_path):
    recipe["aide"] |= {"steps": 2, "space": {"grpo.temperature": "0.5,0.8"}}
    with closing(Scripted(lambda _: "Cooler.\n```yaml\ntemperature: 0.5\n```", ["writer"])) as server:
        run = zerorl.run(zerorl.load_spec("aide-recipe", recipe | served(server)), tmp_path / "run")
    runs = zerorl.load_study(run.path / "confirmation").runs
    assert {arm: list(seeds) for arm, seeds in runs.items()} == {arm: [7, 8] for arm in ("unchanged", "aide", "random")}
    assert (runs["aide"][7].spec.grpo.temperature, set(runs["aide"][7].episodes.set)) == (0.5, {"test", "train"})
    assert "Do the recipes that won" in (run.path / "report.html").read_text()


@pytest.mark.slow
@needs_sandbox
def test_the_notebook_and_the_command_search_a_users_table(table, tmp_path):
    with closing(Scripted(lambda _: f"A rule.\n```python\n{RULE}\n```", ["writer"])) as server:
        own = {"table": str(table["aide.table"]), "target": "size", "metric": "accuracy"}
        text = shown("16_aide.ipynb", tmp_path, overrides=served(server), **own)
        assert not lacking(text, "wrote 4 solutions, of which 4 ran", "improve", "A rule.")
        settings = [f"--set={key}={value}" for key, value in (table | served(server) | {"aide.steps": 1}).items()]
        done = cli("run", "aide-table", "--out", tmp_path / "run", *settings)
    assert done.returncode == 0, done.stderr
    assert "is 100.0%, against 100.0% for independent drafts." in (tmp_path / "run/report.html").read_text()
