"""The plates that image redaction covers, and the area that it paints in images without plates."""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from clpd import Detector
from clpd.common.arrays import Array, Pixels
from clpd.datasets.discovery import read_datasets
from clpd.datasets.labels import LabelledImage, LabelledPlate
from clpd.geometry.quads import box_to_corners
from clpd.imaging.decode import read_pixels
from clpd.redaction.fills import FLAT_GREY

# Plates from the first width count as small, and from the second towards the goal.
_MIN_SMALL_WIDTH, _MIN_PLATE_WIDTH = 24, 40
# The central part of a plate, as fractions of its width and height, and how much must be painted.
_PLATE_CENTRE, _MIN_COVERAGE = (0.9, 0.8), 0.95
# A labelled box is loose, and a tilted plate fills under half of each of its columns.
_BOX_CENTRE, _MIN_COLUMN_COVERAGE = (0.8, 1.0), 0.45


def is_covered(mask: Array, plate: LabelledPlate) -> bool:
    """Return whether the boolean (height, width) `mask` hides the plate's text."""
    outline = box_to_corners(plate.box) if plate.corners is None else plate.corners
    fractions = _BOX_CENTRE if plate.corners is None else _PLATE_CENTRE
    centre = outline.mean(0) + (outline - outline.mean(0)) * fractions
    inside = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), centre.astype(np.int32), 1) > 0
    if plate.corners is not None:
        return bool(mask[inside].mean() >= _MIN_COVERAGE)
    heights, covered = inside.sum(0), (mask & inside).sum(0)
    return bool((covered >= _MIN_COLUMN_COVERAGE * heights)[heights > 0].mean() >= _MIN_COVERAGE)


def compute_painted_mask(detector: Detector, pixels: Pixels) -> Array:
    grey = np.full(3, FLAT_GREY)
    return cv2.inRange(detector.redact(pixels), grey, grey) > 0


def compute_panorama_mask(detector: Detector, pixels: Pixels, seam_x: int) -> Array:
    """Redact the image as part of a 2:1 panorama whose seam is at `seam_x`."""
    height, width = pixels.shape[:2]
    side = max(height, -(-width // 2))
    panorama = np.pad(pixels, ((0, side - height), (0, 2 * side - width), (0, 0)))
    mask = compute_painted_mask(detector, np.roll(panorama, -seam_x, 1))
    return np.roll(mask, seam_x, 1)[:height, :width]


def measure_coverage(
    detector: Detector, images: list[LabelledImage], is_upright_only: bool
) -> dict[str, list[bool]]:
    """Every image upright, one in four also rotated, and one in four also across a seam."""
    rng, results = np.random.default_rng(0), defaultdict[str, list[bool]](list)
    for index, image in enumerate(images):
        widths = [(plate, plate.box[2] - plate.box[0]) for plate in image.plates]
        plates = [plate for plate, width in widths if width >= _MIN_PLATE_WIDTH]
        small = [plate for plate, width in widths if _MIN_SMALL_WIDTH <= width < _MIN_PLATE_WIDTH]
        if not plates + small:
            continue
        pixels = read_pixels(image.path)
        mask = compute_painted_mask(detector, pixels)
        results["upright"] += [is_covered(mask, plate) for plate in plates]
        results["small"] += [is_covered(mask, plate) for plate in small]
        if is_upright_only or not plates:
            continue
        if index % 4 == 0:
            rotation_count = 1 + index % 3
            mask = np.rot90(
                compute_painted_mask(detector, np.rot90(pixels, rotation_count)), -rotation_count
            )
            results["rotated"] += [is_covered(mask, plate) for plate in plates]
        if index % 4 == 1:
            left, _, right, _ = plates[0].box
            seam_x = int(left + rng.uniform(0.1, 0.9) * (right - left))
            mask = compute_panorama_mask(detector, pixels, seam_x)
            results["at a seam"].append(is_covered(mask, plates[0]))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DATA")
    parser.add_argument("--model", default="clpd-nano")
    parser.add_argument("--step", type=int, default=1, help="Use every STEPth image of each set.")
    parser.add_argument("--upright", action="store_true", help="Skip rotations and seams.")
    arguments = parser.parse_args()
    detector, totals = Detector(arguments.model), defaultdict[str, list[bool]](list)
    for path, all_images in read_datasets(arguments.directories).items():
        name, images = Path(path).name, all_images[:: arguments.step]
        if not any(image.plates for image in all_images):
            originals = (read_pixels(image.path) for image in images)
            fractions = [(detector.redact(each) != each).any(2).mean() for each in originals]
            print(f"{name}: paints {np.mean(fractions):.2%}, at most {max(fractions):.1%}")
            continue
        results = measure_coverage(detector, images, arguments.upright)
        print(f"{name}: covers", format_coverage(results), flush=True)
        for condition, values in results.items():
            totals[condition] += values
    print("all: covers", format_coverage(totals))
    print(f"CPU time: {time.process_time():.0f} s")


def format_coverage(results: dict[str, list[bool]]) -> str:
    return ", ".join(
        f"{np.mean(values):.1%} of {len(values)} {condition}"
        for condition, values in results.items()
        if values
    )


if __name__ == "__main__":
    main()
