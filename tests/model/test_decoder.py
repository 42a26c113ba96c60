"""The fused decoder against the model's own forward pass."""

from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM

from zerorl.model import decoder, hardware
from zerorl.model.decoder import FusedDecoder, OwnDecoder
from zerorl.model.hardware import Hardware, choose_hardware
from zerorl.model.rounding import rounded

from support import tiny
from support.gradients import assert_close, gradient
from support.policies import WIDE, disturb, draw, largest_gap, policy_of


def decoder_of(policy):
    with policy.decoding() as found:
        return type(found)


@pytest.mark.parametrize("rank", [0, 2])
def test_it_samples_from_the_models_distribution_also_after_the_weights_change(random_model, rank):
    policy = policy_of(random_model, lora={"rank": rank})
    assert decoder_of(policy) is FusedDecoder
    disturb(policy)
    assert largest_gap(policy) < 1e-4


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3"])
def test_in_bfloat16_it_stays_near_the_float32_model(tmp_path, kind):
    folder = tiny.save_model(tmp_path, kind, **WIDE)
    policy = policy_of(folder, precision="bfloat16")
    assert decoder_of(policy) is FusedDecoder
    assert 0 < largest_gap(policy, policy_of(folder, precision="float32")) < 0.05


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_keeps_16_bit_numbers_and_the_mean_of_a_change_far_below_their_spacing(dtype):
    weight = (1 + torch.rand(300, 1000, generator=torch.Generator().manual_seed(0))).to(dtype).float()
    for signed in (weight, -weight):
        assert torch.equal(rounded(signed, dtype), signed.to(dtype))
        assert torch.equal((signed + 2e-4).to(dtype), signed.to(dtype))
        assert (rounded(signed + 2e-4, dtype) - signed).mean().item() == pytest.approx(2e-4, rel=0.05)


@pytest.mark.parametrize("fuses", [True, False])
def test_in_bfloat16_sampling_and_training_see_an_update_that_rounding_to_the_nearest_would_lose(tmp_path, fuses):
    folder = tiny.save_model(tmp_path, "llama", **WIDE)
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    gains = {}
    for precision in ("float32", "bfloat16"):
        policy = policy_of(folder, precision=precision)
        policy.fused_agrees = fuses
        before = [turn for (turn,) in draw(policy, max_new_tokens=1)]
        scored = policy.logprobs(pack := policy.pack(before)[0])[0].mean()
        scored.backward()
        for weight in (weight for weight in policy.model.model.layers.parameters() if weight.ndim == 2):
            weight.data += 2**-10 * weight.abs() * weight.grad.sign()
        stored = policy.model.model.layers[0].mlp.up_proj.weight
        assert torch.equal(stored.bfloat16(), (stored - 2**-10 * stored.abs() * stored.grad.sign()).bfloat16())
        after = [turn for (turn,) in draw(policy, max_new_tokens=1)]
        sampled = fmean(new.logprobs[0] - old.logprobs[0] for old, new in zip(before, after, strict=True))
        gains[precision] = [sampled, (policy.logprobs(pack)[0].mean() - scored).item()]
    assert gains["bfloat16"] == pytest.approx(gains["float32"], rel=0.25)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.15)])
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("kept", [0, 1])
def test_with_weights_joined_as_on_a_gpu_it_gives_the_models_gradient(
    random_model, monkeypatch, kept, rank, precision, tolerance
):
    policy, found = policy_of(random_model, lora={"rank": rank}, precision=precision), []
    disturb(policy)
    (pack,) = policy.pack([turn for group in draw(policy, samples=2, temperature=1.0) for turn in group])
    monkeypatch.setattr(Hardware, "kind", "cuda")
    monkeypatch.setattr(Hardware, "fuses_training", True)
    for policy.fuses_training in (True, False):
        policy.model.zero_grad()
        with policy.recomputing(kept):
            policy.logprobs(pack)[0].sum().backward()
        found.append(gradient(policy.model))
    assert policy.fused_agrees
    assert_close(*found, tolerance)


def test_frozen_weights_share_their_memory_with_it_and_still_save(random_model, tmp_path):
    policy = policy_of(random_model, lora={"rank": 2})
    disturb(policy)
    before = draw(policy)
    mlp = policy.model.model.layers[0].mlp
    assert mlp.gate_proj.weight.untyped_storage().data_ptr() == mlp.up_proj.weight.untyped_storage().data_ptr()
    policy.save(tmp_path)
    assert [turn.ids for (turn,) in draw(policy_of(str(tmp_path)))] == [turn.ids for (turn,) in before]


def test_one_that_disagrees_with_the_model_is_announced_and_not_used(random_model, monkeypatch, capsys):
    monkeypatch.setattr(decoder, "swiglu", lambda gate_up: gate_up.chunk(2, dim=-1)[1])
    policy = policy_of(random_model)
    assert largest_gap(policy) < 1e-4
    assert decoder_of(policy) is OwnDecoder
    assert capsys.readouterr().err.count("the fused decoder does not give this model's probabilities") == 1


def test_a_hook_on_the_model_acts_on_its_samples(random_model):
    policy = policy_of(random_model)
    assert decoder_of(policy) is FusedDecoder
    policy.model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + 1)
    assert largest_gap(policy) < 1e-4


@pytest.mark.parametrize(
    ("has_units", "precision", "width", "dtype"),
    [
        (True, "auto", 576, torch.bfloat16),
        (True, "auto", 32, torch.float32),
        (True, "float32", 576, torch.float32),
        (False, "auto", 576, torch.float32),
        (False, "bfloat16", 32, torch.bfloat16),
    ],
)
def test_a_cpu_uses_bfloat16_where_it_pays(monkeypatch, has_units, precision, width, dtype):
    monkeypatch.setattr(hardware, "cpu_multiplies_bfloat16", lambda: has_units)
    assert choose_hardware("cpu", precision, width).dtype == dtype
