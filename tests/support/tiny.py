"""Tiny models, built without a download."""

import json
import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from zerorl.problems.generated import generate

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPARE_LOGITS = 40
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2, "linear_num_value_heads": 4}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "head_dim": 16}
"""For the kind qwen3_5_text."""
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
"""For the kind qwen3_moe."""


def tokenizer():
    """Like Qwen's: it ships ChatML and names <|im_end|> as its end, though the base model ends on <|endoftext|>."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=480,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator([f"Question: {p.question}\nAnswer:" for p in generate("stories", 300)], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=CHATML
    )


def save_model(folder, kind, spare=SPARE_LOGITS, **extra):
    words = tokenizer()
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
    if kind not in ("gpt2", "bloom"):
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    ids = {"vocab_size": len(words) + spare, "eos_token_id": 0, "bos_token_id": 0, "pad_token_id": None}
    config = AutoConfig.for_model(kind, **sizes | ids | {"max_position_embeddings": 8192} | extra)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def imitate(model, words, texts, steps, masks_padding=True):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for _ in range(steps):
        batch = words(texts(), padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100) if masks_padding else batch.input_ids
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def save_guesser(folder):
    """A model that answers any question with a random digit and stops, so its groups have mixed rewards."""
    save_model(folder, "llama", initializer_range=0.02)
    words, model = tokenizer(), AutoModelForCausalLM.from_pretrained(folder)
    rng = random.Random(0)
    questions = [(p.question, "23456789") for p in generate("stories", 200, [1])]
    questions += [("Tom", "23456"), ("Mia", "56789")] * 40

    def texts():
        return [f"Question: {q}\nAnswer: {rng.choice(digits)}<|endoftext|>" for q, digits in rng.sample(questions, 16)]

    imitate(model, words, texts, 250)
    model.save_pretrained(folder)
    return str(folder)


def save_walker(folder):
    """A model that plays `worlds.Corridor` at random, mostly in well-formed turns."""
    from zerorl.methods.agents.replies import TAGS, write

    words = tokenizer()
    tags = [f"<{slash}{tag}>" for tag in ("action", *TAGS["meta"]) for slash in ("", "/")]
    words.add_tokens([*tags, "left", "right", "fly", "go on"])
    save_model(folder, "llama", initializer_range=0.02)  # its spare logits hold the new tokens
    model, rng = AutoModelForCausalLM.from_pretrained(folder), random.Random(0)

    def game():
        replies = [
            write(rng.choice(TAGS["meta"]), "go on", rng.choice(["left", "right", "right", "fly"])) for _ in "123"
        ]
        return f"Hall {rng.randrange(8)}.\n" + "".join(f"{reply}\nAt {rng.randrange(2)}.\n" for reply in replies)

    imitate(model, words, lambda: [game() for _ in range(16)], 200, masks_padding=False)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def save_caller(folder, programs):
    """A model that runs one of `programs` at random, each a single token, and then guesses a digit."""
    words = tokenizer()
    calls = [f"\n```python\n{program}\n```\n```output" for program in programs]
    words.add_tokens([*calls, "\n```\n"])
    save_model(folder, "llama", initializer_range=0.02)  # its spare logits hold the new tokens
    model, rng = AutoModelForCausalLM.from_pretrained(folder), random.Random(0)
    questions = generate("stories", 50, [1])

    def texts():
        return [
            f"{p.question[-12:]}\nAnswer:{rng.choice(calls)}\n{p.question[: rng.randrange(20)]}\n```\n"
            f"{rng.choice('23456789')}<|endoftext|>"
            for p in rng.sample(questions, 16)
        ]

    imitate(model, words, texts, 120)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def save_seer(folder, text_model):
    """An Idefics3 model around `text_model`, with a random vision encoder. An image is four tokens."""
    from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoTokenizer, Idefics3Processor

    words, text = AutoTokenizer.from_pretrained(text_model), AutoModelForCausalLM.from_pretrained(text_model)
    words.add_special_tokens({"extra_special_tokens": ["<image>", "<fake_token_around_image>", "<global-img>"]})
    vision = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "idefics3",
        text_config=text.config.to_dict(),
        vision_config=vision | {"image_size": 32, "patch_size": 8},
        image_token_id=words.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    model.model.text_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    model.save_pretrained(folder)
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_processor_type": "Idefics3ImageProcessor"}))
    images = AutoImageProcessor.from_pretrained(folder, **sizes)
    (folder / "preprocessor_config.json").unlink()
    Idefics3Processor(images, words, image_seq_len=4, chat_template=CHATML).save_pretrained(folder)
    return str(folder)
