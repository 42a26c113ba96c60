"""Models with random weights, which cost what the real ones do and need no download."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from string import ascii_lowercase
from typing import Any
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from zerorl.problems.generated import generate


def _shape(vocabulary: int, width: int, inner: int, layers: int, heads: int, key_heads: int) -> dict[str, Any]:
    sizes = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": key_heads, "tie_word_embeddings": True}


QWEN_05B = _shape(151_936, 896, 4864, 24, 14, 2)
QWEN_15B = _shape(151_936, 1536, 8960, 28, 12, 2)
QWEN_7B = _shape(152_064, 3584, 18_944, 28, 28, 4) | {"tie_word_embeddings": False}
QWEN3 = {"model_type": "qwen3", "head_dim": 128}
QWEN3_06B = _shape(151_936, 1024, 3072, 28, 16, 8) | QWEN3
QWEN3_17B = _shape(151_936, 2048, 6144, 28, 16, 8) | QWEN3
SHAPES = {
    "Qwen/Qwen2.5-0.5B": QWEN_05B,
    "Qwen/Qwen2.5-Math-1.5B": QWEN_15B | {"max_position_embeddings": 4096},
    "Qwen/Qwen2.5-Math-7B": QWEN_7B | {"max_position_embeddings": 4096},
    "Qwen/Qwen3-0.6B-Base": QWEN3_06B,
    "Qwen/Qwen3-1.7B-Base": QWEN3_17B,
}
PUBLISHED = {"dtype": "bfloat16"}
"""As Qwen's weights are saved."""
SMOLLM2_135M = _shape(49_152, 576, 1536, 30, 9, 3) | {"model_type": "llama"}
SMALL = _shape(1024, 128, 512, 4, 4, 2)
TINY = _shape(1024, 64, 128, 2, 4, 2)


def save_random_model(folder: Path, shape: dict[str, Any]) -> str:
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(save_shape(folder, shape))).save_pretrained(folder)
    return str(folder)


@contextmanager
def random_weights(device: str) -> Iterator[None]:
    """Have a folder from `save_shape` load with weights that are made on the spot, which spares the disk."""

    def make(folder: str, dtype: torch.dtype, **_: Any) -> Any:
        torch.manual_seed(0)
        with torch.device(device):
            return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=dtype)

    with patch.object(AutoModelForCausalLM, "from_pretrained", make):
        yield


def save_shape(folder: Path, shape: dict[str, Any]) -> str:
    """All but the weights. The tokenizer knows the generated problems' words, and made-up ones fill it up."""
    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1000, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    words.train_from_iterator([f"Question: {p.question}\nAnswer:" for p in generate("stories", 500)], trainer)
    folder.mkdir(parents=True)
    vocabulary, merges = models.BPE.read_file(*words.model.save(str(folder)))
    made_up = (
        word for letters in product(ascii_lowercase, repeat=4) if (word := "Ġ" + "".join(letters)) not in vocabulary
    )
    vocabulary |= dict(zip(made_up, range(len(vocabulary), shape["vocab_size"]), strict=False))
    words.model = models.BPE(vocabulary, merges)
    for file in folder.iterdir():
        file.unlink()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|endoftext|>").save_pretrained(folder)
    AutoConfig.for_model(**{"model_type": "qwen2"} | shape, eos_token_id=0, bos_token_id=0).save_pretrained(folder)
    return str(folder)
