"""Base models are made once for each set of settings, kept in the cache, and copied out on request."""

import os
import shutil
from pathlib import Path

from zerorl import load_spec
from zerorl.extend import RunSpec, ZerorlError
from zerorl.extend.running import DEFAULTS, Overrides, Pretrained, pairs
from zerorl.extend.system import brief_interrupt, exclusive, read_json, replacing, say, write_json
from zerorl.methods.testbed.blank import write_blank_model
from zerorl.methods.testbed.spec import TESTBED, PretrainSpec

RECORD = "pretrain.json"


class TestbedModel(Pretrained):
    def __init__(self, spec: RunSpec) -> None:
        super().__init__(TESTBED)
        self.recipe, self.device = spec.pretrain, spec.device

    def folder(self, needs_weights: bool = False) -> str:
        return str(base_model(self.recipe, self.device) if needs_weights else blank_model(self.recipe))


@brief_interrupt()
def pretrain(overrides: Overrides = None, out: str | os.PathLike[str] | None = None) -> Path:
    """Make the testbed's base model, unless the cache has it, and return its Hugging Face folder.

    `overrides` are the `pretrain` settings, as in `{"backtrack": 0.02}`, and `device`. The model is copied to `out`.
    """
    own = {key if key == "device" else f"pretrain.{key.removeprefix('pretrain.')}": v for key, v in pairs(overrides)}
    spec = load_spec(DEFAULTS, own | {"model": TESTBED})
    if out is None:
        return base_model(spec.pretrain, spec.device)
    folder = Path(out).expanduser()
    if (folder / RECORD).is_file():
        _check_same(folder, spec.pretrain)
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise ZerorlError(f"{folder} holds other files. Choose a new or empty folder for the model.")
    else:
        folder.mkdir(parents=True, exist_ok=True)  # A place that cannot be written is found out before the training.
    for file in sorted(base_model(spec.pretrain, spec.device).iterdir(), key=lambda file: file.name != RECORD):
        if not (folder / file.name).exists():  # The record goes first, so that a broken copy can be finished.
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
    return folder


def blank_model(spec: PretrainSpec) -> Path:
    """A folder with the model's configuration and tokenizer. Making it takes a moment, and no training."""
    with exclusive(spec.folder / "blank") as folder:
        if not folder.exists():
            with replacing(folder) as partial:
                write_blank_model(spec, partial)
    return folder


def base_model(spec: PretrainSpec, device: str) -> Path:
    """The pretrained model's folder. If another process is making the same one, this waits for it."""
    with exclusive(spec.folder / "testbed") as folder:
        if not folder.exists():
            from zerorl.methods.testbed.training import train

            blank, checkpoint = blank_model(spec), spec.folder / "learner.pt"
            say(f"Pretraining a base model in {spec.folder}.")
            policy, log = train(spec, blank, checkpoint, device)
            with replacing(folder) as partial:
                shutil.copytree(blank, partial)
                policy.save(partial)
                record = {"settings": spec.model_dump(mode="json"), "weights": policy.model.num_parameters()}
                write_json(partial / RECORD, record | {"hardware": policy.describe(), "log": log})
            checkpoint.unlink()
    return folder


def _check_same(folder: Path, spec: PretrainSpec) -> None:
    stored = PretrainSpec().model_dump(mode="json") | read_json(folder / RECORD, "settings")["settings"]
    for key, value in spec.model_dump(mode="json").items():
        if stored[key] != value:
            raise ZerorlError(
                f"{folder} holds another base model: pretrain.{key} is {stored[key]!r} there, not {value!r}.\n"
                "Choose another folder."
            )
