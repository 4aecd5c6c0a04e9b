"""The manifest's `redaction` section."""

from pydantic import Field

from clpd.models.config import Fraction, Section


class RedactionConfig(Section):
    """Which detections are redacted when the caller gives no `min_confidence`."""

    candidate: float = Field(0.2, gt=0, lt=1)
    """Minimum finder score of a candidate. The calibration is fitted down to it."""
    min_confidence: Fraction = 0.005
    """Minimum confidence of a redacted region."""
    confidence_per_area: float = Field(10, ge=0)
    """A region needs this times its fraction of the image's area as its confidence."""
    any_size_confidence: Fraction = 0.96
    """From this confidence a region of any size is redacted, unless the reader sees a sign."""
    min_text_confidence: Fraction = 0.3
    """A small region is also redacted if it is read as a registration with this."""
    max_text_area: Fraction = 0.02
    """The largest such region, as a fraction of the image's area."""
    min_track_confidence: Fraction = 0.1
    """In a video, a detection with this confidence starts a track."""
    certain_confidence: Fraction = 0.9
    """A track with such a detection is painted even if no other frame confirms it."""
    min_track_objectness: float = 0
    """The refiner's logit above which it confirms a tracked plate."""
