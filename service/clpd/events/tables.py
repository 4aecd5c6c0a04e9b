"""The tables that SQLite and PostgreSQL share. Every change here needs a migration.

Times are microseconds since 1970, UTC. A *position* is an event's rank in commit order. It is
also a time, no earlier than the event's end, so that it exceeds the clock-based ids of 0.3.0.

No B-tree index in SQLite's file holds plate text or its hash: `clpd.events.sqlite` has the reason.
The search index, SQLite's padding and PostgreSQL's partitions are not described here.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

# SQLite's INTEGER has 64 bits, and only that spelling makes a primary key the row id.
_INT64 = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData()

# One row. Every write transaction locks it first, so positions commit in ascending order.
state = Table(
    "clpd_state",
    metadata,
    Column("last_position", _INT64, nullable=False),
    # The highest position that retention has removed.
    Column("expired_position", _INT64, nullable=False),
    # The maximum of position - end_time, which turns a time range into a position range.
    Column("max_position_lead", _INT64, nullable=False),
    Column("stored_bytes", _INT64, nullable=False),
)

events = Table(
    "clpd_events",
    metadata,
    Column("position", _INT64, primary_key=True, autoincrement=False),
    # Equals `position`, unless the event was published from the buffer during an outage.
    Column("id", _INT64, nullable=False),
    Column("end_time", _INT64, nullable=False),
    Column("size_bytes", _INT64, nullable=False),
    Column("is_deleted", Boolean, nullable=False),
    Column("camera", Text, nullable=False),
    Column("direction", Text),
    Column("label", Text),
    Column("plate_key", Text),  # `normalize_text` of the text
    Column("document", Text, nullable=False),  # the event's JSON, without the crop's bytes
    Column("crop", LargeBinary),
    Index("clpd_events_id", "id", unique=True),  # not enforced in PostgreSQL's partitions
    Index("clpd_events_end_time", "end_time", sqlite_where=text("is_deleted = 0")),
)
IS_LIVE = ~events.c.is_deleted

frames = Table(
    "clpd_frames",
    metadata,
    Column("position", _INT64, primary_key=True, autoincrement=False),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
    Column("jpeg", LargeBinary, nullable=False),
)

# One row for each event of a camera with a role.
visit_events = Table(
    "clpd_visit_events",
    metadata,
    Column("position", _INT64, primary_key=True, autoincrement=False),
    Column("end_time", _INT64, nullable=False),
    Column("role", Text, nullable=False),
    # The status of the visit that this event starts. Null for the exit of a completed visit.
    Column("status", Text),
    Column("exit_position", _INT64),
    Index("clpd_visit_events_end_time", "end_time", "position"),
    Index("clpd_visit_events_status", "status", "end_time", "position"),
    Index("clpd_visit_events_exit_position", "exit_position"),
)

# The visit events whose status is inside, by plate. SQLite keeps this table in memory only.
inside_entries = Table(
    "clpd_inside_entries",
    metadata,
    Column("position", _INT64, primary_key=True, autoincrement=False),
    Column("plate_key", Text, nullable=False),
    Index("clpd_inside_entries_plate_key", "plate_key"),
)

# The replica that most recently claimed each camera's name.
camera_claims = Table(
    "clpd_camera_claims",
    metadata,
    Column("camera", Text, primary_key=True),
    Column("replica_id", Text, nullable=False),
)

# One row for each sink and camera, so that a camera's backlog moves with it to another replica.
sink_positions = Table(
    "clpd_sink_positions",
    metadata,
    Column("camera", Text, primary_key=True),
    Column("sink", Text, primary_key=True),
    Column("position", _INT64, nullable=False),
    # Events that expired undelivered, and that the sink has not yet added to its metrics.
    Column("expired_count", _INT64, nullable=False),
)
