"""Clients that are slow, silent or unusual, against the real server."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from benchmarks.serving import run_server
from benchmarks.traffic import Connection, encode_multipart
from tests.support import wait_until

JAVA_CLIENT = """
import java.net.URI; import java.net.http.*; import java.nio.file.Path;
class Post { public static void main(String[] arguments) throws Exception {
    var body = HttpRequest.BodyPublishers.ofFile(Path.of("car.jpg"));
    var request = HttpRequest.newBuilder(URI.create(arguments[0])).POST(body).build();
    var client = HttpClient.newHttpClient();
    for (int count = 0; count < 2; count++)
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
} }
"""


@pytest.fixture(scope="module")
def short_timeout_server():
    with run_server("--upload-timeout", "1") as server:
        yield server


def connect(server, content):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(content)
    return connection


@pytest.mark.parametrize("client", ["curl", "curl, chunked", "java"])
@pytest.mark.slow
def test_clients_that_offer_http_2(require, server, jpeg, tmp_path, client):
    (tmp_path / "car.jpg").write_bytes(jpeg)
    (tmp_path / "Post.java").write_text(JAVA_CLIENT)
    url, curl = (
        f"{server.url}/detect",
        ["curl", "-s", "--http2", "-w", "\n", "-F", "image=@car.jpg"],
    )
    command = {
        "curl": [*curl, url, url],
        "curl, chunked": [*curl, "-H", "Transfer-Encoding: chunked", url, url],
        "java": ["java", "Post.java", url],
    }[client]
    require(shutil.which(command[0]), command[0])
    responses = subprocess.check_output(command, cwd=tmp_path).splitlines()
    assert [len(json.loads(response)["plates"]) for response in responses] == [2, 2]


@pytest.mark.parametrize("sent", [b"", b"\r\n", b"POST /detect HTTP/1.1\r\nHo"])
@pytest.mark.slow
def test_connection_with_incomplete_headers_is_closed(short_timeout_server, sent):
    with connect(short_timeout_server, sent) as connection:
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\nA: " + b"a" * 70_000, b"CONNECT a:1 HTTP/1.1\r\n\r\n"],
    ids=["endless header", "connect"],
)
@pytest.mark.slow
def test_oversized_headers_and_connect_are_rejected(server, sent):
    with connect(server, sent) as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.slow
def test_unread_response_releases_memory_and_does_not_block_shutdown(jpeg):
    files = [("images", jpeg)] * 12
    request = httpx.Request("POST", "http://x", files=files)
    head = "POST /detect/batch?crop=png&crop_height=512&lines=true HTTP/1.1\r\nHost: x\r\n"
    head += "".join(
        f"{name}: {request.headers[name]}\r\n" for name in ("content-type", "content-length")
    )
    with (
        run_server("--upload-timeout", "1") as server,
        connect(server, f"{head}\r\n".encode() + request.read()) as unread,
    ):
        assert unread.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: "clpd_upload_bytes 0.0" in httpx.get(f"{server.url}/metrics").text)
        server.process.terminate()
        assert server.process.wait(40) == -signal.SIGTERM


@pytest.mark.slow
def test_unread_log_drops_and_counts_lines():
    script = (
        "import sys, clpd.server.logs as logs, clpd.cli.main as cli;"
        "logs._MAX_PENDING_LINES = 10; cli.main(['serve', '--port', '0'])"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stderr.readline())["url"]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                statuses = {http.get("/nothing").status_code for _ in range(900)}
                assert (statuses, http.get("/health/live").status_code) == ({404}, 200)
                assert "clpd_log_lines_dropped_total 0.0" not in http.get("/metrics").text
            process.terminate()
            assert process.wait(40) == -signal.SIGTERM
        finally:
            process.kill()


@pytest.mark.slow
def test_client_can_finish_a_rejected_upload_and_reuse_its_connection(server, jpeg):
    connection = Connection(server.port)
    assert connection.send("/detect?unknown=1", bytes(3 * 2**20)).status == 422
    assert connection.send("/detect", encode_multipart("image", [jpeg])).status == 200
