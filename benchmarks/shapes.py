"""Models with random weights, which cost what the real ones do and need no download."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

from zerorl.problems.generated import generate

QWEN_05B = {"vocab_size": 151_936, "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24}
QWEN_05B |= {"num_attention_heads": 14, "num_key_value_heads": 2}
TINY = {"vocab_size": 1024, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}


def save_random_model(folder: Path, shape: dict[str, Any]) -> str:
    """Its tokenizer knows the words of the generated problems, and is filled up to the shape's vocabulary."""
    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1000, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    words.train_from_iterator([f"Question: {p.question}\nAnswer:" for p in generate("stories", 500)], trainer)
    folder.mkdir(parents=True)
    vocabulary, merges = models.BPE.read_file(*words.model.save(str(folder)))
    vocabulary |= {f"w{i}": i for i in range(len(vocabulary), shape["vocab_size"])}
    words.model = models.BPE(vocabulary, merges)
    for file in folder.iterdir():
        file.unlink()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|endoftext|>").save_pretrained(folder)
    torch.manual_seed(0)
    config = Qwen2Config(**shape, tie_word_embeddings=True, eos_token_id=0, bos_token_id=0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
