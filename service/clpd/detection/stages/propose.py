"""Stage 1: candidates from the finder, and from the caller's seeds."""

from typing import NamedTuple

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.options import SearchOptions
from clpd.detection.tiles import Tile, build_tiles
from clpd.detection.windows import WINDOW_WH, render_windows, select_windows
from clpd.errors import ImageTooLargeError
from clpd.geometry.gaussian import gaussian_nms
from clpd.geometry.overlaps import find_overlapping
from clpd.geometry.quads import box_to_corners, compute_side_lengths
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import Cascade, Search
from clpd.models.conventions import STRIDE, decode_corner_offsets, logit, sigmoid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import InferenceRequest, Task

# These bound the time of NMS, and of one scheduler step.
_CELLS_PER_CANDIDATE = 20
_TILES_PER_STEP, _WINDOWS_PER_STEP = 4, 32
# A cell's four scores are correlated, so cells are prefiltered by the first score alone, at this
# fraction of the threshold for their mean.
_PREFILTER_FRACTION = 0.6


class _Cells(NamedTuple):
    """The finder's predictions in n cells."""

    corners: Quads  # (n, 4, 2), in the image
    confidences: Array  # (n, 4)
    scores: Array  # (n,), their mean
    pixel_sizes: Array  # (n,), the length of a finder input pixel in the image
    lengths: Array  # (n,), the plate's longer side in finder input pixels

    def select(self, rows: Array) -> _Cells:
        return _Cells(*[column[rows] for column in self])


def propose(pyramid: Pyramid, config: PipelineConfig, manifest: Manifest) -> Task[Detections]:
    """Return the seeds, each search's candidates, and perhaps the outline of the whole image."""
    parts = []
    if config.seeds is not None:
        seeds = np.asarray(config.seeds, float).reshape(-1, 4, 2)
        parts.append(Detections.from_corners(seeds, seed_index=np.arange(len(seeds))))
    for options in config.searches:
        found = yield from _search(pyramid, options, config, manifest)
        if config.exclude is not None:  # saves their refiner passes
            max_overlap = manifest.suppression.max_overlap
            found = found[~find_overlapping(found.corners, config.exclude, max_overlap)]
        parts.append(found)
    max_height = min(manifest.search.tallest_crop, pyramid.width)
    if config.whole_image_fallback and pyramid.height <= max_height:
        # The finder relies on a plate's edges and its vehicle, and a tight crop shows neither.
        outline = box_to_corners((0, 0, pyramid.width, pyramid.height))
        parts.append(Detections.from_corners(outline[None]))
    return Detections.concatenate(parts)


def _search(
    pyramid: Pyramid, options: SearchOptions, config: PipelineConfig, manifest: Manifest
) -> Task[Detections]:
    threshold = config.candidate_threshold or manifest.thresholds.candidate
    if config.cascade and manifest.cascade:
        cells = yield from _run_cascade(
            pyramid, options, threshold, manifest.search, manifest.cascade
        )
    else:
        tiles = build_tiles(pyramid, options, manifest.search)
        cells = yield from _run_finder(tiles, threshold, _TILES_PER_STEP)
    if cells is None:
        return Detections.concatenate([])
    valid, max_count = (cells.scores >= threshold).nonzero()[0], config.max_candidates
    best = cells.select(valid[(-cells.scores[valid]).argsort()[: max_count * _CELLS_PER_CANDIDATE]])
    iou = manifest.search.cross_level_iou
    kept = gaussian_nms(best.corners, best.scores, best.pixel_sizes, max_count, iou)
    if config.require_all_candidates and (best.scores.size < valid.size or len(kept) == max_count):
        raise ImageTooLargeError(
            f"The image has over {max_count:,} plate candidates, so some could be missed. "
            "Send it in parts, or raise min_plate_width."
        )
    confidences = best.confidences[kept].astype(float)
    return Detections.from_corners(best.corners[kept], corner_confidences=confidences)


def _run_cascade(
    pyramid: Pyramid, options: SearchOptions, threshold: float, search: Search, settings: Cascade
) -> Task[_Cells | None]:
    """Scan the image coarsely, then search finer windows wherever a small plate may be."""
    tiles = build_tiles(pyramid, options, search, settings.scan_scale)
    scan = yield from _run_finder(tiles, min(settings.min_score, threshold), _TILES_PER_STEP)
    if scan is None or tiles[0].pixel_size == 1:  # a window would show no further detail
        return scan
    if not (small := (scan.lengths < settings.max_length).nonzero()[0]).size:
        return scan
    pixel_size = max(tiles[0].pixel_size / settings.window_scale, 1)
    scan_area = sum([tile.pixels.size // 3 for tile in tiles])
    max_count = int(settings.max_area * scan_area / WINDOW_WH[0] / WINDOW_WH[1]) + 1
    to_image = select_windows(
        scan.corners[small], scan.scores[small], pixel_size, options.rotate, max_count
    )
    if to_image is None:  # the image is full of small plates or of clutter
        if settings.scan_scale == 1:
            return scan
        tiles = build_tiles(pyramid, options, search)
        return (yield from _run_finder(tiles, threshold, _TILES_PER_STEP))
    windows = render_windows(pyramid, to_image, pixel_size)
    found = yield from _run_finder(windows, threshold, _WINDOWS_PER_STEP)
    scan.scores[small] = 0  # the windows resolve these plates better
    if found is None:
        return scan
    return _Cells(*map(np.concatenate, zip(scan, found, strict=True)))


def _run_finder(tiles: list[Tile], min_score: float, tiles_per_step: int) -> Task[_Cells | None]:
    """Return the cells of `tiles` that reach `min_score`, or None if there is none."""
    min_logit, outputs = float(logit(_PREFILTER_FRACTION * min_score)), list[Array]()
    for start in range(0, len(tiles), tiles_per_step):
        batch = tiles[start : start + tiles_per_step]
        outputs += yield InferenceRequest("finder", [tile.pixels for tile in batch], min_logit)
    if not (rows := np.concatenate(outputs)).size:
        return None
    counts = [*map(len, outputs)]
    properties = [
        (*t.pixels.shape[1::-1], t.pixel_size, t.min_plate_length, t.min_clearance) for t in tiles
    ]
    per_cell = np.array(properties).repeat(counts, 0)
    sizes_wh, (pixel_sizes, min_lengths, min_clearances) = per_cell[:, :2], per_cell[:, 2:].T
    to_image = np.array([tile.to_image[:2].T for tile in tiles]).repeat(counts, 0)
    origins = STRIDE * rows[:, 1::-1].astype(float)
    offsets = decode_corner_offsets(rows[:, 6:14]).reshape(-1, 4, 2)
    in_tile = offsets + (origins[:, None] + STRIDE / 2)
    corners = in_tile @ to_image[:, :2] + to_image[:, 2:]
    confidences, lengths = sigmoid(rows[:, 2:6]), compute_side_lengths(offsets).max(1)
    scores = confidences.sum(1) / 4
    # A pass that is shared with other images may have used a lower `min_logit`.
    is_valid = (rows[:, 2] > min_logit) & (scores >= min_score) & (lengths >= min_lengths)
    is_valid &= (origins < sizes_wh).all(1)  # outside the padding
    is_valid &= np.minimum(in_tile, sizes_wh[:, None] - in_tile).min((1, 2)) >= min_clearances
    return _Cells(corners, confidences, scores, pixel_sizes, lengths).select(is_valid)
