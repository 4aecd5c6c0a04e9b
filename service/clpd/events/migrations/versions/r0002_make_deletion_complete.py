"""Keep plates and frames out of structures that cannot be erased (release 0.5.0).

Tables are copied and dropped instead of altered, since that also removes stray copies of old rows.
`SqliteDatabase.open` fills the new search index.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# SQLite keeps less than a page of a row in the B-tree, and the rest in overflow pages.
_PADDING_COLUMN = "padding BLOB NOT NULL DEFAULT (zeroblob(4096))"
# PostgreSQL's partitioned tables, with the columns that ANALYZE must not sample.
_PERSONAL_COLUMNS = {
    "clpd_events": ("label", "plate_key", "document", "crop"),
    "clpd_frames": ("jpeg",),
    "clpd_terms": ("terms",),
    "clpd_inside_entries": ("plate_key",),
}
_INITIAL_PARTITION_COUNT = 24


def _create_position_key() -> sa.Column[int]:
    return sa.Column("position", _INT64, primary_key=True, autoincrement=False)


def _replace_table(name: str) -> None:
    op.drop_table(name)
    op.rename_table(f"{name}_new", name)


def upgrade() -> None:
    op.create_table(
        "clpd_camera_claims",
        sa.Column("camera", sa.Text, primary_key=True),
        sa.Column("replica_id", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        _upgrade_sqlite()
    else:
        _upgrade_postgresql()
    _remove_plate_term()


def _remove_plate_term() -> None:
    op.create_table(
        "clpd_visit_events_new",
        _create_position_key(),
        sa.Column("end_time", _INT64, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("status", sa.Text),
        sa.Column("exit_position", _INT64),
    )
    op.execute(
        "INSERT INTO clpd_visit_events_new"
        " SELECT position, end_time, role, status, exit_position FROM clpd_visit_events"
    )
    _replace_table("clpd_visit_events")
    for columns in ["end_time", "position"], ["status", "end_time", "position"], ["exit_position"]:
        op.create_index(f"clpd_visit_events_{columns[0]}", "clpd_visit_events", columns)


def _upgrade_sqlite() -> None:
    op.drop_table("clpd_terms")
    op.execute(
        f"CREATE TABLE clpd_index_blocks (first_position INTEGER PRIMARY KEY, {_PADDING_COLUMN},"
        " low_text BLOB NOT NULL, camera BLOB NOT NULL, label BLOB NOT NULL,"
        " direction BLOB NOT NULL, high_text BLOB NOT NULL, positions BLOB NOT NULL)"
    )
    op.execute(
        "CREATE TABLE clpd_frames_new (position INTEGER NOT NULL PRIMARY KEY,"
        f" width INTEGER NOT NULL, height INTEGER NOT NULL, {_PADDING_COLUMN}, jpeg BLOB NOT NULL)"
    )
    # One at a time, so that each copy reuses the pages of the previous frame.
    execute = op.get_bind().exec_driver_sql
    for (position,) in execute("SELECT position FROM clpd_frames").all():
        execute(
            "INSERT INTO clpd_frames_new (position, width, height, jpeg)"
            " SELECT * FROM clpd_frames WHERE position = ?",
            (position,),
        )
        execute("DELETE FROM clpd_frames WHERE position = ?", (position,))
    _replace_table("clpd_frames")


def _upgrade_postgresql() -> None:
    op.execute(
        "CREATE TABLE clpd_inside_entries (position bigint NOT NULL, plate_key text NOT NULL)"
    )
    op.execute(
        "INSERT INTO clpd_inside_entries SELECT position, plate_key"
        " FROM clpd_visit_events JOIN clpd_events USING (position) WHERE status = 'inside'"
    )
    op.execute(
        "CREATE TABLE clpd_partitions"
        " (start bigint PRIMARY KEY, stop bigint NOT NULL, has_erasure boolean NOT NULL)"
    )
    op.execute(
        "INSERT INTO clpd_partitions"
        " SELECT min(position), max(position) + 1, false FROM ("
        f"  SELECT position, ntile({_INITIAL_PARTITION_COUNT}) OVER (ORDER BY position) AS part"
        "   FROM clpd_events"
        " ) AS parts GROUP BY part"
    )
    ranges = op.get_bind().exec_driver_sql("SELECT start, stop FROM clpd_partitions").all()
    for name, columns in _PERSONAL_COLUMNS.items():
        op.execute(f"CREATE TABLE {name}_new (LIKE {name}) PARTITION BY RANGE (position)")
        for start, stop in ranges:
            bounds = f"FOR VALUES FROM ({start}) TO ({stop})"
            op.execute(f"CREATE TABLE {name}_{start} PARTITION OF {name}_new {bounds}")
        op.execute(f"INSERT INTO {name}_new SELECT * FROM {name}")
        _replace_table(name)
        op.execute(f"ALTER TABLE {name} ADD PRIMARY KEY (position)")
        for column in columns:
            op.execute(f"ALTER TABLE {name} ALTER {column} SET STATISTICS 0")
    # A partitioned index cannot make `id` unique. The writers' lock does that.
    for column in "id", "end_time":
        op.create_index(f"clpd_events_{column}", "clpd_events", [column])
    op.create_index("clpd_inside_entries_plate_key", "clpd_inside_entries", ["plate_key"])
    # With fastupdate, one insert in several thousand would wait for a bulk merge.
    op.execute(
        "CREATE INDEX clpd_terms_terms ON clpd_terms USING gin (terms) WITH (fastupdate = off)"
    )
