"""This package has all that the code knows of what formats 1 and 2 stored. Resuming such a run makes it format 3.

Each format only adds keys to the one before, so what is here fills in what an earlier one did not record.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from zerorl.records import ChatQuestion, Problem
from zerorl.system.digests import text_digest
from zerorl.system.text import read_text

ONLY_TRAINING = ("seed", "recipe", "grpo.", "sft.", "lora.", "reward.")
"""Without `data.pass_rate`, these settings change neither the problems nor the starting weights."""


def is_earlier(info: Mapping[str, Any]) -> bool:
    """Whether this `run.json` is of format 1 or 2."""
    return "inputs" not in info


def settings(flat: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had the engine trl-vllm, whose checkpoints are those of the engine trl."""
    return flat | {"engine": "trl"} if flat.get("engine") == "trl-vllm" else flat


def prompt_settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1's `prompt.json` has only the text around the question. That is enough, except in the chat style."""
    template = None if saved["style"] == "chat" else f"{saved['before']}{{question}}{saved['after']}"
    return {"style": saved["style"], "stop": saved["stop"], "shots": 0, "system": None, "template": template}


def unobserved_steps(plugin_state: Mapping[str, Any], step: int) -> range:
    """The steps that a built-in sampler must observe again, since a checkpoint of format 2 does not hold its state."""
    return range(0) if "sampler" in plugin_state.get("states", ()) else range(1, step + 1)


def training_history(model: Path) -> tuple[list[Path], str | None]:
    """For a saved model with no `trained_on.json`: the episode files that it learnt from, and its run's own model."""
    examples = list(model.parent.glob("examples.jsonl")) if model.name == "model" else []
    kept = re.fullmatch(r"step-(\d+)", model.name) if model.parent.name == "checkpoints" else None
    for run in model.parents[:2]:
        if (run / "run.json").is_file() and (examples or kept or model == run / "model"):
            steps = [re.fullmatch(r"(\d+)-train-(training|sft|dpo)", file.stem) for file in run.glob("episodes/*")]
            files = [run / f"episodes/{s[0]}.jsonl" for s in steps if s and (not kept or int(s[1]) <= int(kept[1]))]
            return examples or files, yaml.load(read_text(run / "spec.yaml", 2**20), yaml.BaseLoader)["model"]
    return examples, None


def began_with(info: Mapping[str, Any], model: str) -> bool:
    """Format 2 recorded 256 samples of each weight file, and nothing of a hub model. Format 1 recorded nothing."""
    digest = hashlib.sha256()
    for path in sorted(Path(model).glob("*.safetensors")):
        with path.open("rb") as file:
            for start in range(0, size := path.stat().st_size, max(4096, size // 256)):
                file.seek(start)
                digest.update(file.read(4096))
    return info.get("model_hash") in (None, digest.hexdigest())


def compared_by_content(info: Mapping[str, Any]) -> tuple[str, ...]:
    """The settings whose names need not agree. Of a model on the hub, only the name was recorded."""
    return ("data.source", "data.folder", "model") if info.get("model_hash") else ("data.source", "data.folder")


def changed_problems(info: Mapping[str, Any], flat: Mapping[str, Any], task: Any, is_finished: bool) -> list[str]:
    """The digests of the problems were taken after the pass-rate filter. A run that goes on checks those itself."""
    parts: list[list[Problem]] = [task.train, *task.sets.values()]
    if flat["prompt.style"] == "chat" and any(isinstance(p.question, ChatQuestion) for part in parts for p in part):
        return ["its conversations were sent as one message, and now keep their roles"]
    if flat["data.pass_rate"]:
        return ["its problems before data.pass_rate were not recorded"] if is_finished else []
    columns = text_digest("".join(ascii([problem.extra for problem in part]) for part in parts))
    return [] if info["data_hash"] == task.hash() and info.get("extra_hash") in (None, columns) else ["the problems"]


def difference(run: Mapping[str, Any], others: Iterable[Mapping[str, Any]]) -> str | None:
    """An earlier study recorded no digests of its own, so each run's `run.json` is held against those of the others."""
    for other in others:
        ours, theirs = run["settings"], other["settings"]
        for name, digest in run.get("code", {}).items():
            if other.get("code", {}).get(name, digest) != digest:
                return name
        if ours["data.pass_rate"] or any(
            ours[key] != theirs[key] and not key.startswith(ONLY_TRAINING) for key in ours
        ):
            continue
        for key, name in (("data_hash", "the data"), ("model_hash", "the starting model")):
            if len({run.get(key), other.get(key)} - {None}) > 1:
                return name
    return None
