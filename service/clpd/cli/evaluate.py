"""`clpd eval`: score a model on labelled images, or compare two models."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from clpd.cli.flags import Subparsers, add_flags, get_flag_values, require_extra
from clpd.cli.printing import print_json
from clpd.cli.train import DATA_HELP
from clpd.detection.options import Options, parse_options
from clpd.errors import OptionError, escape_unprintable
from clpd.models.settings import ModelSettings

if TYPE_CHECKING:
    from clpd.datasets.labels import LabelledImage
    from clpd.detector import Detector

type _Datasets = dict[str, list[LabelledImage]]


def add_parser(subparsers: Subparsers) -> None:
    """Register `clpd eval`."""
    parser = subparsers.add_parser("eval", help="Score a model on labelled images, or compare two.")
    parser.add_argument("directories", nargs="+", type=Path, metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        dest="models",
        metavar="MODEL",
        help="A model directory, or a bundled model's name. Default: clpd-nano. Give it twice to "
        "compare the second model with the first.",
    )
    parser.add_argument("--plot", type=Path, metavar="PNG", help="Save precision-recall curves.")
    parser.add_argument(
        "--misses",
        type=Path,
        metavar="PNG",
        help="Save a contact sheet of missed plates, false detections and misread texts. With two "
        "models, it shows the plates broken and fixed.",
    )
    add_flags(parser, Options, "min_confidence", "min_plate_width", "rotate", "formats")
    add_flags(parser, ModelSettings, "device", "runtime")
    parser.set_defaults(run=run_evaluate)


def run_evaluate(arguments: argparse.Namespace) -> None:
    """Print one JSON line for each set, and save the requested plots."""
    options = parse_options(Options, get_flag_values(arguments, Options) | {"read": True})
    if len(arguments.models) > 2:
        raise OptionError(f"--model is given {len(arguments.models)} times. Give it once or twice.")
    require_extra("train", "matplotlib", "yaml")
    from clpd.datasets.discovery import read_datasets
    from clpd.detector import Detector
    from clpd.evaluation.plots import check_plot_path

    for path in filter(None, (arguments.plot, arguments.misses)):
        check_plot_path(path)
    datasets, detectors = read_datasets(arguments.directories), []
    for model_flag in [{"model": model} for model in arguments.models] or [{}]:
        flags = get_flag_values(arguments, ModelSettings) | model_flag
        settings = ModelSettings.load(os.environ, flags)
        detectors.append(Detector(settings.model, settings.device, settings.runtime))
    if len(detectors) == 1:
        _score_model(detectors[0], datasets, options, arguments)
    else:
        _compare_models(detectors, datasets, options, arguments)


def _score_model(
    detector: Detector, datasets: _Datasets, options: Options, arguments: argparse.Namespace
) -> None:
    from clpd.evaluation.metrics import Predictions, compute_metrics
    from clpd.evaluation.plots import list_error_tiles, save_contact_sheet, save_precision_recall
    from clpd.evaluation.run import predict

    predictions = {}
    for name, images in datasets.items():
        predictions[name] = predict(detector, images, options, name)
        print_json({"set": name, "photos": len(images), **compute_metrics(predictions[name])})
    if arguments.plot:
        save_precision_recall(predictions, arguments.plot)
    if arguments.misses:
        tiles = list_error_tiles(Predictions.concatenate(list(predictions.values())))
        save_contact_sheet(tiles, arguments.misses)


def _compare_models(
    detectors: list[Detector], datasets: _Datasets, options: Options, arguments: argparse.Namespace
) -> None:
    from clpd.evaluation.comparison import Comparison, compare_predictions
    from clpd.evaluation.metrics import Predictions
    from clpd.evaluation.plots import list_change_tiles, save_contact_sheet, save_precision_recall
    from clpd.evaluation.run import predict

    def print_comparison(name: str, baseline: Predictions, candidate: Predictions) -> Comparison:
        comparison = compare_predictions(baseline, candidate)
        heading = escape_unprintable(f"{name}: {' -> '.join(arguments.models)}")
        print(f"{heading}\n{comparison.format_table()}\n", file=sys.stderr)
        header = {"set": name, "photos": comparison.image_count, "models": arguments.models}
        print_json(header | comparison.to_dict())
        return comparison

    pairs = {}
    for name, images in datasets.items():
        pairs[name] = [predict(detector, images, options, name) for detector in detectors]
        comparison = print_comparison(name, *pairs[name])
    if len(pairs) > 1:
        pooled = map(Predictions.concatenate, zip(*pairs.values(), strict=True))
        comparison = print_comparison("all", *pooled)
    if arguments.plot:
        curves = {
            f"{name}: {model}": predictions
            for name, pair in pairs.items()
            for model, predictions in zip(arguments.models, pair, strict=True)
        }
        save_precision_recall(curves, arguments.plot)
    if arguments.misses:
        save_contact_sheet(list_change_tiles(comparison), arguments.misses)
