"""The value of one cell of a table, as text or as the list or object that its text spells out."""

import ast
import datetime
import json
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

from zerorl.problems.damage import DamagedRowError
from zerorl.records import json_value

# In JSON, \b, \f, \t and \r are escapes, so "\boxed" with one backslash is valid and silently garbled.
_LOST_BACKSLASH = re.compile(r"\x08(?:oxed|egin|inom|eta|ar)|\x0crac|\t(?:imes|ext\{|heta)|\right[)\]|]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def structured(value: Any) -> Any:
    """A list of texts or an object that was saved as text, such as Skywork's `["126"]`. `[1, 2]` stays an interval."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str) and len(value) < 10**6 and re.match(r"""\s*(?:\[\s*\{?|\{)\s*["']""", value):
        with suppress(ValueError):
            return json.loads(value)
        with suppress(ValueError, SyntaxError, TypeError):
            # Python's own repr doubles its backslashes. A single one is LaTeX, which must not be taken for an escape.
            return ast.literal_eval(re.sub(r"\\\\|\\(?!')", r"\\\\", value.strip()))
    return value


def cell_text(value: Any, what: str) -> str:
    """`what` names the cell in an error."""
    if isinstance(value, str):
        if lost := _LOST_BACKSLASH.search(value):
            raise DamagedRowError(
                f"{what} holds {lost[0]!r}, a LaTeX command that lost its backslash. In JSON, write \\\\."
            )
        if "\0" in value:
            raise DamagedRowError(f"{what} holds a NUL byte. The file is damaged or is not text.")
        if not value.isascii() and _SURROGATE.search(value):
            raise DamagedRowError(f"{what} holds half of a Unicode character. The text was cut or damaged.")
        return unicodedata.normalize("NFC", value.replace("\r\n", "\n")).strip()
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        return cell_text(value.tolist(), what)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, datetime.date | datetime.timedelta):
        raise DamagedRowError(
            f"{what} is the date or time {value}, which is what a spreadsheet makes of 1/2 or 3-4. "
            "Format the column as text and type it again."
        )
    if isinstance(value, list | tuple):
        return ", ".join(cell_text(part, what) for part in value)
    if isinstance(value, dict):
        return json.dumps(json_value(value), ensure_ascii=False)
    if isinstance(value, bytes):
        return cell_text(value.decode(errors="surrogateescape"), what)
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value)


def is_filled(value: Any) -> bool:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        return bool(value.strip())
    return len(value) > 0 if isinstance(value, list | tuple | dict) else value is not None and value == value
