"""The settings of how a model is measured."""

from typing import Annotated, ClassVar

from pydantic import Field

from zerorl.spec.section import MAX_SAMPLES, MAX_TOKENS, OTHER_MODEL, Commas, Plugins, Section, Text, TopP, UserCode


class EvalSpec(Section):
    sets: Annotated[tuple[Text, ...], Commas, UserCode("source")] = Field(("heldout",), min_length=1)
    """`heldout`, catalogue names, hub ids or files; `math500@4-5` keeps those levels. The first is the primary one."""
    limit: int | None = Field(None, ge=1)
    """Problems from each set at most, drawn with `data.seed`."""
    every: int = Field(10, ge=1)
    """Steps between greedy evaluations of every set."""
    validation: bool = False
    """Score problems that are set aside from the training problems, in place of `eval.sets`. `tune` does this."""
    samples: int = Field(1, ge=0, le=MAX_SAMPLES)
    """Sampled responses per problem before and after training, for pass@k and the majority vote."""
    temperature: float = Field(1.0, gt=0)
    """Temperature of those samples."""
    top_p: TopP = 1.0
    """Top-p (nucleus) sampling for those samples."""
    top_k: int = Field(0, ge=0)
    """Top-k sampling for those samples; 0 turns it off."""
    max_new_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    """Length limit of a response in evaluation. Default: that of training."""
    kl: bool = False
    """Measure the KL divergence from the starting model on the samples. This loads a second copy of that model."""
    shots: int = Field(4, ge=0, le=1000)
    """Worked examples in the few-shot baseline; 0 leaves it out."""
    metrics: Annotated[Plugins, UserCode("metric")] = ()
    """Your own functions `metric(episodes)` of a set's greedy episodes, logged as `eval/SET/custom/NAME`."""


class LoadSpec(Section):
    model: Annotated[Text | None, OTHER_MODEL] = None
    """With `stages=load`, weights that are scored against `model` with no training, as in `zerorl eval STUDY`."""
    steps: ClassVar[int] = 1
    trains: ClassVar[bool] = False


class ReflectionSpec(Section):
    markers: Annotated[tuple[Text, ...], Commas] = Field(("default",), min_length=1)
    """Lists (default, strict, zoo, oat, dr-grpo) or your own phrases, each as `phrase` or `behaviour:phrase`."""
    probes: bool = False
    """At the end, sample the first set again with the markers banned, and with "Wait" forced after the answer."""
