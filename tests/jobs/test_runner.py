import json
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from clpd.cli.main import main
from clpd.errors import OptionError
from clpd.imaging.crops import encode_image
from clpd.jobs.executors import map_in_order
from clpd.jobs.inputs import InputLister
from clpd.jobs.progress import report_progress
from clpd.jobs.results import ResultFile
from clpd.jobs.rows import DetectRow
from clpd.jobs.runner import run_job
from clpd.synthetic.scenes import Car, draw_street
from clpd.workers.pool import WorkerError
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("working_directory")
both_formats = pytest.mark.parametrize("output", ["rows.jsonl", "rows.parquet"])


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def write_images(count):
    content = encode_image(draw_street(1, (240, 160), [Car((120, 90), 70)]).pixels, "jpeg")
    for index in range(count):
        Path(f"in/{index:03}.jpg").write_bytes(content)


def read_rows(output):
    if output.endswith(".parquet"):
        return pq.read_table(output).to_pylist()
    return [json.loads(line) for line in Path(output).read_text().splitlines()]


def run_with_function(process, names, output="rows.jsonl"):
    """Run a job over files that need not exist, with `process(path)` as the work."""

    def submit(file):
        future = Future()
        try:
            future.set_result(process(str(file.path)))
        except Exception as error:
            future.set_exception(error)
        return future

    with Path("list.txt").open("wb") as file:
        file.writelines(os.fsencode(f"{name}\n") for name in names)
    inputs = InputLister(["image"], [], print).list_inputs([], "list.txt")
    executor = nullcontext(partial(map_in_order, submit, 1))
    result_file = ResultFile(Path(output), ["fingerprint"], DetectRow)
    return run_job(inputs, lambda _: executor, result_file, lambda *_: None)


@both_formats
def test_interrupted_job_processes_and_stores_each_file_once(output):
    names, processed = ["a", "b\udcff", "c", "d"], []

    def process(path):
        processed.append(path)
        if len(processed) == 3:
            raise KeyboardInterrupt
        return {"path": path}

    with pytest.raises(KeyboardInterrupt):
        run_with_function(process, names, output)
    assert not Path("rows.parquet").exists()
    [checkpoint] = Path().rglob("rows.jsonl")
    with checkpoint.open("a") as file:
        file.write('{"path": "c", "pla')
    assert run_with_function(process, names, output) == 0
    assert run_with_function(process, [*names, "e"], output) == 0
    assert processed == ["a", "b\udcff", "c", "c", "d", "e"]
    assert [row["path"][0] for row in read_rows(output)] == list("abcde")


@both_formats
def test_failed_file_is_a_row_and_is_retried(output):
    assert run_with_function(lambda path: {"path": path, "model": str(1 // 0)}, "ab", output) == 2
    assert run_with_function(lambda path: {"path": path}, "a", output) == 0
    failed, retried = read_rows(output)
    assert (failed["path"], retried["path"], retried.get("error")) == ("b", "a", None)
    assert "ZeroDivisionError" in failed["error"]["detail"]


def test_file_is_resubmitted_once_after_a_worker_crash():
    crash_counts = {"a": 1, "b": 2}

    def process(path):
        crash_counts[path] -= 1
        if crash_counts[path] >= 0:
            raise WorkerError("crashed")
        return {"path": path}

    assert run_with_function(process, "ab") == 1
    assert ["error" in row for row in read_rows("rows.jsonl")] == [False, True]


def test_second_job_on_one_output_is_refused():
    def process(path):
        with pytest.raises(OptionError, match="Another job"):
            run_with_function(process, "a")
        return {"path": path}

    assert run_with_function(process, "a") == 0


@pytest.mark.slow
def test_python_memory_is_independent_of_the_file_count():
    peaks = []
    for count in 500, 5000:
        tracemalloc.start()
        run_with_function(lambda path: {"path": path}, range(count), f"{count}.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 100_000


def test_progress_without_a_terminal_is_one_line_a_minute(capsys):
    clock = iter([0, 30, 60, 90, 120]).__next__
    assert list(report_progress("abcd", 10, 4, clock)) == list("abcd")
    first, second = capsys.readouterr().err.splitlines()
    assert ("6 of 10 files" in first, "02:00 remaining" in first) == (True, True)
    assert ("8 of 10 files" in second, "01:00 remaining" in second) == (True, True)


def test_foreign_file_and_changed_options_are_refused(capsys):
    write_images(1)
    Path("mine.jsonl").write_text("mine")
    assert main(["detect", "in", "--output", "mine.jsonl"]) == 2
    assert Path("mine.jsonl").read_text() == "mine"
    assert main(["detect", "in", "--output", "rows.jsonl"]) == 0
    assert main(["detect", "in", "--output", "rows.jsonl", "--read"]) == 2
    assert "other options" in capsys.readouterr().err


def test_parquet_has_the_values_of_jsonl():
    write_images(1)
    for output in "rows.jsonl", "rows.parquet":
        assert main(["detect", "in", "missing.jpg", "--read", "--output", output]) == 1
    (expected, expected_failure), (row, failure) = map(read_rows, ("rows.jsonl", "rows.parquet"))
    assert row["plates"] == expected["plates"] != []
    assert failure["error"] == expected_failure["error"]


@pytest.mark.slow
def test_killed_job_with_worker_processes_resumes():
    write_images(300)
    arguments = ["detect", "in", "--output", "rows.jsonl", "--workers", "2", "--crops", "crops"]
    with subprocess.Popen([sys.executable, "-m", "clpd", *arguments]) as process:
        try:
            wait_until(lambda: Path("rows.jsonl").exists() and Path("rows.jsonl").stat().st_size)
        finally:
            process.kill()
    assert main(arguments) == 0
    rows = read_rows("rows.jsonl")
    assert [row["path"] for row in rows] == [f"in/{index:03}.jpg" for index in range(300)]
    assert all(row["plates"] == rows[0]["plates"] != [] for row in rows)
    assert len(list(Path("crops").glob("*.jpg"))) == 300
