"""Find the model that `RUN` or `RUN@STEP` names, and the prompt that it was trained with."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from zerorl import migrations
from zerorl.errors import ZerorlError
from zerorl.plugins import registry
from zerorl.system.digests import model_digest
from zerorl.system.files import read_json, read_lines

STARTING_MODEL = "the starting model"
"""The key of its digest among the inputs in `run.json`."""


def split_step(reference: str) -> tuple[Path, int | None]:
    """The folder and the step of `RUN@STEP`. A folder whose own name ends like that is taken as it is."""
    match = re.fullmatch(r"(.+)@(\d{1,9})", reference)
    if match and not Path(reference).expanduser().exists():
        return Path(match[1]).expanduser(), int(match[2])
    return Path(reference).expanduser(), None


def is_run(reference: str) -> bool:
    return (split_step(reference)[0] / "run.json").is_file()


def kept_model(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step:05d}"


def kept_models(run: Path) -> dict[int, Path]:
    return {int(path.name.removeprefix("step-")): path for path in sorted(run.glob("checkpoints/step-*[0-9]"))}


def sft_folder(run: Path) -> Path | None:
    """Where a study keeps the SFT result that one of its runs has logged. It is known by its first step's metrics."""
    candidates = sorted(run.resolve().parent.parent.parent.glob("shared/sft-*/metrics.json"))
    first = (
        next((row for row in read_lines(run / "metrics.jsonl", "step") if row["step"] == 1), {}) if candidates else {}
    )
    return next((file.parent for file in candidates if json.loads(file.read_text())[0].items() <= first.items()), None)


def find_model(reference: str, spec: Any) -> str:
    """The folder or hub id of the weights that `reference` names. `spec` is that run's own."""
    run, step = split_step(reference)
    spec = spec.ending_at(read_json(run / "run.json", "format_version").get("ended_after"))
    sft = (sft_folder(run) or run / "sft") / "model"
    folders = {spec.sft_steps: sft, **kept_models(run), spec.last_step: run / "model"}
    models = {at: str(folder) for at, folder in folders.items() if folder.is_dir()} | {0: spec.model}
    if (wanted := spec.last_step if step is None else step) in models:
        return models[wanted] if wanted or spec.is_served else _starting_model(run, spec)
    cause = "has not finished" if step is None else f"has no model of step {step}"
    raise ZerorlError(
        f"The run {run} {cause}. Name one of its steps, as in {run}@{max(models)}: "
        f"{', '.join(map(str, sorted(models)))}.\nA run with keep_checkpoints=all keeps the model of every checkpoint."
    )


def _starting_model(run: Path, spec: Any) -> str:
    """A branch begins in its parent's folder. If the parent has been extended since, those weights have moved."""
    info = read_json(run / "run.json", "format_version")
    model = registry.find("model", "default")(spec).source()
    for candidate in (model, *map(str, kept_models(Path(model).parent).values())):
        with suppress(OSError, ValueError):  # A path that is gone is taken for the id of a model on the hub.
            if began_with(info, candidate):
                return candidate
    raise ZerorlError(
        f"The weights that {run} began with are gone from {spec.model}. Put them back there, or name them directly."
    )


def began_with(info: Mapping[str, Any], model: str) -> bool:
    """Whether the run with this `run.json` started from the weights that are now in `model`."""
    if migrations.is_earlier(info):
        return migrations.began_with(info, model)
    return info["inputs"][STARTING_MODEL] == model_digest(model)


def saved_prompt(model: str) -> dict[str, Any]:
    """The prompt settings that a model saved by zerorl was trained with; empty for any other model."""
    if not (file := Path(model).expanduser() / "prompt.json").is_file():
        return {}
    saved = read_json(file, "before")
    return saved.get("settings") or migrations.prompt_settings(saved)


def model_label(model: str) -> str:
    """A short name for reports. A model in a run's folder is called after the run."""
    path = Path(model)
    if path.parent.name == "checkpoints" and (step := re.fullmatch(r"step-(\d+)", path.name)):
        return f"{path.parent.parent.name}@{int(step[1])}"
    return path.parent.name or path.name if path.name == "model" else path.name
