"""Delivering events as HTTP POST requests."""

import hashlib
import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from clpd.adapters.platerecognizer import encode_webhook_event
from clpd.cameras.config import WebhookConfig
from clpd.cameras.delivery import DeliveryError, create_tls_context, describe_connection_error
from clpd.events.records import EventRecord

_TIMEOUT = httpx.Timeout(30, connect=5)
# These redirects mean that the POST was processed. The others ask for it to be repeated elsewhere.
_PROCESSED_REDIRECTS = httpx.codes.FOUND, httpx.codes.SEE_OTHER
# An unavailable receiver is retried until the event expires. One that rejects this event, or may
# have acted on it, must neither block later events nor open a gate repeatedly.
_MAX_UNCONFIRMED_ATTEMPTS = 3
_MAX_ATTEMPTS = dict.fromkeys((400, 409, 413, 415, 422), 1) | {
    500: 20,
    504: _MAX_UNCONFIRMED_ATTEMPTS,
}
# A restarting receiver can close connections too, so its few attempts are spread out.
HANG_UP_RETRY_SECONDS = 2.0
_MAX_RETRY_AFTER_SECONDS = 3600.0


class WebhookSink:
    """A `Sink` that contacts only the configured URL: no proxy variable, and no redirect."""

    def __init__(self, config: WebhookConfig, name: str, key: str) -> None:
        self.name, self.key, self.max_age = name, key, config.max_age
        self.needs_frames = config.format == "plate-recognizer"
        self._config = config
        headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        self._http = httpx.Client(
            headers=headers,
            timeout=_TIMEOUT,
            trust_env=False,
            verify=create_tls_context(config.ca_file),
        )

    def start(self) -> None:
        pass

    def send(self, record: EventRecord) -> None:
        url, body = self._config.url.get_secret_value(), self._build_body(record)
        headers = {"idempotency-key": f'"{record.id}"'}  # a structured field string
        try:
            with self._http.stream("POST", url, headers=headers, **body) as response:
                status = response.status_code
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause = describe_connection_error(error)
            raise DeliveryError(f"Cannot connect to the webhook: {cause}.") from None
        except httpx.TransportError as error:
            message = f"Webhook sent no response: {type(error).__name__}."
            raise DeliveryError(message, _MAX_UNCONFIRMED_ATTEMPTS, HANG_UP_RETRY_SECONDS) from None
        if not (response.is_success or status in _PROCESSED_REDIRECTS):
            raise DeliveryError(
                f"Webhook returned HTTP {status}.",
                _MAX_ATTEMPTS.get(status, math.inf),
                parse_retry_after(response.headers.get("retry-after", "")),
            )

    def close(self) -> None:
        self._http.close()

    def _build_body(self, record: EventRecord) -> dict[str, Any]:
        if self._config.format == "clpd":
            return {"json": record.build_delivery().to_dict()}
        filename = f"{record.id}.jpg" if record.frame else None
        return {
            "data": {"json": json.dumps(encode_webhook_event(record.event, filename))},
            "files": {"upload": (filename, record.frame.jpeg, "image/jpeg")}
            if record.frame
            else None,
        }


def create_webhook_sinks(configs: Sequence[WebhookConfig]) -> list[WebhookSink]:
    """Return the sinks, each with a key that depends neither on their order nor on a credential.

    Only webhooks that differ in nothing else are told apart by their credentials.
    """
    addresses = [_get_address(config) for config in configs]
    sinks, key_counts = [], Counter[str]()
    for number, (config, address) in enumerate(zip(configs, addresses, strict=True), 1):
        identity: list[Any] = [address]
        if not config.name and addresses.count(address) > 1:
            headers = {name: value.get_secret_value() for name, value in config.headers.items()}
            identity += config.url.get_secret_value(), sorted(headers.items())
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        key_counts[digest] += 1
        key = f"webhook:{digest}:{key_counts[digest]}"
        sinks.append(WebhookSink(config, config.name or f"webhook-{number}", key))
    return sinks


def parse_retry_after(value: str) -> float:
    """Return the seconds that a `Retry-After` header requests, up to an hour, or 0 if invalid."""
    try:
        seconds = (
            float(value)
            if value.isdecimal()
            else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError, OverflowError:
        return 0
    return min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS)


def _get_address(config: WebhookConfig) -> str:
    url = httpx.URL(config.url.get_secret_value())
    return config.name or f"{url.netloc.decode()}{url.path} {config.format}"
