"""Tool calls within a response: what the model reads, what is graded, and what is in the loss."""

import re
import socket
from functools import partial
from typing import Literal

import pytest
from trl.chat_template_utils import qwen2_5_chat_template, qwen3_chat_template

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment.preparation import prepare_task
from zerorl.inference.generator import Sampling, extend_until_stop, response_text
from zerorl.methods.tools.spec import ToolSpec
from zerorl.methods.tools.toolbox import Call, load_tools, open_toolbox
from zerorl.methods.tools.usage import results, usage
from zerorl.problems.generated import generate
from zerorl.records import Problem, ToolResult, Turn
from zerorl.spec.training import GrpoSpec
from zerorl.store.episodes import read_episodes, write_episodes
from zerorl.train.losses import token_weights
from zerorl.train.trl_trainer import IGNORE_INDEX, sequences

from support import tiny
from support.harness import untimed
from support.sandboxes import SANDBOXES

PROBLEM = Problem("p", "What is 6 times 7?", "42")
CALL = "\n```python\nprint(6 * 7)\n```\n```output"


class Scripted:
    """A generator that sets out to write the next of its texts, and stops where a model would be stopped."""

    def __init__(self, tokenizer, texts, end):
        self.tokenizer, self.texts, self.end, self.lengths = tokenizer, list(texts), end, []

    def generate(self, prompts, sampling, rules, progress=None):
        turns = [Turn(list(ids), [], "", "length", 0.0) for ids in prompts]
        for turn in turns:
            self.lengths.append(len(turn.prompt_ids) + sampling.max_new_tokens)
            ids = self.tokenizer(self.texts.pop(0) + self.end).input_ids
            extend_until_stop(self.tokenizer, rules, turn, ids, sampling.max_new_tokens)
            turn.text = response_text(self.tokenizer, rules, turn)
        return turns


@pytest.fixture
def play(tiny_spec):
    def play(*texts, settings=None, limit=200, samples=1, end="<|endoftext|>"):
        base = {"tools": "python", "prompt.stop": [], "max_new_tokens": limit, "stages": "none", "eval.shots": 0}
        play.task = task = prepare_task(tiny_spec(base | (settings or {})), None)
        play.generator = Scripted(task.tokenizer, texts, end)
        episodes = task.rollout(play.generator, [PROBLEM], samples, Sampling(limit, 1.0))
        assert not play.generator.texts
        play.seen = task.tokenizer.decode(episodes[0].turns[-1].prompt_ids)
        return episodes[0] if samples == 1 else episodes

    return play


def test_the_model_reads_the_real_output_and_only_its_own_tokens_are_learned(play, tmp_path):
    episode = play(f"{CALL}\n99\n```\nThe answer is 99.", "The answer is 42.")
    assert play.seen.endswith(f"{PROBLEM.question}\nAnswer:{CALL}\n42\n```\n")
    assert "```python\nprint(17 ** 5)\n```\n```output\n1419857\n```\nThe answer is 1419857." in play.seen
    assert episode.response == f"{CALL}\n42\n```\nThe answer is 42."
    assert (episode.verdict.correct, episode.formatted, episode.truncated) == (True, True, False)
    (row,) = sequences(episode)
    learned = [token for token in row["labels"] if token != IGNORE_INDEX]
    assert play.task.tokenizer.decode(learned) == f"{CALL}The answer is 42.<|endoftext|>"
    write_episodes(tmp_path / "episodes.jsonl", [episode])
    assert read_episodes(tmp_path / "episodes.jsonl") == [episode]


@pytest.mark.parametrize(
    ("texts", "outcome"),
    [
        ([CALL, ""], "no_answer"),
        (["\n```python\nprint('The answer is 42.')\n```\n```output", ""], "no_answer"),
        ([CALL, "The answer is 41."], "wrong"),
        ([f" The answer is 42. Let me check.{CALL}", "It is right."], "correct"),
        ([" The answer is 42."], "correct"),
    ],
)
def test_neither_code_nor_output_is_graded(play, texts, outcome):
    assert play(*texts).verdict.outcome == outcome


def test_a_call_that_cannot_be_made_is_an_error_that_the_model_reads(play):
    episode = play(" No code.\n```output", "```shell\nls\n```\n```output", "```py\n1 / 0\n```\n```output", "Hm.")
    assert [result.output for result in results(episode)] == [
        "Error: no call could be read.",
        "Error: there is no such tool. There is python.",
        "ZeroDivisionError: division by zero",
    ]
    assert usage([episode]) == {"tool_use": 1, "tool_calls": 3, "tool_errors": 1}


def test_a_call_too_many_ends_the_response(play):
    episode = play(CALL, CALL, CALL, settings={"tool.max_calls": 2})
    assert (len(results(episode)), episode.verdict.outcome) == (2, "no_answer")


