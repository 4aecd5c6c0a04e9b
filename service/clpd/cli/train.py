"""`clpd train`: train a model, or fine-tune one."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from clpd.cli.flags import Subparsers, add_flags, parse_flags, require_extra
from clpd.cli.printing import print_json
from clpd.errors import escape_unprintable
from clpd.training.config import TrainingConfig

if TYPE_CHECKING:
    from clpd.datasets.labels import LabelledImage

DATA_HELP = "A labelled directory (labels.jsonl, CCPD, YOLO or COCO), or a directory of them."


def add_parser(subparsers: Subparsers) -> None:
    """Register `clpd train`."""
    parser = subparsers.add_parser("train", help="Train a model, or fine-tune one.")
    parser.add_argument("directories", nargs="+", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--validation",
        action="append",
        default=[],
        metavar="DIR|SETS",
        help="Images that calibrate and score the model and are excluded from training: a "
        "labelled directory, comma-separated directory names of sets in DATA, or :random for 5%% "
        "of the images with plates and 15%% of the others. Repeatable. Default: :random.",
    )
    add_flags(parser, TrainingConfig)
    parser.set_defaults(run=run_train)


def run_train(arguments: argparse.Namespace) -> None:
    """Train, then print the validation report as a table on stderr and as JSON on stdout."""
    config = parse_flags(arguments, TrainingConfig)
    require_extra("train", "torch", "onnx", "yaml", "matplotlib")
    from clpd.datasets.discovery import read_datasets
    from clpd.training.data.splits import split_datasets
    from clpd.training.run import train

    split = split_datasets(read_datasets(arguments.directories), arguments.validation)
    _print_counts("training", split.training)
    _print_counts("validation", split.validation)
    if report := train(split, config):
        print(report.format_table(), file=sys.stderr)
        print_json({"model": str(config.model_directory), **report.to_dict()})


def _print_counts(role: str, images: list[LabelledImage]) -> None:
    plate_counts = Counter(image.path.parent for image in images for _ in image.plates)
    for directory, image_count in Counter(image.path.parent for image in images).items():
        line = f"{role}: {directory}: {image_count} images, {plate_counts[directory]} plates"
        print(escape_unprintable(line), file=sys.stderr)
