"""The PostgreSQL database, which several replicas may share."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Engine, Integer, column, create_engine, func, or_, select, table
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.exc import DBAPIError

from clpd.errors import OptionError, UnavailableError
from clpd.events import postgresql_partitions as partitions
from clpd.events.database import Database, StorageError
from clpd.events.index import IndexEntry, IndexQuery
from clpd.events.tables import events, state
from clpd.events.terms import compute_entry_terms, compute_query_terms

# They apply unless the URL sets them. Without them a dead peer blocks a thread for many minutes.
_CONNECTION_DEFAULTS = {
    "application_name": "clpd",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15000,
}
_SCHEMA_LOCK_KEY = int.from_bytes(b"clpd")
_PURGE_LOCK_KEY = _SCHEMA_LOCK_KEY + 1
_LOCK_NOT_AVAILABLE = "55P03"
_SCANNED_EVENT_COUNT = 20_000
# Expired events stay in the files until their whole partition has expired.
_PARTITIONS_PER_RETENTION = 24
_MIN_PARTITION_SPAN, _MAX_PARTITION_SPAN = timedelta(minutes=1), timedelta(days=7)
_LOCK_STATE = select(state.c.last_position).with_for_update()

_terms = table("clpd_terms", column("position"), column("terms", ARRAY(Integer)))


class PostgresqlDatabase(Database):
    """The database at a libpq connection URL. `retention` sets the size of its partitions."""

    is_shared = is_durable = True

    def __init__(self, url: str, retention: timedelta) -> None:
        try:
            import psycopg
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            raise UnavailableError(
                "database_url needs the postgres extra: pip install 'clpd-service[postgres]'."
            ) from None
        try:
            given = conninfo_to_dict(url.replace("postgresql+psycopg://", "postgresql://", 1))
        except psycopg.Error:  # its message would quote the password
            given = {"host": "@"}
        # An unescaped @ or / puts part of the password into a field that error messages quote.
        port = str(given.get("port", "")).replace(",", "")
        if any("@" in str(given.get(name)) for name in ("host", "dbname")) or port.strip(
            "0123456789"
        ):
            raise OptionError(
                "database_url is invalid. Use postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and "
                "percent-encode @ : / ? % in the password."
            )
        parameters: dict[str, Any] = _CONNECTION_DEFAULTS | given

        def create(pool_size: int, isolation_level: str) -> Engine:
            return create_engine(
                "postgresql+psycopg://",
                # A prepared statement's generic plan would ignore how selective a term is.
                connect_args=parameters | {"prepare_threshold": None},
                isolation_level=isolation_level,
                pool_size=pool_size,
                max_overflow=0,
                pool_pre_ping=True,
                hide_parameters=True,
            )

        span = retention / _PARTITIONS_PER_RETENTION
        span = min(max(span, _MIN_PARTITION_SPAN), _MAX_PARTITION_SPAN)
        self._partition_span = span // timedelta(microseconds=1)
        super().__init__(create(8, "REPEATABLE READ"), create(1, "READ COMMITTED"))

    def reserve_position(self, connection: Connection, position: int) -> None:
        partitions.create_partitions(connection, position, self._partition_span)

    def add_to_index(self, connection: Connection, entry: IndexEntry) -> None:
        terms = sorted(compute_entry_terms(entry))
        connection.execute(_terms.insert(), {"position": entry.position, "terms": terms})

    def find_positions(self, connection: Connection, query: IndexQuery) -> list[int]:
        """Scan the newest events, which satisfies a common term, and look up the rest by index.

        A GIN index has no order. Left to choose, the planner scans all events for an absent term.
        """
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")  # `terms` has no statistics
        term_sets = compute_query_terms(query)
        has_terms = or_(*(_terms.c.terms.contains(sorted(terms)) for terms in term_sets))
        newest = replace(query, conditions=(), limit=1).build_scan()
        boundary = connection.scalar(newest.offset(_SCANNED_EVENT_COUNT)) or 0
        recent = replace(query, min_position=max(query.min_position, boundary + 1)).build_scan()
        is_recent_match = (
            has_terms,
            _terms.c.position == events.c.position,
            _terms.c.position > boundary,
        )
        positions = list(connection.scalars(recent.where(*is_recent_match)))
        if boundary and len(positions) < query.limit:
            # OFFSET 0 keeps the planner from merging the subquery into the scan.
            candidates = select(_terms.c.position).where(has_terms).offset(0).subquery()
            older = replace(query, max_position=boundary, limit=query.limit - len(positions))
            in_range = candidates.c.position.between(older.min_position, older.max_position)
            ordered = select(candidates).where(in_range).order_by(candidates.c.position.desc())
            ordered_candidates = ordered.offset(0).subquery()
            position = ordered_candidates.c.position
            verified = select(events.c.position).where(
                events.c.position == position, *query.conditions
            )
            matches = select(position).where(verified.offset(0).exists()).order_by(position.desc())
            positions += connection.scalars(matches.limit(older.limit))
        return positions

    def remove_events(self, connection: Connection, positions: Collection[int]) -> None:
        connection.execute(_terms.delete().where(_terms.c.position.in_(positions)))
        connection.execute(events.delete().where(events.c.position.in_(positions)))

    def mark_erasure(self, connection: Connection, positions: Collection[int]) -> None:
        partitions.mark_erasure(connection, positions)

    def release_free_space(self) -> bool:
        with self.read() as connection:
            empty_ranges = partitions.find_empty_ranges(connection)
        # Not on the write connection, since the commit also waits for the files' removal.
        engine = self._read_engine.execution_options(isolation_level="READ COMMITTED")
        for start in empty_ranges:
            with self._translate_errors(), engine.begin() as connection:
                self._lock_tables(connection)
                try:
                    partitions.drop_if_empty(connection, start)
                except DBAPIError as error:
                    if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                        raise
                    break  # a query or a backup is reading it, so a later call will drop it
        return True

    def purge_deleted_data(self) -> bool:
        # One rewrite at a time, on any replica. The lock lasts as long as this transaction.
        with self.read() as guard:
            if not guard.scalar(select(func.pg_try_advisory_xact_lock(_PURGE_LOCK_KEY))):
                return False
            with self._read_engine.connect() as connection:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                return partitions.rewrite_erased(connection)

    def _describe_error(self, error: BaseException | None) -> StorageError:
        # Later lines of the message may quote a row.
        cause = str(error).partition("\n")[0]
        if getattr(error, "sqlstate", None):
            return StorageError(f"PostgreSQL failed: {type(error).__name__}.", cause)
        return StorageError("Cannot connect to PostgreSQL. The log has the cause.", cause)

    def _begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL jit = off")  # compiling takes longer than any query

    def _lock_schema(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK_KEY)))

    def _lock_tables(self, connection: Connection) -> None:
        # The server releases the lock of a replica that freezes while it holds it.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
        connection.execute(_LOCK_STATE)
