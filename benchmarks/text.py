"""How often the number of a plate's text rows is correct."""

import argparse
from pathlib import Path

import numpy as np

from clpd import Detector
from clpd.datasets.jsonl import read_jsonl
from clpd.datasets.labels import LabelledPlate
from clpd.evaluation.matching import match_detections

# Model-labelled. Of vietnam-street's plates wider than 50 px, in the order of its labels, these
# have one row and the other 134 have two.
_VIETNAMESE_WITH_ONE_ROW = {17, 23, 76, 114, 115, 118, 121, 134}


def count_rows(detector: Detector, directory: Path) -> dict[LabelledPlate, int]:
    """Return the number of rows detected on each labelled plate, or 0 if it was missed."""
    images = read_jsonl(directory)
    results = detector.detect([image.path for image in images], crop="none", lines=True)
    matches = match_detections(images, results)
    counts = {match.label: len(match.detection.lines or ()) for match in matches}
    return {label: counts.get(label, 0) for image in images for label in image.plates}


def measure_row_accuracy(detector: Detector, dev: Path) -> dict[str, float]:
    """Return the percentage of plates with the correct row count, by data set."""
    street = count_rows(detector, dev / "vietnam-street")
    wide = [count for label, count in street.items() if label.box[2] - label.box[0] > 50]
    is_correct = {
        "ccpd-green": [count == 1 for count in count_rows(detector, dev / "ccpd-green").values()],
        "vietnam-street": [
            count == (1 if index in _VIETNAMESE_WITH_ONE_ROW else 2)
            for index, count in enumerate(wide)
        ],
    }
    return {name: round(100 * float(np.mean(each)), 1) for name, each in is_correct.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dev", type=Path, help="The directory of the evaluation sets.")
    parser.add_argument("--model", default="clpd-nano")
    arguments = parser.parse_args()
    print("Correct row counts, %:", measure_row_accuracy(Detector(arguments.model), arguments.dev))


if __name__ == "__main__":
    main()
