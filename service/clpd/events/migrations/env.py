"""Alembic's entry point. `Database.open` passes a connection inside a transaction."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="clpd_schema_version")
context.run_migrations()
