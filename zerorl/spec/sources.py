"""The names that `data.source` and `eval.sets` can hold, told apart without reading any problems."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from zerorl.plugins import registry
from zerorl.spec.section import PLUGIN_NAME
from zerorl.system.files import shipped

FAMILIES = registry.names("family")
"""The generated families, each of which is a function `draft(rng, level)`."""


@cache
def catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    return yaml.safe_load(shipped("data", "catalogue.yaml").read_text(encoding="utf-8"))


def known_name(source: str) -> str | None:
    """The catalogue's or a family's own spelling of `source`, without its split."""
    name = re.sub(r"[-_ ]", "", source.partition(":")[0].lower())
    return name if name in FAMILIES or name in catalogue() else None


def is_plugin_source(source: str) -> bool:
    """Whether it is a user's `module:function`, and not a split, a sheet or a method's source."""
    head, _, tail = source.partition(":")
    if not re.fullmatch(PLUGIN_NAME, source) or known_name(source) or head in registry.names("source"):
        return False
    is_saved_dataset = Path(head, "dataset_dict.json").is_file()
    return tail not in ("train", "test") and not head.lower().endswith(".xlsx") and not is_saved_dataset
