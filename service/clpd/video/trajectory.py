"""A vehicle's direction, fitted to all positions of its plate."""

from typing import Literal

import numpy as np

from clpd.common.arrays import Array, Quads

Direction = Literal["approaching", "receding", "left", "right"]
_MAX_SAMPLES = 64
# Below both of these, a fitted motion is noise: plate widths, and the logarithm of the size ratio.
_MIN_SHIFT, _MIN_GROWTH = 0.07, 0.04
# Plate widths of travel along the optical axis for each unit of growth. That is the distance to
# the camera, here 5 m for a European plate.
_TYPICAL_DISTANCE = 10.0


class Trajectory:
    """A plate's outlines in time order. A long one is decimated evenly."""

    def __init__(self) -> None:
        self._quads: list[Quads] = []
        self._stride, self._count = 1, 0

    def add(self, corners: Quads) -> None:
        """Append one outline, (4, 2) in pixels."""
        if self._count % self._stride == 0:
            self._quads.append(corners)
        self._count += 1
        if len(self._quads) == 2 * _MAX_SAMPLES:
            self._quads, self._stride = self._quads[::2], 2 * self._stride

    def extend(self, later: Trajectory) -> None:
        """Append the outlines of `later`."""
        for corners in later._quads:
            self.add(corners)

    def fit_direction(self) -> Direction | None:
        """Return the direction, or None without significant motion.

        An occluder moves one edge of a plate, and a turn changes only its width. So each motion
        counts only as far as two measures agree on it: opposite edges, or width and height.
        """
        if len(self._quads) < 2:
            return None
        quads = np.array(self._quads)
        midpoints = (quads + np.roll(quads, -1, axis=1)) / 2
        top, right, bottom, left = midpoints.transpose(1, 0, 2)
        widths, heights = np.hypot(*(right - left).T), np.hypot(*(bottom - top).T)
        # The image axis nearest to the plate's own, so that a sideways camera gives the same.
        along = (right - left).sum(0)
        x_axis = np.where(np.arange(2) == np.abs(along).argmax(), np.sign(along), 0)
        y_axis = np.array([-x_axis[1], x_axis[0]])
        edges = np.array([left @ x_axis, right @ x_axis, top @ y_axis, bottom @ y_axis])
        sizes = np.log(np.maximum([widths, heights], 1))
        changes = _fit_changes(np.vstack([edges / max(np.median(widths), 1), sizes]))
        across, down, growth = np.median(np.c_[changes.reshape(3, 2), np.zeros(3)], axis=1)
        if max(abs(across), abs(down)) < _MIN_SHIFT and abs(growth) < _MIN_GROWTH:
            return None
        nearer = _TYPICAL_DISTANCE * growth + down  # cameras look down on the road
        if abs(across) > abs(nearer):
            return "right" if across > 0 else "left"
        return "approaching" if nearer > 0 else "receding"


def _fit_changes(series: Array) -> Array:
    """Return the total change of each row of (k, n) `series`, by the Theil-Sen estimator."""
    count = series.shape[1]
    first, second = np.triu_indices(count, 1)
    slopes = (series[:, second] - series[:, first]) / (second - first)
    changes: Array = np.median(slopes, axis=1) * (count - 1)
    return changes
