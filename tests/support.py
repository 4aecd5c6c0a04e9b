"""Assertions, test doubles and data builders that several test modules share."""

import io
import json
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clpd.geometry.quads import compute_bounding_boxes
from clpd.imaging.crops import encode_image
from clpd.synthetic.scenes import Car, draw_street

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def mark_known_failure(value, reason):
    """Return a parameter that must fail an assertion. A pass or any other exception is an error."""
    return pytest.param(
        value, marks=pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)
    )


def assert_corners_match(actual, expected, tolerance=0.06):
    """Assert one match per expected quad, with a mean corner error within `tolerance` diagonals."""
    actual = np.array([getattr(plate, "corners", plate) for plate in actual]).reshape(-1, 4, 2)
    assert len(actual) == len(expected)
    for quad in expected:
        error = np.linalg.norm(actual - quad, axis=2).mean(1).min()
        assert error <= tolerance * np.linalg.norm(quad[0] - quad[2])


def get_corners(response):
    assert response.status_code == 200, response.text
    return [plate["corners"] for plate in response.json()["plates"]]


def assert_problem(response, status, cause):
    assert (response.status_code, response.headers["content-type"]) == (
        status,
        "application/problem+json",
    )
    assert response.json()["status"] == status
    assert cause in response.json()["detail"]


def to_pillow_image(pixels):
    return Image.fromarray(pixels[..., ::-1])


def encode_with_pillow(image, image_format, **settings):
    file = io.BytesIO()
    image.save(file, image_format, **settings)
    return file.getvalue()


def wait_until(condition):
    """Return the first truthy result of `condition`. The timeout only ends a hung test."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out after 60 s"
        time.sleep(0.01)
    return result


def wrap_network(model, name, wrapper):
    """Return a copy of `model` that calls `wrapper(network, batch)` instead of network `name`."""
    network = model.networks[name]

    def wrapped(batch, *args, **kwargs):
        return wrapper(lambda pixels: network(pixels, *args, **kwargs), batch)

    return replace(model, networks={**model.networks, name: wrapped})


class Gate:
    """A wrapper for `wrap_network` that blocks inference while closed, and records batch sizes."""

    def __init__(self):
        self._is_open, self.reached, self.batch_sizes = threading.Event(), threading.Event(), []
        self.open()

    def open(self):
        self._is_open.set()

    def close(self):
        self._is_open.clear()
        self.reached.clear()
        self.batch_sizes.clear()

    def __call__(self, network, batch):
        self.batch_sizes.append(len(batch))
        self.reached.set()
        assert self._is_open.wait(60)
        return network(batch)


def write_labelled_directory(directory, count):
    """Write `count` synthetic images and their labels.jsonl. Every fourth image has no plate."""
    directory.mkdir(parents=True)
    lines = []
    for index in range(count):
        cars = [Car((120 + 5 * index, 150), 70 + 3 * index, roll=index - 3)] if index % 4 else []
        street = draw_street(index, (320, 240), cars)
        (directory / f"{index}.jpg").write_bytes(encode_image(street.pixels, "jpeg"))
        plates = [
            {
                "quad": quad.tolist() if index % 2 else None,
                "box": compute_bounding_boxes(quad).tolist(),
            }
            for quad in street.corners
        ]
        lines.append(json.dumps({"file": f"{index}.jpg", "plates": plates}))
    (directory / "labels.jsonl").write_text("\n".join(lines))
    return directory
