"""A LoRA run saves a PEFT adapter, and an adapter's folder is a model."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import zerorl
from zerorl import ZerorlError
from zerorl.experiment import build
from zerorl.steps import Grpo, load_policy

from support import tiny
from support.gradients import made_episodes, spec_of
from support.harness import needs_methods
from support.policies import WIDE, disturb, policy_of

IDS = torch.arange(3, 20)[None]


@torch.no_grad()
def logp(model):
    return model(IDS).logits.log_softmax(-1)


def assert_same(first, second):
    torch.testing.assert_close(logp(first), logp(second), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["qwen2", "gpt2"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_two_stages_of_lora_are_one_adapter_that_plain_peft_loads(tmp_path, kind):
    base = source = tiny.save_model(tmp_path / "base", kind)
    for stage, rank in enumerate((2, 3)):
        policy = policy_of(source, lora={"rank": rank})
        disturb(policy)
        policy.save(folder := tmp_path / str(stage))
        assert_same(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder), policy.model)
        assert_same(policy_of(source := str(folder), stages="none").model, policy.model)
    assert json.loads((folder / "adapter_config.json").read_text())["r"] == 5
    assert not torch.allclose(logp(policy.model), logp(AutoModelForCausalLM.from_pretrained(base)), atol=0.1)

    policy_of(source).save(tmp_path / "whole")  # Full tuning merges it.
    assert not (tmp_path / "whole/adapter_config.json").exists()
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "whole"), policy.model)


def test_a_4_bit_runs_adapter_loads_in_plain_peft(tmp_path):
    base = tiny.save_model(tmp_path / "base", "qwen2", **WIDE)
    disturb(policy := policy_of(base, lora={"rank": 2, "quantize": "4bit"}))
    policy.save(tmp_path / "adapter")
    qlora = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    plain = AutoModelForCausalLM.from_pretrained(base, quantization_config=qlora, device_map="cpu")
    # In evaluation, some CPUs would multiply in bfloat16.
    assert_same(PeftModel.from_pretrained(plain, tmp_path / "adapter").train(), policy.model)


def test_a_runs_adapter_outlives_its_base_and_a_move(tiny_spec, guesser, tmp_path):
    base = shutil.copytree(guesser, tmp_path / "base")
    run = zerorl.run(tiny_spec({"model": base, "lora.rank": 2, "grpo.steps": 2}), tmp_path / "run")
    shutil.rmtree(base)
    loaded = AutoModelForCausalLM.from_pretrained(run.path / "model")
    assert not torch.equal(logp(loaded), logp(AutoModelForCausalLM.from_pretrained(guesser)))
    moved = run.path.rename(tmp_path / "moved")
    assert_same(load_policy(tiny_spec({"model": moved})).model, loaded)
    branch = zerorl.run(tiny_spec({"lora.rank": 2, "grpo.steps": 1}), tmp_path / "branch", start=moved)
    assert_same(load_policy(tiny_spec({"model": f"{branch.path}@0"})).model, loaded)


def test_a_base_on_the_hub_is_named_with_its_commit_and_not_copied(guesser, tmp_path, monkeypatch):
    snapshot = shutil.copytree(guesser, tmp_path / "hub/models--some--base/snapshots" / (commit := "a" * 40))
    (snapshot.parent.parent / "refs").mkdir()
    (snapshot.parent.parent / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    disturb(policy := policy_of("some/base", lora={"rank": 2}))
    policy.save(folder := tmp_path / "adapter")
    config = json.loads((folder / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("some/base", commit)
    assert [file.name for file in folder.rglob("*.safetensors")] == ["adapter_model.safetensors"]
    assert_same(policy_of(str(folder)).model, policy.model)


@pytest.mark.parametrize("was_lora", [True, False])
def test_in_bfloat16_lora_starts_from_what_an_earlier_stage_learned(tmp_path, was_lora):
    base = tiny.save_model(tmp_path / "base", "llama", **WIDE)
    AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(base)
    spec = spec_of(base, {"learning_rate": 3e-6}, lora={"rank": 2 * was_lora}, precision="bfloat16")
    policy, episodes = load_policy(spec), made_episodes(spec)
    before = torch.cat(policy.response_logprobs(episodes))
    Grpo(policy, spec).update(episodes)
    policy.save(tmp_path / "first")
    following = load_policy(zerorl.load_spec(spec, {"model": tmp_path / "first", "lora.rank": 2}))
    trained, loaded = (torch.cat(each.response_logprobs(episodes)) for each in (policy, following))
    assert (loaded - trained).abs().mean() < 0.2 * (before - trained).abs().mean()


@pytest.mark.parametrize(
    ("options", "is_beside_its_base", "is_merged"),
    [
        ({"target_modules": ["q_proj"], "use_rslora": True}, False, False),
        pytest.param({}, True, True, marks=needs_methods),
        pytest.param({"use_dora": True}, False, True, marks=needs_methods),
        pytest.param({"alpha_pattern": {"q_proj": 64}}, False, True, marks=needs_methods),
        pytest.param({"target_modules": ["embed_tokens"]}, False, True, marks=needs_methods),
    ],
)
def test_anothers_adapter_is_a_model_that_trains(guesser, tiny_spec, tmp_path, options, is_beside_its_base, is_merged):
    torch.manual_seed(0)
    config = LoraConfig(**{"r": 2, "target_modules": "all-linear", "init_lora_weights": False} | options)
    tuned = get_peft_model(AutoModelForCausalLM.from_pretrained(guesser), config)
    if is_beside_its_base:
        shutil.copytree(guesser, tmp_path / "adapter")
    tuned.save_pretrained(tmp_path / "adapter")
    spec = tiny_spec({"model": tmp_path / "adapter", "precision": "float32", "grpo.steps": 1, "lora.rank": 1})
    assert (build.pretrained(spec).adapter is None) == is_merged
    assert_same(load_policy(spec).model, tuned)
    assert zerorl.run(spec, tmp_path / "run").status == "finished"


def test_an_adapter_that_is_damaged_or_of_another_model_is_named(guesser, tmp_path):
    policy_of(guesser, lora={"rank": 2}).save(folder := tmp_path / "adapter")
    digest = build.pretrained(spec_of(str(folder), {})).digest()
    tiny.save_model(folder / "base", "llama", **WIDE)
    assert build.pretrained(spec_of(str(folder), {})).digest() != digest
    with pytest.raises(ZerorlError, match="does not fit"):
        policy_of(str(folder))
    (folder / "adapter_model.safetensors").write_bytes(b"half")
    with pytest.raises(ZerorlError, match=r"adapter_model\.safetensors is damaged"):
        policy_of(str(folder))
