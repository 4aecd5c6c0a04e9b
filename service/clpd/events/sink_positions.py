"""The durable position of each sink: the last event that it has finished with."""

import logging
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, exists, select

from clpd.events.database import Database
from clpd.events.tables import IS_LIVE, events, sink_positions, state

_columns = sink_positions.c

logger = logging.getLogger(__name__)


def register_sinks(
    database: Database, sink_keys: Collection[str], cameras: Collection[str]
) -> dict[str, dict[str, int]]:
    """Make the stored sinks of `cameras` match the configuration.

    A new sink starts after the last stored event. A removed sink's backlog is abandoned.

    Returns:
        Each sink's position for each camera.
    """
    with database.write() as connection:
        last_position = connection.execute(select(state.c.last_position)).scalar_one()
        is_own = _columns.camera.in_(cameras)
        is_removed = is_own & _columns.sink.not_in(sink_keys)
        for row in connection.execute(select(sink_positions).where(is_removed)).all():
            is_waiting = events.c.camera == row.camera, events.c.position > row.position
            if connection.scalar(select(exists().where(*is_waiting, IS_LIVE))):
                fields = {"camera": row.camera, "sink": row.sink}
                logger.warning("backlog of a removed sink abandoned", extra={"fields": fields})
        connection.execute(sink_positions.delete().where(is_removed))

        positions: dict[str, dict[str, int]] = {key: {} for key in sink_keys}
        for row in connection.execute(select(sink_positions).where(is_own)):
            positions[row.sink][row.camera] = row.position
        for key in sink_keys:
            for camera in set(cameras) - positions[key].keys():
                positions[key][camera] = last_position
                connection.execute(sink_positions.insert().values((camera, key, last_position, 0)))
    return positions


def save_position(
    database: Database, sink_key: str, cameras: Collection[str], position: int
) -> None:
    """Record that a sink has finished with all events of `cameras` up to `position`."""
    with database.write() as connection:
        is_behind = _match_sink(sink_key, cameras) & (_columns.position < position)
        connection.execute(sink_positions.update().where(is_behind).values(position=position))


def count_expired_events(connection: Connection, expired: Sequence[tuple[str, int]]) -> None:
    """Count each `(camera, position)` as lost for every sink that has not reached it."""
    is_undelivered = _columns.camera == bindparam("name"), _columns.position < bindparam("expired")
    connection.execute(
        sink_positions.update()
        .where(*is_undelivered)
        .values(expired_count=_columns.expired_count + 1),
        [{"name": camera, "expired": position} for camera, position in expired],
    )


def take_expired_count(database: Database, sink_key: str, cameras: Collection[str]) -> int:
    """Return the number of events that expired before the sink got them, and reset it.

    The count is stored, since another replica may expire the events while this one is down.
    """
    has_losses = _match_sink(sink_key, cameras) & (_columns.expired_count > 0)
    counts = select(_columns.expired_count).where(has_losses)
    with database.read() as connection:
        if not connection.scalar(counts):
            return 0
    with database.write() as connection:
        expired_count = sum(connection.scalars(counts))
        connection.execute(sink_positions.update().where(has_losses).values(expired_count=0))
    return int(expired_count)


def _match_sink(sink_key: str, cameras: Collection[str]) -> ColumnElement[bool]:
    return (_columns.sink == sink_key) & _columns.camera.in_(cameras)
