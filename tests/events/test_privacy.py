"""Retention, erasure and file permissions."""

import random
import re
import stat
from functools import partial
from itertools import batched
from pathlib import Path

import psycopg
import pytest

from benchmarks.event_data import create_event
from clpd.events.records import EventRecord, Frame, build_row
from clpd.events.retention import RetentionWorker
from clpd.events.settings import StorageSettings
from clpd.events.sqlite import FILE_NAME
from clpd.events.sqlite_index import add_unindexed_events
from clpd.events.tables import events
from tests.events.support import get_past_time, insert_event, read_all_files, search_texts
from tests.support import wait_until


def count_rows(store, table):
    with store.database.read() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar_one()


def test_files_are_private(sqlite_settings, open_store):
    directory = sqlite_settings.data_directory
    open_store(sqlite_settings).database.close()
    (directory / FILE_NAME).chmod(0o644)  # as after a restore from a backup
    insert_event(open_store(sqlite_settings))
    assert (directory / f"{FILE_NAME}-wal").exists()
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


def test_memory_store_writes_no_file(tmp_path, start_replica):
    replica = start_replica(
        StorageSettings(data_directory=tmp_path / "data", store_events="memory")
    )
    replica.publish()
    assert search_texts(replica.journal.store, plate="12C") == ["AB12CDE"]
    assert replica.journal.delete_plate("AB12CDE") == 1
    assert not (tmp_path / "data").exists()


def test_erasure_removes_the_bytes_before_it_returns(sqlite_settings, start_replica):
    replica = start_replica(sqlite_settings)
    frame = Frame(4, 4, b"secret frame" * 3000)
    replica.publish(
        "KX77WPQ", b"secret crop" * 500, label="secret label", role="entry", frame=frame
    )
    replica.publish("AB12CDE")
    traces = b"KX77WPQ", b"secret crop", b"secret label", b"secret frame"
    content = read_all_files(sqlite_settings.data_directory)
    assert all(trace in content for trace in traces)
    assert replica.journal.delete_plate("KX77WPQ") == 1
    content = read_all_files(sqlite_settings.data_directory)
    assert [trace for trace in traces if trace in content] == []
    assert b"AB12CDE" in content


@pytest.mark.slow
def test_rebalancing_leaves_no_copy_of_a_deleted_event(sqlite_settings, open_store):
    """With a plain DELETE and `secure_delete`, some of these plates stay in unused page space."""
    store, generator = open_store(sqlite_settings), random.Random(0)
    database, positions = store.database, range(1, 20_001)
    template = build_row(EventRecord(create_event("QZ00000")), 0, 0)
    rows = [
        template
        | {
            name: template[name].replace("00000", f"{position:05}")
            for name in ("document", "plate_key")
        }
        | {"position": position, "id": position, "crop": bytes(generator.randrange(400))}
        for position in positions
    ]
    deleted = generator.sample(positions, 15_000)
    deleted += sorted(set(positions[:1000]) - set(deleted))  # as expiry does
    with database.write() as connection:
        connection.execute(events.insert(), rows)
        add_unindexed_events(connection)
        for batch in batched(deleted, 100, strict=False):
            database.remove_events(connection, batch)
    wait_until(database.release_free_space)
    assert database.purge_deleted_data()
    assert count_rows(store, "clpd_events") < 19_100
    content = read_all_files(sqlite_settings.data_directory)
    assert set(map(int, re.findall(rb"QZ(\d{5})", content))) == set(positions) - set(deleted)


def test_files_do_not_depend_on_an_erased_event(tmp_path, open_store, monkeypatch):
    """So nothing derived from its plate, label or images remains, in whatever encoding."""
    monkeypatch.setattr("time.time_ns", lambda: 0)  # the first position of a new store
    end, contents = get_past_time(hours=1), []
    for text, filler in ("KX77WPQ", "a"), ("ZD48MNT", "b"):
        store = open_store(StorageSettings(data_directory=tmp_path / text))
        generator, erased_ids = random.Random(0), []
        for index in range(60):
            is_erased = generator.random() < 0.6
            content = (filler if is_erased else "kept") * generator.randrange(1, 3000)
            event_id = insert_event(
                store,
                text if is_erased else f"CAR{index}",
                content.encode(),
                frame=Frame(1, 1, content.encode()),
                label=content[:5],
                camera=content[0],
                role=generator.choice(["entry", "exit"]),
                end=end,
            )
            erased_ids += [event_id] * is_erased
        for event_id in generator.sample(erased_ids, 20):
            store.delete_event(event_id)
        assert store.delete_plate(text) == len(erased_ids) - 20
        assert store.database.purge_deleted_data()
        store.database.close()
        contents.append(read_all_files(tmp_path / text))
    assert contents[0] == contents[1]


def test_frames_and_index_blocks_are_in_overflow_pages(sqlite_settings, open_store):
    """A B-tree page, from which rebalancing can leave copies, holds only their padding."""
    store = open_store(sqlite_settings)
    for size in range(1, 9000, 450):
        insert_event(store, frame=Frame(1, 1, b"\xff" * 4 * size))
    with store.database.read() as connection:
        pages = connection.exec_driver_sql(
            "SELECT pgoffset, pgsize, payload FROM dbstat"
            " WHERE name IN ('clpd_frames', 'clpd_index_blocks') AND pagetype = 'leaf'"
        ).all()
    store.database.close()
    content = (sqlite_settings.data_directory / FILE_NAME).read_bytes()
    assert sum(page.payload for page in pages) > 20 * 400
    for offset, size, _ in pages:
        page = content[offset : offset + size]
        assert b"\xff" * 4 not in page
        assert len(page.replace(b"\0", b"")) < 250  # the headers of up to 8 rows


