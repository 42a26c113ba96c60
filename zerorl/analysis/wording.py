"""What a run's methods add to its messages and reports."""

from collections.abc import Callable, Iterable
from typing import Any

from zerorl.plugins import registry
from zerorl.plugins.methods import Method


def phrases(spec: Any) -> dict[str, str]:
    """The methods' own words, by the phrase that they replace. `algorithm` and `problems` are always there."""
    found = {"algorithm": "GRPO", "problems": "problems"}
    for own in registry.provided("phrases", spec.methods):
        found |= own(spec)
    return found | ({"algorithm": own_stage} if (own_stage := spec.stages.partition(":")[2]) else {})


def report_parts(methods: Iterable[Method], part: str) -> list[Callable[[Any], Any]]:
    """The functions called `part` in the methods' report modules.

    `of_run(summary)` and `of_study(outcome)` give an `Addition`. `headline(summary)` says what a run has shown, if that
    is not its accuracy, and `caveat(outcome)` gives a sentence that must stand beside a study's verdict.
    """
    return [getattr(module, part) for module in registry.provided("report", methods) if hasattr(module, part)]
