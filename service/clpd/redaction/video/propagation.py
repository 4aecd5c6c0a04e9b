"""Propagating a plate's outline from frame to frame, forwards or backwards in time."""

import heapq
import math
from dataclasses import dataclass, field

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.detection.detections import Detections
from clpd.detection.stages.refine import refine
from clpd.geometry.quads import (
    box_to_corners,
    compute_bounding_boxes,
    compute_overlap_areas,
    compute_quad_iou,
    compute_side_lengths,
    fit_affine_frame,
    transform_points,
)
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.redaction.fills import expand_quad
from clpd.redaction.video.templates import UNCHANGED_CORRELATION, Match, Template
from clpd.scheduling.tasks import Task

# A track below `certain_confidence` is painted only with this much `Track.support`.
MIN_SUPPORT = 3
# The margin at a plate's ends, as a fraction of its length, and further pixels on every side.
_END_MARGIN, _MARGIN_PIXELS = 0.04, 2
# The margin above and below, by the ratio of height to length. An outline near 3:1 may be only the
# text row of a 2:1 plate.
_ASPECTS, _SIDE_MARGINS = (0.24, 0.3, 0.4, 0.5), (0.042, 0.1, 0.1, 0.045)
# A truncated plate's aspect ratio is unknown. Its margin above and below is this fraction of its
# height, and these further pixels.
_TRUNCATED_MARGIN, _TRUNCATED_MARGIN_PIXELS = 0.28, 2
# The search radius around the prediction, in plate lengths: at the first step, and at later ones.
# The predicted displacement is added.
_INITIAL_SEARCH_RADIUS, _SEARCH_RADIUS = 1.5, 0.15
# Motion blur is covered this far to each side, as a fraction of one frame's displacement.
_BLUR_FRACTION = 0.3
# The refiner's outline must overlap its seed by this IoU, or it is that of another object.
_MIN_SEED_IOU = 0.25
# A plate that is not located is extrapolated for this long.
_MAX_COAST_SECONDS = 0.5
# The range of the true velocity, relative to the estimated one.
_MIN_COAST_GAIN, _MAX_COAST_GAIN = 0.5, 2
# The limit of the extrapolated change in size, as a factor.
_MAX_ZOOM = 1.5
# An outline is a part of the expected one if one side has shrunk by the first factor more than the
# other, and the second fraction of its area lies inside.
_MIN_ASPECT_CHANGE, _MIN_PART_OVERLAP = 0.88, 0.75
# Away from the border, the outline moves this fraction of the way towards such a part.
_PART_WEIGHT = 0.25
# The networks end a truncated plate within this fraction of its length from the border.
_BORDER_TOLERANCE = 0.1
# The part of a plate that was outside the frame is at most this many times as long as it is high.
_MAX_HIDDEN_ASPECT = 4
# No text is legible on a plate whose longer side has fewer pixels.
_MIN_LENGTH = 10


@dataclass(eq=False)
class Track:
    """What is known of one plate.

    Attributes:
        best_frame: The frame of its best detection.
        outlines: The (4, 2) outline to paint, by frame index.
        support: How often a network, or its unchanged template, confirmed it.
        detection_count: In how many searched frames it was detected.
        is_selected: Whether one of its detections would be redacted in a still image.
        top_confidences: Those of its best detections, at most `MIN_SUPPORT`, descending.
    """

    best_frame: int = 0
    outlines: dict[int, Quads] = field(default_factory=dict)
    support: int = 0
    detection_count: int = 0
    is_selected: bool = False
    top_confidences: list[float] = field(default_factory=list)

    @property
    def confidence(self) -> float:
        """That of its best detection."""
        return max(self.top_confidences, default=0)

    @property
    def combined_confidence(self) -> float:
        """The probability that at least one of its best detections is a plate."""
        return 1 - math.prod(1 - confidence for confidence in self.top_confidences)

    def add_detection(self, frame_index: int, confidence: float, is_selected: bool) -> None:
        """Record that a search found the plate."""
        if confidence > self.confidence:
            self.best_frame = frame_index
        self.top_confidences = heapq.nlargest(MIN_SUPPORT, [*self.top_confidences, confidence])
        self.detection_count += 1
        self.is_selected |= is_selected

    def add_outlines(self, frame_index: int, outlines: list[Quads]) -> None:
        """Extend the outline at `frame_index` to the (4, 2) `outlines`."""
        previous = [self.outlines[frame_index]] if frame_index in self.outlines else []
        self.outlines[frame_index] = enclose_quads(previous + outlines)