def find_in_table_files(server, settings, trace):
    """Return whether any file of the database, its catalog included, holds `trace`."""
    with psycopg.connect(settings.database_url.get_secret_value(), autocommit=True) as connection:
        connection.execute("ANALYZE")
        connection.execute("CHECKPOINT")
        query = "SELECT oid FROM pg_database WHERE datname = current_database()"
        directory = server.directory / "base" / str(connection.execute(query).fetchone()[0])
    return any(trace in path.read_bytes() for path in directory.iterdir())


@pytest.mark.slow
def test_postgresql_erasure_rewrites_the_files(postgresql, postgresql_settings, open_store):
    store, jpeg = open_store(postgresql_settings), random.Random(0).randbytes(20_000)
    find = partial(find_in_table_files, postgresql, postgresql_settings)
    with psycopg.connect(postgresql_settings.database_url.get_secret_value()) as administrator:
        # If the current segment filled up during this test, a checkpoint would remove it early.
        administrator.execute("SELECT pg_switch_wal()")
    for text in "AB12CDE", "KX77WPQ", "KX77WPQ":
        frame = Frame(1, 1, jpeg) if text == "KX77WPQ" else None
        insert_event(store, text, role="entry", frame=frame)
    assert [find(b"KX77WPQ"), find(jpeg[:99])] == [True, True]
    with store.database.read() as older_transaction:
        older_transaction.exec_driver_sql("SELECT 1")
        assert store.delete_plate("KX77WPQ") == 2
        assert not store.database.purge_deleted_data()
    assert find(b"KX77WPQ")
    wait_until(store.database.purge_deleted_data)
    assert [find(b"KX77WPQ"), find(jpeg[:99]), find(b"AB12CDE")] == [False, False, True]
    assert search_texts(store, plate="12C") == ["AB12CDE"]

    def find_in_wal():
        paths = filter(Path.is_file, (postgresql.directory / "pg_wal").iterdir())
        return any(b"KX77WPQ" in path.read_bytes() for path in paths)

    assert find_in_wal()
    with psycopg.connect(postgresql_settings.database_url.get_secret_value()) as administrator:
        administrator.execute("SELECT pg_switch_wal(); CHECKPOINT;")  # as in the manual
    assert not find_in_wal()


@pytest.mark.slow
def test_postgresql_drops_expired_partitions(postgresql, postgresql_settings, open_store):
    store = open_store(postgresql_settings)
    insert_event(store, "EXP234", role="entry", end=get_past_time(hours=25))
    insert_event(store, "KEPT234", end=get_past_time(hours=-1.1))  # in the next partition
    assert find_in_table_files(postgresql, postgresql_settings, b"EXP234")
    assert store.expire_batch() == 1
    with store.database.read() as reader:
        reader.exec_driver_sql("SELECT FROM clpd_events")
        store.database.release_free_space()  # it does not wait for the reader
    assert count_rows(store, "clpd_partitions") == 2
    store.database.release_free_space()
    assert not find_in_table_files(postgresql, postgresql_settings, b"EXP234")
    assert store.delete_plate("KEPT234") == 1
    wait_until(RetentionWorker(store).sweep)
    assert count_rows(store, "clpd_partitions") == 0
    insert_event(store, "NEW234")
    assert search_texts(store) == ["NEW234"]


def test_erasure_takes_whole_plates_and_uncertain_candidates(store):
    candidates = [{"text": "AB12CDF", "confidence": 0.4}, {"text": "ABI2CDE", "confidence": 0.05}]
    for _ in range(5):
        insert_event(store, "AB12CDE", role="entry", frame=Frame(1, 1, b"frame"))
    insert_event(store, None, text_confidence=0.4, candidates=candidates)
    insert_event(store, "AB12CDF", candidates=candidates)
    insert_event(store, "AB12CDEX")
    assert store.delete_plate("AB12CDE") == 6
    assert search_texts(store) == search_texts(store, plate="B12") == ["AB12CDEX", "AB12CDF"]
    assert count_rows(store, "clpd_frames") == count_rows(store, "clpd_visit_events") == 0


def test_default_retention_is_one_day(settings, start_replica):
    replica = start_replica(settings)
    replica.publish("EXP234", end=get_past_time(hours=24.1), frame=Frame(1, 1, b"frame"))
    replica.publish("KEPT234", end=get_past_time(hours=23.9))
    wait_until(lambda: search_texts(replica.journal.store) == ["KEPT234"])
    assert count_rows(replica.journal.store, "clpd_frames") == 0
    if directory := settings.data_directory:
        wait_until(lambda: b"EXP234" not in read_all_files(directory))


def test_size_limit_removes_the_oldest_events(settings, open_store):
    store = open_store(settings.model_copy(update={"max_storage_mb": 1}))
    for index in range(12):
        insert_event(store, f"CAR{index}", frame=Frame(1, 1, bytes(400_000)))
    wait_until(RetentionWorker(store).sweep)
    assert search_texts(store) == ["CAR11", "CAR10"]
    if directory := settings.data_directory:
        assert len(read_all_files(directory)) < 1.3 * 2**20
