"""The allow-list's status in `GET /cameras`. It contains no plate text."""

from pydantic import Field

from clpd.schemas.responses import ResponseModel


class SkippedRow(ResponseModel):
    """A row of the allow-list that gives no label."""

    line: int = Field(description="The row's first line in the file, counted from 1.")
    problem: str


class AllowListStatus(ResponseModel):
    """The result of parsing the allow-list's current content."""

    entries: int = Field(description="The number of accepted rows, expired ones included.")
    timezone: str = Field(description="The time zone of dates that have no UTC offset.")
    problem: str | None = Field(description="Why the whole file gives no labels, or null.")
    skipped_row_count: int
    skipped_rows: list[SkippedRow] = Field(description="The first 100 skipped rows.")
