"""Storing, reading, searching and deleting events."""

import time
from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from platformdirs import user_data_path
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    func,
    literal_column,
    or_,
    select,
)

from clpd.events.database import Database
from clpd.events.index import (
    MAX_POSITION,
    Attributes,
    IndexEntry,
    IndexQuery,
    build_fuzzy_patterns,
    get_possible_plates,
)
from clpd.events.postgresql import PostgresqlDatabase
from clpd.events.queries import SearchQuery, VisitQuery
from clpd.events.records import (
    EventRecord,
    Frame,
    build_row,
    get_current_time,
    parse_row,
    round_up_position,
    to_microseconds,
)
from clpd.events.settings import MEMORY_STORAGE_MB, StorageSettings
from clpd.events.sink_positions import count_expired_events
from clpd.events.sqlite import SqliteDatabase
from clpd.events.tables import IS_LIVE, events, frames, state
from clpd.events.visits import add_visit_event, list_visits, remove_visit_events
from clpd.schemas.events import EventPage, VisitPage

# Between deletion batches, so that a waiting insert gets the write lock.
DELETION_PAUSE_SECONDS = 0.002
# The limits of one deletion transaction, during which inserts wait.
_MAX_DELETED_EVENTS, _MAX_DELETED_BYTES = 32, 2**18
_MAX_COUNTED_EVENTS = 100_000

# Statements that run for each event are built once, since building costs more than running them.
_SELECT_STATE, _UPDATE_STATE, _INSERT_EVENT = select(state), state.update(), events.insert()
_SELECT_SAME_ID = select(*events.c["position", "camera", "end_time"]).where(
    events.c.id == bindparam("id"),
    events.c.position >= bindparam("id"),  # always true, and excludes older partitions
)
_SELECT_LATER = (
    select(events)
    .where(events.c.position > bindparam("after"), IS_LIVE)
    .order_by(events.c.position)
    .limit(bindparam("limit"))
)
_SELECT_LATER_OF_CAMERAS = _SELECT_LATER.where(events.c.camera.in_(bindparam("cameras")))
_SELECT_EVENTS = select(events)
_SELECT_SIZES = select(*events.c["position", "size_bytes", "end_time", "camera"]).where(IS_LIVE)

type _Row = Row[*tuple[Any, ...]]
type _Selection = Select[*tuple[Any, ...]]


class StoreState(NamedTuple):
    """The row of `tables.state`."""

    last_position: int
    expired_position: int
    max_position_lead: int
    stored_bytes: int


