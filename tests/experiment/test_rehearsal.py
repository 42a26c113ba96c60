"""The rehearsal on fake tensors, and the advice that it gives."""

import re

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import zerorl
from zerorl import ZerorlError
from zerorl.experiment import memory_plan
from zerorl.model.fake_tensors import MemoryMeter
from zerorl.model.machines import Machine
from zerorl.steps import Grpo, load_policy
from zerorl.train import rehearsal

from support import tiny
from support.harness import cli
from support.policies import WIDE, largest_gap


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The configuration of a model of 1.5 billion parameters in one layer, and no weights."""
    folder, sizes = tmp_path_factory.mktemp("large"), {"hidden_size": 8192, "intermediate_size": 49152}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 8192}
    AutoConfig.for_model("qwen2", **sizes, dtype="bfloat16").save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return lambda changes=None: zerorl.load_spec(
        "quickstart", {"model": folder, "freeze_embeddings": False, "grpo.learning_rate": 1e-6} | (changes or {})
    )


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"grpo.kl": 0.1}, {"lora.rank": 4}])
def test_an_update_on_fake_tensors_holds_what_one_on_real_tensors_does(tiny_spec, tmp_path, changes):
    """float16 goes through no kernel, so torch's profiler sees every tensor."""
    model = tiny.save_model(tmp_path, "qwen2", **WIDE)
    spec = tiny_spec({"model": model, "precision": "float16", "max_new_tokens": 24, "batch_tokens": 100} | changes)
    said, scene = zerorl.rehearse(spec).peaks.phases["update"], memory_plan._scene(spec)
    trainer = scene.make_trainer(policy := load_policy(spec))
    trainer.learner.backward([], list)
    trainer.learner.step(0.0)
    models = [policy.model, *([trainer.reference.model] if trainer.reference else [])]
    held = sum(weight.nbytes for model in models for weight in model.parameters())
    held += 2 * sum(weight.nbytes for weight in trainer.learner.weights)
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer.update(rehearsal._two_passes(scene, trainer.learner.budget))
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    assert said == pytest.approx(held + changes.cumsum(0).max().item(), rel=0.1)


def test_the_meter_counts_a_storage_once_and_until_it_is_freed():
    with MemoryMeter() as meter:
        first = torch.empty(10**10)
        view, second = first[5:], first * 2
        del first, second
        assert (meter.held, meter.take_peak(), view.numel()) == (4 * 10**10, 8 * 10**10, 10**10 - 5)


def test_a_rehearsal_leaves_nothing_fake_behind_and_draws_no_random_number(tiny_spec):
    spec, state = tiny_spec({"precision": "bfloat16"}), torch.get_rng_state()
    assert zerorl.rehearse(spec, "t4").fits
    assert torch.equal(torch.get_rng_state(), state)
    assert largest_gap(Grpo(load_policy(spec), spec).policy) < 0.3  # bfloat16's rounding alone gives up to 0.1


@pytest.mark.parametrize(
    ("gpu", "change"),
    [
        ("h100", None),
        ("24gb", {"grpo.optimizer": "adamw_8bit"}),
        ("16gb", {"lora.rank": 32, "grpo.learning_rate": 2e-5}),
        ("4gb", {"lora.rank": 32, "grpo.learning_rate": 2e-5, "lora.quantize": "4bit"}),
        ("1gb", None),
    ],
)
def test_the_advice_is_the_smallest_change_that_fits_with_its_learning_rate(large, gpu, change):
    plan = zerorl.rehearse(large(), gpu)
    assert (plan.fits, plan.change) == (gpu == "h100", change)
    assert ("Choose a smaller model" in repr(plan)) == (gpu == "1gb")
    assert not change or zerorl.rehearse(large(change), gpu).fits


@pytest.mark.parametrize(("gpus", "stages", "key"), [(8, "grpo", "sharded"), (8, "sft+grpo", "sft.learning_rate")])
def test_sharding_is_advised_where_there_are_gpus_and_a_stage_for_it(large, gpus, stages, key):
    machine = Machine("a node", "cuda", torch.bfloat16, 16 * 2**30, True, gpus)
    assert key in memory_plan._with_advice(large({"stages": stages}), machine).change


def test_a_run_that_cannot_fit_is_refused_before_its_weights_are_read(large, monkeypatch):
    monkeypatch.setattr("zerorl.model.hardware.host_memory", lambda: 8 * 10**9)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    needed = zerorl.rehearse(spec := large({"precision": "float32", "stages": "none"})).device_bytes
    with pytest.raises(ZerorlError, match=rf"needs {needed / 1e9:.1f} GB, and a run can use 8.0 GB of this CPU"):
        load_policy(spec)


@pytest.mark.parametrize(("kind", "extra"), [("qwen3_5_text", tiny.HYBRID), ("qwen3_moe", tiny.EXPERTS), ("gpt2", {})])
def test_other_architectures_are_rehearsed(tiny_spec, tmp_path, kind, extra):
    spec = tiny_spec({"model": tiny.save_model(tmp_path, kind, **extra), "batch_tokens": 100})
    assert zerorl.rehearse(spec, "24gb").peaks.phases["update"] > 0


@pytest.mark.slow
def test_the_command_prints_the_peaks_and_writes_no_run(large, tmp_path):
    arguments = ["run", "quickstart", "--set", f"model={large().model}", "--set", "device=gpu", "--gpu", "T4"]
    assert "--gpu goes with a SPEC and --dry-run" in cli(*arguments, cwd=tmp_path).stderr
    done = cli(*arguments, "--dry-run", cwd=tmp_path)
    assert done.returncode == 1
    assert re.search(r"in float16 on one T4(?s:.*)GB on the device, and \d\.\d GB on the host", done.stdout)
    assert "It fits if you set lora.rank=32 and grpo.learning_rate=" in done.stdout
    assert not (tmp_path / "runs").exists()


def test_an_unknown_gpu_is_named(tiny_spec):
    with pytest.raises(ZerorlError, match=r"'rtx' is not known\. Name t4, l4"):
        zerorl.rehearse(tiny_spec(), "rtx")
