"""Delivering events and the cameras' availability as MQTT messages."""

import logging
import secrets
import sys
import threading
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from clpd.cameras import home_assistant
from clpd.cameras.config import MqttConfig
from clpd.cameras.delivery import DeliveryError, create_tls_context, describe_connection_error
from clpd.events.records import EventRecord

ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 5.0
_KEEPALIVE_SECONDS = 30
_AVAILABILITY_INTERVAL_SECONDS = 0.5
# Home Assistant stores a sensor's attributes at every change, and the crop has its own topic.
_CROP_FIELDS: dict[str, Any] = {"plate": {"crop": True, "lines": {"__all__": {"crop"}}}}

logger = logging.getLogger(__name__)


class MqttSink:
    """A `Sink` that publishes to one broker.

    Args:
        config: The broker and the base topic.
        get_availability: Returns, for each camera's name, whether it can produce events.
    """

    name = key = "mqtt"
    needs_frames = False

    def __init__(
        self, config: MqttConfig, get_availability: Callable[[], Mapping[str, bool]]
    ) -> None:
        self.max_age = config.max_age
        self._config, self._get_availability = config, get_availability
        self._status_topic = f"{config.topic}/status"
        # With one id for all connections, the broker ends a half-open one at once. Otherwise that
        # one's will could mark the service offline after it has reconnected.
        self._client_id = f"clpd{secrets.token_hex(8)}"
        self._connection_problem: str | None = None
        self._published_availability: dict[str, bool] = {}
        self._availability_lock, self._closing = threading.Lock(), threading.Event()
        self._client = self._create_client()

    def start(self) -> None:
        self._client.loop_start()
        threading.Thread(target=self._follow_availability, name="clpd-mqtt", daemon=True).start()

    def send(self, record: EventRecord) -> None:
        """Publish without retaining: a restarted subscriber would take a retained event as new."""
        if not self._client.is_connected():
            raise DeliveryError(self._connection_problem or "Not connected to the MQTT broker.")
        self._publish_availability()  # an unavailable sensor would miss the event
        event = record.build_delivery()
        topic = f"{self._config.topic}/{event.camera}"
        if event.plate.crop:
            self._client.publish(f"{topic}/crop", b64decode(event.plate.crop.base64))
        payload = event.model_dump_json(exclude_unset=True, exclude=_CROP_FIELDS)
        message = self._client.publish(f"{topic}/pass", payload, qos=1)
        with suppress(RuntimeError):  # raised if the connection has just dropped
            message.wait_for_publish(ACKNOWLEDGEMENT_TIMEOUT_SECONDS)
            if message.is_published():
                return
        # The client would resend this payload after any outage, with `late` still false.
        self._disconnect()
        self._client = self._create_client()
        if not self._closing.is_set():
            self._client.loop_start()
        raise DeliveryError("The MQTT broker did not acknowledge the event.")

    def close(self) -> None:
        self._closing.set()
        self._disconnect()

    def _create_client(self) -> Client:
        config, client = self._config, Client(CallbackAPIVersion.VERSION2, self._client_id)
        if config.username:
            password = config.password.get_secret_value() if config.password else None
            client.username_pw_set(config.username, password)
        if config.tls:
            client.tls_set_context(create_tls_context(config.ca_file))
        client.will_set(self._status_topic, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 5)
        client.on_connect, client.on_connect_fail = (
            self._handle_connect,
            self._handle_connect_failure,
        )
        client.on_message = self._handle_message
        port = config.port or (8883 if config.tls else 1883)
        client.connect_async(config.host, port, _KEEPALIVE_SECONDS)
        return client

    def _disconnect(self) -> None:
        if self._client.is_connected():  # a clean disconnection cancels the will
            self._client.publish(self._status_topic, "offline", retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def _handle_connect(
        self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any
    ) -> None:
        if reason.is_failure:
            self._report_connection_problem(f"The MQTT broker refused the connection: {reason}.")
            return
        self._connection_problem = None
        with self._availability_lock:
            self._published_availability.clear()
        self._publish_availability()
        client.publish(self._status_topic, "online", retain=True)
        if self._config.discovery:
            client.subscribe(home_assistant.STATUS_TOPIC)
            self._publish_discovery()

    def _handle_connect_failure(self, _: Client, __: Any) -> None:
        # paho passes no error, but calls this while it handles one.
        cause = describe_connection_error(sys.exception())
        self._report_connection_problem(f"Cannot connect to the MQTT broker: {cause}.")

    def _handle_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        if message.payload == b"online":
            self._publish_discovery()

    def _report_connection_problem(self, problem: str) -> None:
        if problem != self._connection_problem:
            fields = {"receiver": self.name, "problem": problem}
            logger.warning("delivery failed", extra={"fields": fields})
        self._connection_problem = problem

    def _publish_discovery(self) -> None:
        for camera in self._get_availability():
            messages = home_assistant.build_discovery_messages(self._config.topic, camera)
            for topic, payload in messages.items():
                self._client.publish(topic, payload, retain=True)

    def _publish_availability(self) -> None:
        with self._availability_lock:
            for camera, is_available in self._get_availability().items():
                if self._published_availability.get(camera) != is_available:
                    self._published_availability[camera] = is_available
                    payload = "online" if is_available else "offline"
                    self._client.publish(
                        f"{self._config.topic}/{camera}/status", payload, retain=True
                    )

    def _follow_availability(self) -> None:
        while not self._closing.wait(_AVAILABILITY_INTERVAL_SECONDS):
            if self._client.is_connected():
                self._publish_availability()
