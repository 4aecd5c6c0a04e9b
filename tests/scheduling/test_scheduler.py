import time
import weakref
from dataclasses import replace

import numpy as np
import pytest

from clpd.detection.options import Options
from clpd.detection.pipeline import detect
from clpd.errors import BusyError
from clpd.scheduling.batching import run_task_sync
from clpd.scheduling.cores import count_usable_cores
from clpd.scheduling.memory import MemoryBudget
from clpd.scheduling.scheduler import Scheduler
from clpd.scheduling.tasks import InferenceRequest, MemoryRequest, measure_task
from clpd.synthetic.scenes import Car, draw_street
from tests.support import Gate, assert_corners_match, wait_until, wrap_network


def request_inference(grey_level=0):
    yield InferenceRequest("finder", [np.full((32, 32, 3), grey_level, np.uint8)])
    return grey_level


@pytest.fixture
def gate():
    gate = Gate()
    gate.close()
    yield gate
    gate.open()


@pytest.fixture
def gated_model(detector, gate):
    return wrap_network(detector.model, "finder", gate)


def test_jobs_queued_while_the_worker_is_busy_share_one_pass(gated_model, gate):
    scheduler = Scheduler(gated_model, threads=1)
    futures = [scheduler.submit(request_inference(0))]
    gate.reached.wait(60)
    futures += [scheduler.submit(request_inference(grey_level)) for grey_level in range(1, 6)]
    gate.open()
    scheduler.close()
    assert [future.result() for future in futures] == list(range(6))
    assert gate.batch_sizes == [1, 5]


def test_expired_and_cancelled_work_is_never_run(gated_model, gate, monkeypatch):
    scheduler = Scheduler(gated_model, threads=1, queue_timeout=1000)
    scheduler.submit(request_inference())
    gate.reached.wait(60)
    expired = scheduler.submit(request_inference())
    monkeypatch.setattr("time.monotonic", lambda now=time.monotonic: now() + 2000)
    scheduler.submit(request_inference()).cancel()
    gate.open()
    scheduler.close()
    assert isinstance(expired.exception(), BusyError)
    assert gate.batch_sizes == [1]


def request_forever():
    while True:
        yield from request_inference()


@pytest.mark.parametrize("end", ["cancelled", "deadline"])
def test_running_work_stops_between_passes(gated_model, gate, monkeypatch, end):
    scheduler = Scheduler(gated_model, threads=1, work_timeout=1000)
    future = scheduler.submit(request_forever())
    gate.reached.wait(60)
    if end == "cancelled":
        assert future.cancel()
    else:
        monkeypatch.setattr("time.monotonic", lambda now=time.monotonic: now() + 2000)
    gate.open()
    scheduler.close()
    assert gate.batch_sizes == [1]
    assert future.cancelled() or "work_timeout" in str(future.exception())


def test_finished_job_leaves_and_new_jobs_join_a_running_batch(detector):
    scheduler = Scheduler(detector.model, threads=1)
    long = scheduler.submit(request_forever())
    assert [
        scheduler.submit(request_inference(grey_level)).result(60) for grey_level in range(3)
    ] == [0, 1, 2]
    assert long.cancel()


