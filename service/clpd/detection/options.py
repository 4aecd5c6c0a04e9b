"""Options of detection and redaction. HTTP, Python and the command line share the names."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from clpd.errors import OptionError, format_validation_errors
from clpd.text.formats import parse_formats

_Coordinate = Annotated[float, Field(ge=0, le=1e6)]


def _split_area(value: Any) -> Any:
    parts = value.split(",") if isinstance(value, str) else value
    if isinstance(parts, list | tuple) and len(parts) != 4:
        raise ValueError("give four numbers, x1,y1,x2,y2, in image pixels")
    return parts


def _check_area_order(area: tuple[float, ...]) -> tuple[float, ...]:
    if area[2] - area[0] < 1 or area[3] - area[1] < 1:
        raise ValueError("give x1,y1,x2,y2 in pixels, with x2 right of x1 and y2 below y1")
    return area


Area = Annotated[
    tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate],
    BeforeValidator(_split_area),
    AfterValidator(_check_area_order),
    PlainSerializer(lambda area: ",".join(map(str, area))),
    WithJsonSchema({"type": "string"}),
]


def _check_formats(text: str) -> str:
    parse_formats(text)
    return text


Formats = Annotated[
    str,
    Field(max_length=2000),
    BeforeValidator(
        lambda value: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    ),
    AfterValidator(_check_formats),
]
FORMATS_HELP = (
    "The patterns that you expect, such as AAA9999,AAA9A99: A is a letter, 9 a digit, X either, "
    "and [BM] one of those."
)


class SearchOptions(BaseModel):
    """Where to search, and which detections to keep."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    min_confidence: float | None = Field(
        None, ge=0, le=1, description="Minimum confidence of a plate. Default: the model's."
    )
    min_plate_width: int | None = Field(
        None,
        ge=8,
        le=10_000,
        description="Width of the narrowest plate to detect, in image pixels. Halving it "
        "quadruples the search time. Default: 50, and less in images under 1,100 px long.",
    )
    region: Area | None = Field(
        None, description="x1,y1,x2,y2, such as 500,100,900,400: search only this area."
    )
    ignore: list[Area] = Field(
        [],
        max_length=64,
        description="x1,y1,x2,y2, such as 0,0,400,60: drop plates centred there. Repeatable.",
    )
    rotate: Literal[0, 90, 180, 270] = Field(
        0, description="Degrees clockwise that would rotate the image upright."
    )

    @field_validator("rotate", mode="before")
    @classmethod
    def _parse_rotation(cls, value: Any) -> Any:
        return int(value) if value in ("0", "90", "180", "270") else value


class Options(SearchOptions):
    """Options of detection: the search, and what is returned for each plate."""

    max_plates: int | None = Field(
        None, ge=1, description="Return only this many, most confident first."
    )
    crop: Literal["jpeg", "png", "none"] = Field("jpeg", description="The format of the crops.")
    crop_height: int = Field(64, ge=8, le=512, description="The height of a crop, in pixels.")
    crop_margin: float = Field(
        0, ge=0, le=1, description="Border around a crop's plate, as a fraction of its height."
    )
    lines: bool = Field(False, description="Also find the rows of each registration.")
    read: bool = Field(False, description="Also read each plate. Implies lines.")
    formats: Formats | None = Field(None, description=FORMATS_HELP + " Needs read.")

    @model_validator(mode="after")
    def _check_formats_with_read(self) -> Self:
        if self.formats and not self.read:
            raise ValueError("formats: this option requires read")
        return self


class RedactOptions(SearchOptions):
    """Options of redaction. A missed plate is a leak, so the defaults favour recall."""

    min_confidence: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Redact every region with at least this confidence. Default: 0.005 for small "
        "regions, and more for large ones.",
    )
    min_plate_width: int = Field(
        16, ge=8, le=10_000, description="Width of the narrowest plate to detect, in image pixels."
    )
    style: Literal["flat", "soft"] = Field(
        "flat", description="The fill: flat grey, or interpolated from the surrounding pixels."
    )


type AreaArgument = Sequence[float] | str


class _AreaArguments(TypedDict, total=False):
    min_confidence: float | None
    region: AreaArgument | None
    ignore: Sequence[AreaArgument]
    rotate: Literal[0, 90, 180, 270]


class SearchArguments(_AreaArguments, total=False):
    """`SearchOptions` as keyword arguments, for `Unpack`."""

    min_plate_width: int | None


class DetectArguments(SearchArguments, total=False):
    """`Options` as keyword arguments, for `Unpack`."""

    max_plates: int | None
    crop: Literal["jpeg", "png", "none"]
    crop_height: int
    crop_margin: float
    lines: bool
    read: bool
    formats: Sequence[str] | str | None


class RedactArguments(_AreaArguments, total=False):
    """`RedactOptions` as keyword arguments, for `Unpack`."""

    min_plate_width: int
    style: Literal["flat", "soft"]


def parse_options[Parsed: BaseModel](kind: type[Parsed], values: Mapping[str, Any]) -> Parsed:
    """Validate `values` as the options class `kind`. Raises OptionError with the cause."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        message = format_validation_errors(error.errors())
        if values.keys() - kind.model_fields.keys():
            message += f" The names are {', '.join(kind.model_fields)}."
        raise OptionError(message) from None
