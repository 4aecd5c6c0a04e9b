"""The cameras file: the cameras, the sinks and the allow-list. No other host is contacted.

Error messages name keys and never quote values, which may be passwords.
"""

import ipaddress
import re
import ssl
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import httpx
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from clpd.cameras.variables import expand_variables
from clpd.common.textfiles import read_text
from clpd.errors import OptionError, format_validation_errors
from clpd.video.options import CAMERA_SCHEMES, WatchOptions

_MQTT_TLS_PORT = 8883


def _create_url_validator(*schemes: str) -> AfterValidator:
    def check_url(secret: SecretStr) -> SecretStr:
        url = secret.get_secret_value()
        try:
            parts = urlsplit(url)
            is_valid = url.startswith(schemes) and httpx.URL(url).host and parts.port != 0
        except httpx.InvalidURL, ValueError:  # their messages would quote the password
            is_valid = False
        # In rtsp://admin:12/34@host, a parser takes "admin" for the host and 12 for the port.
        if not is_valid or (":" in parts.netloc and url.count("@") > parts.netloc.count("@")):
            raise ValueError(
                f"expected {' or '.join(schemes)}, then [user:password@]host[:port]/path; a "
                "password that contains / ? or # must come from a ${VARIABLE}, and an @ after "
                "the host must be written %40"
            )
        if "#" in url or url != url.strip():
            raise ValueError("remove the # or the trailing space, or write it as %23 or %20")
        return secret

    return AfterValidator(check_url)


def _check_header_value(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()):
        raise ValueError("expected printable ASCII, without leading or trailing spaces")
    return value


def _check_host(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+", host):
        try:
            ipaddress.IPv6Address(host)
        except ValueError:
            raise ValueError(
                "expected only a host name or an IP address; use the keys port and tls for the rest"
            ) from None
    return host


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the directory of the cameras file, which is the context."""
    directory: Path = info.context or Path()
    return directory / path


def _check_ca_file(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise ValueError(f"{path} contains no certificate in PEM format") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return path


# Names are also used in MQTT topics and in Home Assistant's entity ids.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_RelativePath = Annotated[Path, AfterValidator(_resolve_path)]
_CaFile = Annotated[_RelativePath, AfterValidator(_check_ca_file)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class CameraConfig(WatchOptions):
    """A `[cameras.NAME]` table.

    Attributes:
        url: The stream's address, with its credentials.
        role: Whether the camera's events start or end visits. None: neither.
        save_frames: Whether each event's full frame is stored.
        ca_file: As in `WatchOptions`, but relative to the cameras file.
    """

    url: Annotated[SecretStr, _create_url_validator(*CAMERA_SCHEMES)]
    role: Literal["entry", "exit"] | None = None
    save_frames: bool = False
    ca_file: _CaFile | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.ca_file and self.insecure_tls:
            raise ValueError("insecure_tls would ignore ca_file; remove one of them")
        if self.ca_file and self.url.get_secret_value().startswith(("rtsp:", "http:")):
            raise ValueError("ca_file requires an rtsps:// or https:// url")
        if any(area and max(area) <= 1 for area in (self.region, *self.ignore)):
            raise ValueError("region and ignore take pixels, not fractions of the frame")
        return self


class _SinkConfig(_Section):
    """The keys of every sink.

    Attributes:
        ca_file: A PEM file of the certificate authorities to trust.
        max_age: The age in seconds above which an event is not sent. None: no limit.
    """

    ca_file: _CaFile | None = None
    max_age: float | None = Field(None, gt=0, allow_inf_nan=False)


class WebhookConfig(_SinkConfig):
    """A `[[webhooks]]` table. `name` identifies its delivery position when `url` changes."""

    name: Name | None = None
    url: Annotated[SecretStr, _create_url_validator("http://", "https://")]
    headers: dict[Name, Annotated[SecretStr, AfterValidator(_check_header_value)]] = {}
    format: Literal["clpd", "plate-recognizer"] = "clpd"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        url = urlsplit(self.url.get_secret_value())
        if self.ca_file and url.scheme != "https":
            raise ValueError("ca_file requires an https:// url")
        if url.username and "authorization" in map(str.lower, self.headers):
            raise ValueError("the credentials in url would replace the Authorization header")
        return self


class MqttConfig(_SinkConfig):
    """The `[mqtt]` table."""

    host: Annotated[str, AfterValidator(_check_host)]
    port: int | None = Field(None, ge=1, le=65535)
    username: str | None = None
    password: SecretStr | None = None
    tls: bool = False
    topic: Name = "clpd"
    discovery: bool = True

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.password and not self.username:
            raise ValueError("password requires username")
        # Both would otherwise send the password unencrypted, against the user's intent.
        if self.ca_file and not self.tls:
            raise ValueError("ca_file requires tls = true")
        if self.port == _MQTT_TLS_PORT and "tls" not in self.model_fields_set:
            raise ValueError(f"port {_MQTT_TLS_PORT} is the TLS port; set tls to true or false")
        return self


class Config(_Section):
    """The whole cameras file.

    Attributes:
        known_plates: The path of the allow-list.
        timezone: The zone of the allow-list's dates. None is the system's.
    """

    cameras: dict[Name, CameraConfig] = Field(min_length=1)
    webhooks: list[WebhookConfig] = []
    mqtt: MqttConfig | None = None
    known_plates: _RelativePath | None = None
    timezone: ZoneInfo | None = None

    @field_validator("webhooks")
    @classmethod
    def _check_names(cls, webhooks: list[WebhookConfig]) -> list[WebhookConfig]:
        names = ["mqtt"]
        names += [hook.name or f"webhook-{number}" for number, hook in enumerate(webhooks, 1)]
        if len(set(names)) < len(names):
            raise ValueError("each name must be unique, and must not be mqtt")
        return webhooks


def read_config(path: Path, environment: Mapping[str, str]) -> Config:
    """Read and validate a cameras file.

    Args:
        path: The TOML file. Paths inside it are relative to its directory.
        environment: The values for `${VARIABLE}` references.

    Raises:
        OptionError: The file is unreadable or invalid. The message names the key.
    """
    text = read_text(path, OptionError)
    try:
        content = expand_variables(tomllib.loads(text), environment)
        return Config.model_validate(content, context=path.parent)
    except ValidationError as error:
        message = format_validation_errors(error.errors())
        for *tables, key in (detail["loc"] for detail in error.errors()):
            if tables and key in ("known_plates", "timezone"):
                message += f" Move {key} above the first [table]."
        raise OptionError(f"{path}: {message}") from None
    except (tomllib.TOMLDecodeError, OptionError) as error:
        raise OptionError(f"{path}: {error}.") from None
