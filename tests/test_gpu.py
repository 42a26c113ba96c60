"""Run with `make gpu`. Elsewhere the tests see no GPU, and these are skipped."""

import math
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

import zerorl
from zerorl.inference import scheduler
from zerorl.model import attention, kernels
from zerorl.model.hardware import Hardware
from zerorl.model.packing import Pack
from zerorl.model.prompt import Prompt
from zerorl.records import Turn
from zerorl.spec.loading import dump_spec
from zerorl.spec.run import RunSpec
from zerorl.steps import Grpo, load_policy
from zerorl.train.grpo import Term

from support import tiny
from support.gradients import assert_close, gradient, made_episodes, spec_of
from support.harness import needs_methods, wait_for
from support.policies import WIDE, draw, largest_gap, policy_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
needs_bitsandbytes = pytest.mark.skipif(not find_spec("bitsandbytes"), reason="it is too large for `make wheels`")
needs_kernels = pytest.mark.skipif(
    not (torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 8), reason="the GPU is too old"
)


def on_gpu(spec, **changes):
    spec = zerorl.load_spec(spec, {"device": "cuda", **changes})
    return Grpo(load_policy(spec), spec)


@needs_kernels
def test_the_kernels_run_here():
    assert kernels.run_on(torch.device("cuda"))


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.05), ("float16", 0.02)])
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(("kind", "extra"), [("qwen2", {}), ("qwen3", {}), ("mistral", {"sliding_window": 5})])
def test_the_loss_and_the_gradient_are_the_cpus(tmp_path, kind, extra, rank, precision, tolerance):
    folder = tiny.save_model(tmp_path, kind, **WIDE | extra)
    spec = spec_of(folder, {"kl": 0.1, "entropy": 0.1}, lora={"rank": rank}, precision="float32")
    spec = zerorl.load_spec(spec, {"batch_tokens": 60})
    trainers = Grpo(load_policy(spec), spec), on_gpu(spec, precision=precision)
    cpu, gpu = (trainer.backward(trainer.terms(made_episodes(spec)))["loss"] for trainer in trainers)
    assert trainers[1].policy.can_pack
    assert gpu == pytest.approx(cpu, rel=tolerance)
    assert_close(gradient(trainers[1].policy.model).cpu(), gradient(trainers[0].policy.model), tolerance)


@needs_kernels
@pytest.mark.parametrize("window", [None, 40])
def test_flash_attention_over_branches_equals_masked_attention(tmp_path, monkeypatch, window):
    trainer = on_gpu(RunSpec(model=tiny.save_model(tmp_path, "mistral", **WIDE, sliding_window=window)))
    turns = [Turn([5 + i % 2, *range(150)], [*range(i, i + 1 + 50 * i)], "", "length", 0.0, i - 3.0) for i in range(8)]
    assert trainer.policy.tree(trainer.policy.pack(turns)[0]).branches
    found = []
    for copies in (8, -1):
        monkeypatch.setattr(attention, "MOST_KEY_COPIES", copies)
        trainer.backward([Term(turn, 1e-3) for turn in turns])
        found.append(gradient(trainer.policy.model))
    assert_close(*found, 0.03)


def test_an_update_of_a_millionth_is_not_rounded_away(random_model):
    trainer = on_gpu(spec_of(random_model, {"learning_rate": 1e-6}))
    weight = trainer.policy.model.model.norm.weight  # near 1, where bfloat16's spacing is 0.008
    before = weight.detach().clone()
    trainer.update(made_episodes(trainer.settings))
    assert (weight != before).float().mean() > 0.9


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "gemma3_text", "gpt2", "bloom"])
def test_in_16_bits_samples_come_from_the_float32_models_distribution(tmp_path, kind, precision):
    folder = tiny.save_model(tmp_path, kind, **WIDE if kind not in ("gpt2", "bloom") else {"initializer_range": 0.05})
    policy = policy_of(folder, device="cuda", precision=precision)
    assert largest_gap(policy, policy_of(folder)) < 0.05
    assert bool(policy.graphs_agree) == (kind.startswith(("llama", "qwen")) and policy.hardware.captures_graphs)


