import base64
import json
from datetime import UTC, datetime

import pytest

from clpd.adapters.platerecognizer import encode_webhook_event
from clpd.schemas.events import EventResponse


@pytest.mark.parametrize("route", ["/v1/plate-reader/", "/v1/plate-reader"])
def test_response_has_every_field_that_clients_index(api, jpeg, route):
    expected = api.post("/detect?read=true", content=jpeg).json()["plates"][0]
    form = {"regions": ["gb", "us-ca"], "camera_id": "gate", "mmc": "False", "config": "{}"}
    response = api.post(
        route, files={"upload": ("car.jpg", jpeg)}, data=form, follow_redirects=False
    ).json()
    assert (response["camera_id"], response["filename"], response["version"]) == (
        "gate",
        "car.jpg",
        1,
    )
    assert response["usage"]["max_calls"] > response["usage"]["calls"] == 2
    result = response["results"][0]
    assert result["plate"] == result["candidates"][0]["plate"] == expected["text"].lower()
    assert (result["score"], result["dscore"]) == (
        expected["text_confidence"],
        expected["confidence"],
    )
    assert list(result["box"].values()) == pytest.approx(expected["box"], abs=1)
    assert (result["region"]["code"], result["vehicle"]["type"]) == ("unknown", "Unknown")


@pytest.mark.parametrize("kind", ["data", "files"])
def test_base64_upload(api, jpeg, kind):
    text = base64.b64encode(jpeg).decode()
    response = api.post(
        "/v1/plate-reader/", **{kind: {"upload": text if kind == "data" else (None, text)}}
    )
    assert len(response.json()["results"]) == 2


def test_thresholds_apply_and_misspelled_key_is_rejected(api, jpeg):
    def post(**form):
        return api.post("/v1/plate-reader/", files={"upload": jpeg}, data=form).json()

    assert post(config=json.dumps({"threshold_d": 1}))["results"] == []
    assert "treshold_o" in post(config=json.dumps({"treshold_o": 1}))["detail"]
    assert "fetches no URL" in post(upload_url="http://127.0.0.1:1/")["detail"]


def test_statistics_and_info_routes(api):
    assert api.get("/v1/statistics/").json()["usage"].keys() == {
        "calls",
        "month",
        "year",
        "resets_on",
    }
    assert api.get("/info/").json()["webhooks"] == []


def test_config_keys_of_newer_clients_are_accepted(api, jpeg):
    config = {
        "zoom_in_vehicles": 5,
        "plates_per_vehicle": 2,
        "text_formats": ["[a-z][a-z][0-9][0-9]"],
        "region": "strict",
        "detection_rule": "strict",
        "detection_mode": "vehicle",
    }
    form = {"config": json.dumps(config)}
    response = api.post("/v1/plate-reader/", files={"upload": jpeg}, data=form)
    assert len(response.json()["results"]) == 2


@pytest.mark.parametrize("microsecond", [0, 250_000])
def test_webhook_timestamps_have_the_formats_that_receivers_parse(api, jpeg, microsecond):
    plate = api.post("/detect?read=true", content=jpeg).json()["plates"][0]
    end = datetime(2027, 1, 2, 3, 4, 5, microsecond, UTC)
    event = EventResponse(
        **{"id": "7", "camera": "gate", "start": end, "end": end, "frames": 3, "direction": None},
        **{"text": "AB12", "text_confidence": 0.75, "candidates": [], "plate": plate},
    )
    data = encode_webhook_event(event)["data"]
    assert datetime.strptime(data["timestamp_local"], "%Y-%m-%d %H:%M:%S.%f%z") == end
    assert datetime.strptime(data["timestamp"], "%Y-%m-%dT%H:%M:%S.%fZ").replace(tzinfo=UTC) == end
    assert [(each["plate"], each["score"]) for each in data["results"]] == [("ab12", 0.75)]
