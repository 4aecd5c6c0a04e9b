"""The events that are not yet committed."""

from collections import deque
from collections.abc import Callable, Iterator

from clpd.events.records import EventRecord

MAX_BUFFERED_EVENTS = 2000
MAX_BUFFERED_FRAME_BYTES = 200 * 2**20


class EventBuffer:
    """A bounded queue, oldest first. The caller serializes access to it."""

    def __init__(self) -> None:
        self._records: deque[EventRecord] = deque()

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[EventRecord]:
        return iter(self._records)

    def append(self, record: EventRecord) -> list[EventRecord]:
        """Add an event, and return the old ones that had to be dropped for it.

        Above the limit for frames, the new event loses only its frame.
        """
        frame_bytes = sum(len(each.frame.jpeg) for each in (*self._records, record) if each.frame)
        if frame_bytes > MAX_BUFFERED_FRAME_BYTES:
            record.frame, record.event.has_frame = None, False
        self._records.append(record)
        return [self._records.popleft() for _ in range(len(self) - MAX_BUFFERED_EVENTS)]

    def remove(self, predicate: Callable[[EventRecord], bool]) -> list[EventRecord]:
        """Remove and return the events that satisfy `predicate`."""
        removed = list(filter(predicate, self._records))
        for record in removed:
            self._records.remove(record)
        return removed
