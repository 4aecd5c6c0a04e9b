import base64
import json
import socket
from types import SimpleNamespace

import httpx
import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from clpd.errors import OptionError
from clpd.server.access import ApiKeys, check_event_access, is_host_allowed
from clpd.server.logs import format_exception
from clpd.server.settings import Settings, load_settings
from tests.support import wait_until


def test_every_image_route_requires_api_key(make_app, jpeg):
    api = make_app(api_keys="one, two")
    paths = api.get("/openapi.json").json()["paths"]
    image_paths = [path for path, item in paths.items() if "requestBody" in item.get("post", {})]
    assert len(image_paths) == 7
    basic = "Basic " + base64.b64encode(b"anyone:two").decode()
    rejected = [
        {},
        {"x-api-key": "on"},
        {"x-api-key": "é".encode()},
        {"authorization": "Basic one"},
    ]
    accepted = [
        {"x-api-key": "one"},
        *({"authorization": each} for each in ("bearer two", "Token one", basic)),
    ]
    for path in [*image_paths, "/preview", "/v1/plate-reader", "/v1/image/alpr"]:
        files = {"images" if "batch" in path else "image": jpeg}
        statuses = [
            api.post(path, files=files, headers=each).status_code for each in rejected + accepted
        ]
        assert statuses == [403 if "plate-reader" in path else 401] * 4 + [200] * 4, path
    assert api.get("/cameras").status_code == api.get("/events").status_code == 401
    assert "missing" in api.post("/detect").json()["detail"]
    assert "wrong" in api.post("/detect", headers=rejected[1]).json()["detail"]
    assert api.get("/health").status_code == api.get("/metrics").status_code == 200


def test_the_key_is_checked_before_the_body_is_read(make_app):
    def body():
        pytest.fail("the body was read")
        yield b""

    assert make_app(api_keys="one").post("/detect", content=body()).status_code == 401


@pytest.mark.parametrize(
    ("settings", "allowed"), [({}, None), ({"cors_origins": "http://a.test"}, "http://a.test")]
)
def test_cors_only_when_configured(make_app, settings, allowed):
    response = make_app(**settings).get("/health", headers={"origin": "http://a.test"})
    assert response.headers.get("access-control-allow-origin") == allowed


@pytest.mark.slow
def test_logs_are_json_with_request_id_and_no_request_data(server, jpeg):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
        generated_id = http.get("/Secret%0Apath", headers={"x-request-id": 'a" b'}).headers[
            "x-request-id"
        ]
        http.get("/cameras?plate=Secret")
        metrics = http.get("/metrics").text
        response = http.post(
            "/detect?read=true",
            files={"image": ("Secret.jpg", jpeg)},
            headers={"x-request-id": "r-1"},
        )
    log = wait_until(lambda: '"r-1"' in (text := server.log.read_text()) and text)
    entries = {entry.get("request_id"): entry for entry in map(json.loads, log.splitlines())}
    assert (entries["r-1"]["route"], entries[generated_id]["route"]) == ("/detect", "other")
    assert generated_id.isalnum()
    assert "Secret" not in log + metrics
    assert response.json()["plates"][0]["text"] not in log


def test_flags_override_variables_and_empty_variables_are_unset():
    environment = {
        "CLPD_PORT": "1",
        "CLPD_THREADS": " 3\r",
        "CLPD_API_KEYS": "",
        "CLPD_SERVICE_HOST": "x",
    }
    settings = load_settings(environment, {"port": "2"})
    assert (settings.port, settings.threads, settings.api_keys) == (2, 3, [])


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"CLPD_PORT": "http"}, "CLPD_PORT"),
        ({"CLPD_API_KEY": "secret"}, "Did you mean CLPD_API_KEYS"),
        ({"CLPD_API_KEYS": ","}, "at least one"),
        ({"CLPD_ALLOWED_HOSTS": "http://gate.lan:8000"}, "without a scheme or port"),
        ({"CLPD_WORKERS": "3", "CLPD_THREADS": "2"}, "CLPD_WORKERS: each worker needs a thread"),
    ],
)
def test_invalid_setting_error_names_the_variable(environment, cause):
    with pytest.raises(OptionError, match=cause):
        load_settings(environment, {})


@pytest.mark.parametrize(
    ("host", "is_allowed"),
    [
        *((host, True) for host in ("localhost:8000", "LocalHost.", "127.0.0.1:80", "[::1]:8000")),
        *((host, True) for host in ("[::1]", "192.168.1.5", "clpd:8000", socket.gethostname())),
        *((host, True) for host in ("clpd.default.svc", "clpd.cars.svc.cluster.local:8000")),
        *((host, True) for host in ("gate.example.com:443", "nvr.lan")),
        *((host, False) for host in ("other.test", "localhost.other.test", "clpd.other.test")),
        *((host, False) for host in ("127.0.0.1.other.test", "x.gate.example.com", "plan", "")),
    ],
)
def test_host_names(host, is_allowed):
    settings = load_settings({"CLPD_ALLOWED_HOSTS": "Gate.Example.com, *.lan"}, {})
    assert is_host_allowed(host, settings.allowed_hosts) == is_allowed


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({}, 403),
        ({"allowed_hosts": "other.test"}, None),
        ({"api_keys": "one"}, None),
        ({"api_keys": "two"}, 401),
        ({"cameras": None}, None),
        ({"cameras": None, "database_url": "postgresql://127.0.0.1/unused"}, 403),
    ],
)
def test_event_access_from_unknown_host(settings, status):
    settings = Settings(**{"cameras": "unused.toml"} | settings)
    service = SimpleNamespace(settings=settings, keys=ApiKeys(settings.api_keys))
    app = FastAPI()
    app.state.service = service
    app.get("/events", dependencies=[Depends(check_event_access)])(lambda: None)
    response = TestClient(app, "http://other.test").get("/events", headers={"x-api-key": "one"})
    assert response.status_code == (status or 200)


def test_logged_exception_omits_messages_that_can_quote_plate_text():
    text = "".join(["AB12", "CDE"])

    def fail():
        try:
            int(text)
        except ValueError as error:
            raise OSError("No space left on device") from error

    with pytest.raises(OSError, match="No space") as caught:
        fail()
    logged = format_exception(caught.value)
    assert "OSError: No space left on device" in logged
    assert "ValueError" in logged
    assert text not in logged
