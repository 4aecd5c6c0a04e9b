"""Pairing entry and exit events into visits.

Two events form a visit only if they are consecutive in time among one plate's high-confidence
arrivals, and are an entry followed by an exit.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, func, select, tuple_

from clpd.cameras.plate_numbers import PlateNumber
from clpd.events.database import Database
from clpd.events.index import IndexQuery
from clpd.events.queries import VisitQuery
from clpd.events.records import EventRecord, get_current_time, parse_row, to_microseconds
from clpd.events.tables import events, inside_entries, visit_events
from clpd.schemas.events import EventResponse, VisitPage, VisitResponse
from clpd.text.recognition import HIGH_CONFIDENCE

_columns = visit_events.c
_TIME_ORDER = _columns.end_time, _columns.position
_NEWEST_FIRST = [column.desc() for column in _TIME_ORDER]
_WITH_EVENTS = visit_events.join(events, events.c.position == _columns.position)
_IS_PAIRABLE = _columns.status.is_(None) | _columns.status.not_in(("low_confidence", "stationary"))
# More than one row is needed only where plates differ in their grouping alone.
_SELECT_NEIGHBOURS = (
    select(_columns.position, _columns.role, events.c.document).select_from(_WITH_EVENTS).limit(20)
)

# Statements that run for each event are built once, since building costs more than running them.
_SELECT_INSIDE = select(inside_entries.c.position).where(
    inside_entries.c.plate_key == bindparam("key")
)
_SELECT_AT_POSITIONS = _SELECT_NEIGHBOURS.where(
    events.c.position.in_(bindparam("positions"))
).order_by(*_NEWEST_FIRST)
_HAS_LATER_EVENT = select(
    exists()
    .select_from(_WITH_EVENTS)
    .where(_columns.end_time > bindparam("end_time"), events.c.plate_key == bindparam("key"))
    .where(events.c.position > bindparam("end_time"))  # implied, and excludes older partitions
)
_INSERT_VISIT_EVENT, _INSERT_INSIDE = visit_events.insert(), inside_entries.insert()
_UPDATE_VISIT_EVENT = visit_events.update().where(_columns.position == bindparam("target"))
_DELETE_INSIDE = inside_entries.delete().where(inside_entries.c.position == bindparam("target"))


class _VisitEvent(NamedTuple):
    position: int
    role: str


def add_visit_event(
    database: Database, connection: Connection, event: EventResponse, row: Mapping[str, Any]
) -> None:
    """Pair a newly stored event that has a role. `row` is its row in `tables.events`.

    After an outage, one replica's event can be stored later than a newer event of another replica,
    so the event is linked to its neighbours on both sides.
    """
    assert event.role
    current, status, exit_position = _VisitEvent(row["position"], event.role), None, None
    if not event.text or event.partial or event.text_confidence < HIGH_CONFIDENCE:
        status = "low_confidence"
    elif not event.arrived:  # parked in view, and reported again after each restart
        status = "stationary"
    else:
        previous, following = _find_neighbours(database, connection, event, row)
        if previous and previous.role == "entry":
            _update_status(connection, previous, *_get_entry_status(current))
            connection.execute(_DELETE_INSIDE, {"target": previous.position})
        if following and following.role == "exit":
            _update_status(connection, following, _get_exit_status(current))
        if current.role == "entry":
            status, exit_position = _get_entry_status(following)
        else:
            status = _get_exit_status(previous)
    values = {"end_time": row["end_time"], "status": status, "exit_position": exit_position}
    connection.execute(_INSERT_VISIT_EVENT, current._asdict() | values)
    if status == "inside":
        connection.execute(_INSERT_INSIDE, {name: row[name] for name in ("position", "plate_key")})


def fill_inside_entries(connection: Connection) -> None:
    """Derive `tables.inside_entries`, which must be empty, from the visit events."""
    entries = select(_columns.position, events.c.plate_key).select_from(_WITH_EVENTS)
    inside = entries.where(_columns.status == "inside")
    connection.execute(inside_entries.insert().from_select(["position", "plate_key"], inside))


def remove_visit_events(connection: Connection, positions: Collection[int]) -> None:
    """Remove deleted events. The other event of a completed visit becomes unmatched."""
    deletion = visit_events.delete().where(_columns.position.in_(positions))
    if exit_positions := connection.scalars(deletion.returning(_columns.exit_position)).all():
        update = visit_events.update()
        connection.execute(
            update.where(_columns.position.in_(exit_positions)).values(status="no_entry")
        )
        connection.execute(
            update.where(_columns.exit_position.in_(positions)).values(
                status="no_exit", exit_position=None
            )
        )
        connection.execute(inside_entries.delete().where(inside_entries.c.position.in_(positions)))


def list_visits(database: Database, connection: Connection, query: VisitQuery) -> VisitPage:
    """Return one page of visits, in descending order of their first event's time."""
    conditions: list[ColumnElement[bool]] = [
        _columns.status == query.status if query.status else _columns.status.is_not(None)
    ]
    if query.plate:
        conditions.append(_match_plate(database, connection, query.plate))
    if query.since:
        conditions.append(_columns.end_time >= to_microseconds(query.since))
    if query.until:
        conditions.append(_columns.end_time < to_microseconds(query.until))
    if query.cursor:
        conditions.append(tuple_(*_TIME_ORDER) < tuple(map(int, query.cursor.split("-"))))
    selection = select(events, _columns.status, _columns.exit_position).select_from(_WITH_EVENTS)
    newest_first = selection.where(*conditions).order_by(*_NEWEST_FIRST)
    rows = connection.execute(newest_first.limit(query.limit + 1)).all()
    page = rows[: query.limit]
    exit_rows = select(events).where(events.c.position.in_([row.exit_position for row in page]))
    exits = {row.position: parse_row(row) for row in connection.execute(exit_rows)}
    inside_count = select(func.count()).where(_columns.status == "inside")
    return VisitPage(
        visits=[
            _build_visit(row.status, parse_row(row), exits.get(row.exit_position)) for row in page
        ],
        next_cursor=f"{page[-1].end_time}-{page[-1].position}" if len(rows) > len(page) else None,
        inside=connection.execute(inside_count).scalar_one(),
    )


