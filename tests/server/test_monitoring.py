import json
import re
import shutil
import subprocess
from contextlib import suppress

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.serving import run_server
from benchmarks.streams import find_free_port
from tests.support import ROOT, wait_until

DASHBOARD = ROOT / "docker/grafana/provisioning/dashboards/clpd.json"
CONFIG = ROOT / "docker/prometheus"


@pytest.fixture
def promtool(require):
    path = require(shutil.which("promtool"), "Prometheus")
    return lambda *arguments, **options: subprocess.run([path, *arguments], **options).returncode


def test_counters_cover_all_threads(make_app, jpeg):
    api = make_app(threads=3)
    api.post("/detect/batch", files=[("images", jpeg)] * 9)
    api.post("/detect")
    for name in "ab":
        api.get(f"/{name}")
        api.post(f"/v1/vision/custom/{name}")
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(api.get("/metrics").text)
        for sample in family.samples
    }
    assert (values["clpd_photos_total",], values["clpd_batch_size_sum",]) == (9, 10)
    assert values["clpd_plates_total",] == values["clpd_plate_confidence_count",] == 18
    assert values["clpd_stage_duration_seconds_count", "decode"] == 9
    assert values["clpd_requests_total", "/detect", "422"] == 1
    assert values["clpd_requests_total", "other", "404"] == 2
    assert values["clpd_requests_total", "/v1/vision/custom/{name}", "400"] == 2


@pytest.mark.slow
def test_promtool_accepts_the_metrics_the_config_and_the_alerts(promtool, server, jpeg):
    httpx.post(f"{server.url}/detect", content=jpeg, timeout=60)
    assert promtool("check", "metrics", input=httpx.get(f"{server.url}/metrics").content) == 0
    assert promtool("check", "config", CONFIG / "prometheus.yml") == 0
    assert promtool("test", "rules", ROOT / "tests/alerts_test.yml") == 0


@pytest.fixture
def server(tmp_path):
    """A service whose camera and webhook are both unreachable."""
    closed_url = f"http://127.0.0.1:{find_free_port()}"
    (config := tmp_path / "c.toml").write_text(
        f'[cameras.gate]\nurl="{closed_url}"\n[[webhooks]]\nurl="{closed_url}"'
    )
    with run_server("--cameras", str(config)) as running:
        yield running


@pytest.mark.slow
def test_a_real_prometheus_answers_every_dashboard_query(require, server, jpeg, tmp_path):
    executable = require(shutil.which("prometheus"), "Prometheus")
    shutil.copy(CONFIG / "alerts.yml", tmp_path)
    config = (
        (CONFIG / "prometheus.yml").read_text().replace("clpd:8000", f"127.0.0.1:{server.port}")
    )
    (tmp_path / "prometheus.yml").write_text(re.sub(r"\b15s", "1s", config))
    address = f"127.0.0.1:{find_free_port()}"
    httpx.post(f"{server.url}/detect", content=jpeg, timeout=60)

    def has_data(query):
        with suppress(httpx.HTTPError):
            response = httpx.get(f"http://{address}/api/v1/query", params={"query": query})
            return response.raise_for_status().json()["data"]["result"]

    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen([executable, *flags], cwd=tmp_path) as process:
        try:
            for panel in json.loads(DASHBOARD.read_text())["panels"]:
                for target in panel["targets"]:
                    assert wait_until(lambda target=target: has_data(target["expr"]))
        finally:
            process.terminate()
