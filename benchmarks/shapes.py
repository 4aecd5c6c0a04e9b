"""Detection and reading of two-row, nearly square and thin plates, on vehicles of any colour.

The first table replaces real vehicles' plates with synthetic ones, and tints the area around them.
The second has the real plates from 40 px wide, by aspect ratio. A plate counts as found at box IoU
0.3, with default options.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from clpd import Detector
from clpd.common.arrays import Pixels
from clpd.datasets.discovery import read_datasets
from clpd.datasets.labels import LabelledImage, LabelledPlate
from clpd.evaluation.matching import PlateOutcome, list_outcomes
from clpd.geometry.quads import (
    compute_bounding_boxes,
    compute_side_lengths,
    create_centred_rectangle,
    create_rotation,
    transform_points,
)
from clpd.imaging.crops import encode_image
from clpd.imaging.decode import read_pixels
from clpd.synthetic.plates import draw_plate
from clpd.training.export.negatives import paste_patch

LAYOUTS = "europe", "two-row", "motorcycle", "square", "square-captioned", "thin"
# BGR. "original" is not tinted.
COLOURS = {
    "original": None,
    "yellow": (30, 200, 240),
    "green": (60, 150, 30),
    "red": (35, 30, 200),
    "blue": (190, 90, 25),
    "white": (240, 240, 240),
    "black": (30, 30, 30),
}
# Each class's upper limit of width / height.
ASPECT_CLASSES = {"nearly square": 1.4, "two-row or tall": 2.4, "ordinary": 5.5, "thin": np.inf}
_MIN_REAL_WIDTH, _MIN_SOURCE_WIDTH = 40, 80


def create_case(
    rng: Generator, source: LabelledImage, layout: str, colour: tuple[int, int, int] | None
) -> tuple[bytes, LabelledImage]:
    """Return a JPEG of `source` with a new plate of about the old one's area, and its label."""
    pixels, box = read_pixels(source.path).copy(), source.plates[0].box
    centre, size_wh = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
    mask = np.zeros(pixels.shape[:2], np.uint8)
    top_left, bottom_right = (np.round(centre + sign * 0.56 * size_wh) for sign in (-1, 1))
    cv2.rectangle(mask, top_left.astype(int).tolist(), bottom_right.astype(int).tolist(), 255, -1)
    pixels = cv2.inpaint(pixels, mask, 2, cv2.INPAINT_TELEA)
    if colour:
        pixels = _tint_around(pixels, centre.tolist(), size_wh[0], colour)
    plate = draw_plate(rng, layout)
    plate_wh = compute_side_lengths(plate.corners)
    plate_wh = plate_wh * np.sqrt(size_wh[0] ** 2 / 3.5 / plate_wh.prod())
    rotation = create_rotation(rng.normal(0, 4))
    corners = transform_points(create_centred_rectangle(*plate_wh), rotation) + centre
    paste_patch(rng, pixels, plate.pixels, plate.corners, corners)
    label = LabelledPlate(compute_bounding_boxes(corners), corners, "".join(plate.rows))
    return encode_image(pixels, "jpeg"), LabelledImage(source.path, [label])


def _tint_around(
    pixels: Pixels, centre: list[float], plate_width: float, colour: tuple[int, int, int]
) -> Pixels:
    """Recolour an ellipse four plate widths across, keeping its shading."""
    ys, xs = np.ogrid[: len(pixels), : pixels.shape[1]]
    distances = np.hypot((xs - centre[0]) / 2, (ys - centre[1]) / 1.4) / plate_width
    alpha = (4 * (1 - distances)).clip(0, 1).astype(np.float32)
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    shading = 0.5 + 0.5 * grey / max(float(np.average(grey, weights=alpha)), 1)
    tinted = (shading[..., None] * colour).clip(0, 255).astype(np.uint8)
    return cv2.blendLinear(tinted, pixels, alpha, 1 - alpha)


def format_rates(outcomes: list[PlateOutcome]) -> str:
    """Return the percentages found and read exactly."""
    found = 100 * np.mean([outcome.detection is not None for outcome in outcomes])
    return f"{found:.1f} / {100 * np.mean([outcome.is_correct for outcome in outcomes]):.1f}"


def measure_synthetic(detector: Detector, images: list[LabelledImage], count: int) -> None:
    """Print a row for each layout and each colour, from `count` cases of every combination."""
    sources = [
        image
        for image in images
        if [plate.box[2] - plate.box[0] >= _MIN_SOURCE_WIDTH for plate in image.plates] == [True]
    ]
    groups = defaultdict[str, list[PlateOutcome]](list)
    for layout in LAYOUTS:
        rng = np.random.default_rng(0)
        for colour_name, colour in COLOURS.items():
            for index in rng.integers(len(sources), size=count):
                jpeg, image = create_case(rng, sources[index], layout, colour)
                outcomes = list_outcomes(image, detector.detect(jpeg, read=True, crop="none"))
                groups[layout] += outcomes
                if layout != "europe":  # the control
                    groups[colour_name] += outcomes
    print("Synthetic plates on real vehicles: % found / % read exactly")
    for name in *LAYOUTS, *COLOURS:
        print(f"{name:18}{format_rates(groups[name]):>14} of {len(groups[name])}")


def measure_real(detector: Detector, images: list[LabelledImage]) -> None:
    """Print the recall of each aspect class. Without corner labels, the box's aspect is used."""
    found = defaultdict[str, list[bool]](list)
    results = detector.detect([image.path for image in images], crop="none")
    for image, plates in zip(images, results, strict=True):
        for _, label, detection in list_outcomes(image, plates):
            box_wh = label.box[2:] - label.box[:2]
            width, height = box_wh if label.corners is None else compute_side_lengths(label.corners)
            if box_wh[0] >= _MIN_REAL_WIDTH:
                name = next(n for n, limit in ASPECT_CLASSES.items() if width / height < limit)
                found[name].append(detection is not None)
    print("Real plates: % found")
    for name in filter(found.__contains__, ASPECT_CLASSES):
        print(f"{name:18}{100 * np.mean(found[name]):14.1f} of {len(found[name])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="Labelled sets that training excluded.")
    parser.add_argument("--model", default="clpd-nano")
    parser.add_argument(
        "--count", type=int, default=20, help="Images per layout and colour. 0 skips that table."
    )
    arguments = parser.parse_args()
    sets = read_datasets(arguments.data).values()
    images = [image for each in sets for image in each if image.plates and not image.is_crop]
    detector = Detector(arguments.model)
    if arguments.count:
        measure_synthetic(detector, images, arguments.count)
    measure_real(detector, images)


if __name__ == "__main__":
    main()
