"""Metrics that plug-ins log, collected over a training step or an evaluation."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from zerorl.errors import ZerorlError


class LoggedMetrics:
    def __init__(self) -> None:
        self.sums: list[tuple[str, float, int]] = []
        """For each call of `log_metric`, the name, the sum of the values and their number."""

    def means(self, prefix: str = "") -> dict[str, float]:
        totals: dict[str, tuple[float, int]] = {}
        for name, total, count in self.sums:
            earlier_total, earlier_count = totals.get(name, (0.0, 0))
            totals[name] = earlier_total + total, earlier_count + count
        return {f"{prefix}custom/{name}": total / count for name, (total, count) in totals.items() if count}


# A plain list, and not a context variable, so that a plug-in's own threads can log too.
_collectors: list[LoggedMetrics] = []


@contextmanager
def collecting_metrics() -> Iterator[LoggedMetrics]:
    _collectors.append(collector := LoggedMetrics())
    try:
        yield collector
    finally:
        _collectors.remove(collector)


def log_metric(name: str, value: Any) -> None:
    """Log a number, or a list, array or tensor of numbers, from inside a plug-in.

    The mean of all the values that a step logs under `name` becomes the metric `custom/NAME`. Outside a run, this
    does nothing.
    """
    if hasattr(value, "reshape"):
        values = value.reshape(-1).tolist()
    else:
        values = value if isinstance(value, list | tuple) else [value]
    try:
        total = math.fsum(values)
    except (TypeError, ValueError):
        total = math.nan
    if not isinstance(name, str) or not math.isfinite(total):
        raise ZerorlError(f"log_metric takes a name and finite numbers, not {name!r:.40} and {value!r:.60}.")
    add_sums([(name, total, len(values))])


def add_sums(sums: list[tuple[str, float, int]]) -> None:
    """Count what another process collected as if it had been logged here."""
    if _collectors:
        _collectors[-1].sums += sums
