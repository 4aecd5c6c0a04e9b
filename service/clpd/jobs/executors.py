"""Running a job's per-file task on threads or processes, with a bounded number in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

from clpd.errors import ClpdError
from clpd.jobs.inputs import InputFile, Row, create_error_row
from clpd.models.manifest import Manifest
from clpd.models.model import Model
from clpd.scheduling.cores import count_usable_cores
from clpd.scheduling.scheduler import Scheduler
from clpd.scheduling.tasks import Task
from clpd.workers.pool import ProcessPool, WorkerError

# Yields each of the files with its row.
type Executor = Callable[[Iterable[InputFile]], Iterator[tuple[InputFile, Row]]]
# Starting worker processes takes about a second, which fewer files than this do not repay.
MIN_FILES_FOR_PROCESSES = 200
# Rows are yielded in order. This many times the workers' capacity is submitted, so that one slow
# worker does not leave the others idle.
_REORDER_FACTOR = 4
# Threads per core in a job on object storage. A request can take several times as long as a
# detection, and blocks its thread.
_OBJECT_STORAGE_THREADS = 4


class Job(Protocol):
    """The per-file work of a command. It is pickled to reach the workers."""

    cost_per_image: ClassVar[int]
    """The approximate time for one image, in detections."""

    def process(self, manifest: Manifest, file: InputFile) -> Task[Row]:
        """Read an image, write its outputs, and return its row."""

    def extend_executor(self, execute: Executor, model: Model, core_count: int) -> Executor:
        """Return an executor that passes images to `execute`, and processes other media itself."""


class Workload(NamedTuple):
    """What an executor is sized by.

    Attributes:
        file_count: The number of files that have no stored row.
        worker_count: The value of --workers, if given.
        uses_object_storage: Whether tasks wait for the network.
    """

    file_count: int
    worker_count: int | None
    uses_object_storage: bool


def process_file(manifest: Manifest, job: Job, file: InputFile) -> Task[Row]:
    """The task that every executor runs."""
    return (yield from job.process(manifest, file))


def describe_failure(file: InputFile, error: Exception) -> Row:
    """Return the error row. No exception from one file may end a job of millions."""
    detail = error if isinstance(error, ClpdError) else f"Unexpected error: {error!r}"
    return create_error_row(file.path, detail)


def map_in_order(
    submit: Callable[[InputFile], Future[Row]],
    capacity: int,
    files: Iterable[InputFile],
    fatal_errors: tuple[type[Exception], ...] = (),
) -> Iterator[tuple[InputFile, Row]]:
    """Yield the rows in the order of `files`, with at most `capacity` submitted ahead."""
    pending = deque[tuple[InputFile, Future[Row] | None]]()

    def wait_for_row(file: InputFile, future: Future[Row] | None) -> Row:
        if not future:
            assert file.row
            return file.row
        try:
            try:
                return future.result()
            except WorkerError:  # a crash also fails the files that shared the worker
                return submit(file).result()
        except fatal_errors:
            raise
        except Exception as error:
            return describe_failure(file, error)

    def pop_row() -> tuple[InputFile, Row]:
        row = wait_for_row(*pending[0])
        return pending.popleft()[0], row

    try:
        for file in files:
            pending.append((file, None if file.row else submit(file)))
            if len(pending) >= capacity:
                yield pop_row()
        while pending:
            yield pop_row()
    finally:
        for _, future in pending:
            if future:
                future.cancel()


@contextmanager
def open_local_executor(model: Model, job: Job, workload: Workload) -> Generator[Executor]:
    """Use one process for each core. A small job, or one on a GPU, uses threads of this process.

    A `worker_count` above 1 forces processes on a CPU.
    """
    file_count, worker_count, uses_object_storage = workload
    core_count = worker_count or count_usable_cores()
    is_large = file_count * job.cost_per_image >= MIN_FILES_FOR_PROCESSES
    if model.device == "cpu" and core_count > 1 and (worker_count or is_large):
        threads_per_core = _OBJECT_STORAGE_THREADS if uses_object_storage else 1
        with ProcessPool(model, worker_count, threads_per_core) as pool:
            submit = partial(pool.submit, process_file, job)
            execute = partial(map_in_order, submit, _REORDER_FACTOR * pool.capacity)
            yield job.extend_executor(execute, model, core_count)
    else:
        with open_thread_executor(model, job, core_count, uses_object_storage) as executor:
            yield executor


@contextmanager
def open_thread_executor(
    model: Model, job: Job, core_count: int, uses_object_storage: bool
) -> Generator[Executor]:
    """Use threads of this process."""
    thread_count = core_count * (_OBJECT_STORAGE_THREADS if uses_object_storage else 1)
    with closing(Scheduler(model, thread_count)) as scheduler:

        def submit(file: InputFile) -> Future[Row]:
            return scheduler.submit(process_file(model.manifest, job, file))

        execute = partial(map_in_order, submit, scheduler.capacity)
        yield job.extend_executor(execute, model, core_count)
