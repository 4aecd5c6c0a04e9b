"""The real service between a camera and its sinks, all on loopback."""

import io
import json
import shutil
import socket
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import parse_qs, urlsplit

import httpx
import psutil
import pytest
from PIL import Image

from benchmarks.serving import run_server
from benchmarks.streams import PASSWORD, find_free_port, run_broker, run_rtsp_camera, write_h264
from clpd.text.alphabet import normalize_text
from tests.clips import RATE, Vehicle, render_frames, serve_mjpeg
from tests.events.support import run_receiver, subscribe_to_broker
from tests.support import wait_until

pytestmark = pytest.mark.slow

# It stops at the gate, so that a busy machine misses nothing.
CAR = Vehicle(1, [(0.3, 250, 150, 90), (1, 320, 240, 150), (99, 320, 240, 150)])


@pytest.fixture(scope="module")
def frames():
    return list(render_frames([CAR], 4))


def iter_stream_events(response):
    return (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def read_first_event(http, last_event_id):
    with http.stream("GET", "/events", headers={"last-event-id": last_event_id}) as response:
        return next(iter_stream_events(response))


def remove_late_flag(event):
    """Its value depends on the machine's speed."""
    return {name: value for name, value in event.items() if name != "late"}


def test_rtsp_event_reaches_every_sink(require, frames, tmp_path, monkeypatch):
    require(shutil.which("mediamtx"), "the RTSP server mediamtx")
    require(shutil.which("mosquitto"), "the MQTT broker mosquitto")
    camera_port, broker_port, late_port = (find_free_port() for _ in range(3))
    monkeypatch.setenv("GATE_PASSWORD", PASSWORD)
    (tmp_path / "known.csv").write_text(f"plate,label\n{CAR.text},The van")
    with ExitStack() as stack:
        stack.enter_context(run_broker(broker_port))
        messages = stack.enter_context(subscribe_to_broker(broker_port))
        url, requests = stack.enter_context(run_receiver([503]))
        (config := tmp_path / "cameras.toml").write_text(f"""
            known_plates = "known.csv"
            [cameras.gate]
            url = "rtsp://viewer:${{GATE_PASSWORD}}@127.0.0.1:{camera_port}/gate"
            [cameras.refused]
            url = "rtsp://viewer:secret-wrong@127.0.0.1:{camera_port}/gate"
            [[webhooks]]
            url = "http://me:secret@127.0.0.1:{late_port}/hook?key=secret"
            format = "plate-recognizer"
            [[webhooks]]
            url = "{url}"
            headers = {{authorization = "Token ${{GATE_PASSWORD}}"}}
            [mqtt]
            host = "127.0.0.1"
            port = {broker_port}
        """)
        flags = "--cameras", str(config), "--api-keys", "key", "--store-events", "memory"
        server = stack.enter_context(run_server(*flags, "--log-level", "debug", "--workers", "2"))
        http = stack.enter_context(
            httpx.Client(base_url=server.url, headers={"x-api-key": "key"}, timeout=60)
        )

        def get_states():
            return [camera["state"] for camera in http.get("/cameras").json()["cameras"]]

        wait_until(lambda: get_states() == ["silent", "silent"])
        with run_rtsp_camera(write_h264(tmp_path / "clip.mp4", frames, RATE), camera_port):
            event = read_first_event(http, "0")
            assert get_states()[1] == "silent"
            wait_until(lambda: ("clpd/gate/status", b"online") in messages)
        assert (normalize_text(event["text"]), event["label"]) == (
            normalize_text(CAR.text),
            "The van",
        )
        assert event["start"].endswith("Z")
        headers, body = wait_until(lambda: requests[1:])[0]
        assert remove_late_flag(json.loads(body)) == remove_late_flag(event)
        assert headers["authorization"] == f"Token {PASSWORD}"
        latest = dict(wait_until(lambda: "clpd/gate/pass" in dict(messages) and messages))
        assert json.loads(latest["clpd/gate/pass"])["id"] == event["id"]
        assert latest["clpd/gate/crop"].startswith(b"\xff\xd8")
        assert (latest["clpd/status"], latest["clpd/refused/status"]) == (b"online", b"offline")
        wait_until(lambda: dict(messages)["clpd/gate/status"] == b"offline")

        output = http.get("/metrics").text + http.get("/cameras").text
        assert 'clpd_deliveries_waiting{receiver="webhook-1"} 1.0' in output
        http.get("/events/search", params={"plate": event["text"]}).raise_for_status()
        # The unavailable receiver returns only after the stop has begun.
        with http.stream("GET", "/events", headers={"last-event-id": event["id"]}) as response:
            server.process.terminate()
            assert event["id"] not in [each["id"] for each in iter_stream_events(response)]
        _, late_requests = stack.enter_context(run_receiver(port=late_port))
        server.process.wait(60)
        [result] = json.loads(parse_qs(late_requests[0][1].decode())["json"][0])["data"]["results"]
        assert result["plate"] == event["text"].lower()
        wait_until(lambda: ("clpd/status", b"offline") in messages)
        log = server.log.read_text()
        assert '"camera problem", "camera": "refused"' in log
        assert "secret" not in output + log
        assert event["text"] not in log


def test_cameras_spread_over_workers_and_restart_with_them(frames, tmp_path):
    with serve_mjpeg(frames) as north_url, serve_mjpeg(frames) as south_url:
        (config := tmp_path / "cameras.toml").write_text(f"""
            [cameras.north]
            url = "{north_url}"
            save_frames = true
            [cameras.south]
            url = "{south_url}"
        """)
        with (
            run_server("--cameras", str(config), "--workers", "2") as server,
            httpx.Client(base_url=server.url, timeout=60) as http,
        ):

            def find_client(url):
                """Return the service's process that is connected to a camera, or None."""
                port = urlsplit(url).port
                for process in server.processes:
                    with suppress(psutil.NoSuchProcess):
                        if any(c.raddr and c.raddr.port == port for c in process.net_connections()):
                            return process
                return None

            def get_north_events():
                return http.get("/events/search?camera=north").json()["events"]

            def get_counter(name):
                return [camera[name] for camera in http.get("/cameras").json()["cameras"]]

            north, south = (wait_until(partial(find_client, url)) for url in (north_url, south_url))
            assert {north, south} == set(server.process.children())
            [event] = wait_until(get_north_events)
            frame = http.get(f"/events/{event['id']}/frame").content
            assert Image.open(io.BytesIO(frame)).size == frames[0].shape[1::-1]
            wait_until(lambda: get_counter("passes") == [1, 1])
            north.kill()
            wait_until(lambda: len(get_north_events()) == 2)
            wait_until(lambda: get_counter("passes") == [2, 1])
            assert south.is_running()


def test_occupied_port_is_named_by_a_service_with_cameras(tmp_path):
    (config := tmp_path / "cameras.toml").write_text('[cameras.gate]\nurl = "rtsp://127.0.0.1:9"')
    with socket.create_server(("127.0.0.1", 0)) as other:
        flags = "--cameras", str(config), "--port", str(other.getsockname()[1]), "--workers", "1"
        with pytest.raises(RuntimeError, match="Cannot listen") as error, run_server(*flags):
            pass
    assert "Traceback" not in str(error.value)


def test_events_survive_sigkill_of_the_service(frames, tmp_path):
    webhook_port, events = find_free_port(), [{"id": "0"}]
    config = tmp_path / "cameras.toml"
    flags = "--cameras", str(config), "--data-directory", str(tmp_path / "data"), "--workers", "1"

    def write_config(camera_url):
        config.write_text(f"""
            [cameras.gate]
            url = "{camera_url}"
            role = "entry"
            save_frames = true
            [[webhooks]]
            url = "http://127.0.0.1:{webhook_port}/"
        """)

    for _ in range(2):
        with serve_mjpeg(frames) as camera_url:
            write_config(camera_url)
            with (
                run_server(*flags) as server,
                httpx.Client(base_url=server.url, timeout=60) as http,
            ):
                events.append(read_first_event(http, events[-1]["id"]))
                server.process.kill()
    expected = [remove_late_flag(event) for event in events[1:]]
    with run_receiver(port=webhook_port) as (_, requests), run_server(*flags) as server:
        wait_until(lambda: len(requests) >= 2)
        assert [remove_late_flag(json.loads(body)) for _, body in requests[:2]] == expected
        frame = httpx.get(f"{server.url}/events/{expected[0]['id']}/frame", timeout=60).content
        assert Image.open(io.BytesIO(frame)).size == frames[0].shape[1::-1]
        assert httpx.get(f"{server.url}/visits", timeout=60).json()["inside"] == 1