def _add_margin(corners: Quads, is_truncated: bool) -> Quads:
    sides = compute_side_lengths(corners).clip(1)
    if is_truncated:
        side_margin = _TRUNCATED_MARGIN * sides[1] + _TRUNCATED_MARGIN_PIXELS
        margins = np.array([_END_MARGIN * sides.max(), side_margin])
    else:
        fraction = np.interp(sides.min() / sides.max(), _ASPECTS, _SIDE_MARGINS)
        margins = np.where(sides == sides.max(), _END_MARGIN, fraction) * sides.max()
    return expand_quad(corners, margins + _MARGIN_PIXELS)


def enclose_quads(quads: list[Quads]) -> Quads:
    """Return the smallest parallelogram around `quads` with the edge directions of the first."""
    frame = fit_affine_frame(quads[0])
    if abs(np.linalg.det(frame)) < 0.3 * compute_side_lengths(quads[0]).prod() + 1e-6:
        frame = np.eye(3)  # nearly parallel edges would give a huge parallelogram
    points = transform_points(np.concatenate(quads), np.linalg.inv(frame))
    return transform_points(box_to_corners(compute_bounding_boxes(points)), frame)


class Propagator:
    """The motion and appearance of one plate, in one direction of time.

    Args:
        pyramid: The frame `frame_index`, in which the plate has the (4, 2) `corners`.

    Attributes:
        corners: Where the plate was last located, which was in `frame_index`.
    """

    def __init__(self, track: Track, pyramid: Pyramid, frame_index: int, corners: Quads) -> None:
        self.track, self.frame_index, self.corners = track, frame_index, corners
        self._velocity: Array | None = None  # of the centre, in pixels per frame
        self._distance_rate = 0.0  # the change in distance per frame, relative to the distance
        self._start_index, self._size_wh = frame_index, (pyramid.width, pyramid.height)
        self._set_template(pyramid)
        self.cover_quads(frame_index, corners)

    @property
    def can_skip_refiner(self) -> bool:
        """Whether the track has its support, and the template shows the whole plate."""
        return self._border_centre is None and self.track.support >= MIN_SUPPORT

    def cover_quads(self, frame_index: int, *quads: Quads) -> None:
        """Extend the track's outline to the plates `quads` and their margins."""
        outlines = [_add_margin(quad, self._is_truncated(quad)) for quad in quads]
        self.track.add_outlines(frame_index, outlines)

    def copy_motion(self, other: Propagator) -> None:
        """Adopt the motion that a propagator of the same plate has measured, and its outline.

        That outline may be more complete than the single detection with which this one started.
        """
        self._velocity, self._distance_rate = other._velocity, other._distance_rate
        self.cover_quads(self.frame_index, other.predict_corners(self.frame_index))

    def predict_corners(self, frame_index: int, gain: float = 1) -> Quads:
        """Extrapolate in perspective, at `gain` times the last velocity in space."""
        if self._velocity is None:
            return self.corners
        frame_count, centre = gain * (frame_index - self.frame_index), self.corners.mean(0)
        distance = np.clip(1 + frame_count * self._distance_rate, 1 / _MAX_ZOOM, _MAX_ZOOM)
        predicted: Quads = (
            centre + (self.corners - centre + frame_count * self._velocity) / distance
        )
        return predicted

    def match_template(self, pyramid: Pyramid, frame_index: int) -> Match:
        """Search around the prediction. Without a match, its corners are returned."""
        predicted = self.predict_corners(frame_index)
        is_first_step = self.frame_index == self._start_index or self._velocity is None
        lengths = _INITIAL_SEARCH_RADIUS if is_first_step else _SEARCH_RADIUS
        radius = lengths * compute_side_lengths(self.corners).max()
        radius += np.abs(predicted - self.corners).max()
        return self._template.find_match(pyramid, self.corners, predicted, float(radius))

    def add_hidden_part(self, corners: Quads) -> Quads:
        """Extend `corners` towards the border that cut the template, where the rest may now be."""
        if self._border_centre is None:
            return corners
        shift = self._border_centre - corners.mean(0)
        max_shift = _MAX_HIDDEN_ASPECT * compute_side_lengths(corners)[1]
        shift *= min(max_shift / (np.hypot(*shift) + 1e-9), 1)
        return enclose_quads([corners, corners + shift * self._border_axes])

    def confirm_detection(
        self, frame_index: int, detected: Quads, expected: Quads, pyramid: Pyramid
    ) -> None:
        """Move to a network's outline, unless that is only a part of the `expected` one.

        A plate that is blurred, occluded or truncated is often detected without an end or a row.
        """
        ratios = compute_side_lengths(detected) / compute_side_lengths(expected)
        intersection, detected_area, _ = compute_overlap_areas(detected, expected)
        is_inside = intersection > _MIN_PART_OVERLAP * detected_area
        is_part = is_inside and ratios.min() < _MIN_ASPECT_CHANGE * min(ratios.max(), 1)
        is_truncated = self._is_truncated(detected)
        if is_part:
            self.move_to(frame_index, expected)
            if not is_truncated:  # it may be the whole plate, so repeated parts must prevail
                self.corners = expected + _PART_WEIGHT * (detected - expected)
        else:  # the centre of a truncated plate's visible part moves more slowly than the plate
            self.move_to(frame_index, detected, keep_motion=is_truncated)
        self._set_template(pyramid)
        self.cover_quads(frame_index, detected, expected)
        self.track.support += 1

    def move_to(self, frame_index: int, corners: Quads, keep_motion: bool = False) -> None:
        """Record a location, and measure the motion from it unless `keep_motion` is set."""
        if frame_count := frame_index - self.frame_index:
            for index in range(self.frame_index, frame_index, np.sign(frame_count))[1:]:
                weight = (index - self.frame_index) / frame_count
                self.cover_quads(index, self.corners + weight * (corners - self.corners))
            if keep_motion and self._velocity is not None:
                self.coast_to(frame_index)
                self._distance_rate /= 2  # it cannot be measured, and must not compound
            else:
                self._update_motion(corners, frame_count)
        blur = np.zeros(2) if self._velocity is None else self._velocity * _BLUR_FRACTION
        self.cover_quads(frame_index, corners - blur, corners + blur)
        self.frame_index, self.corners = frame_index, corners

    def coast_to(self, frame_index: int) -> None:
        """Cover the range of positions that the plate may have reached."""
        gains = _MIN_COAST_GAIN, _MAX_COAST_GAIN
        quads = [self.predict_corners(frame_index, gain) for gain in gains]
        self.cover_quads(frame_index, *quads)

    def has_ended(self, frame_index: int, frame_rate: float) -> bool:
        """Return whether the plate is lost, too small to read, or outside the frame."""
        box = compute_bounding_boxes(self.predict_corners(frame_index, _MIN_COAST_GAIN))
        return bool(
            abs(frame_index - self.frame_index) > max(_MAX_COAST_SECONDS * frame_rate, 1)
            or compute_side_lengths(self.corners).max() < _MIN_LENGTH
            or (box[2:] < 0).any()
            or (box[:2] > self._size_wh).any()
        )

    def _update_motion(self, corners: Quads, frame_count: int) -> None:
        # A change in distance scales the width and the height alike. Anything else is noise.
        ratios = compute_side_lengths(corners) / compute_side_lengths(self.corners)
        zoom = float(np.median([*ratios, 1]))
        velocity = zoom * (corners - self.corners).mean(0) / frame_count
        # At a constant velocity in space, that in the image is inverse to the squared distance.
        previous = velocity if self._velocity is None else zoom**2 * self._velocity
        self._velocity = (velocity + previous) / 2
        self._distance_rate = ((1 - zoom) / frame_count + self._distance_rate) / 2

    def _find_cut_axes(self, corners: Quads) -> Array:
        """Return (2,): whether `corners` touch a left or right border, and a top or bottom one."""
        tolerance = _BORDER_TOLERANCE * compute_side_lengths(corners).max()
        is_cut: Array = ((corners < tolerance) | (corners + tolerance > self._size_wh)).any(0)
        return is_cut

    def _is_truncated(self, corners: Quads) -> bool:
        return bool(self._find_cut_axes(corners).any())

    def _set_template(self, pyramid: Pyramid) -> None:
        self._template = Template(pyramid, self.corners)
        self._border_axes = self._find_cut_axes(self.corners)
        self._border_centre = self.corners.mean(0) if self._border_axes.any() else None


