"""generator=vllm, against a stand-in for the server or against the CPU build of vLLM that ZERORL_TEST_VLLM names."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch

import zerorl
from zerorl import ZerorlError
from zerorl.inference.generator import Sampling, stop_reason
from zerorl.methods.vllm import server as vllm_server
from zerorl.methods.vllm.generator import VllmGenerator
from zerorl.spec.loading import dump_spec
from zerorl.steps import load_policy

from support import tiny
from support.harness import ROOT, needs_methods, wait_for
from support.policies import PROMPT, QUESTIONS, WIDE, disturb
from support.runs import posix

pytestmark = [posix, pytest.mark.slow]
PROCESSED = ("--logprobs-mode", "processed_logprobs")


def open_vllm(policy, spec):
    return VllmGenerator.from_spec(spec, policy)


@pytest.fixture(scope="module", autouse=True)
def command(tmp_path_factory):
    fake = tmp_path_factory.mktemp("bin") / "vllm"
    fake.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT / "tests/support/fake_vllm.py"}" "$@"\n')
    fake.chmod(0o755)
    chosen = Path(os.environ.get("ZERORL_TEST_VLLM", fake))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{chosen.parent}{os.pathsep}{os.environ['PATH']}")
        yield chosen


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """vLLM has no kernels for the narrow heads of the other tests' models."""
    return tiny.save_model(tmp_path_factory.mktemp("model"), "qwen2", **WIDE, max_position_embeddings=512)


@contextmanager
def server(command, model, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    options += ("--dtype", "float32", "--enforce-eager", "--kv-cache-memory-bytes", str(2**28))
    arguments = [command, "serve", model, "--host", "127.0.0.1", "--port", port, *options]
    with subprocess.Popen(arguments, env=os.environ | vllm_server.ENVIRONMENT, start_new_session=True) as process:
        try:
            wait_for(lambda: vllm_server._answers(f"http://127.0.0.1:{port}"), process, 400)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def url(command, model):
    with server(command, model, *PROCESSED) as address:
        yield address


@pytest.fixture
def spec(tiny_spec, model):
    def by_length(response, problem):
        return len(response) / 10

    settings = {"model": model, "generator": "vllm", "precision": "float32", "freeze_embeddings": False}
    settings |= {"reward.custom": by_length, "reward.check": False, "grpo.steps": 3, "eval.shots": 0}
    return lambda changes=None: tiny_spec(settings | (changes or {}))


def servers():
    return [child for child in psutil.Process().children(recursive=True) if "--uds" in child.cmdline()]


def sample(generator, rules=PROMPT):
    prompts = [ids for ids in rules.encode(generator.tokenizer, QUESTIONS[:2]) for _ in range(4)]
    turns = generator.generate(prompts, Sampling(12, 0.8, 1), rules)
    assert [turn.prompt_ids for turn in turns] == prompts
    return turns


def largest_gap(generator):
    turns = sample(generator)
    ours = torch.cat(generator.policy.turn_logprobs(turns, 0.8))
    return (ours - torch.tensor([logp for turn in turns for logp in turn.logprobs])).abs().max()


@pytest.mark.parametrize("rank", [0, 2])
def test_it_samples_from_the_policy_once_it_has_been_given_the_new_weights(spec, url, rank):
    settings = spec({"vllm.url": url, "lora.rank": rank})
    with open_vllm(policy := load_policy(settings), settings) as generator:
        assert largest_gap(generator) < 2e-3
        disturb(policy)
        assert largest_gap(generator) > 0.1
        generator.sync(policy)
        assert largest_gap(generator) < 2e-3


def test_responses_differ_end_by_our_rules_and_never_use_spare_ids(spec, url):
    settings, rules = spec({"vllm.url": url}), replace(PROMPT, stop=("s",), end_ids=tuple(range(0, 400, 6)))
    with open_vllm(policy := load_policy(settings), settings) as generator:
        turns = sample(generator, rules) + sample(generator, replace(rules, before="Q: ")) + sample(generator)
        assert [turn.ids for turn in sample(generator, rules)] == [turn.ids for turn in turns[:8]]
    assert {turn.stop for turn in turns} == {"end_token", "stop_string", "length"}
    assert len({tuple(turn.ids) for turn in turns[16:]}) == 8
    assert max(token for turn in turns for token in turn.ids) < policy.vocab_size
    for turn in turns[:16]:
        stops = [stop_reason(policy.tokenizer, rules, turn.ids[: n + 1], 12) for n in range(len(turn.ids))]
        assert stops == [None] * (len(turn.logprobs) - 1) + [turn.stop]


def test_a_server_that_sleeps_through_an_update_gets_its_weights_back(spec):
    with open_vllm(load_policy(spec()), spec()) as generator:
        generator.sleeps = True  # On a CPU it has no need to.
        for _ in range(2):
            generator.release()
            assert generator.is_asleep
            assert largest_gap(generator) < 2e-3
    wait_for(lambda: not servers())


def test_a_server_that_dies_is_reported_with_its_log(spec):
    with (
        pytest.raises(ZerorlError, match=r"(?s)vLLM does not answer.*Its log says"),
        open_vllm(load_policy(spec()), spec()) as generator,
    ):
        os.killpg(os.getpgid(servers()[0].pid), signal.SIGKILL)
        sample(generator)


def test_a_run_with_a_plug_in_stays_on_policy_and_an_overlapped_one_is_a_step_behind(spec, url, tmp_path):
    gaps = {}
    for overlap in (False, True):
        run = zerorl.run(spec({"vllm.url": url, "vllm.overlap": overlap}), tmp_path / str(overlap))
        gaps[overlap] = (run.metrics["train/sampler_mismatch"][1:] > 2e-3).tolist()
        assert (run.metrics["train/grad_norm"][1:] > 0).all()
    assert gaps == {False: [False] * 3, True: [False, True, True]}


@needs_methods
def test_an_agent_samples_its_turns_there(agent_spec, model, url, tmp_path):
    settings = {"model": model, "precision": "float32", "generator": "vllm", "vllm.url": url, "grpo.entropy": 0.1}
    run = zerorl.run(agent_spec(settings | {"grpo.steps": 2}), tmp_path)
    assert run.metrics["train/sampler_mismatch"][1:].between(0, 2e-3).all()


def test_a_killed_run_takes_its_server_with_it(spec, tmp_path):
    (tmp_path / "spec.yaml").write_text(dump_spec(spec({"reward.custom": [], "grpo.steps": 1000})))
    code = "import sys, zerorl; zerorl.run(sys.argv[1], sys.argv[2])"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "spec.yaml", tmp_path / "run"]) as process:
        wait_for((tmp_path / "run/checkpoint.pt").exists, process, 400)
        started = [each for top in servers() for each in (top, *top.children(recursive=True))]
        addresses = {link.laddr.ip for each in started for link in each.net_connections()}
        process.kill()
    assert started
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    wait_for(lambda: all(not each.is_running() or each.status() == "zombie" for each in started), seconds=20)


