"""Durable positions, outages of the store, and replicas."""

import json
import shutil
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from benchmarks.event_crashes import run_crashes
from benchmarks.event_data import create_event
from clpd.events import buffer, records
from clpd.events.camera_claims import CameraClaims
from clpd.events.listener import EventListener
from clpd.events.queries import SearchQuery
from clpd.events.records import EventRecord, Frame, get_current_time
from clpd.events.settings import StorageSettings
from clpd.events.sqlite import FILE_NAME
from tests.events.support import RecordingSink, get_past_time, insert_event
from tests.support import wait_until


def get_stored_ids(store):
    return [event.id for event in reversed(store.search(SearchQuery(limit=500)).events)]


def read_messages(listener):
    """Return the id of each event that waits, and the data of each gap."""
    messages = []
    while batch := listener.read_messages():
        messages += [each.data or json.loads(each.raw_data)["id"] for each in batch]
    return messages


def listen(replica, last_event_id=None):
    return EventListener(replica.journal, lambda: None, last_event_id and int(last_event_id))


def test_event_is_committed_before_a_sink_gets_it(settings, start_replica):
    sink, stored = RecordingSink(), []
    sink.send = lambda record: stored.append(replica.journal.store.get_event(record.id))
    replica = start_replica(settings, [sink])
    before = get_current_time()
    event_id = replica.publish()
    assert wait_until(lambda: stored)[0].event.id == event_id
    assert int(event_id) >= before  # 0.3.0 gave the time in microseconds


def test_backlog_resumes_in_order_after_a_restart(settings, start_replica):
    replica = start_replica(settings, [first := RecordingSink()])
    replica.publish()
    wait_until(lambda: first.events)
    first.is_available = False
    ids = [replica.publish(end=get_past_time(seconds=seconds)) for seconds in (600, 16)]
    replica.stop()
    assert replica.workers[0].lost_count == 0
    replica = start_replica(settings, [added := RecordingSink("added"), resumed := RecordingSink()])
    ids.append(replica.publish())
    replica.stop()
    assert (resumed.ids, added.ids) == (ids, ids[2:])
    assert [event.late for event in resumed.events[:2]] == [True, True]


def test_max_age_withholds_an_old_event(sqlite_settings, start_replica):
    (sink := RecordingSink()).max_age = 300
    replica = start_replica(sqlite_settings, [sink])
    replica.publish(end=get_past_time(seconds=301))
    event_id = replica.publish()
    replica.stop()
    assert (sink.ids, replica.workers[0].lost_count) == ([event_id], 1)


def test_ids_increase_when_the_clock_is_set_back(settings, start_replica, monkeypatch):
    first_id = (replica := start_replica(settings)).publish()
    replica.stop()
    end = get_past_time(hours=1)
    monkeypatch.setattr(
        "clpd.events.journal.get_current_time", lambda: records.to_microseconds(end)
    )
    second_id = (replica := start_replica(settings)).publish(end=end)
    assert read_messages(listen(replica, first_id)) == [second_id]


def test_listener_with_an_id_from_the_future_gets_new_events(sqlite_settings, start_replica):
    listener = listen(replica := start_replica(sqlite_settings), 10**17)
    assert read_messages(listener) == []
    assert [replica.publish()] == read_messages(listener)


def test_expired_backlog_is_counted_as_lost_and_as_a_gap(settings, start_replica, open_store):
    replica = start_replica(settings, [RecordingSink(is_available=False)])
    ids = [replica.publish(end=get_past_time(hours=hours)) for hours in (9, 8, 7, 0)]
    replica.stop()
    # The events expire while the sink's own replica is down.
    store = open_store(settings.model_copy(update={"retention_days": 0.1}))
    assert store.expire_batch() == 3
    store.database.close()
    replica = start_replica(settings, [sink := RecordingSink()])
    assert read_messages(listen(replica, ids[1])) == [{"reason": "expired"}, ids[3]]
    assert read_messages(listen(replica, ids[2])) == read_messages(listen(replica, 0)) == ids[3:]
    replica.stop()
    assert (sink.ids, replica.workers[0].lost_count) == (ids[3:], 3)