def advance_propagators(
    propagators: list[Propagator], pyramid: Pyramid, frame_index: int, manifest: Manifest
) -> Task[None]:
    """Locate each plate in the next frame: by the refiner, its template, or extrapolation."""
    changed = []
    for propagator in propagators:
        match = propagator.match_template(pyramid, frame_index)
        if propagator.can_skip_refiner and match.correlation >= UNCHANGED_CORRELATION:
            propagator.move_to(frame_index, match.corners)
        else:
            changed.append((propagator, match, propagator.add_hidden_part(match.corners)))
    seeds = np.reshape([seed for *_, seed in changed], (-1, 4, 2))
    refined = yield from refine(pyramid, Detections.from_corners(seeds), manifest)
    for (propagator, match, seed), corners, objectness in zip(
        changed, refined.corners, refined.objectness, strict=True
    ):
        is_confirmed = objectness > manifest.redaction.min_track_objectness
        if is_confirmed and compute_quad_iou(corners, seed) >= _MIN_SEED_IOU:
            propagator.confirm_detection(frame_index, corners, match.corners, pyramid)
        elif match.correlation:
            predicted = propagator.predict_corners(frame_index)
            propagator.move_to(frame_index, match.corners)
            propagator.cover_quads(frame_index, seed, predicted)  # the match may be false
            propagator.track.support += match.correlation >= UNCHANGED_CORRELATION
        else:
            propagator.coast_to(frame_index)
