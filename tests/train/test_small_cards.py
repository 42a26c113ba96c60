"""float16, 4-bit weights and the 8-bit optimiser."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import zerorl
from zerorl import ZerorlError
from zerorl.model.decoder import FusedDecoder
from zerorl.steps import Grpo, load_policy
from zerorl.train.grpo import Term

from support import tiny
from support.gradients import assert_close, gradient, made_episodes, spec_of
from support.harness import write_lines
from support.policies import WIDE, disturb, largest_gap, policy_of
from support.runs import run_until_interrupted

QLORA = {"lora.rank": 8, "lora.quantize": "4bit"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "float16"},
        QLORA,
        QLORA | {"precision": "float16"},
    ],
    ids=["float16", "4-bit LoRA", "both"],
)
def test_a_tiny_model_learns_and_resumes_exactly(tiny_spec, tmp_path, changes):
    source = write_lines(tmp_path / "pairs.jsonl", [{"question": "Tom", "answer": 3}, {"question": "Mia", "answer": 7}])
    data = {"data.source": source, "data.levels": None, "data.drop_overlap": False, "eval.sets": [source]}
    steps = {"grpo.steps": 40, "grpo.samples_per_prompt": 16, "grpo.temperature": 0.5, "grpo.learning_rate": 3e-3}
    spec = tiny_spec(data | steps | changes | {"eval.every": 99, "checkpoint_every": 20, "freeze_embeddings": False})
    unbroken = zerorl.run(spec, tmp_path / "unbroken").metrics
    assert unbroken["train/reward"][1] < 0.35 and unbroken["train/reward"][-5:].mean() > 0.8

    run_until_interrupted(zerorl.load_spec(spec, {"checkpoint_every": 2}), tmp_path / "broken", at=3)
    resumed = zerorl.run(spec, tmp_path / "broken").metrics
    assert resumed["train/grad_norm"][1:].tolist() == unbroken["train/grad_norm"][1:].tolist()


def test_loss_scaling_keeps_small_gradients_and_an_overflow_costs_no_rollout(random_model, tmp_path):
    def backward(precision, scale=None):
        spec = spec_of(random_model, {}, precision=precision)
        trainer = Grpo(load_policy(spec), spec)
        trainer.learner.loss_scale = scale or trainer.learner.loss_scale
        trainer.backward([Term(episode.turns[0], 1e-8) for episode in made_episodes(spec)])
        return gradient(trainer.policy.model), trainer.learner

    exact, (overflowed, learner) = backward("float32")[0], backward("float16", scale=2.0**50)
    assert_close(backward("float16")[0], exact, 0.02)
    assert_close(overflowed, exact, 0.02)
    assert learner.loss_scale < 2.0**50
    assert (backward("float16", scale=1)[0] - exact).norm() > 0.5 * exact.norm()

    learner.loss_scale = 256.0
    learner.save(tmp_path / "checkpoint.pt", 1)
    (resumed := backward("float16")[1]).load(tmp_path / "checkpoint.pt")
    assert resumed.loss_scale == 256


def test_a_model_that_overflows_float16_is_refused_as_it_loads(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder := tiny.save_model(tmp_path, "llama"))
    model.model.layers[0].mlp.up_proj.weight.data *= 1e5
    model.save_pretrained(folder)
    with pytest.raises(ZerorlError, match=r"overflow float16\. Set precision=float32"):
        policy_of(folder, precision="float16")


def test_4_bit_weights_are_small_and_sample_through_the_fused_decoder(tmp_path):
    policy = policy_of(tiny.save_model(tmp_path, "qwen2", **WIDE), lora={"rank": 2, "quantize": "4bit"})
    assert policy.model.model.layers[0].mlp.up_proj.weight.nbytes == 256 * 256 // 2
    disturb(policy)
    with policy.decoding() as decoder:
        assert isinstance(decoder, FusedDecoder)
    assert largest_gap(policy) < 1e-3


def test_sft_keeps_a_4_bit_runs_adapter_in_float32(tiny_spec, tmp_path):
    spec = tiny_spec(QLORA | {"stages": "sft", "sft.steps": 2, "max_new_tokens": 64})
    (experiment := zerorl.Experiment(spec, tmp_path)).evaluate_untrained()
    weights = list(experiment.policy.trainable().values())
    assert experiment.finish().metrics["sft/grad_norm"].max() > 0
    assert {weight.dtype for weight in weights} == {torch.float32}


def test_the_8_bit_optimiser_follows_adamw_in_a_quarter_of_the_memory_and_resumes(tmp_path):
    folder, moved = tiny.save_model(tmp_path, "llama", **WIDE), {}
    for name in ("adamw", "adamw_8bit"):
        spec = spec_of(folder, {"optimizer": name})
        trainer = Grpo(load_policy(spec), spec)
        start = (weight := trainer.policy.model.model.layers[0].mlp.up_proj.weight).detach().clone()
        trainer.update(made_episodes(spec))
        trainer.learner.save(tmp_path / "checkpoint.pt", 1)
        trainer.update(made_episodes(spec))
        moved[name] = weight.detach() - start
    assert_close(*moved.values(), 0.2)
    assert trainer.learner.optimizer.optimizers[0].state[weight]["state1"].nbytes == weight.nbytes // 4

    (resumed := Grpo(load_policy(spec), spec)).learner.load(tmp_path / "checkpoint.pt")
    resumed.update(made_episodes(spec))
    assert torch.equal(resumed.policy.model.model.layers[0].mlp.up_proj.weight, weight)


def test_4_bit_weights_cannot_train_without_lora(tiny_spec):
    with pytest.raises(ZerorlError, match=r"Set a lora\.rank"):
        tiny_spec({"lora.quantize": "4bit"})


@pytest.mark.parametrize("rank", [0, 2])
def test_sft_takes_steps_in_float16(tiny_spec, tmp_path, rank):
    changes = {"stages": "sft", "sft.steps": 2, "max_new_tokens": 64, "precision": "float16", "lora.rank": rank}
    assert zerorl.run(tiny_spec(changes), tmp_path).metrics["sft/grad_norm"].max() > 0
