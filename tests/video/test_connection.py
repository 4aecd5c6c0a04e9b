"""Connecting to cameras on loopback: transports, TLS, and the cause of each failure."""

import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

import numpy as np
import pytest

from benchmarks.streams import PASSWORD, Publisher, find_free_port, run_rtsp_server, write_h264
from clpd import OptionError
from clpd.cli.main import main
from clpd.errors import VideoError
from clpd.video.connection import check_camera, connect_camera
from clpd.video.decoding import VideoDecoder
from clpd.video.options import WatchOptions, get_camera_name
from tests.clips import RATE, serve_http, serve_mjpeg
from tests.support import wait_until

LOGIN = f"viewer:{quote(PASSWORD)}"
FRAME = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def certificate(require, tmp_path_factory):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    require(shutil.which("openssl"), "openssl")
    directory = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        "-subj /CN=camera -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / "cert.pem", directory / "key.pem"


@pytest.fixture
def clip(require, tmp_path):
    require(shutil.which("mediamtx"), "the RTSP server mediamtx")
    return write_h264(tmp_path / "clip.mp4", [FRAME] * RATE, RATE)


def read_frame(url, **options):
    with connect_camera(url, WatchOptions(**options)) as container:
        return next(iter(VideoDecoder(container, "the stream"))).to_bgr()


def get_failure(url, **options):
    """Return the message of a failed connection, or None if a frame arrives."""
    try:
        assert read_frame(url, **options).shape == FRAME.shape
    except VideoError as error:
        message = str(error)
    else:
        return None
    assert "hush" not in message
    return message


