"""Create the event store (release 0.4.0)."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0001"
down_revision = None

_INT64 = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _create_int64_columns(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, _INT64, nullable=False) for name in names]


def _create_position_key() -> sa.Column[int]:
    return sa.Column("position", _INT64, primary_key=True, autoincrement=False)


def upgrade() -> None:
    state = op.create_table(
        "clpd_state",
        *_create_int64_columns(
            "last_position", "expired_position", "max_position_lead", "stored_bytes"
        ),
    )
    op.execute(state.insert().values((time.time_ns() // 1000, 0, 0, 0)))

    op.create_table(
        "clpd_events",
        _create_position_key(),
        *_create_int64_columns("id", "end_time", "size_bytes"),
        sa.Column("is_deleted", sa.Boolean, nullable=False),
        sa.Column("camera", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("direction", "label", "plate_key")),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("crop", sa.LargeBinary),
    )
    op.create_index("clpd_events_id", "clpd_events", ["id"], unique=True)
    op.create_index(
        "clpd_events_end_time", "clpd_events", ["end_time"], sqlite_where=sa.text("is_deleted = 0")
    )

    op.create_table(
        "clpd_frames",
        _create_position_key(),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("width", "height")),
        sa.Column("jpeg", sa.LargeBinary, nullable=False),
    )

    op.create_table(
        "clpd_visit_events",
        _create_position_key(),
        *_create_int64_columns("end_time"),
        sa.Column("plate_term", sa.Integer),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("status", sa.Text),
        sa.Column("exit_position", _INT64),
    )
    for columns in (
        ["end_time", "position"],
        ["status", "end_time", "position"],
        ["plate_term", "end_time", "position"],
        ["exit_position"],
    ):
        op.create_index(f"clpd_visit_events_{columns[0]}", "clpd_visit_events", columns)

    op.create_table(
        "clpd_sink_positions",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("camera", "sink")),
        *_create_int64_columns("position", "expired_count"),
    )

    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE clpd_terms USING"
            " fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii)"
        )
        op.execute("INSERT INTO clpd_terms(clpd_terms, rank) VALUES ('secure-delete', 1)")
    else:
        terms: sa.Column[Any] = sa.Column("terms", ARRAY(sa.Integer), nullable=False)
        op.create_table("clpd_terms", _create_position_key(), terms)
        # With fastupdate, one insert in several thousand would wait for a bulk merge.
        op.execute(
            "CREATE INDEX clpd_terms_terms ON clpd_terms USING gin (terms) WITH (fastupdate = off)"
        )
