"""The tracker: it assigns observations to tracks, and decides when a track gives an event."""

import math
from collections.abc import Collection, Iterator
from itertools import permutations

from clpd.video.assignment import solve_assignment
from clpd.video.association import MAX_COST, compute_costs, is_same_plate
from clpd.video.config import TrackerConfig
from clpd.video.observations import Observation
from clpd.video.panels import compute_offsets, is_on_vehicle
from clpd.video.similarity import is_part_of
from clpd.video.tracks import Track, TrackState


class Tracker:
    """Turns the observations of successive frames into one finished track for each vehicle.

    Args:
        is_live: Whether a track is published as soon as its text is confident. Otherwise it is
            published when it ends, with all of its observations.
        config: The parameters.
    """

    def __init__(self, is_live: bool, config: TrackerConfig | None = None) -> None:
        self._is_live, self.config = is_live, config or TrackerConfig()
        self.tracks: list[Track] = []
        self._start_time: float | None = None

    def restart(self) -> None:
        """Begin a new period of watching, as after a reconnection."""
        self._start_time = None
        for track in self.tracks:
            track.mark_lost()

    def update(
        self, observations: list[Observation], seconds: float, unchanged: Collection[Track] = ()
    ) -> list[Track]:
        """Process one frame, and return the track of each observation.

        Args:
            observations: The frame's plates.
            seconds: The frame's time, which is later than the previous one's.
            unchanged: Stationary tracks that were not detected again because their pixels have
                not changed. Every other track without an observation becomes lost.
        """
        config = self.config
        if self._start_time is None:
            self._start_time = seconds
        open_tracks = []
        for track in self.tracks:
            if track in unchanged:
                track.mark_unchanged(seconds)
            elif seconds - track.end_time <= config.reidentification_time:
                open_tracks.append(track)
            else:
                track.mark_lost()
        pairs = []
        if observations and open_tracks:
            pairs = solve_assignment(compute_costs(open_tracks, observations, config), MAX_COST)
        owners = {row: open_tracks[column] for row, column in pairs}
        for track in set(open_tracks).difference(owners.values()):
            track.mark_lost()
        was_present = seconds - self._start_time <= config.stationary_time
        for row, observation in enumerate(observations):
            if row in owners:
                owners[row].update(observation)
            else:
                owners[row] = Track(observation, config, was_present)
                self.tracks.append(owners[row])
        self._record_neighbours(list(owners.values()))
        return [owners[row] for row in range(len(observations))]

    def collect_finished(self, seconds: float) -> Iterator[Track]:
        """Yield the tracks to publish now, and forget expired ones. Infinity ends every track."""
        excess = sorted(self.tracks, key=lambda track: -track.end_time)[self.config.max_tracks :]
        merged = set[Track]()
        for track in list(self.tracks):
            now = math.inf if track in excess else seconds
            if track in merged or not (self._is_due(track, now) or self._is_expired(track, now)):
                continue
            # Readings of a plate that returned blurred show only now that it is a known one.
            while other := self._find_same_plate(track):
                older, track = sorted((track, other), key=lambda each: each.end_time)
                track.absorb(older)
                self._forget(older, merged)
            if self._is_due(track, now):
                yield track
                track.published_text, track.best_frame = track.voter.text, None
                track.is_published_confident = track.voter.is_confident
            if self._is_expired(track, now):
                self._forget(track, merged)

    def is_decided(self, track: Track) -> bool:
        """Return whether the track's text is confident, and no live event waits for more frames."""
        return track.is_published_confident if self._is_live else track.voter.is_confident

    def has_arrived(self, track: Track) -> bool:
        """Return whether the vehicle was seen driving in, rather than being there already."""
        if track.was_present and track.began_stationary:
            return False
        return track.has_moved or track.trajectory.fit_direction() is not None

    def _forget(self, track: Track, forgotten: set[Track]) -> None:
        self.tracks.remove(track)
        forgotten.add(track)

    def _find_same_plate(self, track: Track) -> Track | None:
        if not track.voter.text:
            return None
        # Two visible tracks are concurrent, which spares most comparisons in a crowded frame.
        is_lost = track.state is TrackState.LOST
        others = (
            other
            for other in self.tracks
            if other is not track and (is_lost or other.state is TrackState.LOST)
        )
        return next((other for other in others if is_same_plate(track, other, self.config)), None)

    def _is_expired(self, track: Track, seconds: float) -> bool:
        config = self.config
        is_parked = track.stationary_seconds >= config.parked_time
        timeout = config.parked_memory if is_parked else config.reidentification_time
        return seconds - track.end_time > timeout

    def _is_due(self, track: Track, seconds: float) -> bool:
        config, published_text = self.config, track.published_text
        if not self._is_live:
            return self._is_expired(track, seconds) and track.is_vehicle
        if track.stationary_seconds > config.max_arrival_age:
            track.was_present = track.began_stationary = True
        if track.voter.is_confident:
            if track.confident_since is None:
                track.confident_since = track.end_time
            # A confident event is superseded only when an occluder turns out to have hidden text.
            is_new = not track.is_published_confident or is_part_of(
                published_text or "", track.voter.text
            )
            delay = 0 if track.is_at_rest else config.decision_delay
            is_ready = is_new and seconds - track.confident_since >= delay
        else:
            track.confident_since = None
            delay = config.reidentification_time if track.is_at_rest else config.end_delay
            is_ready = published_text is None and seconds - track.end_time > delay
        return is_ready and track.is_vehicle

    def _record_neighbours(self, tracks: list[Track]) -> None:
        """Give each of a frame's `tracks` its offsets from the plates that it may be a panel of."""
        if len(tracks) < 2:
            return
        offsets = compute_offsets([track.last for track in tracks])
        is_near = is_on_vehicle(offsets, self.config).tolist()
        for (row, track), (column, other) in permutations(enumerate(tracks), 2):
            if is_near[row][column] or other.first in track.panel_evidence:
                offset = offsets[row, column].copy()
                track.panel_evidence.add(other.first, other.last, other.voter, offset)
