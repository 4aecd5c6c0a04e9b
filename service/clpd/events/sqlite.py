"""The embedded database: SQLite in WAL mode, or in memory.

Deleted data must leave the files, and `secure_delete` alone does not ensure that. It zeroes a
row's current location, but when SQLite rebalances a B-tree it can leave an old copy of a
neighbouring row in a page's unused space. Personal data is therefore kept in three ways only:

- In the events table, which is never rebalanced near a live row: rows are appended, deleted by
  overwriting them in place with zeros, and dropped only from the start of the table.
- In overflow pages, which rebalancing never touches. Frames and blocks of the search index follow
  a column of zeros that is larger than the part of a row that a B-tree page can hold.
- In memory: `tables.inside_entries` is a temporary table of the connection that writes.

The WAL is truncated after deletions.
"""

import shutil
import sqlite3
import time
from collections.abc import Collection, Generator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, LargeBinary, QueuePool, cast, create_engine, func, select

from clpd.errors import OptionError
from clpd.events import sqlite_index
from clpd.events.database import Database, StorageError
from clpd.events.index import IndexEntry, IndexQuery
from clpd.events.tables import events, inside_entries
from clpd.events.visits import fill_inside_entries

FILE_NAME = "events.sqlite3"
_MIN_VERSION = 3, 42  # the first migration needs FTS5's secure-delete option
_BUSY_TIMEOUT_MS = 5000
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # NORMAL can lose the last commits in a power failure
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "wal_autocheckpoint = 10000",  # a fallback: `purge_deleted_data` checkpoints in the background
)
# Deletion needs WAL space too. Without a reserve, retention could never free a full disk.
_RESERVED_BYTES, _MAX_RESERVED_FRACTION = 32 * 2**20, 0.2
# Zeroed rows kept before the first live one. Rebalancing spans 3 pages, of at most 10 rows each.
_TOMBSTONE_MARGIN = 64
_MAX_DROPPED_ROWS = 40  # above a deletion batch, so that none accumulate
_MAX_VACUUM_SECONDS = 0.005
_WAL_NAME = f"{FILE_NAME}-wal"

_ZEROED_COLUMNS = {
    name: func.zeroblob(func.length(cast(events.c[name], LargeBinary)))
    for name in ("camera", "direction", "label", "plate_key", "document", "crop")
}
_ZERO_EVENTS = events.update().values(is_deleted=True, **_ZEROED_COLUMNS)


