"""Panels: telephone numbers and other lettering on a vehicle, which are detected as plates.

A panel keeps its offset from the vehicle's plate. That of another vehicle's plate changes with
perspective and with speed.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from clpd.common.arrays import Array
from clpd.video.config import TrackerConfig
from clpd.video.observations import Observation
from clpd.video.voting import TextVoter

_MAX_NEIGHBOURS = 64
# Frames that it takes to show that an offset is fixed, or that it is not.
_MIN_FRAME_COUNT = 2
# An offset is fixed within this many plate widths, plus this fraction of its length.
_OFFSET_TOLERANCE, _RELATIVE_OFFSET_TOLERANCE = 0.2, 0.1
# Plate widths that a plate must travel to show that something moves with it.
_MIN_TRAVEL = 0.25
# Digits alone, or more digits in a row than a registration with letters has.
_NUMBER = re.compile(r"\d+|.*\d{7}.*")


@dataclass
class _Neighbour:
    """Another track, over the frames in which both were observed."""

    first_offset: Array
    first_centre: Array
    fixed_count: int = 0
    changed_count: int = 0
    has_travelled: bool = False
    confident_text: str = ""


class PanelEvidence:
    """One track's offsets from the tracks whose vehicle it could be on."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        # By the first observation, since a reference to a track would keep it in memory.
        self._neighbours: dict[Observation, _Neighbour] = {}

    def __contains__(self, key: Observation) -> bool:
        return key in self._neighbours

    def add(self, key: Observation, plate: Observation, voter: TextVoter, offset: Array) -> None:
        """Record a frame that also shows another track.

        Args:
            key: That track's first observation.
            plate: Its observation in this frame.
            voter: Its text.
            offset: (2,), from `compute_offsets`.
        """
        neighbour = self._neighbours.setdefault(key, _Neighbour(offset, plate.centre))
        tolerance = _OFFSET_TOLERANCE + _RELATIVE_OFFSET_TOLERANCE * math.hypot(*offset)
        if math.dist(offset, neighbour.first_offset) < tolerance:
            neighbour.fixed_count += 1
            travel = math.dist(plate.centre, neighbour.first_centre) / plate.width
            neighbour.has_travelled |= travel > _MIN_TRAVEL
        else:
            neighbour.changed_count += 1
        neighbour.confident_text = voter.text if voter.is_confident else ""
        if len(self._neighbours) > _MAX_NEIGHBOURS:
            del self._neighbours[next(iter(self._neighbours))]

    def merge(self, other: PanelEvidence) -> None:
        """Add the neighbours of another track of the same object."""
        self._neighbours = other._neighbours | self._neighbours

    def is_panel(self, voter: TextVoter) -> bool:
        """Return whether the track with the text of `voter` is fixed to a more plate-like one."""
        for each in self._neighbours.values():
            is_fixed = each.changed_count < _MIN_FRAME_COUNT <= each.fixed_count
            if not (is_fixed and each.confident_text):
                continue
            is_number = _NUMBER.fullmatch(voter.text) and not _NUMBER.fullmatch(each.confident_text)
            is_adjacent = math.hypot(*each.first_offset) < self._config.panel_distance
            if is_number and is_adjacent:
                return True
            if each.has_travelled and (is_number or not voter.is_confident):
                return True
        return False


def compute_offsets(observations: list[Observation]) -> Array:
    """Return (n, n, 2): each observation's position from each other, in that one's widths.

    The last axis is to the right and downwards, as that plate is read.
    """
    centres = np.array([complex(*each.centre) for each in observations])
    ends = np.array([each.end_midpoints for each in observations]) @ (1, 1j)
    axes = ends[:, 1] - ends[:, 0]
    offsets = (centres[:, None] - centres) / np.where(axes == 0, 1, axes)
    return np.stack([offsets.real, offsets.imag], 2)


def is_on_vehicle(offsets: Array, config: TrackerConfig) -> Array:
    """Return whether each of the (..., 2) `offsets` can be on the same face of a vehicle."""
    x, y = offsets[..., 0], offsets[..., 1]
    is_within: Array = (abs(x) < config.panel_distance) & (y < config.panel_distance)
    return is_within & (-y < config.panel_height)