def _build_visit(status: Any, first: EventRecord, paired_exit: EventRecord | None) -> VisitResponse:
    dwell_seconds = None
    if paired_exit or status == "inside":
        end_time = paired_exit.end_time if paired_exit else get_current_time()
        dwell_seconds = round(max(end_time - first.end_time, 0) / 1e6, 3)
    exit_event = paired_exit.event if paired_exit else None
    is_entry = first.event.role == "entry"
    return VisitResponse(
        status=status,
        text=first.event.text,
        label=first.event.label,
        entry=first.event if is_entry else None,
        exit=exit_event if is_entry else first.event,
        dwell_seconds=dwell_seconds,
    )


def _match_plate(database: Database, connection: Connection, plate_key: str) -> ColumnElement[bool]:
    """Return a condition for the visit events of one plate, after a search of the whole index."""
    query = IndexQuery(whole_plate=plate_key, conditions=[events.c.plate_key == plate_key])
    positions = database.find_positions(connection, query)
    # As literals, since a frequent visitor can exceed the limit on a statement's parameters.
    return _columns.position.in_(bindparam(None, positions, expanding=True, literal_execute=True))


def _find_neighbours(
    database: Database, connection: Connection, event: EventResponse, row: Mapping[str, Any]
) -> tuple[_VisitEvent | None, _VisitEvent | None]:
    """Return the same vehicle's nearest high-confidence arrivals before and after `event`.

    If `event` is its plate's latest, the previous one matters only if it is still inside.
    """
    number = _get_plate_number(event)
    parameters = {"key": row["plate_key"], "end_time": row["end_time"]}

    def find_first(selection: Select[*tuple[Any, ...]]) -> _VisitEvent | None:
        for position, role, document in connection.execute(selection, parameters).all():
            if number.matches(_get_plate_number(EventResponse.model_validate_json(document))):
                return _VisitEvent(position, role)
        return None

    if not connection.scalar(_HAS_LATER_EVENT, parameters):
        parameters["positions"] = connection.scalars(_SELECT_INSIDE, parameters).all()
        return find_first(_SELECT_AT_POSITIONS) if parameters["positions"] else None, None
    arrivals = _SELECT_NEIGHBOURS.where(
        _match_plate(database, connection, row["plate_key"]), _IS_PAIRABLE
    )
    is_later = _columns.end_time > bindparam("end_time")
    return (
        find_first(arrivals.where(~is_later).order_by(*_NEWEST_FIRST)),
        find_first(arrivals.where(is_later).order_by(*_TIME_ORDER)),
    )


def _get_plate_number(event: EventResponse) -> PlateNumber:
    return PlateNumber.from_groups(event.groups or [event.text or ""])


def _get_entry_status(following: _VisitEvent | None) -> tuple[str, int | None]:
    """Return an entry's `status` and `exit_position`, given the vehicle's next event."""
    if following and following.role == "exit":
        return "completed", following.position
    return "no_exit" if following else "inside", None


def _get_exit_status(previous: _VisitEvent | None) -> str | None:
    """Return an exit's `status`, given the vehicle's previous event."""
    return None if previous and previous.role == "entry" else "no_entry"


def _update_status(
    connection: Connection, event: _VisitEvent, status: str | None, exit_position: int | None = None
) -> None:
    values = {"target": event.position, "status": status, "exit_position": exit_position}
    connection.execute(_UPDATE_VISIT_EVENT, values)
