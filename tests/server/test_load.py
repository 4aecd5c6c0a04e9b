"""Behaviour at the limits. A `Gate` fixes the order of events, so no test depends on speed."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from benchmarks.serving import run_server
from clpd.imaging.crops import encode_image
from clpd.server.run import Server
from clpd.server.service import Service
from clpd.server.settings import Settings
from clpd.synthetic.scenes import Car, draw_street
from tests.support import (
    Gate,
    assert_corners_match,
    assert_problem,
    get_corners,
    wait_until,
    wrap_network,
)


def start_upload(port, length, content, path=b"/detect"):
    connection = socket.create_connection(("127.0.0.1", port), 60)
    connection.sendall(
        b"POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (path, length) + content
    )
    return connection


@pytest.fixture
def blocked(detector, jpeg):
    """A real server whose only worker is blocked on one image."""
    gate = Gate()
    settings = Settings(port=0, threads=1, max_queue=2, upload_memory_mb=1)
    service = Service(settings, wrap_network(detector.model, "finder", gate))
    server = Server(service)
    thread = threading.Thread(target=server.run)
    thread.start()
    port = httpx.URL(wait_until(lambda: server.url)).port
    gate.close()
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
        start_upload(port, len(jpeg), jpeg),
    ):
        gate.reached.wait(60)
        yield SimpleNamespace(gate=gate, service=service, port=port, http=http)
        gate.open()
    server.should_exit = True
    thread.join()


def test_full_queue_returns_503_while_health_and_metrics_respond(blocked, jpeg):
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(blocked.http.post, "/detect", content=jpeg) for _ in range(2)]
        wait_until(lambda: blocked.service.dispatcher.queue_depth == 2)
        rejected = blocked.http.post("/detect", content=jpeg)
        health, metrics = blocked.http.get("/health"), blocked.http.get("/metrics").text
        blocked.gate.open()
    assert_problem(rejected, 503, "waiting")
    assert rejected.headers["retry-after"] == "1"
    assert health.status_code == 200
    assert "clpd_queue_depth 2.0" in metrics
    assert 'clpd_shed_requests_total{reason="queue"} 1.0' in metrics
    assert [future.result().status_code for future in waiting] == [200, 200]


def test_uploads_are_bounded_by_memory(blocked):
    assert_problem(blocked.http.post("/detect", content=bytes(2**20)), 503, "memory")
    assert_problem(blocked.http.post("/detect", content=iter([bytes(2**16)] * 16)), 503, "memory")


def test_queued_job_is_removed_on_disconnect(blocked, jpeg):
    with start_upload(blocked.port, len(jpeg), jpeg):
        wait_until(lambda: blocked.service.dispatcher.queue_depth == 1)
    wait_until(lambda: 'reason="client_gone"} 1.0' in blocked.http.get("/metrics").text)
    assert blocked.service.dispatcher.queue_depth == 0


def test_stalled_uploads_hold_no_slot(blocked, jpeg):
    blocked.gate.open()
    stalled = [start_upload(blocked.port, 900_000, b"x") for _ in range(20)]
    response = blocked.http.post("/detect", content=jpeg)
    for connection in stalled:
        connection.close()
    assert response.status_code == 200
    wait_until(lambda: blocked.service.buffer_budget.reserved_bytes == 0)


def test_stalled_upload_is_evicted_under_memory_pressure(blocked, jpeg):
    blocked.gate.open()
    wait_until(lambda: blocked.service.buffer_budget.reserved_bytes == 0)
    with start_upload(blocked.port, 2**20, bytes(2**20 - 10)) as stalled:
        wait_until(lambda: blocked.service.buffer_budget.reserved_bytes == 2**20 - 10)
        wait_until(lambda: blocked.http.post("/detect", content=jpeg).status_code == 200)
        assert stalled.recv(12) == b"HTTP/1.1 408"


def test_running_job_stops_on_disconnect(blocked):
    blocked.gate.open()
    wait_until(lambda: blocked.service.buffer_budget.reserved_bytes == 0)
    content = encode_image(np.zeros((2000, 2000, 3), np.uint8), "png")
    blocked.gate.close()
    with start_upload(blocked.port, len(content), content, b"/redact"):
        blocked.gate.reached.wait(60)
    wait_until(lambda: 'reason="client_gone"} 1.0' in blocked.http.get("/metrics").text)
    blocked.gate.open()
    blocked.service.dispatcher.scheduler.close()
    assert blocked.gate.batch_sizes == [1]


def test_maximum_batch_completes_with_short_queue(make_app, detector, jpeg, monkeypatch):
    """Inference advances a fake clock, so that the batch takes several times queue_timeout."""
    clock = [0.0]
    monkeypatch.setattr(
        "clpd.scheduling.scheduler.time", SimpleNamespace(monotonic=lambda: clock[0])
    )
    monkeypatch.setattr(
        "clpd.scheduling.batching.time",
        SimpleNamespace(monotonic=lambda: clock[0], perf_counter=float),
    )

    def advance_clock(network, batch):
        clock[0] += len(batch) / 2
        return network(batch)

    api = make_app(wrap_network(detector.model, "finder", advance_clock), threads=1, max_queue=2)
    results = api.post("/detect/batch?read=true", files=[("images", jpeg)] * 64).json()["results"]
    assert [len(result.get("plates", ())) for result in results] == [2] * 64
    assert clock[0] > 4 * Settings().queue_timeout


@pytest.mark.slow
def test_stalled_upload_times_out():
    with (
        run_server("--upload-timeout", "0.2") as server,
        start_upload(server.port, 99, b"x") as upload,
    ):
        assert upload.recv(12) == b"HTTP/1.1 408"


@pytest.mark.slow
def test_sigterm_finishes_an_accepted_request(jpeg):
    def is_closed(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    with run_server() as server, start_upload(server.port, len(jpeg), jpeg[:100]) as upload:
        wait_until(lambda: "upload_bytes 100" in httpx.get(f"{server.url}/metrics").text)
        server.process.terminate()
        wait_until(lambda: is_closed(server.port))
        upload.sendall(jpeg[100:])
        assert upload.recv(12) == b"HTTP/1.1 200"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dead_inference_thread_fails_health_check(make_app, detector, jpeg):
    exit_flags = []
    api = make_app(
        wrap_network(
            detector.model, "finder", lambda run, batch: sys.exit() if exit_flags else run(batch)
        )
    )
    assert api.get("/health/live").status_code == 200
    exit_flags.append(True)
    assert api.post("/detect", content=jpeg).status_code == 500
    wait_until(lambda: api.get("/health/live").status_code == 503)
    assert api.get("/health").status_code == 503


def test_faulted_runtime_fails_health_check_until_it_recovers(make_app, detector, jpeg):
    faults = []

    def fail_while_faulted(network, batch):
        if faults:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return network(batch)

    api = make_app(wrap_network(detector.model, "refiner", fail_while_faulted))
    faults.append(True)
    assert api.post("/detect", content=jpeg).status_code == 500
    wait_until(lambda: api.get("/health/live").status_code == 503)
    assert_problem(api.get("/health"), 503, "no longer runs")
    faults.clear()
    wait_until(lambda: api.get("/health/live").status_code == 200)


@pytest.mark.slow
def test_concurrent_responses_match_their_requests(server):
    cars = [Car((100 + 12 * n, 220), 90) for n in range(24)]
    streets = [draw_street(n, (480, 360), [car]) for n, car in enumerate(cars)] * 4
    with (
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http,
        ThreadPoolExecutor(16) as pool,
    ):
        responses = pool.map(
            lambda s: http.post("/detect", content=encode_image(s.pixels, "jpeg")), streets
        )
        for street, response in zip(streets, responses, strict=True):
            assert_corners_match(get_corners(response), street.corners)
