"""The chat API takes messages, and its model may have no public tokenizer. The episode loop works in token ids.

So a stand-in takes the model's place: a tokenizer with a token for each byte and for each role. Prompts are built with
it as with any other, and then read back as messages. No text can pass for a role, since that is a control token.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

from zerorl.extend.running import decode
from zerorl.extend.system import cache_folder, exclusive, replacing

END = "<|end|>"
ROLES = {f"<|{role}|>": role for role in ("system", "user", "assistant")}
TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
CONTEXT = 2**24  # Only the server knows its model's limit, and it refuses a prompt that is over it.


def stand_in_folder() -> Path:
    with exclusive(cache_folder() / "chat-api") as folder:
        if not folder.exists():
            with replacing(folder) as partial:
                _write(partial)
    return folder


def to_messages(tokenizer: Any, ids: list[int]) -> list[dict[str, str]]:
    """A prompt that is not in the chat style has no roles, and is one message from the user."""
    roles = {tokenizer.convert_tokens_to_ids(token): role for token, role in ROLES.items()}
    end = tokenizer.eos_token_id
    ids = [token for token in ids if token != end]
    starts = [place for place, token in enumerate(ids) if token in roles]
    if starts[:1] != [0]:
        return [{"role": "user", "content": decode(tokenizer, ids)}]
    # The last role opens the reply that is asked for.
    return [{"role": roles[ids[a]], "content": decode(tokenizer, ids[a + 1 : b])} for a, b in pairwise(starts)]


def _write(folder: Path) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, PreTrainedTokenizerFast

    inner = Tokenizer(models.BPE({byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens([END, *ROLES])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=END, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    shape: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    shape |= {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    LlamaConfig(max_position_embeddings=CONTEXT, **shape).save_pretrained(folder)
