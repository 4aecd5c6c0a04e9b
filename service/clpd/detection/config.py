"""The configuration of one run of the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from clpd.common.arrays import Quads
from clpd.detection.options import SearchOptions
from clpd.detection.results import Plate

# Bounds the time that an image full of plate-like clutter can take.
MAX_CANDIDATES = 1000


@dataclass(frozen=True)
class CropConfig:
    """How the crop stage builds each `Plate`.

    Attributes:
        height: Height of a crop in pixels. With None, plates have no crops.
        margin: Border around the plate, as a fraction of its height.
        convert: Applied to each plate as soon as it is cropped, so that uncompressed crops need
            not accumulate. Its result takes the plate's place in `Detections.plates`.
    """

    height: int | None = 64
    margin: float = 0
    convert: Callable[[Plate], Any] | None = None


@dataclass(frozen=True, eq=False)
class PipelineConfig:
    """What differs between detection, redaction, video and pseudo-labelling.

    Attributes:
        searches: One finder search for each, by its `region`, `min_plate_width` and `rotate`.
        seeds: (n, 4, 2) candidates from another source, such as a tracker or a label.
        whole_image_fallback: Whether the outline of a small image is a candidate too.
        cascade: Whether the model's cascade, if it has one, selects the areas to search finely.
            Otherwise the whole image is searched at one scale.
        screen: Whether the model's screener, if it has one, drops unlikely candidates.
        candidate_threshold: Minimum finder score. Default: the manifest's.
        max_candidates: Maximum number of candidates from each search.
        require_all_candidates: Whether exceeding `max_candidates` raises ImageTooLargeError.
            Otherwise the candidates with the lowest scores are dropped.
        suppress: Whether overlapping detections are suppressed, and the rest sorted by descending
            confidence. Otherwise rows keep their order: seeds, then each search's.
        exclude: (n, 4, 2) plates that are already known. Detections of them are dropped.
        selection: Its `min_confidence`, `region` and `ignore` filter the detections. With None,
            all are kept.
        max_plates: Maximum number of detections that are kept.
        truncation: Whether `truncated` is filled. `read` implies it.
        read: Whether every detection's text is recognized.
        reread: Whether a text of medium confidence gets a second reader pass.
        formats: The expected plate formats, as in the `formats` option.
        lines: Whether every detection's text rows are located.
        crop: How `plates` is filled. With None it is not.
    """

    searches: Sequence[SearchOptions] = ()
    seeds: Quads | None = None
    whole_image_fallback: bool = False
    cascade: bool = False
    screen: bool = False
    candidate_threshold: float | None = None
    max_candidates: int = MAX_CANDIDATES
    require_all_candidates: bool = False
    suppress: bool = True
    exclude: Quads | None = None
    selection: SearchOptions | None = None
    max_plates: int | None = None
    truncation: bool = False
    read: bool = False
    reread: bool = False
    formats: str | None = None
    lines: bool = False
    crop: CropConfig | None = None
