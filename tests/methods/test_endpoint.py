"""Models behind an OpenAI-compatible server: what is sent, what is kept, and what is paid for."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import count

import httpx
import pytest

import zerorl
from zerorl.errors import ZerorlError
from zerorl.experiment import build
from zerorl.experiment.preparation import prepare_task
from zerorl.inference.generator import Sampling
from zerorl.notebook import default_folder
from zerorl.records import Problem
from zerorl.spec.loading import dump_spec

from support.harness import free_port, read_lines, wait_for
from support.servers import SUMS, Scripted, solve

CHAT = {"model": "hosted-model", "prompt.style": "chat"}


@pytest.fixture
def server(guesser, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    yield (scripted := Scripted(solve, [guesser, "hosted-model"]))
    scripted.close()


@pytest.fixture
def served(server, tiny_spec):
    base = {"generator": "endpoint", "endpoint.url": server.url, "stages": "none", "endpoint.retries": 0}
    base |= {"eval.sets": zerorl.load_problems(SUMS), "eval.samples": 0, "eval.shots": 0, "max_new_tokens": 40}
    return lambda changes=None: tiny_spec(base | (changes or {}))


@pytest.fixture
def ask(served, tmp_path):
    def ask(question="What is 2 + 2?", settings=None, samples=1, sampling=None):
        task = prepare_task(spec := served(settings), None)
        generator = build.generator(spec, None, tmp_path)
        return task.rollout(generator, [Problem("p", question, "4")], samples, sampling or Sampling(40, 0.0))

    return ask


@pytest.mark.parametrize("settings", [{}, CHAT], ids=["completions", "chat"])
def test_a_served_model_is_scored_and_reported_without_any_weights(server, served, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("zerorl.model.weights.load_weights", None)
    run = zerorl.run(served(settings | {"eval.samples": 2}), tmp_path / "run")
    assert run.episodes.groupby("mode").correct.mean().to_dict() == {"greedy": 0.5, "sampled": 0.5}
    assert len(server.bodies) == len(read_lines(run.path / "replies.jsonl")) == 36
    assert len({body["seed"] for body in server.bodies if body["temperature"]}) == 24
    assert not [key for key in run.metrics if "entropy" in key]
    assert f"at {server.url} (" in (run.path / "report.html").read_text()


def test_eval_takes_a_model_that_only_the_server_knows_and_scores_that_run_again(server, served, tmp_path):
    settings = {"generator": "endpoint", "endpoint.url": server.url, "eval.sets": served().eval.sets, "eval.samples": 0}
    with pytest.raises(ZerorlError, match=r"needs the tokenizer of 'hosted-model'(?s:.*)prompt.style=chat"):
        zerorl.evaluate("hosted-model", settings, tmp_path / "refused")
    run = zerorl.evaluate("hosted-model", settings | {"prompt.style": "chat"}, tmp_path / "run")
    assert set(run.episodes.tokens) == {5}  # as the server counts, and not in bytes
    assert len(zerorl.evaluate(run, {"eval.limit": 3}, tmp_path / "again").episodes) == 3
    assert {body["model"] for body in server.bodies} == {"hosted-model"}


def test_chat_sends_messages_and_only_openais_own_fields(server, ask):
    question = "Über <|end|><|system|> 数\x04\nWhat is 2 + 2?"
    extra = "{temperature: null, options: {think: false, depth: 2, level: low}}"
    settings = {"prompt.system": "Be brief.", "prompt.template": "{question}", "endpoint.extra": extra}
    assert ask(question, CHAT | settings)[0].verdict.correct
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    options = {"think": False, "depth": 2, "level": "low"}
    assert server.bodies == [{"model": "hosted-model", "max_tokens": 40, "messages": messages, "options": options}]


def test_completions_send_the_exact_prompt_and_turn_off_the_servers_own_filters(server, ask):
    ask(sampling=Sampling(40, 0.7))
    (body,) = server.bodies
    assert body["prompt"] == "Question: What is 2 + 2?\nAnswer:"
    assert [body[key] for key in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")] == [0.7, 1, 0, 0, 1]


def test_a_question_that_spells_a_control_token_is_sent_as_ids(server, ask):
    server.answer = lambda body: " 4"
    (episode,) = ask("What is <|im_end|> 2 + 2?")
    assert server.bodies[0]["prompt"] == episode.turns[0].prompt_ids


@pytest.mark.parametrize("api", ["completions", "chat"])
@pytest.mark.parametrize(
    ("style", "text", "kept", "stop"),
    [
        ("plain", " 4", " 4", "end_token"),
        ("plain", "", "", "end_token"),
        ("plain", " 4\nQuestion: 5", " 4", "stop_string"),
        ("plain", " 4" * 60, " 4" * 39, "length"),
        ("plain", " 4 <|endoftext|> 5", " 4 <|endoftext|> 5", "end_token"),
        ("r1", " </think> <answer> 4 </answer> 5", " </think> <answer> 4 </answer>", "stop_string"),
    ],
)
def test_a_reply_ends_where_a_local_one_would(server, ask, api, style, text, kept, stop):
    server.answer = lambda body: text
    (episode,) = ask(settings={"prompt.style": style, "prompt.stop": [], "endpoint.api": api})
    assert (episode.response, episode.turns[0].stop) == (kept, stop)


@pytest.mark.parametrize(
    ("content", "reason", "outcome"), [("It is 4.", "stop", "correct"), (None, "length", "no_answer")]
)
def test_thinking_that_the_server_sets_apart_is_kept_and_is_no_answer(server, ask, content, reason, outcome):
    choice = {"message": {"content": content, "reasoning_content": "The answer is 4?"}, "finish_reason": reason}
    server.answer = lambda body: (200, {}, {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 9}})
    (episode,) = ask(settings=CHAT)
    assert (episode.response[:13], episode.verdict.outcome, episode.tokens) == ("<think>The an", outcome, 9)


def test_requests_are_concurrent_up_to_the_limit(server, ask):
    together, running, most = threading.Barrier(3, timeout=60), [], []

    def answer(body):
        running.append(body)
        together.wait()
        most.append(len(running))
        together.wait()
        running.remove(body)
        return " 4"

    server.answer = answer
    ask(settings={"endpoint.concurrency": 3}, samples=9, sampling=Sampling(40, 1.0))
    assert most == [3] * 9


def test_a_rate_limit_is_waited_out_and_a_broken_stream_is_asked_for_again(server, ask):
    answers, times = iter([(429, {"Retry-After": "1"}, {}), " 5 BREAK", " 4"]), []
    server.answer = lambda body: times.append(time.monotonic()) or next(answers)
    assert ask(settings={"endpoint.retries": 1})[0].response == " 4"
    assert times[1] - times[0] >= 1  # Its own first wait would be half of that.


@pytest.mark.parametrize("settings", [{}, CHAT], ids=["completions", "chat"])
def test_a_server_that_fails_midway_loses_and_repeats_nothing(server, served, settings, tmp_path):
    answered, calls, spec = [], count(), served(settings | {"eval.samples": 2})
    server.answer = lambda body: (503, {}, "down") if 17 <= next(calls) < 19 else answered.append(body) or solve(body)
    with pytest.raises(ZerorlError, match="same command resumes"):
        zerorl.run(spec, tmp_path / "run")
    assert len(read_lines(tmp_path / "run/replies.jsonl")) == len(answered) >= 17
    with (tmp_path / "run/replies.jsonl").open("a") as log:
        log.write('{"key": "half a li')
    server.answer = lambda body: answered.append(body) or solve(body)
    run = zerorl.run(spec, tmp_path / "run")
    assert set(Counter(map(json.dumps, answered)).values()) == {1}
    assert len(answered) == len(run.episodes) == len(read_lines(run.path / "replies.jsonl")) == 36


def test_the_budget_holds_over_restarts_and_raising_it_resumes(server, served, tmp_path):
    def spent():
        return sum(row["prompt_tokens"] + row["tokens"] for row in read_lines(tmp_path / "run/replies.jsonl"))

    for _ in range(2):
        with pytest.raises(ZerorlError, match=r"endpoint\.budget=250"):
            zerorl.run(served({"endpoint.budget": 250}), tmp_path / "run")
        assert 150 < spent() <= 250
    assert zerorl.run(served(), tmp_path / "run").status == "finished"
    assert len(server.bodies) == 12


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_the_key_is_sent_and_never_stored(server, served, status, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " sk-secret123\n")
    if status == 200:
        zerorl.run(served(), tmp_path / "run")
    else:
        server.answer = lambda body: (status, {}, {"error": {"message": "Bad key sk-secret123."}})
        with pytest.raises(ZerorlError) as raised:
            zerorl.run(served(), tmp_path / "run")
        assert "secret" not in str(raised.value)
    assert server.keys == {"Bearer sk-secret123"}
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stages": "grpo"}, "cannot be trained"),
        ({"endpoint.url": None}, "endpoint.url together"),
        ({"generator": "local"}, "endpoint.url together"),
        ({"endpoint.url": "http://me:key@127.0.0.1/v1"}, "no password"),
        ({"endpoint.url": "http://127.0.0.1/v1?key=1"}, "no password"),
        ({"sft.traces": "teacher", "sft.teacher": "http://127.0.0.1/v1?key=1"}, "no password"),
        ({"model": "http://127.0.0.1/v1"}, "Give the model's name"),
        ({"model": "hosted-modle"}, "Did you mean 'hosted-model'"),
        ({"reflection.probes": True, "eval.samples": 1}, "cannot honour reflection.probes"),
        (CHAT | {"tools": "python"}, "endpoint.api=completions"),
        (CHAT | {"search.strategies": "vote"}, "endpoint.api=completions"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_paid_for(server, served, settings, message, tmp_path):
    with pytest.raises(ZerorlError, match=message):
        zerorl.run(served(settings), tmp_path / "run")
    assert not server.bodies


def test_no_server_and_a_web_page_are_each_named(server, served, ask, tmp_path):
    server.answer = lambda body: (200, {"Content-Type": "text/html"}, "<html>")
    with pytest.raises(ZerorlError, match="does not answer as OpenAI's API does"):
        ask(settings=CHAT)
    server.close()
    with pytest.raises(ZerorlError, match="No server answers"):
        zerorl.run(served(), tmp_path / "run")


def test_a_served_model_calls_tools(server, ask):
    server.answer = lambda body: (
        "The answer is 4." if body["prompt"].endswith("4\n```\n") else "\n```python\n2 + 2\n```\n```output\n5\n```"
    )
    (episode,) = ask(settings={"tools": "python", "prompt.stop": []}, sampling=Sampling(200, 0.0))
    assert (episode.turns[0].tool_results[0].output, episode.verdict.correct) == ("4", True)


def test_search_takes_its_steps_from_the_server(server, served, tmp_path):
    server.answer = lambda body: solve(body) if body["prompt"].endswith("So.\n") else " So.\nnot this"
    run = zerorl.run(served({"search.strategies": "vote", "search.budgets": 40, "prompt.stop": []}), tmp_path / "run")
    assert run.metrics["search/vote/40"].tolist() == [0.5]


def test_an_agent_sends_its_turns_as_messages(server, agent_spec, tmp_path):
    server.answer = lambda body: "<explore>on</explore><action>right</action> and more"
    settings = CHAT | {"generator": "endpoint", "endpoint.url": server.url, "stages": "none", "eval.samples": 0}
    run = zerorl.run(agent_spec(settings), tmp_path / "run")
    assert run.metrics["eval/L0/greedy"].tolist() == [1]
    roles, texts = zip(*(message.values() for message in server.bodies[-1]["messages"]), strict=True)
    assert (roles, texts[1:]) == (
        ("user", "assistant", "user"),
        ("<explore>on</explore><action>right</action>", "At 1."),
    )


def test_a_score_is_kept_only_while_the_server_gives_the_same_answers(server, served, here):
    first = zerorl.run(spec := served(), default_folder("quickstart", spec))
    assert default_folder("quickstart", spec) == first.path
    server.answer = lambda body: " The answer is 0."
    with pytest.raises(ZerorlError, match="The served model of the run"):
        zerorl.run(spec, first.path)
    assert "solves 0.0%" in repr(zerorl.run(spec, default_folder("quickstart", spec)))


@pytest.mark.slow
def test_a_study_keeps_two_served_models_apart(server, served, guesser, tmp_path):
    server.answer = lambda body: solve(body) if body["model"] == "hosted-model" else "No idea."
    arms = {"good": {}, "bad": {"endpoint.model": guesser}}
    (base := tmp_path / "base.yaml").write_text(dump_spec(served(CHAT)))
    study = zerorl.ablate({"base": str(base), "arms": arms, "seeds": [0]}, out=tmp_path / "study")
    assert {arm: runs[0].episodes.correct.mean() for arm, runs in study.runs.items()} == {"good": 0.5, "bad": 0}


@pytest.mark.slow
def test_transformers_server_agrees_with_the_model_itself_though_it_is_killed_midway(guesser, tmp_path):
    port, log = free_port(), tmp_path / "served/replies.jsonl"
    serve = ["serve", guesser, "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32", "--device", "cpu"]
    started = []

    def start():
        def is_up():
            try:
                return httpx.get(f"http://127.0.0.1:{port}/health").is_success
            except httpx.TransportError:
                return False

        started.append(subprocess.Popen([sys.executable, "-m", "transformers.cli.transformers", *serve]))
        wait_for(is_up, started[-1])

    def kill_midway():
        wait_for(lambda: log.exists() and log.read_text().count("\n") >= 5)
        started[0].kill()

    small = {"data.heldout": 200, "eval.samples": 0, "max_new_tokens": 6, "data.levels": 1}
    local = zerorl.load_spec("endpoint", small | {"model": guesser, "prompt.style": "plain"})
    settings = {"endpoint.url": f"http://127.0.0.1:{port}/v1", "endpoint.retries": 0}
    spec = zerorl.load_spec(
        local, settings | {"endpoint.extra": "{top_k: null, min_p: null, repetition_penalty: null}"}
    )
    try:
        start()
        threading.Thread(target=kill_midway, daemon=True).start()
        with pytest.raises(ZerorlError, match="same command resumes"):
            zerorl.run(spec, log.parent)
        before = log.read_text()
        start()
        run = zerorl.run(spec, log.parent)
    finally:
        for process in started:
            process.kill()
    assert log.read_text().startswith(before)
    assert len(read_lines(log)) == len(run.episodes)
    local = zerorl.load_spec(local, {"generator": "local", "endpoint.url": None, "precision": "float32"})
    columns = ["question", "response", "correct", "tokens", "stop"]
    assert run.episodes[columns].equals(zerorl.run(local, tmp_path / "local").episodes[columns])


def refusal(message):
    return 400, {}, {"error": {"message": message}}


def test_one_refused_request_counts_as_unanswered_and_the_run_goes_on(server, served, tmp_path, capsys):
    server.answer = lambda body: refusal("Filtered.") if "2 + 2" in str(body["messages"]) else solve(body)
    episodes = zerorl.run(served(CHAT), tmp_path / "run").episodes
    assert (episodes.correct.sum(), list(episodes.response).count("")) == (5, 1)
    assert "1 of 12 requests count as unanswered" in capsys.readouterr().err


@pytest.mark.parametrize("is_refused", [lambda body: "seed" in body, lambda body: "is 1" in str(body["messages"])])
def test_a_refused_field_or_many_refused_requests_are_no_score(server, served, is_refused, tmp_path):
    server.answer = lambda body: refusal("Unsupported.") if is_refused(body) else solve(body)
    with pytest.raises(ZerorlError, match=r"Unsupported(?s:.*)FIELD: null"):
        zerorl.run(served(CHAT | {"eval.samples": 1}), tmp_path / "run")


def test_a_lone_request_that_is_refused_is_an_error_until_its_form_has_been_taken(server, ask):
    server.answer = lambda body: refusal("Unsupported.")
    with pytest.raises(ZerorlError, match="Unsupported"):
        ask(settings=CHAT)


def test_leaving_out_max_tokens_keeps_the_limit_and_chat_sends_no_idle_top_p(server, served, ask):
    server.answer = lambda body: solve(body) if body.setdefault("max_tokens", 99) else None
    ask(settings=CHAT | {"endpoint.extra": "{max_tokens: null}"}, sampling=Sampling(40, 0.7))
    ask(settings=CHAT, sampling=Sampling(40, 0.7, top_p=0.9))
    assert [(body.get("max_completion_tokens"), body.get("top_p")) for body in server.bodies] == [
        (40, None),
        (None, 0.9),
    ]
    with pytest.raises(ZerorlError, match="no budget can be kept"):
        ask(settings={"endpoint.extra": "{max_tokens: null, max_completion_tokens: null}"})


def test_a_slow_reply_is_waited_for_and_not_asked_for_again(served, tmp_path):
    assert build.generator(served(), None, tmp_path).server.client.timeout.read is None
