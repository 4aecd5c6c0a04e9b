"""One plate, followed from frame to frame."""

from enum import Enum, auto
from statistics import fmean

import numpy as np

from clpd.common.arrays import Pixels, Quads
from clpd.detection.results import Plate
from clpd.text.recognition import MIN_TEXT_CONFIDENCE
from clpd.video.config import TrackerConfig
from clpd.video.kalman import KalmanFilter
from clpd.video.observations import Observation
from clpd.video.panels import PanelEvidence
from clpd.video.trajectory import Trajectory
from clpd.video.voting import TextVoter

_MAX_SPANS = 100
_CORNER_NOISE = 3.0  # pixels by which the corners of a small stationary plate jitter


class TrackState(Enum):
    """A track starts TENTATIVE. A miss makes it LOST, and any later match visible again."""

    TENTATIVE = auto()  # too few observations to tell
    MOVING = auto()
    STATIONARY = auto()  # not detected again until its pixels change
    LOST = auto()  # absent from the latest analysed frame


class Track:
    """The observations of one plate, and what is known of its vehicle.

    Attributes:
        first, last: The first and the latest observation.
        spans: The [start, end] seconds of each period in which it was visible.
        has_moved: Whether it ever left the `stationary_radius` of its first position.
        began_stationary: Whether it became stationary before it moved.
        was_present: Whether it was in view when watching began.
        is_text_continuous: Whether its text has been read since it was last lost.
        panel_evidence: Whether it is lettering on another track's vehicle.
        confident_since: When its text became confident, if it is.
        published_text: The canonical text of its latest event. None before the first.
        is_published_confident: Whether that event's text was confident.
        best_plate, best_score, best_frame: The observation to show, which the caller sets.
    """

    def __init__(self, observation: Observation, config: TrackerConfig, was_present: bool) -> None:
        self._config = config
        self.state = TrackState.TENTATIVE
        self.first = self.last = self._anchor = observation  # the anchor is where it last stopped
        self.spans = [[observation.seconds, observation.seconds]]
        self.filter = KalmanFilter(observation.centre, observation.seconds, config)
        self.trajectory, self.voter = Trajectory(), TextVoter()
        self.observation_count, self.panel_evidence = 0, PanelEvidence(config)
        self._confidence_sum = 0.0
        self.has_moved = self.began_stationary = self.is_text_continuous = False
        self.was_present = was_present
        self.confident_since: float | None = None
        self.published_text: str | None = None
        self.is_published_confident = False
        self.best_plate: Plate | None = None
        self.best_score = -1.0
        self.best_frame: Pixels | None = None
        self._record(observation)

    @property
    def end_time(self) -> float:
        """When it was last visible: after the latest observation if its pixels are unchanged."""
        return self.spans[-1][1]

    @property
    def stationary_seconds(self) -> float:
        """How long it had not moved at its `end_time`."""
        return self.end_time - self._anchor.seconds

    @property
    def is_at_rest(self) -> bool:
        """Whether it is stationary, or was when it was lost."""
        is_confirmed = self.observation_count >= self._config.min_observations
        return is_confirmed and self.stationary_seconds >= self._config.stationary_time

    @property
    def is_vehicle(self) -> bool:
        """Whether it is a vehicle's plate, rather than a sign, an overlay or a false detection."""
        config, is_legible = self._config, self.voter.confidence >= MIN_TEXT_CONFIDENCE
        is_confirmed = self.observation_count >= config.min_observations
        if self.panel_evidence.is_panel(self.voter):
            return False
        if not self.has_moved:
            # Over the legible frames alone, since glare or darkness can last for any time.
            confidences = [each.confidence for each in self.voter.readings]
            return is_legible and is_confirmed and fmean(confidences) >= config.min_fixed_confidence
        mean_confidence = self._confidence_sum / self.observation_count
        return is_legible or (is_confirmed and mean_confidence >= config.min_moving_confidence)

    def predict_corners(self, seconds: float) -> Quads:
        """Return the (4, 2) expected corners."""
        if self.is_at_rest:
            return self.last.corners
        position = self.filter.predict_position(
            min(seconds, self.end_time + self._config.coast_time)
        )
        corners: Quads = self.last.corners + (position - self.last.centre)
        return corners

    def update(self, observation: Observation) -> None:
        """Continue the track with an observation that is later than `end_time`."""
        if self.state is TrackState.LOST:
            self.spans = [*self.spans[-_MAX_SPANS:], [observation.seconds, observation.seconds]]
        self.filter.update(observation.centre, observation.seconds)
        self._record(observation)

    def mark_unchanged(self, seconds: float) -> None:
        """Record that a stationary plate's pixels are as they were."""
        self.filter.update(self.last.centre, seconds)
        self.spans[-1][1] = seconds

    def mark_lost(self) -> None:
        """Record that the latest analysed frame does not show the plate."""
        self.state, self.is_text_continuous = TrackState.LOST, False

    def is_concurrent_with(self, other: Track) -> bool:
        """Return whether both were ever visible at once, and so are different plates."""
        return any(a <= d and c <= b for a, b in self.spans for c, d in other.spans)

    def absorb(self, other: Track) -> None:
        """Take over the history of a track of the same plate that ended earlier."""
        earlier, later = sorted((self, other), key=lambda track: track.first.seconds)
        earlier.trajectory.extend(later.trajectory)
        self.first, self.trajectory = earlier.first, earlier.trajectory
        self.was_present, self.began_stationary = earlier.was_present, earlier.began_stationary
        if not self.has_moved and not self._is_displaced(other._anchor, self.last):
            self._anchor = other._anchor
        self.has_moved |= other.has_moved
        self.spans = sorted(self.spans + other.spans)[-_MAX_SPANS:]
        self.observation_count += other.observation_count
        self.panel_evidence.merge(other.panel_evidence)
        self._confidence_sum += other._confidence_sum
        self.voter.merge(other.voter)
        if other.best_score > self.best_score:
            self.best_plate, self.best_score = other.best_plate, other.best_score
            self.best_frame = other.best_frame
        if other.published_text is not None and not self.is_published_confident:
            self.published_text = other.published_text
            self.is_published_confident = other.is_published_confident

    def _record(self, observation: Observation) -> None:
        self.last, self.spans[-1][1] = observation, observation.seconds
        self.observation_count += 1
        self._confidence_sum += observation.confidence
        self.voter.add(observation)
        self.is_text_continuous |= observation.text == self.voter.text
        if self._is_displaced(self._anchor, observation):
            self._anchor, self.has_moved = observation, True
        if self.is_at_rest:
            self.state = TrackState.STATIONARY
            self.began_stationary |= not self.has_moved
            return
        is_confirmed = self.observation_count >= self._config.min_observations
        self.state = TrackState.MOVING if is_confirmed else TrackState.TENTATIVE
        if not observation.is_truncated:
            self.trajectory.add(observation.corners)

    def _is_displaced(self, before: Observation, after: Observation) -> bool:
        """Three corners must move, since an occluder moves two."""
        distances = np.sort(np.hypot(*(after.corners - before.corners).T))
        radius = max(self._config.stationary_radius * after.width, _CORNER_NOISE / after.scale)
        return bool(distances[1] > radius)
