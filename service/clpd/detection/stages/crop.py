"""Stage 6: a `Plate` for each detection, with its rectified crop."""

from dataclasses import replace
from typing import Any

import numpy as np

from clpd.detection.config import PipelineConfig
from clpd.detection.detections import Detections, create_object_column
from clpd.detection.results import Line, Plate
from clpd.errors import ImageTooLargeError
from clpd.geometry.quads import compute_side_lengths
from clpd.imaging.crops import compute_crop_widths, rectify_quad
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import Task
from clpd.text.recognition import Recognition

MAX_CROP_PIXELS = 50_000_000
_PLATES_PER_STEP = 8


def crop(
    pyramid: Pyramid, detections: Detections, config: PipelineConfig, manifest: Manifest
) -> Task[Detections]:
    """Fill `plates`. Their corners are clipped to the image, but their crops are not."""
    if not config.crop or not detections:
        return detections
    height, margin, convert = config.crop.height, config.crop.margin, config.crop.convert
    plates, results = build_plates(detections, config, manifest), []
    quads = np.array([part.corners for plate in plates for part in (*(plate.lines or ()), plate)])
    widths = compute_crop_widths(quads, height or 0, margin).tolist()
    if height and len(plates) > 1 and height * sum(widths) > MAX_CROP_PIXELS:
        raise ImageTooLargeError(
            f"The crops of these {len(plates)} plates would have over {MAX_CROP_PIXELS:,} pixels. "
            "Lower crop_height or max_plates, or use crop=none."
        )
    clipped = np.minimum(np.maximum(quads, 0), (pyramid.width, pyramid.height))
    parts = zip(quads, clipped, widths, strict=True)

    def crop_next_part() -> dict[str, Any]:
        quad, corners, width = next(parts)
        pixels = rectify_quad(pyramid, quad, height, margin, width) if height else None
        return {"corners": corners, "crop": pixels}

    for count, plate in enumerate(plates, 1):
        lines = plate.lines and [Line(**line.__dict__ | crop_next_part()) for line in plate.lines]
        fields: dict[str, Any] = {**plate.__dict__, **crop_next_part(), "lines": lines}
        cropped = Plate(**fields)
        results += [convert(cropped) if convert else cropped]
        if count % _PLATES_PER_STEP == 0:
            yield None
    return detections.with_columns(plates=create_object_column(results))


def build_plates(detections: Detections, config: PipelineConfig, manifest: Manifest) -> list[Plate]:
    """Return a `Plate` for each row, without a crop, and with its corners not clipped.

    A plate that the finder did not propose has its own confidence at every corner.
    """
    confidences = detections.confidence
    corner_confidences = np.where(
        detections.has_finder_score[:, None], detections.corner_confidences, confidences[:, None]
    )
    truncated = detections.truncated.tolist()
    plates = [
        Plate(corners, confidence, corner_confidences[i], None, truncated[i], detections.lines[i])
        for i, (corners, confidence) in enumerate(
            zip(detections.corners, confidences.tolist(), strict=True)
        )
    ]
    if not config.read:
        return plates
    pairs = zip(plates, detections.recognitions, strict=True)
    return [add_text(plate, recognition, manifest) for plate, recognition in pairs]


def add_text(plate: Plate, recognition: Recognition, manifest: Manifest) -> Plate:
    """Return `plate` with the text fields of `recognition`, on its lines too."""
    if plate.truncated:
        recognition = recognition.limit_to_partial()
    text, confidence, lines = recognition.text, recognition.confidence, plate.lines
    rows = recognition.rows if text else []
    if lines is not None and text:
        is_split = len(rows) == 1 < len(lines) and len(text) <= manifest.rows.max_short_text
        if is_split or not lines:
            lines = [Line(plate.corners, confidence)]
    return replace(
        plate,
        text=text,
        text_confidence=confidence,
        candidates=recognition.candidates,
        groups=[group for row in rows for group in row] or None,
        lines=lines and _add_line_texts(lines, rows, confidence),
    )


def _add_line_texts(lines: list[Line], rows: list[list[str]], confidence: float) -> list[Line]:
    """If the two networks disagree on the row count, the largest line gets the whole text."""
    texts: list[str | None] = ["".join(row) for row in rows]
    if len(texts) != len(lines):
        largest = np.argmax([compute_side_lengths(line.corners).prod() for line in lines])
        whole = "".join(group for row in rows for group in row) or None
        texts = [whole if index == largest else None for index in range(len(lines))]
    return [
        Line(line.corners, line.confidence, line.crop, text, confidence if text or not rows else 0)
        for line, text in zip(lines, texts, strict=True)
    ]
