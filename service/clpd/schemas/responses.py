"""The JSON that the service sends, the command prints and the client reads."""

from typing import Any

from pydantic import BaseModel, Field

Point = tuple[float, float]
Corners = tuple[Point, Point, Point, Point]


class ResponseModel(BaseModel):
    """Base of all responses. A field that was not requested stays unset, and is not serialized."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_unset=True)


class ImageSize(ResponseModel):
    width: int
    height: int


class Crop(ResponseModel):
    media_type: str
    width: int
    height: int
    base64: str = Field(repr=False)


class LineResponse(ResponseModel):
    corners: Corners
    confidence: float
    crop: Crop | None
    text: str | None = Field(None, description="With read=true. Null if illegible.")
    text_confidence: float | None = None


class CandidateResponse(ResponseModel):
    text: str
    confidence: float


class PlateResponse(ResponseModel):
    corners: Corners = Field(description="Top-left, top-right, bottom-right, bottom-left, as read.")
    confidence: float = Field(description="The calibrated probability that this is a plate.")
    corner_confidences: tuple[float, float, float, float]
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2")
    truncated: bool = Field(False, description="Whether the image border cuts the plate.")
    crop: Crop | None
    lines: list[LineResponse] | None = Field(None, description="With lines=true. Top to bottom.")
    text: str | None = Field(None, description="With read=true. Null if illegible.")
    text_confidence: float | None = Field(
        None, description="Calibrated probability of the text, with O as 0 and I as 1."
    )
    groups: list[str] | None = Field(None, description="The text as spaced on the plate.")
    candidates: list[CandidateResponse] | None = Field(None, description="Most probable texts.")


class Timing(ResponseModel):
    """Milliseconds. `inference` is the work on this image alone, and `queue` all its waiting."""

    decode: float
    queue: float
    inference: float
    total: float


class DetectResponse(ResponseModel):
    image: ImageSize
    model: str
    plates: list[PlateResponse]
    timing_ms: Timing


class Problem(ResponseModel):
    """An error, as in RFC 9457."""

    type: str
    title: str
    status: int
    detail: str


class Failure(ResponseModel):
    """The result of a batch's image that could not be processed."""

    error: Problem


class BatchResponse(ResponseModel):
    results: list[DetectResponse | Failure]


class Health(ResponseModel):
    status: str = Field(description="ok, or degraded while the event store is failing.")
    storage_problem: str | None = Field(None, exclude_if=lambda problem: problem is None)
    model: str
    device: str
    runtime: str
    version: str
    min_confidence: float = Field(description="The default for this model.")
