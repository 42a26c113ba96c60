"""Images, which stand in the text of a question or an observation as references such as `<image:3fa9c2e07b1d4>`.

The name is a digest of the pixels. So whatever compares, hashes or stores questions also tells their images apart, and
only the model and the pages need the files. Those are in the cache, and a run folder has a copy of each that it shows.
"""

import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from zerorl.errors import ZerorlError, brief
from zerorl.system.files import cache_folder, replacing

NAME_DIGITS = 13
REFERENCE = re.compile(rf"<image:([0-9a-f]{{{NAME_DIGITS}}})>")
PLACEHOLDER = "<image>"
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
MAX_PIXELS = 50_000_000
run_folders: set[Path] = set()
"""The image folders of the runs that this process has opened."""


def store_image(image: Any) -> str:
    """Keep a PIL image, an array, or a file's path or bytes in the cache, and return the reference to it."""
    if isinstance(image, str) and REFERENCE.fullmatch(image):
        return image
    try:
        data = Path(image).read_bytes() if isinstance(image, str | os.PathLike) else image
        if isinstance(data, bytes):
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        pixels = _as_seen(image if isinstance(image, Image.Image) else Image.fromarray(image))
    except Image.UnidentifiedImageError:
        raise ZerorlError(f"the image is not in any of the formats {', '.join(FORMATS)}") from None
    except (OSError, ValueError, TypeError, AttributeError, SyntaxError, Image.DecompressionBombError) as error:
        raise ZerorlError(f"the image cannot be read: {brief(error)}") from error
    name = hashlib.sha256(f"{pixels.size}".encode() + pixels.tobytes()).hexdigest()[:NAME_DIGITS]
    is_jpeg = isinstance(data, bytes) and image.format == "JPEG"  # As a PNG, a photograph would be ten times as large.
    if not (file := cache_folder() / "images" / f"{name}.{'jpg' if is_jpeg else 'png'}").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        # Several processes may store the same image at once, so each writes under a name of its own.
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            partial = Path(scratch, file.name)
            partial.write_bytes(data) if is_jpeg else pixels.save(partial)
            partial.replace(file)
    return f"<image:{name}>"


def with_images(text: str, images: Sequence[Any]) -> str:
    """Each image takes the place of one `<image>`. In a text that has none, they all go first."""
    references, (first, *rest) = list(map(store_image, images)), text.split(PLACEHOLDER)
    if not references or not rest:
        return "".join(references) + text
    if len(rest) != len(references):
        raise ZerorlError(f"the text has {len(rest)} of {PLACEHOLDER}, and the images are {len(references)}")
    return first + "".join(reference + after for reference, after in zip(references, rest, strict=True))


def open_image(name: str) -> Image.Image:
    if not (file := _find(name)):
        raise ZerorlError(f"The image {name} is not in {cache_folder() / 'images'}. Load its source again.")
    try:
        with Image.open(file, formats=FORMATS) as image:
            return _as_seen(image)
    except OSError as error:
        raise ZerorlError(f"{file} is damaged. Delete it, and load its source again.") from error


def copy_images(texts: Iterable[str], folder: Path) -> None:
    """Put the images that `texts` refer to in `folder`."""
    for name in {name for text in texts for name in REFERENCE.findall(text)}:
        if (file := _find(name)) and not (folder / file.name).exists():
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)


def _find(name: str) -> Path | None:
    files = (folder / f"{name}.{end}" for folder in (cache_folder() / "images", *run_folders) for end in ("png", "jpg"))
    return next(filter(Path.exists, files), None)


def _as_seen(image: Image.Image) -> Image.Image:
    """In RGB, turned as its EXIF data says, and with white behind what is transparent."""
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ValueError(f"it has {image.width:,} by {image.height:,} pixels, and the limit is {MAX_PIXELS:,} in all")
    if getattr(image, "is_animated", False) and image.format != "MPO":  # A camera's MPO is a JPEG with a preview.
        raise ValueError("it has several frames")
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits of grey, so scale it to 8")
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
