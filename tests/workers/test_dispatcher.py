"""The dispatcher, with real worker processes. Marker files fix the order of events."""

import asyncio
import os
import shutil
import signal
import threading
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from clpd.errors import BusyError, ImageError, ModelError
from clpd.server.logs import format_exception
from clpd.workers.dispatcher import Dispatcher
from clpd.workers.pool import ProcessPool, WorkerError
from tests.support import wait_until
from tests.workers import tasks

pytestmark = pytest.mark.slow
MEGABYTE = 2**20


@pytest.fixture(scope="module")
def running(detector, tmp_path_factory):
    """Two workers with 800 MB between them, on a copy of the model, and a loop in a thread."""
    directory = tmp_path_factory.mktemp("model")
    shutil.copytree(detector.model.directories["finder"], directory, dirs_exist_ok=True)
    model = replace(
        detector.model, directories=dict.fromkeys(detector.model.directories, directory)
    )
    dispatcher = Dispatcher(model, 2, 2, 800 * MEGABYTE, 1000, 1000, max_large_jobs=2)
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    schedule = partial(asyncio.run_coroutine_threadsafe, loop=loop)
    schedule(dispatcher.start()).result()
    yield SimpleNamespace(
        dispatcher=dispatcher,
        directory=directory,
        submit=lambda *arguments, **keywords: schedule(dispatcher.run(*arguments, **keywords)),
        advance_clock=lambda seconds: loop.call_soon_threadsafe(
            dispatcher._check_deadlines, time.monotonic() + seconds
        ),
    )
    pids = dispatcher.worker_pids
    schedule(dispatcher.close()).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    assert not any(map(psutil.pid_exists, pids))


@pytest.fixture
def start_job(running, tmp_path):
    """Submit a job that runs until its `path` is deleted."""
    wait_until(lambda: len(running.dispatcher.worker_pids) == 2)
    jobs = []

    def start(*memory_request, wait=True):
        path = tmp_path / str(len(jobs))
        future = running.submit(tasks.run_until_released, path, *memory_request)
        pid = wait and wait_until(path.exists) and int(path.read_text())
        jobs.append(SimpleNamespace(path=path, future=future, pid=pid))
        return jobs[-1]

    yield start
    for job in jobs:
        job.future.cancel()
    wait_until(lambda: not any(job.path.exists() for job in jobs))


def test_large_arguments_and_results_are_intact(running):
    rng = np.random.default_rng(0)
    content, pixels = rng.bytes(5 * MEGABYTE), rng.integers(256, size=(900, 700, 3))
    values = [content, pixels, pixels.T, pixels[::2], *range(100)]
    futures = [running.submit(tasks.echo, value) for value in values]
    for value, future in zip(values, futures, strict=True):
        assert np.array_equal(future.result(60), value)


def test_errors_keep_their_type_and_the_log_omits_their_data(running):
    with pytest.raises(ImageError, match="bad image"):
        running.submit(tasks.raise_error, True).result(60)
    logged = format_exception(running.submit(tasks.raise_error, False).exception(60))
    assert ("KeyError" in logged, "in raise_error" in logged) == (True, True)
    assert logged.count("AB123CD") == logged.count('KeyError("AB123CD")')  # only as source code


def test_unpicklable_value_fails_only_its_job(running):
    pids = running.dispatcher.worker_pids
    assert "pickle" in str(running.submit(tasks.echo, lambda: None).exception(60))
    assert "pickle" in str(running.submit(tasks.return_unpicklable).exception(60))
    assert running.submit(tasks.echo, 1).result(60) == 1
    assert running.dispatcher.worker_pids == pids


def test_cancel_stops_running_job(start_job):
    job = start_job()
    job.future.cancel()
    assert wait_until(lambda: not job.path.exists())


def test_error_from_progress_callback_fails_job(running):
    amounts = []

    def reject_third(amount):
        amounts.append(amount)
        if len(amounts) == 3:
            raise BusyError("memory", "Full.")

    error = running.submit(tasks.report_forever, on_progress=reject_third).exception(60)
    assert (error.reason, amounts) == ("memory", [10, 10, 10])


def test_memory_budget_and_large_queue_limit_cover_all_workers(running, start_job):
    first = start_job(400 * MEGABYTE)
    waiting = []
    for depth in 1, 2:
        waiting.append(start_job(400 * MEGABYTE, wait=False))
        wait_until(lambda n=depth: len(running.dispatcher._queues[True]) == n)
    rejected = start_job(400 * MEGABYTE, wait=False)
    assert rejected.future.exception(60).reason == "queue"
    assert running.submit(tasks.echo, "interactive").result(60) == "interactive"
    assert running.dispatcher.queue_depth == 2
    assert not any(job.path.exists() for job in waiting)  # although one worker is idle
    first.path.unlink()
    wait_until(waiting[0].path.exists)
    assert not waiting[1].path.exists()


def test_queue_depth_counts_jobs_waiting_inside_workers(running, start_job):
    for _ in range(5):
        start_job()
    assert running.dispatcher.queue_depth == 3


def test_queued_job_times_out(running, start_job):
    first, second = start_job(500 * MEGABYTE), start_job(500 * MEGABYTE, wait=False)
    wait_until(lambda: running.dispatcher._queues[True])
    running.advance_clock(1001)
    assert "queue_timeout" in str(second.future.exception(60))
    assert not first.future.done()


def test_dead_worker_fails_only_its_jobs_and_is_replaced(running, start_job):
    victim, survivor = start_job(500 * MEGABYTE), start_job()
    restart_count = running.dispatcher.restart_count
    os.kill(victim.pid, signal.SIGKILL)
    assert isinstance(victim.future.exception(60), WorkerError)
    victim.path.unlink()
    assert running.dispatcher.get_fault() is None
    start_job(500 * MEGABYTE)  # the victim's grant was released
    wait_until(lambda: running.dispatcher.restart_count == restart_count + 1)
    assert start_job().pid not in (victim.pid, survivor.pid)
    survivor.path.unlink()
    assert survivor.future.result(60) == survivor.pid


def test_hung_worker_times_out_its_job_and_is_killed(running, start_job):
    job = start_job()
    os.kill(job.pid, signal.SIGSTOP)
    running.advance_clock(2001)
    assert "work_timeout" in str(job.future.exception(60))
    running.advance_clock(61)
    wait_until(lambda: job.pid not in running.dispatcher.worker_pids)
    job.path.unlink()


def test_failed_restart_is_a_fault_until_it_succeeds(running, start_job):
    manifest = running.directory / "manifest.json"
    original = manifest.read_text()
    manifest.write_text(original.replace('"clpd-nano"', '"retrained"'))
    os.kill(running.dispatcher.worker_pids[0], signal.SIGKILL)
    assert "cannot be restarted" in wait_until(running.dispatcher.get_fault)
    assert running.submit(tasks.echo, 1).result(60) == 1
    manifest.write_text(original)
    wait_until(lambda: running.dispatcher.get_fault() is None)


def test_pool_runs_jobs_and_close_cancels_the_rest(detector, tmp_path):
    with ProcessPool(detector.model, 1) as pool:
        assert pool.submit(tasks.echo, "a").result(60) == "a"
        unfinished = pool.submit(tasks.run_until_released, path := tmp_path / "marker")
        wait_until(path.exists)
    assert unfinished.cancelled()
    assert not psutil.pid_exists(int(path.read_text()))


def test_pool_raises_the_error_of_a_worker_that_cannot_load_the_model(detector, tmp_path):
    with pytest.raises(ModelError, match=tmp_path.name):
        ProcessPool(replace(detector.model, directories={"finder": tmp_path}), 1)
