"""The messages of one server-sent event stream."""

from collections.abc import Callable

from fastapi.sse import ServerSentEvent

from clpd.events.journal import EventJournal
from clpd.events.reader import EventReader
from clpd.events.records import get_current_time

_BATCH_SIZE = 50


class EventListener(EventReader):
    """Reads all cameras' events, and reports those that it can no longer read as a gap.

    Args:
        journal: The journal to follow.
        notify: Called, on any thread, when there may be new messages.
        last_event_id: The id to resume after. 0 is the oldest stored event, and None is now.

    Attributes:
        resume_id: The `Last-Event-ID` with which a client would miss nothing.
    """

    def __init__(
        self, journal: EventJournal, notify: Callable[[], object], last_event_id: int | None
    ) -> None:
        start = journal.last_position if last_event_id is None else last_event_id
        self.resume_id = get_current_time() if start is None else start
        self._reported_drop_count = self._reported_expiry = 0
        super().__init__(journal, notify, start)
        for record in journal.get_buffered():
            if last_event_id is None or record.id <= last_event_id:
                self.consume(record)

    def read_messages(self) -> list[ServerSentEvent]:
        """Return the next messages, and move past them."""
        start = self.position
        records = self.read(_BATCH_SIZE)
        messages = []
        if start and self.expired_position > max(start, self._reported_expiry):
            messages.append(_build_gap("expired"))
        self._reported_expiry = self.expired_position
        if (drop_count := self.dropped_count) > self._reported_drop_count:
            messages.append(_build_gap("buffer_overflow"))
            self._reported_drop_count = drop_count
        for record in records:
            self.consume(record)
            if record.position is not None:
                self.resume_id = record.position
            elif self._is_up_to_date():
                self.resume_id = record.id
            data = record.build_delivery().to_json().decode()
            messages.append(ServerSentEvent(raw_data=data, id=str(self.resume_id)))
        return messages

    def _is_up_to_date(self) -> bool:
        """Return whether no stored event can precede the buffered ones unread.

        Otherwise a buffered event's id is unsafe to resume from, and a repeat is the lesser harm.
        """
        if self._journal.store.database.is_shared:
            return False
        last_position = self._journal.last_position
        return self.position is None or (
            last_position is not None and self.position >= last_position
        )


def _build_gap(reason: str) -> ServerSentEvent:
    return ServerSentEvent(event="gap", data={"reason": reason})
