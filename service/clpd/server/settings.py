"""The service's settings. Each is a flag of `clpd serve` and a variable `CLPD_<NAME>`."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from clpd.errors import OptionError
from clpd.events.settings import StorageSettings
from clpd.models.settings import (
    CLIENT_KEY_VARIABLE,
    VARIABLE_PREFIX,
    ModelSettings,
    get_variable_name,
)


def _split_commas(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (items := [item.strip() for item in value.split(",") if item.strip()]):
        raise ValueError("give at least one value, or leave it unset")
    return items


def _normalize_host_name(name: str) -> str:
    if not re.fullmatch(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*\.?", name, re.ASCII):
        raise ValueError("give names such as gate.example.com or *.lan, without a scheme or port")
    return name.lower().removesuffix(".")


_HostName = Annotated[str, AfterValidator(_normalize_host_name)]


class Settings(StorageSettings, ModelSettings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    threads: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="Inference threads, in all workers together. Default: one per usable core.",
    )
    workers: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="Processes that share the threads; 1 keeps them in the main process. "
        "Default: one per thread, or as many as fit in memory.",
    )
    cameras: Path | None = Field(None, description="A TOML file of cameras to watch.")
    api_keys: Annotated[list[SecretStr], BeforeValidator(_split_commas)] = Field(
        [], description="Comma-separated. If set, the routes for images and events require one."
    )
    allowed_hosts: Annotated[list[_HostName], BeforeValidator(_split_commas)] = Field(
        [], description="Comma-separated host names at which events are served without api_keys."
    )
    cors_origins: Annotated[list[str], BeforeValidator(_split_commas)] = Field(
        [], description="Comma-separated origins whose pages may call the service."
    )
    max_body_mb: int = Field(100, ge=1, description="Maximum size of a request body.")
    max_megapixels: int = Field(70, ge=1, le=170, description="Maximum size of an image.")
    max_batch: int = Field(64, ge=1, description="Maximum images in one /detect/batch request.")
    max_queue: int = Field(256, ge=1, description="Maximum waiting images; beyond it, HTTP 503.")
    upload_memory_mb: int = Field(
        300, ge=1, description="Memory for request and response bodies; beyond it, HTTP 503."
    )
    work_memory_mb: int | None = Field(
        None,
        ge=1,
        description="Memory for decoded images, in all workers together; further images wait. "
        "Default: 1024 (4096 on CUDA), or 96 per worker if that is more.",
    )
    upload_timeout: float = Field(
        30, gt=0, description="Seconds to receive a request body, or to send a response."
    )
    queue_timeout: float = Field(15, gt=0, description="Seconds an image may wait; then HTTP 503.")
    work_timeout: float = Field(30, gt=0, description="Seconds to process an image; then HTTP 503.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="info logs one line per request."
    )

    @field_validator("workers")
    @classmethod
    def _check_worker_count(cls, workers: int | None, info: ValidationInfo) -> int | None:
        if workers and (threads := info.data.get("threads")) and workers > threads:
            raise ValueError(f"each worker needs a thread, and threads is {threads}")
        return workers


def load_settings(environment: Mapping[str, str], flags: Mapping[str, Any]) -> Settings:
    """Build the service's settings, and reject a variable that looks like a misspelled setting.

    Other unknown `CLPD_` variables are ignored: Kubernetes sets several for a Service named clpd.
    """
    settings = Settings.load(environment, flags)
    known_variables = {get_variable_name(name) for name in Settings.model_fields}
    # Without api_keys, CLPD_API_KEY is probably a typo that would leave the service open.
    if settings.api_keys:
        known_variables.add(CLIENT_KEY_VARIABLE)
    for variable in environment.keys() - known_variables:
        if variable.startswith(VARIABLE_PREFIX) and environment[variable].strip():
            name = variable.removeprefix(VARIABLE_PREFIX).lower()
            if matches := difflib.get_close_matches(name, Settings.model_fields, 1, 0.74):
                suggestion = get_variable_name(matches[0])
                raise OptionError(f"{variable} is not a setting. Did you mean {suggestion}?")
    return settings
