"""Jobs on a real S3 server and a real Ray cluster, in a namespace that has only loopback."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

from benchmarks.cluster import (
    HEAD_IP,
    RAY_ADDRESS,
    WORKER_IP,
    kill_process_tree,
    open_isolated_network,
)
from benchmarks.video_redaction import Trajectory, compose_frames, write_video
from clpd.cli.main import main
from clpd.common.locations import ObjectPath
from clpd.errors import OptionError
from clpd.imaging.crops import encode_image
from clpd.jobs.executors import Workload
from clpd.jobs.inputs import InputFile
from clpd.jobs.results import ResultFile, open_results
from clpd.jobs.row_log import RowLog
from clpd.jobs.rows import DetectRow
from clpd.models.settings import ModelSettings
from clpd.synthetic.scenes import Car, draw_street
from tests.jobs.crashing_job import CrashingJob
from tests.support import wait_until

pytestmark = pytest.mark.slow
BUCKET = "s3://archive"
IMAGE_COUNT = 160
TIMEOUT_SECONDS = 600


@pytest.fixture(scope="module")
def network(require):
    require(all(map(shutil.which, ("weed", "ip", "nsenter", "unshare"))), "SeaweedFS and iproute2")
    require(subprocess.run(["unshare", "--net", "true"]).returncode == 0, "network namespaces")
    with open_isolated_network() as network:
        network.start_s3("archive")
        yield network


@pytest.fixture(scope="module")
def images(network):
    """The contents of `BUCKET/many`, by name: eight distinct images, and a truncated one."""
    streets = [draw_street(seed, (240, 160), [Car((120, 90), 70)]) for seed in range(8)]
    contents = [encode_image(street.pixels, "jpeg") for street in streets]
    files = {f"{index:03}.jpg": contents[index % 8] for index in range(IMAGE_COUNT - 1)}
    files["truncated.jpg"] = contents[0][:900]
    network.call(upload_objects, f"{BUCKET}/many", files)
    return files


@pytest.fixture(scope="module")
def media(network, images, tmp_path_factory):
    """A local directory of images and a video, with a copy at `BUCKET/media`."""
    directory = tmp_path_factory.mktemp("media")
    (directory / "day 1").mkdir()
    for name, source in ("day 1/a+b%20#?ü.jpg", "000.jpg"), ("no-suffix", "001.jpg"):
        (directory / name).write_bytes(images[source])
    frames = compose_frames(1, Trajectory((150, 100, 80), (160, 100, 80)), (320, 192), 5)
    write_video(directory / "clip.mp4", [pixels for pixels, _ in frames], (320, 192))
    network.call(upload_objects, f"{BUCKET}/media", read_directory(directory))
    return directory


@pytest.fixture(scope="module")
def ray_head(network):
    return network.start_ray_node(HEAD_IP, 1)


@pytest.fixture
def run(network, tmp_path):
    return lambda command: network.call(run_command, command, tmp_path)


def run_command(command, directory):
    with (
        chdir(directory),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        status = main(command.split())
    return status, parse_rows(out.getvalue()), err.getvalue()


def start_command(network, command, **options):
    return network.start(sys.executable, "-m", "clpd", *command.split(), **options)


def open_pipe(path, process):
    """Return the write end of a named pipe, once a task of `process` is reading it."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
            os.set_blocking(descriptor, True)
            return os.fdopen(descriptor, "wb")
        time.sleep(0.1)
    pytest.fail(f"no task opened {path}")


def replace_with_file(pipe, content):
    pipe.unlink()
    pipe.write_bytes(content)


def parse_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def upload_objects(prefix, files):
    for name, content in files.items():
        ObjectPath(f"{prefix}/{name}").upload(content, overwrite=True)


def download_objects(prefix):
    objects = ObjectPath(prefix).iter_objects()
    return {path.url.removeprefix(f"{prefix}/"): path.read_bytes() for path, _ in objects}


