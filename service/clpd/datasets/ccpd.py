"""CCPD as downloaded, whose labels are in the file names."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from clpd.datasets.labels import LabelledImage, add_error_context, create_plate
from clpd.imaging.files import list_images

_FILE_NAME_PATTERN = re.compile(r"[^-]*-[^-]*-(\d+&\d+_\d+&\d+)-((?:\d+&\d+_){3}\d+&\d+)-")
_SIZE_WH = 720, 1160
_PLATE_FREE_DIRECTORY = "ccpd_np"


def read_ccpd_sets(root: Path) -> dict[Path, list[LabelledImage]]:
    """Return the images under `root` by directory, or nothing if `root` is not CCPD."""
    paths = list_images(root)
    if root.resolve().name != _PLATE_FREE_DIRECTORY and not any(
        _FILE_NAME_PATTERN.match(p.name) for p in paths
    ):
        return {}
    sets = defaultdict(list)
    for path in paths:
        plates = []
        if path.parent.name != _PLATE_FREE_DIRECTORY:
            with add_error_context(path):
                if not (fields := _FILE_NAME_PATTERN.match(path.name)):
                    raise ValueError("the file name is not a CCPD label. Move the file elsewhere.")
                box, corners = (np.array(re.split("[&_]", f), float) for f in fields.groups())
                # CCPD lists the bottom-right corner first.
                plates.append(create_plate(_SIZE_WH, box, np.roll(corners.reshape(4, 2), 2, 0)))
        sets[path.parent].append(LabelledImage(path, plates))
    return sets