class SqliteDatabase(Database):
    """The database in `directory`, or in memory if that is None."""

    is_shared = False

    def __init__(self, directory: Path | None) -> None:
        if sqlite3.sqlite_version_info < _MIN_VERSION:
            raise OptionError(
                f"The event store needs SQLite 3.42 or later, and this Python has "
                f"{sqlite3.sqlite_version}. Use another Python build, or set database_url."
            )
        self._directory, self.is_durable = directory, directory is not None
        self._file_lock: FileLock | None = None
        # A pool of one connection queues the writers, where SQLite would make them poll.
        write_engine = self._create_engine(pool_size=1)
        read_engine = self._create_engine(pool_size=16) if directory else write_engine
        super().__init__(read_engine, write_engine)

    def open(self) -> None:
        """Also create the private files, and lock them against other services."""
        if self._directory:
            with self._translate_errors():
                self._prepare_directory(self._directory)
        super().open()
        with super().write() as connection:
            sqlite_index.add_unindexed_events(connection)

    def close(self) -> None:
        if self._directory:  # an in-memory database ends with its connection
            super().close()
        if self._file_lock:
            self._file_lock.release()

    @contextmanager
    def write(self) -> Generator[Connection]:
        # Otherwise deletions could fill the reserve with a WAL that no checkpoint has space for.
        if self._is_disk_full():
            self.purge_deleted_data()
        with super().write() as connection:
            yield connection

    def add_to_index(self, connection: Connection, entry: IndexEntry) -> None:
        sqlite_index.add_entries(connection, [entry])

    def find_positions(self, connection: Connection, query: IndexQuery) -> list[int]:
        return sqlite_index.find_positions(connection, query)

    def remove_events(self, connection: Connection, positions: Collection[int]) -> None:
        sqlite_index.remove_entries(connection, positions)
        connection.execute(_ZERO_EVENTS.where(events.c.position.in_(positions)))
        self._drop_tombstones(connection)

    def check_free_space(self) -> None:
        if self._is_disk_full():
            raise StorageError("The disk of data_directory is full.")

    def release_free_space(self) -> bool:
        with self.write() as connection:
            is_done, execute = not self._drop_tombstones(connection), connection.exec_driver_sql
            deadline = time.monotonic() + _MAX_VACUUM_SECONDS
            # New events reuse a small surplus, which is cheaper than moving pages.
            max_free_pages = max(execute("PRAGMA page_count").scalar_one() // 10, 64)
            while execute("PRAGMA freelist_count").scalar_one() > max_free_pages:
                execute("PRAGMA incremental_vacuum(1)")
                if time.monotonic() > deadline:
                    return False
        return is_done

    def purge_deleted_data(self) -> bool:
        # Most of the WAL is copied first, while inserts go on.
        with self._translate_errors(), self._read_engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
        with self._translate_errors(), self._write_engine.connect() as connection:
            # Waiting for a reader here would make new events wait too.
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")

    def _is_disk_full(self) -> bool:
        if not self._directory:
            return False
        with self._translate_errors():
            usage = shutil.disk_usage(self._directory)
            # A checkpoint may grow the database by the size of the WAL before it frees that.
            wal_path = self._directory / _WAL_NAME
            wal_bytes = wal_path.stat().st_size if wal_path.exists() else 0
        return usage.free - wal_bytes < min(_RESERVED_BYTES, _MAX_RESERVED_FRACTION * usage.total)

    def _drop_tombstones(self, connection: Connection) -> bool:
        """Drop a few zeroed rows from the start of the events table. Return whether it did."""
        first_rows = select(events.c.position, events.c.is_deleted).order_by(events.c.position)
        limit = _MAX_DROPPED_ROWS + _TOMBSTONE_MARGIN
        rows = connection.execute(first_rows.limit(limit)).all()
        tombstones = list(takewhile(lambda row: row.is_deleted, rows))
        if not len(tombstones) == len(rows) < limit:
            del tombstones[-_TOMBSTONE_MARGIN:]
        if tombstones := tombstones[:_MAX_DROPPED_ROWS]:
            connection.execute(events.delete().where(events.c.position <= tombstones[-1].position))
        return bool(tombstones)

    def _prepare_directory(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._file_lock:
            file_lock = FileLock(directory / "events.lock", mode=0o600, thread_local=False)
            try:
                file_lock.acquire(blocking=False)
            except Timeout:
                raise StorageError(
                    "Another clpd service uses data_directory. Give each service its own, or "
                    "share a PostgreSQL database_url."
                ) from None
            self._file_lock = file_lock
        # SQLite creates the WAL and its index with the permissions of the database file.
        (directory / FILE_NAME).touch(mode=0o600)
        for path in directory.glob(f"{FILE_NAME}*"):
            path.chmod(0o600)

    def _create_engine(self, pool_size: int) -> Engine:
        return create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=QueuePool,
            pool_size=pool_size,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )

    def _connect(self) -> Any:
        connection = sqlite3.connect(
            self._directory / FILE_NAME if self._directory else ":memory:",
            timeout=_BUSY_TIMEOUT_MS / 1000,
            isolation_level=None,  # transactions begin explicitly
            check_same_thread=False,
        )
        # These take effect only in an empty database, and would wait for a writer in any other.
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            connection.execute("PRAGMA page_size = 4096")  # the size of the padding columns
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _describe_error(self, error: BaseException | None) -> StorageError:
        return StorageError(f"SQLite failed: {error}.")

    def _begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _lock_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _lock_tables(self, connection: Connection) -> None:
        if inside_entries.name not in connection.info:  # a new connection
            _create_inside_entries(connection)
            connection.info[inside_entries.name] = True
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _create_inside_entries(connection: Connection) -> None:
    """Create and fill the temporary table, in a transaction of its own."""
    name, execute = inside_entries.name, connection.exec_driver_sql
    execute("BEGIN")
    execute(f"CREATE TEMP TABLE {name} (position INTEGER PRIMARY KEY, plate_key TEXT)")
    execute(f"CREATE INDEX {name}_plate_key ON {name} (plate_key)")
    fill_inside_entries(connection)
    execute("COMMIT")
