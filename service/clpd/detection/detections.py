"""The table of candidates that flows through the pipeline's stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clpd.common.arrays import Array, Quads
from clpd.models.conventions import logit

NOT_A_SEED = -1
_MEAN_OF_FOUR = np.full(4, 0.25)


@dataclass(eq=False)
class Detections:
    """One image's n candidates, as a table with one array for each column.

    Index it with a slice, a mask or an array of indices to select rows. A column that no stage
    has filled yet holds NaN, None or False. Stages return a new table and never modify theirs.

    Attributes:
        corners: (n, 4, 2) in image pixels. They may lie outside the image.
        corner_confidences: (n, 4), the finder's scores. NaN where it did not propose the row.
        seed_index: (n,), the row's index in `PipelineConfig.seeds`, or `NOT_A_SEED`.
        objectness: (n,), the refiner's logit that the row is a plate. Filled by `refine`.
        legible: (n,), the reader's confidence in its text. Filled by `score`.
        no_plate: (n,), the reader's probability that there is no plate. Filled by `score`.
        confidence: (n,), the calibrated probability of a plate. Filled by `score`.
        recognitions: (n,) `Recognition` or None. Filled by `recognize`, and for some rows already
            by `score`, so that the reader need not run twice.
        truncated: (n,), whether the image's border cuts the plate. Filled by `recognize`.
        lines: (n,) lists of `Line`, or None. Filled by `recognize`.
        plates: (n,) `Plate`, or what `CropConfig.convert` made of it. Filled by `crop`.
    """

    corners: Quads
    corner_confidences: Array
    seed_index: Array
    objectness: Array
    legible: Array
    no_plate: Array
    confidence: Array
    recognitions: Array
    truncated: Array
    lines: Array
    plates: Array

    @classmethod
    def from_corners(cls, corners: Quads, **columns: Array) -> Detections:
        """Create a table from (n, 4, 2) `corners` and any other `columns`."""
        count = len(corners)
        unknown, unset = np.zeros((count, 4)) + np.nan, np.zeros(count, bool)
        numbers, objects = unknown[:, 0], np.empty(count, object)
        defaults = {
            "corner_confidences": unknown,
            "seed_index": np.zeros(count, int) + NOT_A_SEED,
            "objectness": numbers,
            "legible": numbers,
            "no_plate": numbers,
            "confidence": numbers,
            "recognitions": objects,
            "truncated": unset,
            "lines": objects,
            "plates": objects,
        }
        return cls(corners, **defaults | columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Detections]) -> Detections:
        """Return the rows of all `parts`, in order."""
        if len(parts) < 2:
            return parts[0] if parts else cls.from_corners(np.empty((0, 4, 2)))
        columns = zip(*[part.__dict__.values() for part in parts], strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return self.seed_index.size

    def __getitem__(self, rows: slice | Array | list[int]) -> Detections:
        return Detections(*[column[rows] for column in self.__dict__.values()])

    def with_columns(self, **columns: Array) -> Detections:
        """Return a table in which `columns` are replaced. The other columns are shared."""
        return Detections(**self.__dict__ | columns)

    @property
    def has_finder_score(self) -> Array:
        """(n,), whether the finder proposed the row."""
        has_score: Array = ~np.isnan(self.corner_confidences[:, 0])
        return has_score

    @property
    def finder_logit(self) -> Array:
        """(n,), the logit of the finder's mean corner score, or NaN."""
        return logit(self.corner_confidences @ _MEAN_OF_FOUR)

    @property
    def features(self) -> Array:
        """(n, 4) calibration features: `finder_logit`, `objectness`, `legible`, `no_plate`."""
        return np.array([self.finder_logit, self.objectness, self.legible, self.no_plate]).T


def create_object_column(values: Sequence[Any]) -> Array:
    """Return (n,) `values` as objects. `np.array` would unpack tuples and lists."""
    return np.fromiter(values, object, len(values))
