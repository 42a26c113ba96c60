"""Train on pairs of episodes with TRL's `DPOTrainer`. Only the model's own tokens count."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import patch_environment
from datasets import Dataset
from peft import PeftModel
from torch.nn.utils.rnn import pad_sequence
from trl import DPOConfig, DPOTrainer

from zerorl.extend import Episode, RunSpec, ZerorlError
from zerorl.extend.running import build
from zerorl.extend.training import IGNORE_INDEX, IN_ORDER, Policy, configure, sequences, train

SIDES = ("chosen", "rejected")
METRICS = {"margin": "rewards/margins", "preferred": "rewards/accuracies"}


class _Trainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """TRL saves a reference adapter beside the trained one. Finding it, transformers 5.17 loads nothing else."""
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        if isinstance(self.model, PeftModel):
            self.model.load_adapter(resume_from_checkpoint, "default", is_trainable=True)


def train_on_pairs(policy: Policy, pairs: Sequence[Sequence[Episode]], spec: RunSpec, scratch: Path) -> list[Any]:
    """Each pair is a won and a lost episode. Training resumes from `scratch`, and returns each step's metrics."""
    dpo, size = spec.dpo, spec.dpo.pairs_per_step
    rows = list(islice(cycle(map(_row, pairs)), dpo.steps * size))
    longest = 2 * max(len(row[f"{side}_ids"]) for row in rows for side in SIDES)
    own = {"max_steps": dpo.steps, "learning_rate": dpo.learning_rate, "beta": dpo.beta, "remove_unused_columns": False}
    # The reference's log-probabilities are computed before a checkpoint is loaded, and without a second model.
    config = configure(
        DPOConfig,
        policy,
        build.trainer_settings(spec),
        scratch,
        size,
        longest,
        precompute_ref_log_probs=True,
        **own,
        **IN_ORDER,
    )
    is_packed = any(row[f"{side}_positions"].count(0) > 1 for row in rows for side in SIDES)
    if is_packed and not policy.can_pack:
        raise ZerorlError(
            f"An episode's turns do not continue each other, and {spec.model} cannot read them as one packed row. "
            "Keep whole transcripts, or choose a model that supports prefix-packed attention."
        )

    def collate(examples: list[dict[str, Any]]) -> dict[str, Any]:
        """TRL's own collator counts everything after one prompt, which would include what an environment said."""

        def padded(column: str) -> torch.Tensor:
            return pad_sequence([torch.tensor(row[f"{side}_{column}"]) for side in SIDES for row in examples], True)

        lengths = torch.tensor([len(row[f"{side}_ids"]) for side in SIDES for row in examples])
        batch = {"input_ids": padded("ids"), "completion_mask": padded("mask")}
        batch["attention_mask"] = (torch.arange(int(lengths.max())) < lengths[:, None]).long()
        batch |= {"position_ids": padded("positions")} if is_packed else {}
        references = [key for key in ("ref_chosen_logps", "ref_rejected_logps") if key in examples[0]]
        return batch | {key: torch.tensor([row[key] for row in examples]) for key in references}

    with ExitStack() as stack:
        if is_packed:  # Given no mask, transformers keeps apart the sequences of a row whose positions start again.
            stack.enter_context(policy.model.base_model.register_forward_pre_hook(_without_mask, with_kwargs=True))
        model, data = policy.adapter or policy.model, Dataset.from_list(rows)
        with patch_environment(tqdm_disable=1):  # TRL's own progress bar would fill a log file.
            trainer = _Trainer(model, None, config, collate, data, processing_class=policy.tokenizer)
        tokens = [sum(row["chosen_mask"] + row["rejected_mask"]) for row in rows]
        logs = train(trainer, "dpo", spec.checkpoint_every, tokens, METRICS)
    policy.model.eval()
    return logs


def _without_mask(model: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return arguments, options | {"attention_mask": None}


def _row(pair: Sequence[Episode]) -> dict[str, list[int]]:
    """An episode whose prompts were cut or rewritten between turns has several sequences, laid end to end."""
    row: dict[str, list[int]] = {}
    for side, episode in zip(SIDES, pair, strict=True):
        parts = sequences(episode, inadmissible=True)
        row[f"{side}_ids"] = [token for part in parts for token in part["input_ids"]]
        row[f"{side}_mask"] = [int(label != IGNORE_INDEX) for part in parts for label in part["labels"]]
        row[f"{side}_positions"] = [place for part in parts for place in range(len(part["input_ids"]))]
    return row
