import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

# Random bytes are correctly rejected as images, so acceptance of "valid" data is not checked.
CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)


@pytest.mark.slow
def test_responses_conform_to_schema_under_fuzzing(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += [
        "--checks",
        CHECKS,
        "--seed",
        "1",
        "--max-examples",
        "15",
        "--phases",
        "coverage,fuzzing",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]


GENERATED_CLIENT_PROGRAM = """
import io, sys
from generated import Client
from generated.api.images import detect, redact
from generated.api.status import get_health
from generated.types import File

client, content = Client(sys.argv[1]), open("car.jpg", "rb").read()
assert get_health.sync(client=client).status == "ok"
assert len(detect.sync(client=client, body=File(io.BytesIO(content)), read=True).plates) == 2
sys.stdout.buffer.write(redact.sync(client=client, body=File(io.BytesIO(content))).payload.read())
"""


def test_operation_ids_are_unique_plain_names(api):
    paths = api.get("/openapi.json").json()["paths"]
    ids = [operation["operationId"] for item in paths.values() for operation in item.values()]
    assert len(set(ids)) == len(ids)
    assert paths["/detect/batch"]["post"]["operationId"] == "detect_batch"


@pytest.mark.slow
def test_generated_client_detects_and_returns_redacted_image(require, server, jpeg, tmp_path):
    generator = Path(require(shutil.which("openapi-python-client"), "openapi-python-client"))
    (tmp_path / "car.jpg").write_bytes(jpeg)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    command = [generator, "generate", "--url", f"{server.url}/openapi.json", "--meta", "none"]
    command += ["--output-path", "generated", "--config", "config.json"]
    subprocess.run(command, cwd=tmp_path, check=True)
    # The generator's own environment has the generated client's dependencies.
    program = [generator.with_name("python"), "-c", GENERATED_CLIENT_PROGRAM, server.url]
    expected = httpx.post(f"{server.url}/redact", content=jpeg, timeout=60).content
    assert subprocess.check_output(program, cwd=tmp_path) == expected
