"""Following the journal in order, across the store and the outage buffer."""

from collections import OrderedDict
from collections.abc import Callable, Collection
from functools import partial

from clpd.events.buffer import MAX_BUFFERED_EVENTS
from clpd.events.journal import EventJournal
from clpd.events.records import EventRecord


class EventReader:
    """One subscriber's position in the journal. One thread at a time may use it.

    An event that it consumed from the buffer is skipped when it later appears in the store.

    Args:
        journal: The journal to follow.
        notify: Called, on any thread, when there may be new events.
        position: Events after this are read. None: those after the store's opening.
        cameras: The cameras to read, or None for all.
        with_frames: Whether stored events come with their frames.

    Attributes:
        dropped_count: Events that the buffer dropped before this reader consumed them.
        expired_position: The store's highest expired position, at the last read.
    """

    def __init__(
        self,
        journal: EventJournal,
        notify: Callable[[], object],
        position: int | None = None,
        cameras: Collection[str] | None = None,
        with_frames: bool = False,
    ) -> None:
        self.position, self.cameras = position, cameras
        self.dropped_count = self.expired_position = 0
        self._journal, self._notify, self._with_frames = journal, notify, with_frames
        self._consumed_ids: OrderedDict[int, None] = OrderedDict()
        journal.subscribers.add(self)

    def close(self) -> None:
        self._journal.subscribers.discard(self)

    def notify(self) -> None:
        self._notify()

    def note_dropped(self, record: EventRecord) -> None:
        self.dropped_count += record.id not in self._consumed_ids

    def read(self, limit: int) -> list[EventRecord]:
        """Return up to `limit` next events, the same ones until `consume` is called for them.

        While the store is unreachable, buffered events overtake the stored backlog.
        """
        # Taken first, so that an event that moves to the store meanwhile is in one of the two.
        buffered = self.get_buffered()
        while self._journal.last_position is not None:
            if self.position is None:
                self.position = self._get_initial_position()
            read = partial(
                self._journal.store.read_after,
                self.position,
                self.cameras,
                limit,
                self._with_frames,
            )
            if not (result := self._journal.try_store(read)):
                break
            records, state = result
            self.expired_position = state.expired_position
            if unread := [record for record in records if not self._is_consumed(record)]:
                return unread
            # This also lowers a position from another database or clock, which would hide events.
            self.position = records[-1].position if records else state.last_position
            if not records:
                break
        return buffered[:limit]

    def consume(self, record: EventRecord) -> None:
        """Move past an event."""
        if record.position is not None:
            self.position = record.position
        if record.position is None or self._journal.problem:
            self._consumed_ids[record.id] = None
            if len(self._consumed_ids) > 2 * MAX_BUFFERED_EVENTS:
                self._consumed_ids.popitem(last=False)

    def get_buffered(self) -> list[EventRecord]:
        """Return the buffered events that are not consumed yet."""
        return [each for each in self._journal.get_buffered() if not self._is_consumed(each)]

    def _get_initial_position(self) -> int:
        return self._journal.opening_position

    def _is_consumed(self, record: EventRecord) -> bool:
        return record.id in self._consumed_ids
