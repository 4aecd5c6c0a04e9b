"""Conversion of plates to the types of pandas and supervision, which are imported on demand."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas
    import supervision

    from clpd.detection.results import Plate
    from clpd.schemas.responses import PlateResponse


class PlateRow(NamedTuple):
    """One plate as scalars. Coordinates are in pixels; `x1` to `y2` are the bounding box."""

    confidence: float
    text: str | None
    text_confidence: float | None
    truncated: bool
    x1: float
    y1: float
    x2: float
    y2: float
    top_left_x: float
    top_left_y: float
    top_right_x: float
    top_right_y: float
    bottom_right_x: float
    bottom_right_y: float
    bottom_left_x: float
    bottom_left_y: float


def to_rows(plates: Iterable[Plate | PlateResponse]) -> list[PlateRow]:
    """Return one named tuple for each plate, for a CSV writer, a database or a data frame."""
    return [
        PlateRow(
            plate.confidence,
            plate.text,
            plate.text_confidence,
            plate.truncated,
            *np.append(plate.box, plate.corners).tolist(),
        )
        for plate in plates
    ]


def to_pandas(plates: Iterable[Plate | PlateResponse]) -> pandas.DataFrame:
    """Return `to_rows(plates)` as a data frame, with the same columns and dtypes when empty."""
    import pandas

    dtypes = dict.fromkeys(PlateRow._fields, "float64") | {"text": "str", "truncated": "bool"}
    return pandas.DataFrame(to_rows(plates), columns=PlateRow._fields).astype(dtypes)


def to_supervision(plates: Iterable[Plate | PlateResponse]) -> supervision.Detections:
    """Return the plates as detections of class 0, whose `data` has the same keys when empty.

    The keys are `class_name`, `xyxyxyxy` (N x 4 x 2 corners, supervision's oriented boxes),
    `text` (empty if not read) and `text_confidence` (NaN if not read).
    """
    import supervision

    plates = list(plates)
    return supervision.Detections(
        xyxy=np.array([plate.box for plate in plates], np.float32).reshape(-1, 4),
        confidence=np.array([plate.confidence for plate in plates], np.float32),
        class_id=np.zeros(len(plates), int),
        data={
            "class_name": np.full(len(plates), "plate"),
            "xyxyxyxy": np.array([plate.corners for plate in plates], np.float32).reshape(-1, 4, 2),
            "text": np.array([plate.text or "" for plate in plates], str),
            "text_confidence": np.array([plate.text_confidence for plate in plates], np.float32),
        },
    )
