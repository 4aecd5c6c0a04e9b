"""The parameters of history queries, as HTTP and the Python clients take them."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from clpd.events.index import MIN_FUZZY_LENGTH
from clpd.schemas.events import VisitStatus
from clpd.text.alphabet import normalize_text

_MAX_PLATE_LENGTH = 20


def _normalize_plate(text: str) -> str:
    if not 0 < len(key := normalize_text(text)) <= _MAX_PLATE_LENGTH:
        raise ValueError(f"must have 1 to {_MAX_PLATE_LENGTH} letters or digits")
    if any(wildcard in text for wildcard in "*?%_"):
        raise ValueError("wildcards are not supported")
    return key


def _restore_plus_sign(value: Any) -> Any:
    """An unescaped + before a UTC offset arrives from a query string as a space."""
    return (
        re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", value)
        if isinstance(value, str)
        else value
    )


def _assume_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_PlateKey = Annotated[str, AfterValidator(_normalize_plate)]
_Time = Annotated[datetime, BeforeValidator(_restore_plus_sign), AfterValidator(_assume_utc)]
_Name = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _PagedQuery(_Query):
    since: _Time | None = Field(None, description="Inclusive. ISO 8601; UTC without an offset.")
    until: _Time | None = Field(None, description="Exclusive. ISO 8601; UTC without an offset.")
    limit: int = Field(50, ge=1, le=500, description="Maximum number of results in one page.")


class SearchQuery(_PagedQuery):
    """The parameters of `GET /events/search`. `plate` is normalized."""

    plate: _PlateKey | None = Field(None, description="Any part of the plate's text.")
    fuzzy: bool = Field(False, description="Allow one wrong, missing or extra character in plate.")
    camera: _Name | None = Field(None, description="The camera's name.")
    label: _Name | None = Field(None, description="The exact label.")
    direction: Literal["approaching", "receding", "left", "right"] | None = Field(
        None, description="The vehicle's direction."
    )
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,18}$", description="The previous page's next_cursor."
    )
    format: Literal["json", "csv"] = Field(
        "json", description="csv streams every match, regardless of limit."
    )

    @model_validator(mode="after")
    def _check_fuzzy_length(self) -> Self:
        if self.fuzzy and self.plate and len(self.plate) < MIN_FUZZY_LENGTH:
            raise ValueError(f"fuzzy needs at least {MIN_FUZZY_LENGTH} characters in plate")
        return self


class VisitQuery(_PagedQuery):
    """The parameters of `GET /visits`. `plate` is normalized."""

    plate: _PlateKey | None = Field(None, description="The whole plate.")
    status: VisitStatus | None = Field(None, description="inside lists the vehicles still inside.")
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,18}-[0-9]{1,18}$", description="The previous page's next_cursor."
    )


class ErasureQuery(_Query):
    """The parameters of `DELETE /events`. `plate` is normalized."""

    plate: _PlateKey = Field(description="The whole plate.")
