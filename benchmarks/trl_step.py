"""TRL's side of `step.py`, which gives it a job as JSON. It does not import zerorl.

It is tuned: no gradient checkpointing, a fused AdamW, and generation that ends on the same tokens as ours. In the
precision `bfloat16` its weights are bfloat16 too, which is fastest but rounds small updates away. TRL computes every
group whatever its rewards, so a right answer is found here only as the response's last number.
"""

import json
import re
import sys
import tempfile
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from meter import Meter
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PrinterCallback,
    TrainerCallback,
    TrainingArguments,
)
from trl import GRPOConfig, GRPOTrainer

job = json.load(sys.stdin)
grpo, meter = job["grpo"], Meter(job["device"])
responses = grpo["prompts_per_step"] * grpo["samples_per_prompt"]


class Trainer(GRPOTrainer):
    def _generate(self, prompts: list[str]) -> Any:
        with meter.timing("sampling"):
            return super()._generate(prompts)


class Steps(TrainerCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        meter.start = meter.clock()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        meter.end_step()


def reward(completions: list[str], completion_ids: list[list[int]], answer: list[str], **_: Any) -> list[float]:
    meter.now["tokens"] = fmean(map(len, completion_ids))
    with meter.timing("grading"):
        if job["mixed"] is not None:
            return [float(i < job["mixed"] * responses and i % 2) for i in range(responses)]
        return [float(re.findall(r"\d+", text)[-1:] == [gold]) for text, gold in zip(completions, answer, strict=True)]


dtype = torch.bfloat16 if job["precision"] == "bfloat16" else torch.float32
if job["has_weights"]:
    model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype)
else:
    with torch.device(job["device"]):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(job["model"]), dtype=dtype)
torch.backends.cuda.enable_cudnn_sdp(False)  # It would plan anew for every decoded token.
tokenizer = AutoTokenizer.from_pretrained(job["model"])
for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
    layer.requires_grad_(not job["freeze_embeddings"])
checkpointing = "activation" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient"
spare = list(range(len(tokenizer), model.config.vocab_size))
with tempfile.TemporaryDirectory() as scratch:
    config = GRPOConfig(
        scratch,
        per_device_train_batch_size=job["micro_batch"],
        gradient_accumulation_steps=responses // job["micro_batch"],
        num_generations=grpo["samples_per_prompt"],
        max_completion_length=job["max_new_tokens"],
        max_steps=grpo["steps"],
        learning_rate=grpo["learning_rate"],
        temperature=grpo["temperature"],
        generation_kwargs={"eos_token_id": job["stop_ids"], "suppress_tokens": spare or None},
        beta=0.0,
        optim="adamw_torch_fused",
        use_cpu=job["device"] == "cpu",
        bf16=job["precision"] == "autocast",
        dataloader_pin_memory=False,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{f"{checkpointing}_checkpointing": False} | job["options"],
    )
    config._n_gpu = min(config.n_gpu, 1)
    trainer = Trainer(model, reward, config, Dataset.from_list(job["rows"]), None, tokenizer, callbacks=[Steps()])
    trainer.remove_callback(PrinterCallback)
    trainer.train()
assert "zerorl" not in sys.modules
print(json.dumps(meter.steps))
