"""The division of labelled images into training and validation images."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from clpd.datasets.discovery import read_datasets
from clpd.datasets.labels import LabelledImage
from clpd.errors import OptionError
from clpd.training.config import parse_names
from clpd.training.data.samples import is_held_out

RANDOM_SPLIT = ":random"


class Split(NamedTuple):
    """Images to train on, and images for calibration and scoring. No file is in both."""

    training: list[LabelledImage]
    validation: list[LabelledImage]


def split_datasets(
    datasets: Mapping[str, list[LabelledImage]], validation: Sequence[str] = ()
) -> Split:
    """Divide `datasets`, as `read_datasets` returns them.

    Each entry of `validation` is a directory, comma-separated directory names of sets in
    `datasets`, or `RANDOM_SPLIT` for the images that `is_held_out` selects, which is the default.

    Raises:
        OptionError: An entry is neither a directory nor the name of a set.
    """
    images = list(chain(*datasets.values()))
    entries = validation or [RANDOM_SPLIT]
    held_out = [image for entry in entries for image in _select_images(images, entry)]
    # By resolved path, so that a file stays out of training under any other name that it has.
    by_path = {image.path.resolve(): image for image in held_out}
    training = [image for image in images if image.path.resolve() not in by_path]
    return Split(training, list(by_path.values()))


def _select_images(images: list[LabelledImage], entry: str) -> list[LabelledImage]:
    if entry == RANDOM_SPLIT:
        return list(filter(is_held_out, images))
    if entry and (directory := Path(entry)).is_dir():
        # These already have labels, which may be elsewhere, as in COCO's annotations/.
        resolved = directory.resolve()
        inside = [image for image in images if image.path.parent.resolve().is_relative_to(resolved)]
        return inside or list(chain(*read_datasets([directory]).values()))
    names, known_names = parse_names(entry) or {entry}, {image.path.parent.name for image in images}
    if unknown := names - known_names:
        raise OptionError(
            f"--validation {min(unknown)!r} is neither a directory nor a set in DATA. "
            f"The sets are: {', '.join(sorted(known_names))}."
        )
    return [image for image in images if image.path.parent.name in names]
