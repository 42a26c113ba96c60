import json
import math
import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import zerorl
from zerorl import ZerorlError, steps
from zerorl.experiment import build
from zerorl.inference.local import LocalGenerator
from zerorl.inference.readers import Row
from zerorl.methods.long_context.attention import (
    BLOCK,
    DualChunk,
    causal,
    softmax_attention,
    tiled_attention,
    vertical_slash,
)
from zerorl.model.hardware import cache_values, choose_hardware
from zerorl.problems.sources import read_source
from zerorl.records import Turn

from support import tiny
from support.notebooks import lacking, shown

TRAINED = 128  # A chunk is then 88 tokens, and the local window 8.


@pytest.fixture(scope="module", params=["llama", "qwen3"])
def short(request, tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("short"), request.param, max_position_embeddings=TRAINED)


def policy_of(model, **context):
    settings = {"model": model, "stages": "none", "device": "cpu", "context": context}
    return steps.load_policy(zerorl.load_spec("quickstart", settings))


@torch.inference_mode()
def logits(policy, length, decoded=0):
    """After `length` tokens, of which the last `decoded` are read one at a time."""
    ids = torch.randint(3, 400, [length], generator=torch.Generator().manual_seed(0))
    with policy.decoding() as decoder:
        prompt = Turn(ids[: length - decoded].tolist(), [], "", "length", 0.0)
        reader = LocalGenerator(policy)._reader(decoder, [prompt], 1, decoded + 1, uses_kernel=True)
        reader.follow([], [Row([0], 0)])
        for drawn, token in enumerate(ids[length - decoded - 1 :]):
            last = reader.logits(torch.tensor([reader.spans(Row([0], 0, drawn))]), token.view(1, 1))
    return last[:, : policy.vocab_size].float()


def random_heads(tokens, width=16):
    return torch.randn(3, 2, 3, tokens, width, generator=torch.Generator().manual_seed(0))


def masked(scores, v):
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def test_chunked_prefill_changes_nothing_and_never_reads_more_than_a_chunk(short):
    policy, read = policy_of(short, prefill_chunk=16), []
    policy.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape[1]))
    torch.testing.assert_close(logits(policy, 100), logits(policy_of(short), 100), atol=1e-4, rtol=0)
    assert read == [16] * 6 + [4]


def test_dual_chunk_attention_is_plain_attention_within_a_chunk_and_its_window(short):
    dual, plain = policy_of(short, factor=4, method="dual-chunk"), policy_of(short, factor=4)
    for length in (1, 40, 88, 97):
        torch.testing.assert_close(logits(dual, length), logits(plain, length), atol=1e-4, rtol=0)
    assert (logits(dual, 120) - logits(plain, 120)).abs().max() > 0.01


def test_dual_chunk_attention_does_not_depend_on_how_the_text_is_read(short):
    whole, pieces = (policy_of(short, factor=4, method="dual-chunk", prefill_chunk=size) for size in (512, 37))
    torch.testing.assert_close(logits(pieces, 360, decoded=12), logits(whole, 360), atol=1e-4, rtol=0)


