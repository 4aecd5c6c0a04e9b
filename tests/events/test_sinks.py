"""Webhooks against small HTTP servers, and MQTT against mosquitto."""

import email
import json
import shutil
import signal
import socket
import ssl
import subprocess
import time
from contextlib import suppress
from datetime import timedelta
from email.utils import formatdate

import pytest

from benchmarks.event_data import create_event
from benchmarks.streams import find_free_port
from clpd.cameras.config import MqttConfig, WebhookConfig
from clpd.cameras.delivery import DeliveryError
from clpd.cameras.mqtt import MqttSink
from clpd.cameras.webhooks import create_webhook_sinks, parse_retry_after
from clpd.events.records import EventRecord, Frame
from clpd.events.settings import StorageSettings
from tests.events.support import run_receiver, subscribe_to_broker
from tests.support import wait_until

MEMORY = StorageSettings(store_events="memory")


def create_sinks(*configs):
    return create_webhook_sinks([WebhookConfig(**config) for config in configs])


@pytest.fixture(scope="module")
def certificate(require, tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and its key, in one PEM file."""
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {path} -out {path}"
    openssl = require(shutil.which("openssl"), "openssl")
    subprocess.run([openssl, *command.split()], check=True, capture_output=True)
    return path


@pytest.mark.parametrize(
    ("responses", "attempt_count", "lost_count"),
    [
        ([(302, {"location": "/done"})], 1, 0),
        ([(303, {"location": "/done"})], 1, 0),
        ([422], 1, 1),
        ([504] * 3, 3, 1),
        ([None] * 3, 3, 1),
        ([500] * 20, 20, 1),
        ([503, 502, 401, 404, 429, (307, {"location": "/new"})] * 4 + [504], 26, 0),
    ],
)
def test_attempts_are_bounded_where_the_receiver_may_have_acted(
    start_replica, responses, attempt_count, lost_count
):
    with run_receiver(responses) as (url, requests):
        replica = start_replica(MEMORY, create_sinks({"url": url}))
        first_id, second_id = replica.publish(), replica.publish()
        replica.stop()
    keys = [headers["idempotency-key"] for headers, _ in requests]
    assert keys == [f'"{first_id}"'] * attempt_count + [f'"{second_id}"']
    assert (replica.workers[0].lost_count, replica.workers[0].delivered_count) == (
        lost_count,
        2 - lost_count,
    )


def test_retry_after_delays_the_next_attempt(start_replica):
    with run_receiver([(429, {"retry-after": "1"})]) as (url, requests):
        replica, start = start_replica(MEMORY, create_sinks({"url": url})), time.monotonic()
        replica.publish()
        replica.publish()
        wait_until(lambda: len(requests) > 1)
        assert time.monotonic() - start >= 1


def test_refused_connection_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        [sink] = create_sinks({"url": f"http://127.0.0.1:{unused.getsockname()[1]}"})
        with pytest.raises(DeliveryError, match="Connection refused"):
            sink.send(EventRecord(create_event()))


def test_retry_after_forms():
    assert 500 < parse_retry_after(formatdate(time.time() + 600, usegmt=True)) <= 600
    assert [parse_retry_after(each) for each in ("", "soon", "-5", "7", "9" * 500)] == [
        0,
        0,
        0,
        7,
        3600,
    ]


def test_webhook_keys_survive_reordering_and_new_credentials():
    def get_keys(*configs):
        return [sink.key for sink in create_sinks(*configs)]

    gate, log = {"url": "http://gate.test/open?key=1"}, {"url": "http://log.test/"}
    other_tenant = log | {"headers": {"x-tenant": "b"}}
    keys = get_keys(gate, log, other_tenant)
    assert len(set(keys)) == 3
    assert get_keys(other_tenant, log, {"url": "https://me:new@gate.test/open?key=2"}) == keys[::-1]
    assert get_keys(gate | {"name": "gate"}) == get_keys(log | {"name": "gate"})
    assert len(set(get_keys(gate, gate))) == 2


def test_plate_recognizer_webhook_carries_the_frame(start_replica):
    with run_receiver() as (url, requests):
        replica = start_replica(MEMORY, create_sinks({"url": url, "format": "plate-recognizer"}))
        replica.publish(frame=Frame(2, 2, b"\xff\xd8frame"), has_frame=True)
        replica.stop()
    [(headers, body)] = requests
    form = email.message_from_bytes(f"content-type: {headers['content-type']}\n\n".encode() + body)
    parts = {
        part.get_param("name", header="content-disposition"): part for part in form.get_payload()
    }
    assert parts["upload"].get_payload(decode=True) == b"\xff\xd8frame"
    data = json.loads(parts["json"].get_payload())["data"]
    assert (data["filename"], data["results"][0]["plate"]) == (
        parts["upload"].get_filename(),
        "ab12cde",
    )


def test_webhook_verifies_its_certificate(certificate):
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
    with run_receiver(tls_context=context) as (url, requests):
        default, trusting = create_sinks({"url": url}, {"url": url, "ca_file": certificate})
        with pytest.raises(DeliveryError, match="ca_file"):
            default.send(EventRecord(create_event()))
        trusting.send(EventRecord(create_event()))
    assert len(requests) == 1


@pytest.fixture
def broker(require, certificate, tmp_path):
    """A mosquitto process, its plain port and its TLS port."""
    program = require(shutil.which("mosquitto"), "the MQTT broker mosquitto")
    port, tls_port = find_free_port(), find_free_port()
    (config := tmp_path / "mosquitto.conf").write_text(
        f"user root\nallow_anonymous true\nlistener {port} 127.0.0.1\n"
        f"listener {tls_port} 127.0.0.1\ncertfile {certificate}\nkeyfile {certificate}\n"
    )

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", tls_port)):
            return True

    with subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            yield process, port, tls_port
        finally:
            process.kill()


def get_events(messages):
    return [json.loads(payload) for topic, payload in messages if topic == "clpd/gate/pass"]


@pytest.mark.slow
def test_mqtt_over_tls_reports_each_cameras_availability(broker, certificate, start_replica):
    _, port, tls_port = broker
    config, availability = (
        {"host": "127.0.0.1", "port": tls_port, "tls": True},
        {"gate": True, "yard": True},
    )
    replica = start_replica(MEMORY, [MqttSink(MqttConfig(**config), lambda: availability)])
    replica.publish()
    wait_until(lambda: "ca_file" in (replica.workers[0].problem or ""))
    with subscribe_to_broker(port) as messages:
        sink = MqttSink(MqttConfig(**config, ca_file=certificate), lambda: availability)
        event_id = (replica := start_replica(MEMORY, [sink])).publish(label="Van")
        [event] = wait_until(lambda: get_events(messages))
        assert (event["id"], event["label"], event["late"], "crop" in event["plate"]) == (
            event_id,
            "Van",
            False,
            False,
        )

        def is_available(camera):
            latest = dict(messages)
            sensor = json.loads(
                latest.get(f"homeassistant/sensor/clpd_{camera}/plate/config", "{}")
            )
            return sensor.get("availability_mode") == "all" and all(
                latest.get(each["topic"]) == b"online" for each in sensor["availability"]
            )

        wait_until(lambda: is_available("gate") and is_available("yard"))
        availability["yard"] = False
        wait_until(lambda: not is_available("yard"))
        assert is_available("gate")
        replica.stop()
        wait_until(lambda: not is_available("gate"))


@pytest.mark.slow
def test_unacknowledged_mqtt_event_is_resent_as_late(broker, start_replica, monkeypatch):
    process, port, _ = broker
    sink = MqttSink(MqttConfig(host="127.0.0.1", port=port), lambda: {"gate": True})
    with subscribe_to_broker(port) as messages:
        replica = start_replica(MEMORY, [sink])
        wait_until(lambda: ("clpd/status", b"online") in messages)
        with monkeypatch.context() as patch:
            patch.setattr("clpd.cameras.mqtt.ACKNOWLEDGEMENT_TIMEOUT_SECONDS", 0.1)
            process.send_signal(signal.SIGSTOP)
            event_id = replica.publish()
            wait_until(lambda: replica.workers[0].failed_count)
        monkeypatch.setattr("clpd.events.records.LATE_AFTER", timedelta(0))
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: any(event["late"] for event in get_events(messages)))
        assert {event["id"] for event in get_events(messages)} == {event_id}
        assert dict(messages)["clpd/status"] == b"online"
