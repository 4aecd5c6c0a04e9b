"""`clpd serve` with several worker processes behaves as one service."""

import base64
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.serving import run_server
from tests.support import assert_problem, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with run_server("--workers", "2", "--threads", "2", "--max-queue", "2") as running:
        yield running


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        wait_until(lambda: get_metric(client, "clpd_worker_processes") == 2)
        yield client


def get_metric(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(each.value for family in families for each in family.samples if each.name == name)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_responses_equal_those_of_a_single_process(client, api, jpeg):
    long_json = {"image": base64.b64encode(jpeg + bytes(2**20)).decode()}
    expected = api.post("/detect?read=true", content=jpeg).json()["plates"]
    assert client.post("/detect?read=true", content=jpeg).json()["plates"] == expected
    assert client.post("/detect?read=true", json=long_json).json()["plates"] == expected
    for path, content in ("/redact", jpeg), ("/preview", jpeg), ("/detect", jpeg[:5000]):
        assert client.post(path, content=content).content == api.post(path, content=content).content
    assert_problem(client.post("/detect", json={"image": "!" * 2**21}), 422, "base64")
    response = client.post("/v1/plate-reader/", data={"upload": long_json["image"]})
    assert len(response.json()["results"]) == 2


def test_one_scrape_covers_all_workers(server, client, jpeg):
    names = "clpd_photos_total", "clpd_batch_size_sum"
    before = [get_metric(client, name) for name in names]
    client.post("/detect/batch", files=[("images", jpeg)] * 9).raise_for_status()
    assert [get_metric(client, name) - 9 for name in names] == before
    resident_megabytes = get_metric(client, "process_resident_memory_bytes") / 2**20
    assert resident_megabytes == pytest.approx(server.megabytes, rel=0.1)


def test_queue_limit_is_global_and_a_dead_worker_fails_only_its_requests(server, client, jpeg):
    victim, survivor = server.process.children()
    victim.suspend()
    survivor.suspend()
    with ThreadPoolExecutor(4) as pool:
        try:
            futures = [pool.submit(client.post, "/detect", content=jpeg) for _ in range(4)]
            wait_until(lambda: get_metric(client, "clpd_queue_depth") == 2)
            assert_problem(client.post("/detect", content=jpeg), 503, "max_queue")
        finally:
            victim.kill()
            survivor.resume()
    assert sorted(future.result().status_code for future in futures) == [200, 200, 500, 500]
    assert client.get("/health").status_code == 200
    wait_until(lambda: get_metric(client, "clpd_worker_restarts_total") == 1)


def test_workers_ignore_sigterm_and_exit_when_the_main_process_is_killed(jpeg):
    with run_server("--workers", "2") as server:
        workers = server.process.children()
        for worker in workers:
            worker.send_signal(signal.SIGTERM)
        httpx.post(f"{server.url}/detect", content=jpeg, timeout=60).raise_for_status()
        assert [has_exited(worker) for worker in workers] == [False, False]
        server.process.kill()
        wait_until(lambda: all(map(has_exited, workers)))
