"""Detection of a directory's label format."""

from pathlib import Path

from clpd.datasets.ccpd import read_ccpd_sets
from clpd.datasets.coco import read_coco_sets
from clpd.datasets.jsonl import read_jsonl_sets
from clpd.datasets.labels import LabelledImage
from clpd.datasets.yolo import read_yolo_sets
from clpd.errors import LabelError


def read_datasets(directories: list[Path]) -> dict[str, list[LabelledImage]]:
    """Return the labelled sets at or under each directory, by path.

    Raises:
        LabelError: A directory has no labels, invalid labels, or several label formats.
    """
    sets: dict[str, list[LabelledImage]] = {}
    for directory in directories:
        if not directory.is_dir():
            raise LabelError(f"{directory} is not a directory. Give the directory with the labels.")
        # Relabelled CCPD images keep their file names, so label files take precedence.
        explicit_sets = [
            each
            for read in (read_jsonl_sets, read_coco_sets, read_yolo_sets)
            if (each := read(directory))
        ]
        found, *others = explicit_sets or [read_ccpd_sets(directory)]
        if others:
            first, second = next(iter(found)), next(iter(others[0]))
            raise LabelError(
                f"{first} and {second} have different label formats. Give each as its own argument."
            )
        if not any(found.values()):
            raise LabelError(f"No labels in {directory}. Give labels.jsonl, CCPD, YOLO or COCO.")
        sets |= {str(path): images for path, images in found.items()}
    return sets
