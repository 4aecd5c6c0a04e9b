"""The history over HTTP and in the Python clients, with events published by hand."""

import asyncio
import json
from base64 import b64decode

import httpx
import pytest

from benchmarks.event_data import create_event
from clpd import AsyncClient, Client
from clpd.errors import OptionError, ServiceError
from clpd.events.records import EventRecord, Frame
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore
from tests.events.support import get_past_time
from tests.support import assert_problem, wait_until

ROUTES = [
    *(("GET", path) for path in ("/cameras", "/events", "/events/search", "/visits")),
    *(("GET", f"/events/1{suffix}") for suffix in ("", "/crop", "/frame")),
    *(("DELETE", path) for path in ("/events/1", "/events?plate=A")),
]


@pytest.fixture
def make_history_app(make_app, tmp_path, monkeypatch):
    """A factory of services whose one camera never connects."""
    for method in "start", "join":
        monkeypatch.setattr(f"clpd.video.camera.Camera.{method}", lambda *_: None)
    (tmp_path / "known.csv").write_text("plate,label\nAB12CDE,Van\nAB12*,Fleet")
    (config := tmp_path / "cameras.toml").write_text(
        'known_plates = "known.csv"\n[cameras.gate]\nurl = "rtsp://camera.test"\nrole = "entry"'
    )
    return lambda **settings: make_app(cameras=config, data_directory=tmp_path / "data", **settings)


def publish(api, *arguments, frame=None, **fields):
    event = create_event(*arguments, has_frame=frame is not None, **fields)
    api.app.state.service.camera_manager.journal.append(EventRecord(event, frame))
    return event.id


def test_service_without_cameras_opens_no_database(make_app, tmp_path):
    api = make_app(data_directory=tmp_path / "data")
    assert_problem(api.get("/events/search"), 422, "--cameras")
    assert_problem(api.get("/events"), 422, "--cameras")
    assert api.get("/cameras").json()["history"] is False
    assert not (tmp_path / "data").exists()


def test_detect_stores_nothing_in_a_service_with_cameras(make_history_app, jpeg):
    api = make_history_app()
    assert api.post("/detect?read=true", content=jpeg).json()["plates"]
    assert api.get("/events/search").json() == {"events": [], "next_cursor": None}


@pytest.mark.slow
def test_service_without_cameras_reads_a_shared_history(
    make_app, postgresql_settings, start_replica
):
    event_id = start_replica(postgresql_settings).publish()
    api = make_app(database_url=postgresql_settings.database_url)
    assert api.get(f"/events/{event_id}").json()["text"] == "AB12CDE"


@pytest.mark.slow
def test_duplicate_camera_name_is_reported(make_history_app, postgresql_settings, start_replica):
    api = make_history_app(database_url=postgresql_settings.database_url)
    assert 'clpd_camera_duplicate{camera="gate"} 0.0' in api.get("/metrics").text
    other = start_replica(postgresql_settings)
    assert "Another replica" in wait_until(
        lambda: api.get("/cameras").json()["cameras"][0]["problem"]
    )
    assert 'clpd_camera_duplicate{camera="gate"} 1.0' in api.get("/metrics").text
    wait_until(lambda: other.journal.duplicate_cameras == {"gate"})


@pytest.mark.parametrize(("settings", "status"), [({"api_keys": "key"}, 401), ({}, 403)])
def test_every_route_checks_access(make_history_app, settings, status):
    api = make_history_app(**settings)
    statuses = {api.request(*route, headers={"host": "other.test"}).status_code for route in ROUTES}
    assert statuses == {status}


def test_search_view_and_delete(make_history_app, caplog):
    caplog.set_level("DEBUG", "clpd")
    api = make_history_app()
    event_id = publish(api, frame=Frame(4, 3, b"frame"), role="entry")
    other_id = publish(api, "XY99ZZZ")
    since = get_past_time(hours=1).isoformat()  # its + is not escaped below
    response = api.get(f"/events/search?plate=ab13cd&fuzzy=true&camera=&since={since}")
    assert response.headers["cache-control"] == "no-store"
    [event] = response.json()["events"]
    assert (event["id"], response.json()["next_cursor"]) == (event_id, None)
    detail = api.get(f"/events/{event_id}").json()
    assert (b64decode(detail.pop("frame")["base64"]), detail) == (b"frame", event)
    assert [api.get(f"/events/{event_id}/{name}").content for name in ("crop", "frame")] == [
        b"crop",
        b"frame",
    ]
    assert_problem(api.get(f"/events/{other_id}/frame"), 404, "save_frames")
    assert api.get("/visits?status=inside").json()["visits"][0]["entry"] == event
    assert api.get("/events/search?format=csv").text.count("\r\n") == 3

    assert api.delete("/events?plate=AB12").json() == {"deleted": 0}
    assert api.delete("/events?plate=ab12 cde").json() == {"deleted": 1}
    assert [each["id"] for each in api.get("/cameras").json()["passes"]] == [other_id]
    assert api.delete(f"/events/{other_id}").json() == {"deleted": 1}
    for path in other_id, "x", "9" * 30:
        assert_problem(api.get(f"/events/{path}"), 404, "No stored event")
        assert_problem(api.delete(f"/events/{path}"), 404, "No stored event")
    log = [vars(record) for record in caplog.records if record.name.startswith("clpd")]
    assert log
    assert "ab1" not in f"{log}{api.get('/metrics').text}".lower()


