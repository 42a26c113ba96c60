"""The shop, on its generated catalogue and on files of our own making in WebShop's layout."""

import json
from dataclasses import replace

import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.methods.benchmarks.envs.webshop import game as shop_game
from zerorl.methods.benchmarks.envs.webshop import official
from zerorl.methods.benchmarks.envs.webshop.catalogue import Goal, Product
from zerorl.methods.benchmarks.envs.webshop.game import WebShop
from zerorl.methods.benchmarks.envs.webshop.reward import purchase_reward

from support.playing import by_expert, needs

pytestmark = needs("rapidfuzz", "ijson")
LAMP = Product("A1", "desk lamp", "lamp", ["home", "light", "desk"], 20.0, ["long lasting"], {}, ["Has a USB port"], "")
WISH = Goal("A1", "", ["long lasting", "usb port"], ["navy blue", "large"], 30)


@pytest.fixture(scope="module")
def shop():
    return WebShop()


def test_the_expert_gets_the_full_reward_for_every_test_goal(shop):
    assert [by_expert(shop, task, most=9).reward for task in shop.tasks("test")] == [1.0] * 200
    instructions = {split: {shop.reset(task).text for task in shop.tasks(split)} for split in ("train", "test")}
    assert not instructions["train"] & instructions["test"]


def test_a_wrong_option_gets_the_formulas_share(shop):
    shop.reset("test-0")
    while (action := shop.expert()[1]) != "click[buy now]":
        shop.step(action)
    shop.step("click[features]")
    shop.step("click[< prev]")
    wrong = next(size for size in shop.product.options["size"] if size != shop.chosen["size"])
    assert f"of which {wrong} is chosen" in shop.step(f"click[{wrong}]").text
    end, parts = shop.step("click[buy now]"), len(shop.goal.attributes) + 2 + 1
    assert (end.reward, end.is_over, end.is_won) == ((parts - 1) / parts, True, False)


@pytest.mark.parametrize(
    ("changes", "chosen", "reward"),
    [
        ({}, ["sky blue", "large"], 1),
        ({}, ["red", "large"], 4 / 5),
        ({"price": 30.01}, [], 2 / 5),
        ({"attributes": ["lasting, long"], "features": []}, ["blue", "large"], 4 / 5),
        ({"title": "desk chair", "query": "chair", "categories": ["home"]}, ["blue", "large"], 1),
        ({"title": "garden hose"}, ["blue", "large"], 0),
    ],
)
def test_the_reward_is_webshops(changes, chosen, reward):
    assert purchase_reward(replace(LAMP, **changes), chosen, WISH, LAMP, str.split) == pytest.approx(reward)


@pytest.mark.parametrize(("nouns", "query", "share"), [(5, "lamp", 1), (5, "other", 0.5), (11, "lamp", 0.1)])
def test_a_title_that_shares_few_nouns_scales_the_reward(nouns, query, share):
    intended = replace(LAMP, title=" ".join(["lamp", *map(str, range(nouns - 1))]))
    bought = replace(LAMP, query=query, categories=["home"])
    assert purchase_reward(bought, ["blue", "large"], WISH, intended, str.split) == share


def test_results_have_pages_and_a_query_is_never_syntax(shop):
    shop.reset("test-0")
    first = shop.step("search[tents]")
    assert first.text.count(" tent, $") == 10
    assert "click[< prev]" not in first.actions
    assert shop.step("click[next >]").text.startswith("Page 2, of 50")
    assert shop.step("click[< prev]").text == first.text
    assert shop.step("click[buy now]").accepted is False
    for query in ('tent" OR x NEAR(', "text: tent*", "'; DROP TABLE products; -- tent", "tent \ud800"):
        assert "50 results" in shop.step(f"search[{query}]").text
    assert "0 results" in shop.step("search[?]").text


def write_files(folder, encoding="utf-8"):
    colours = {"Color": [{"value": "Red/White "}, {"value": "Blue"}], "Size": None}
    row = {"name": "café stool", "query": "Stool ", "product_category": "a › b", "full_description": "oak"}
    row |= {"small_description": "tall", "pricing": "$1,010.50 - $1,020", "customization_options": colours}
    rows = [row | {"asin": "B1"}, row | {"asin": "B1"}, row | {"asin": "nan"}, row | {"asin": "B2", "pricing": "$12"}]
    wish = {"instruction": "i want a stool.", "instruction_attributes": ["oak"], "instruction_options": ["blue"]}
    files = {"items_shuffle_1000": rows, "items_ins_v2_1000": {"B1": wish | {"attributes": ["oak"]}}}
    files["items_human_ins"] = {"B2": [wish, wish | {"instruction_attributes": []}]}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_webshops_own_files_give_both_kinds_of_goal(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(shop_game, "noun_finder", lambda: str.split)
    write_files(tmp_path, encoding)
    human, synthetic = WebShop(str(tmp_path)), WebShop(str(tmp_path), "synthetic")
    assert human.tasks("test") == ["test-0"]
    assert human.reset("test-0").text.startswith("Instruction: i want a stool, and price lower than ")
    assert human.step("search[cafe]").text.count("café stool") == 2
    said = {synthetic.reset(task).text.partition("\n")[0] for task in synthetic.tasks("test")}
    assert said == {f"Instruction: i want a stool. with color: {colour}" for colour in ("red | white", "blue")}
    assert by_expert(human, "test-0").reward == by_expert(synthetic, "test-1").reward == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [('[{"asin": "B1"}]', "product 1 is not in WebShop's form"), ("[{", "not valid JSON"), ("{}", "a JSON list")],
)
def test_a_damaged_file_is_named_and_leaves_no_index(tmp_path, text, message):
    write_files(tmp_path)
    (tmp_path / "items_shuffle_1000.json").write_text(text)
    with pytest.raises(ZerorlError, match=message):
        official.official_catalogue(str(tmp_path), "human")
    assert not list((tmp_path / "cache").rglob("*.sqlite"))


def test_the_preset_runs_and_its_report_says_which_catalogue(guesser, tmp_path):
    small = {"sft.steps": 1, "grpo.steps": 1, "grpo.prompts_per_step": 2, "grpo.samples_per_prompt": 2, "eval.limit": 2}
    small |= {"agent.max_turns": 5, "max_new_tokens": 80, "device": "cpu", "model": guesser}
    run = zerorl.run(zerorl.load_spec("webshop", small), tmp_path / "run")
    assert "generated, so these are not scores on WebShop" in (run.path / "report.html").read_text()
    assert run.episodes.query("mode == 'sft'").correct.all()
