"""Direct preference optimisation (Rafailov et al., 2023) by TRL's `DPOTrainer`, on the model's own tokens only."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import DPOConfig, DPOTrainer
from trl.trainer.dpo_trainer import DataCollatorForPreference

from zerorl.policy.model import Policy
from zerorl.records import Episode
from zerorl.spec import RunSpec
from zerorl.train.offline import IN_ORDER, UNTAUGHT, configure, sequences, train

SIDES = ("chosen", "rejected")
METRICS = {"margin": "rewards/margins", "preferred": "rewards/accuracies"}


class _Trainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset


class _Collator(DataCollatorForPreference):
    """TRL's own counts everything after one prompt, which would include what an environment said."""

    def torch_call(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        masks = [torch.tensor(example[f"{side}_mask"]) for side in SIDES for example in examples]
        batch = super().torch_call([example | {"prompt_ids": []} for example in examples])
        return batch | {"completion_mask": pad_sequence(masks, batch_first=True)}


def prefer(policy: Policy, pairs: Sequence[Sequence[Episode]], spec: RunSpec, scratch: Path) -> list[dict[str, Any]]:
    """Train `policy` on pairs of a won and a lost episode, resuming from `scratch`. Returns each step's metrics."""
    dpo, size = spec.dpo, spec.dpo.pairs_per_step
    rows = list(islice(cycle(map(_row, pairs)), dpo.steps * size))
    longest = 2 * max(len(row[f"{side}_ids"]) for row in rows for side in SIDES)
    config = configure(
        DPOConfig,
        policy,
        spec,
        scratch,
        size,
        longest,
        max_steps=dpo.steps,
        learning_rate=dpo.learning_rate,
        beta=dpo.beta,
        precompute_ref_log_probs=True,  # before a checkpoint is loaded, and without a second model
        remove_unused_columns=False,
        **IN_ORDER,
    )
    model, data = policy.adapter or policy.model, Dataset.from_list(rows)
    trainer = _Trainer(model, None, config, _Collator(0), data, processing_class=policy.tokenizer)
    tokens = [sum(row["chosen_mask"] + row["rejected_mask"]) for row in rows]
    logs = train(trainer, "dpo", spec, tokens, METRICS)
    policy.model.eval()
    return logs


def _row(pair: Sequence[Episode]) -> dict[str, list[int]]:
    row: dict[str, list[int]] = {}
    for side, episode in zip(SIDES, pair, strict=True):
        (whole,) = sequences(episode, slips=True)
        row |= {f"{side}_ids": whole["input_ids"], f"{side}_mask": [int(n != UNTAUGHT) for n in whole["labels"]]}
    return row
