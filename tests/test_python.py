"""`Detector`, `Client` and `AsyncClient` accept the same images and return the same plates."""

import asyncio
import io
import itertools
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
from PIL import ExifTags, Image

from benchmarks.streams import find_free_port
from clpd import AsyncClient, Client, ClpdError, Detector, ImageBatchError, ImageError, ServiceError
from tests.support import assert_corners_match, encode_with_pillow, to_pillow_image


class AsyncClientAdapter:
    """Gives `AsyncClient` the synchronous interface of `Client`."""

    def __init__(self, url, **settings):
        self.url, self.settings = url, settings

    def run_with_client(self, function):
        async def run_session():
            async with AsyncClient(self.url, **self.settings) as client:
                return await function(client)

        return asyncio.run(run_session())

    def detect(self, images, **options):
        return self.run_with_client(lambda client: client.detect(images, **options))

    def redact(self, image):
        return self.run_with_client(lambda client: client.redact(image))

    def detect_each(self, images):
        async def take_three_outcomes(client):
            outcomes = client.detect_each(images)
            return [await anext(outcomes) for _ in range(3)]

        return iter(self.run_with_client(take_three_outcomes))


@pytest.fixture(params=["Detector", "Client", "AsyncClient"])
def interface(request, detector, server):
    with Client(server.url) as client:
        adapter = AsyncClientAdapter(server.url)
        yield {"Detector": detector, "Client": client, "AsyncClient": adapter}[request.param]


@pytest.fixture
def busy_service_url():
    """A service that returns HTTP 503 twice, and then 200 with a body that is not JSON."""
    statuses = itertools.chain([503, 503], itertools.repeat(200))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(next(statuses))
            self.send_header("retry-after", "0")
            self.end_headers()
            self.wfile.write(b"body")

    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{service.server_port}"
        service.shutdown()


def get_plates(result):
    return getattr(result, "plates", result)


def test_every_input_type_is_accepted(interface, street, jpeg):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    upright = to_pillow_image(street.pixels)
    rotated = encode_with_pillow(upright.rotate(90, expand=True), "PNG", exif=exif)
    for image in upright, Image.open(io.BytesIO(rotated)), io.BytesIO(jpeg), street.pixels:
        assert_corners_match(get_plates(interface.detect(image)), street.corners)
    from_bgr = interface.detect(street.pixels)
    from_rgb = interface.detect(street.pixels[..., ::-1], rgb=True)
    assert get_plates(from_rgb)[0].to_dict() == get_plates(from_bgr)[0].to_dict()


def test_batch_error_names_failed_image_and_keeps_other_results(interface, jpeg):
    with pytest.raises(ImageBatchError, match=r"missing\.jpg failed.*2 of 4") as raised:
        interface.detect(iter([jpeg, "missing.jpg", b"invalid", jpeg]))
    first, missing, invalid, last = raised.value.results
    assert len(get_plates(first)) == len(get_plates(last)) == 2
    assert "Cannot read" in str(missing)
    assert "not an image" in str(invalid)


def test_infinite_iterable_with_reused_buffer_is_consumed_lazily(interface, street):
    indices, frame = itertools.count(), street.pixels.copy()

    def generate_frames():
        for index in indices:
            frame[:] = 0 if index % 2 else street.pixels
            yield frame

    outcomes = list(itertools.islice(interface.detect_each(generate_frames()), 3))
    assert [outcome.index for outcome in outcomes] == [0, 1, 2]
    assert [len(get_plates(outcome.result)) for outcome in outcomes] == [2, 0, 2]
    assert next(indices) < 1000


@pytest.mark.slow
@pytest.mark.parametrize("use_processes", [True, False])
def test_backlog_moves_to_worker_processes_with_equal_results(
    monkeypatch, street, jpeg, use_processes
):
    monkeypatch.setattr("clpd.detector.MIN_BACKLOG_FOR_PROCESSES", 0)
    monkeypatch.setattr("clpd.detector.count_usable_cores", lambda: 2)
    detector = Detector(device="cpu", use_processes=use_processes)
    existing_children = set(psutil.Process().children())
    outcomes = detector.detect_each([jpeg, street.pixels, b"invalid"], read=True)
    encoded = next(outcomes)
    assert bool(set(psutil.Process().children()) - existing_children) == use_processes
    decoded, invalid = outcomes
    assert set(psutil.Process().children()) <= existing_children
    expected = [plate.to_dict() for plate in detector.detect(jpeg, read=True)]
    assert [plate.to_dict() for plate in encoded.result] == expected
    assert_corners_match(decoded.result, street.corners)
    assert isinstance(invalid.error, ImageError)


@pytest.mark.slow
def test_interpreter_exits_with_unfinished_iterator_on_worker_processes(jpeg):
    code = """if True:
        import itertools, sys, clpd.detector
        clpd.detector.MIN_BACKLOG_FOR_PROCESSES = 2
        images = itertools.repeat(sys.stdin.buffer.read())
        outcomes = clpd.Detector(device="cpu").detect_each(images)
        print(sum(len(next(outcomes).result) for _ in range(10)))"""
    process = subprocess.run(
        [sys.executable, "-c", code], input=jpeg, capture_output=True, timeout=120
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"20\n", b"")


def test_to_dict_equals_http_response(interface, api, jpeg):
    expected = api.post("/detect?read=true", content=jpeg).json()["plates"]
    actual = [plate.to_dict() for plate in get_plates(interface.detect(jpeg, read=True))]
    assert json.loads(json.dumps(actual)) == actual == expected


def test_truncated_pillow_image_raises_clpd_error(interface, jpeg):
    with pytest.raises(ClpdError, match="truncated"):
        interface.detect(Image.open(io.BytesIO(jpeg[:5000])))


@pytest.mark.parametrize("client_type", [Client, AsyncClientAdapter])
def test_client_retries_after_503(client_type, busy_service_url):
    client = client_type(busy_service_url, retries=2)
    assert client.redact(b"image") == b"body"
    with pytest.raises(ServiceError, match="did not return a clpd response"):
        client.detect(b"image")


@pytest.mark.parametrize("client_type", [Client, AsyncClientAdapter])
def test_client_raises_when_retries_are_exhausted(client_type, busy_service_url):
    with pytest.raises(ServiceError, match="HTTP 503") as raised:
        client_type(busy_service_url, retries=1).redact(b"image")
    assert raised.value.status == 503


def test_key_in_url_is_omitted_from_errors(jpeg):
    with pytest.raises(ClpdError, match="Cannot reach") as raised:
        Client(f"http://clpd:secret@127.0.0.1:{find_free_port()}").detect(jpeg)
    assert "secret" not in str(raised.value)
