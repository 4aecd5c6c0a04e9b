"""Which parts of a frame have changed since they were last searched."""

import math

import cv2
import numpy as np

from clpd.common.arrays import Array, Pixels, Quads
from clpd.detection.options import SearchOptions

Box = tuple[float, float, float, float]
_THUMBNAIL_SIDE = 240
_MIN_CHANGE = 10  # grey levels
# An area grows by this many cells, so that it holds a whole plate and some of its vehicle.
_MARGIN_CELLS = 8
# Beyond either of these, one bounding box is searched in place of separate areas.
_MAX_AREAS, _MAX_AREA_FRACTION = 3, 0.7
_MAX_BLANK_STD = 2.5  # grey levels


class MotionDetector:
    """Compares grey thumbnails of frames that all have one size.

    Args:
        size_wh: The frames' size.
        options: Changes outside its `region`, or inside its `ignore`, do not count.

    Attributes:
        is_repeat: Whether the frame equals the previous one, which a live sensor's never does.
    """

    def __init__(self, size_wh: tuple[int, int], options: SearchOptions) -> None:
        self.size_wh, self.is_repeat = size_wh, False
        self._limits = options.region or (0, 0, *size_wh)
        cell_size = math.ceil(max(size_wh) / _THUMBNAIL_SIDE)
        self._cells_wh = max(size_wh[0] // cell_size, 1), max(size_wh[1] // cell_size, 1)
        self._cell_wh = np.divide(size_wh, self._cells_wh)
        self._thumbnail: Array = np.zeros(self._cells_wh[::-1], np.uint8)
        self._reference, self._mask = self._thumbnail.copy(), self._thumbnail.copy()
        self._mask[self._get_cells(self._limits)] = 1
        for area in options.ignore:
            self._mask[self._get_cells(area)] = 0
        self._changed = self._mask

    @property
    def is_blank(self) -> bool:
        """Whether the frame is one shade, except where a camera overlays its name and the time."""
        margin = len(self._thumbnail) // 6
        return bool(self._thumbnail[margin : len(self._thumbnail) - margin].std() < _MAX_BLANK_STD)

    def update(self, pixels: Pixels) -> None:
        """Compare the next BGR frame with the pixels that each area had when it was searched."""
        # Sampling is many times faster than averaging, and the blur removes most of its noise.
        sampled = cv2.cvtColor(cv2.resize(pixels, self._cells_wh), cv2.COLOR_BGR2GRAY)
        thumbnail: Array = cv2.blur(sampled, (2, 2))
        self.is_repeat, self._thumbnail = np.array_equal(thumbnail, self._thumbnail), thumbnail
        self._changed = (cv2.absdiff(thumbnail, self._reference) > _MIN_CHANGE) * self._mask

    def has_changed(self, corners: Quads) -> bool:
        """Return whether anything changed in the bounding box of the (4, 2) `corners`."""
        return bool(self._changed[self._get_cells((*corners.min(0), *corners.max(0)))].any())

    def pop_changed_areas(self, is_full_search: bool) -> list[Box]:
        """Return the areas to search now. A slow change accumulates until it counts."""
        changed = self._mask if is_full_search else self._changed
        if not changed.any():
            return []
        grown = cv2.dilate(changed, np.ones((2 * _MARGIN_CELLS + 1,) * 2, np.uint8))
        boxes: Array = cv2.connectedComponentsWithStats(grown)[2][1:, :4]
        if len(boxes) > _MAX_AREAS or boxes[:, 2:].prod(1).sum() > _MAX_AREA_FRACTION * grown.size:
            boxes = np.array([cv2.boundingRect(grown)])
        areas = []
        for left, top, width, height in boxes.tolist():
            cells = np.s_[top : top + height, left : left + width]
            self._reference[cells] = self._thumbnail[cells]
            corners = np.array([(left, top), (left + width, top + height)]) * self._cell_wh
            x1, y1, x2, y2 = corners.clip(self._limits[:2], self._limits[2:]).ravel().tolist()
            if min(x2 - x1, y2 - y1) >= 1:
                areas.append((x1, y1, x2, y2))
        return areas

    def _get_cells(self, box: tuple[float, ...]) -> tuple[slice, slice]:
        (left, top), (right, bottom) = (np.reshape(box, (2, 2)) / self._cell_wh).clip(0).astype(int)
        return np.s_[top : bottom + 1, left : right + 1]
