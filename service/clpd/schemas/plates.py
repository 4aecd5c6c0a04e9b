"""Converting the pipeline's plates to their JSON responses."""

from base64 import b64encode
from typing import Any

from clpd.common.arrays import Pixels
from clpd.detection.results import Line, Plate
from clpd.imaging.crops import encode_image
from clpd.schemas.responses import CandidateResponse, Crop, LineResponse, PlateResponse
from clpd.text.recognition import Candidate


def build_plate_response(plate: Plate, crop_format: str = "jpeg") -> PlateResponse:
    """Encode the crops as `crop_format`. Fields that were not requested stay out of the JSON."""
    fields = _build_common_fields(plate, crop_format)
    if plate.lines is not None:
        fields["lines"] = [
            LineResponse(**_build_common_fields(line, crop_format)) for line in plate.lines
        ]
    if plate.candidates is not None:
        fields["groups"] = plate.groups
        fields["candidates"] = build_candidate_responses(plate.candidates)
    return PlateResponse(
        corner_confidences=plate.corner_confidences.round(3).tolist(),
        box=plate.box.round(2).tolist(),
        truncated=plate.truncated,
        **fields,
    )


def build_candidate_responses(candidates: list[Candidate]) -> list[CandidateResponse]:
    """Return `candidates` with rounded confidences."""
    return [CandidateResponse(text=text, confidence=round(value, 3)) for text, value in candidates]


def _build_common_fields(part: Plate | Line, crop_format: str) -> dict[str, Any]:
    fields = {
        "corners": part.corners.round(2).tolist(),
        # With fewer digits, clear plates would all have the confidence 1, and lose their order.
        "confidence": round(part.confidence, 8 if part.confidence > 0.9999 else 5),
        "crop": _encode_crop(part.crop, crop_format),
    }
    if part.text_confidence is not None:
        fields |= {"text": part.text, "text_confidence": round(part.text_confidence, 3)}
    return fields


def _encode_crop(pixels: Pixels | None, image_format: str) -> Crop | None:
    if pixels is None:
        return None
    height, width = pixels.shape[:2]
    text = b64encode(encode_image(pixels, image_format)).decode("ascii")
    return Crop(media_type=f"image/{image_format}", width=width, height=height, base64=text)
