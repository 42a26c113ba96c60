"""Notice a damaged checkpoint before anything is loaded from it. torch itself checks no checksum."""

import zipfile
import zlib
from pathlib import Path

from zerorl.system.digests import path_digest

SEAL = ".sha256"


def is_intact_archive(file: Path) -> bool:
    """`torch.save` writes a zip file, which has a CRC-32 of each tensor."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError):
        return False


def seal(folder: Path) -> None:
    """Record the digest of a folder whose files have no checksums of their own."""
    (folder / SEAL).write_text(path_digest(folder))


def is_intact_folder(folder: Path) -> bool:
    """Formats 1 and 2 sealed no folder."""
    return not (folder / SEAL).exists() or (folder / SEAL).read_text() == path_digest(folder)
