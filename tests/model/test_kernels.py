"""Each kernel against its definition in PyTorch. Without a GPU, Triton's run in its interpreter, in float32."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest
import torch

from zerorl.model import kernels
from zerorl.model.attention import Tree
from zerorl.model.decoder import add_and_normalize, rotate, swiglu
from zerorl.model.packing import pack_turns
from zerorl.model.rounding import PERIOD, round_bits
from zerorl.model.shared_cache import attend_to_spans
from zerorl.model.vocabulary import draw_from_rows, draw_tokens, score_tokens, truncate
from zerorl.records import Turn

from support.gradients import assert_close, gradient
from support.harness import ROOT
from support.policies import PROMPT, draw, policy_of

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZE = 5000  # two blocks of logits and a part of a third
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")
DTYPES = [torch.float32, torch.bfloat16]


@pytest.fixture(
    params=[
        *(pytest.param(("numba", dtype), id=f"numba-{dtype}") for dtype in DTYPES),
        *(
            pytest.param(("triton", dtype), id=f"triton-{dtype}", marks=needs_triton)
            for dtype in DTYPES[: 2 if DEVICE == "cuda" else 1]
        ),
    ]
)
def dtype(request, monkeypatch):
    """This also chooses whose kernels run, and the device of new tensors."""
    library, dtype = request.param
    monkeypatch.setattr(kernels, "run_on", lambda device: library == "triton")
    torch.manual_seed(0)
    with torch.device(DEVICE if library == "triton" else "cpu"):
        yield dtype


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def assert_near(found, expected, dtype):
    assert found.shape == expected.shape
    assert (found.float() - expected).norm() <= (1e-5 if dtype == torch.float32 else 1e-2) * expected.norm()


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="this CPU has no bfloat16 instructions")
@pytest.mark.parametrize(("inputs", "outputs"), [(2, 1), (34, 100), (576, 192)])
@pytest.mark.parametrize("rows", [0, 1, 6, 23])
@pytest.mark.parametrize("has_bias", [False, True])
def test_packed_linear(inputs, outputs, rows, has_bias):
    from zerorl.model.kernels.cpu.matmul import PackedLinear

    torch.manual_seed(0)
    weight, bias = randn(outputs, inputs).bfloat16(), randn(outputs).bfloat16() * has_bias
    x, layer = randn(rows, 1, 2 * inputs).bfloat16()[..., ::2], PackedLinear(weight, bias if has_bias else None)
    assert_near(layer(x), torch.nn.functional.linear(x.float(), weight.float(), bias.float()), torch.bfloat16)
    assert torch.equal(layer(x)[-1:], layer(x[-1:]))  # A row's result does not depend on its batch.
    with pytest.raises(ValueError, match="reshape"):
        layer(randn(1, 2 * inputs))


@pytest.mark.parametrize("adds", [False, True])
def test_add_and_normalize(dtype, adds):
    stream, change, weight = randn(3, 2, 900), randn(3, 2, 900, dtype=dtype) if adds else None, randn(900)
    summed, expected = add_and_normalize.__wrapped__(stream.clone(), change, weight, 1e-2, torch.float32)
    found = add_and_normalize(stream, change, weight, 1e-2, dtype)
    assert_near(found[1], expected, dtype)
    assert torch.equal(found[0], summed)
    assert found[1].dtype == dtype


@pytest.mark.parametrize(("shape", "has_norms"), [((5, 1, 18, 64), False), ((1, 5, 7, 24), True)])
def test_rotate(dtype, shape, has_norms):
    qk, (cos, sin) = randn(*shape, dtype=dtype)[:, :, :-2], randn(2, *shape[:2], 1, shape[3], dtype=dtype)
    norms = randn(*qk.shape[2:]) if has_norms else None
    expected = rotate.__wrapped__(qk.float(), cos.float(), sin.float(), norms, 1e-2)
    assert_near(rotate(qk, cos, sin, norms, 1e-2), expected, dtype)


def test_swiglu(dtype):
    gate_up = randn(2, 3, 2 * 1100, dtype=dtype)
    assert_near(swiglu(gate_up), swiglu.__wrapped__(gate_up.float()), dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_swiglu_of_extreme_values(dtype):
    gate_up = (40 * randn(2, 3, 2 * 110) ** 3).to(dtype)
    assert_near(swiglu(gate_up), swiglu.__wrapped__(gate_up.float()), dtype)
    gate_up[0, 0, 0] = torch.nan
    assert swiglu(gate_up).isnan().sum() == 1


def test_round_bits(dtype):
    bits = randn(2 * PERIOD + 5).view(torch.int32)
    thresholds = torch.randint(2**16, (PERIOD,), dtype=torch.int32)
    assert torch.equal(round_bits(bits, thresholds), round_bits.__wrapped__(bits, thresholds))


@pytest.mark.parametrize(
    ("heads", "width", "window", "programs"), [(14, 64, None, 1), (12, 128, None, 20), (2, 24, 70, 9)]
)
def test_attend_to_spans(dtype, heads, width, window, programs, monkeypatch):
    if find_spec("triton"):
        monkeypatch.setattr("zerorl.model.kernels.cuda.attention.PROGRAMS", programs)
    spans = torch.tensor([[0, 0, 800, 0], [600, 100, 0, 190], [600, 100, 200, 28], [700, 3, 400, 0]])
    q, k, v = randn(4, heads + 4, width, dtype=dtype).split([heads, 2, 2], dim=1)
    cache = randn(2, 2, 900, width, dtype=dtype)
    for start, end in [(190, 200), (228, 600), (703, 900)]:  # An unwritten place may hold anything.
        cache[:, :, start:end] = torch.nan
    twin = cache.to(torch.float32, copy=True)
    expected = attend_to_spans.__wrapped__(q.float(), k.float(), v.float(), twin, spans, 0.2, window)
    assert_near(attend_to_spans(q, k, v, cache, spans, 0.2, window), expected, dtype)
    assert torch.equal(cache.float().nan_to_num(), twin.nan_to_num())


@pytest.mark.parametrize(("temperature", "top_k"), [(0.0, 0), (1.0, 0), (0.6, 2)])
def test_draw_tokens(dtype, temperature, top_k):
    logits = truncate((4 * randn(24, SIZE + 40, dtype=dtype))[:, :SIZE], temperature, top_k, 1.0)
    uniform = torch.rand(24)
    tokens, *scores = draw_tokens(logits, uniform, temperature)
    expected, *expected_scores = draw_tokens.__wrapped__(logits, uniform, temperature)
    assert torch.equal(tokens, expected)
    torch.testing.assert_close(scores, expected_scores, atol=1e-4, rtol=0)


def test_the_extreme_random_numbers_never_draw_an_impossible_token(dtype):
    logits = truncate(randn(8, SIZE, dtype=dtype), 1.0, 3, 1.0)
    tokens, logp, _ = draw_tokens(logits, torch.tensor([0, 1 - 2**-24] * 4), 1.0)
    assert logits[range(8), tokens].isfinite().all()
    assert (logp > -3).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_logits_that_are_not_finite_show_in_the_entropy_and_still_give_a_token(dtype, temperature):
    logits = randn(3, SIZE, dtype=dtype)
    logits[0], logits[1, -1], logits[2, 7] = torch.nan, torch.nan, torch.inf
    tokens, _, entropy = draw_tokens(logits, torch.rand(3), temperature)
    assert not entropy.isfinite().any()
    assert ((tokens >= 0) & (tokens < SIZE)).all()


@pytest.mark.parametrize("entropy", [False, True])
def test_score_tokens_and_its_gradient(dtype, entropy):
    logits = (3 * randn(5, SIZE + 40, dtype=dtype)).requires_grad_()
    sources, targets = torch.tensor([[0, 0, 1, 3, 4], [7, 9, SIZE - 1, 0, 2048]])
    weights, found = randn(1 + entropy, 5), []
    for score in (score_tokens, score_tokens.__wrapped__):
        scores = score(logits, torch.nn.Identity(), sources, targets, SIZE, 0.7, entropy)
        found.append((scores, *torch.autograd.grad(scores, logits, weights)))
    assert_near(found[0][0], found[1][0], torch.float32)
    assert_near(found[0][1], found[1][1].float(), dtype)
    assert not found[0][1][:, SIZE:].any()


@pytest.mark.parametrize("temperature", [0, 0.6])
def test_draw_from_rows_that_several_samples_share(temperature):
    torch.manual_seed(0)
    logits = 3 * torch.randn(4, 1000) - torch.tensor([[0], [50], [-50], [0]])
    inputs = logits, [0, 3, 1, 2] * 100, torch.rand(400), temperature
    torch.testing.assert_close(draw_from_rows(*inputs), draw_from_rows.__wrapped__(*inputs), atol=2e-5, rtol=0)


def assert_same_with_gradients(kernel, definition, inputs, dtype):
    """The definition computes in float32."""
    results = []
    for function, own in ((kernel, inputs), (definition, [x.float() for x in inputs])):
        own = [x.detach().requires_grad_() for x in own]
        out = function(*own).float()
        torch.manual_seed(0)
        results.append((out, *torch.autograd.grad(out, own, torch.randn(out.shape))))
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected, dtype)


def test_the_gradients_of_the_layers(dtype):
    qk, (cos, sin) = randn(2, 35, 9, 24, dtype=dtype), randn(2, 2, 35, 1, 24, dtype=dtype)

    def normalized(function, stream, change, weight):
        return torch.cat(function(stream, change, weight, 1e-2, change.dtype))

    def first_normalized(function, stream, weight):
        return function(stream, None, weight, 1e-2, dtype)[1]

    def rotated(function, qkv, norms=None):
        qk = qkv[:, :, :7]
        return function(qk, cos.to(qk.dtype), sin.to(qk.dtype), norms, 1e-2)

    for call, function, inputs in [
        (normalized, add_and_normalize, [randn(2, 35, 100), randn(2, 35, 100, dtype=dtype), randn(100)]),
        (first_normalized, add_and_normalize, [randn(2, 35, 100), randn(100)]),
        (rotated, rotate, [qk]),
        (rotated, rotate, [qk, randn(7, 24)]),
        (lambda function, x: function(x), swiglu, [3 * randn(2, 35, 2 * 110, dtype=dtype)]),
    ]:
        assert_same_with_gradients(partial(call, function), partial(call, function.__wrapped__), inputs, dtype)


def branching_tree():
    """Short branches that share blocks, a long one, and a second prompt."""
    responses = [[3] * n + [n + 4] * length for n, length in enumerate([1, 9, 30, 150, 7, 2])]
    turns = [Turn(prompt, ids, "", "length", 0.0) for prompt in ([1] * 41, [2]) for ids in responses]
    return Tree(pack_turns(turns, 4096)[0], torch.device("cpu"), 64)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("heads", "width", "window"), [(6, 64, None), (2, 24, 20), (14, 40, 1000)])
def test_attention_over_a_tree_and_its_gradient(dtype, heads, width, window):
    torch.manual_seed(0)
    tree, options = branching_tree(), {"scale": 0.2, "window": window}
    inputs = [randn(1, count, len(tree.pack.ids), width, dtype=dtype) for count in (heads, 2, 2)]
    assert tree.tables
    assert_same_with_gradients(partial(tree, None, **options), partial(tree.attend_by_block, **options), inputs, dtype)


@pytest.mark.slow
def test_kernels_from_numbas_cache_give_the_same_bits_as_those_just_compiled(random_model, tmp_path):
    code = f"""
