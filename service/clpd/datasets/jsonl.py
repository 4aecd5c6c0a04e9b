"""The project's own format: `labels.jsonl`, one image per line."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat

from clpd.datasets.labels import (
    LabelledImage,
    add_error_context,
    create_plate,
    iter_located_lines,
    read_image_size,
    resolve_image_path,
)
from clpd.imaging.files import list_files

FILE_NAME = "labels.jsonl"
_Point = tuple[FiniteFloat, FiniteFloat]


class _Plate(BaseModel):
    quad: tuple[_Point, _Point, _Point, _Point] | None = None
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    text: str | None = None


class _Line(BaseModel):
    file: str
    width: int | None = None
    height: int | None = None
    plates: list[_Plate] | None = None
    text: str | None = None  # instead of `plates`, for a crop of one plate


def read_jsonl(directory: Path) -> list[LabelledImage]:
    """Return the images that `directory`/labels.jsonl lists, in its order."""
    images = []
    for location, text in iter_located_lines(directory / FILE_NAME):
        with add_error_context(location):
            line = _Line.model_validate_json(text)
            path = resolve_image_path(directory, line.file)
            size = read_image_size(path, (line.width, line.height))
            if line.plates is None:
                if not line.text:
                    raise ValueError("give plates, or text for a crop of one plate.")
                plate_label = create_plate(size, np.array([0, 0, *size], float), None, line.text)
                images.append(LabelledImage(path, [plate_label], is_crop=True))
                continue
            plates = [
                create_plate(
                    size,
                    np.array(plate.box) if plate.box else None,
                    np.array(plate.quad) if plate.quad else None,
                    plate.text,
                )
                for plate in line.plates
            ]
            images.append(LabelledImage(path, plates))
    return images


def read_jsonl_sets(root: Path) -> dict[Path, list[LabelledImage]]:
    """Return the images of each directory under `root` that has a labels.jsonl."""
    directories = [path.parent for path in list_files(root) if path.name == FILE_NAME]
    return {directory: read_jsonl(directory) for directory in directories}
