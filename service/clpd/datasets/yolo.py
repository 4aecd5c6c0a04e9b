"""YOLO exports: boxes, polygons, oriented boxes, or boxes with four keypoints."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml
from pydantic import BaseModel

from clpd.common.arrays import Array
from clpd.datasets.labels import (
    LabelledImage,
    LabelledPlate,
    add_error_context,
    create_plate,
    fit_corners,
    iter_located_lines,
    read_image_size,
    read_text,
    select_plate_classes,
)
from clpd.errors import LabelError
from clpd.geometry.quads import compute_bounding_boxes, compute_box_iou
from clpd.imaging.files import list_images

_CLASS_NAME_FILES = "classes.txt", "labels/classes.txt", "obj.names", "_darknet.labels"


class _Description(BaseModel, coerce_numbers_to_str=True):
    names: list[str] | dict[int, str] = []
    kpt_shape: tuple[int, int] | None = None

    @property
    def classes(self) -> dict[int, str]:
        return self.names if isinstance(self.names, dict) else dict(enumerate(self.names))


def read_yolo_sets(root: Path) -> dict[Path, list[LabelledImage]]:
    """Return the images under `root` by directory, or nothing if none has a label file."""
    label_files = {path: _find_label_file(path) for path in list_images(root)}
    labelled_directories = {path.parent for path, label_file in label_files.items() if label_file}
    if not labelled_directories:
        return {}
    source, description = _read_description(root)
    classes = description.classes or {0: "plate"}
    with add_error_context(source):
        plate_class_ids = select_plate_classes(classes)
    sets = defaultdict(list)
    for path, label_file in label_files.items():
        with add_error_context(path):
            if path.parent not in labelled_directories:
                raise ValueError(
                    "no image in this directory has a YOLO label file. Add one, or move them."
                )
            size = read_image_size(path)
        plates = []
        # By YOLO's convention, an image without a label file has no objects.
        for location, line in iter_located_lines(label_file) if label_file else ():
            with add_error_context(location):
                class_id, *numbers = map(float, line.split())
                if class_id not in classes:
                    raise ValueError(
                        f"class {class_id:g} has no name. List the names in data.yaml."
                    )
                if class_id in plate_class_ids:
                    plates.append(
                        _parse_plate(np.array(numbers), size, bool(description.kpt_shape))
                    )
        sets[path.parent].append(LabelledImage(path, plates))
    return sets


def _find_label_file(image: Path) -> Path | None:
    sibling = image.absolute().with_suffix(".txt")
    candidates = [
        parent.with_name("labels") / sibling.relative_to(parent)
        for parent in sibling.parents
        if parent.name.lower() == "images"
    ]
    files = (
        location.with_suffix(end)
        for location in (*candidates[:1], sibling)
        for end in (".txt", ".TXT")
    )
    return next(filter(Path.is_file, files), None)


def _read_description(root: Path) -> tuple[Path, _Description]:
    """Find the export's class names, which may be above a split such as `valid/images`."""
    for directory in (root, *root.absolute().parents[:2]):
        for path in sorted(directory.glob("[!.]*.y*ml" if directory == root else "data*.y*ml")):
            try:
                content = yaml.safe_load(read_text(path))
            except yaml.YAMLError as error:
                raise LabelError(f"{path}: {' '.join(str(error).split())}") from None
            if isinstance(content, dict) and "names" in content:
                with add_error_context(path):
                    return path, _Description.model_validate(content)
        # Roboflow's Darknet export keeps its names inside each split.
        darknet = sorted(directory.glob("*/_darknet.labels")) if directory == root else []
        for path in *(directory / name for name in _CLASS_NAME_FILES), *darknet:
            if path.is_file():
                return path, _Description(names=[name for _, name in iter_located_lines(path)])
    return root, _Description()


def _parse_plate(numbers: Array, size_wh: tuple[int, int], has_keypoints: bool) -> LabelledPlate:
    if len(numbers) < 4 or len(numbers) % 2 or len(numbers) == 6:
        raise ValueError(f"{len(numbers)} numbers follow the class. Give 4, or x y for 4+ points.")
    if not (np.isfinite(numbers).all() and np.abs(numbers).max() <= 2):
        raise ValueError("YOLO coordinates are fractions of the image size, from 0 to 1.")
    centre, sides = numbers[:4].reshape(2, 2) * size_wh
    box = np.concatenate([centre - sides / 2, centre + sides / 2])
    if len(numbers) == 4:
        return create_plate(size_wh, box, None)
    if len(numbers) in (12, 16):  # a box and four keypoints, or a polygon of six or eight points
        keypoints = numbers[4:].reshape(4, -1)
        points = keypoints[:, :2] * size_wh
        has_visibility_flags = len(numbers) == 16 and np.isin(keypoints[:, 2], (0, 1, 2)).all()
        matches_box = (
            len(numbers) == 12 and compute_box_iou(box, compute_bounding_boxes(points)) > 0.5
        )
        if has_keypoints or has_visibility_flags or matches_box:
            are_all_labelled = keypoints[:, 2:].all() and points.any(1).all()
            return create_plate(size_wh, box, fit_corners(points) if are_all_labelled else None)
    if has_keypoints:
        raise ValueError("a plate has four keypoints, one for each corner.")
    return create_plate(size_wh, None, fit_corners(numbers.reshape(-1, 2) * size_wh))
