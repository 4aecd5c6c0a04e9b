import csv
import os
import re
import shlex
import shutil
import socket
import tomllib
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.event_data import create_event
from benchmarks.serving import run_server
from clpd.cameras.config import Config
from clpd.events.records import EventRecord, Frame
from clpd.events.settings import StorageSettings
from clpd.events.store import EventStore
from clpd.imaging.decode import read_pixels
from tests.support import encode_with_pillow, to_pillow_image

expect.set_options(timeout=60_000)
pytestmark = pytest.mark.slow
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
VIEWPORT = {"width": 360, "height": 740}
FIRST_EVENT_TIME = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=6)


@pytest.fixture(scope="module")
def browser(require):
    path = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A phone-sized page. A script error, or a request to another host, fails the test."""
    page, errors = browser.new_page(viewport=VIEWPORT, timezone_id="Asia/Tokyo"), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))

    def reject_request(route):
        errors.append(route.request.url)
        route.abort()

    page.route(
        lambda url: url.startswith("http") and not url.startswith("http://127.0.0.1:"),
        reject_request,
    )
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def server_with_key():
    with run_server("--api-keys", "s3cret", "--workers", "1") as server:
        yield server


@pytest.fixture(scope="module")
def car_park(tmp_path_factory, jpeg):
    """A service with 55 stored events, whose cameras refuse connections."""
    directory = tmp_path_factory.mktemp("car-park")
    store = EventStore(StorageSettings(data_directory=directory / "data"))
    store.open()
    rows = [(f"ZZ{index}", "yard", None) for index in range(50)] + [
        ("AB12CDE", "in", "entry"),
        ("XY34ZAB", "in", "entry"),
        ("AB12CDE", "out", "exit"),
        ("KL55MNP", "yard", None),
        ("RS66TUV", "out", "exit"),
    ]
    for index, (text, camera, role) in enumerate(rows):
        end = FIRST_EVENT_TIME + timedelta(minutes=5 * index)
        label = "<b>Van</b>" if text == "AB12CDE" else None
        event = create_event(text, end=end, camera=camera, role=role, label=label, has_frame=True)
        store.insert(EventRecord(event, Frame(800, 600, jpeg)))
    store.database.close()
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"rtsp://127.0.0.1:{closed_port.getsockname()[1]}"
        (directory / "known.csv").write_text("plate,label\nAB12CDE,van\nXY34*,bus\n")
        (config := directory / "cameras.toml").write_text(
            f'known_plates = "known.csv"\n[cameras.in]\nurl = "{url}"\nrole = "entry"'
        )
        flags = "--cameras", str(config), "--data-directory", str(directory / "data")
        with run_server(*flags, "--api-keys", "s3cret", "--workers", "1") as server:
            yield server


def open_view(page, server, name):
    page.goto(server.url)
    page.get_by_label("API key").fill("s3cret")
    page.get_by_role("link", name=name).click()
    return page.locator(f"#{name.lower()}-view")


def upload_image(page, name, content):
    page.set_input_files("#files", {"name": name, "mimeType": "image/jpeg", "buffer": content})


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def read_camera_settings(page):
    content = tomllib.loads(page.locator(".toml").text_content().replace("${GATE_PASSWORD}", "x"))
    return Config.model_validate(content).cameras["gate"]


def assert_fits_viewport_width(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT["width"]


def test_uploaded_image_shows_its_plates_in_the_viewport(page, server, jpeg):
    name = "<img src=x onerror=alert(1)> it's $(mine).jpg"
    page.goto(server.url)
    expect(page.locator("#model")).to_contain_text("clpd-nano")
    upload_image(page, name, jpeg)
    expect(page.locator("polygon.plate")).to_have_count(2)
    expect(page.locator("svg text")).to_have_text(["1", "2"])
    expect(page.locator(".plates .success").first).to_be_in_viewport(ratio=1)
    expect(page.locator("svg")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("nav")).to_be_hidden()
    expect(page.locator(".plates img")).to_have_count(2)
    expect(page.locator("article h2")).to_have_text(name)
    assert f"@./{name}" in shlex.split(page.locator(".curl").text_content())
    assert_fits_viewport_width(page)
    page.get_by_role("slider", name="Minimum confidence").fill("1")
    expect(page.locator("polygon")).to_have_count(0)
    assert read_camera_settings(page).min_confidence == 1


@pytest.mark.parametrize(
    "event",
    [
        "new DragEvent('drop', {dataTransfer: data})",
        "new ClipboardEvent('paste', {clipboardData: data})",
    ],
)
def test_dropped_and_pasted_files_are_uploaded(page, server, jpeg, event):
    page.goto(server.url)
    page.evaluate(
        """bytes => { const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "car.jpg"));
            data.items.add(new File(["words"], "notes.txt"));
            dispatchEvent(EVENT); }""".replace("EVENT", event),
        list(jpeg),
    )
    expect(page.locator("polygon.plate")).to_have_count(2)
    expect(page.locator("article .error")).to_contain_text("not an image")


def test_typed_api_key_applies_without_submitting(page, server_with_key, jpeg):
    page.goto(server_with_key.url)
    upload_image(page, "car.jpg", jpeg)
    expect(page.locator("article .error")).to_contain_text("API key")
    assert "export your API key" in page.locator(".curl").text_content()
    page.get_by_label("API key").fill("“s3cret”")
    expect(page.locator("#service-error")).to_contain_text("wrong. It contains")
    page.get_by_label("API key").fill("s3cret")
    expect(page.locator("polygon.plate")).to_have_count(2)
    expect(page.locator("#service-error")).to_be_empty()
    assert "s3cret" not in page.locator(".curl").text_content()


def drag_on_image(page, start, end):
    """`start` and `end` are (x, y) as fractions of the displayed image."""
    page.locator("svg").scroll_into_view_if_needed()
    box = page.locator("svg image").bounding_box()
    for (x, y), press in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        press()


def test_rotation_and_areas_apply_to_settings_and_redaction(page, server, street):
    page.goto(server.url)
    upload_image(
        page, "car.tiff", encode_with_pillow(to_pillow_image(np.rot90(street.pixels)), "TIFF")
    )
    click_button(page, "Rotate")
    expect(page.locator("article .status")).to_contain_text("2 plates")
    click_button(page, "Draw an area to ignore")
    drag_on_image(page, (0.5, 0.1), (0.95, 0.9))
    expect(page.locator("polygon.plate")).to_have_count(1)
    camera = read_camera_settings(page)
    assert (camera.rotate, camera.frame_size) == (90, (600, 800))
    assert camera.ignore == [pytest.approx((60, 40, 540, 400), abs=6)]
    expected_parameter = "ignore=" + ",".join(f"{value:.0f}" for value in camera.ignore[0])
    assert expected_parameter in page.locator(".curl").text_content()
    click_button(page, "Draw the region")
    drag_on_image(page, (0.05, 0.3), (0.5, 0.95))
    with page.expect_download() as download, page.expect_response("**/redact?*") as response:
        click_button(page, "Download redacted")
    assert read_pixels(download.value.path()).shape == (800, 600, 3)
    area_count = int(response.value.headers["x-plates-redacted"])
    expect(page.locator(".redaction")).to_contain_text(f"car-redacted.png: {area_count} area")
    expect(page.locator(".redaction .warning")).to_contain_text(
        ["outside it stay", "ignored areas"]
    )
    expect(page.get_by_alt_text("The redacted image")).to_be_visible()
    click_button(page, "Clear the areas")
    expect(page.locator(".redaction")).to_be_empty()
    click_button(page, "Remove")
    expect(page.locator("article")).to_have_count(0)


def test_typed_options_apply_and_invalid_ones_keep_the_result(page, server):
    page.goto(server.url)
    click_button(page, "Try a sample image")
    expect(page.locator("polygon.plate")).to_have_count(3)
    uploads = []
    page.on("request", lambda request: request.method == "POST" and uploads.append(request.url))
    page.fill("#width", "2")
    expect(page.locator("#input-error")).to_contain_text("Minimum plate width")
    assert uploads == []
    with page.expect_response("**/detect?*min_plate_width=24*"):
        page.fill("#width", "24")
    expect(page.locator("#input-error")).to_be_empty()
    page.fill("#formats", "A" * 20)
    expect(page.locator("article .error")).to_contain_text("1 to 16 characters")
    expect(page.locator("polygon.plate").first).to_be_visible()
    assert len(uploads) == 2


def test_failures_name_their_cause_and_can_be_retried(page, server, jpeg, tmp_path):
    page.goto(server.url)
    pending_routes = []
    page.route("**/detect?*", lambda route: pending_routes.append(route))
    (path := tmp_path / "car.jpg").write_bytes(jpeg)
    with page.expect_request("**/detect?*"):
        page.set_input_files("#files", path)
    click_button(page, "Cancel")
    expect(page.locator("article .status")).to_have_text("Cancelled.")
    page.route(
        "**/detect?*",
        lambda route: route.fulfill(status=502, content_type="text/html", body="<h1>"),
    )
    click_button(page, "Try again")
    expect(page.locator("article .status")).to_contain_text("proxy, returned HTTP 502")
    path.write_bytes(jpeg * 2)
    os.utime(path, (1, 1))
    click_button(page, "Try again")
    expect(page.locator("article .status")).to_contain_text("has changed")


def test_dropped_directory_uploads_its_images(page, server, jpeg, tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day/car.jpg").write_bytes(jpeg)
    (tmp_path / "notes.txt").write_text("words")
    page.goto(server.url)
    session, data = (
        page.context.new_cdp_session(page),
        {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1},
    )
    for event_type in "dragEnter", "dragOver", "drop":
        session.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 100, "y": 20, "data": data}
        )
    expect(page.locator("article h2")).to_have_text(["car.jpg"])
    expect(page.locator("polygon.plate")).to_have_count(2)


def test_camera_states_follow_the_service(page, server):
    status, pending_routes = {"cameras": [], "passes": [], "sinks": []}, []
    gate = {"name": "gate", "state": "watching", "passes": 0, "dropped_frames": 0}
    page.clock.install()
    page.route("**/cameras", lambda route: route.fulfill(json=status))
    with page.expect_response("**/cameras"):
        page.goto(server.url)
    status["cameras"].append(gate)
    expect(page.locator("#statuses .success")).to_have_text("watching")

    with page.expect_request("**/cameras"):
        page.route("**/cameras", lambda route: pending_routes.append(route))
    page.clock.fast_forward(5000)
    expect(page.locator("#service-error")).to_contain_text("not responded")
    expect(page.locator("#statuses")).to_have_text("gate: unknown")

    gate.update(state="silent", problem="Connection refused.")
    status["storage_problem"] = "The disk is full."
    status["sinks"].append({"name": "mqtt", "problem": "Not authorized.", "waiting": 2})
    page.route("**/cameras", lambda route: route.fulfill(json=status))
    expect(page.locator("#statuses li")).to_contain_text(["refused", "2 events waiting", "is full"])
    expect(page.locator("#service-error")).to_be_empty()


def test_cameras_view_shows_skipped_rows_and_labels_as_text(page, car_park):
    view = open_view(page, car_park, "Cameras")
    expect(view.locator("#statuses")).to_contain_text("in: silent")
    expect(view.locator("#allow-list")).to_contain_text("Line 3: plate must be letters and digits")
    expect(view.locator(".event")).to_have_count(20)
    expect(view.locator(".event strong").filter(has_text="<b>Van</b>")).to_have_count(2)
    assert_fits_viewport_width(page)


def test_history_is_paginated_filtered_and_exported(page, car_park):
    view = open_view(page, car_park, "History")
    plates = view.locator(".plate-text")
    expect(plates).to_have_count(50)
    click_button(page, "Show more")
    expect(plates.last).to_have_text("ZZ0")
    expect(view.locator(".more")).to_be_hidden()
    assert_fits_viewport_width(page)

    view.get_by_label("One character may differ").check()
    view.get_by_label("Plate, or a part").fill("b13")
    expect(view.locator(".status")).to_contain_text("at least 4 characters")
    expect(plates).to_have_count(0)
    view.get_by_label("Plate, or a part").fill("b13 cd")
    expect(plates).to_have_text(["AB12CDE", "AB12CDE"])
    exit_time = (FIRST_EVENT_TIME + timedelta(minutes=5 * 52)).astimezone(ZoneInfo("Asia/Tokyo"))
    view.get_by_label("From").fill(f"{exit_time:%Y-%m-%dT%H:%M}")
    expect(view.locator(".event")).to_contain_text(["out · exit"])
    expect(plates).to_have_count(1)
    with page.expect_download() as download:
        click_button(page, "Export CSV")
    [row] = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["text"], row["camera"]) == ("AB12CDE", "out")


def test_visits_show_dwell_times_and_vehicles_inside(page, car_park):
    view = open_view(page, car_park, "Visits")
    expect(view.locator(".status")).to_contain_text("1 vehicle inside")
    expect(view.locator("li")).to_contain_text(["XY34ZAB"])
    view.get_by_label("Show").select_option("")
    # The open visit began 1 h 45 min before this module was imported, and keeps growing.
    for text in "Completed · 10 min", "No entry recorded", re.compile(r"Inside · [1-4] h"):
        expect(view.locator("li").filter(has_text=text)).to_have_count(1)
    assert_fits_viewport_width(page)


def test_deletion_and_erasure_require_confirmation(page, car_park):
    view = open_view(page, car_park, "History")
    deletions = []
    page.on("request", lambda request: request.method == "DELETE" and deletions.append(request))
    (event := view.get_by_role("button", name="KL55MNP")).click()
    expect(page.locator("dialog svg image")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.dismiss())
    click_button(page, "Delete this event")
    page.on("dialog", lambda dialog: dialog.accept("zz 4"))
    click_button(page, "Delete this event")
    expect(page.locator("dialog")).to_be_hidden()
    expect(event).to_have_count(0)
    click_button(page, "Erase a plate")
    expect(page.locator("#history-result")).to_have_text("Deleted 1 event.")
    expect(view.get_by_text("ZZ4", exact=True)).to_have_count(0)
    expect(view.get_by_text("ZZ40", exact=True)).to_be_visible()
    assert len(deletions) == 2


def test_api_docs_work_offline(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.get_by_text("/detect/batch")).to_be_visible()


def test_api_docs_upload_with_only_the_authorized_key(page, server_with_key, jpeg):
    page.goto(f"{server_with_key.url}/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".auth-container input").first.fill("s3cret")
    page.locator(".auth-container button.authorize").first.click()
    page.locator(".auth-container button.btn-done").first.click()
    page.locator("[data-path='/v1/vision/alpr']").click()
    click_button(page, "Try it out")
    page.set_input_files(
        "input[type=file]", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": jpeg}
    )
    with page.expect_response("**/v1/vision/alpr*") as response:
        click_button(page, "Execute")
    assert response.value.json()["count"] == 2


def test_page_and_assets_are_revalidated(api):
    for path in "/", "/page/main.js":
        assert api.get(path).headers["cache-control"] == "no-cache"
