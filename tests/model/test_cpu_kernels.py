"""Each Numba kernel against its definition in PyTorch, and how a run shares a CPU."""

import subprocess
import sys
import time
from collections import namedtuple

import psutil
import pytest
import torch

from zerorl.model import cpu
from zerorl.model.decoder import add_and_normalize, rotate, swiglu
from zerorl.model.rounding import PERIOD, round_bits
from zerorl.model.shared_cache import attend_to_spans
from zerorl.model.vocabulary import draw_from_rows, score_tokens, truncate


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request):
    torch.manual_seed(0)
    return request.param


def assert_near(found, expected, dtype):
    assert (found.shape, found.dtype) == (expected.shape, dtype)
    assert (found.float() - expected).norm() <= (2e-6 if dtype == torch.float32 else 4e-3) * expected.norm()


@pytest.mark.parametrize("adds", [False, True])
def test_add_and_normalize(dtype, adds):
    stream, change, weight = (
        torch.randn(3, 2, 100),
        torch.randn(3, 2, 100).to(dtype) if adds else None,
        torch.randn(100),
    )
    expected = add_and_normalize.__wrapped__(twin := stream.clone(), change, weight, 1e-2, torch.float32)
    assert_near(add_and_normalize(stream, change, weight, 1e-2, dtype), expected, dtype)
    assert torch.equal(stream, twin)


@pytest.mark.parametrize(("shape", "has_norms"), [((5, 1, 18, 64), False), ((1, 5, 7, 24), True)])
def test_rotate(dtype, shape, has_norms):
    qk, (cos, sin) = torch.randn(shape).to(dtype)[:, :, :-2], torch.randn(2, *shape[:2], 1, shape[3]).to(dtype)
    norms = torch.randn(qk.shape[2:]) if has_norms else None
    expected = rotate.__wrapped__(qk.float(), cos.float(), sin.float(), norms, 1e-2)
    assert_near(rotate(qk, cos, sin, norms, 1e-2), expected, dtype)


def test_swiglu(dtype):
    gate_up = (40 * torch.randn(2, 3, 2 * 110) ** 3).to(dtype)
    assert_near(swiglu(gate_up), swiglu.__wrapped__(gate_up.float()), dtype)
    gate_up[0, 0, 0] = torch.nan
    assert swiglu(gate_up).isnan().sum() == 1


def test_round_bits():
    bits, thresholds = torch.randn(2 * PERIOD + 5).view(torch.int32), torch.randint(2**16, (PERIOD,), dtype=torch.int32)
    assert torch.equal(round_bits(bits, thresholds), round_bits.__wrapped__(bits, thresholds))


@pytest.mark.parametrize("window", [None, 3, 30])
def test_attend_to_spans(dtype, window):
    spans = torch.tensor([[100, 40, 0, 0], [100, 40, 30, 21], [140, 1, 60, 29], [0, 0, 90, 0]])
    q, k, v, cache = (torch.randn(shape).to(dtype) for shape in [(4, 4, 8), (4, 2, 8), (4, 2, 8), (2, 2, 141, 8)])
    expected = attend_to_spans.__wrapped__(
        q.float(), k.float(), v.float(), twin := cache.clone().float(), spans, 2, window
    )
    assert_near(attend_to_spans(q, k, v, cache, spans, 2, window), expected, dtype)
    assert torch.equal(cache.float(), twin)


@pytest.mark.parametrize(("temperature", "top_k"), [(0, 0), (1, 0), (0.6, 0), (1, 5)])
def test_draw_from_rows(temperature, top_k):
    torch.manual_seed(0)
    logits = truncate(3 * torch.randn(4, 1000) - torch.tensor([[0], [50], [-50], [0]]), temperature, top_k, 1.0)
    rows, uniform = [0, 3, 1, 2] * 100, torch.rand(400)
    found, expected = (
        draw(logits, rows, uniform, temperature) for draw in (draw_from_rows, draw_from_rows.__wrapped__)
    )
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
    assert draw_from_rows(logits, [0, 0], torch.tensor([0, 1 - 2**-24]), temperature)[1].isfinite().all()


@pytest.mark.parametrize("entropy", [False, True])
def test_score_tokens_and_its_gradient(dtype, entropy):
    logits, weights = (3 * torch.randn(5, 700)).to(dtype), torch.randn(1 + entropy, 6)
    sources, targets, results = torch.tensor([0, 1, 1, 1, 4, 0]), torch.tensor([3, 649, 649, 0, 9, 77]), []
    for score, own in ((score_tokens, logits.clone()), (score_tokens.__wrapped__, logits.clone().float())):
        scores = score(own.requires_grad_(), torch.nn.Identity(), sources, targets, 650, 0.7, entropy)
        results.append((scores, *torch.autograd.grad((scores * weights).sum(), own)))
    assert_near(results[0][0], results[1][0], torch.float32)
    assert_near(results[0][1], results[1][1], dtype)


@pytest.mark.parametrize("fault", [torch.nan, -torch.nan, torch.inf])
def test_logits_that_are_not_finite_show_in_the_entropy(fault):
    logits = torch.zeros(1, 300).index_fill(1, torch.tensor(7), fault)
    assert not draw_from_rows(logits, [0], torch.tensor([0.5]), 1.0)[2].isfinite().any()


def test_threads_follow_the_free_cores_up_to_the_users_number_and_are_put_back(monkeypatch):
    clock, chosen, times = {"now": 1e9, "others": 0.0}, [3], namedtuple("Times", "user system")
    cpu.release_cpu()
    monkeypatch.setattr(time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(time, "process_time", lambda: 0)
    monkeypatch.setattr(cpu, "_quota", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [times(clock["others"] / 4, 0)] * 4)
    monkeypatch.setattr(torch, "get_num_threads", lambda: chosen[-1])
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    for busy in (0, 0, 2, 4, 1, 2):
        clock |= {"now": clock["now"] + 1, "others": clock["others"] + busy}
        cpu.share_cores()
    cpu.release_cpu()
    assert chosen == [3, 2, 1, 3, 2, 3]


@pytest.mark.slow
def test_a_kernel_leaves_the_number_of_threads_alone():
    code = "import torch; from zerorl.model.decoder import swiglu; torch.set_num_threads(1); swiglu(torch.ones(1, 2));"
    subprocess.run([sys.executable, "-c", code + "assert torch.get_num_threads() == 1"], check=True)
