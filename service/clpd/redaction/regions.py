"""The configurations of the pipeline that find the regions to redact."""

from typing import NamedTuple

import cv2
import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.inference import read_quads
from clpd.detection.options import RedactOptions, SearchOptions
from clpd.detection.pipeline import configure_search, run_pipeline
from clpd.detection.stages.suppress import is_in_selected_area
from clpd.geometry.overlaps import find_overlapping, suppress_overlaps
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.redaction.fills import add_margin
from clpd.scheduling.tasks import Task
from clpd.text.alphabet import Legibility
from clpd.text.recognition import Recognition

MAX_CANDIDATES = 5000  # for each rotation
# The other three rotations skip narrower plates, which are illegible. That saves 40% of the search.
_MIN_ROTATED_PLATE_WIDTH = 24
# An image with at least this aspect ratio may be a 360° panorama, whose seam can cross a plate.
_MIN_PANORAMA_ASPECT = 1.95
_SEAM_FRACTION = 0.1  # of the image's width, on each side of the seam


class Region(NamedTuple):
    """An area to redact: (4, 2) corners in image pixels, without the margin."""

    corners: Quads
    confidence: float


class FrameRegions(NamedTuple):
    """What a search finds in a video frame.

    Attributes:
        selected: The regions that would be redacted in a still image.
        tentative: The others, such as a large, blurred plate. They need several frames' evidence.
    """

    selected: list[Region]
    tentative: list[Region]


def detect_by_default(
    pyramid: Pyramid, options: RedactOptions, manifest: Manifest
) -> Task[Detections]:
    """Return what detection reports with its default search, all of which must be redacted."""
    search = SearchOptions(
        min_confidence=options.min_confidence,
        region=options.region,
        ignore=options.ignore,
        rotate=options.rotate,
    )
    return run_pipeline(pyramid, configure_search(search), manifest)


def find_candidates(
    pyramid: Pyramid, options: RedactOptions, manifest: Manifest
) -> Task[Detections]:
    """Search in all four rotations, and across the seam of a panorama. Nothing is suppressed."""
    rotated_width = max(options.min_plate_width, _MIN_ROTATED_PLATE_WIDTH)
    searches = [options] + [
        options.model_copy(update={"rotate": degrees, "min_plate_width": rotated_width})
        for degrees in (0, 90, 180, 270)
        if degrees != options.rotate
    ]
    parts = [(yield from _search_leniently(pyramid, searches, manifest))]
    if pyramid.width >= _MIN_PANORAMA_ASPECT * pyramid.height:
        strip_width = max(round(_SEAM_FRACTION * pyramid.width), 1)
        strips = pyramid.pixels[:, -strip_width:], pyramid.pixels[:, :strip_width]
        search = options.model_copy(update={"region": None})
        found = yield from _search_leniently(Pyramid(np.hstack(strips)), [search], manifest)
        x = found.corners[..., 0]
        crossing = found[(x.min(1) < strip_width) & (x.max(1) > strip_width)]
        for shift in -strip_width, pyramid.width - strip_width:
            parts.append(crossing.with_columns(corners=crossing.corners + np.array([shift, 0])))
    return Detections.concatenate(parts)


def _search_leniently(
    pyramid: Pyramid, searches: list[RedactOptions], manifest: Manifest
) -> Task[Detections]:
    config = PipelineConfig(
        searches,
        candidate_threshold=manifest.redaction.candidate,
        max_candidates=MAX_CANDIDATES,
        require_all_candidates=True,
        suppress=False,
    )
    return run_pipeline(pyramid, config, manifest)


def select_candidates(
    pyramid: Pyramid, candidates: Detections, options: RedactOptions, manifest: Manifest
) -> Task[Detections]:
    """Return the candidates that are confident enough for their area, or are legible."""
    config, size_wh = manifest.redaction, (pyramid.width, pyramid.height)
    candidates = candidates[is_in_selected_area(candidates.corners.clip(0, size_wh), options)]
    if options.min_confidence is not None:
        return candidates[candidates.confidence >= options.min_confidence]
    candidates = candidates[candidates.confidence >= config.min_confidence]
    # A large false positive defaces more, and a large plate seldom has a low confidence.
    outlines = [add_margin(corners).clip(0, size_wh) / size_wh for corners in candidates.corners]
    area_fractions = np.array([cv2.contourArea(each.astype(np.float32)) for each in outlines])
    is_selected = candidates.confidence >= config.confidence_per_area * area_fractions
    rejected = (~is_selected & (area_fractions <= config.max_text_area)).nonzero()[0]
    recognitions = yield from read_quads(pyramid, candidates.corners[rejected], manifest)
    # A small legible registration is a leak at any confidence. A large one is usually a sign.
    is_selected[rejected] = [
        each.confidence >= config.min_text_confidence and _is_registration(each)
        for each in recognitions
    ]
    large = (~is_selected & (candidates.confidence >= config.any_size_confidence)).nonzero()[0]
    is_selected[large] = ~(yield from _identify_signs(pyramid, candidates.corners[large], manifest))
    return candidates[is_selected]


def _identify_signs(pyramid: Pyramid, quads: Quads, manifest: Manifest) -> Task[Array]:
    """Read each quad both ways up: upside down, the reader cannot tell a sign from a plate."""
    both_ways = np.concatenate([quads, np.roll(quads, 2, 1)])
    recognitions = yield from read_quads(pyramid, both_ways, manifest)
    classes = np.reshape([each.legibility.argmax() for each in recognitions], (2, len(quads)))
    is_sign: Array = (classes == Legibility.NO_PLATE).any(0) & (classes != Legibility.WHOLE).all(0)
    return is_sign


def find_frame_regions(
    pyramid: Pyramid, options: RedactOptions, manifest: Manifest
) -> Task[FrameRegions]:
    """Search a video frame. Its orientation is known, so one rotation is enough."""
    candidates = yield from _search_leniently(pyramid, [options], manifest)
    selected = yield from select_candidates(pyramid, candidates, options, manifest)
    size_wh = pyramid.width, pyramid.height
    candidates = candidates[is_in_selected_area(candidates.corners.clip(0, size_wh), options)]
    # As in an image, whatever detection reports is redacted at any size.
    min_confidence = manifest.thresholds.get_min_confidence(options.min_confidence)
    selected = Detections.concatenate(
        [candidates[candidates.confidence >= min_confidence], selected]
    )
    max_overlap = manifest.suppression.max_overlap
    others = candidates[~find_overlapping(candidates.corners, selected.corners, max_overlap)]
    return FrameRegions(*(list_distinct_regions(each, manifest) for each in (selected, others)))


def list_distinct_regions(detections: Detections, manifest: Manifest) -> list[Region]:
    """Return one region for each plate, by descending confidence."""
    corners, confidences = detections.corners, detections.confidence
    kept = suppress_overlaps(corners, confidences, manifest.suppression.max_overlap)
    return [Region(corners[index], float(confidences[index])) for index in kept]


def _is_registration(recognition: Recognition) -> bool:
    """Any scrap of lettering reads as a few characters, and a plain word is more often a sign."""
    text = recognition.candidates[0].text if recognition.candidates else ""
    return len(text) >= 4 and any(map(str.isdigit, text))
