"""The text rows of each plate, fitted to the line network's probability map."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import cv2
import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.inference import run_on_patches
from clpd.detection.results import Line
from clpd.geometry.quads import transform_points
from clpd.geometry.shrinking import compute_unclip_distance
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import Rows
from clpd.models.conventions import logit, sigmoid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task

# Regions whose centres differ in y by less than this fraction of the map's height are one row.
_MAX_ROW_OFFSET = 1 / 8


class FittedRows(NamedTuple):
    """The r rows in a batch of maps, by map and then from top to bottom."""

    map_indices: list[int]
    corners: Quads  # (r, 4, 2), in the map's pixels
    probabilities: list[float]  # the mean over each row's pixels


def find_lines(
    pyramid: Pyramid, quads: Quads | list[Quads], manifest: Manifest
) -> Task[list[list[Line]]]:
    """Return the text rows of each of the (n, 4, 2) `quads`, from top to bottom."""

    def build_lines(outputs: Array, to_image: Array) -> list[list[Line]]:
        indices, corners, probabilities = fit_rows(outputs, manifest.rows)
        corners = transform_points(corners, to_image[indices])
        lines: list[list[Line]] = [[] for _ in to_image]
        for index, quad, probability in zip(indices, corners, probabilities, strict=True):
            lines[index] += [Line(quad, probability)]
        return lines

    return run_on_patches(pyramid, np.asarray(quads), manifest, "lines", build_lines)


def fit_rows(logits: Array, settings: Rows) -> FittedRows:
    """Fit rows to (n, height, width) `logits` by their moments, which tolerate ragged edges."""
    map_indices, corners, probabilities = list[int](), list[list[float]](), list[float]()
    regions = _measure_regions(logits, settings)
    for map_index, own in groupby(regions, itemgetter(0)):
        # A wide gap in the text can split a row into regions that lie side by side.
        rows, first_y = list[list[list[float]]](), -np.inf
        for _, y, *sums in own:
            if y - first_y >= _MAX_ROW_OFFSET * logits.shape[1]:
                rows, first_y = [*rows, []], y
            rows[-1] += [sums]
        areas = [sum([sums[0] for sums in row]) for row in rows]
        for row, area in zip(rows, areas, strict=True):
            if area >= settings.min_relative_area * max(areas):
                quad, probability = _fit_row(row)
                map_indices += [int(map_index)]
                corners += [quad]
                probabilities += [probability]
    return FittedRows(map_indices, np.array(corners).reshape(-1, 4, 2), probabilities)


def _measure_regions(logits: Array, settings: Rows) -> list[list[float]]:
    """Return one list for each connected region of all maps, sorted.

    It holds the map's index, the centre's y, then the sums of 1, x, y, x², xy and the probability
    over its pixels, then its left and right edges.
    """
    count, height, width = logits.shape
    # The maps are labelled as one image, with an empty row below each.
    mask = np.zeros((count, height + 1, width), bool)
    np.greater(logits, logit(settings.threshold), out=mask[:, :height])
    pixels = mask.ravel().nonzero()[0]
    _, labels = cv2.connectedComponents(mask.view(np.uint8).reshape(-1, width))
    labels = labels.ravel()[pixels]
    order = labels.argsort(kind="stable")
    if not order.size:
        return []
    starts = labels[order].searchsorted(np.arange(1, labels[order[-1]] + 1))
    stacked_y, x = np.divmod(pixels[order], width)
    indices, y = np.divmod(stacked_y, height + 1)
    terms = np.array([x >= 0, x, y, x * x, x * y, sigmoid(logits[indices, y, x])], float)
    sums = np.add.reduceat(terms, starts, 1)
    edges = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts) + 1
    regions = np.array([indices[starts], sums[2] / sums[0], *sums, *edges]).T
    return sorted(regions[sums[0] >= settings.min_area].tolist())


def _fit_row(regions: list[list[float]]) -> tuple[list[float], float]:
    """Return the flat corners of a row, grown by DB's unclip distance, and its probability."""
    *columns, lefts, rights = zip(*regions, strict=True)
    area, sum_x, sum_y, sum_xx, sum_xy, sum_probability = map(sum, columns)
    x, y = sum_x / area, sum_y / area
    slope = (sum_xy - sum_x * y) / max(sum_xx - sum_x * x, 1)
    left, right = min(lefts), max(rights)
    width = right - left
    height = area / min(sum(rights) - sum(lefts), width)
    distance = compute_unclip_distance(width * height, 2 * (width + height))
    left, right, reach = left - distance, right + distance, height / 2 + distance
    left_y, right_y = [y + 0.5 + slope * (end - x - 0.5) for end in (left, right)]
    top = left, left_y - reach, right, right_y - reach
    return [*top, right, right_y + reach, left, left_y + reach], sum_probability / area