def test_dual_chunk_attention_has_the_papers_distances():
    (q, k, v), frequencies = random_heads(300), 100 ** -(torch.arange(8) / 8)

    def complex_(x):
        return torch.complex(*x.chunk(2, -1))

    def distance(i, j):
        return {0: i % 88, 1: min(i % 88 + 88, 96)}.get(i // 88 - j // 88, 96) - j % 88

    distances = torch.tensor([[distance(i, j) for j in range(300)] for i in range(300)])
    assert distances.tril().min() == 0
    assert distances.max() < TRAINED
    turns = torch.exp(1j * distances[..., None] * frequencies)
    scores = torch.einsum("bhid,bhjd,ijd->bhij", complex_(q), complex_(k).conj(), turns).real
    scores *= torch.tensor([1 + 0.1 * math.log(max(1, (i + 1) / TRAINED)) for i in range(300)])[:, None]
    rotated = (complex_(x) * torch.exp(1j * (torch.arange(300) % 88)[:, None] * frequencies) for x in (q, k))
    q, k = (torch.cat([x.real, x.imag], -1) for x in rotated)
    torch.testing.assert_close(DualChunk(TRAINED, frequencies)(q, k, v, 0).output, masked(scores, v), atol=1e-4, rtol=0)


def test_the_attention_for_other_devices_is_that_of_the_cpu():
    q, k, v = random_heads(300)
    for bias in (None, torch.full((300, 300), -torch.inf).triu(1)):
        for ours, fused in zip(tiled_attention(q, k, v, bias), softmax_attention(q, k, v, bias), strict=True):
            torch.testing.assert_close(ours, fused, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("start", "keys"), [(0, 1000), (700, 1000), (837, 1000), (800, 800)])
def test_sparse_attention_finds_a_far_column_and_a_far_diagonal(start, keys):
    _, k, v = random_heads(1000, 64)
    q = 0.8 * k.roll(450, 2)  # Each query looks for the key 450 before it, and the first ones for their own.
    q[:, :, :450] = 0.8 * k[:, :, :450]
    q[:, 0, 200:] = 0.8 * k[:, 0, 123:124]
    q, k, v = q[:, :, start:], k[:, :, :keys], v[:, :, :keys]
    rows = slice(None, None if keys == 1000 else 150)
    sparse = vertical_slash(q, k, v, start, verticals=8, slashes=5).output
    torch.testing.assert_close(sparse[:, :, rows], causal(q, k, v, start).output[:, :, rows], atol=0.01, rtol=0)


def test_sparse_attention_keeps_to_its_budget_counts_no_key_twice_and_sees_no_future():
    q, k, _ = random_heads(512, 512) * 1e-3
    weights = vertical_slash(q, k, torch.eye(512).expand_as(k), 0, verticals=40, slashes=3).output
    assert not weights.triu(1).any()
    kept = (weights > 0).sum(-1)
    assert kept.max() in range(3 * BLOCK, 40 + 3 * BLOCK + 1)
    torch.testing.assert_close(weights.amax(-1), 1 / kept, rtol=0.01, atol=0)
    assert (weights.diagonal(0, 2, 3) > 0).all()


def test_sparse_and_dual_chunk_attention_go_together(tmp_path):
    model = tiny.save_model(tmp_path / "model", "qwen2", max_position_embeddings=512)
    dense = logits(policy_of(model, factor=4, method="dual-chunk"), 1500)
    ample, scant = (
        logits(policy_of(model, factor=4, method="dual-chunk", sparse=True, slashes=2, verticals=count), 1500)
        for count in (1500, 4)
    )
    torch.testing.assert_close(ample, dense)
    assert 0.01 < (scant - dense).abs().max() < math.inf


def test_yarn_is_transformers_own_and_a_trained_model_is_not_extended_twice(short, tiny_spec, tmp_path):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": TRAINED, "rope_theta": 10000.0}
    theirs = AutoModelForCausalLM.from_pretrained(short, rope_parameters=rope, max_position_embeddings=4 * TRAINED)
    ours = policy_of(short, factor=4, method="yarn")
    expected = theirs(torch.randint(3, 400, [1, 300], generator=torch.Generator().manual_seed(0))).logits
    torch.testing.assert_close(logits(ours, 300), expected[:, -1, : ours.vocab_size], atol=1e-4, rtol=0)
    spec = tiny_spec({"model": short, "context": {"factor": 4, "method": "yarn"}, "grpo.steps": 1})
    run = zerorl.run(spec, tmp_path / "run")
    for folder in (run.path / "model", build.pretrained(zerorl.load_spec(spec, {"model": run.path})).folder()):
        config = json.loads(Path(folder, "config.json").read_text())
        assert (config["max_position_embeddings"], config["rope_parameters"]) == (4 * TRAINED, rope)


def test_the_length_limit_grows_over_training(short, tiny_spec, tmp_path):
    settings = {"model": short, "context": {"factor": 4, "length_limits": "{1: 2, 3: 5}"}, "max_new_tokens": 7}
    run = zerorl.run(tiny_spec(settings | {"grpo.steps": 4}), tmp_path / "run")
    assert run.episodes.query("mode == 'training'").groupby("step").tokens.max().tolist() == [2, 2, 5, 5]
    assert run.episodes.query("mode == 'greedy'").tokens.max() == 7


def test_a_batch_of_long_responses_has_a_bounded_cache():
    config, hardware = LlamaConfig(), choose_hardware("cpu", "float32")
    assert cache_values(config) > 100_000
    assert [hardware.sampling_rows(config, length) for length in (8000, 16_000, 32_000, 100_000)] == [8, 4, 2, 1]


@pytest.mark.parametrize(("source", "count"), [("passkey", 1), ("needles", 4)])
def test_a_needle_lies_at_its_depth_and_answers_the_question(source, count):
    problems = zerorl.load_spec("passkey", {"data.heldout": 10}).data
    tested, trained = (read_source(f"{source}:400+2000", problems, split) for split in ("test", "train"))
    assert not {p.answer for p in tested} & {p.answer for p in trained}
    assert len({(p.extra["length"], p.extra["depth"]) for p in tested}) == 10
    for problem in tested:
        keys = dict(re.findall(r"key of (\w+) is the number (\d+)", text := problem.question))
        assert len(keys) == count
        assert keys[re.search(r"of (\w+)\?$", text)[1]] == problem.answer
        assert text.index(problem.answer) / len(text) == pytest.approx(problem.extra["depth"], abs=0.1)
        assert len(re.findall(r"[A-Za-z]+|\S", text)) == pytest.approx(problem.extra["length"], abs=25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context.method": "yarn", "context.factor": 1}, "Set that, such as to 4"),
        ({"stages": "grpo"}, "only sample"),
        ({"context.slashes": 4}, "without context.sparse"),
        ({"context.length_limits": "{1: 9}"}, "over max_new_tokens"),
        ({"eval.sets": "passkey:4k"}, "Write passkey:2000"),
        ({"eval.sets": "needles:1000000", "data.heldout": 99}, "Lower data.size or data.heldout"),
        ({"context.factor": 1, "data.source": "passkey:200"}, "prompt length"),
    ],
)
def test_mistakes_are_named(short, settings, message):
    with pytest.raises(ZerorlError, match=message):
        steps.prepare_task(zerorl.load_spec("passkey", {"model": short} | settings), None)


