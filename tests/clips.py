"""Synthetic video, and a camera that streams it on loopback."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np

from clpd.geometry.quads import create_scaling
from clpd.imaging.crops import encode_image
from clpd.imaging.drawing import composite_layer
from clpd.imaging.pyramid import Pyramid
from clpd.synthetic.plates import draw_plate
from clpd.synthetic.scenes import draw_car, draw_street
from clpd.text.alphabet import extract_characters

SIZE_WH, RATE = (640, 360), 20


class Vehicle(NamedTuple):
    seed: int
    path: list  # of seconds, x, y, plate width

    @property
    def image_and_plate(self):
        rng = np.random.default_rng(self.seed)
        return draw_car(rng, plate := draw_plate(rng, "netherlands", 440)), plate

    @property
    def text(self):
        return extract_characters("".join(self.image_and_plate[1].rows))


def create_approach(seed, start, seconds=2.0):
    return Vehicle(seed, [(start, 200, 120, 70), (start + seconds, 380, 300, 170)])


def render_frames(vehicles, seconds, edit=lambda pixels, seconds: None):
    """Yield BGR frames, which `edit` may change in place. Earlier vehicles are in front."""
    background = draw_street(0, SIZE_WH, []).pixels
    images = (vehicle.image_and_plate[0] for vehicle in vehicles)
    layers = [(Pyramid(image[0]), image[1]) for image in images]
    for now in np.arange(0, seconds, 1 / RATE):
        pixels = background.copy()
        for vehicle, (layer, corners) in reversed(list(zip(vehicles, layers, strict=True))):
            times, *columns = np.array(vehicle.path).T
            if times[0] <= now <= times[-1]:
                x, y, width = (np.interp(now, times, column) for column in columns)
                step = np.ptp(corners[:, 0]) / width
                to_layer = create_scaling(step, step, corners.mean(0) - step * np.array([x, y]))
                composite_layer(pixels, layer.warp(to_layer, SIZE_WH))
        edit(pixels, now)
        yield pixels


@contextmanager
def serve_http(handler, port=0, tls_context=None):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def serve_mjpeg(frames, port=0, tls_context=None):
    """Stream the frames to each client, and then repeat the last. Yields the URL."""
    images, stop = [encode_image(pixels, "jpeg") for pixels in frames], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for index in range(120 * RATE):
                    image = images[min(index, len(images) - 1)]
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    self.wfile.write(head % len(image) + image + b"\r\n")
                    time.sleep(1 / RATE)
                    if stop.is_set():
                        return

    with serve_http(Handler, port, tls_context) as port:
        yield f"{'https' if tls_context else 'http'}://127.0.0.1:{port}/video"
        stop.set()
