"""Reading accuracy on Saudi and Russian plates, whose datasets label only boxes.

benchmarks/labels/SET.csv has model-labelled texts for a random sample of each set's images that
show one legible plate from 60 px wide: the Latin row of Saudi plates, and Russian plates in the
equivalent Latin letters. Training must exclude those files.
"""

import argparse
import csv
import json
from dataclasses import replace
from pathlib import Path

from clpd import Detector
from clpd.datasets.jsonl import read_jsonl
from clpd.datasets.labels import LabelledImage
from clpd.evaluation.metrics import compute_metrics
from clpd.evaluation.run import predict

LABEL_DIRECTORY = Path(__file__).parent / "labels"


def read_test_images(directory: Path) -> list[LabelledImage]:
    """Return the test images of the set in `directory`, with their texts."""
    with (LABEL_DIRECTORY / f"{directory.name}.csv").open(encoding="utf-8") as file:
        texts = {row["file"]: row["text"] for row in csv.DictReader(file)}
    images = {image.path.name: image for image in read_jsonl(directory)}
    return [
        replace(images[name], plates=[replace(images[name].plates[0], text=text)])
        for name, text in texts.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The directory that contains saudi and russia.")
    parser.add_argument("--model", default="clpd-nano")
    arguments = parser.parse_args()
    detector = Detector(arguments.model)
    for name in sorted(path.stem for path in LABEL_DIRECTORY.glob("*.csv")):
        images = read_test_images(arguments.data / name)
        metrics = compute_metrics(predict(detector, images))
        print(json.dumps({"set": name, "photos": len(images), **metrics}))


if __name__ == "__main__":
    main()
