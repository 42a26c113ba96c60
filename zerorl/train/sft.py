"""Supervised fine-tuning by TRL's `SFTTrainer`, on token ids that are exactly those a rollout would have."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from zerorl.errors import DivergedError
from zerorl.policy.model import Policy, full_disk_as_oserror
from zerorl.progress import bar
from zerorl.records import Episode
from zerorl.spec import RunSpec

UNTAUGHT = -100


def sequences(episode: Episode) -> list[dict[str, list[int]]]:
    """One for each run of turns that go on from each other. An expert's slip is read, but not taught."""
    rows: list[dict[str, list[int]]] = []
    for turn in episode.turns:
        goes_on = rows and turn.prompt_ids[: len(rows[-1]["labels"])] == rows[-1]["input_ids"]
        labels = rows.pop()["labels"] if goes_on else []
        labels += [UNTAUGHT] * (len(turn.prompt_ids) - len(labels))
        labels += [UNTAUGHT] * len(turn.ids) if turn.move and not turn.move.admissible else turn.ids
        rows.append({"input_ids": turn.prompt_ids + turn.ids, "labels": labels})
    return [row for row in rows if max(row["labels"]) != UNTAUGHT]


def fine_tune(policy: Policy, episodes: Sequence[Episode], spec: RunSpec, scratch: Path) -> list[dict[str, Any]]:
    """Train `policy` on `episodes`, in order and round again, resuming from `scratch`. Returns each step's metrics."""
    sft, device = spec.sft, policy.hardware.device
    size = sft.examples_per_step
    rows = list(islice(cycle(row for episode in episodes for row in sequences(episode)), sft.steps * size))
    taught = [sum(label != UNTAUGHT for label in row["labels"]) for row in rows]
    fitting = policy.hardware.batch_tokens(spec) // max(len(row["input_ids"]) for row in rows)
    per_pass = max(n for n in range(1, size + 1) if size % n == 0 and n <= max(1, fitting))
    config = SFTConfig(
        output_dir=str(scratch),
        max_steps=sft.steps,
        per_device_train_batch_size=per_pass,
        gradient_accumulation_steps=size // per_pass,
        train_sampling_strategy="sequential",
        learning_rate=sft.learning_rate,
        lr_scheduler_type="linear",
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        use_cpu=device.type == "cpu",
        bf16=policy.hardware.dtype == torch.bfloat16,
        activation_checkpointing=policy.model.is_activation_checkpointing,
        dataloader_pin_memory=False,
        seed=spec.seed,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
    )
    config._n_gpu = min(config.n_gpu, 1)  # left alone, the trainer spreads over every GPU and multiplies the batch
    trainer = SFTTrainer(
        policy.adapter or policy.model, config, train_dataset=Dataset.from_list(rows), processing_class=policy.tokenizer
    )
    trainer.remove_callback(PrinterCallback)
    with bar("SFT", sft.steps, leave=True) as shown, full_disk_as_oserror():
        trainer.add_callback(_Steps(shown, spec.checkpoint_every))
        trainer.train(resume_from_checkpoint=_last_checkpoint(scratch))
    logs: list[Any] = trainer.state.log_history
    return [
        {
            "step": log["step"],
            "time/step": log["seconds"],
            **{f"sft/{key}": log[key] for key in ("loss", "grad_norm", "learning_rate")},
            "sft/tokens": sum(taught[(log["step"] - 1) * size : log["step"] * size]),
        }
        for log in logs
        if "loss" in log
    ]


class _Steps(TrainerCallback):
    """Times each step, stops on a loss that is not finite, and checkpoints except where the model is saved anyway."""

    def __init__(self, shown: Any, every: int) -> None:
        self.shown, self.every, self.start = shown, every, 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        log = state.log_history[-1]
        if "loss" in log:
            if not math.isfinite(log["loss"] + log["grad_norm"]):
                raise DivergedError("The SFT loss or its gradient is not finite")
            log["seconds"] = time.perf_counter() - self.start
            control.should_save = state.global_step % self.every == 0 and state.global_step < state.max_steps
            self.shown.set_postfix_str(f"loss {log['loss']:.3f}", refresh=False)
            self.shown.update(state.global_step - self.shown.n)


def _last_checkpoint(scratch: Path) -> str | None:
    """The trainer writes its state file last, so a checkpoint is whole if that file is."""
    steps = {}
    for file in scratch.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            steps[json.loads(file.read_text())["global_step"]] = str(file.parent)
    return steps[max(steps)] if steps else None