class EventStore:
    """The stored events. Every method may block, and raises `StorageError` on failure.

    Attributes:
        retention: The age at which an event expires.
        max_bytes: The total size above which the oldest events expire. None: no limit.
    """

    def __init__(self, settings: StorageSettings) -> None:
        self.retention = timedelta(days=settings.retention_days)
        self.database = _create_database(settings, self.retention)
        max_mb = settings.max_storage_mb or (
            None if self.database.is_durable else MEMORY_STORAGE_MB
        )
        self.max_bytes = max_mb and max_mb * 2**20

    def open(self) -> None:
        self.database.open()
        if not self.database.is_durable:  # the events of an earlier process are gone
            with self.database.write() as connection:
                connection.execute(state.update().values(expired_position=state.c.last_position))

    def get_state(self) -> StoreState:
        with self.database.read() as connection:
            return _get_state(connection)

    def check_writable(self) -> None:
        self.database.check_free_space()
        with self.database.write() as connection:
            connection.execute(state.update().values(last_position=state.c.last_position + 1))

    def insert(self, record: EventRecord, choose_id: Callable[[int], int] = int) -> int:
        """Commit an event, and return its position. Repeating a call stores nothing more.

        Args:
            record: The event. Its id is a lower bound of the position.
            choose_id: Takes the position, and returns the id to store. By default they are equal.
        """
        self.database.check_free_space()
        with self.database.write() as connection:
            existing = connection.execute(_SELECT_SAME_ID, {"id": record.id}).first()
            if existing and existing[1:] == (record.event.camera, record.end_time):
                return int(existing.position)  # the earlier commit succeeded, unconfirmed
            current = _get_state(connection)
            position = round_up_position(max(current.last_position + 1, record.id, record.end_time))
            event_id = choose_id(position)
            row = build_row(record, position if existing else event_id, position)
            self.database.reserve_position(connection, position)
            connection.execute(_INSERT_EVENT, row)
            attributes = Attributes(*(row[name] for name in Attributes._fields))
            plates = get_possible_plates(record.event)
            entry = IndexEntry(position, row["plate_key"], plates, attributes)
            self.database.add_to_index(connection, entry)
            if record.frame:
                connection.execute(
                    frames.insert(), {"position": position, **record.frame._asdict()}
                )
            if record.event.role:
                add_visit_event(self.database, connection, record.event, row)
            new_state = current._replace(
                last_position=position,
                max_position_lead=max(current.max_position_lead, position - record.end_time),
                stored_bytes=current.stored_bytes + row["size_bytes"],
            )
            connection.execute(_UPDATE_STATE, new_state._asdict())
        return position

    def read_after(
        self, position: int, cameras: Collection[str] | None, limit: int, with_frames: bool = False
    ) -> tuple[list[EventRecord], StoreState]:
        """Return the next events of `cameras` (None: all), and the state in the same snapshot."""
        later = _SELECT_LATER if cameras is None else _SELECT_LATER_OF_CAMERAS
        parameters = {"after": position, "cameras": list(cameras or ()), "limit": limit}
        with self.database.read() as connection:
            records = [parse_row(row) for row in connection.execute(later, parameters)]
            if with_frames:
                records = [_attach_frame(connection, record) for record in records]
            return records, _get_state(connection)

    def count_after(self, position: int, cameras: Collection[str]) -> int:
        """Return the number of later events of `cameras`, up to 100,000."""
        later = _SELECT_LATER_OF_CAMERAS.with_only_columns(events.c.position).subquery()
        parameters = {"after": position, "cameras": list(cameras), "limit": _MAX_COUNTED_EVENTS}
        with self.database.read() as connection:
            return connection.execute(
                select(func.count()).select_from(later), parameters
            ).scalar_one()

    def get_event(self, event_id: int) -> EventRecord | None:
        """Return an event with its frame."""
        with self.database.read() as connection:
            row = connection.execute(_select_event(event_id)).first()
            return _attach_frame(connection, parse_row(row)) if row else None

    def search(self, query: SearchQuery) -> EventPage:
        """Return one page of the matching events, in descending order of position."""
        rows, next_cursor = self._find_page(query, _SELECT_EVENTS)
        return EventPage(events=[parse_row(row).event for row in rows], next_cursor=next_cursor)

    def search_documents(self, query: SearchQuery) -> tuple[list[str], str | None]:
        """Return the page of `search` as each event's JSON without images, and the next cursor."""
        rows, next_cursor = self._find_page(query, select(*events.c["position", "document"]))
        return [document for _, document in rows], next_cursor

    def list_visits(self, query: VisitQuery) -> VisitPage:
        with self.database.read() as connection:
            return list_visits(self.database, connection, query)

    def delete_event(self, event_id: int) -> bool:
        """Delete an event, and return whether it existed."""
        with self.database.write() as connection:
            rows = connection.execute(_select_event(event_id)).all()
            self._erase_rows(connection, rows)
        return bool(rows)

    def delete_plate(self, plate_key: str) -> int:
        """Delete every event that may show the normalized plate, and return their number."""
        with self.database.write():
            pass  # so that an insert in progress is committed, and the search finds it
        query = IndexQuery(whole_plate=plate_key, conditions=[IS_LIVE], limit=_MAX_DELETED_EVENTS)
        deleted_count = 0
        while True:
            with self.database.read() as connection:
                if not (rows := _limit_batch(self._find_rows(connection, query))):
                    return deleted_count
            matches = [r for r in rows if plate_key in get_possible_plates(parse_row(r).event)]
            is_match = events.c.position.in_([row.position for row in matches])
            with self.database.write() as connection:
                live_rows = connection.execute(_SELECT_SIZES.where(is_match)).all()
                self._erase_rows(connection, live_rows)
            deleted_count += len(live_rows)
            query = replace(query, max_position=rows[-1].position - 1)
            time.sleep(DELETION_PAUSE_SECONDS)

    def get_expiry_time(self) -> int:
        """Return the end time, in microseconds since 1970, before which events have expired."""
        return get_current_time() - self.retention // timedelta(microseconds=1)

    def expire_batch(self) -> int:
        """Delete the oldest events that exceed the age or size limit, and return their number."""
        with self.database.read() as connection:
            if not self._find_expired_rows(connection):
                return 0
        with self.database.write() as connection:
            if rows := self._find_expired_rows(connection):
                count_expired_events(connection, [(row.camera, row.position) for row in rows])
                self._delete_rows(connection, rows)
                position = max(row.position for row in rows)
                is_higher = state.c.expired_position < position
                connection.execute(
                    state.update().where(is_higher).values(expired_position=position)
                )
        return len(rows)

    def _find_expired_rows(self, connection: Connection) -> list[_Row]:
        expiry_time, stored_bytes = self.get_expiry_time(), _get_state(connection).stored_bytes
        oldest = _SELECT_SIZES.order_by(events.c.end_time).limit(_MAX_DELETED_EVENTS)
        rows = []
        for row in _limit_batch(connection.execute(oldest).all()):
            if row.end_time < expiry_time or (self.max_bytes and stored_bytes > self.max_bytes):
                rows.append(row)
                stored_bytes -= row.size_bytes
        return rows

    def _find_page(
        self, query: SearchQuery, selection: _Selection
    ) -> tuple[Sequence[_Row], str | None]:
        with self.database.read() as connection:
            index_query = _build_index_query(query, _get_state(connection))
            rows = self._find_rows(connection, index_query, selection)
        page = rows[: query.limit]
        return page, str(page[-1].position) if len(rows) > len(page) else None

    def _find_rows(
        self, connection: Connection, query: IndexQuery, selection: _Selection = _SELECT_EVENTS
    ) -> Sequence[_Row]:
        if query.needs_index:
            positions = self.database.find_positions(connection, query)
            rows = selection.where(events.c.position.in_(positions))
            return connection.execute(rows.order_by(events.c.position.desc())).all()
        scan = query.build_scan().with_only_columns(*selection.selected_columns)
        return connection.execute(scan).all()

    def _erase_rows(self, connection: Connection, rows: Sequence[_Row]) -> None:
        if rows:
            self._delete_rows(connection, rows)
            self.database.mark_erasure(connection, [row.position for row in rows])

    def _delete_rows(self, connection: Connection, rows: Sequence[_Row]) -> None:
        positions = [row.position for row in rows]
        self.database.remove_events(connection, positions)
        remove_visit_events(connection, positions)
        connection.execute(frames.delete().where(frames.c.position.in_(positions)))
        freed_bytes = sum(row.size_bytes for row in rows)
        connection.execute(state.update().values(stored_bytes=state.c.stored_bytes - freed_bytes))


