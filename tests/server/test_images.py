import base64
import gzip
import io

import httpx
import numpy as np
import pytest
from PIL import Image

from clpd.imaging.crops import encode_image
from tests.support import (
    ROOT,
    assert_corners_match,
    assert_problem,
    encode_with_pillow,
    get_corners,
    to_pillow_image,
    wrap_network,
)


def encode_text(content, encoder=base64.b64encode):
    return encoder(content).decode()


BODY_ENCODINGS = {
    "part": lambda content: {"files": {"image": ("car.png", content, "text/plain")}},
    "unnamed part": lambda content: {"files": {"image": (None, content)}},
    "raw": lambda content: {"content": content},
    "raw as curl declares it": lambda content: {
        "content": content,
        "headers": {"content-type": "application/x-www-form-urlencoded"},
    },
    "chunked": lambda content: {"content": iter([content[:100], content[100:]])},
    "base64": lambda content: {"json": {"image": encode_text(content)}},
    "wrapped base64": lambda content: {"json": {"image": encode_text(content, base64.encodebytes)}},
    "url-safe": lambda content: {
        "json": {"image": encode_text(content, base64.urlsafe_b64encode).rstrip("=")}
    },
    "data url": lambda content: {
        "json": {"image": f"data:image/jpeg;base64,{encode_text(content)}"}
    },
}


@pytest.mark.parametrize("encoding", BODY_ENCODINGS)
def test_every_body_encoding(api, street, jpeg, encoding):
    assert_corners_match(
        get_corners(api.post("/detect", **BODY_ENCODINGS[encoding](jpeg))), street.corners
    )


def test_response_has_documented_fields(api, jpeg):
    response = api.post("/detect", content=jpeg).json()
    assert list(response) == ["image", "model", "plates", "timing_ms"]
    assert response["image"] == {"width": 800, "height": 600}
    assert list(response["timing_ms"]) == ["decode", "queue", "inference", "total"]
    plate = response["plates"][0]
    assert list(plate) == [
        "corners",
        "confidence",
        "corner_confidences",
        "box",
        "truncated",
        "crop",
    ]
    assert plate["box"] == [*np.min(plate["corners"], 0), *np.max(plate["corners"], 0)]


@pytest.mark.parametrize("image_format", ["jpeg", "png"])
def test_crop_matches_declared_format_and_size(api, jpeg, image_format):
    response = api.post(f"/detect?crop={image_format}&crop_height=40", content=jpeg)
    crop = response.json()["plates"][0]["crop"]
    image = Image.open(io.BytesIO(base64.b64decode(crop["base64"])))
    assert image.get_format_mimetype() == crop["media_type"] == f"image/{image_format}"
    assert image.size == (crop["width"], crop["height"]) == (crop["width"], 40)


def test_options_in_the_query(api, street, jpeg):
    assert api.post("/detect?crop=none", content=jpeg).json()["plates"][0]["crop"] is None
    assert (
        get_corners(api.post("/detect?ignore=0,0,400,600&ignore=400,0,800,600", content=jpeg)) == []
    )
    assert_corners_match(
        get_corners(api.post("/detect?region=0, 0, 400, 600", content=jpeg)), street.corners[:1]
    )
    rotated = encode_image(np.rot90(street.pixels).copy(), "jpeg")
    assert len(get_corners(api.post("/detect?rotate=90", content=rotated))) == 2


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({}, 422, "empty"),
        ({"content": b"hello"}, 422, "not an image"),
        ({"json": {"image": "!!!"}}, 422, "base64"),
        ({"json": {"image": "é"}}, 422, "base64"),
        ({"json": {"image": "http://127.0.0.1:1/car.jpg"}}, 422, "no URL is fetched"),
        ({"json": {"photo": ""}}, 422, "image: Field required"),
        ({"content": b"{"}, 422, "Invalid JSON"),
        ({"files": {"file": b"x"}}, 422, "part 'image'. Found: 'file'"),
        ({"files": [("image", b"x")] * 2}, 422, "/detect/batch"),
        ({"files": [("x", b"x")] * 99}, 413, "Too many parts"),
        ({"headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            400,
            "multipart",
        ),
        ({"params": {"min_confidence": 2}}, 422, "min_confidence"),
        ({"params": {"min_confidence": "nan"}}, 422, "min_confidence"),
        ({"params": {"region": "9,9,1,1"}}, 422, "x2 right of x1"),
        ({"files": {"image": b"x"}, "data": {"rotate": "90"}}, 422, "?rotate="),
        ({"json": {"image": "", "read": True}}, 422, "?read="),
        ({"files": {"image": b"x"}, "data": {"min_confidense": "1"}}, 422, "not 'min_confidense'"),
        ({"json": {"image": "", "reed": True}}, 422, "not 'reed'"),
        (
            {"params": [("region", "0,0,9,9"), ("region", "0,0,5,5")]},
            422,
            "region: it is given twice",
        ),
        ({"params": {"formats": "AAA999"}}, 422, "read"),
        ({"params": {"formats": "ABC123", "read": True}}, 422, "A for a letter"),
        ({"content": b"x", "headers": {"content-encoding": "gzip"}}, 415, "gzip"),
        ({"content": gzip.compress(b"x")}, 422, "gzip"),
        ({"content": base64.b64encode(bytes(range(99)))}, 422, "base64 text"),
        ({"content": b"\0\0\0 ftypisom" + bytes(99)}, 422, "clpd watch"),
        ({"params": {"size": 640}}, 422, "size: unknown"),
    ],
)
def test_bad_input_names_its_cause(api, request_, status, cause):
    assert_problem(api.post("/detect", **request_), status, cause)


