import os
import subprocess

import pytest
from fastapi.testclient import TestClient

from benchmarks.serving import run_server
from clpd import Detector
from clpd.imaging.crops import encode_image
from clpd.server.app import create_app
from clpd.server.service import Service
from clpd.server.settings import Settings
from clpd.synthetic import lettering
from clpd.synthetic.scenes import Car, draw_street
from tests.support import ROOT, SHARED

# Use only Pillow's built-in font, so that every machine renders the same images.
lettering.FONT_FILES.update(dict.fromkeys(lettering.FONT_FILES, ""))
# The directories where Debian and .ci/run install the programs that some tests drive.
for directory in "/usr/sbin", *ROOT.glob(".venv/*/bin"):
    os.environ["PATH"] += f"{os.pathsep}{directory}"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


@pytest.fixture(autouse=True)
def isolate_data_directory(tmp_path, monkeypatch):
    """Keep event stores out of the user's data directory, and separate between tests."""
    monkeypatch.setenv("XDG_DATA_HOME", f"{tmp_path}-data")


@pytest.fixture(scope="session")
def require(pytestconfig):
    """`require(value, description)` returns a truthy value, and otherwise skips the test."""
    abort = pytest.fail if pytestconfig.getoption("--no-skips") else pytest.skip

    def check_requirement(value, description):
        return value or abort(f"requires {description}")

    return check_requirement


@pytest.fixture(scope="session")
def shared(require):
    require(SHARED.is_dir(), "the labelled images and test files, in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def release_0_2(require, tmp_path_factory):
    """The code and the model of the release that wrote manifest format 1."""
    command = ["git", "archive", "ceb0e34", "service", "model_store"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, "the repository's history")
    subprocess.run(
        ["tar", "-x"],
        cwd=(directory := tmp_path_factory.mktemp("old")),
        input=archive.stdout,
        check=True,
    )
    return directory


@pytest.fixture(scope="session")
def detector():
    return Detector(device="cpu")


@pytest.fixture(scope="session")
def street():
    return draw_street(
        1, (800, 600), [Car((230, 400), 120, roll=4), Car((610, 330), 70, "north-america")]
    )


@pytest.fixture(scope="session")
def jpeg(street):
    return encode_image(street.pixels, "jpeg")


@pytest.fixture
def make_app(detector):
    """A factory of in-process services, which takes settings and optionally a model."""
    clients = []

    def create_client(model=detector.model, **settings):
        client = TestClient(create_app(Service(Settings(**settings), model)), "http://localhost")
        clients.append(client.__enter__())
        return client

    yield create_client
    for client in clients:
        client.__exit__(None, None, None)


@pytest.fixture
def api(make_app):
    return make_app()


@pytest.fixture(scope="session")
def server():
    """A `clpd serve` subprocess on a loopback port."""
    with run_server() as running:
        yield running
