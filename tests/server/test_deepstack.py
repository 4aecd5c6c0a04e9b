import numpy as np
import pytest
from codeprojectai.core import process_image
from deepstack.core import DeepstackObject

from benchmarks.serving import run_server
from clpd.geometry.quads import compute_bounding_boxes
from clpd.schemas.responses import DetectResponse
from clpd.server.tasks import EncodedDetection


@pytest.mark.parametrize("custom_model", ["", "license-plate"])
@pytest.mark.slow
def test_deepstack_client_gets_boxes(server, street, jpeg, custom_model):
    predictions = DeepstackObject(
        "127.0.0.1", server.port, timeout=60, custom_model=custom_model
    ).detect(jpeg)
    boxes = sorted([p["x_min"], p["y_min"], p["x_max"], p["y_max"]] for p in predictions)
    assert np.array(boxes).dtype == int
    assert np.abs(boxes - compute_bounding_boxes(street.corners)).max() < 7
    assert [set(p) - {"x_min", "y_min", "x_max", "y_max"} for p in predictions] == [
        {"label", "confidence"}
    ] * 2
    assert {p["label"] for p in predictions} == {"license_plate"}


def test_form_fields(make_app, jpeg):
    api = make_app(api_keys="one")

    def post(**form):
        return api.post("/v1/vision/detection", files={"image": jpeg}, data=form).json()

    assert len(post(api_key="one", min_confidence="")["predictions"]) == 2
    assert post(api_key="one", min_confidence="1")["predictions"] == []
    assert post(api_key="")["success"] is False
    assert "min_confidence" in post(api_key="one", min_confidence="45")["error"]


def test_model_list(api):
    assert api.post("/v1/vision/custom/list").json() == {
        "success": True,
        "models": ["license-plate"],
    }


@pytest.mark.parametrize("route", ["/v1/vision/alpr", "/v1/image/alpr"])
def test_alpr_adds_the_text(api, jpeg, route):
    expected = api.post("/detect?read=true", content=jpeg).json()["plates"][0]["text"]
    best = api.post(route, files={"upload": jpeg}).json()["predictions"][0]
    assert (best["plate"], best["label"]) == (expected, f"Plate: {expected}")


def test_query_options_apply_and_misspelled_field_is_rejected(api, jpeg):
    def post(query="", **form):
        return api.post(f"/v1/vision/detection{query}", files={"anything": jpeg}, data=form).json()

    assert post(unrelated="field")["count"] == 2
    assert post("?min_confidence=1")["predictions"] == []
    assert post("?region=0,0,400,600")["count"] == 1
    assert "min_confidence" in post(min_confidense="1")["error"]
    assert "unknown name" in post("?min_confidense=1")["error"]


@pytest.mark.slow
def test_viseron_client_authenticates_with_key_in_url(jpeg):
    with run_server("--api-keys", "secret") as server:
        response = process_image(
            f"http://clpd:secret@127.0.0.1:{server.port}/v1/image/alpr", jpeg, 0.5, 60
        )
    assert [bool(each["plate"]) for each in response["predictions"]] == [True, True]


@pytest.mark.parametrize("route", ["ping", "version", "updateavailable"])
@pytest.mark.parametrize("prefix", ["/v1/status", "/v1/server/status"])
def test_status_routes(api, prefix, route):
    assert api.get(f"{prefix}/{route}").json()["success"] is True


@pytest.mark.parametrize(
    ("query", "form"), [("?min_confidence=0.5", {}), ("", {"min_confidence": "0.5"})]
)
def test_alpr_reports_and_filters_by_text_confidence(api, jpeg, monkeypatch, query, form):
    detection = api.post("/detect?read=true", content=jpeg).json()
    for plate, text_confidence in zip(detection["plates"], (0.35, 0.8), strict=True):
        plate |= {"confidence": 0.9999, "text_confidence": text_confidence}
    monkeypatch.setattr(EncodedDetection, "parse", lambda _: DetectResponse(**detection))

    def get_confidences(query, form):
        response = api.post(f"/v1/image/alpr{query}", files={"image": jpeg}, data=form)
        return [each["confidence"] for each in response.json()["predictions"]]

    assert get_confidences("", {}) == [0.8, 0.35]
    assert get_confidences(query, form) == [0.8]
