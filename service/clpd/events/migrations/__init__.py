"""Alembic migrations of the event store. A released revision never changes."""
