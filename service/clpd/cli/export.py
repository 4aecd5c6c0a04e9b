"""`clpd export`: write a model as standard ONNX files."""

import argparse
from pathlib import Path

from clpd.cli.flags import Subparsers, add_flags, load_model_settings, require_extra
from clpd.cli.printing import print_json
from clpd.errors import OptionError
from clpd.models.settings import ModelSettings


def add_parser(subparsers: Subparsers) -> None:
    """Register `clpd export`."""
    parser = subparsers.add_parser(
        "export", help="Write a model as float and 8-bit (QDQ) ONNX, for other runtimes."
    )
    parser.add_argument(
        "directories",
        nargs="*",
        type=Path,
        metavar="IMAGES",
        help="Directories of typical images, which need no labels. With synthetic images, up to "
        "200 of them calibrate and check the 8-bit files.",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="A new or empty output directory."
    )
    add_flags(parser, ModelSettings, "model")
    parser.set_defaults(run=run_export)


def run_export(arguments: argparse.Namespace) -> None:
    """Export, then print the results of the checks as one JSON line."""
    require_extra("train", "torch", "onnx")
    from clpd.imaging.files import list_images
    from clpd.training.export.portable import export_portable

    image_paths: list[Path] = []
    for directory in arguments.directories:
        if not directory.is_dir() or not (paths := list_images(directory)):
            raise OptionError(f"{directory} is not a directory with images.")
        image_paths += paths
    print_json(export_portable(load_model_settings(arguments).model, arguments.out, image_paths))