def test_output_counts_towards_the_length_limit_of_each_response(play):
    padded, long = " x" * 10 + CALL, "\n```python\nprint('7' * 200)\n```\n```output"
    episodes = play(CALL, padded, long, "y" * 200, "y" * 200, samples=3, limit=80)
    opening = len(episodes[0].turns[0].prompt_ids)
    assert [len(e.turns[-1].prompt_ids + e.turns[-1].ids) - opening for e in episodes[:2]] == [80, 80]
    assert [(len(e.turns), e.truncated) for e in episodes] == [(2, True), (2, True), (1, True)]


def test_sampling_stays_within_the_models_context(play, tmp_path):
    settings = {"model": tiny.save_model(tmp_path, "llama", max_position_embeddings=150), "tool.describe": False}
    play(CALL, " x" * 30 + CALL, "y", "y", samples=2, limit=110, settings=settings | {"data.source": "arithmetic"})
    assert max(play.generator.lengths) == 150


@pytest.mark.parametrize("average", ["sequence", "token", "fixed"])
@pytest.mark.parametrize("mask", [False, True])
def test_a_response_weighs_the_same_however_many_calls_interrupt_it(average, mask):
    def turn(count, stop="end_token", called=False):
        return Turn([], [1] * count, "", stop, 0.0, tool_results=[ToolResult("python", "", False)] if called else None)

    spec = GrpoSpec(average=average, mask_truncated=mask)
    a, b, c = token_weights([turn(5), turn(9, "length"), turn(4)], spec, 10)
    split = [turn(2, called=True), turn(3), turn(4, called=True), turn(5, "length"), turn(4)]
    assert token_weights(split, spec, 10) == [a, a, b, b, c]


@pytest.mark.parametrize("template", [qwen2_5_chat_template, qwen3_chat_template], ids=["qwen2.5", "qwen3"])
def test_a_chat_model_calls_as_its_template_has_it(play, tmp_path, template):
    words = tiny.tokenizer()
    words.chat_template = template
    settings = {"model": tiny.save_model(tmp_path, "qwen2"), "prompt.style": "chat"}
    words.save_pretrained(tmp_path)
    codes = ["print(6 * 7)", "print('<|im_' + 'end|>')"]
    calls = "\n".join(f'<tool_call>\n{{"name": "python", "arguments": {{"code": "{c}"}}}}\n</tool_call>' for c in codes)
    episode = play(calls, r"\boxed{42}", settings=settings, limit=400, end="<|im_end|>")
    assert episode.verdict.correct

    made = [{"type": "function", "function": {"name": "python", "arguments": {"code": code}}} for code in codes]
    asked = re.search(r"(?s)user\n(.*?)<\|im_end", play.seen)[1]
    messages = [{"role": "user", "content": asked}, {"role": "assistant", "content": "", "tool_calls": made}]
    messages += [{"role": "tool", "content": content} for content in ("42", "<|im_end|>")]
    options = {"tools": play.task.format.schemas, "tokenize": False, "add_generation_prompt": True}
    assert play.seen == words.apply_chat_template(messages, **options)
    assert episode.turns[-1].prompt_ids.count(words.eos_token_id) == play.seen.count("<|im_end|>") - 1

    broken = play('<tool_call>\n{"name": \n</tool_call>', "Sorry.", settings=settings, limit=400, end="<|im_end|>")
    assert [result.failed for result in results(broken)] == [True]


def test_a_chat_model_whose_template_has_no_tools_writes_blocks(play):
    episode = play(CALL, r"\boxed{42}", settings={"prompt.style": "chat"}, end="<|im_end|>")
    assert episode.verdict.correct
    assert play.seen.endswith(f"<|im_start|>assistant\n{CALL}\n42\n```\n")
    with pytest.raises(ZerorlError, match="template has no tool calls"):
        play(settings={"prompt.style": "chat", "tool.format": "template"})


def convert(amount: float, unit: Literal["km", "mi"] = "km", rate: float = 1.5) -> dict[str, float]:
    """Converts a distance."""
    return {unit: amount * rate}


async def capital(country: str) -> str:
    """Names a capital."""
    return {"France": "Paris"}[country]


def test_typed_functions_are_tools(play):
    episode = play(
        "\n```capital\nFrance\n```\n```output",
        '```convert\n{"amount": 3, "unit": "mi"}\n```\n```output',
        "```capital\nMars\n```\n```output",
        "The answer is 42.",
        settings={"tools": [partial(convert, rate=2), capital]},
    )
    assert [result.output for result in results(episode)] == ["Paris", '{"mi": 6.0}', "KeyError: 'Mars'"]
    assert "capital: Names a capital. Its block holds the country." in play.seen
    assert '"enum": ["km", "mi"]' in play.seen
    assert '"rate"' not in play.seen


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"amount": "far"}, "amount: Input should be a valid number"),
        ({}, "amount: Missing"),
        ({"amount": 1, "rate": 9}, "rate: Unexpected"),
        ("[1]", "must be a JSON object"),
        ("{amount", "JSONDecodeError"),
    ],
)
def test_arguments_are_checked_against_their_types(tiny_spec, arguments, fault):
    with open_toolbox(load_tools(tiny_spec({"tools": partial(convert, rate=2)}).tools), ToolSpec()) as toolbox:
        result = toolbox.run(Call("convert", arguments))
    assert result.failed
    assert fault in result.output


