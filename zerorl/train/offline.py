"""What SFT and DPO have in common: episodes as token sequences, and a TRL trainer that resumes and reports."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback

from zerorl.errors import DivergedError, ZerorlError
from zerorl.policy.model import Policy, full_disk_as_oserror
from zerorl.progress import bar
from zerorl.records import Episode
from zerorl.spec import RunSpec

UNTAUGHT = -100
IN_ORDER = {"train_sampling_strategy": "sequential", "lr_scheduler_type": "linear", "max_length": None}


def sequences(episode: Episode, slips: bool = False) -> list[dict[str, list[int]]]:
    """One for each run of turns that go on from each other. Without `slips`, a slip is read but not taught."""
    rows: list[dict[str, list[int]]] = []
    for turn in episode.turns:
        goes_on = rows and turn.prompt_ids[: len(rows[-1]["labels"])] == rows[-1]["input_ids"]
        labels = rows.pop()["labels"] if goes_on else []
        labels += [UNTAUGHT] * (len(turn.prompt_ids) - len(labels))
        labels += [UNTAUGHT] * len(turn.ids) if turn.move and not (slips or turn.move.admissible) else turn.ids
        rows.append({"input_ids": turn.prompt_ids + turn.ids, "labels": labels})
    return [row for row in rows if max(row["labels"]) != UNTAUGHT]


def configure(kind: Any, policy: Policy, spec: RunSpec, out: Path | str, size: int, tokens: int, **own: Any) -> Any:
    """The settings of any TRL trainer, for updates of `size` rows that each take up to `tokens`."""
    fitting = max(1, policy.hardware.batch_tokens(spec) // tokens)
    per_pass = max(n for n in range(1, size + 1) if size % n == 0 and n <= fitting)
    config = kind(
        output_dir=str(out),
        per_device_train_batch_size=per_pass,
        gradient_accumulation_steps=size // per_pass,
        use_cpu=policy.hardware.device.type == "cpu",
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
        **own,
    )
    config._n_gpu = min(config.n_gpu, 1)  # left alone, the trainer spreads over every GPU and multiplies the batch
    return config


def train(trainer: Any, stage: str, spec: RunSpec, tokens: Sequence[int], more: Mapping[str, str]) -> list[Any]:
    """Each step's metrics. `tokens` are those that each row teaches, and `more` gives our names for TRL's metrics."""
    steps, scratch = trainer.args.max_steps, Path(trainer.args.output_dir)
    trainer.remove_callback(PrinterCallback)
    try:
        with bar(stage.upper(), steps, leave=True) as shown, full_disk_as_oserror():
            trainer.add_callback(_Steps(shown, spec.checkpoint_every))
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

    def __init__(self, shown: Any, every: int) -> None:
        self.shown, self.every, self.start = shown, every, 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        log = state.log_history[-1]
        if "loss" in log:
            if not math.isfinite(log["loss"] + log["grad_norm"]):
                raise DivergedError("The loss or its gradient is not finite")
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
