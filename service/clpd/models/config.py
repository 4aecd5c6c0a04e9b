"""The manifest's sections that hold every threshold which depends on a model's weights.

The defaults suit the networks that `clpd train` builds. `docs/manifest.md` lists every key.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from clpd.imaging.pyramid import MAX_ALIASED_STEP
from clpd.models.conventions import ALIGNMENT

Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A part of the manifest. A field's docstring is its description in the JSON schema."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Search(Section):
    """The scales at which the finder sees an image. Sizes are in the finder's input pixels."""

    scale: float = Field(0.3, gt=0, le=1)
    """Default scale of the finest level. At 0.3 a 50 px plate is 15 px wide."""
    least_side: int = Field(352, ge=1)
    """Minimum length of the finest level's longer side, so that small images keep detail."""
    plate_width: int = Field(16, ge=1)
    """Width to which a plate of `min_plate_width` is scaled, when that option is given."""
    longest_plate: int = Field(120, ge=ALIGNMENT, le=128)
    """Longest plate that the finder detects. At most 128, which is the overlap of tiles."""
    min_coarse_plate: float = Field(18, ge=0)
    """Shorter plates are ignored on coarse levels, since a finer level resolves them better."""
    cross_level_iou: Fraction = 0.5
    """A candidate suppresses one from another level only if their boxes have this IoU."""
    level_ratio: float = Field(4, ge=1.5, le=4)
    """Scale ratio of adjacent levels. A lower ratio shows each plate at more sizes."""
    tile: int = Field(1280, ge=256, le=2048)
    """Longest side of one finder input. By default a 12 MP image is a single tile."""
    tallest_crop: int = Field(300, ge=0)
    """An image of at most this height, in its own pixels, is also tried as one whole plate."""
    sampling_step: float = Field(MAX_ALIASED_STEP, ge=1)
    """Largest sampling step, in image pixels, that the networks tolerate without anti-aliasing."""
    min_decoded_width: int = Field(96, ge=1)
    """A JPEG is decoded at reduced size while a plate of `min_plate_width` stays this wide."""


class Cascade(Section):
    """A scan of the whole image, and finer windows wherever it sees a small plate."""

    scan_scale: float = Field(1, gt=0, le=1)
    """Factor on `search.scale` and `search.plate_width` for the scan."""
    window_scale: float = Field(1.75, ge=1, le=4)
    """Scale of the windows, relative to the scan's. The image is never enlarged."""
    min_score: float = Field(0.25, gt=0, lt=1)
    """Minimum finder score of a scanned cell that gets a window."""
    max_length: float = Field(14, gt=0)
    """Only a plate below this length, in the scan's pixels, gets a window."""
    max_area: float = Field(1.5, gt=0)
    """Limit on the windows' total area, relative to the scan's. Beyond it, none is used."""


class Screening(Section):
    """Rejection of candidates by the screener, before the refiner runs."""

    max_score: float = Field(0.4, gt=0, le=1)
    """A candidate with at least this finder score goes straight to the refiner."""
    finder_weight: float = 3
    """Weight of the finder's logit, which is added to the screener's."""
    min_logit: float = -4.5
    """Minimum of that sum."""


class Thresholds(Section):
    """The two thresholds that trade recall against time and false detections."""

    candidate: float = Field(0.3, gt=0, lt=1)
    """Minimum finder score of a candidate that is passed to the refiner."""
    min_confidence: Fraction = 0.5
    """Default of the `min_confidence` option."""

    def get_min_confidence(self, requested: float | None) -> float:
        """Return `requested`, or the model's default if it is None."""
        return self.min_confidence if requested is None else requested


class Refinement(Section):
    """When the refiner runs again on its own output."""

    max_passes: int = Field(3, ge=1, le=8)
    """Maximum number of refiner passes for one candidate."""
    min_confidence: Fraction = 0.03
    """A candidate below this confidence after the first pass gets no second pass."""
    first_tolerance: float = Field(0, ge=0)
    """Passes stop if the first moves no corner by over this fraction of the plate's height."""
    tolerance: float = Field(0.15, ge=0)
    """The same limit for each later pass."""


