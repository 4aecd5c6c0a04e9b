"""Plots of an evaluation: precision-recall curves, and contact sheets of errors."""

import math
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

from clpd.common.arrays import Quads
from clpd.datasets.labels import LabelledPlate
from clpd.errors import OptionError
from clpd.evaluation.comparison import Comparison
from clpd.evaluation.matching import match_detections
from clpd.evaluation.metrics import Predictions, compute_precision_recall
from clpd.geometry.quads import (
    box_to_corners,
    compute_side_lengths,
    create_scaling,
    transform_points,
)
from clpd.imaging.decode import read_pixels
from clpd.imaging.drawing import AMBER, GREEN, RED, draw_outline
from clpd.imaging.pyramid import Pyramid

_COLUMN_COUNT, _MAX_TILES_PER_KIND = 6, 18
_TILE_WH = 240, 160
# Matplotlib's own font lacks Chinese and Korean. These supply them where they are installed.
_FALLBACK_FONTS = "WenQuanYi Micro Hei", "Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic"


class Tile(NamedTuple):
    """One cell of a contact sheet: a plate's (4, 2) corners in the image at `path`."""

    path: Path
    corners: Quads
    caption: str
    colour: tuple[int, int, int]  # BGR


def check_plot_path(path: Path) -> None:
    """Raise OptionError if the extension of `path` is not a format that matplotlib writes."""
    if path.suffix and path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise OptionError(f"Cannot save a plot as {path}. Use .png, .jpg, .svg or .pdf.")


def save_precision_recall(curves: Mapping[str, Predictions], path: Path) -> None:
    """Plot a curve, named by its key, for each entry that has whole images with plates."""
    figure = Figure((7, 5), layout="constrained")
    axes = figure.subplots()
    lines = {}
    for name, predictions in curves.items():
        images = predictions.images
        if any(image.plates for image in images) and not any(image.is_crop for image in images):
            precision, recall = compute_precision_recall(predictions)
            [lines[name.replace("$", r"\$")]] = axes.plot(recall, precision)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.01))
    axes.set_title("At box IoU 0.5")
    axes.grid(alpha=0.3)
    if lines:
        axes.legend(lines.values(), lines, loc="lower left")
    _save_figure(figure, path)


def list_error_tiles(predictions: Predictions) -> dict[str, list[Tile]]:
    """Return missed plates, largest first, and the other errors, most confident first."""
    images, outcomes = predictions.images, list(chain(*predictions.outcomes))
    matches = [
        match
        for match in match_detections(images, predictions.results)
        if match.detection.confidence >= predictions.threshold
    ]
    detected = {match.label for match in matches}
    missed = [
        Tile(image.path, _get_corners(label), "missed", GREEN)
        for image, label, detection in outcomes
        if (detection is None if image.is_crop else label not in detected)
    ]
    false_detections = [
        Tile(images[index].path, detection.corners, f"no label, {detection.confidence:.2f}", RED)
        for index, detection, label in matches
        if label is None and not images[index].is_crop
    ]
    misread = [
        (plate.text_confidence or 0, each, plate)
        for each in outcomes
        if (plate := each.detection) and not each.is_correct
    ]
    return {
        "plates missed": sorted(
            missed, key=lambda tile: -compute_side_lengths(tile.corners).prod()
        ),
        "detections without a label": false_detections,
        "texts misread or unread": [
            Tile(
                each.image.path,
                plate.corners,
                f"label: {each.label.text}\nread: {plate.text or '-'}, {confidence:.2f}",
                AMBER,
            )
            for confidence, each, plate in sorted(misread, key=lambda row: -row[0])
        ],
    }


def list_change_tiles(comparison: Comparison) -> dict[str, list[Tile]]:
    """Return the plates that the candidate model broke, and those that it fixed."""
    kinds = ("broken", comparison.broken, RED), ("fixed", comparison.fixed, GREEN)
    return {
        f"plates {kind}": [
            Tile(
                change.before.image.path,
                _get_corners(change.before.label),
                f"{kind}\n{change.describe()}",
                colour,
            )
            for change in changes
        ]
        for kind, changes, colour in kinds
    }


def save_contact_sheet(tiles_by_kind: Mapping[str, list[Tile]], path: Path) -> None:
    """Save the first tiles of each kind, under a title with each kind's full count."""
    tiles = [tile for each in tiles_by_kind.values() for tile in each[:_MAX_TILES_PER_KIND]]
    row_count = max(math.ceil(len(tiles) / _COLUMN_COUNT), 1)
    installed = {font.name for font in fontManager.ttflist}
    families = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]
    with rc_context({"font.family": families, "text.parse_math": False}):
        figure = Figure((2.4 * _COLUMN_COUNT, 2.15 * row_count + 0.4), layout="constrained")
        figure.suptitle(", ".join(f"{len(each)} {kind}" for kind, each in tiles_by_kind.items()))
        for position, (image_path, corners, caption, colour) in enumerate(tiles, 1):
            step = 1.8 * max(compute_side_lengths(corners).max(), 8) / _TILE_WH[0]
            to_image = create_scaling(step, step, corners.mean(0) - step * np.divide(_TILE_WH, 2))
            pixels = Pyramid(read_pixels(image_path)).warp(to_image, _TILE_WH)
            draw_outline(pixels, transform_points(corners, np.linalg.inv(to_image)), colour=colour)
            axes = figure.add_subplot(row_count, _COLUMN_COUNT, position)
            axes.imshow(pixels[..., ::-1])
            title = _escape_missing_glyphs(f"{str(image_path)[-32:]}\n{caption}", families)
            axes.set_title(title, fontsize=8)
            axes.set_axis_off()
        _save_figure(figure, path)


def _escape_missing_glyphs(text: str, families: list[str]) -> str:
    """Write a character that no font has as its code point, instead of as an empty box."""
    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in families]
    return "".join(
        character
        if character == "\n" or any(font.get_char_index(ord(character)) for font in fonts)
        else ascii(character)[1:-1]
        for character in text
    )


def _get_corners(label: LabelledPlate) -> Quads:
    return box_to_corners(label.box) if label.corners is None else label.corners


def _save_figure(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
