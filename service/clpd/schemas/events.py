"""JSON models of plate events, their history and camera states."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from clpd.schemas.allow_list import AllowListStatus
from clpd.schemas.responses import CandidateResponse, Crop, PlateResponse, ResponseModel

Role = Literal["entry", "exit"]
VisitStatus = Literal["inside", "completed", "no_exit", "no_entry", "low_confidence", "stationary"]


class EventResponse(ResponseModel):
    """One vehicle's plate, as one camera or video file showed it."""

    id: str = Field(description="Decimal digits. The number increases with each event.")
    camera: str
    start: float | datetime = Field(description="Seconds into a file, or UTC for a camera.")
    end: float | datetime = Field(description="When the plate was last observed before this event.")
    text: str | None
    text_confidence: float
    groups: list[str] | None = Field(None, description="The text as spaced on the plate.")
    candidates: list[CandidateResponse]
    frames: int = Field(description="Number of frames in which the plate was observed.")
    direction: str | None = Field(description="approaching, receding, left or right.")
    arrived: bool = Field(
        False, description="False if the vehicle was already in view, or never moved."
    )
    partial: bool = Field(False, description="Whether the text may be only part of the plate.")
    label: str | None = Field(None, description="From the list of known plates.")
    role: Role | None = Field(None, description="The camera's role at the time of the event.")
    has_frame: bool = Field(False, description="Whether the full frame is stored.")
    late: bool = Field(False, description="In deliveries: whether `end` was over 15 s ago.")
    plate: PlateResponse = Field(description="The best observation.")


class EventDetailResponse(EventResponse):
    """A stored event with its full frame."""

    frame: Crop | None = Field(description="Null unless the camera sets save_frames.")


class EventPage(ResponseModel):
    """One page of search results."""

    events: list[EventResponse] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="The next page's `cursor`. Null on the last page.")


class VisitResponse(ResponseModel):
    """An entry event paired with its exit event, or an event that has no pair."""

    status: VisitStatus
    text: str | None
    label: str | None
    entry: EventResponse | None
    exit: EventResponse | None
    dwell_seconds: float | None = Field(
        description="From entry to exit, or until now for a vehicle that is inside."
    )


class VisitPage(ResponseModel):
    """One page of visits."""

    visits: list[VisitResponse] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="The next page's `cursor`. Null on the last page.")
    inside: int = Field(description="Number of vehicles inside, regardless of the filters.")


class DeletionResponse(ResponseModel):
    deleted: int = Field(description="Number of events deleted.")


class CameraResponse(ResponseModel):
    """One camera's state, and its counters since the service started."""

    name: str
    role: Role | None
    state: str = Field(
        description="connecting, watching, overloaded, silent, frozen, blacked_out or failing."
    )
    problem: str | None
    frames: int
    dropped_frames: int
    damaged_packets: int
    passes: int = Field(description="Number of events published.")


class SinkResponse(ResponseModel):
    """The state of one webhook or MQTT broker."""

    name: str
    problem: str | None = Field(description="Why the last attempt failed. Null after a success.")
    waiting: int = Field(description="Number of events not yet delivered.")


class CamerasResponse(ResponseModel):
    """The state of the cameras, and of everything that their events depend on."""

    cameras: list[CameraResponse]
    passes: list[EventResponse] = Field(description="The latest events, newest first.")
    history: bool = Field(description="Whether the service has an event store.")
    storage_problem: str | None = Field(description="Why the event store is failing, or null.")
    sinks: list[SinkResponse]
    allow_list: AllowListStatus | None = Field(description="Null without known_plates.")
