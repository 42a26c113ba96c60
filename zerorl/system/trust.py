"""Which specs and pickles this user wrote or vouched for. As in Jupyter, the record is kept outside the run folder."""

import os
from contextlib import suppress
from pathlib import Path

from zerorl.errors import ZerorlError
from zerorl.system.digests import file_digest

ACTIVE_FILES = ("spec.yaml", "plans/*.yaml", "plans/*.pkl", ".metadata")
"""A spec or a plan can name code and servers. A plan's plug-ins and the index of a sharded checkpoint are pickles."""
_trusted_here: set[Path] = set()


def trust_file(file: Path) -> None:
    _trusted_here.add(mark := _mark(file))
    with suppress(OSError):  # With a read-only home folder, trust lasts as long as this process.
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def trust_folder(folder: Path) -> None:
    """Vouch for a run or a study as it is now."""
    for name in ACTIVE_FILES:
        for file in folder.rglob(name):
            trust_file(file)


def is_trusted(file: Path) -> bool:
    return file.is_file() and ((mark := _mark(file)) in _trusted_here or mark.exists())


def action_of(setting: str) -> str:
    """What using one of a spec's active settings would do."""
    return f"{'send requests and your key to' if '://' in setting else 'run the code of'} {setting}"


def untrusted(folder: Path, action: str, kind: str = "run") -> ZerorlError:
    return ZerorlError(
        f"The {kind} in {folder} comes from elsewhere, and using it would {action}.\n"
        "If you trust it, pass trust=True, or --trust to the command. Its report and tables open without that."
    )


def _mark(file: Path) -> Path:
    """This is not in the cache, which may be shared between people or emptied at any time."""
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser()
    return data / "zerorl" / "trusted" / file_digest(file)