@needs_kernels
def test_after_its_graph_is_captured_a_stride_never_waits_for_the_gpu(random_model, monkeypatch):
    policy, start, watched_strides = on_gpu(RunSpec(model=random_model)).policy, scheduler._Batch.start_stride, []
    draw(policy)

    def watched(batch, rows, step):
        if rows[0].drawn:
            watched_strides.append(rows[0].drawn)
            torch.cuda.set_sync_debug_mode("error")
        try:
            return start(batch, rows, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(scheduler._Batch, "start_stride", watched)
    draw(policy, Prompt("plain", "", "", (), ()), max_new_tokens=64, temperature=1.0)
    assert watched_strides == [16, 32, 48]


@needs_kernels
def test_a_training_pass_never_waits_for_the_gpu(tmp_path, monkeypatch):
    trainer = on_gpu(spec_of(tiny.save_model(tmp_path, "qwen2", **WIDE), {"kl": 0.1, "entropy": 0.1}))
    terms, loss, passes = trainer.terms(made_episodes(trainer.settings)), trainer._loss, []
    trainer.backward(terms)

    def watched(pack, terms):
        passes.append(pack)
        torch.cuda.set_sync_debug_mode("error")
        try:
            return loss(pack, terms)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(trainer, "_loss", watched)
    trainer.backward(trainer.terms(made_episodes(trainer.settings)))
    assert len(passes) > 1


@needs_kernels
def test_more_logits_than_32_bits_can_index_give_the_gradient_of_smaller_chunks(tmp_path, monkeypatch):
    if torch.cuda.get_device_properties(0).total_memory < 40 * 2**30:
        pytest.skip("a smaller GPU never holds so many")
    policy, found = policy_of(tiny.save_model(tmp_path, "qwen2"), device="cuda", precision="bfloat16"), []
    policy.vocab_size, hidden = 151_936, torch.randn(15_000, 64, device="cuda", requires_grad=True)
    head = torch.nn.Linear(64, policy.vocab_size, bias=False, device="cuda")
    pack = Pack(sources=list(range(len(hidden))), targets=list(range(0, 10 * len(hidden), 10)))
    for logits in (2**32, 2**29):
        monkeypatch.setattr(Hardware, "head_logits", logits)
        with policy.hardware.autocast():
            logp = policy._score(hidden, head, pack)[0]
        found.append((logp, *torch.autograd.grad(logp.sum(), [hidden, head.weight])))
    for whole, chunked in zip(*found, strict=True):
        assert_close(whole, chunked, 0.02)


def test_sampling_again_and_again_holds_no_more_memory(random_model):
    policy, held = on_gpu(RunSpec(model=random_model)).policy, []
    for _ in range(6):
        draw(policy, samples=4, temperature=1.0)
        held.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    assert all(late <= early for late, early in zip(held[-1], held[2], strict=True))


def test_memory_grows_in_a_line_with_the_length_of_responses(random_model):
    trainer, peaks = on_gpu(RunSpec(model=random_model, batch_tokens=10**6)), []
    for length in (1500, 3000):
        turns = [Turn([5] * 100, [10 + i] * length, "", "length", 0.0, 1.0) for i in range(8)]
        torch.cuda.reset_peak_memory_stats()
        trainer.backward([Term(turn, 1e-4) for turn in turns])
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[1] < 2.3 * peaks[0]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"engine": "trl"},
        {"stages": "sft+grpo", "max_new_tokens": 40, "precision": "float16"},
        {"stages": "sft+grpo", "max_new_tokens": 40, "device": "cuda:1"},
        pytest.param({"lora.rank": 4, "lora.quantize": "4bit", "precision": "float16"}, marks=needs_bitsandbytes),
        pytest.param({"grpo.optimizer": "adamw_8bit"}, marks=needs_bitsandbytes),
        {"stages": "sft+grpo", "max_new_tokens": 40},
        {"stages": "sft+grpo", "max_new_tokens": 40, "lora.rank": 4, "grpo.kl": 0.1},
        {"sharded": True, "keep_checkpoints": 1},
        {"processes": 2},
        {"processes": 2, "sharded": True},
        pytest.param({"grpo.advantage": "gae"}, marks=needs_methods),
        pytest.param({"stages": "dpo", "dpo.steps": 2}, marks=needs_methods),
    ],
    ids=str,
)
def test_a_whole_run(tiny_spec, tmp_path, changes):
    if ("processes" in changes or "device" in changes) and torch.cuda.device_count() < 2:
        pytest.skip("it takes two GPUs")
    short = {"sft.steps": 2} if "sft" in changes.get("stages", "") else {}
    run = zerorl.run(tiny_spec({"device": "cuda"} | short | changes), tmp_path)
    assert run.status == "finished"
    norms = run.metrics.filter(like="grad_norm").sum(axis=1, min_count=1)[1:]
    assert len(norms) and all(map(math.isfinite, norms))


@needs_methods
def test_an_agent_trains(agent_spec, tmp_path):
    assert zerorl.run(agent_spec({"device": "cuda"}), tmp_path).metrics["train/grad_norm"].max() > 0


def test_a_run_that_is_killed_resumes(tiny_spec, tmp_path):
    spec, file, out = (
        tiny_spec({"device": "cuda", "grpo.steps": 40, "eval.every": 20}),
        tmp_path / "s.yaml",
        tmp_path / "run",
    )
    file.write_text(dump_spec(spec))
    code = "import sys, zerorl; zerorl.run(zerorl.load_spec(sys.argv[1]), sys.argv[2])"
    with subprocess.Popen([sys.executable, "-c", code, file, out]) as process:
        wait_for((out / "checkpoint.pt").exists, process)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    first_steps = zerorl.load_run(out).metrics[:3]
    resumed, unbroken = zerorl.run(spec, out).metrics, zerorl.run(spec, tmp_path / "unbroken").metrics
    assert resumed["step"].tolist() == list(range(41))
    assert resumed["time/step"][1:3].tolist() == first_steps["time/step"][1:].tolist()
    # A GPU sums gradients in no fixed order, so the two runs drift apart. Their first steps are still alike.
    assert resumed["train/grad_norm"][1:5].tolist() == pytest.approx(unbroken["train/grad_norm"][1:5].tolist(), rel=0.2)
