"""What tuning chose, and whether that is at the edge of its grid."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from zerorl.analysis.summary import listed, quoted

LONG_VALUE = 60  # characters


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def choice(values: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]) -> str:
    """One combination in a line. A long value, such as a prompt, goes by its place in the grid."""

    def one(key: str, value: Any) -> str:
        text = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
        return f"{key}={text}" if len(text) <= LONG_VALUE else f"{key} number {grid[key].index(value) + 1}"

    return ", ".join(one(key, value) for key, value in values.items())


def at_edge(tuning: Mapping[str, Any]) -> dict[str, str]:
    """The keys whose chosen value is the lowest or the highest tried. Nothing lies below 0, or below a count of 1."""
    edges = {}
    for key, value in tuning["chosen"].items():
        if is_number(value):
            tried = list(filter(is_number, tuning["grid"][key]))
            if value == max(tried):
                edges[key] = "highest"
            elif value == min(tried) and value and not (value == 1 and isinstance(value, int)):
                edges[key] = "lowest"
    return edges


def edge_remarks(tunings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    arms: dict[tuple[str, str], list[str]] = {}
    for arm, tuning in tunings.items():
        for edge in at_edge(tuning).items():
            arms.setdefault(edge, []).append(quoted(arm))
    return [
        f"For {listed(names, 4)}, the best {key} is the {end} tried, so a better one may lie beyond the grid's edge."
        for (key, end), names in arms.items()
    ]
