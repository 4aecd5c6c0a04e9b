"""The default path runs without the extras, and does not import torch where it is installed."""

import os
import shutil
import subprocess
import sys

import cv2
import pytest

from benchmarks.serving import run_server
from clpd import Client

pytestmark = pytest.mark.slow

OPTIONAL_MODULES = (
    *("matplotlib", "onnx", "pandas", "psutil", "psycopg", "pyarrow", "pyclipper", "rapidocr"),
    *("ray", "requests", "s3fs", "scipy", "supervision", "yaml"),
)
DEVICE = "cpu" if shutil.which("nvidia-smi") else "auto"  # on a GPU, auto selects torch


@pytest.fixture(autouse=True)
def shadow_optional_modules(tmp_path, monkeypatch):
    """Make the extras fail to import in subprocesses. Importing torch ends the process."""
    (directory := tmp_path / "modules").mkdir()
    for name in OPTIONAL_MODULES:
        (directory / f"{name}.py").write_text("raise ModuleNotFoundError(__name__, name=__name__)")
    (directory / "torch.py").write_text("import os; os.write(2, b'imported torch'); os._exit(1)")
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [
        (["detect", "street.jpg", "--read", "--draw", "drawn"], "text_confidence"),
        (["redact", "street.jpg", "--out", "redacted"], "corners"),
        (["watch", "street.avi"], "text_confidence"),
    ],
    ids=["detect", "redact", "watch"],
)
def test_command_runs_without_extras(tmp_path, street, jpeg, arguments, expected_output):
    (tmp_path / "street.jpg").write_bytes(jpeg)
    codec = cv2.VideoWriter.fourcc(*"MJPG")
    writer = cv2.VideoWriter(tmp_path / "street.avi", codec, 10, street.pixels.shape[1::-1])
    for frame_index in range(15):
        writer.write(cv2.copyMakeBorder(street.pixels, 4 * frame_index, 0, 0, 0, 0)[:600])
    writer.release()
    command = [sys.executable, "-m", "clpd", *arguments, "--device", DEVICE]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert expected_output in process.stdout


def test_service_runs_without_extras(jpeg):
    with run_server("--device", DEVICE) as server, Client(server.url) as client:
        assert len(client.detect(jpeg, read=True).plates) == 2
        assert client.redact(jpeg).startswith(b"\xff\xd8")


def test_every_export_imports_without_extras():
    subprocess.run([sys.executable, "-c", "from clpd import *"], check=True)