def test_memory_store_reports_what_a_restart_loses(start_replica):
    settings = StorageSettings(store_events="memory")
    replica = start_replica(settings, [RecordingSink(is_available=False)])
    event_id = replica.publish()
    wait_until(lambda: replica.workers[0].waiting_count)
    replica.stop(0)
    assert replica.workers[0].lost_count == 1
    assert read_messages(listen(start_replica(settings), event_id)) == [{"reason": "expired"}]


def test_erased_event_is_not_delivered(sqlite_settings, start_replica):
    replica = start_replica(sqlite_settings, [sink := RecordingSink(is_available=False)])
    erased_id, kept_id = replica.publish(), replica.publish()
    replica.journal.delete_event(int(erased_id))
    failed_count = replica.workers[0].failed_count
    wait_until(lambda: replica.workers[0].failed_count > failed_count + 1)
    sink.is_available = True
    assert wait_until(lambda: sink.ids) == [kept_id]


def test_repeated_insert_stores_one_event(store):
    record = EventRecord(create_event(id=str(get_current_time())))
    assert store.insert(record, lambda _: record.id) == store.insert(record)
    # Another replica chose the same id during an outage.
    other_id = insert_event(store, id=record.event.id, camera="yard")
    assert get_stored_ids(store) == [record.event.id, str(other_id)]


def check_outage(replica, sink, start_outage, end_outage, expected_problem):
    """Events flow during an outage, and are stored and not repeated afterwards."""
    listener, ids = listen(replica), [replica.publish()]
    wait_until(lambda: sink.ids == ids)
    assert read_messages(listener) == ids
    start_outage()
    try:
        ids += [replica.publish() for _ in range(3)]
        wait_until(lambda: sink.ids == ids)
        assert read_messages(listener) == ids[1:]
        assert expected_problem in replica.journal.problem
        assert len(replica.journal.get_buffered()) == 3
    finally:
        end_outage()
    wait_until(lambda: replica.journal.problem is None)
    ids.append(replica.publish())
    assert wait_until(lambda: read_messages(listener)) == ids[-1:]
    wait_until(lambda: ids[-1] in sink.ids)
    assert get_stored_ids(replica.journal.store) == sink.ids == ids == sorted(set(ids))


@pytest.fixture
def small_disk(tmp_path):
    """A real 4 MB file system where mounting is permitted. Elsewhere, None."""
    (directory := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", directory]
    is_mounted = (
        shutil.which("mount") and subprocess.run(command, capture_output=True).returncode == 0
    )
    if not is_mounted:
        pytest.skip("needs permission to mount a tmpfs")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_full_disk_does_not_stop_deliveries(small_disk, start_replica):
    replica = start_replica(StorageSettings(data_directory=small_disk), [sink := RecordingSink()])

    def fill_disk():
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(2**23))

    check_outage(replica, sink, fill_disk, (small_disk / "filler").unlink, "full")


def test_retention_frees_a_disk_that_events_filled(small_disk, start_replica):
    replica = start_replica(StorageSettings(data_directory=small_disk))
    for _ in range(60):
        replica.publish(frame=Frame(1, 1, bytes(100_000)), end=get_past_time(hours=2))
    wait_until(lambda: replica.journal.problem)
    event_id = replica.publish()
    replica.journal.store.retention = timedelta(hours=1)
    wait_until(lambda: get_stored_ids(replica.journal.store) == [event_id])


def test_stalled_database_does_not_stop_deliveries(sqlite_settings, start_replica, monkeypatch):
    replica = start_replica(sqlite_settings, [sink := RecordingSink()])
    with closing(sqlite3.connect(sqlite_settings.data_directory / FILE_NAME, timeout=60)) as other:

        def lock_database():
            other.execute("BEGIN IMMEDIATE")
            monkeypatch.setattr("clpd.events.journal.STORE_TIMEOUT_SECONDS", 0.2)

        def unlock_database():
            monkeypatch.setattr("clpd.events.journal.STORE_TIMEOUT_SECONDS", 60)
            other.rollback()

        check_outage(replica, sink, lock_database, unlock_database, "")


@pytest.mark.slow
def test_postgresql_outage_does_not_stop_deliveries(postgresql, postgresql_settings, start_replica):
    replica = start_replica(postgresql_settings, [sink := RecordingSink()])
    check_outage(replica, sink, postgresql.stop, postgresql.start, "PostgreSQL")


