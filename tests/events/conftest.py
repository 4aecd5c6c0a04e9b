import time
from contextlib import ExitStack

import pytest

from benchmarks.event_data import create_event
from benchmarks.postgresql import BINARY_DIRECTORY, run_postgresql
from clpd.cameras.delivery import DeliveryWorker
from clpd.events.journal import EventJournal
from clpd.events.records import EventRecord
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    """Background work runs sooner, and a busy machine does not look like a stalled database."""
    monkeypatch.setattr("clpd.events.journal.STORE_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr("clpd.events.journal.MONITOR_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr("clpd.events.retention.SWEEP_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr("clpd.cameras.delivery.MAX_RETRY_SECONDS", 0.02)
    monkeypatch.setattr("clpd.cameras.webhooks.HANG_UP_RETRY_SECONDS", 0)


@pytest.fixture(scope="session")
def postgresql(require):
    require(BINARY_DIRECTORY, "the PostgreSQL server")
    with run_postgresql() as server:
        yield server


@pytest.fixture
def sqlite_settings(tmp_path):
    return StorageSettings(data_directory=tmp_path / "data")


@pytest.fixture
def postgresql_settings(postgresql):
    return StorageSettings(database_url=postgresql.create_database())


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def settings(request):
    return request.getfixturevalue(f"{request.param}_settings")


@pytest.fixture
def open_store():
    with ExitStack() as stack:

        def open_store(settings):
            (store := EventStore(settings)).open()
            stack.callback(store.database.close)
            return store

        yield open_store


@pytest.fixture
def store(settings, open_store):
    return open_store(settings)


class Replica:
    """A journal and its delivery workers, wired as in the service."""

    def __init__(self, settings, sinks=(), cameras=("gate",)):
        self.journal = EventJournal(EventStore(settings))
        self.workers = [DeliveryWorker(sink, self.journal, cameras) for sink in sinks]
        self.journal.start([sink.key for sink in sinks], cameras)
        for worker in self.workers:
            worker.start()

    def publish(self, *arguments, frame=None, **fields):
        self.journal.append(record := EventRecord(create_event(*arguments, **fields), frame))
        return record.event.id

    def stop(self, seconds=60):
        for worker in self.workers:
            worker.stop(time.monotonic() + seconds)
            worker.join()
        self.journal.close()


@pytest.fixture
def start_replica():
    with ExitStack() as stack:

        def start_replica(*arguments, **options):
            replica = Replica(*arguments, **options)
            stack.callback(replica.stop, 0)
            return replica

        yield start_replica
