"""All of a testbed model's folder but its weights: enough to check a spec and measure prompts before pretraining."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from zerorl.extend import PromptSpec
from zerorl.extend.running import build_prompt
from zerorl.extend.system import write_json, write_text
from zerorl.methods.testbed.corpus import END
from zerorl.methods.testbed.spec import HEAD_WIDTH, PretrainSpec

CONTEXT = 1024


def write_blank_model(spec: PretrainSpec, folder: Path) -> None:
    from transformers import Qwen3Config

    tokenizer = _train_tokenizer(spec)
    (end,) = tokenizer(END).input_ids
    heads = spec.width // HEAD_WIDTH
    shape: dict[str, Any] = {"hidden_size": spec.width, "intermediate_size": 3 * spec.width, "head_dim": HEAD_WIDTH}
    shape |= {"num_hidden_layers": spec.layers, "num_attention_heads": heads, "num_key_value_heads": heads}
    config = Qwen3Config(vocab_size=len(tokenizer), max_position_embeddings=CONTEXT, eos_token_id=end, **shape)
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_text(
        folder / "corpus-sample.txt", "\n".join("".join(map("".join, page)) for page in spec.text.pages(spec, 1))
    )
    prompt = PromptSpec(style="plain", template=spec.text.TEMPLATE)
    write_json(
        folder / "prompt.json", asdict(build_prompt(prompt, tokenizer, [end])) | {"settings": prompt.model_dump()}
    )


def _train_tokenizer(spec: PretrainSpec) -> Any:
    """Byte-level BPE, which can spell any text. It depends only on the corpus, so its bases share their ids."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    inner = Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(spec.text.PIECE), "isolated"), as_bytes])
    inner.decoder = decoders.ByteLevel()
    varied = PretrainSpec(verify=0.25, backtrack=0.25, problems_per_step=200)
    sample = spec.text.pages(varied, 0)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False)
    inner.train_from_iterator([text for page in sample for pair in page for text in pair], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<|endoftext|>", pad_token="<|endoftext|>")
