"""Load a model's weights as a run needs them: in which precision, with which adapters, and which of them train."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from zerorl.errors import DivergedError, ZerorlError
from zerorl.model import adapters
from zerorl.model.hardware import Hardware
from zerorl.model.policy import Policy
from zerorl.model.pretrained import Pretrained, loading
from zerorl.model.saving import Origin
from zerorl.records import Turn
from zerorl.spec.training import LoraSpec
from zerorl.system.progress import say

# On some CPUs, importing bitsandbytes warns that it lacks a kernel, which `prepare` turns off anyway.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Workload:
    """A model and what a run does with it, as far as that decides how it is loaded."""

    model: Pretrained
    lora: LoraSpec
    freeze_embeddings: bool
    trains: bool


def skeleton(model: Pretrained, dtype: torch.dtype = torch.float32) -> Any:
    """The model with weights that have shapes and no values."""
    with loading(model.name), torch.device("meta"):
        return AutoModelForCausalLM.from_config(model.config(), dtype=dtype)


def weight_dtype(work: Workload, hardware: Hardware) -> torch.dtype:
    """Weights that train are in float32. So are those that were saved in it, since 16 bits would lose what RL added."""
    is_frozen = work.lora.rank or not work.trains
    was_saved_in_16_bits = work.model.config().dtype in (torch.bfloat16, torch.float16)
    return hardware.dtype if work.lora.quantize or (is_frozen and was_saved_in_16_bits) else torch.float32


def quantization(hardware: Hardware) -> BitsAndBytesConfig:
    """QLoRA's (Dettmers et al., 2023): NF4, with its scales quantised too. The embeddings and the head stay whole."""
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=hardware.dtype,
    )


def load_weights(work: Workload, hardware: Hardware, seed: int) -> Policy:
    """The untrained model, ready to sample and to train. Its weights go to the device one by one."""
    folder, vision = work.model.folder(needs_weights=True), work.model.vision()
    options = {"dtype": weight_dtype(work, hardware), "device_map": {"": hardware.device}}
    options |= {"quantization_config": quantization(hardware)} if work.lora.quantize else {}
    if vision and work.lora.quantize:
        raise ZerorlError(f"lora.quantize is for language models, and {work.model.name} also reads images. Unset it.")
    torch.manual_seed(seed)  # before anything is initialised, adapters included
    with loading(folder):
        model: Any = (vision.load if vision else AutoModelForCausalLM.from_pretrained)(folder, **options)
    policy = Policy(model, work.model.tokenizer(), hardware, prepare(model, work))
    policy.origin = Origin.of(work.model)
    if hardware.dtype == torch.float16:
        _check_range(policy, work.model.name)
    if not policy.can_pack:
        say(
            f"Warning: {work.model.name} does not support prefix-packed attention. "
            "The results are the same, but sampling and training are slower."
        )
    work.model.adapt(policy)
    return policy


def prepare(model: Any, work: Workload) -> Any:
    """Give the model its adapters, and freeze what does not train. With LoRA, this returns PEFT's wrapper."""
    if start := work.model.adapter:
        adapters.attach(model, adapters.read_factors(start), start)
        if work.trains and not work.lora.rank:
            adapters.merge(model)
    adapter = None
    if work.lora.rank:
        from peft import LoraConfig, get_peft_model

        lora: dict[str, Any] = {"r": work.lora.rank, "lora_alpha": work.lora.alpha, "target_modules": "all-linear"}
        adapter = get_peft_model(model, LoraConfig(**lora))
    elif work.freeze_embeddings:
        model.get_input_embeddings().requires_grad_(False)
        model.get_output_embeddings().requires_grad_(False)
    if work.lora.quantize:
        model.is_loaded_in_4bit = False  # With this, TRL's trainers would round the adapter to bfloat16.
        for layer in (layer for layer in model.modules() if hasattr(layer, "support_avx512bf16_for_cpu")):
            layer.support_avx512bf16_for_cpu = False  # Sampling would repack its weights into a form with no gradient.
    return adapter


def _check_range(policy: Policy, name: str) -> None:
    first, *rest = policy.probe_ids()
    try:
        policy.check_finite(Turn([first], rest, "", "length", 0.0))
    except DivergedError:
        raise ZerorlError(f"The activations of {name} overflow float16. Set precision=float32.") from None
