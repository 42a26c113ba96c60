"""A model with a longer context. YaRN is only a change to its configuration, which transformers and vLLM carry out."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AttentionInterface

from zerorl.extend import RunSpec, ZerorlError, derive
from zerorl.extend.running import Pretrained, load_config, loading
from zerorl.extend.system import cache_folder, exclusive, link, replacing, write_json
from zerorl.extend.training import Policy
from zerorl.methods.long_context import ContextSpec
from zerorl.methods.long_context.attention import DualChunk, causal, vertical_slash

KNOWN_MODELS = ("llama", "mistral", "qwen2", "qwen3")
PREFILL_CHUNK = 1024


class ExtendedModel(Pretrained):
    settings: ContextSpec

    def __init__(self, usual: Pretrained, spec: RunSpec) -> None:
        super().__init__(usual.name)
        self.usual, self.settings = usual, spec.context

    def folder(self, needs_weights: bool = False) -> str:
        folder = self.usual.folder(needs_weights)
        is_usual = self.settings.factor == 1 and not self.settings.has_own_attention
        return folder if is_usual else extended_model(folder, self.settings, needs_weights)

    def adapt(self, policy: Policy) -> None:
        self.usual.adapt(policy)
        adapt(policy, self.settings)


def extended_model(model: str, settings: ContextSpec, needs_weights: bool) -> str:
    """The trained length is recorded, so that a model which was saved with a longer one is not extended twice."""
    config = load_config(model)
    if config.model_type not in KNOWN_MODELS or getattr(config, "sliding_window", None):
        raise ZerorlError(f"The context settings need a Llama, Mistral or Qwen with no sliding window, not {model}.")
    rope, trained = config.rope_parameters, getattr(config, "trained_length", config.max_position_embeddings)
    if settings.method != "none" and rope["rope_type"] != "default" and not hasattr(config, "trained_length"):
        raise ZerorlError(f"{model} already scales its positions ({rope['rope_type']}). Set context.method=none.")
    if settings.method == "yarn":
        rope = rope | {"rope_type": "yarn", "factor": settings.factor, "original_max_position_embeddings": trained}
    changes = {"trained_length": trained, "max_position_embeddings": int(trained * settings.factor)}
    return with_config(model, changes | {"rope_parameters": rope, "rope_scaling": None}, needs_weights)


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
                    link(partial / file.name, file)
    return str(folder)


def adapt(policy: Policy, settings: ContextSpec) -> None:
    """Both chunked prefill and another attention use the model's own forward pass and cache."""
    if settings.prefill_chunk or settings.has_own_attention:
        policy.can_pack, policy.prefill_tokens = False, settings.prefill_chunk or PREFILL_CHUNK
    if not settings.has_own_attention:
        return
    policy.padding_agrees = False
    model, sparse = policy.model, partial(vertical_slash, verticals=settings.verticals, slashes=settings.slashes)
    attend: Any = sparse if settings.sparse else causal
    if settings.method == "dual-chunk":
        rotary = model.base_model.rotary_emb
        attend, rotations = DualChunk(model.config.trained_length, rotary.inv_freq, attend), rotary.forward
        rotary.forward = lambda x, position_ids: rotations(x, position_ids % attend.chunk)

    def attention(layer: Any, q: Any, k: Any, v: Any, mask: None, scaling: float, **_: Any) -> Any:
        k, v = (x.to(v.dtype).repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
        return attend((q * scaling).to(v.dtype), k, v, k.shape[2] - q.shape[2]).output.transpose(1, 2), None

    # transformers builds no mask for an attention that has registered none, and nothing here is padded.
    AttentionInterface.register(name := f"long_{derive(model.name_or_path, settings, str(model.device)):x}", attention)
    model.set_attn_implementation(name)