def test_task_time_excludes_other_jobs(gated_model, gate, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def spend_time(seconds):
        yield from request_inference()
        clock[0] += seconds
        yield from request_inference()

    scheduler = Scheduler(gated_model, threads=1)
    scheduler.submit(request_inference())
    gate.reached.wait(60)
    futures = [scheduler.submit(measure_task(spend_time(seconds))) for seconds in (1, 100)]
    gate.open()
    assert [future.result(60)[1] for future in futures] == [1, 100]


def test_work_waits_for_memory_even_when_a_worker_is_free(detector):
    running, concurrency = [], []

    def track_concurrency(memory):
        yield MemoryRequest(memory)
        running.append(1)
        for _ in range(30):
            yield from request_inference()
            concurrency.append(len(running))
        running.pop()

    scheduler = Scheduler(detector.model, threads=4, memory=100)
    futures = [scheduler.submit(track_concurrency(memory)) for memory in (60, 60, 500, 60)]
    scheduler.close()
    assert all(future.done() for future in futures)
    assert max(concurrency) == 1


def test_large_job_neither_starves_nor_blocks_small_ones():
    budget = MemoryBudget(800)
    interactive, large = budget.create_reserve(), budget.create_reserve()
    assert budget.acquire("large", 400, interactive)
    assert not budget.acquire("huge", 900, large)
    assert budget.acquire("interactive", 90, interactive)
    assert not budget.acquire("later", 150, interactive)
    budget.release("large")
    assert not budget.acquire("later", 150, interactive)
    assert budget.acquire("huge", 900, large)


def test_failed_jobs_pixels_are_freed_immediately(detector):
    pixels = np.zeros((50, 50, 3), np.uint8)
    reference = weakref.ref(pixels)
    task = detect(pixels, Options(region=(60, 60, 70, 70)), detector.model.manifest)
    del pixels
    error = detector.scheduler.submit(task).exception(60)
    assert "outside" in str(error)
    assert reference() is None


def request_as_large_job():
    yield MemoryRequest(1, is_large=True)
    return (yield from request_inference())


def request_nothing():
    yield InferenceRequest("refiner", [])
    return "done"


def test_large_jobs_block_no_others_and_have_a_queue_limit(gated_model, gate):
    scheduler = Scheduler(gated_model, threads=1, max_large_jobs=1)
    running = scheduler.submit(request_as_large_job())
    gate.reached.wait(60)
    waiting, rejected = (
        scheduler.submit(request_as_large_job()),
        scheduler.submit(request_as_large_job()),
    )
    assert scheduler.submit(request_nothing()).result(60) == "done"
    assert isinstance(rejected.exception(60), BusyError)
    assert not running.done()
    assert not waiting.done()


@pytest.mark.parametrize(
    ("blocked", "free"), [("submit", "submit_frame"), ("submit_frame", "submit")]
)
def test_cameras_and_requests_never_wait_for_each_other(gated_model, gate, blocked, free):
    scheduler = Scheduler(gated_model, threads=1)
    getattr(scheduler, blocked)(request_inference())
    gate.reached.wait(60)
    assert getattr(scheduler, free)(request_nothing()).result(60) == "done"


def test_failing_pass_fails_only_the_job_at_fault(gated_model, gate):
    def fail_on_some_batches(network, batch):
        if len(batch) > 2 or (batch == 13).any():
            raise RuntimeError("CUDA out of memory")
        return network(batch)

    scheduler = Scheduler(wrap_network(gated_model, "finder", fail_on_some_batches), threads=1)
    scheduler.submit(request_inference())
    gate.reached.wait(60)
    futures = [scheduler.submit(request_inference(grey_level)) for grey_level in range(10, 18)]
    gate.open()
    assert isinstance(futures.pop(3).exception(60), RuntimeError)
    assert [future.result(60) for future in futures] == [10, 11, 12, 14, 15, 16, 17]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_dying_worker_fails_its_jobs_and_is_reported(detector):
    def exit_thread(*_):
        raise SystemExit

    scheduler = Scheduler(wrap_network(detector.model, "finder", exit_thread), threads=1)
    assert "died" in str(scheduler.submit(request_inference()).exception(60))
    wait_until(lambda: not scheduler.is_alive)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_do_not_depend_on_other_jobs(detector, device):
    """With "cuda", the CPU's networks run under the GPU's buckets, pool and batch sizes."""
    model = replace(detector.model, device=device)
    streets = [draw_street(n, (300 + 23 * n, 260), [Car((150 + n, 160), 80)]) for n in range(8)]

    def create_task(street):
        return detect(street.pixels, Options(), model.manifest)

    scheduler = Scheduler(model, threads=2)
    futures = [scheduler.submit(create_task(street)) for street in streets]
    scheduler.close()
    for street, future in zip(streets, futures, strict=True):
        alone = run_task_sync(model, create_task(street))
        assert_corners_match(alone, street.corners)
        assert_corners_match(future.result(), [plate.corners for plate in alone], 1e-5)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000\n"}, 16),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_threads_follow_affinity_and_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert count_usable_cores(tmp_path) == expected
