"""COCO exports: boxes, with corners where there is a polygon or four keypoints."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat

from clpd.common.arrays import Array, Quads
from clpd.datasets.labels import (
    LabelledImage,
    LabelledPlate,
    add_error_context,
    create_plate,
    fit_corners,
    read_image_size,
    read_text,
    resolve_image_path,
    select_plate_classes,
)
from clpd.geometry.quads import (
    box_to_corners,
    compute_bounding_boxes,
    create_rotation,
    transform_points,
)


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Attributes(BaseModel):
    rotation: FiniteFloat = 0  # CVAT's: degrees clockwise, about the box's centre
    text: str | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    segmentation: list[list[FiniteFloat]] | dict[str, Any] | None = None
    keypoints: list[FiniteFloat] | None = None
    attributes: _Attributes = _Attributes()


class _Category(BaseModel):
    id: int
    name: str
    supercategory: str | None = None


class _Document(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]
    info: Any = None

    @property
    def is_from_label_studio(self) -> bool:
        return isinstance(self.info, dict) and self.info.get("contributor") == "Label Studio"


def read_coco_sets(root: Path) -> dict[Path, list[LabelledImage]]:
    """Return the images of each COCO document in `root` or its direct subdirectories."""
    paths = sorted([*root.glob("[!.]*.json"), *root.glob("*/[!.]*.json")])
    texts = ((path, read_text(path)) for path in paths)
    return {path: _read_document(path, text) for path, text in texts if '"annotations"' in text}


def _read_document(path: Path, text: str) -> list[LabelledImage]:
    with add_error_context(path):
        document = _Document.model_validate_json(text)
        # Roboflow adds a parent category that nothing belongs to.
        used_ids = {annotation.category_id for annotation in document.annotations}
        names = {category.id: category.name for category in document.categories}
        if unknown := used_ids - names.keys():
            raise ValueError(f"category_id {min(unknown)} is not in categories.")
        parents = {category.supercategory for category in document.categories}
        names = {n: name for n, name in names.items() if n in used_ids or name not in parents}
        plate_class_ids = select_plate_classes(names) if used_ids else set()
    images, sizes = {}, {}
    for index, image in enumerate(document.images):
        with add_error_context(f"{path}, images[{index}]"):
            images[image.id] = LabelledImage(_find_image(path, image.file_name), [])
            sizes[image.id] = _read_size_and_scale(
                images[image.id].path, image, document.is_from_label_studio
            )
    for index, annotation in enumerate(document.annotations):
        if annotation.category_id in plate_class_ids:
            with add_error_context(f"{path}, annotations[{index}]"):
                if annotation.image_id not in images:
                    raise ValueError(f"image_id {annotation.image_id} is not in images.")
                images[annotation.image_id].plates.append(
                    _parse_plate(annotation, *sizes[annotation.image_id])
                )
    return list(images.values())


def _read_size_and_scale(
    path: Path, image: _Image, is_from_label_studio: bool
) -> tuple[tuple[int, int], Array]:
    """Return the image's upright size, and the factors that scale the document's polygons to it.

    Label Studio records the size from before EXIF rotation and scales polygons to that size,
    but its boxes are in upright coordinates.
    """
    stated_wh = image.width, image.height
    if is_from_label_studio and stated_wh[::-1] == (size := read_image_size(path)):
        return size, np.divide(size, size[::-1])
    return read_image_size(path, stated_wh), np.ones(2)


def _parse_plate(
    annotation: _Annotation, size_wh: tuple[int, int], factors_xy: Array
) -> LabelledPlate:
    x, y, width, height = annotation.bbox
    factors_xy = factors_xy if annotation.segmentation else np.ones(2)
    box = box_to_corners((x, y, x + width, y + height))
    corners = _parse_corners(annotation, box)
    if corners is None and (degrees := annotation.attributes.rotation) % 360:
        box = transform_points(box - box.mean(0), create_rotation(degrees)) + box.mean(0)
        corners = fit_corners(box)
    extent = (
        compute_bounding_boxes(box)
        if min(width, height) > 0
        else np.array([x, y, x + width, y + height])
    )
    corners = None if corners is None else corners * factors_xy
    return create_plate(
        size_wh, extent * np.tile(factors_xy, 2), corners, annotation.attributes.text
    )


def _find_image(document: Path, name: str) -> Path:
    """Search the document's directory, then the image directories of COCO, CVAT, Label Studio."""
    directory, split = document.parent, document.stem.rpartition("_")[2]
    parent = directory.resolve().parent
    search_directories = (
        directory,
        directory / "images",
        parent / split,
        parent / "images" / split,
        parent / "images",
        parent,
    )
    candidates = [resolve_image_path(each, name) for each in search_directories]
    return next(filter(Path.is_file, candidates), candidates[0])


def _parse_corners(annotation: _Annotation, box: Quads) -> Quads | None:
    if annotation.keypoints and len(annotation.keypoints) == 12 and all(annotation.keypoints[2::3]):
        return fit_corners(np.reshape(annotation.keypoints, (4, 3))[:, :2])
    if annotation.segmentation and isinstance(annotation.segmentation, list):
        corners = fit_corners(np.concatenate(annotation.segmentation).reshape(-1, 2))
        # Some tools repeat a box as its polygon, which is not a corner label.
        return None if np.allclose(corners, box, atol=0.01) else corners
    return None
