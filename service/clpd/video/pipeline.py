"""From one source's frames to its events, analysing as few pixels as possible."""

import math
import time
from datetime import UTC, datetime

import numpy as np

from clpd.common.arrays import Pixels
from clpd.detection.config import CropConfig, PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.pipeline import run_pipeline
from clpd.detection.stages.crop import add_text, crop
from clpd.detection.stages.recognize import recognize
from clpd.detection.tiles import get_search_area
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task
from clpd.text.recognition import apply_format_prior
from clpd.video.events import PlateEvent, generate_event_id
from clpd.video.motion import MotionDetector
from clpd.video.observations import Observation
from clpd.video.options import WatchOptions
from clpd.video.tracking import Tracker
from clpd.video.tracks import Track, TrackState

# Seconds between refinements of a pending plate, searches of what changed, and full searches.
_FOLLOW_INTERVAL, _SEARCH_INTERVAL, _FULL_SEARCH_INTERVAL = 0.075, 0.23, 5.0
# Seconds for which a lost track's predicted position is still given to the refiner.
_SEED_TIMEOUT = 0.35
# An observation replaces a track's best one only if it scores this many times higher.
_MIN_IMPROVEMENT = 1.15
# The text has been read already, so only the crop stage sets `read`.
_LINES_CONFIG = PipelineConfig(lines=True)
_CROP_CONFIG = PipelineConfig(read=True, lines=True, crop=CropConfig())


