"""Long contexts, after Qwen2.5-1M (Yang et al., 2025): reading past the trained length, and writing at length."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from zerorl import ZerorlError
from zerorl.extend import Method, Section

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
    sections: ClassVar[dict[str, Any]] = {"context": ContextSpec}
    builtins: ClassVar[dict[str, Any]] = {
        "source": {name: f"zerorl.methods.long_context.haystack:{name}" for name in ("passkey", "needles")}
    }

    def is_used(self, spec: Any) -> bool:
        sources = (spec.data.source, *spec.eval.sets)
        return spec.context != ContextSpec() or any(name.startswith(("passkey:", "needles:")) for name in sources)

    def validate(self, spec: Any) -> None:
        own = spec.context
        if own.method == "yarn" and own.factor == 1:
            raise ZerorlError("context.method=yarn stretches the positions by context.factor. Set that, such as to 4.")
        if not own.sparse and (own.verticals, own.slashes) != (ContextSpec().verticals, ContextSpec().slashes):
            raise ZerorlError("context.verticals and context.slashes do nothing without context.sparse=true.")
        if max(own.length_limits.values(), default=0) > spec.max_new_tokens:
            raise ZerorlError("No limit in context.length_limits may be over max_new_tokens. Raise that.")

    def check(self, spec: Any) -> None:
        own = spec.context
        if own.has_own_attention and spec.trains:
            raise ZerorlError("Dual chunk and sparse attention only sample. Set stages=none, or train with yarn.")
        if spec.is_served and own != ContextSpec():
            raise ZerorlError("A server has its own settings for long contexts. Leave out those under context.")
        if own.length_limits and spec.engine != "zerorl":
            raise ZerorlError(f"engine={spec.engine} cannot honour context.length_limits. Set engine=zerorl.")

    def model_folder(self, spec: Any, needs_weights: bool) -> str | None:
        from zerorl.methods.long_context.model import extended_model

        if spec.context.factor == 1 and not spec.context.has_own_attention:
            return None
        usual = spec.model_copy(update={"context": ContextSpec()})
        return extended_model(usual.pretrained(needs_weights), spec.context, needs_weights)

    def adapt_policy(self, spec: Any, policy: Any) -> None:
        from zerorl.methods.long_context.model import adapt

        adapt(policy, spec.context)

    def at_step(self, spec: Any, step: int) -> Any:
        limits = spec.context.length_limits
        begun = [first for first in limits if first <= step]
        return spec.model_copy(update={"max_new_tokens": limits[max(begun)]}) if begun else spec

    def run_report(self, summary: Any) -> Any:
        from zerorl.methods.long_context.report import heat_maps

        return heat_maps({summary.model: [summary]})

    def study_verdict(self, outcome: Any) -> str:
        arms = outcome.arms.values()
        if len({arm.first.spec.context.sparse for arm in arms}) < 2:
            return ""
        times = [f"{arm.first.rows[0].get('time/eval', 0) / 60:.1f} with “{arm.name}”" for arm in arms]
        return f"Minutes for the first evaluation: {', '.join(times)}."

    def study_report(self, outcome: Any) -> Any:
        from zerorl.methods.long_context.report import heat_maps

        return heat_maps({arm.name: list(arm.runs.values()) for arm in outcome.arms.values()})


METHOD = LongContext()
