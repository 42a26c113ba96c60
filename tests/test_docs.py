import re
import runpy

import pytest

import zerorl

from support.harness import ROOT, needs_methods

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@needs_methods
def test_the_table_of_settings_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/write_settings.py"))
    assert capsys.readouterr().out == (ROOT / "docs/settings.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_example_environment_is_won_by_its_expert():
    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/agents.md").read_text(encoding="utf-8"))[1], names)
    door = names["Door"]()
    door.reset(door.tasks("train")[0])
    assert [door.step(door.expert()[1]).won for _ in range(2)] == [False, True]


@needs_methods
def test_the_example_tool_loads():
    from zerorl.methods.tools.toolbox import load_tools

    names = {"__name__": "__main__"}
    exec(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/tools.md").read_text(encoding="utf-8"))[1], names)
    assert load_tools(names["spec"].tools)["price"].text_parameter == "item"


@pytest.mark.slow
@needs_methods
def test_the_example_plug_ins_train_together(tiny_spec, tmp_path):
    names = {"zerorl": zerorl, "__name__": "__main__"}
    for example in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(encoding="utf-8")):
        exec(example.partition("\nspec =")[0], names)
    table = [problem.as_row() | {"unit": "7"} for problem in zerorl.load_problems("stories", 1)[:20]]
    plugins = {"grpo.loss": "loss", "grpo.advantage": "penalise_wrong", "reward.custom": "names_the_unit"}
    settings = {key: names[name] for key, name in (plugins | {"agent.env": "SecondTry"}).items()}
    run = zerorl.run(tiny_spec(settings | {"data.source": table, "grpo.steps": 1}), tmp_path / "run")
    assert set(run.episodes.query("mode == 'training'").advantage) == {0, -1}

    plugins = {"grpo.sampler": "EasyFirst", "grpo.collect": "oversample", "grpo.advantage": "RunningBaseline"}
    plugins |= {
        "callbacks": "good_enough",
        "eval.metrics": "longest",
        "generator": "ShortFirst",
        "data.source": "doubles",
    }
    run = zerorl.run(
        tiny_spec({key: names[name] for key, name in plugins.items()} | {"data.levels": None}), tmp_path / "seams"
    )
    training = run.episodes.query("mode == 'training'")
    assert (len(training), training.tokens.max()) == (5 * 24 * 4, 2)
    assert (
        training.question.str.startswith("What is twice").all()
        and run.metrics.filter(like="custom/longest").iloc[0, 0] > 2
    )
    run = zerorl.run(zerorl.load_spec(tiny_spec(), {"stages": names["shrink"]}), tmp_path / "stage")
    assert run.metrics.step.tolist() == [0, 1]


def test_a_loss_that_is_made_from_the_policy_resumes_exactly(tiny_spec, tmp_path):
    names = {"__name__": "__main__"}
    exec(
        re.search(r"(?s)```python\n(import torch.*?)```", (ROOT / "docs/plugins.md").read_text(encoding="utf-8"))[1],
        names,
    )
    whole = zerorl.run(tiny_spec({"grpo.loss": names["StayClose"], "grpo.schedule": "constant"}), tmp_path / "whole")
    zerorl.run(zerorl.load_spec(whole.spec, {"grpo.steps": 2}), tmp_path / "extended")
    assert zerorl.run(whole.spec, tmp_path / "extended").metrics["train/loss"].equals(whole.metrics["train/loss"])
