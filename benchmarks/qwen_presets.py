"""Two real steps of each Qwen preset on a CPU, with two random layers of its model's width.

    pip download --no-deps dashscope==1.25.24
    python benchmarks/qwen_presets.py dashscope-1.25.24-py3-none-any.whl [PRESET...]

That package, which is Qwen's maker's, has the real vocabulary, and TRL has the real chat templates. This needs
`tiktoken`, and the presets' own data sets. Only the batch, the length limit and the evaluations are made smaller.
"""

import math
import sys
import tempfile
import zipfile
from importlib.resources import files
from pathlib import Path

from shapes import PUBLISHED, SHAPES, random_weights
from transformers import AutoConfig, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

import zerorl
from zerorl.spec.loading import presets

# Qwen splits text as GPT-4 does, but for taking one digit at a time.
PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
END_OF_TEXT = 151_643


def every_other(completions: list[str], **_: object) -> list[float]:
    return [float(i % 2) for i in range(len(completions))]


SMALL = {"device": "cpu", "max_new_tokens": 8, "eval.limit": 1, "eval.samples": 0, "eval.shots": 0}
SMALL |= {"grpo.steps": 2, "grpo.prompts_per_step": 1, "grpo.samples_per_prompt": 4, "grpo.minibatches": 1}
SMALL |= {
    "reward.custom": every_other,
    "reward.pay_truncated": True,
    "reward.check": False,
}  # Random weights solve nothing, and never stop.


def save_files(folder: Path, model: str, tokenizer: PreTrainedTokenizerFast) -> Path:
    shape = {"model_type": "qwen2"} | SHAPES[model] | PUBLISHED | {"num_hidden_layers": 2}
    AutoConfig.for_model(**shape, eos_token_id=END_OF_TEXT, bos_token_id=END_OF_TEXT).save_pretrained(folder)
    template = "qwen3.jinja" if "Qwen3" in model else "qwen2_5_base.jinja"
    tokenizer.chat_template = (files("trl") / "chat_templates" / template).read_text(encoding="utf-8")
    tokenizer.save_pretrained(folder)
    return folder


def main(wheel: str, *names: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = zipfile.ZipFile(wheel).extract("dashscope/resources/qwen.tiktoken", scratch)
        special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        words = TikTokenConverter(vocabulary, PIECES, extra_special_tokens=special).converted()
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token=special[0])
        assert tokenizer.eos_token_id == END_OF_TEXT
        for name in names or [name for name in presets() if name.startswith("qwen")]:
            with tempfile.TemporaryDirectory() as out, random_weights("cpu"):
                model = save_files(Path(out, "model"), zerorl.load_spec(name).model, tokenizer)
                run = zerorl.run(zerorl.load_spec(name, SMALL | {"model": model}), Path(out, "run"))
                norms = run.metrics["train/grad_norm"].dropna().tolist()
                assert len(norms) == 2 and all(map(math.isfinite, norms)) and all(norms)
                print(f"{name}: {run.status}, with gradient norms of {norms[0]:.3g} and {norms[1]:.3g}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
