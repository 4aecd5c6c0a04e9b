"""The load benchmark's trials of expensive requests and slow clients, under a 2 GB cap."""

import socket
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.conditions import Sources
from benchmarks.serving import Server, run_capped_server
from benchmarks.traffic import (
    Connection,
    encode_multipart,
    encode_request,
    post_all,
    run_with_probes,
    summarize,
)
from benchmarks.workloads import create_frames
from clpd.common.arrays import Pixels
from clpd.imaging.decode import EncodedImage
from clpd.synthetic.scenes import Car, draw_street

_ENCODER_PARAMETERS = {
    ".jpg": [cv2.IMWRITE_JPEG_QUALITY, 97],
    ".png": [],
    ".webp": [cv2.IMWRITE_WEBP_QUALITY, 80],
}


def _encode(pixels: Pixels, suffix: str = ".jpg") -> bytes:
    return cv2.imencode(suffix, pixels, _ENCODER_PARAMETERS[suffix])[1].tobytes()


def _draw_plate_grid(column_count: int, row_count: int) -> Pixels:
    cell = draw_street(1, (200, 128), [Car((100, 64), 90)]).pixels
    return np.tile(cell, (row_count, column_count, 1))


def _send_raw(server: Server, data: bytes) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.port), 120)
    connection.sendall(data)
    return connection


def _post_small_images(server: Server) -> str:
    form = encode_multipart("image", [_encode(_draw_plate_grid(2, 2))])
    return summarize(post_all(server.port, [form] * 40, 1))


def measure_large_uploads(dev_directory: Path) -> None:
    """Fifty 48 MP uploads at once."""
    pixels = EncodedImage(create_frames(Sources(dev_directory), (8000, 6000), 1)[0]).decode()
    for suffix in _ENCODER_PARAMETERS:
        form = encode_multipart("image", [_encode(pixels, suffix)])
        with run_capped_server() as server:
            print(f"  {suffix}, {len(form) / 2**20:.0f} MB each")
            run_with_probes(server.port, partial(post_all, server.port, [form] * 50, 50))


def measure_expensive_requests(_: Path) -> None:
    """The most expensive single requests, each on a new service."""
    grid = _encode(_draw_plate_grid(25, 40))
    street = draw_street(1, (10_000, 7000), [Car((5000, 4000), 300)]).pixels
    street_16_bit = cv2.cvtColor(street, cv2.COLOR_BGR2BGRA).astype(np.uint16) * 257
    requests = {
        "1,000 plates": ("/detect?read=true", grid),
        "1,000 large crops": ("/detect?crop_height=512&crop=png", grid),
        "the largest response": ("/detect?crop_height=160&crop=png&max_plates=290", grid),
        "1,500 plates to redact": ("/redact", _encode(_draw_plate_grid(30, 50))),
        "70 MP JPEG to redact": ("/redact", _encode(street)),
        "70 MP WebP, full size": ("/detect?min_plate_width=8&rotate=90", _encode(street, ".webp")),
        "70 MP 16-bit PNG with alpha to redact": ("/redact", _encode(street_16_bit, ".png")),
        "1 x 999,999": ("/detect", _encode(np.zeros((999_999, 1), np.uint8), ".png")),
    }
    for name, (path, image) in requests.items():
        with run_capped_server() as server:
            print(f"  {name}")
            forms = [encode_multipart("image", [image])]
            run_with_probes(server.port, partial(post_all, server.port, forms, 1, path=path))


def measure_disconnects(_: Path) -> None:
    """Two 70 MP redactions whose clients disconnect after two seconds."""
    form = encode_multipart("image", [_encode(_draw_plate_grid(50, 54))])
    request = encode_request("/redact", form)
    with run_capped_server() as server:
        with _send_raw(server, request), _send_raw(server, request):
            time.sleep(1)
            print(f"  small images meanwhile {_post_small_images(server)}")
            time.sleep(1)
        cpu_seconds = server.cpu_seconds
        time.sleep(3)
        print(f"  CPU time after the disconnects: {server.cpu_seconds - cpu_seconds:.2f} s")


