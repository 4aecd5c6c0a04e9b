"""The schemas of the result rows, from which the Parquet columns are derived."""

from pydantic import BaseModel

from clpd.schemas.responses import Corners, DetectResponse


class RowError(BaseModel):
    """Why a file failed."""

    detail: str


class CaptureMetadata(BaseModel):
    """From EXIF: an ISO 8601 time, degrees, and metres."""

    captured_at: str | None
    latitude: float | None
    longitude: float | None
    altitude: float | None


class DetectRow(DetectResponse):
    """A row of `clpd detect`."""

    path: str
    page_count: int | None
    metadata: CaptureMetadata | None
    error: RowError | None


class RedactedRegion(BaseModel):
    """`page` is set in a file of several pages, and the frames are set for a video's track."""

    corners: Corners
    confidence: float
    page: int | None
    frame: int | None
    first_frame: int | None
    last_frame: int | None


class RedactRow(BaseModel):
    """A row of `clpd redact`."""

    path: str
    output: str | None
    painted: list[RedactedRegion] | None
    tracks: str | None
    warnings: list[str] | None
    resumed: bool | None
    error: RowError | None
