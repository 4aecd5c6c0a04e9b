"""Databases of every released revision must open, whole, in this one.

The files in `revisions/` were written by the release that introduced their revision, and never
change. Each holds the events of `0001.json`, of which a sink has received the first.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import zlib
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from benchmarks.postgresql import BINARY_DIRECTORY
from clpd.cameras.config import WebhookConfig
from clpd.cameras.webhooks import create_webhook_sinks
from clpd.events.queries import SearchQuery, VisitQuery
from clpd.events.sqlite import FILE_NAME
from clpd.events.tables import metadata
from tests.events.support import RecordingSink, insert_event, read_all_files, search_texts
from tests.support import wait_until

REVISIONS = Path(__file__).with_name("revisions")


def restore_revision(settings, revision="0001"):
    if settings.database_url:
        command = [BINARY_DIRECTORY / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1"]
        dump = gzip.decompress((REVISIONS / f"{revision}.sql.gz").read_bytes())
        url = settings.database_url.get_secret_value()
        subprocess.run([*command, url], input=dump, check=True, capture_output=True)
    else:
        settings.data_directory.mkdir()
        content = gzip.decompress((REVISIONS / f"{revision}.sqlite3.gz").read_bytes())
        (settings.data_directory / FILE_NAME).write_bytes(content)


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_released_revision_opens_whole(settings, start_replica, revision):
    restore_revision(settings, revision)
    expected = json.loads((REVISIONS / "0001.json").read_text(encoding="utf-8"))
    [webhook] = create_webhook_sinks([WebhookConfig(url="http://gate.test/open")])
    sink = RecordingSink(webhook.key)
    replica = start_replica(settings.model_copy(update={"retention_days": 36500}), [sink])
    store = replica.journal.get_store()

    assert [event.to_dict() for event in reversed(store.search(SearchQuery()).events)] == expected
    assert store.get_event(int(expected[0]["id"])).frame == (4, 3, b"frame")
    # These fail if the index format or `normalize_text` change without a migration of the index.
    assert search_texts(store, plate="o12c", camera="gate", label="Van", direction="left") == [
        "BO12CIE"
    ]
    assert (
        search_texts(store, plate="А1X3ВС", fuzzy=True)
        == search_texts(store, plate="Ж")
        == ["А123ВСЖ"]
    )
    visits = store.list_visits(VisitQuery()).visits
    assert [(each.status, each.dwell_seconds) for each in visits] == [
        ("low_confidence", None),
        ("completed", 60),
    ]
    wait_until(lambda: sink.ids == [event["id"] for event in expected[1:]])

    assert [store.delete_plate(key) for key in ("B012C1E", "A123BCЖ", "XY99ZZZ")] == [2, 1, 1]
    assert store.get_state().stored_bytes == 0
    with store.database.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM clpd_frames").scalar() == 0
    assert int(replica.publish()) > int(expected[-1]["id"])


def test_first_revision_completes_a_visit_in_progress(settings, open_store):
    restore_revision(settings)
    url = settings.database_url and settings.database_url.get_secret_value()
    old = psycopg.connect(url) if url else sqlite3.connect(settings.data_directory / FILE_NAME)
    with closing(old):
        old.execute("DELETE FROM clpd_visit_events WHERE role = 'exit'")
        old.execute(
            "UPDATE clpd_visit_events SET status = 'inside', exit_position = NULL"
            " WHERE status = 'completed'"
        )
        old.commit()
    store = open_store(settings)
    [visit] = store.list_visits(VisitQuery(status="inside")).visits
    insert_event(store, "BO12CIE", role="exit", end=visit.entry.end + timedelta(seconds=90))
    [visit] = store.list_visits(VisitQuery(plate="BO12CIE")).visits
    assert (visit.status, visit.dwell_seconds) == ("completed", 90)


def test_migration_leaves_nothing_of_the_first_index(sqlite_settings, open_store):
    restore_revision(sqlite_settings)
    term = zlib.crc32(b"plate:B012C1E") & 0xFFFFFF
    # In the visits table and its index, and in FTS5, which may omit two leading digits.
    traces = term.to_bytes(3), f"{term:x}"[2:].encode()
    assert all(trace in read_all_files(sqlite_settings.data_directory) for trace in traces)
    assert open_store(sqlite_settings).database.purge_deleted_data()
    assert not any(trace in read_all_files(sqlite_settings.data_directory) for trace in traces)


def test_tables_match_the_migrations(store):
    # Each database's own structures, and what it implements differently.
    undescribed = r"clpd_(schema_version|index_blocks|inside_entries)|padding"
    if store.database.is_shared:
        undescribed = r"clpd_(schema_version|terms|partitions|events_id)"

    def is_described(_, name, *__):
        return not re.fullmatch(undescribed, name or "")

    with store.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": is_described})
        assert compare_metadata(context, metadata) == []


def test_newer_schema_is_left_unchanged(sqlite_settings, open_store, start_replica):
    database = open_store(sqlite_settings).database
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE clpd_schema_version SET version_num = '9999'")
    database.close()
    assert "newer release" in start_replica(sqlite_settings).journal.problem