def read_directory(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def omit_hidden(files):
    return {name: content for name, content in files.items() if not name.startswith(".")}


def read_checkpoint(name):
    return list(RowLog(ObjectPath(f"{BUCKET}/.{name}.clpd-job/rows.jsonl")).iter_rows())


def sort_results(rows):
    return sorted((row | {"timing_ms": None} for row in rows), key=lambda row: row["path"])


def test_redaction_in_s3_equals_local_redaction_and_resumes(network, run, media, tmp_path):
    assert run(f"redact {media} --out out")[0] == 0
    command = f"redact {BUCKET}/media --out {BUCKET}/media/out --review review.html"
    command += f" --tracks {BUCKET}/tracks"
    status, rows, errors = run(command)
    assert (status, errors) == (0, "")
    outputs = omit_hidden(network.call(download_objects, f"{BUCKET}/media/out"))
    assert outputs == omit_hidden(read_directory(tmp_path / "out"))
    assert sorted(outputs) == ["clip.mp4", "day 1/a+b%20#?ü.jpg", "no-suffix.jpg"]
    assert (tmp_path / "review.html").read_text().count("<img") >= 3
    assert run(command)[1] == [row | {"resumed": True} for row in rows]

    tracks = json.loads(network.call(ObjectPath(f"{BUCKET}/tracks/clip.mp4.json").read_bytes))
    edited = json.dumps(tracks | {"tracks": []}).encode()
    network.call(upload_objects, BUCKET, {"tracks/clip.mp4.json": edited})
    network.call(ObjectPath(f"{BUCKET}/media/out/no-suffix.jpg").unlink)
    repeated = run(command)[1]
    assert ["resumed" in row for row in repeated] == [False, True, False]
    assert repeated[0]["painted"] == []

    status, (_, *image_rows), _ = run(f"{command} --style soft")
    assert all("other options. It is kept" in row["error"]["detail"] for row in image_rows)
    after = omit_hidden(network.call(download_objects, f"{BUCKET}/media/out"))
    assert [name for name in outputs if outputs[name] != after[name]] == ["clip.mp4"]
    for name in network.call(download_objects, f"{BUCKET}/media/out"):
        network.call(ObjectPath(f"{BUCKET}/media/out/{name}").unlink)


def test_killed_job_resumes_from_its_checkpoint_in_s3(network, run, images, tmp_path):
    os.mkfifo(pipe := tmp_path / "last.jpg")  # keeps the job from finishing
    command = f"detect {BUCKET}/many {pipe} --output {BUCKET}/killed.parquet"
    process = start_command(network, f"{command} --workers 2")
    with open_pipe(pipe, process):
        stored = wait_until(lambda: network.call(read_checkpoint, "killed.parquet"))
        kill_process_tree(process)
    replace_with_file(pipe, images["000.jpg"])
    assert run(command)[0] == 1
    content = network.call(ObjectPath(f"{BUCKET}/killed.parquet").read_bytes)
    rows = pq.read_table(io.BytesIO(content)).to_pylist()
    assert [row["path"] for row in rows] == [*(f"{BUCKET}/many/{n}" for n in images), str(pipe)]
    assert rows[0]["timing_ms"] == stored[0]["timing_ms"]  # it was not processed again
    assert network.call(read_checkpoint, "killed.parquet") == []
    assert "other options" in run(f"{command} --read")[2]


def run_overlapping_jobs():
    results = ResultFile(ObjectPath(f"{BUCKET}/overlap.jsonl"), ["fingerprint"], DetectRow)
    with ExitStack() as older_job:
        older_job.enter_context(open_results(results, bool))({"path": "a"})
        with open_results(results, bool) as write_row:
            write_row({"path": "b"})
        with pytest.raises(OptionError, match="taken over"):
            older_job.close()
    return list(results.read_rows())


def test_newer_job_takes_over_a_result_file_in_s3(network):
    assert network.call(run_overlapping_jobs) == [{"path": "a"}, {"path": "b"}]


def test_path_list_in_s3_gives_a_row_for_each_entry(network, run, images):
    keys = "many/000.jpg", "many/missing.jpg", "many/../x.jpg", "empty"
    path_list = "\n".join(f"{BUCKET}/{key}" for key in keys).encode()
    network.call(upload_objects, BUCKET, {"list.txt": path_list})
    status, rows, _ = run(f"detect --files-from {BUCKET}/list.txt --crops {BUCKET}/crops")
    assert (status, ["error" in row for row in rows]) == (1, [False, True, True, True])
    assert "does not exist" in rows[1]["error"]["detail"]
    assert list(network.call(download_objects, f"{BUCKET}/crops")) == [
        "archive/many/000-plate1.jpg"
    ]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("detect s3://missing/images", "bucket does not exist"),
        (f"redact {BUCKET}/media --out s3://missing/out", "bucket does not exist"),
        (f"redact {BUCKET}/media --out {BUCKET}/media/", "mixed with the originals"),
        (f"redact {BUCKET}/media --out {BUCKET}", "--tracks"),
        (f"detect {BUCKET}/many --output {BUCKET}/mine.jsonl", "not from a clpd job"),
    ],
)
def test_unusable_location_is_refused(network, run, media, command, cause):
    network.call(upload_objects, BUCKET, {"mine.jsonl": b"mine"})
    status, rows, errors = run(command)
    assert (status, rows, cause in errors) == (2, [], True), errors