def measure_full_batch(dev_directory: Path) -> None:
    """64 images of 7 MP in one batch, with reading."""
    form = encode_multipart("images", create_frames(Sources(dev_directory), (3072, 2304), 8) * 8)
    with run_capped_server() as server:
        response = Connection(server.port).post("/detect/batch?read=true", form)
        print(f"  {response.body.count(b'timing_ms')} of 64 served in {response.seconds:.1f} s")


def measure_stalled_clients(_: Path) -> None:
    """150 uploads that stall after 2 MB, 300 idle connections, and responses that nobody reads."""
    stalled = encode_request("/detect", encode_multipart("image", [bytes(2**21 - 2**10)]))[:-9]
    grid_form = encode_multipart("image", [_encode(_draw_plate_grid(10, 10))])
    unread = encode_request("/detect?crop=png&crop_height=256", grid_form)
    form = encode_multipart("image", [_encode(_draw_plate_grid(2, 2)) + bytes(1_500_000)])
    with ExitStack() as stack, run_capped_server() as server:
        for _index in range(2):
            stack.enter_context(_send_raw(server, unread))
        time.sleep(4)
        for _index in range(150):
            with suppress(OSError):
                stack.enter_context(_send_raw(server, stalled))
        idle_connections = [stack.enter_context(_send_raw(server, b"")) for _ in range(300)]
        time.sleep(2)
        run_with_probes(server.port, partial(post_all, server.port, [form] * 100, 2))
        print(f"  {sum(each.recv(1) == b'' for each in idle_connections)} idle connections closed")
        stack.enter_context(_send_raw(server, unread)).recv(1)
        started_at = time.perf_counter()
        server.process.terminate()
        server.process.wait(90)
        print(f"  with a response unread, shutdown took {time.perf_counter() - started_at:.0f} s")


def measure_slow_parsing(_: Path) -> None:
    """16 JPEGs with 0.9 MB of padding in their headers, and 12 JSON bodies of 40 MB of base64."""
    image = _encode(_draw_plate_grid(2, 2))
    form = encode_multipart("image", [image[:2] + b"\xff" * 900_000 + image[2:]])
    with run_capped_server() as server, ThreadPoolExecutor(1) as pool:
        small_images = pool.submit(_post_small_images, server)
        run_with_probes(server.port, partial(post_all, server.port, [form] * 16, 16))
        print(f"  small images meanwhile {small_images.result()}")
        body = b'{"image": "%s"}' % b64encode(image + bytes(30 * 2**20))
        run_with_probes(server.port, partial(post_all, server.port, [body] * 12, 6))


def measure_growth(dev_directory: Path) -> None:
    """Time and memory at ten times the pixels, plates and batch size."""
    sources, many_plates = Sources(dev_directory), _draw_plate_grid(10, 30)
    few_plates = many_plates.copy()
    few_plates[len(few_plates) // 10 :] = 0
    frames = create_frames(sources, (1920, 1080), 1)
    cases = {
        "2 MP": frames,
        "20 MP": create_frames(sources, (6072, 3415), 1),
        "30 plates": [_encode(few_plates)],
        "300 plates": [_encode(many_plates)],
        "a batch of 6": frames * 6,
        "a batch of 60": frames * 60,
    }
    for name, images in cases.items():
        with run_capped_server() as server:
            idle_megabytes, form = server.megabytes, encode_multipart("images", images)
            connection = Connection(server.port)
            seconds = min(
                connection.post("/detect/batch?read=true", form).seconds for _ in range(3)
            )
            extra_megabytes = server.peak_megabytes - idle_megabytes
            print(f"  {name}: {1000 * seconds:.0f} ms, {extra_megabytes:.0f} MB over idle")


TRIALS = (
    measure_large_uploads,
    measure_expensive_requests,
    measure_disconnects,
    measure_full_batch,
    measure_stalled_clients,
    measure_slow_parsing,
    measure_growth,
)
