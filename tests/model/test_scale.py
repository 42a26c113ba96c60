"""Prefix-packed attention against the plain model, long responses, and memory."""

import gc
import platform
import random
from itertools import pairwise

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

import zerorl
from zerorl.model import attention, cpu
from zerorl.model.hardware import Hardware
from zerorl.records import Turn
from zerorl.spec.run import RunSpec
from zerorl.steps import Grpo, load_policy

from support import tiny
from support.gradients import assert_close, gradient, made_episodes, spec_of
from support.policies import plain, policy_of, sampled

CPU = Hardware(torch.device("cpu"), torch.float32)


def test_both_paths_draw_the_same_samples(model):
    policy = policy_of(model)
    expected = [(ids, text, stop, entropy.expected) for ids, text, stop, entropy in sampled(plain(policy))]
    assert sampled(policy) == expected
    assert (policy.describe()["path"], plain(policy).describe()["path"]) == ("tuned", "plain")


@pytest.mark.parametrize("block", [1, 12, 1000])
def test_both_paths_give_the_same_gradient_however_a_pack_is_cut(model, monkeypatch, block):
    monkeypatch.setattr(Hardware, "block_tokens", block)
    spec = zerorl.load_spec(spec_of(model, {"entropy": 0.1}), {"batch_tokens": 1000})
    policy = load_policy(spec)
    trainers = [Grpo(each, spec) for each in (policy, plain(policy))]
    for trainer in trainers:
        trainer.backward(trainer.terms(made_episodes(spec)))
    assert_close(*(gradient(trainer.policy.model) for trainer in trainers))


def test_the_sequences_that_flash_attention_is_given_yield_the_same_gradient(model, monkeypatch):
    """Its kernel needs a GPU, so what it is documented to compute stands in for it."""
    real, calls = torch.ops.aten._flash_attention_forward, []

    def flash(q, k, v, q_starts, k_starts, *rest, scale, window_size_left=10**6, window_size_right=0):
        calls.append(real(*(x.to("meta") for x in (q, k, v, q_starts, k_starts)), *rest, scale=scale))
        parts = []
        for queries, keys in zip(pairwise(q_starts.tolist()), pairwise(k_starts.tolist()), strict=True):
            inputs = [x[slice(*span)].transpose(0, 1) for x, span in [(q, queries), (k, keys), (v, keys)]]
            behind = torch.arange(queries[0] - queries[1], 0)[:, None] - torch.arange(keys[0] - keys[1], 0)
            mask = (behind >= -window_size_right) & (behind <= window_size_left)
            parts.append(attention.attend(*inputs, mask, scale=scale, enable_gqa=True).transpose(0, 1))
        return (torch.cat(parts),)

    spec, found = zerorl.load_spec(spec_of(model, {}), {"batch_tokens": 1000}), []
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash)
    for has_flash in (False, True):
        monkeypatch.setattr(attention, "_has_flash_attention", lambda v, answer=has_flash: answer)
        trainer = Grpo(load_policy(spec), spec)
        trainer.backward(trainer.terms(made_episodes(spec)))
        assert (trainer.policy.can_pack, bool(calls)) == (True, has_flash)
        found.append(gradient(trainer.policy.model))
    assert_close(*found)


@pytest.mark.parametrize("kept", [0, 1, 5])
def test_only_the_layers_that_are_not_kept_run_again_and_the_gradient_is_the_same(model, monkeypatch, kept):
    spec, runs = zerorl.load_spec(spec_of(model, {}), {"batch_tokens": 1000}), []
    whole, saving = (Grpo(load_policy(spec), spec) for _ in range(2))
    whole.backward(whole.terms(made_episodes(spec)))
    saving.learner.recomputes = True
    monkeypatch.setattr(Hardware, "layers_kept", lambda self, config, tokens: kept)
    for layer in saving.policy.model.model.layers:
        layer.mlp.register_forward_pre_hook(lambda *_: runs.append(1))
    saving.backward(saving.terms(made_episodes(spec)))
    assert len(runs) == 2 + max(0, 2 - kept)
    assert_close(gradient(saving.policy.model), gradient(whole.policy.model), 1e-6)


