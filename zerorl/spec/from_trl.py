"""TRL's `GRPOConfig` as our settings. TRL counts optimiser steps and completions, and we count rollouts and prompts."""

import dataclasses
import math
import re
from typing import Any

from zerorl.system.progress import say

SAME = {
    "learning_rate": "grpo.learning_rate",
    "weight_decay": "grpo.weight_decay",
    "num_generations": "grpo.samples_per_prompt",
    "num_iterations": "grpo.epochs",
    "temperature": "grpo.temperature",
    "top_p": "grpo.top_p",
    "top_k": "grpo.top_k",
    "beta": "grpo.kl",
    "entropy_coef": "grpo.entropy",
    "epsilon": "grpo.clip_low",
    "importance_sampling_level": "grpo.ratio",
    "mask_truncated_completions": "grpo.mask_truncated",
    "max_completion_length": "max_new_tokens",
    "seed": "seed",
    "chat_template_kwargs": "prompt.template_options",
}
CHOICES: dict[str, dict[Any, dict[str, Any]]] = {
    "loss_type": {
        "dapo": {"grpo.average": "token"},
        "bnpo": {"grpo.average": "token"},
        "grpo": {"grpo.average": "sequence"},
        "dr_grpo": {"grpo.average": "fixed"},
    },
    "scale_rewards": {"group": {"grpo.advantage": "normalized"}, "none": {"grpo.advantage": "centered"}},
    "lr_scheduler_type": {
        "linear": {"grpo.schedule": "linear"},
        "cosine": {"grpo.schedule": "cosine"},
        "constant": {"grpo.schedule": "constant", "grpo.warmup_steps": 0},
        "constant_with_warmup": {"grpo.schedule": "constant"},
    },
    "optim": {
        "adamw_torch": {},
        "adamw_torch_fused": {},
        "adamw_8bit": {"grpo.optimizer": "adamw_8bit"},
        "adamw_bnb_8bit": {"grpo.optimizer": "adamw_8bit"},
        "sgd": {"grpo.optimizer": "sgd"},
    },
    "fp16": {False: {}, True: {"precision": "float16"}},
    "use_vllm": {False: {}, True: {"generator": "vllm"}},
    "use_cpu": {False: {}, True: {"device": "cpu"}},
}
CONVERTED = {"per_device_train_batch_size", "gradient_accumulation_steps", "generation_batch_size", "max_steps"}
CONVERTED |= {"steps_per_generation", "warmup_steps", "adam_beta1", "adam_beta2", "epsilon_high", "max_grad_norm"}
CONVERTED |= {"eval_steps", "save_steps", "report_to", "use_bias_correction_kl", "num_train_epochs"}
NO_PART_IN_RESULT = re.compile(
    r"_|output_dir|run_name|project|logging_|log_|hub_|push_to_hub|trackio_|dataloader_|ddp_|save_|eval_|do_|debug|"
    r"disable_tqdm|disable_dropout|accelerator_config|(activation|gradient)_checkpointing|torch_compile|use_liger|bf16|"
    r"tf32|pad_to|per_device_eval|include_|num_completions_to_print|vllm_(gpu|enable_sleep|tensor)|local_rank"
)


def is_grpo_config(value: object) -> bool:
    """TRL is not imported to find out."""
    return any(kind.__name__ == "GRPOConfig" for kind in type(value).__mro__)


def settings_of(config: Any) -> dict[str, Any]:
    """It warns of each field that is set, would change the result and has no equivalent."""
    settings = {ours: value for theirs, ours in SAME.items() if (value := getattr(config, theirs, None)) is not None}
    settings |= _batches_and_steps(config)
    settings["grpo.clip_high"] = config.epsilon if config.epsilon_high is None else config.epsilon_high
    lacking = {}
    for field, choices in CHOICES.items():
        value = getattr(getattr(config, field), "value", getattr(config, field))
        value = {True: "group", False: "none"}.get(value, value) if field == "scale_rewards" else value
        if value in choices:
            settings |= choices[value]
        elif value == "cispo" and settings["grpo.clip_high"] > 1:  # TRL's only bound is epsilon_high itself.
            settings |= {"grpo.loss": "cispo", "grpo.clip_low": 1, "grpo.clip_high": settings["grpo.clip_high"] - 1}
        else:
            lacking[field] = value
    if settings.get("grpo.optimizer") != "sgd":
        settings["grpo.betas"] = [config.adam_beta1, config.adam_beta2]
    if "prompt.template_options" in settings:
        settings["prompt.style"] = "chat"
    settings |= {"grpo.max_grad_norm": config.max_grad_norm or 1e9}  # TRL's 0 turns clipping off.
    settings["log_to"] = next((name for name in ("tensorboard", "wandb") if name in config.report_to), None)

    lacking |= {"num_train_epochs": config.num_train_epochs} if config.max_steps < 1 else {}
    lacking |= {"warmup_steps": config.warmup_steps} if config.max_steps < 1 and 0 < config.warmup_steps < 1 else {}
    lacking |= {"max_completion_length": None} if config.max_completion_length is None else {}
    lacking |= {"use_bias_correction_kl": True} if config.beta and getattr(config, "use_bias_correction_kl", 0) else {}
    for each in dataclasses.fields(config):
        value, is_handled = getattr(config, each.name), each.name in (*SAME, *CHOICES, *CONVERTED)
        is_set = value != each.default and (value or each.default not in (None, dataclasses.MISSING))
        if is_set and not is_handled and not NO_PART_IN_RESULT.match(each.name):
            lacking[each.name] = value
    if lacking:
        named = [name if isinstance(value, dict) else f"{name}={value!r:.40}" for name, value in lacking.items()]
        advice = " Set grpo.steps or a budget." if config.max_steps < 1 else ""
        say(
            f"Warning: these fields of the GRPOConfig have no equivalent, and are left out: {', '.join(named)}.{advice}"
        )
    return settings


def _batches_and_steps(config: Any) -> dict[str, Any]:
    """If TRL generates several times for one update, those generations are one rollout here."""
    generations = config.gradient_accumulation_steps / config.steps_per_generation
    minibatches = max(1, round(1 / generations))
    updates = minibatches * config.num_iterations
    prompts = round(config.generation_batch_size * max(1, generations)) // config.num_generations
    settings = {"grpo.prompts_per_step": prompts, "grpo.minibatches": minibatches}
    counts = {"grpo.steps": config.max_steps, "grpo.warmup_steps": config.warmup_steps}
    counts |= {"eval.every": config.eval_steps, "checkpoint_every": config.save_steps}
    for key, count in counts.items():
        count = count * config.max_steps if count and 0 < count < 1 else count  # A fraction is one of all the steps.
        if count and count > 0:
            settings[key] = math.ceil(count / updates)
    return settings
