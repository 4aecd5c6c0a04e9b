"""Settings of the event store. The service's `Settings` inherits them."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, SecretStr, ValidationInfo, field_validator

_POSTGRESQL_SCHEMES = "postgresql://", "postgres://", "postgresql+psycopg://"
MEMORY_STORAGE_MB = 200


class StorageSettings(BaseModel):
    """Where the cameras' events are stored, and for how long."""

    data_directory: Path | None = Field(
        None,
        description="Directory of the SQLite event database. Default: the user data directory.",
    )
    database_url: SecretStr | None = Field(
        None, description="A postgresql:// URL. Events are stored there instead of in SQLite."
    )
    store_events: Literal["disk", "memory"] = Field(
        "disk", description="With memory, no event is written to disk, and a restart loses all."
    )
    retention_days: float = Field(
        1, gt=0, le=36500, description="Days until an event and its images are deleted."
    )
    max_storage_mb: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Size of stored events above which the oldest are deleted. "
        f"Default: no limit on disk, {MEMORY_STORAGE_MB} in memory.",
    )

    @field_validator("database_url")
    @classmethod
    def _check_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(_POSTGRESQL_SCHEMES):
            raise ValueError(
                "must start with postgresql://; for SQLite, set data_directory instead"
            )
        return url

    @field_validator("store_events")
    @classmethod
    def _check_single_store(cls, value: str, info: ValidationInfo) -> str:
        if value == "memory" and info.data.get("database_url"):
            raise ValueError("memory cannot be combined with database_url")
        return value