class Scoring(Section):
    """When and how the reader contributes to a detection's confidence."""

    use_reader: bool = True
    """Whether the calibration was fitted with the reader's features."""
    skip_reader_logit: float = 5
    """The reader is skipped from this calibrated logit of the finder and the refiner."""


class Calibration(Section):
    """Logistic calibration of a candidate that the finder proposed. `clpd train` fits it."""

    finder: float = 1.0
    """Weight of the logit of the finder's mean corner score."""
    refiner: float = 1.0
    """Weight of the refiner's objectness logit."""
    legible: float = 0.0
    """Weight of the reader's confidence in its text."""
    no_plate: float = 0.0
    """Weight of the reader's probability that the patch shows no plate."""
    bias: float = 0.0
    """Added to the weighted sum, whose sigmoid is the confidence."""
    veto: float = Field(0.6, ge=0, lt=1)
    """The confidence is capped at 1 minus this times the reader's no-plate probability."""

    @property
    def weights(self) -> tuple[float, ...]:
        """The weights in the order of `Detections.features`."""
        return self.finder, self.refiner, self.legible, self.no_plate


class SeedCalibration(Section):
    """Logistic calibration of a candidate that has no finder score, such as a tracked plate."""

    refiner: float = 1.0
    """As in `calibration`."""
    legible: float = 0.0
    """As in `calibration`."""
    no_plate: float = 0.0
    """As in `calibration`."""
    bias: float = 0.0
    """As in `calibration`."""
    veto: float = Field(0.6, ge=0, lt=1)
    """As in `calibration`."""

    @property
    def weights(self) -> tuple[float, ...]:
        """The weights in the order of `Detections.features`."""
        return 0.0, self.refiner, self.legible, self.no_plate


class Suppression(Section):
    """Non-maximum suppression of refined detections."""

    max_overlap: Fraction = 0.4
    """Two detections that share more than this fraction of the smaller area are one plate."""


class OcclusionRecovery(Section):
    """Replacing the visible part of an occluded plate with a suppressed full-plate candidate."""

    min_confidence: Fraction = 0.3
    """Minimum confidence of the full-plate candidate."""
    min_hidden: Fraction = 0.2
    """Minimum fraction of the full plate's width that the part lacks."""
    end_tolerance: Fraction = 0.05
    """Maximum offset of the shared end, as a fraction of the full plate's width."""
    edge_tolerance: Fraction = 0.15
    """Maximum offset of the top and bottom edges, as a fraction of its height."""
    min_partial: Fraction = 0.95
    """Minimum probability, by the reader, that the full plate is partly hidden."""


class Truncation(Section):
    """When the image's border cuts a plate. Pairs are horizontal, then vertical."""

    touching: tuple[Fraction, Fraction] = (0.025, 0.05)
    """A plate this close to the border, as a fraction of its size, is truncated."""
    near: tuple[Fraction, Fraction] = (0.16, 0.2)
    """A plate this close is truncated if the reader classifies it as partial."""


class Rereading(Section):
    """Test-time augmentation: a second reader pass in another framing, averaged with the first."""

    min_confidence: Fraction = 0.02
    """A text at or below this confidence is not read again."""
    max_confidence: Fraction = 0.97
    """A text at or above this confidence is not read again."""
    height_scale: float = Field(1.12, gt=0)
    """Height of the second framing relative to the plate's."""
    shift: float = -0.012
    """Its horizontal shift as a fraction of the width: a quarter of a reader column."""


class Rows(Section):
    """Fitting text rows to the line network's probability map."""

    threshold: float = Field(0.4, gt=0, lt=1)
    """Minimum probability of a text pixel."""
    min_area: int = Field(12, ge=1)
    """Minimum area of a connected region, in pixels of the map."""
    min_relative_area: Fraction = 0.15
    """Minimum area of a row, as a fraction of the largest row's."""
    max_short_text: int = Field(2, ge=0)
    """A text of at most this many characters gets one line, whatever the map shows."""
