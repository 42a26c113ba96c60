"""A pretrained model's small files: enough to check a spec and measure prompts before any weights load."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from zerorl.errors import ZerorlError, brief
from zerorl.model.prompt import Prompt, build_prompt
from zerorl.model.vision import vision_of
from zerorl.spec.task import PromptSpec
from zerorl.system.adapter_folders import base_of, plain_lora
from zerorl.system.digests import model_digest
from zerorl.system.files import write_json


class Pretrained:
    """A model before its weights load. A method that makes, changes or serves a model subclasses this."""

    settings: object = None
    """Whatever else than its files decides what it writes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.adapter = plain_lora(name)
        """The folder of a LoRA adapter. `folder` is then that of its base."""

    def folder(self, needs_weights: bool = False) -> str:
        """The folder or hub id that it loads from. The weights need only be there if they are asked for."""
        return base_of(self.adapter) if self.adapter else self.name

    def source(self) -> str:
        """What to name as a model to get these weights."""
        return str(self.adapter or self.folder(needs_weights=True))

    def digest(self) -> str:
        with loading(self.folder(needs_weights=True)):
            return model_digest(self.source())

    def adapt(self, policy: Any) -> None:
        """Change the policy once it has loaded, such as by giving it another attention."""

    def config(self) -> Any:
        return load_config(self.folder())

    def tokenizer(self) -> Any:
        """Its `name_or_path` is that of the whole model, which decides how images become tokens."""
        has_own = self.adapter and (self.adapter / "tokenizer_config.json").is_file()
        tokenizer = load_tokenizer(str(self.adapter) if has_own else self.folder())
        tokenizer.name_or_path = self.folder()
        return tokenizer

    def vision(self) -> Any:
        with loading(self.folder()):
            return vision_of(self.folder())

    def end_ids(self) -> list[int]:
        """The tokens on which the model itself ends a text."""
        from transformers import GenerationConfig

        ids = getattr(self.config(), "eos_token_id", None)
        with suppress(OSError):
            config = GenerationConfig.from_pretrained(self.folder())
            ids = getattr(config, "own_eos_token_id", None) or config.eos_token_id or ids
        return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)

    def prompt(self, spec: PromptSpec, if_chat: PromptSpec | None = None) -> tuple[Prompt, Any]:
        """The prompt without worked examples, and the tokenizer. A model with a chat template gets `if_chat`."""
        tokenizer = self.tokenizer()
        return build_prompt(
            if_chat if if_chat and tokenizer.chat_template else spec, tokenizer, self.end_ids()
        ), tokenizer

    def prompt_room(self, response_tokens: int) -> int:
        """The tokens of the model's context that are left for a prompt."""
        context = getattr(self.config(), "max_position_embeddings", None) or 10**9
        if response_tokens >= context:
            raise ZerorlError(
                f"A response takes up to {response_tokens:,} tokens, and {self.name} reads {context:,} in all. "
                "Lower max_new_tokens."
            )
        return context - response_tokens

    def check_same_tokens(self, teacher: str, reason: str) -> None:
        if Pretrained(teacher).tokenizer().get_vocab() != self.tokenizer().get_vocab():
            raise ZerorlError(
                f"{reason}, and {teacher} has another tokenizer than {self.name}. "
                "Choose a larger model of the same family."
            )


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


def load_config(model: str) -> Any:
    from transformers import AutoConfig

    with loading(model):
        return AutoConfig.from_pretrained(model, trust_remote_code=False).get_text_config()


def save_stop_rules(model: Path, prompt: Prompt, tokenizer: Any) -> None:
    """Have `generate` and vLLM end a saved model's responses on the tokens that ended them in training.

    The strings go under `stop`. As `stop_strings`, they would make `generate` fail unless it were given a tokenizer.
    """
    file = model / "generation_config.json"
    config = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    config |= {"eos_token_id": prompt.stop_ids(tokenizer), "own_eos_token_id": prompt.end_ids, "stop": prompt.stop}
    write_json(file, config | {"_from_model_config": False})
