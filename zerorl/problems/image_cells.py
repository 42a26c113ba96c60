"""Find the images of a table's row: in the table itself, as `datasets` keeps them, or in the files that it names."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from zerorl.errors import ZerorlError
from zerorl.problems.cells import structured
from zerorl.problems.columns import chosen_names, named
from zerorl.spec.task import DataSpec
from zerorl.system.images import REFERENCE, store_image

USUAL = ("decoded_image", "images", "image", "img", "picture")


class StoredImages(tuple[str, ...]):
    """The references to a row's images."""


def with_stored_images(where: str, row: dict[str, Any], data: DataSpec, folder: Path) -> dict[str, Any]:
    """The row with references in place of its images, so that no more than one row's images are in memory."""
    if not (column := _image_column(row, data)):
        return row
    try:
        return row | {column: StoredImages(map(store_image, _images_in(row[column], folder)))}
    except ZerorlError as error:
        raise ZerorlError(f"{where}: {error}.\nMend the row, or set data.images=false to leave images out.") from None


def _image_column(row: Mapping[str, Any], data: DataSpec) -> str | None:
    """The column that has this row's images. Unless images were asked for, a column of file names is only text."""
    if data.images is False:
        return None
    chosen = next(iter(chosen_names(data.columns, "image")), None)
    for name in _candidates(tuple(row), chosen, tuple(chosen_names(data.columns))):
        if (cells := _listed(row[name])) and (chosen or data.images or all(map(_is_held, cells))):
            return name
    return None


@lru_cache(maxsize=64)
def _candidates(names: tuple[str, ...], chosen: str | None, taken: tuple[str, ...]) -> list[str]:
    return named(names, [chosen]) if chosen else [n for n in named(names, USUAL) if n not in named(names, taken)]


def _images_in(cell: Any, folder: Path) -> list[Any]:
    """Each image as `store_image` takes it. A relative path begins in `folder`."""
    images = []
    for image in _listed(cell):
        if isinstance(image, Mapping):
            image = image.get("bytes") or image.get("path") or image.get("image") or ""
        if isinstance(image, str) and not REFERENCE.fullmatch(image):
            if "://" in image or image.startswith("data:"):
                raise ZerorlError(f"the image is the address {image[:60]!r}, so save it to a file and name that")
            image = folder / Path(image.strip()).expanduser()
        images.append(image)
    return images


def _listed(cell: Any) -> list[Any]:
    if getattr(cell, "ndim", 0) >= 2:
        return [cell]
    cell = structured(cell)
    cells = cell if isinstance(cell, list | tuple) else [cell]
    return [one for one in cells if one is not None and not (isinstance(one, str) and not one.strip())]


def _is_held(image: Any) -> bool:
    if isinstance(image, str):
        return bool(REFERENCE.fullmatch(image))
    return bool(image.get("bytes")) if isinstance(image, Mapping) else isinstance(image, Image.Image)


def names_an_image(row: Mapping[str, Any]) -> bool:
    """Whether the row has an image that was not read."""
    cells = (row[name] for name in _candidates(tuple(row), None, ()))
    return any(not isinstance(cell, StoredImages) and _listed(cell) for cell in cells)
