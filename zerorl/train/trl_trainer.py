"""Drive a TRL trainer: episodes as token sequences, its settings, and a training loop that resumes and reports."""

import json
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, TrainingArguments

from zerorl.errors import DivergedError, ZerorlError
from zerorl.model.hardware import Hardware
from zerorl.model.policy import Policy
from zerorl.model.saving import full_disk_as_oserror
from zerorl.records import Episode
from zerorl.system.integrity import is_intact_folder, seal
from zerorl.system.interrupts import deferring_interrupt
from zerorl.system.progress import bar, show_step

IGNORE_INDEX = -100
# transformers 5.23 renamed this setting.
CHECKPOINTING = (
    f"{'activation' if hasattr(TrainingArguments, 'activation_checkpointing') else 'gradient'}_checkpointing"
)
IN_ORDER = {"train_sampling_strategy": "sequential", "lr_scheduler_type": "linear", "max_length": None}


def sequences(episode: Episode, inadmissible: bool = False) -> list[dict[str, list[int]]]:
    """One sequence for each run of turns that continue each other. Only the model's own tokens have labels.

    A turn whose action was not admissible has none, unless `inadmissible` is set.
    """
    rows: list[dict[str, list[int]]] = []
    for turn in episode.turns:
        goes_on = rows and turn.prompt_ids[: len(rows[-1]["labels"])] == rows[-1]["input_ids"]
        labels = rows.pop()["labels"] if goes_on else []
        labels += [IGNORE_INDEX] * (len(turn.prompt_ids) - len(labels))
        labels += (
            [IGNORE_INDEX] * len(turn.ids) if turn.move and not (inadmissible or turn.move.admissible) else turn.ids
        )
        rows.append({"input_ids": turn.prompt_ids + turn.ids, "labels": labels})
    return [row for row in rows if max(row["labels"]) != IGNORE_INDEX]


@dataclass(frozen=True)
class TrainerSettings:
    """What every TRL trainer of a run has in common."""

    seed: int
    batch_tokens: int | None
    max_new_tokens: int
    checkpoint_every: int


def configure(
    kind: Any, policy: Policy, spec: TrainerSettings, out: Path | str, size: int, tokens: int, **own: Any
) -> Any:
    """A config of the class `kind`, for updates of `size` rows that each take up to `tokens`."""
    fitting = max(1, policy.hardware.batch_tokens(spec.batch_tokens, spec.max_new_tokens) // tokens)
    per_pass = max(n for n in range(1, size + 1) if size % n == 0 and n <= fitting)
    recomputes = policy.hardware.recomputes(spec.max_new_tokens) and policy.model.supports_gradient_checkpointing
    config = kind(
        output_dir=str(out),
        per_device_train_batch_size=per_pass,
        gradient_accumulation_steps=size // per_pass,
        use_cpu=policy.hardware.device.type == "cpu",
        bf16=policy.hardware.dtype == torch.bfloat16,
        fp16=policy.hardware.dtype == torch.float16,
        dataloader_pin_memory=False,
        seed=spec.seed,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
        **{CHECKPOINTING: recomputes} | own,
    )
    config._n_gpu = min(config.n_gpu, 1)  # left alone, the trainer spreads over every GPU and multiplies the batch
    _keep_to(policy.hardware, config)
    return config


def _keep_to(hardware: Hardware, config: Any) -> None:
    """transformers takes the first GPU whichever is asked for, and TRL uses Triton wherever that is installed."""
    config._setup_devices = config.distributed_state.device = hardware.device
    if hardware.kind == "cuda":
        torch.cuda.set_device(hardware.device.index or 0)
        if not hardware.has_triton_kernels:
            from trl.kernels import chunked_logprob
            from trl.trainer import utils

            chunked_logprob._TRITON_AVAILABLE = False
            vars(utils)["is_triton_available"] = lambda: False


def train(trainer: Any, stage: str, checkpoint_every: int, tokens: Sequence[int], more: Mapping[str, str]) -> list[Any]:
    """Each step's metrics. `tokens` are those that each row teaches, and `more` gives our names for TRL's metrics."""
    steps, scratch = trainer.args.max_steps, Path(trainer.args.output_dir)
    trainer.remove_callback(PrinterCallback)
    try:
        with (
            bar(stage.upper(), steps, leave=True) as progress,
            full_disk_as_oserror(),
            deferring_interrupt(lambda: True) as interrupted,
        ):
            trainer.add_callback(_Steps(stage.upper(), progress, checkpoint_every, interrupted))
            trainer.train(resume_from_checkpoint=_last_checkpoint(scratch))
    except OSError as error:
        raise ZerorlError(
            f"Cannot write to {scratch}: {error.strerror or error}. Make room, then try again."
        ) from error
    names, size = {name: name for name in ("loss", "grad_norm", "learning_rate")} | dict(more), len(tokens) // steps
    return [
        {
            "step": log["step"],
            "time/step": log["seconds"],
            **{f"{stage}/{ours}": log[theirs] for ours, theirs in names.items()},
            f"{stage}/tokens": sum(tokens[(log["step"] - 1) * size : log["step"] * size]),
        }
        for log in trainer.state.log_history
        if "loss" in log
    ]


class _Steps(TrainerCallback):
    """Times each step, stops on a loss that is not finite, and checkpoints except where the model is saved anyway."""

    def __init__(self, stage: str, progress: Any, every: int, interrupted: threading.Event) -> None:
        self.stage, self.progress, self.every, self.interrupted = stage, progress, every, interrupted
        self.start = 0.0

    def on_step_begin(self, args: Any, *_: Any, **__: Any) -> None:
        Hardware(args.device, torch.float32).tidy_memory()
        self.start = time.perf_counter()

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        log = state.log_history[-1]
        if "loss" in log:
            if args.fp16 and not math.isfinite(log["grad_norm"]):  # GradScaler has skipped this step.
                log["grad_norm"] = 0.0
            if not math.isfinite(log["loss"] + log["grad_norm"]):
                raise DivergedError("The loss or its gradient is not finite")
            log["seconds"] = time.perf_counter() - self.start
            is_due = state.global_step % self.every == 0 or self.interrupted.is_set()
            control.should_save = is_due and state.global_step < state.max_steps
            control.should_training_stop |= self.interrupted.is_set()
            show_step(self.progress, self.stage, state.global_step, f"loss {log['loss']:.3f}")

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        seal(Path(args.output_dir, f"checkpoint-{state.global_step}"))


def _last_checkpoint(scratch: Path) -> str | None:
    """The trainer writes its state file last, so a checkpoint is whole if that file is."""
    steps = {}
    for file in scratch.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            steps[json.loads(file.read_text())["global_step"]] = str(file.parent)
    last = steps[max(steps)] if steps else None
    if last and not is_intact_folder(Path(last)):
        raise ZerorlError(f"{last} is damaged. Delete it to train this stage from its first step.")
    return last
