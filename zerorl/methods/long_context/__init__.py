"""Long contexts, after Qwen2.5-1M (Yang et al., 2025): reading past the trained length, and writing at length."""

from typing import Annotated, Any, Literal

from pydantic import Field

from zerorl.extend import Method, RunSpec, Section, ZerorlError

Count = Annotated[int, Field(ge=1)]


class ContextSpec(Section):
    factor: float = Field(1.0, ge=1, le=128)
    """Let the model read this many times the length that it was trained on."""
    method: Literal["none", "yarn", "dual-chunk"] = "none"
    """What makes those positions readable: none, YaRN's slower rotations, or dual chunk attention."""
    prefill_chunk: int | None = Field(None, ge=1)
    """Read a prompt in pieces of this many tokens. Default: whole, or 1,024 with dual-chunk or sparse attention."""
    sparse: bool = False
    """Read prompts with vertical-and-slash attention."""
    verticals: Count = 256
    """With it, the single keys that each head keeps."""
    slashes: int = Field(12, ge=2)
    """With it, the diagonals that each head keeps, each 64 keys wide."""
    length_limits: dict[Count, Count] = Field({})
    """From each of these GRPO steps on, the length limit in training, as in `{1: 8000, 200: 16000}`."""

    @property
    def has_own_attention(self) -> bool:
        return self.sparse or self.method == "dual-chunk"


class LongContext(Method):
    sections = {"context": ContextSpec}
    provides = {
        "source": {name: f".haystack:{name}" for name in ("passkey", "needles")},
        "model wrapper": ".model:ExtendedModel",
        "report": ".report",
    }

    def is_used(self, spec: RunSpec) -> bool:
        sources = (spec.data.source, *spec.eval.sets)
        return spec.context != ContextSpec() or any(name.startswith(("passkey:", "needles:")) for name in sources)

    def validate(self, spec: RunSpec) -> None:
        own = spec.context
        if own.method == "yarn" and own.factor == 1:
            raise ZerorlError("context.method=yarn stretches the positions by context.factor. Set that, such as to 4.")
        if not own.sparse and (own.verticals, own.slashes) != (ContextSpec().verticals, ContextSpec().slashes):
            raise ZerorlError("context.verticals and context.slashes do nothing without context.sparse=true.")
        if max(own.length_limits.values(), default=0) > spec.max_new_tokens:
            raise ZerorlError("No limit in context.length_limits may be over max_new_tokens. Raise that.")

    def check(self, spec: RunSpec) -> None:
        own = spec.context
        if own.has_own_attention and spec.trains:
            raise ZerorlError("Dual chunk and sparse attention only sample. Set stages=none, or train with yarn.")
        if spec.is_served and own != ContextSpec():
            raise ZerorlError("A server has its own settings for long contexts. Leave out those under context.")

    def at_step(self, spec: RunSpec, step: int) -> Any:
        limits = spec.context.length_limits
        begun = [first for first in limits if first <= step]
        return spec.model_copy(update={"max_new_tokens": limits[max(begun)]}) if begun else spec


METHOD = LongContext()