def test_invalid_parameters_are_named(make_history_app):
    api = make_history_app()
    for query, cause in {
        "plat=A": "plat: unknown name",
        "plate=--": "letters or digits",
        "plate=AB*": "wildcards",
        "plate=ABC&fuzzy=true": "at least 4",
        "since=yesterday": "since",
        "limit=501": "limit",
        "label=%00": "label",
        f"cursor={'9' * 19}": "cursor",
    }.items():
        assert_problem(api.get(f"/events/search?{query}"), 422, cause)
    for query in "", "?plate=", "?plate=A&fuzzy=true":
        assert api.delete(f"/events{query}").status_code == 422
    assert_problem(api.get("/events?after=x"), 422, "after")
    assert (
        api.get("/events/search?since=0001-01-01T00:00%2B14:00&until=9999-12-31").status_code == 200
    )


def test_stream_resumes_and_reports_a_gap(make_history_app):
    api = make_history_app()
    ids = [publish(api, end=get_past_time(hours=hours)) for hours in (26, 25, 1)]
    wait_until(lambda: len(api.get("/cameras").json()["passes"]) == 1)
    api.app.state.service.camera_manager.stop()  # so that the response ends
    start, gap, event = (
        api.get("/events", headers={"last-event-id": ids[0]}).text.strip().split("\n\n")
    )
    assert (start, gap) == (f"id: {ids[0]}", 'event: gap\ndata: {"reason": "expired"}')
    fields = dict(line.split(": ", 1) for line in event.splitlines())
    assert (fields["id"], json.loads(fields["data"])["late"]) == (ids[2], True)


def test_storage_and_allow_list_problems_are_reported(make_history_app, tmp_path):
    (tmp_path / "data").touch()
    api = make_history_app()
    event_id = publish(api)
    health, status, metrics = (api.get(path) for path in ("/health", "/cameras", "/metrics"))
    assert (health.status_code, health.json()["status"]) == (200, "degraded")
    assert "data_directory" in health.json()["storage_problem"] == status.json()["storage_problem"]
    assert [event["id"] for event in status.json()["passes"]] == [event_id]
    assert status.json()["allow_list"]["skipped_rows"][0]["line"] == 3
    for sample in "storage_available 0", "storage_buffered_events 1", "allow_list_skipped_rows 1":
        assert f"clpd_{sample}.0" in metrics.text
    assert_problem(api.get("/events/search?format=csv"), 503, "data_directory")
    assert api.get(f"/events/{event_id}").status_code == 200
    (tmp_path / "data").unlink()
    wait_until(lambda: api.get("/health").json()["status"] == "ok")
    assert len(api.get("/events/search").json()["events"]) == 1


@pytest.mark.parametrize(
    "url", ["postgresql://me:se@cret@db/x", "postgres://me:cret/x@db/x", "postgres://me:%cret@db"]
)
def test_invalid_database_url_is_not_quoted(url):
    with pytest.raises(OptionError, match="percent-encode") as error:
        EventStore(StorageSettings(database_url=url))
    assert "cret" not in str(error.value)


@pytest.mark.parametrize("is_async", [False, True])
def test_clients(make_history_app, is_async):
    api = make_history_app()
    ids = [publish(api, text, role="entry") for text in ("AB12CDE", "AB12CDE", "AB99ZZZ")]
    client = AsyncClient() if is_async else Client()
    transport = httpx.ASGITransport(api.app)
    client._http = (
        httpx.AsyncClient(transport=transport, base_url="http://localhost") if is_async else api
    )

    async def resolve(result):
        return await result if is_async else result

    async def exercise():
        events = client.iter_events(plate="AB", limit=2, since=get_past_time(hours=1))
        assert [e.id for e in ([e async for e in events] if is_async else events)] == ids[::-1]
        assert (await resolve(client.get_event(ids[0]))).frame is None
        assert (await resolve(client.list_visits(status="no_exit"))).inside == 2
        assert (await resolve(client.export_events(plate="99"))).count(b"\n") == 2
        with pytest.raises(ServiceError, match="wildcards"):  # the body of a streamed response
            await resolve(client.export_events(plate="9*"))
        assert await resolve(client.erase_plate("AB12 CDE")) == 2
        await resolve(client.delete_event(ids[2]))
        assert (await resolve(client.search_events())).events == []
        with pytest.raises(ServiceError, match="No stored event"):
            await resolve(client.get_event(ids[2]))

    asyncio.run(exercise())
