"""Events as the store holds them, and their conversion to and from rows."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Row

from clpd.schemas.events import EventResponse
from clpd.text.alphabet import normalize_text

LATE_AFTER = timedelta(seconds=15)
_EPOCH = datetime.fromtimestamp(0, UTC)
_INDEX_BYTES_PER_EVENT = 400


class Frame(NamedTuple):
    """A full video frame. `width` and `height` are in pixels."""

    width: int
    height: int
    jpeg: bytes


@dataclass(eq=False)
class EventRecord:
    """A live camera's event.

    Attributes:
        event: The event, with its crop.
        frame: Its full frame, if the camera saves frames and the reader requested it.
        position: Its rank in commit order. None until it is stored.
    """

    event: EventResponse
    frame: Frame | None = None
    position: int | None = None

    @property
    def id(self) -> int:
        return int(self.event.id)

    @property
    def end_time(self) -> int:
        """The event's `end`, in microseconds since 1970."""
        assert isinstance(self.event.end, datetime)
        return to_microseconds(self.event.end)

    @property
    def age(self) -> timedelta:
        return timedelta(microseconds=get_current_time() - self.end_time)

    def build_delivery(self) -> EventResponse:
        """Return the event with `late` set for this moment."""
        # An end in the future means that the clock was set back, and the true age is unknown.
        return self.event.model_copy(update={"late": abs(self.age) > LATE_AFTER})


def to_microseconds(moment: datetime) -> int:
    """Return the microseconds since 1970 of a datetime that has a time zone."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


def get_current_time() -> int:
    """Return the wall clock, in microseconds since 1970."""
    return to_microseconds(datetime.now(UTC))


def round_up_position(microseconds: int) -> int:
    """Round up to 15 significant digits, all that a spreadsheet keeps of an exported id."""
    return -(-microseconds // 10) * 10


def build_row(record: EventRecord, event_id: int, position: int) -> dict[str, Any]:
    """Return the column values of `tables.events`."""
    plate, crop = record.event.plate, None
    if plate.crop:
        crop = b64decode(plate.crop.base64)
        plate = plate.model_copy(update={"crop": plate.crop.model_copy(update={"base64": ""})})
    event = record.event.model_copy(update={"id": str(event_id), "plate": plate})
    document = event.to_json()
    image_bytes = len(crop or b"") + len(record.frame.jpeg if record.frame else b"")
    return {
        "position": position,
        "id": event_id,
        "end_time": record.end_time,
        "size_bytes": len(document) + image_bytes + _INDEX_BYTES_PER_EVENT,
        "is_deleted": False,
        "camera": event.camera,
        "direction": event.direction,
        "label": event.label and event.label.replace("\0", ""),  # PostgreSQL refuses NUL in text
        "plate_key": normalize_text(event.text) if event.text else None,
        "document": document.decode(),
        "crop": crop,
    }


def parse_row(row: Row[*tuple[Any, ...]]) -> EventRecord:
    """Return the record of a row of `tables.events`, without its frame."""
    event = EventResponse.model_validate_json(row.document)
    if event.plate.crop:
        event.plate.crop.base64 = b64encode(row.crop).decode()
    return EventRecord(event, position=row.position)
