"""The first pass: search some frames, and follow each plate forwards and backwards from there."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from clpd.common.arrays import Quads
from clpd.detection.options import RedactOptions
from clpd.geometry.overlaps import find_overlapping
from clpd.geometry.quads import compute_overlap_areas, compute_side_lengths
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.models.model import Model
from clpd.redaction.regions import FrameRegions, Region, find_frame_regions
from clpd.redaction.video.propagation import MIN_SUPPORT, Propagator, Track, advance_propagators
from clpd.redaction.video.tracks import RedactionTrack, compress_outlines
from clpd.scheduling.batching import run_task_sync
from clpd.scheduling.scheduler import Scheduler
from clpd.scheduling.tasks import Task
from clpd.video.decoding import Frame, VideoDecoder

# The first frame after each such interval is searched.
_SEARCH_INTERVAL_SECONDS = 0.1
# Searches that run on the scheduler's threads while earlier frames are tracked.
_SEARCHES_AHEAD = 3
# Following backwards is limited to the retained frames: 4 s of 1080p at 30 fps.
_HISTORY_PIXELS, _MAX_HISTORY_SECONDS = 250_000_000, 10
# A new track is followed forwards for this many frames first, which gives its velocity.
_BACKWARD_DELAY_FRAMES = 2
# A track with a low confidence needs one detection for each such period of its duration.
_MAX_SECONDS_PER_DETECTION = 2
# Two outlines show one plate if their intersection is this fraction of the larger.
_SAME_PLATE_OVERLAP = 0.3


class _SearchedFrame(NamedTuple):
    frame: Frame
    pyramid: Pyramid | None = None
    regions: Future[FrameRegions] | None = None


class _Tracker:
    """Turns frames and their detections into tracks."""

    def __init__(self, manifest: Manifest, frame_rate: float, min_confidence: float) -> None:
        self._manifest, self._frame_rate = manifest, frame_rate
        self._min_confidence, self._max_overlap = min_confidence, manifest.suppression.max_overlap
        self._certain_confidence = manifest.redaction.certain_confidence
        self._propagators = list[Propagator]()
        # By their forward counterparts, until they run.
        self._backward_propagators = dict[Propagator, Propagator]()
        self._history = deque[Frame]()
        self._tracks = list[RedactionTrack]()
        self.frame_count = 0

    def add_frame(self, frame: Frame, pyramid: Pyramid | None, regions: FrameRegions) -> Task[None]:
        index = self.frame_count
        if self._propagators or any(regions):
            pyramid = pyramid or Pyramid(frame.to_bgr())
            yield from self._end_propagators(lambda each: each.has_ended(index, self._frame_rate))
            yield from advance_propagators(self._propagators, pyramid, index, self._manifest)
            yield from self._end_propagators(self._is_duplicate)
            for region in regions.selected:
                self._assign_region(region, True, pyramid)
            for region in regions.tentative:
                self._assign_region(region, False, pyramid)
            waiting = self._backward_propagators.items()
            start_index = index - _BACKWARD_DELAY_FRAMES
            yield from self._propagate_backwards(
                [forward for forward, backward in waiting if backward.frame_index == start_index]
            )
        self._history.append(frame)
        max_count = _HISTORY_PIXELS / (frame.av_frame.width * frame.av_frame.height)
        # It always reaches back to the previous searched frame.
        seconds = np.clip(
            max_count / self._frame_rate, 2 * _SEARCH_INTERVAL_SECONDS, _MAX_HISTORY_SECONDS
        )
        while len(self._history) > max(seconds * self._frame_rate, 1) + _BACKWARD_DELAY_FRAMES:
            self._history.popleft()
        self.frame_count += 1

    def finish(self) -> Task[list[RedactionTrack]]:
        yield from self._end_propagators(lambda propagator: True)
        return sorted(self._tracks, key=lambda track: track.areas[0].frame)

    def _assign_region(self, region: Region, is_selected: bool, pyramid: Pyramid) -> None:
        """Add a detection to the track of its plate, or start one."""
        index, (corners, confidence) = self.frame_count, region
        if confidence < self._min_confidence:
            return
        for propagator in self._propagators:
            if _is_same_plate(predicted := propagator.predict_corners(index), corners):
                propagator.track.add_detection(index, confidence, is_selected)
                propagator.confirm_detection(index, corners, predicted, pyramid)
                return
        # An uncertain detection that overlaps a certain plate is a part of it, or its bumper.
        better = [
            propagator.corners
            for propagator in self._propagators
            if propagator.frame_index == index
            and confidence < self._certain_confidence <= propagator.track.confidence
        ]
        if find_overlapping(corners[None], np.array(better), self._max_overlap)[0]:
            return
        track = Track(support=1)
        track.add_detection(index, confidence, is_selected)
        forward, backward = (Propagator(track, pyramid, index, corners) for _ in range(2))
        self._propagators.append(forward)
        self._backward_propagators[forward] = backward

    def _propagate_backwards(self, forward_propagators: list[Propagator]) -> Task[None]:
        """Run the backward counterparts of these propagators, unless they have run."""
        propagators = []
        for forward in forward_propagators:
            if backward := self._backward_propagators.pop(forward, None):
                backward.copy_motion(forward)
                propagators.append(backward)
        for age, frame in enumerate(reversed(self._history), 1):
            index = self.frame_count - age
            started = [each for each in propagators if index < each.frame_index]
            active = [each for each in started if not each.has_ended(index, self._frame_rate)]
            propagators = [each for each in propagators if each in active or each not in started]
            if not propagators:
                return
            if active:
                yield from advance_propagators(
                    active, Pyramid(frame.to_bgr()), index, self._manifest
                )

    def _is_duplicate(self, propagator: Propagator) -> bool:
        """Return whether an older propagator has located the same plate in this frame."""
        older = self._propagators[: self._propagators.index(propagator)]
        for other in older:
            is_located = other.frame_index == propagator.frame_index == self.frame_count
            if is_located and _is_same_plate(other.corners, propagator.corners, 0.7):
                return self._is_supported(other.track)
        return False

    def _is_supported(self, track: Track) -> bool:
        if track.confidence < self._certain_confidence and track.support < MIN_SUPPORT:
            return False
        if track.combined_confidence >= self._manifest.thresholds.min_confidence:
            return True
        # Templates follow a window or a gatepost as well as a plate, but searches seldom find one.
        seconds = len(track.outlines) / self._frame_rate
        return track.is_selected and seconds <= _MAX_SECONDS_PER_DETECTION * track.detection_count

    def _end_propagators(self, has_ended: Callable[[Propagator], bool]) -> Task[None]:
        ended = [propagator for propagator in self._propagators if has_ended(propagator)]
        yield from self._propagate_backwards(ended)
        for propagator in ended:
            self._propagators.remove(propagator)
            if self._is_supported(track := propagator.track):
                self._tracks.append(
                    RedactionTrack(
                        confidence=round(track.confidence, 3),
                        best_frame=track.best_frame,
                        areas=compress_outlines(track.outlines),
                    )
                )


def _is_same_plate(first: Quads, second: Quads, min_overlap: float = _SAME_PLATE_OVERLAP) -> bool:
    if np.abs((first - second).mean(0)).max() > compute_side_lengths(first).max():
        return False
    intersection, *areas = compute_overlap_areas(first, second)
    return intersection > min_overlap * max(areas)


def track_plates(
    decoder: VideoDecoder,
    options: RedactOptions,
    model: Model,
    scheduler: Scheduler,
    on_frame: Callable[[Frame], None],
) -> tuple[list[RedactionTrack], int]:
    """Return the tracks of a whole video, and its frame count."""
    manifest, min_confidence = model.manifest, options.min_confidence
    if min_confidence is None:
        min_confidence = manifest.redaction.min_track_confidence
    tracker = _Tracker(manifest, decoder.frame_rate, min_confidence)
    for frame, pyramid, search in _search_frames(decoder, options, manifest, scheduler):
        regions = search.result() if search else FrameRegions([], [])
        run_task_sync(model, tracker.add_frame(frame, pyramid, regions))
        on_frame(frame)
    return run_task_sync(model, tracker.finish()), tracker.frame_count


def _search_frames(
    frames: Iterable[Frame], options: RedactOptions, manifest: Manifest, scheduler: Scheduler
) -> Iterator[_SearchedFrame]:
    """Submit a search at each interval and for the last frame, ahead of the consumer."""

    def submit_search(frame: Frame) -> _SearchedFrame:
        pyramid = Pyramid(frame.to_bgr(), manifest.search.sampling_step)
        search = scheduler.submit(find_frame_regions(pyramid, options, manifest))
        # A Pyramid builds its levels lazily, so threads do not share one.
        return _SearchedFrame(frame, Pyramid(pyramid.pixels), search)

    pending, next_search_seconds = deque[_SearchedFrame](), -np.inf
    for frame in frames:
        while sum(bool(each.regions) for each in pending) > _SEARCHES_AHEAD:
            yield pending.popleft()
        if frame.seconds >= next_search_seconds:
            next_search_seconds = frame.seconds + _SEARCH_INTERVAL_SECONDS - 1e-3
            pending.append(submit_search(frame))
        else:
            pending.append(_SearchedFrame(frame))
    if pending and not pending[-1].regions:
        pending.append(submit_search(pending.pop().frame))
    yield from pending