def test_wrong_secret_is_reported_without_its_value(network, images):
    options = {"env": {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "stderr": subprocess.PIPE}
    process = start_command(network, f"detect {BUCKET}/many", text=True, **options)
    errors = process.communicate()[1]
    assert (process.returncode, "signature" in errors, "wrong-secret" in errors) == (2, True, False)


def test_ray_redaction_equals_local_redaction(network, ray_head, run, media, tmp_path):
    assert run(f"redact {media} --out out --workers 1")[0] == 0
    process = start_command(
        network, f"redact {BUCKET}/media --out ray --ray {RAY_ADDRESS}", cwd=tmp_path
    )
    assert process.wait(TIMEOUT_SECONDS) == 0
    expected = omit_hidden(read_directory(tmp_path / "out"))
    assert omit_hidden(read_directory(tmp_path / "ray")) == expected != {}


def test_ray_job_survives_a_killed_node(network, ray_head, run, images, tmp_path):
    """Two pipes among the inputs hold each node's actor inside a block until the kill."""
    paths = [f"{BUCKET}/many/{name}" for name in images]
    pipes = [tmp_path / "first.jpg", tmp_path / "second.jpg"]
    for index, pipe in zip((IMAGE_COUNT // 4, IMAGE_COUNT * 3 // 4), pipes, strict=True):
        os.mkfifo(pipe)
        paths.insert(index, str(pipe))
    (tmp_path / "list.txt").write_text("\n".join(paths))
    command = "detect --files-from list.txt --read"
    worker_node = network.start_ray_node(WORKER_IP, 1)
    process = start_command(
        network, f"{command} --output rows.jsonl --ray {RAY_ADDRESS}", cwd=tmp_path
    )
    writers = [open_pipe(pipe, process) for pipe in pipes]
    wait_until(lambda: (tmp_path / "rows.jsonl").stat().st_size)
    kill_process_tree(worker_node)
    for pipe, writer in zip(pipes, writers, strict=True):
        replace_with_file(pipe, images["000.jpg"])
        with suppress(BrokenPipeError), writer:  # the killed actor's pipe has no reader
            writer.write(images["000.jpg"])
    assert process.wait(TIMEOUT_SECONDS) == 1
    expected = run(command)[1]
    assert sort_results(parse_rows((tmp_path / "rows.jsonl").read_text())) == sort_results(expected)
    assert (len(expected), sum("error" in row for row in expected)) == (IMAGE_COUNT + 2, 1)


def run_crashing_job(names, model_label):
    from clpd.jobs import ray_data

    files = [InputFile(Path(name), Path(name)) for name in names]
    arguments = ModelSettings(), model_label, CrashingJob(), [], Workload(16, 1, False)
    with ray_data.open_ray_executor(RAY_ADDRESS, *arguments) as execute:
        return {row["path"]: "error" in row for _, row in execute(files)}


def test_file_that_crashes_its_actor_fails_alone(network, ray_head, detector):
    failures = network.call(run_crashing_job, ["a", "crash", "b"], detector.model.manifest.label)
    assert failures == {"a": False, "crash": True, "b": False}


def call_actor(directory, versions, marker_name):
    from clpd.jobs.ray_data import _Actor, _ActorConfig

    markers = [directory / marker_name]
    config = _ActorConfig(CrashingJob(), ModelSettings(), versions, directory, markers, 1, False)
    with chdir(directory), patch("clpd.jobs.ray_data.ray") as ray:
        ray.get_runtime_context().was_current_actor_reconstructed = False
        return str(_Actor(config)._process_block(()))


def test_actor_refuses_an_unshared_directory_and_another_model(network, tmp_path):
    assert "is not shared" in network.call(call_actor, tmp_path, "other", "missing-marker")
    assert "the driver has other" in network.call(call_actor, tmp_path, "other", ".")


def select_resources(nodes, device):
    from clpd.jobs import ray_data

    return tuple(ray_data.select_resources(nodes, ModelSettings(device=device)))


@pytest.mark.parametrize(
    ("nodes", "device", "expected"),
    [
        ([{}, {"CPU": 4}, {"CPU": 2}], "auto", (1, 0, 6)),
        ([{"CPU": 64}, {"CPU": 16, "GPU": 2}, {"CPU": 6, "GPU": 1}], "auto", (6, 1, 3)),
        ([{"CPU": 16, "GPU": 2}], "cpu", (1, 0, 16)),
        ([{"CPU": 4}], "cuda", (1, 1, 0)),
    ],
)
def test_actor_resources_fit_the_nodes(network, nodes, device, expected):
    assert network.call(select_resources, nodes, device) == expected


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        *((address, "HOST:PORT") for address in ("", "local", "ray://127.0.0.1:10001")),
        ("127.0.0.1:1", "Cannot connect to Ray"),
    ],
)
def test_address_of_no_running_cluster_is_refused(run, address, cause):
    status, _, errors = run(f"detect a.jpg --ray={address}")
    assert (status, cause in errors) == (2, True)


def test_driver_turns_usage_reporting_off(network):
    code = "import clpd.jobs.ray_data, ray._common.usage.usage_lib as usage"
    code += "; print(usage.usage_stats_enabled())"
    options = {"env": {"RAY_USAGE_STATS_ENABLED": "1"}, "stdout": subprocess.PIPE}
    assert network.start(sys.executable, "-c", code, **options).communicate()[0] == b"False\n"