class VideoPipeline:
    """Runs the detection pipeline on the tracks' predicted positions and on changed areas.

    Args:
        name: The source's name in events.
        options: What to search for.
        manifest: The model's manifest.
        is_live: Whether frames are timed by `time.monotonic()`, and events published early.
        keep_frames: Whether events carry their best frame.
        is_exhaustive: Whether all of every frame is searched, as a baseline for benchmarks.

    Attributes:
        motion: The motion detector for the latest frame's size.
        has_pending_plate: Whether a moving plate in view needs more frames for its text.
    """

    def __init__(
        self,
        name: str,
        options: WatchOptions,
        manifest: Manifest,
        is_live: bool,
        keep_frames: bool = False,
        is_exhaustive: bool = False,
    ) -> None:
        self.name, self._manifest = name, manifest
        self._options = self._scaled_options = options
        self._is_live, self._keep_frames, self._is_exhaustive = is_live, keep_frames, is_exhaustive
        self.motion = MotionDetector((1, 1), WatchOptions())
        self._tracker = Tracker(is_live)
        self._scale_xy = np.ones(2)  # the frame's pixels per pixel of `frame_size`
        self._analysis_time = self._search_time = self._full_search_time = -math.inf
        self.has_pending_plate = False

    @property
    def next_analysis_time(self) -> float:
        """Frames before this time need no analysis, and so no conversion to BGR."""
        if self._is_exhaustive:
            return -math.inf
        if self.has_pending_plate:
            return self._analysis_time + _FOLLOW_INTERVAL
        return self._analysis_time + _SEARCH_INTERVAL

    def restart(self) -> None:
        """Treat the next frame as the first of a connection. Known vehicles are remembered."""
        self._full_search_time = -math.inf
        self._tracker.restart()

    def analyze_frame(self, pixels: Pixels, seconds: float) -> Task[list[PlateEvent]]:
        """Return a task that analyses a BGR frame, and returns the events that are then due."""
        previous_time, self._analysis_time = self._analysis_time, seconds
        return self._analyze(pixels, seconds, previous_time)

    def collect_events(self, seconds: float = math.inf) -> list[PlateEvent]:
        """Return the events that are due at `seconds`. By default that is all, as at the end."""
        tracks = self._tracker.collect_finished(seconds)
        return [event for track in tracks if (event := self._build_event(track))]

    def _analyze(
        self, pixels: Pixels, seconds: float, previous_time: float
    ) -> Task[list[PlateEvent]]:
        pyramid = Pyramid(pixels, self._manifest.search.sampling_step)
        if (size_wh := (pyramid.width, pyramid.height)) != self.motion.size_wh:
            self._set_frame_size(size_wh)
        self.motion.update(pixels)
        config, unchanged = self._configure_detection(seconds, previous_time)
        detections = yield from run_pipeline(pyramid, config, self._manifest)
        scale = float(self._scale_xy[0])
        columns = detections.corners / self._scale_xy, detections.confidence.tolist()
        observations = [
            Observation(seconds, corners, confidence, recognition, is_truncated, scale)
            for corners, confidence, recognition, is_truncated in zip(
                *columns, detections.recognitions, detections.truncated.tolist(), strict=True
            )
        ]
        tracks = self._tracker.update(observations, seconds, unchanged)
        yield from self._keep_best_plates(pyramid, detections, tracks)
        events = self.collect_events(seconds)
        self.has_pending_plate = any(
            track.end_time >= seconds - _SEED_TIMEOUT
            and not (track.is_at_rest or self._tracker.is_decided(track))
            for track in self._tracker.tracks
        )
        return events

    def _set_frame_size(self, size_wh: tuple[int, int]) -> None:
        options = self._options.model_copy(
            update={"frame_size": (reference_wh := self._options.frame_size or size_wh)}
        )
        get_search_area(*reference_wh, options)  # raises if the region is outside the frame
        self._options, self._scaled_options = options, options.scale_to(size_wh)
        self._scale_xy = np.divide(size_wh, reference_wh)
        self.motion = MotionDetector(size_wh, self._scaled_options)
        self._full_search_time = -math.inf

    def _configure_detection(
        self, seconds: float, previous_time: float
    ) -> tuple[PipelineConfig, set[Track]]:
        """Return what to detect in this frame, and the stationary tracks that are left out."""
        is_full = self._is_exhaustive or seconds >= self._full_search_time + _FULL_SEARCH_INTERVAL
        is_search = is_full or seconds >= self._search_time + _SEARCH_INTERVAL
        seeds, excluded, unchanged = [], [], set()
        for track in self._tracker.tracks:
            if track.end_time < previous_time - _SEED_TIMEOUT:
                continue
            corners = track.predict_corners(seconds) * self._scale_xy
            can_skip = track.state is TrackState.STATIONARY and not is_full
            has_changed = self.motion.has_changed(corners)
            if can_skip and not has_changed:
                excluded.append(corners)
                unchanged.add(track)
                continue
            # The search finds a legible plate that has moved, which spares refining it twice.
            is_searched = is_search and has_changed and track.state is TrackState.MOVING
            if not (is_searched and self._tracker.is_decided(track)):
                seeds.append(corners)
        areas = []
        if is_search:
            areas, self._search_time = self.motion.pop_changed_areas(is_full), seconds
        if is_full:
            self._full_search_time = seconds
        options = self._scaled_options
        config = PipelineConfig(
            searches=[options.model_copy(update={"region": area}) for area in areas],
            seeds=np.array(seeds) if seeds else None,
            exclude=np.array(excluded) if excluded else None,
            selection=options,
            read=True,
        )
        return config, unchanged

    def _keep_best_plates(
        self, pyramid: Pyramid, detections: Detections, tracks: list[Track]
    ) -> Task[None]:
        """Crop each plate whose observation is clearly its track's best so far."""
        scores = {}
        for row, track in enumerate(tracks):
            # Among illegible observations, the largest whole one is the best to show.
            score = track.last.quality + track.last.width * (
                1e-8 if track.last.is_truncated else 1e-5
            )
            if score > _MIN_IMPROVEMENT * track.best_score:
                scores[row] = score
        if not scores:
            return
        best = detections[list(scores)]
        best = yield from recognize(pyramid, best, _LINES_CONFIG, self._manifest)
        best = yield from crop(pyramid, best, _CROP_CONFIG, self._manifest)
        for (row, score), plate in zip(scores.items(), best.plates, strict=True):
            tracks[row].best_plate, tracks[row].best_score = plate, score
            tracks[row].best_frame = pyramid.pixels if self._keep_frames else None

    def _build_event(self, track: Track) -> PlateEvent | None:
        if not track.best_plate:  # its only analysis failed before the crop
            return None
        candidates = track.voter.candidates
        if self._options.formats:
            candidates = apply_format_prior(candidates, self._options.formats)
        recognition = track.voter.build_recognition(candidates)
        if is_partial := track.voter.is_partial:
            recognition = recognition.limit_to_partial()
        plate = add_text(track.best_plate, recognition, self._manifest)
        return PlateEvent(
            id=generate_event_id(),
            camera=self.name,
            start=self._convert_time(track.first.seconds),
            end=self._convert_time(track.end_time),
            text=plate.text,
            text_confidence=plate.text_confidence or 0.0,
            candidates=plate.candidates or [],
            frames=track.observation_count,
            direction=track.trajectory.fit_direction(),
            plate=plate,
            frame=track.best_frame,
            arrived=self._tracker.has_arrived(track),
            partial=is_partial,
            groups=plate.groups,
        )

    def _convert_time(self, seconds: float) -> float | datetime:
        if not self._is_live:
            return round(seconds, 2)
        return datetime.fromtimestamp(round(time.time() - time.monotonic() + seconds, 3), UTC)
