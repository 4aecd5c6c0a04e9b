"""How often a real plate with a covered character is read confidently and wrongly.

    python -m benchmarks.occlusion DIRECTORY... [--model MODEL] [--limit IMAGES_PER_DATASET]

Each one-row plate that is read confidently gets a post or a patch over its first, its last or an
inner character, and is detected again. The occluders share no code with those of training.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from clpd import Detector, Plate
from clpd.common.arrays import Pixels
from clpd.datasets.discovery import read_datasets
from clpd.geometry.quads import box_to_corners, compute_homography, transform_points
from clpd.imaging.crops import encode_image
from clpd.imaging.decode import read_pixels
from clpd.text.alphabet import normalize_text
from clpd.text.recognition import HIGH_CONFIDENCE

_MIN_CHARACTER_COUNT = 5
_FILLS = "grey", "colour", "fragment"


def cover_character(rng: Generator, pixels: Pixels, plate: Plate, index: int, shape: str) -> Pixels:
    """Return a copy of `pixels` with a post or a patch over the character at `index`."""
    assert plate.lines
    assert plate.text
    # In these units the text row is one high, and each character is about one wide.
    count = len(plate.text)
    to_image = compute_homography(box_to_corners((0, 0, count, 1)), plate.lines[0].corners)
    left, right = index - rng.uniform(0, 0.1), index + 1 + rng.uniform(0, 0.1)
    if shape == "post":
        left -= rng.uniform(0, 2.5) * (index == 0)
        right += rng.uniform(0, 2.5) * (index == count - 1)
    overhang = 4 if shape == "post" else rng.uniform(0.05, 0.3)
    quad = transform_points(box_to_corners((left, -overhang, right, 1 + overhang)), to_image)
    mask = cv2.fillConvexPoly(np.zeros(pixels.shape[:2], np.uint8), quad.round().astype(int), 1)
    fill = _FILLS[rng.integers(len(_FILLS))]
    if fill == "fragment":
        shift = rng.uniform(0.25, 0.75, 2) * pixels.shape[:2]
        texture = np.roll(pixels, shift.astype(int), (0, 1))
    else:
        texture = np.empty_like(pixels)
        texture[:] = rng.integers(15, 240, 3 if fill == "colour" else 1)
    return np.asarray(cv2.copyTo(texture, mask, pixels.copy()))


def generate_cases(
    detector: Detector, rng: Generator, pixels: Pixels
) -> Iterator[tuple[str, Plate, bytes]]:
    """Yield each case's name, the unoccluded plate, and the occluded image as JPEG."""
    for plate in detector.detect(pixels, read=True, crop="none")[:1]:
        count = len(plate.text or "")
        is_confident = (plate.text_confidence or 0) >= HIGH_CONFIDENCE
        if not is_confident or count < _MIN_CHARACTER_COUNT or len(plate.lines or ()) != 1:
            continue
        indices = {"first": 0, "last": count - 1, "inner": int(rng.integers(1, count - 1))}
        for position, index in indices.items():
            for shape in "post", "patch":
                covered = cover_character(rng, pixels, plate, index, shape)
                yield f"{shape} over {position}", plate, encode_image(covered, "jpeg")


def is_confidently_wrong(expected: Plate, detected: list[Plate]) -> bool:
    """Return whether a confident text other than `expected`'s was read inside its box."""
    low, high = expected.box[:2], expected.box[2:]
    return any(
        (plate.text_confidence or 0) >= HIGH_CONFIDENCE
        and normalize_text(plate.text or "") != normalize_text(expected.text or "")
        and ((low < plate.corners.mean(0)) & (plate.corners.mean(0) < high)).all()
        for plate in detected
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--model", default="clpd-nano")
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    detector, rng = Detector(arguments.model), np.random.default_rng(0)
    counts: defaultdict[str, Counter[bool]] = defaultdict(Counter)
    for images in read_datasets(arguments.directories).values():
        for image in images[: arguments.limit]:
            for name, plate, content in generate_cases(detector, rng, read_pixels(image.path)):
                detected = detector.detect(content, read=True, crop="none")
                for key in name, "all":
                    counts[key][is_confidently_wrong(plate, detected)] += 1
    for name, outcomes in sorted(counts.items()):
        percent = round(100 * outcomes[True] / outcomes.total(), 1)
        print(json.dumps({"case": name, "images": outcomes.total(), "sure_wrong": percent}))


if __name__ == "__main__":
    main()
