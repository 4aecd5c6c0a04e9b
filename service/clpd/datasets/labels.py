"""The label types that all formats are read into, and their validation."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np
from pydantic import ValidationError

from clpd.common import textfiles
from clpd.common.arrays import Array, Quads
from clpd.errors import ImageError, LabelError, format_validation_errors
from clpd.geometry.quads import compute_bounding_boxes
from clpd.imaging.decode import EncodedImage
from clpd.imaging.files import read_bytes

_PLATE_WORD = re.compile(
    r"lp|(number|num|no|car|vehicle|reg|registration)?plates?|licen\w*|placas?|plaques?|\w*kennzeichen|targa"
)


@dataclass(frozen=True, eq=False)
class LabelledPlate:
    """One plate's label, in the pixels of the upright image. It is hashed by identity."""

    box: Array  # x1, y1, x2, y2
    corners: Quads | None = None  # (4, 2), clockwise from the top left
    text: str | None = None


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image file and all its labelled plates."""

    path: Path
    plates: list[LabelledPlate]
    is_crop: bool = False  # a crop of one plate, whose box is the whole image


@contextmanager
def add_error_context(location: str | Path) -> Iterator[None]:
    """Convert validation errors inside the block to a LabelError that names `location`."""
    try:
        yield
    except ValidationError as error:
        raise LabelError(f"{location}: {format_validation_errors(error.errors())}") from None
    except (ValueError, ImageError) as error:
        raise LabelError(f"{location}: {error}") from None


def read_text(path: Path) -> str:
    return textfiles.read_text(path, LabelError)


def iter_located_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield (location for error messages, stripped text) for each non-blank line."""
    for number, line in enumerate(read_text(path).encode().splitlines(), 1):
        if text := line.decode().strip():
            yield f"{path}, line {number}", text


def resolve_image_path(directory: Path, name: str) -> Path:
    return directory / PureWindowsPath(name).as_posix()


def read_image_size(
    path: Path, stated_wh: tuple[int | None, int | None] = (None, None)
) -> tuple[int, int]:
    """Return (width, height) after EXIF rotation. Raise ValueError if `stated_wh` differs."""
    size = EncodedImage(read_bytes(path)).get_upright_size()
    if None not in stated_wh and stated_wh != size:
        raise ValueError(
            f"the labels are for {stated_wh[0]} x {stated_wh[1]} pixels, but {path.name} is "
            f"{size[0]} x {size[1]}. Label images at full size, with EXIF rotation applied."
        )
    return size


def create_plate(
    size_wh: tuple[int, int], box: Array | None, corners: Quads | None, text: str | None = None
) -> LabelledPlate:
    """Validate a label against the image size. `box` defaults to the bounds of `corners`."""
    if box is None:
        if corners is None:
            raise ValueError("a plate needs a box or a quad.")
        box = compute_bounding_boxes(corners)
    if not (box[2:] > box[:2]).all():
        raise ValueError(f"the box {box.tolist()} is empty. Give x1, y1, x2, y2.")
    for extent in (box, box if corners is None else compute_bounding_boxes(corners)):
        if (extent[2:] <= 0).any() or (extent[:2] >= size_wh).any():
            raise ValueError(f"the plate lies outside the {size_wh[0]} x {size_wh[1]} image.")
    if (box[2:] <= 1).all():
        raise ValueError("the plate is within the image's first pixel. Give pixels, not fractions.")
    if corners is not None and cv2.contourArea(corners.astype(np.float32), oriented=True) <= 0:
        raise ValueError("the corners must run top-left, top-right, bottom-right, bottom-left.")
    return LabelledPlate(box, corners, text)


def fit_corners(points: Array) -> Quads:
    """Return (4, 2) corners around a polygon, clockwise, with the most horizontal edge on top."""
    hull = cv2.convexHull(points.astype(np.float32))
    if len(hull) < 4:
        raise ValueError("the outline has fewer than four corners.")
    corners = (hull if len(hull) == 4 else cv2.approxPolyN(hull, 4)).reshape(4, 2).astype(float)
    offsets = corners - corners.mean(0)
    corners = corners[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
    edges = np.roll(corners, -1, 0) - corners
    horizontal_directions = edges - np.roll(edges, 2, 0)
    ordered: Quads = np.roll(
        corners,
        -int(np.argmax(horizontal_directions[:, 0] / np.hypot(*horizontal_directions.T))),
        0,
    )
    return ordered


def _is_plate_class_name(name: str) -> bool:
    """Match whole words, so that `template` does not count."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(map(_PLATE_WORD.fullmatch, words))


def select_plate_classes(names: dict[int, str]) -> set[int]:
    """Return the only class, or the classes whose names mean a plate."""
    class_ids = {
        number for number, name in names.items() if len(names) == 1 or _is_plate_class_name(name)
    }
    if not class_ids:
        raise ValueError(
            f"none of the classes {list(names.values())} is named 'plate'. Rename one."
        )
    return class_ids
