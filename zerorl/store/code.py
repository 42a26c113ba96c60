"""The record of the plug-ins that a run called: their digests in `run.json`, and their source in `plugins/`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from zerorl.plugins.fingerprint import Fingerprint
from zerorl.system.files import write_text
from zerorl.system.redaction import redact


def save_code(
    run: Path, code: Mapping[str, Fingerprint], mended: Collection[str] = (), step: int = 0
) -> dict[str, Any]:
    """Write the source of what is new to the run, and return the entries for `run.json`."""
    for name, found in code.items():
        file = source_file(run, f"{name}.after-step-{step}" if name in mended else name)
        if name in mended or not file.exists():
            write_text(file, f"# {name}\n{redact(found.source)}")
    return {"code": {name: found.digest for name, found in code.items()}, "failed_plugins": []}


def source_file(run: Path, name: str) -> Path:
    return run / "plugins" / (re.sub(r"[^\w.-]", ".", name.removeprefix("__main__:")) + ".py")
