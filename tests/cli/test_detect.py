import csv
import io
import json
import socket
import subprocess
import sys

import httpx
import pytest

from clpd import Client
from clpd.cli.main import main
from clpd.errors import ServiceError
from tests.support import assert_corners_match


@pytest.fixture
def image_directory(tmp_path, jpeg):
    files = {
        "a/car.jpg": jpeg,
        "a/._car.jpg": b"",
        "a/cut\x1b.JPG": jpeg[:900],
        "b/car.jpg": jpeg,
        "notes.txt": b"",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True])
def test_directory_with_a_truncated_file(image_directory, street, server, capsys, remote):
    flags = [
        "--draw",
        f"{image_directory}/drawn",
        "--crops",
        f"{image_directory}/crops",
        "--ignore",
        "400,0,800,600",
    ]
    for run in 1, 2:
        assert (
            main(
                ["detect", str(image_directory), *flags, *(["--url", server.url] if remote else [])]
            )
            == 1
        )
        output = capsys.readouterr()
        first, failed, last = map(json.loads, output.out.splitlines())
        assert list(first) == ["path", "image", "model", "plates", "timing_ms"]
        assert last["path"] == str(image_directory / "b/car.jpg")
        assert_corners_match([plate["corners"] for plate in last["plates"]], street.corners[:1])
        assert "truncated" in failed["error"]["detail"]
        assert "cut\\x1b.JPG" in output.err
        assert (
            len(list(image_directory.glob("drawn/[ab]/*")))
            == len(list(image_directory.glob("crops/[ab]/*")))
            == 2 * run
        )


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["detect", "x.jpg", "--rotate", "45"], "rotate"),
        (["detect", "x.jpg", "--url", "localhost:1"], "http://"),
        (["detect", "x.jpg", "--model", "nowhere"], "No model in nowhere"),
        (["detect", "x.jpg", "--url", "http://127.0.0.1:80a"], "url is invalid"),
        (["detect"], "--files-from"),
        (["detect", "x.jpg", "--output", "rows.txt"], ".jsonl or .parquet"),
        (["detect", "x.jpg", "--output", "rows.jsonl", "--csv"], "--csv"),
        (["redact", "x.jpg", "--out", "out", "--tracks", "out/tracks"], "outside --out"),
        (["serve", "--max-queue", "0"], "CLPD_MAX_QUEUE"),
        (["eval", "nowhere"], "not a directory"),
    ],
)
def test_usage_error_prints_one_line(capsys, argv, cause):
    assert main(argv) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_port_in_use_prints_one_line():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "clpd", "serve", "--port", str(listener.getsockname()[1])]
        [line] = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "in use" in line


@pytest.mark.slow
def test_failed_write_names_its_file_and_leaves_no_partial_file(image_directory):
    limit = "ulimit -f 4; trap '' XFSZ"
    command = f"{limit}; exec {sys.executable} -m clpd detect b --draw drawn"
    run = subprocess.run(
        ["bash", "-c", command], cwd=image_directory, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert "Cannot write drawn/car.jpg" in run.stderr
    assert len(json.loads(run.stdout)["plates"]) == 2
    assert list((image_directory / "drawn").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_closed_standard_error_loses_no_result(image_directory, redirection):
    command = f"{sys.executable} -m clpd detect . {redirection}"
    run = subprocess.run(
        ["bash", "-c", command], cwd=image_directory, capture_output=True, text=True
    )
    assert [len(json.loads(line).get("plates", ())) for line in run.stdout.splitlines()] == [
        2,
        0,
        2,
    ]
    assert run.returncode == 1


def test_csv_cells_stay_text(tmp_path, jpeg, detector, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / '=1+"2".jpg').write_bytes(jpeg)
    assert main(["detect", '=1+"2".jpg', "missing.jpg", "--csv", "--read"]) == 1
    first, _, missing = csv.DictReader(io.StringIO(capsys.readouterr().out.removeprefix("\ufeff")))
    assert first["path"] == '="=1+""2"".jpg"'
    assert first["text"] == f'="{detector.detect(jpeg, read=True)[0].text}"'
    assert float(first["x2"]) > float(first["x1"])
    assert "Cannot read" in missing["error"]


def test_help_loads_no_heavy_library():
    script = "import sys, clpd.cli.main as m; m.build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "cv2", "numpy", "fastapi"} & set(loaded)


def test_client_retries_only_status_503(monkeypatch):
    statuses, delays = [503, 503, 200, 401, 503, 503, 503], []

    def send_request(*_, **__):
        return httpx.Response(statuses.pop(0), headers={"retry-after": "2"}, content=b"image")

    monkeypatch.setattr(httpx.Client, "send", send_request)
    monkeypatch.setattr("time.sleep", delays.append)
    client = Client(retries=2)
    assert client.redact(b"x") == b"image"
    assert delays == [2, 4]
    for status in 401, 503:
        with pytest.raises(ServiceError, match=str(status)):
            client.redact(b"x")
    assert statuses == []
