"""Transactions, migrations, and the operations that differ between SQLite and PostgreSQL."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from clpd.errors import ClpdError
from clpd.events.index import IndexEntry, IndexQuery

_MIGRATION_LOCK = threading.Lock()  # Alembic keeps its context in module globals


class StorageError(ClpdError):
    """The database is unavailable or refused an operation.

    The message is shown without an API key, so it has no plate, host or path. `cause` is for the
    log, and has no plate or password.
    """

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class Database(ABC):
    """A database that threads may share. No connection is made before `open`.

    Attributes:
        is_shared: Whether other processes may write to it.
        is_durable: Whether its contents survive this process.
    """

    is_shared: bool
    is_durable: bool

    def __init__(self, read_engine: Engine, write_engine: Engine) -> None:
        self._read_engine, self._write_engine = read_engine, write_engine

    def open(self) -> None:
        """Create the tables, or migrate them to the latest revision."""
        # Imported here, since a service without a database never needs Alembic.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        with self._translate_errors(), self._write_engine.begin() as connection:
            self._lock_schema(connection)
            config = Config(attributes={"connection": connection})
            scripts = str(Path(__file__).with_name("migrations"))
            config.set_main_option("script_location", scripts.replace("%", "%%"))
            try:
                with _MIGRATION_LOCK:
                    command.upgrade(config, "head")
            except CommandError as error:
                message = "The database schema is from a newer release of clpd. Upgrade clpd."
                raise StorageError(message, str(error)) from None

    def close(self) -> None:
        self._read_engine.dispose()
        self._write_engine.dispose()

    @contextmanager
    def read(self) -> Generator[Connection]:
        """Open a transaction that sees one snapshot."""
        with self._translate_errors(), self._read_engine.begin() as connection:
            self._begin_read(connection)
            yield connection

    @contextmanager
    def write(self) -> Generator[Connection]:
        """Open a transaction that excludes all other writers, and is durable once it ends."""
        with self._translate_errors(), self._write_engine.begin() as connection:
            self._lock_tables(connection)
            yield connection

    @contextmanager
    def _translate_errors(self) -> Generator[None]:
        """Replace library errors, whose messages may quote a statement's plates."""
        try:
            yield
        except DBAPIError as error:
            raise self._describe_error(error.orig) from None
        except OSError as error:
            message = f"Cannot use data_directory: {error.strerror}."
            raise StorageError(message, str(error)) from None
        except SQLAlchemyError as error:
            raise StorageError(f"The database failed: {type(error).__name__}.") from None

    @abstractmethod
    def _describe_error(self, error: BaseException | None) -> StorageError:
        """Convert the driver's exception."""

    @abstractmethod
    def _begin_read(self, connection: Connection) -> None: ...

    @abstractmethod
    def _lock_schema(self, connection: Connection) -> None: ...

    @abstractmethod
    def _lock_tables(self, connection: Connection) -> None: ...

    def reserve_position(self, connection: Connection, position: int) -> None:  # noqa: B027
        """Prepare the tables for a new event's rows."""

    @abstractmethod
    def add_to_index(self, connection: Connection, entry: IndexEntry) -> None:
        """Add the newest event to the search index."""

    @abstractmethod
    def find_positions(self, connection: Connection, query: IndexQuery) -> list[int]:
        """Run a query that `needs_index`, and return the positions in descending order."""

    @abstractmethod
    def remove_events(self, connection: Connection, positions: Collection[int]) -> None:
        """Remove events from their table and the search index."""

    def mark_erasure(self, connection: Connection, positions: Collection[int]) -> None:  # noqa: B027
        """Make `purge_deleted_data` remove these deleted events, even if that is expensive."""

    def check_free_space(self) -> None:  # noqa: B027
        """Raise `StorageError` if there is no space for a new event."""

    def release_free_space(self) -> bool:
        """Release some unused disk space. Return False if more can be released at once."""
        return True

    @abstractmethod
    def purge_deleted_data(self) -> bool:
        """Remove deleted data from the files. Return False if other transactions prevent it."""