@contextmanager
def serve_fixed_response(response):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            sequence_number = 0
            while line := self.rfile.readline():
                if line == b"\r\n":
                    sequence_number += 1
                    self.wfile.write(f"{response}\r\nCSeq: {sequence_number}\r\n\r\n".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.slow
def test_rtsp_and_rtsps_verify_credentials_and_certificates(clip, certificate, monkeypatch):
    port, tls_port = find_free_port(), find_free_port()
    settings = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{tls_port}"}
    settings |= {"rtspServerCert": str(certificate[0]), "rtspServerKey": str(certificate[1])}
    url, tls_url = f"rtsp://{LOGIN}@127.0.0.1:{port}", f"rtsps://{LOGIN}@127.0.0.1:{tls_port}/gate"
    with run_rtsp_server(port, **settings), Publisher(clip, f"rtsp://127.0.0.1:{port}/gate"):
        wait_until(lambda: get_failure(f"{url}/gate") is None)
        assert "Stream not found" in get_failure(f"{url}/other")
        assert "Wrong user name or password" in get_failure(f"{url}/gate".replace("%23", "x"))
        assert "Authentication required" in get_failure(f"rtsp://127.0.0.1:{port}/gate")
        assert "Certificate rejected: self-signed" in get_failure(tls_url)
        assert get_failure(tls_url, ca_file=certificate[0]) is None
        assert get_failure(tls_url, insecure_tls=True) is None
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
        monkeypatch.delenv("no_proxy", raising=False)
        assert "no_proxy" in get_failure(tls_url, insecure_tls=True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert get_failure(tls_url, insecure_tls=True) is None


@pytest.mark.slow
def test_udp_only_camera_connects(clip):
    port, rtp_port = find_free_port(), find_free_port() // 2 * 2
    settings = {"rtpAddress": f"127.0.0.1:{rtp_port}", "rtcpAddress": f"127.0.0.1:{rtp_port + 1}"}
    with (
        run_rtsp_server(port, rtspTransports=["udp"], **settings),
        Publisher(clip, f"rtsp://127.0.0.1:{port}/gate", transport="udp"),
    ):
        assert wait_until(lambda: get_failure(f"rtsp://{LOGIN}@127.0.0.1:{port}/gate") is None)


def test_https_camera_is_verified_against_the_system_or_ca_file(certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    with serve_mjpeg([FRAME], tls_context=context) as url:
        assert "Certificate rejected: self-signed" in get_failure(url)
        assert get_failure(url, ca_file=certificate[0]) is None
        assert get_failure(url, insecure_tls=True) is None
        other_name = url.replace("127.0.0.1", "localhost")
        assert "Hostname mismatch" in get_failure(other_name, ca_file=certificate[0])
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        assert get_failure(url) is None
    with serve_mjpeg([FRAME]) as url:
        assert "TLS handshake failed" in get_failure(url.replace("http", "https"))


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.parametrize(
    ("challenge", "cause"),
    [
        ('Basic realm="camera"', "Wrong user name or password"),
        ('Digest realm="camera", nonce="1", algorithm=SHA-256', "Wrong user name or password"),
        ('Digest realm="camera", nonce="1", algorithm=SHA-1', "Unsupported authentication"),
        ("Negotiate", "Unsupported authentication"),
    ],
)
def test_authentication_failure_names_its_cause(scheme, challenge, cause):
    version = "RTSP/1.0" if scheme == "rtsp" else "HTTP/1.1"
    response = f"{version} 401 Unauthorized\r\nContent-Length: 0\r\nWWW-Authenticate: {challenge}"
    with serve_fixed_response(response) as port:
        assert cause in get_failure(f"{scheme}://{LOGIN}@127.0.0.1:{port}/gate")


def test_sha_256_digest_is_answered():
    authorizations = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorizations.append(self.headers["authorization"] or "")
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Digest realm="a", nonce="1", algorithm=SHA-256')
            self.end_headers()

    with serve_http(Handler) as port:
        get_failure(f"http://{LOGIN}@127.0.0.1:{port}/")
    assert any(each.startswith("Digest") and "SHA-256" in each for each in authorizations)


@pytest.mark.parametrize("scheme", ["rtsp", "rtsps", "http", "https"])
def test_refused_connection_and_timeout_name_their_cause(scheme, monkeypatch):
    assert "refused" in get_failure(f"{scheme}://{LOGIN}@127.0.0.1:{find_free_port()}/gate")
    monkeypatch.setattr("clpd.video.connection.TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "No response" in get_failure(f"{scheme}://{LOGIN}@127.0.0.1:{mute.getsockname()[1]}")


def test_response_that_is_not_video_is_named():
    with serve_fixed_response("HTTP/1.1 200 OK\r\nContent-Length: 0") as port:
        assert "not a video stream" in get_failure(f"http://{LOGIN}@127.0.0.1:{port}/")


@pytest.mark.parametrize(
    "url", ["rtsp://me:hush#1@127.0.0.1/x", "rtsp://127.0.0.1:1#hush@127.0.0.1", "rtsp://", "x://y"]
)
def test_malformed_url_stops_the_command_at_once(url, capsys):
    assert main(["watch", url]) == 2
    message = capsys.readouterr().err
    assert (message.startswith("clpd: A camera's URL"), "hush" in message) == (True, False)


def test_unreadable_ca_file_is_an_option_error(tmp_path):
    with pytest.raises(OptionError, match=r"ca_file.*No such file"):
        check_camera("rtsps://gate", WatchOptions(ca_file=tmp_path / "ca.pem"))
    (tmp_path / "ca.pem").write_text("text")
    with pytest.raises(OptionError, match=r"ca_file.*no PEM certificate"):
        check_camera("rtsps://gate", WatchOptions(ca_file=tmp_path / "ca.pem"))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:hush@10.0.0.5:554/stream", "10.0.0.5:554"),
        ("rtsp://10.0.0.5/user=admin&password=hush", "10.0.0.5"),
        ("rtsp://admin:hu@sh@gate/x", "gate"),
        ("rtsp://admin:hush/more@gate/x", "camera"),
        ("http://gate/video?password=a@hush", "camera"),
    ],
)
def test_camera_name_holds_no_password(url, name):
    assert get_camera_name(url) == name