def test_routing_errors_are_problem_responses(api):
    assert_problem(api.get("/nothing"), 404, "/docs")
    assert_problem(api.get("/detect"), 405, "method")


def test_limits(make_app, jpeg):
    api = make_app(max_body_mb=1, max_megapixels=1, max_batch=2)
    assert_problem(api.post("/detect", content=bytes(2**20 + 1)), 413, "1 MB")
    assert_problem(api.post("/detect", content=iter([bytes(2**19)] * 3)), 413, "1 MB")
    large = encode_with_pillow(Image.new("1", (1001, 1000)), "PNG")
    assert_problem(api.post("/detect", content=large), 413, "1001 x 1000")
    assert_problem(api.post("/detect/batch", files=[("images", jpeg)] * 3), 413, "2 image")
    for size in (65_501, 1), (1, 65_501):
        assert_problem(
            api.post("/redact", content=encode_with_pillow(Image.new("1", size), "PNG")),
            413,
            "one side",
        )
    assert api.app.state.service.buffer_budget.reserved_bytes == 0


def test_bad_image_in_batch_fails_alone(api, street, jpeg):
    half = encode_image(street.pixels[:, :400], "png")
    parts = [("images", content) for content in (jpeg, jpeg[:5000], b"", half)]
    first, truncated, empty, last = api.post("/detect/batch", files=parts).json()["results"]
    assert (len(first["plates"]), len(last["plates"])) == (2, 1)
    assert "truncated" in truncated["error"]["detail"]
    assert empty["error"]["status"] == 422


def test_internal_error_hides_details_and_spares_next_request(make_app, detector, jpeg):
    failures = []

    def fail_once(network, batch):
        if failures:
            raise failures.pop()
        return network(batch)

    api = make_app(wrap_network(detector.model, "finder", fail_once))
    failures.append(RuntimeError("secret"))
    response = api.post("/detect", content=jpeg)
    assert_problem(response, 500, "X-Request-ID")
    assert "secret" not in response.text
    assert len(get_corners(api.post("/detect", content=jpeg))) == 2


def test_redaction_drops_plates_and_metadata(api, street):
    exif = Image.Exif()
    exif[271] = "SecretCam"
    content = encode_with_pillow(
        to_pillow_image(street.pixels), "JPEG", exif=exif, comment="Secret location"
    )
    response = api.post("/redact", content=content)
    assert response.headers["content-type"] == "image/jpeg"
    assert int(response.headers["x-plates-redacted"]) >= 2
    assert b"Secret" not in response.content
    assert get_corners(api.post("/detect", content=response.content)) == []


def test_oversized_response_is_rejected_and_releases_memory(api, jpeg, monkeypatch):
    monkeypatch.setattr("clpd.server.buffers.MAX_RESPONSE_MB", 0.1)
    assert len(get_corners(api.post("/detect", content=jpeg))) == 2
    assert_problem(api.post("/detect?crop=png&crop_height=512", content=jpeg), 413, "crop_height")
    assert api.app.state.service.buffer_budget.reserved_bytes == 0


@pytest.mark.slow
def test_large_response_is_complete(server, jpeg):
    response = httpx.post(f"{server.url}/detect?crop=png&crop_height=512", content=jpeg, timeout=60)
    assert len(response.content) > 2**19
    assert len(get_corners(response)) == 2


@pytest.mark.parametrize("path", ["/detect?read=true&", "/v1/image/alpr?", "/v1/plate-reader?"])
def test_formats_reach_the_reader_through_http(api, path):
    """The format demands the other spelling of each O/0 and I/1, which only `formats` can give."""
    files = {"image": (ROOT / "docs/street.jpg").read_bytes()}
    texts = [p["text"] for p in api.post("/detect?read=true", files=files).json()["plates"]]
    text = next(text for text in texts if set(text) & set("O0I1"))
    expected = text.translate(str.maketrans("O0I1", "0O1I"))
    pattern = "".join("9" if character.isdigit() else "A" for character in expected)
    assert f'"{expected}"' in api.post(f"{path}formats={pattern}", files=files).text.upper()
