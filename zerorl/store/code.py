"""The record of the plug-ins that a run called: their digests in `run.json`, and their source in `plugins/`."""

import hashlib
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from zerorl.errors import PluginError, ZerorlError
from zerorl.plugins.fingerprint import Fingerprint
from zerorl.plugins.loading import find_plugin, record_code
from zerorl.system.files import write_text


def check_code(run: Path, info: Mapping[str, Any], plugins: Mapping[str, str]) -> None:
    """Refuse plug-ins that are not those of the run. One that made the run fail may have been mended."""
    try:
        record = record_code(plugins)
    except PluginError:
        if info["status"] == "finished":  # A finished run opens without the notebook that defined its code.
            return
        raise
    if "code" in info:
        changed = [name for name in record if record[name].digest != info["code"].get(name)]
    else:
        changed = [] if source_hash(plugins) == info["reward_hash"] else list(plugins)
    if changed := [name for name in changed if name not in info.get("failed_plugins", ())]:
        kept = f" What it was is in {_source_file(run, changed[0])}." if "code" in info else ""
        raise ZerorlError(
            f"The {plugins[changed[0]]} of the run in {run} changed since it began: {changed[0]}, or a value that it "
            f"reads.{kept}\nRestore it, or choose another folder. In a study, give the arm a new name."
        )


def save_code(run: Path, info: Mapping[str, Any], record: Mapping[str, Fingerprint], step: int) -> dict[str, Any]:
    """Write the source of what is new to the run, and return the entries for `run.json`."""
    known, mended = info.get("code", {}), list(info.get("mended", ()))
    for name, found in record.items():
        if known.get(name) != found.digest:
            suffix = f".after-step-{step}" if name in known else ""
            write_text(_source_file(run, name + suffix), f"# {name}\n{found.source}")
            mended += [[name, step]] if name in known else []
    return {"code": {name: found.digest for name, found in record.items()}, "mended": mended, "failed_plugins": []}


def source_hash(plugins: Mapping[str, str]) -> str:
    """What format 1 recorded: a digest of the plug-ins' own text."""
    digest = hashlib.sha256()
    for name in sorted(plugins):
        found = find_plugin(name, plugins[name])
        for part in vars(found).values() if isinstance(found, type) else [found]:
            with suppress(OSError, TypeError):
                digest.update(inspect.getsource(part).encode())
    return digest.hexdigest()


def _source_file(run: Path, name: str) -> Path:
    return run / "plugins" / (re.sub(r"[^\w.-]", ".", name.removeprefix("__main__:")) + ".py")
