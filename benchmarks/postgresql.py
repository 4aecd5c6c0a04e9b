"""A private PostgreSQL server on loopback, for benchmarks and tests."""

import os
import shutil
import subprocess
from collections.abc import Generator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from benchmarks.streams import find_free_port

BINARY_DIRECTORY = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
_USER = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root


class PostgresqlServer:
    """A new cluster in `directory`, which must be empty."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.port, self._numbers = directory, find_free_port(), count()
        if _USER:
            shutil.chown(directory, _USER)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=clpd", "--encoding=UTF8")

    def start(self) -> None:
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        options += " -c wal_recycle=off"  # so that a checkpoint can remove erased data from the WAL
        self._run("pg_ctl", "start", "--wait", "--log=server.log", "-o", options)

    def stop(self) -> None:
        """Stop at once, as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def create_database(self) -> str:
        """Return the URL of a new, empty database."""
        server_url, name = f"postgresql://clpd@127.0.0.1:{self.port}", f"db{next(self._numbers)}"
        with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return f"{server_url}/{name}"

    def _run(self, program: str, *arguments: str) -> None:
        assert BINARY_DIRECTORY, "Debian's postgresql package is not installed"
        command = [str(BINARY_DIRECTORY / program), f"--pgdata={self.directory}", *arguments]
        subprocess.run(
            command, user=_USER, cwd=self.directory, check=True, stdout=subprocess.DEVNULL
        )


@contextmanager
def run_postgresql() -> Generator[PostgresqlServer]:
    with TemporaryDirectory() as directory:
        (server := PostgresqlServer(Path(directory))).start()
        try:
            yield server
        finally:
            server.stop()