def test_a_server_that_reports_other_probabilities_than_it_draws_with_is_refused(command, model, spec, tmp_path):
    with server(command, model) as raw, pytest.raises(ZerorlError, match="with --logprobs-mode processed_logprobs"):
        zerorl.run(spec({"vllm.url": raw}), tmp_path / "run")
    with pytest.raises(ZerorlError, match=f"No vLLM server answers at {raw}"):
        zerorl.run(spec({"vllm.url": raw}), tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_tied_head_that_the_server_does_not_reload_is_refused_unless_it_is_frozen(command, spec, tmp_path):
    tied = tiny.save_model(tmp_path, "qwen2", **WIDE, max_position_embeddings=512, tie_word_embeddings=True)
    with server(command, tied, *PROCESSED) as url:
        settings = spec({"model": tied, "vllm.url": url})
        with pytest.raises(ZerorlError, match="set freeze_embeddings=true"), open_vllm(load_policy(settings), settings):
            pass
        settings = zerorl.load_spec(settings, {"freeze_embeddings": True})
        with open_vllm(policy := load_policy(settings), settings) as generator:
            disturb(policy)
            assert largest_gap(generator) < 2e-3


def test_mistakes_are_named(spec, tmp_path, monkeypatch):
    for changes, message in [
        ({"vllm.overlap": True}, "needs a server on another device"),
        ({"vllm.url": "localhost:8000"}, "an address such as"),
        ({"vllm.url": "http://127.0.0.1:8000", "generator": "local"}, "does nothing without generator=vllm"),
        ({"vllm.weights_folder": tmp_path / "none"}, "there is no such folder"),
        ({"engine": "trl"}, "cannot honour generator=vllm"),
    ]:
        with pytest.raises(ZerorlError, match=message):
            zerorl.run(spec(changes), tmp_path / "run")
    (tmp_path / "vllm").write_text(
        "#!/bin/sh\necho 'WARNING OSError: maybe'; echo 'ValueError: no room'; echo 'Traceback ends'; exit 1\n"
    )
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setattr(vllm_server, "find_vllm", lambda: str(tmp_path / "vllm"))
    with pytest.raises(ZerorlError, match="vLLM did not start: ValueError: no room"):
        zerorl.run(spec(), tmp_path / "run")
