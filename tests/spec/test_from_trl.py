import pytest
from trl import GRPOConfig

import zerorl


def config(**fields):
    return GRPOConfig(**{"use_cpu": True, "bf16": False, "max_steps": 100} | fields)


def test_trls_defaults_convert_without_a_warning(capsys):
    spec = zerorl.load_spec(config(output_dir="x", logging_steps=1, hub_token="secret"), {"data.source": "riddles"})
    grpo = spec.grpo
    assert (grpo.steps, grpo.prompts_per_step, grpo.samples_per_prompt, grpo.learning_rate) == (100, 1, 8, 1e-6)
    assert (grpo.schedule, grpo.average, spec.max_new_tokens, spec.data.source) == ("linear", "token", 512, "riddles")
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"gradient_accumulation_steps": 2, "steps_per_generation": 8, "num_iterations": 2, "warmup_steps": 0.16},
            {"prompts_per_step": 8, "minibatches": 4, "epochs": 2, "steps": 13, "warmup_steps": 2},
        ),
        ({"gradient_accumulation_steps": 4, "steps_per_generation": 1}, {"prompts_per_step": 4, "minibatches": 1}),
        ({"loss_type": "dr_grpo", "scale_rewards": False}, {"average": "fixed", "advantage": "centered"}),
        ({"epsilon": 0.1}, {"clip_low": 0.1, "clip_high": 0.1}),
        ({"loss_type": "cispo", "epsilon_high": 5.0}, {"loss": "cispo", "clip_low": 1, "clip_high": 4}),
        ({"lr_scheduler_type": "constant", "warmup_steps": 5}, {"schedule": "constant", "warmup_steps": 0}),
        ({"beta": 0.04, "mask_truncated_completions": True}, {"kl": 0.04, "mask_truncated": True}),
    ],
)
def test_a_config_means_the_same_training(fields, expected):
    assert expected.items() <= dict(zerorl.load_spec(config(**fields)).grpo).items()


def test_what_has_no_equivalent_is_named(capsys):
    zerorl.load_spec(config(max_steps=-1, loss_type="sapo", min_p=0.1, shuffle_dataset=False, scale_rewards="batch"))
    said = capsys.readouterr().err
    assert "out: loss_type='sapo', scale_rewards='batch', num_train_epochs=3.0, shuffle_dataset=False, min_p" in said
    assert said.strip().endswith("min_p=0.1. Set grpo.steps or a budget.")