def test_a_model_without_rotations_is_refused(tmp_path):
    with pytest.raises(ZerorlError, match="need a Llama, Mistral or Qwen"):
        policy_of(tiny.save_model(tmp_path / "model", "gpt2"), factor=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["long-context", "sparse-prefill"])
def test_the_studies_draw_a_heat_map_for_each_arm(name, guesser, tmp_path):
    small = {"model": guesser, "data.source": "passkey:200", "eval.sets": "needles:200+400", "data.heldout": 10}
    study = zerorl.ablate(name, tmp_path / "study", small)
    assert study.table("needles").groupby("Model").Length.agg(list).tolist() == [[200, 400]] * len(study.runs)
    assert all((study.path / f"figures/{arm}-needles-200-400.svg").exists() for arm in study.runs)
    assert len(list(study.path.glob("shared/eval-*.jsonl"))) == len(study.runs)  # No arm takes another's answers.
    report = (study.path / "report.html").read_text()
    assert "Not like for like" not in report
    assert "no verdict" not in report
    assert ("Minutes for the first evaluation" in report) == (name == "sparse-prefill")


@pytest.mark.slow
def test_the_notebook(guesser, tmp_path):
    small = {"model": guesser, "data.source": "passkey:200"}
    text = shown("18_long_context.ipynb", tmp_path, source="needles:200", overrides=small)
    assert not lacking(text, "Remember it.", "dual-chunk", "Prompt tokens")
