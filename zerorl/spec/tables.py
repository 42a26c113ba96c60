"""A table in memory as a source. A spec holds only text, so the table is saved to a file named after its content."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import Image

from zerorl.errors import ZerorlError
from zerorl.records import Problem, json_value
from zerorl.system.files import cache_folder, write_text
from zerorl.system.images import store_image


def is_table(value: Any) -> bool:
    """Whether `value` is a DataFrame, a `datasets.Dataset`, loaded problems or a list of rows."""
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], Mapping | Problem)
    return any(hasattr(value, attribute) for attribute in ("iloc", "features", "funnel"))


def save_table(table: Any) -> str:
    if hasattr(table, "iloc") and not table.columns.is_unique:
        raise ZerorlError(f"The DataFrame has two columns called {table.columns[table.columns.duplicated()][0]!r}.")
    rows = table.to_dict("records") if hasattr(table, "iloc") else table
    rows = (_with_references(row.as_row(with_source=True) if isinstance(row, Problem) else row) for row in rows)
    text = "".join(json.dumps(json_value(row)) + "\n" for row in rows)
    file = cache_folder() / "tables" / f"table-{hashlib.sha256(text.encode()).hexdigest()[:12]}.jsonl"
    if not file.exists():
        write_text(file, text)
    return str(file)


def _with_references(value: Any) -> Any:
    """JSON cannot hold an image, which is a PIL image or, as `datasets` stores one, its `bytes` and its `path`."""
    if isinstance(value, Mapping):
        if set(value) == {"bytes", "path"} and isinstance(value["bytes"], bytes):
            with suppress(ZerorlError):  # A sound is stored in the same way.
                return store_image(value["bytes"])
        return {key: _with_references(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == "O":
        return list(map(_with_references, value))
    return store_image(value) if isinstance(value, Image.Image) else value