def _limit_batch(rows: Sequence[_Row]) -> Sequence[_Row]:
    """Return the first rows that one transaction may delete, which is at least one."""
    total_bytes = list(accumulate(row.size_bytes for row in rows))
    return rows[: max(bisect(total_bytes, _MAX_DELETED_BYTES), 1)]


def _create_database(settings: StorageSettings, retention: timedelta) -> Database:
    if settings.database_url:
        return PostgresqlDatabase(settings.database_url.get_secret_value(), retention)
    if settings.store_events == "memory":
        return SqliteDatabase(None)
    directory = settings.data_directory or user_data_path("clpd", appauthor=False)
    return SqliteDatabase(directory.expanduser().absolute())


def _get_state(connection: Connection) -> StoreState:
    return StoreState(*connection.execute(_SELECT_STATE).one())


def _select_event(event_id: int) -> _Selection:
    return select(events).where(events.c.id == event_id, IS_LIVE)


def _attach_frame(connection: Connection, record: EventRecord) -> EventRecord:
    if not record.event.has_frame:
        return record
    frame = select(frames.c.width, frames.c.height, frames.c.jpeg)
    row = connection.execute(frame.where(frames.c.position == record.position)).one()
    return replace(record, frame=Frame(*row))


def _build_index_query(query: SearchQuery, current: StoreState) -> IndexQuery:
    attributes = Attributes(query.camera, query.label, query.direction)
    conditions: list[ColumnElement[bool]] = [IS_LIVE]
    conditions += [
        events.c[name] == value for name, value in attributes._asdict().items() if value is not None
    ]
    patterns = set()
    if query.plate:
        patterns = build_fuzzy_patterns(query.plate) if query.fuzzy else {query.plate}
        conditions.append(or_(*(events.c.plate_key.like(f"%{each}%") for each in patterns)))

    min_position = 0
    max_position = int(query.cursor) - 1 if query.cursor else MAX_POSITION
    # Adding 0 keeps the planner from using the index on end_time, which would need a sort.
    end_time = events.c.end_time + literal_column("0")
    if query.since:
        min_position = to_microseconds(query.since)
        conditions.append(end_time >= min_position)
    if query.until:
        until = to_microseconds(query.until)
        max_position = min(max_position, until + current.max_position_lead)
        conditions.append(end_time < until)
    return IndexQuery(
        patterns, None, attributes, conditions, min_position, max_position, query.limit + 1
    )
