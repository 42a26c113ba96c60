"""Each Triton kernel against its definition in PyTorch: on a GPU, or else in Triton's interpreter, in float32."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from zerorl.model import kernels
from zerorl.model.decoder import add_and_normalize, rotate, swiglu
from zerorl.model.rounding import PERIOD, round_bits
from zerorl.model.shared_cache import attend_to_spans
from zerorl.model.vocabulary import draw_tokens, score_tokens, truncate

from support.gradients import assert_close, gradient
from support.harness import ROOT
from support.policies import PROMPT, draw, policy_of

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZE = 5000  # two blocks of logits and a part of a third


@pytest.fixture(autouse=True)
def with_kernels(monkeypatch):
    monkeypatch.setattr(kernels, "run_on", lambda device: True)
    torch.manual_seed(0)


@pytest.fixture(params=[torch.float32, torch.bfloat16] if DEVICE == "cuda" else [torch.float32], ids=str)
def dtype(request):
    return request.param


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def assert_near(found, expected, dtype):
    assert found.shape == expected.shape
    assert (found.float() - expected).norm() <= (1e-5 if dtype == torch.float32 else 1e-2) * expected.norm()


@pytest.mark.parametrize("adds", [False, True])
def test_add_and_normalize(dtype, adds):
    stream, change, weight = randn(3, 2, 896), randn(3, 2, 896, dtype=dtype) if adds else None, randn(896)
    twin = stream.clone()
    expected = add_and_normalize.__wrapped__(twin, change, weight, 1e-2, torch.float32)
    assert_near(add_and_normalize(stream, change, weight, 1e-2, dtype), expected, dtype)
    assert torch.equal(stream, twin)


@pytest.mark.parametrize(("shape", "has_norms"), [((5, 1, 18, 64), False), ((1, 5, 7, 24), True)])
def test_rotate(dtype, shape, has_norms):
    qk, (cos, sin) = randn(*shape, dtype=dtype)[:, :, :-2], randn(2, *shape[:2], 1, shape[3], dtype=dtype)
    norms = randn(*qk.shape[2:]) if has_norms else None
    expected = rotate.__wrapped__(qk.float(), cos.float(), sin.float(), norms, 1e-2)
    assert_near(rotate(qk, cos, sin, norms, 1e-2), expected, dtype)


def test_swiglu(dtype):
    gate_up = randn(2, 3, 2 * 1100, dtype=dtype)
    assert_near(swiglu(gate_up), swiglu.__wrapped__(gate_up.float()), dtype)


def test_round_bits():
    bits = randn(2 * PERIOD + 5).view(torch.int32)
    thresholds = torch.randint(2**16, (PERIOD,), dtype=torch.int32, device=DEVICE)
    assert torch.equal(round_bits(bits, thresholds), round_bits.__wrapped__(bits, thresholds))


@pytest.mark.parametrize(
    ("heads", "width", "window", "programs"), [(14, 64, None, 1), (12, 128, None, 20), (2, 24, 70, 9)]
)
def test_attend_to_spans(dtype, heads, width, window, programs, monkeypatch):
    monkeypatch.setattr("zerorl.model.kernels.attention.PROGRAMS", programs)
    spans = torch.tensor([[0, 0, 800, 0], [600, 100, 0, 190], [600, 100, 200, 28], [700, 3, 400, 0]], device=DEVICE)
    q, k, v = randn(4, heads + 4, width, dtype=dtype).split([heads, 2, 2], dim=1)
    cache = randn(2, 2, 900, width, dtype=dtype)
    for start, end in [
        (190, 200),
        (228, 600),
        (703, 900),
    ]:  # A place that nothing has been written to may hold anything.
        cache[:, :, start:end] = torch.nan
    twin = cache.to(torch.float32, copy=True)
    expected = attend_to_spans.__wrapped__(q.float(), k.float(), v.float(), twin, spans, 0.2, window)
    assert_near(attend_to_spans(q, k, v, cache, spans, 0.2, window), expected, dtype)
    assert torch.equal(cache.float().nan_to_num(), twin.nan_to_num())


@pytest.mark.parametrize(("temperature", "top_k"), [(0.0, 0), (1.0, 0), (0.6, 2)])
def test_draw_tokens(dtype, temperature, top_k):
    logits = truncate((4 * randn(24, SIZE + 40, dtype=dtype))[:, :SIZE], temperature, top_k, 1.0)
    uniform = torch.rand(24).to(DEVICE)
    tokens, *scores = draw_tokens(logits, uniform, temperature)
    expected, *expected_scores = draw_tokens.__wrapped__(logits, uniform, temperature)
    assert torch.equal(tokens, expected)
    torch.testing.assert_close(scores, expected_scores, atol=1e-4, rtol=0)


def test_the_extreme_random_numbers_never_draw_an_impossible_token(dtype):
    logits = truncate(randn(8, SIZE, dtype=dtype), 1.0, 3, 1.0)
    tokens, logp, _ = draw_tokens(logits, torch.tensor([0, 1 - 2**-24] * 4, device=DEVICE), 1.0)
    assert logits[range(8), tokens].isfinite().all()
    assert (logp > -3).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_logits_that_are_not_finite_show_in_the_entropy_and_still_give_a_token(dtype, temperature):
    logits = randn(3, SIZE, dtype=dtype)
    logits[0], logits[1, -1], logits[2, 7] = torch.nan, torch.nan, torch.inf
    tokens, _, entropy = draw_tokens(logits, torch.rand(3).to(DEVICE), temperature)
    assert not entropy.isfinite().any()
    assert ((tokens >= 0) & (tokens < SIZE)).all()


@pytest.mark.parametrize("entropy", [False, True])
def test_score_tokens_and_its_gradient(dtype, entropy):
    logits = (3 * randn(5, SIZE + 40, dtype=dtype)).requires_grad_()
    sources, targets = torch.tensor([[0, 0, 1, 3, 4], [7, 9, SIZE - 1, 0, 2048]], device=DEVICE)
    weights, found = randn(1 + entropy, 5), []
    for score in (score_tokens, score_tokens.__wrapped__):
        scores = score(logits, torch.nn.Identity(), sources, targets, SIZE, 0.7, entropy)
        found.append((scores, *torch.autograd.grad(scores, logits, weights)))
    assert_near(found[0][0], found[1][0], torch.float32)
    assert_near(found[0][1], found[1][1].float(), dtype)
    assert not found[0][1][:, SIZE:].any()


def test_a_model_samples_and_trains_through_the_kernels_as_it_does_without(random_model, monkeypatch):
    monkeypatch.setattr("zerorl.model.kernels.attention.PROGRAMS", 8)
    found = []
    for device, has_kernels in [(DEVICE, True), ("cpu", False)]:
        monkeypatch.setattr(kernels, "run_on", lambda device, answer=has_kernels: answer)
        policy = policy_of(random_model, device=device)
        turns = draw(policy, replace(PROMPT, before=""), ["Tom has"], samples=2, max_new_tokens=3, temperature=0.8)[0]
        assert bool(policy.continuous_agrees) == has_kernels
        sum(scores.sum() for scores in policy.logprobs(policy.pack(turns)[0], 0.8, entropy=True)).backward()
        found.append(([turn.ids for turn in turns], turns[1].logprobs, gradient(policy.model).cpu()))
    assert found[0][:2] == (found[1][0], pytest.approx(found[1][1], abs=1e-4))
    assert_close(found[0][2], found[1][2], 1e-3)


@pytest.mark.skipif(DEVICE == "cuda", reason="the tests above have compiled them")
@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles_for_an_a100_and_an_h100(capability, tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = [sys.executable, ROOT / "tests/support/compile_kernels.py", capability]
    compiled = subprocess.run(script, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    source = "".join(file.read_text() for file in (ROOT / "zerorl/model/kernels").glob("*.py"))
    assert set(compiled) == set(re.findall(r"^ +(_\w+)\[", source, re.MULTILINE))
