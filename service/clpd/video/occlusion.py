"""Whether a track's frames show that a text lacks a hidden character.

The networks judge each frame alone, and can miss an occluder that ends between two characters.
They rarely miss it in the frames before, while it cuts through one. So an occlusion counts as
cleared only once the plate has moved away from where it was occluded.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

from clpd.video.observations import Observation
from clpd.video.similarity import count_common_prefix

_HISTORY_LENGTH, _MAX_TEXTS = 32, 200
# Frames that it takes to locate an occluder, or to clear a text. One can be a network's error.
_MIN_FRAME_COUNT = 2
# Characters at one end of a fragment that must equal the text's to show that this end was visible.
_MIN_MATCH_LENGTH = 2
# In character widths: the shift below which an edge is still at an occluder, and an edge's jitter.
_MAX_SHIFT, _SHIFT_NOISE = 0.75, 0.25
# An outline that reached past a post can shrink to the part before it. It then has under this
# fraction of its aspect ratio, and the plate has moved by under this many character widths.
_MAX_SHRUNK_ASPECT, _MAX_SHRUNK_SHIFT = 0.87, 2.0


@dataclass
class _FrameCounts:
    """The frames with one text: occluded by the networks, only by their position, and neither."""

    occluded: int = 0
    at_occluder: int = 0
    clear: int = 0


class OcclusionHistory:
    """Classifies each frame of one track, and counts the classes for each text."""

    def __init__(self) -> None:
        self._history = deque[Observation](maxlen=_HISTORY_LENGTH)
        self._counts = defaultdict[str, _FrameCounts](_FrameCounts)

    def is_occluded(self, text: str) -> bool:
        """Return whether the canonical `text` was mostly occluded, or never left an occluder."""
        counts = self._counts.get(text, _FrameCounts())
        has_left = not counts.at_occluder or counts.clear >= _MIN_FRAME_COUNT
        return counts.occluded > counts.clear or not has_left

    def add(self, observation: Observation) -> None:
        """Count an observation that has a text."""
        counts = self._counts[observation.text]
        if observation.is_occluded:
            counts.occluded += 1
        elif counts.clear < _MIN_FRAME_COUNT and self._is_at_occluder(observation):
            counts.at_occluder += 1
            return  # in the history, a long wait would displace the frames that show the occluder
        else:
            counts.clear += 1
        self._history.append(observation)
        if len(self._counts) > _MAX_TEXTS:  # the rare misreadings of a car that is parked for days
            totals = {text: sum(vars(each).values()) for text, each in self._counts.items()}
            for text in sorted(totals, key=totals.__getitem__)[: _MAX_TEXTS // 2]:
                del self._counts[text]

    def merge(self, earlier: OcclusionHistory) -> None:
        """Add the frames of an earlier track of the same plate."""
        self._history = deque([*earlier._history, *self._history], _HISTORY_LENGTH)
        for text, other in earlier._counts.items():
            counts = self._counts[text]
            counts.occluded += other.occluded
            counts.at_occluder += other.at_occluder
            counts.clear += other.clear

    def _is_at_occluder(self, observation: Observation) -> bool:
        count = sum(_shares_occluder(earlier, observation) for earlier in self._history)
        return count >= _MIN_FRAME_COUNT


def _shares_occluder(earlier: Observation, current: Observation) -> bool:
    """Return whether `earlier` shows an occluder that can still hide a character of `current`."""
    if not (earlier.is_occluded or earlier.is_narrower_than(current)):
        return False
    prefix_length = count_common_prefix(earlier.text, current.text)
    suffix_length = count_common_prefix(earlier.text[::-1], current.text[::-1])
    if max(prefix_length, suffix_length) < _MIN_MATCH_LENGTH:
        return False
    # The shifts of the left and the right edge along the text, in character widths.
    left, right = current.end_midpoints
    shifts = abs((current.end_midpoints - earlier.end_midpoints) @ (right - left))
    shifts = shifts * len(current.text) / current.width**2
    has_shrunk = current.aspect_ratio < _MAX_SHRUNK_ASPECT * earlier.aspect_ratio
    if has_shrunk and shifts.min() < _MAX_SHRUNK_SHIFT:
        return True
    if len(earlier.text) >= len(current.text):  # no character has been revealed since
        return earlier.is_occluded and bool(shifts.min() < _MAX_SHIFT)
    # An emerging plate moves, while its hidden end stays fixed. Otherwise the occluder has left.
    hidden_shift, visible_shift = shifts[::-1] if prefix_length > suffix_length else shifts
    return bool(hidden_shift < min(_MAX_SHIFT, visible_shift - _SHIFT_NOISE))
