"""A mapping in a temporary file, so that a job's memory does not grow with its file count."""

import os
import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from typing import cast


class DiskMap[Value]:
    """A mapping from strings to picklable values, in a private SQLite database.

    SQLite caches 2 MB, keeps the remainder in `$TMPDIR`, and deletes it when the process ends.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE items (key BLOB UNIQUE, value BLOB)")
        weakref.finalize(self, self._database.close)

    def add(self, key: str, value: Value) -> bool:
        """Insert `value` unless `key` is present. Return whether it was inserted."""
        statement = "INSERT OR IGNORE INTO items VALUES (?, ?)"
        return bool(
            self._database.execute(statement, (os.fsencode(key), pickle.dumps(value))).rowcount
        )

    def __setitem__(self, key: str, value: Value) -> None:
        statement = "INSERT INTO items VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2"
        self._database.execute(statement, (os.fsencode(key), pickle.dumps(value)))

    def get(self, key: str) -> Value | None:
        statement = "SELECT value FROM items WHERE key = ?"
        row = self._database.execute(statement, (os.fsencode(key),)).fetchone()
        return cast("Value", pickle.loads(row[0])) if row else None

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM items").fetchone()[0])

    def iter_values(self, sort_by_key: bool = False) -> Iterator[Value]:
        """Iterate in insertion order, or in key order. Existing keys may be assigned meanwhile."""
        order = "key" if sort_by_key else "rowid"
        for (value,) in self._database.execute(f"SELECT value FROM items ORDER BY {order}"):
            yield pickle.loads(value)
