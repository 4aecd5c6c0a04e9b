"""Type aliases that state the shape and convention of an array."""

from typing import Any

from numpy.typing import NDArray

# Height x width x 3, uint8, in BGR order.
type Pixels = NDArray[Any]
# (..., 4, 2): x and y of top-left, top-right, bottom-right, bottom-left. Pixel i spans [i, i + 1).
type Quads = NDArray[Any]
type Array = NDArray[Any]