def test_start_without_a_store_buffers_a_bounded_number(tmp_path, start_replica, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BUFFERED_EVENTS", 3)
    (obstacle := tmp_path / "data").touch()
    sinks = RecordingSink(), RecordingSink("away", is_available=False)
    replica = start_replica(StorageSettings(data_directory=obstacle), sinks)
    assert "data_directory" in replica.journal.problem
    listener, ids = listen(replica), []
    for _ in range(5):
        ids.append(replica.publish())
        wait_until(lambda: sinks[0].ids == ids and not replica.workers[0].waiting_count)
    assert read_messages(listener) == [{"reason": "buffer_overflow"}, *ids[2:]]
    assert read_messages(listen(replica, listener.resume_id)) in ([], ids[2:])
    obstacle.unlink()
    wait_until(lambda: replica.journal.problem is None)
    sinks[1].is_available = True
    wait_until(lambda: sinks[1].ids == ids[2:])
    assert (get_stored_ids(replica.journal.store), sinks[0].ids) == (ids[2:], ids)
    assert [worker.lost_count for worker in replica.workers] == [0, 2]
    assert replica.journal.dropped_count == 2


def test_data_directory_is_locked(sqlite_settings, start_replica):
    start_replica(sqlite_settings)
    assert "Another clpd service" in start_replica(sqlite_settings).journal.problem


@pytest.mark.slow
def test_replicas_have_one_history_and_deliver_their_own_cameras(
    postgresql_settings, start_replica
):
    sinks = {camera: RecordingSink() for camera in ("north", "south", "east")}
    with ThreadPoolExecutor() as pool:
        replicas = list(
            pool.map(lambda name: start_replica(postgresql_settings, [sinks[name]], [name]), sinks)
        )
        wait_until(lambda: not any(replica.journal.problem for replica in replicas))
        listener, heard = listen(replicas[0]), []
        publications = [
            pool.submit(lambda r=replica, c=camera: [r.publish(camera=c) for _ in range(20)])
            for replica, camera in zip(replicas, sinks, strict=True)
        ]
        wait_until(lambda: heard.extend(read_messages(listener)) or len(heard) == 60)
    assert heard == sorted(heard) == get_stored_ids(replicas[1].journal.store)
    for replica, sink, publication in zip(replicas, sinks.values(), publications, strict=True):
        replica.stop()
        assert sink.ids == publication.result()


@pytest.mark.slow
def test_listener_gets_another_replicas_late_commit(postgresql_settings, start_replica, open_store):
    """An event published during an outage keeps its id, which is lower than ids stored since."""
    replica, notified = start_replica(postgresql_settings), threading.Event()
    late = EventRecord(create_event(id=str(get_current_time()), camera="yard"))
    newer_id = replica.publish()
    listener = EventListener(replica.journal, notified.set, int(newer_id))
    open_store(postgresql_settings).insert(late, lambda _: late.id)
    assert notified.wait(60)
    assert read_messages(listener) == [late.event.id]
    assert late.id < int(newer_id) < listener.resume_id


@pytest.mark.slow
def test_backlog_moves_with_its_camera(postgresql_settings, start_replica):
    north = start_replica(postgresql_settings, [RecordingSink(is_available=False)], ["north"])
    south = start_replica(postgresql_settings, [RecordingSink()], ["south"])
    waiting_id = north.publish(camera="north")
    south.publish(camera="south")
    north.stop()
    south.stop()
    start_replica(postgresql_settings, [sink := RecordingSink()], ["north", "south"]).stop()
    assert sink.ids == [waiting_id]


@pytest.mark.slow
def test_only_a_running_replica_makes_a_camera_a_duplicate(postgresql_settings, open_store):
    database = open_store(postgresql_settings).database
    crashed, first, second = (CameraClaims(["gate", name]) for name in ("a", "b", "c"))
    for claims in crashed, first, first:
        claims.renew(database)
    assert not first.duplicates
    for claims in second, first, second, second, first:
        claims.renew(database)
    assert first.duplicates == second.duplicates == {"gate"}
    for _ in range(3):  # the second replica has stopped
        first.renew(database)
    assert not first.duplicates


@pytest.mark.slow
def test_sigkill_loses_no_event(settings):
    report = run_crashes(settings, 5)
    assert report.stored_count >= 5
    assert (report.lost_count, report.uncommitted_count, report.is_in_order) == (0, 0, True)
    assert report.max_repeats_per_kill <= 1
