"""A notebook's links to its reports, which must lead there from wherever its executed copy is written."""

import html
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

_LINK = re.compile(r'<a class="zerorl-report" href="([^"]*)" target="_blank">[^<]*</a>')
_OUR_POLICY = """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""


def link_to(report: Path) -> str:
    return f'<a class="zerorl-report" href="{quote(report.as_posix())}" target="_blank">{html.escape(str(report))}</a>'


def relink(notebook: Mapping[str, Any], moved: Callable[[Path], Path]) -> None:
    """Change where each of an executed notebook's links to a report leads."""
    for output in (output for cell in notebook["cells"] for output in cell.get("outputs", ())):
        if page := output.get("data", {}).get("text/html"):
            output["data"]["text/html"] = _LINK.sub(lambda link: link_to(moved(Path(unquote(link[1])))), "".join(page))


def is_our_page(start: str) -> bool:
    """Every release has begun its pages with the same policy."""
    return _OUR_POLICY in start[:1024]
