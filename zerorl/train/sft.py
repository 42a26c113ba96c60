"""Supervised fine-tuning by TRL's `SFTTrainer`, on token ids that are exactly those a rollout would have."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from zerorl.model.policy import Policy
from zerorl.records import Episode
from zerorl.spec.training import SftSpec
from zerorl.train.trl_trainer import IGNORE_INDEX, IN_ORDER, TrainerSettings, configure, sequences, train


def fine_tune(
    policy: Policy, episodes: Sequence[Episode], sft: SftSpec, spec: TrainerSettings, scratch: Path
) -> list[dict[str, Any]]:
    """Train `policy` on `episodes`, in order and round again, resuming from `scratch`. Returns each step's metrics."""
    size = sft.examples_per_step
    rows = list(islice(cycle(row for episode in episodes for row in sequences(episode)), sft.steps * size))
    own = {"max_steps": sft.steps, "learning_rate": sft.learning_rate, "dataset_kwargs": {"skip_prepare_dataset": True}}
    longest = max(len(row["input_ids"]) for row in rows)
    config = configure(SFTConfig, policy, spec, scratch, size, longest, **IN_ORDER, **own)
    model, data = policy.adapter or policy.model, Dataset.from_list(rows)
    trainer = SFTTrainer(model, config, train_dataset=data, processing_class=policy.tokenizer)
    tokens = [sum(label != IGNORE_INDEX for label in row["labels"]) for row in rows]
    return train(trainer, "sft", spec.checkpoint_every, tokens, {})
