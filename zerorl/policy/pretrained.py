"""The small files of a pretrained model: enough to check a spec and measure prompts before any weights load."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.policy.prompt import Prompt, build_prompt
from zerorl.seeds import derive
from zerorl.spec.run import RunSpec
from zerorl.system.digests import model_digest, text_digest
from zerorl.system.files import cache_folder, replacing, write_json
from zerorl.system.locks import exclusive


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Turn a failure to fetch or read `model` into a message."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    if model.startswith((".", "/", "~")) and not Path(model).is_dir():
        raise ZerorlError(f"The model folder {model} does not exist. Set model to a folder or a Hugging Face id.")
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise ZerorlError(
            f"Cannot load the model '{model}': {brief(error)}.\n"
            "Set model to a causal model's Hugging Face id, or to a folder written by save_pretrained."
        ) from error


def load_tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    with loading(model):
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        if not tokenizer("1 + 1", add_special_tokens=False).input_ids:
            raise ValueError("it has no tokenizer files")
        return tokenizer


def load_prompt(spec: RunSpec) -> tuple[Prompt, Any]:
    """The prompt that `spec` describes, without any worked examples, and the model's tokenizer."""
    tokenizer = load_tokenizer(spec.pretrained())
    return build_prompt(spec.prompt, tokenizer, end_ids(spec.pretrained())), tokenizer


def check_same_tokens(spec: RunSpec, teacher: str, reason: str) -> None:
    if load_tokenizer(teacher).get_vocab() != load_tokenizer(spec.pretrained()).get_vocab():
        raise ZerorlError(
            f"{reason}, and {teacher} has another tokenizer than {spec.model}. "
            "Choose a larger model of the same family."
        )


def load_config(model: str) -> Any:
    from transformers import AutoConfig

    with loading(model):
        return AutoConfig.from_pretrained(model, trust_remote_code=False).get_text_config()


def with_config(model: str, changes: dict[str, Any], needs_weights: bool) -> str:
    """A folder of links to the files of `model`, with a changed `config.json`. transformers and vLLM both read it."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.model", "*.jinja", *["model*.safetensors"] * needs_weights]
    with loading(model):
        source = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns)).resolve()
    files = sorted(file for file in source.iterdir() if file.is_file() and file.name != "config.json")
    config = json.loads((source / "config.json").read_text(encoding="utf-8")) | changes
    key = derive(config, [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    with exclusive(cache_folder().absolute() / "configured" / f"{key:016x}") as folder:
        if not folder.exists():
            with replacing(folder) as partial:
                write_json(partial / "config.json", config)
                for file in files:
                    (partial / file.name).symlink_to(file)
    return str(folder)


def end_ids(model: str) -> list[int]:
    """The tokens on which the model itself ends a text."""
    from transformers import GenerationConfig

    ids = getattr(load_config(model), "eos_token_id", None)
    with suppress(OSError):
        config = GenerationConfig.from_pretrained(model)
        ids = getattr(config, "own_eos_token_id", None) or config.eos_token_id or ids
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)


def save_stop_rules(model: Path, prompt: Prompt, tokenizer: Any) -> None:
    """Have `generate` and vLLM end a saved model's responses on the tokens that ended them in training.

    The strings go under `stop`. As `stop_strings`, they would make `generate` fail unless it were given a tokenizer.
    """
    file = model / "generation_config.json"
    config = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    config |= {"eos_token_id": prompt.stop_ids(tokenizer), "own_eos_token_id": prompt.end_ids, "stop": prompt.stop}
    write_json(file, config | {"_from_model_config": False})


def model_identity(spec: RunSpec) -> str:
    """A digest of the untrained model's files or, for a server's model, of what the method knows it by."""
    if own := next(filter(None, (method.model_identity(spec) for method in spec.methods)), None):
        return text_digest(repr(own))
    with loading(model := spec.pretrained(needs_weights=True)):
        return model_digest(model)


def prompt_room(model: str, response_tokens: int) -> int:
    """The tokens of the model's context that are left for a prompt."""
    context = getattr(load_config(model), "max_position_embeddings", None) or 10**9
    if response_tokens >= context:
        raise ZerorlError(
            f"A response takes up to {response_tokens:,} tokens, and {model} reads {context:,} in all. "
            "Lower max_new_tokens."
        )
    return context - response_tokens