def test_a_group_of_long_responses_costs_no_more_attention_than_its_sequences_apart(random_model, monkeypatch):
    calls, real, rng = [], attention.attend, random.Random(0)

    def attend(q, k, v, mask=None, **options):
        calls.append((q.shape[2] * k.shape[2], mask))
        return real(q, k, v, mask, **options)

    policy = policy_of(random_model)
    monkeypatch.setattr(attention, "attend", attend)
    turns = [Turn([5] * 200, rng.choices(range(400), k=1500), "", "length", 0.0) for _ in range(8)]
    (pack,) = policy.pack(turns, 10**6)
    with torch.no_grad():
        policy.logprobs(pack)
    assert sum(pairs for pairs, _ in calls) <= policy.model.config.num_hidden_layers * 8 * 1700**2
    assert all(mask is None for _, mask in calls)


def test_running_out_of_memory_halves_the_budget_and_changes_nothing(model, capsys):
    spec = zerorl.load_spec(spec_of(model, {"kl": 0.1, "minibatches": 2, "epochs": 2}), {"batch_tokens": 400})
    roomy, tight = (Grpo(load_policy(spec), spec) for _ in range(2))
    passes, found = [], {roomy: [], tight: []}

    def fail(gradient):
        passes.append(1)
        if len(passes) in (1, 3):  # in the middle of a backward pass, when part of the gradient has been added
            raise torch.OutOfMemoryError

    tight.policy.model.model.layers[0].mlp.up_proj.weight.register_hook(fail)
    for trainer, seen in found.items():
        trainer.learner.optimizer.register_step_pre_hook(
            lambda *_, t=trainer, s=seen: s.append(gradient(t.policy.model))
        )
        trainer.update(made_episodes(spec))
    assert tight.learner.budget == 100
    assert "passes of 100 tokens" in capsys.readouterr().err
    for ours, theirs in zip(*found.values(), strict=True):
        assert_close(ours, theirs, 1e-3)

    tight.policy.model.model.norm.weight.register_hook(lambda _: torch.empty(2**50))
    with pytest.raises(RuntimeError, match="allocate memory"):
        tight.update(made_episodes(spec))


def test_steps_leave_no_tensors_behind(tiny_spec, tmp_path):
    spec = tiny_spec({"grpo.kl": 0.1})
    experiment, counts = zerorl.Experiment(spec, tmp_path), []
    trainer = Grpo(experiment.policy, spec)
    for step in range(1, 21):
        trainer.update(trainer.collect(experiment.task, step)[1], step)
        if step % 10 == 0:
            counts.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))
    assert counts[1] <= counts[0]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc keeps the gaps in its heap.")
def test_a_process_that_has_grown_gives_back_the_gaps_in_its_heap(guesser, monkeypatch):
    policy, process = policy_of(guesser), psutil.Process()
    cpu.release_cpu()
    monkeypatch.setattr(cpu, "GROWTH", 1.01)
    for _ in range(cpu.PATIENCE):
        cpu.reuse_memory()
    blocks = [b"x" * (60_000 + i) for i in range(4000)]
    del blocks[::2]
    before = process.memory_info().rss
    with policy.decoding():
        assert before - process.memory_info().rss > 60 * 2**20


@pytest.mark.parametrize("saved", [torch.bfloat16, torch.float32])
def test_a_model_that_is_only_sampled_is_held_as_it_was_saved_and_can_still_be_trained(saved, tmp_path):
    folder = tiny.save_model(tmp_path / "model", "llama")
    AutoModelForCausalLM.from_pretrained(folder).to(saved).save_pretrained(folder)
    spec = RunSpec(model=str(folder), stages="none", device="cpu", precision="bfloat16")
    policy = load_policy(spec)
    assert policy.model.dtype == saved
    assert {weight.dtype for weight in Grpo(policy, spec).learner.weights} == {torch.float32}
