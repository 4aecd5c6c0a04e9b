"""The cost of continuing a track with an observation, and whether two tracks are one plate."""

import math

import numpy as np

from clpd.common.arrays import Array
from clpd.text.recognition import HIGH_CONFIDENCE, MIN_TEXT_CONFIDENCE
from clpd.video.config import TrackerConfig
from clpd.video.observations import Observation
from clpd.video.similarity import TextRelation, compare_texts
from clpd.video.tracks import Track

# A pair can be matched below this cost, which is that of the edge of a track's gate.
MAX_COST = 1.0
_GATE_STDS = 3.0
_MAX_SIZE_RATIO = 2.0
# A similar text widens the gate by this much. A different one narrows it by this much times the
# lower of the two confidences, which closes it at 0.8.
_SIMILAR_TEXT_BONUS, _DIFFERENT_TEXT_PENALTY = 0.4, 1.25


def compute_costs(
    tracks: list[Track], observations: list[Observation], config: TrackerConfig
) -> Array:
    """Return the (observations, tracks) costs. Equal texts match anywhere in the frame."""
    costs = _compute_position_costs(tracks, observations, config)
    texts = np.array([each.text for each in observations])[:, None]
    is_equal = (texts == np.array([track.voter.text for track in tracks])) & (texts != "")
    for row, column in np.argwhere(~is_equal & (costs < MAX_COST + _SIMILAR_TEXT_BONUS)).tolist():
        costs[row, column] += _compute_text_cost(tracks[column], observations[row])
    return np.where(is_equal, -1 / (1 + costs.clip(0)), costs)


def _compute_position_costs(
    tracks: list[Track], observations: list[Observation], config: TrackerConfig
) -> Array:
    """The distance relative to the gate, plus the time unobserved relative to its limit."""
    seconds, predictions = observations[0].seconds, []
    for track in tracks:
        gate, timeout = config.min_gate, config.reidentification_time
        if not track.is_at_rest:
            gate, timeout = gate + _GATE_STDS * track.filter.predict_std(seconds), config.coast_time
        staleness = (seconds - track.end_time) / timeout
        centre = track.predict_corners(seconds).sum(0) / 4
        area = math.prod(track.last.size_wh)
        predictions.append((*centre, *track.last.centre, gate, staleness, area))
    x, y, last_x, last_y, gates, stalenesses, track_areas = np.array(predictions).T
    measured = [(*each.centre, each.width, math.prod(each.size_wh)) for each in observations]
    new_x, new_y, widths, areas = np.array(measured).T[..., None]
    # A vehicle can also stop at any time, such as while it is hidden.
    distances = np.minimum(np.hypot(new_x - x, new_y - y), np.hypot(new_x - last_x, new_y - last_y))
    costs: Array = distances / (widths * gates) + stalenesses
    is_same_size = np.abs(np.log(areas / track_areas)) < 2 * math.log(_MAX_SIZE_RATIO)
    costs[~is_same_size] = np.inf
    return costs


def _compute_text_cost(track: Track, observation: Observation) -> float:
    readings = track.voter.readings
    # The vote halves the confidence of a single frame.
    own = readings[0].recognition.confidence if len(readings) == 1 else track.voter.confidence
    confidence = min(own, observation.recognition.confidence)
    is_after_gap = track.is_at_rest and not track.is_text_continuous
    match compare_texts(track.voter.text, observation.text):
        case TextRelation.DIFFERENT if confidence >= MIN_TEXT_CONFIDENCE and is_after_gap:
            return math.inf  # the next vehicle stops at the same position
        case TextRelation.DIFFERENT:
            return _DIFFERENT_TEXT_PENALTY * confidence
        case TextRelation.SIMILAR if confidence >= HIGH_CONFIDENCE:
            # On an unbroken path it is a misreading. After a gap it is the next car of a fleet.
            return 0.0 if track.is_text_continuous else math.inf
        case TextRelation.UNKNOWN:
            return 0.0
        case _:
            return -_SIMILAR_TEXT_BONUS


def is_same_plate(first: Track, second: Track, config: TrackerConfig) -> bool:
    """Return whether one track continues the other, judged by all of their observations."""
    earlier, later = sorted((first, second), key=lambda track: track.first.seconds)
    if later.first.seconds - earlier.end_time > config.reidentification_time:
        # A parked vehicle that was only hidden reappears at rest. One that left drives back in.
        distance = math.dist(earlier.last.centre, later.first.centre) / later.first.width
        is_at_rest = later.began_stationary or not later.has_moved
        if earlier.stationary_seconds < config.parked_time or not is_at_rest:
            return False
        if distance > config.min_gate:
            return False
    if first.is_concurrent_with(second):
        return False
    relation = compare_texts(first.voter.text, second.voter.text)
    if relation is TextRelation.SIMILAR:
        return min(first.voter.confidence, second.voter.confidence) < HIGH_CONFIDENCE
    return relation in (TextRelation.EQUAL, TextRelation.PART)