def untyped(city):
    return city


def python(code: str):
    raise AssertionError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tools": "shell"}, "python, or your own function"),
        ({"tools": untyped}, "Give each parameter a name and a type"),
        ({"tools": lambda x: x}, "a function with a name"),
        ({"tools": python}, "that name is taken"),
        ({"tools": "python,python"}, "that name is taken"),
        ({"prompt.stop": "\n"}, "would cut every call"),
        ({"engine": "trl"}, "engine=trl cannot honour tools"),
        ({"agent.env": "household"}, "do not work with agent.env"),
        ({"search.strategies": "vote"}, "do not work with search"),
        ({"reflection.probes": True}, "do not work with reflection.probes"),
        ({"tool.format": "template"}, "needs prompt.style=chat"),
    ],
)
def test_what_cannot_work_is_refused_before_weights_load(tiny_spec, settings, message):
    with pytest.raises(ZerorlError, match=message):
        prepare_task(tiny_spec({"tools": "python", "prompt.stop": []} | settings), None)


def test_generated_sums_are_right_and_held_out():
    train, heldout = (generate("arithmetic", 400, heldout=part) for part in (False, True))
    for problem in train:
        a, operation, b, _, result = problem.solution.removesuffix(".").split()
        assert eval(f"{a} {operation} {b}") == int(result) == int(problem.answer) > 0
        assert sorted(re.findall(r"\d+", problem.question)) == sorted([a, b])
        assert len(b) == problem.level + 1
    assert not {problem.solution for problem in train} & {problem.solution for problem in heldout}


@pytest.fixture(scope="module")
def reckless(tmp_path_factory):
    """The settings of a model that tries each thing that a sandbox must stop, and the server that it tries."""
    folder = tmp_path_factory.mktemp("reckless")
    (folder / "gold.txt").write_text("1234567")
    with socket.create_server(("127.0.0.1", 0)) as server:
        programs = ["while True: pass", "x = 'a' * 10**10", "while True: print('x')", "print('<i>7</i>')"]
        programs += [
            f"open('{folder}/gold.txt').read()",
            f"import socket; socket.socket().connect({server.getsockname()})",
        ]
        settings = {"model": tiny.save_caller(folder / "model", programs), "tools": "python", "prompt.stop": []}
        settings |= {"tool": {"describe": False, "seconds": 1, "output_chars": 70, "max_calls": 1}}
        settings |= {"max_new_tokens": 160, "grpo": {"steps": 2, "prompts_per_step": 2, "temperature": 1}}
        yield settings | {"data.heldout": 4, "eval": {"shots": 0, "samples": 2}}, server


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_run_goes_on_through_every_kind_of_bad_code_and_repeats(tiny_spec, reckless, tmp_path, sandbox):
    settings, server = reckless
    spec = tiny_spec(settings | {"tool.sandbox": sandbox, "grpo.steps": 3})
    run = zerorl.run(spec, tmp_path / "run")
    said = "".join(run.episodes.response)
    for error in ("TimeoutError", "MemoryError", "output is over", "(Permission|FileNotFound)Error"):
        assert re.search(error, said)
    assert re.search("No module named 'socket'|ConnectionRefusedError", said)
    assert "1234567" not in said
    server.setblocking(False)
    with pytest.raises(BlockingIOError):
        server.accept()
    assert run.metrics["train/tool_use"].min() > 0.5
    assert 0 < run.metrics["train/tool_errors"].mean() < 1
    assert "train/strict_markers" in run.metrics
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "<h2>Tool use</h2>" in page
    assert "<i>7" not in page
    assert untimed(zerorl.run(spec, tmp_path / "again").path) == untimed(run.path)


@pytest.mark.slow
def test_tools_serve_pass_rates_sft_and_a_study(tiny_spec, tmp_path):
    settings = {"model": tiny.save_caller(tmp_path / "model", ["print(3)", "1 / 0"]), "prompt.stop": []}
    settings |= {"max_new_tokens": 60, "grpo.steps": 2, "data.heldout": 4, "eval": {"shots": 0, "samples": 0}}
    tools = {"tools": "python", "tool.describe": False}
    own = {"stages": "sft", "sft": {"traces": "self", "steps": 2}, "data.pass_rate": [0.1, 1], "eval.every": 2}
    run = zerorl.run(tiny_spec(settings | tools | own), tmp_path / "sft")
    assert any("```output\n3\n```" in response for response in run.episodes.query("mode == 'sft'").response)

    (tmp_path / "base.yaml").write_text(zerorl.spec.loading.dump_spec(tiny_spec(settings)))
    plan = {"base": str(tmp_path / "base.yaml"), "arms": {"bare": {}, "python": tools}, "seeds": [0]}
    zerorl.ablate(plan, out=tmp_path / "study")
    assert "python, trained" in (tmp_path / "study/tables/tool-use.csv").read_text()
    report = (tmp_path / "study/report.html").read_text(encoding="utf-8")
    assert "Responses with a call" in report
    assert "differs from the baseline in tool.describe, tools." in report