import torch
from support.gradients import gradient
from support.policies import draw, policy_of
torch.set_num_threads(1)
policy = policy_of({str(random_model)!r})
turns = [turn for group in draw(policy, samples=3, temperature=1.0) for turn in group]
sum(scores.sum() for scores in policy.logprobs(policy.pack(turns)[0], entropy=True)).backward()
print(hash((*(turn.entropy for turn in turns), *gradient(policy.model).tolist())))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    compiled, cached = (subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(2))
    assert compiled == cached
    assert list(tmp_path.rglob("*.nbc"))


@needs_triton
def test_a_model_samples_and_trains_through_tritons_kernels_as_it_does_without(random_model, monkeypatch):
    monkeypatch.setattr("zerorl.model.kernels.cuda.attention.PROGRAMS", 8)
    monkeypatch.setattr("zerorl.model.hardware.Hardware.free_memory", lambda self: 2**30)  # which a CPU cannot say
    found = []
    for device, has_kernels in [(DEVICE, True), ("cpu", False)]:
        monkeypatch.setattr(kernels, "run_on", lambda device, answer=has_kernels: answer)
        policy = policy_of(random_model, device=device)
        turns = draw(policy, replace(PROMPT, before=""), ["Tom has"], samples=2, max_new_tokens=3, temperature=0.8)[0]
        assert bool(policy.graphs_agree) == has_kernels
        sum(scores.sum() for scores in policy.logprobs(policy.pack(turns)[0], 0.8, entropy=True)).backward()
        found.append(([turn.ids for turn in turns], turns[1].logprobs, gradient(policy.model).cpu()))
    assert found[0][:2] == (found[1][0], pytest.approx(found[1][1], abs=1e-4))
    assert_close(found[0][2], found[1][2], 1e-3)


@needs_triton
@pytest.mark.skipif(DEVICE == "cuda", reason="the tests above have compiled them")
@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles_for_an_a100_and_an_h100(capability, tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = [sys.executable, ROOT / "tests/support/compile_kernels.py", capability]
    compiled = subprocess.run(script, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    source = "".join(file.read_text() for file in (ROOT / "zerorl/model/kernels/cuda").glob("*.py"))
    assert set(compiled) == set(re.findall(r"^ +(_\w+)\[", source, re.MULTILINE))
