"""Removing deleted events from PostgreSQL's table files.

DELETE and VACUUM leave a row's bytes in its file until the space is reused. So the tables with
plates and images are partitioned by position, and files are removed whole: a partition is dropped
once its events have expired, and rewritten after an erasure.
"""

from collections.abc import Collection

from sqlalchemy import (
    BigInteger,
    Connection,
    Text,
    column,
    exists,
    func,
    literal_column,
    select,
    table,
    text,
)

from clpd.events.tables import events

# Each table, with the columns that ANALYZE must not sample into the catalog.
_PERSONAL_COLUMNS = {
    "clpd_events": ("label", "plate_key", "document", "crop"),
    "clpd_frames": ("jpeg",),
    "clpd_terms": ("terms",),
    "clpd_inside_entries": ("plate_key",),
}

# One row for each range of positions, which has a partition in each table. `stop` is exclusive.
_ranges = table(
    "clpd_partitions",
    column("start", BigInteger),
    column("stop", BigInteger),
    column("has_erasure"),
)
_SELECT_STOP = select(func.max(_ranges.c.stop))
# The transaction that last changed a row of `_ranges`.
_ROW_VERSION = literal_column("clpd_partitions.xmin::text", Text)
# A rewrite keeps the deleted rows that an older transaction or a standby can still see.
_IS_VISIBLE_TO_OLDER_TRANSACTION = text("""
    SELECT EXISTS (
        SELECT FROM (
            SELECT backend_xid FROM pg_stat_activity
            UNION ALL SELECT backend_xmin FROM pg_stat_activity
                WHERE datname = current_database() OR datname IS NULL
            UNION ALL SELECT xmin FROM pg_replication_slots
        ) AS horizons (horizon)
        WHERE age(horizon) >= age(CAST(:version AS xid))
    )
""")


def create_partitions(connection: Connection, position: int, span: int) -> None:
    """Add a range of `span` positions from `position`, unless the last range includes it."""
    if position < (connection.scalar(_SELECT_STOP) or 0):
        return
    stop, execute = position + span, connection.exec_driver_sql
    for parent, columns in _PERSONAL_COLUMNS.items():
        name = f"{parent}_{position}"
        targets = ", ".join(f"ALTER {each} SET STATISTICS 0" for each in columns)
        # Unlike CREATE TABLE ... PARTITION OF, ATTACH does not wait for the parent's readers.
        execute(
            f"CREATE TABLE {name} (LIKE {parent}); ALTER TABLE {name} {targets};"
            f"ALTER TABLE {parent} ATTACH PARTITION {name} FOR VALUES FROM ({position}) TO ({stop})"
        )
    connection.execute(_ranges.insert().values((position, stop, False)))


def mark_erasure(connection: Connection, positions: Collection[int]) -> None:
    """Record that the partitions of `positions` need a rewrite, in the deleting transaction."""
    erased = func.unnest(list(positions)).column_valued()
    is_affected = exists().where(erased >= _ranges.c.start, erased < _ranges.c.stop)
    connection.execute(_ranges.update().where(is_affected).values(has_erasure=True))


def find_empty_ranges(connection: Connection) -> list[int]:
    """Return the start of each range that has no event."""
    in_range = events.c.position >= _ranges.c.start, events.c.position < _ranges.c.stop
    first_position = select(func.min(events.c.position)).where(*in_range).scalar_subquery()
    return list(connection.scalars(select(_ranges.c.start).where(first_position.is_(None))))


def drop_if_empty(connection: Connection, start: int) -> None:
    """Drop a range's partitions. The caller holds the write lock, so this waits for no other."""
    names = [f"{parent}_{start}" for parent in _PERSONAL_COLUMNS]
    if connection.scalar(select(_ranges.c.start).where(_ranges.c.start == start)) is None:
        return
    parents = [f"ONLY {parent}" for parent in _PERSONAL_COLUMNS]
    connection.exec_driver_sql(f"LOCK {', '.join(parents + names)} NOWAIT")
    if not connection.exec_driver_sql(f"SELECT EXISTS (SELECT FROM {names[0]})").scalar():
        connection.exec_driver_sql(f"DROP TABLE {', '.join(names)}")
        connection.execute(_ranges.delete().where(_ranges.c.start == start))


def rewrite_erased(connection: Connection) -> bool:
    """Rewrite the partitions that have an erasure, and return whether all could be.

    `connection` must be in autocommit mode. Queries of a partition wait while it is rewritten.
    """
    pending = select(_ranges.c.start, _ROW_VERSION).where(_ranges.c.has_erasure)
    for start, version in connection.execute(pending).all():
        if connection.scalar(_IS_VISIBLE_TO_OLDER_TRANSACTION, {"version": version}):
            return False
        names = ", ".join(f"{parent}_{start}" for parent in _PERSONAL_COLUMNS)
        connection.exec_driver_sql(f"VACUUM FULL {names}")
        is_unchanged = _ranges.c.start == start, _ROW_VERSION.op("=")(version)
        connection.execute(_ranges.update().where(*is_unchanged).values(has_erasure=False))
    return not connection.execute(pending).first()
