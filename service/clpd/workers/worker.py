"""The inside of a worker process: one model, one scheduler, and a loop that reads jobs."""

import gc
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

from clpd.common.process import release_freed_memory
from clpd.errors import BusyError, ClpdError, ModelError
from clpd.models.model import Model, load_model
from clpd.scheduling.scheduler import Scheduler
from clpd.scheduling.tasks import MemoryRequest, Task
from clpd.workers import messages
from clpd.workers.liveness import LivenessMonitor

if TYPE_CHECKING:
    from clpd.workers.camera_host import CameraHost

_LIVENESS_INTERVAL = 1.0
_UNLIMITED_BYTES = 2**60  # the dispatcher keeps the memory budget of all workers


class _GrantExceededError(Exception):
    """Its argument is the `MemoryRequest` that the job's grant does not cover."""


class _Outbox:
    """Writes messages to the main process, from any thread."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._lock = stream, threading.Lock()
        self.batch_sizes: deque[int] = deque()  # sent along with the next message

    def send(self, message: messages.WorkerMessage) -> None:
        with self._lock:
            batch_sizes = [self.batch_sizes.popleft() for _ in range(len(self.batch_sizes))]
            payload = pickle.dumps((message, batch_sizes))
            with suppress(OSError):  # the main process has ended, and so will the input
                self._stream.writelines((messages.LENGTH_PREFIX.pack(len(payload)), payload))
                self._stream.flush()


class _Worker:
    _camera_host: CameraHost

    def __init__(self, config: messages.WorkerConfig, model: Model, outbox: _Outbox) -> None:
        self._manifest, self._outbox = model.manifest, outbox
        self._active_job_ids: set[int] = set()  # neither ended nor cancelled
        self.scheduler = Scheduler(
            model,
            config.thread_count,
            _UNLIMITED_BYTES,
            work_timeout=config.work_timeout,
            on_batch=outbox.batch_sizes.append,
        )
        self._liveness = LivenessMonitor(model, self.scheduler)
        threading.Thread(target=self._exit_on_fault, name="clpd-liveness", daemon=True).start()

    def handle_message(self, message: messages.MainMessage) -> None:
        match message:
            case messages.Run(job_id=job_id, is_large=is_large):
                self._active_job_ids.add(job_id)
                future = self.scheduler.submit(self._run_job(message))
                future.add_done_callback(partial(self._send_outcome, job_id, is_large))
            case messages.Cancel(job_id):
                self._active_job_ids.discard(job_id)
            case messages.StartCameras(configs):
                from clpd.workers.camera_host import CameraHost  # it loads FFmpeg

                send = self._outbox.send
                self._camera_host = CameraHost(configs, self._manifest, self.scheduler, send)
            case messages.StopCameras(deadline):
                self._camera_host.stop(deadline)

    def _run_job(self, job: messages.Run) -> Task[Any]:
        """Run the job's task until it ends, is cancelled or requests more than its grant."""
        if time.monotonic() > job.start_deadline:
            raise BusyError("deadline", "The queue wait exceeded queue_timeout.")
        keywords = {}
        if job.reports_progress:
            keywords["report_progress"] = partial(self._send_progress, job.job_id)
        response = None
        with closing(job.function(self._manifest, *job.arguments, **keywords)) as task:
            while job.job_id in self._active_job_ids:
                try:
                    request = task.send(response)
                except StopIteration as stop:
                    return stop.value
                if isinstance(request, MemoryRequest):
                    if request.size > job.granted_bytes or (request.is_large and not job.is_large):
                        raise _GrantExceededError(request)
                    request = MemoryRequest(request.size, job.is_large)
                response = yield request
        raise CancelledError

    def _send_progress(self, job_id: int, amount: int) -> None:
        self._outbox.send(messages.Progress(job_id, amount))

    def _send_outcome(self, job_id: int, is_large: bool, future: Future[Any]) -> None:
        self._active_job_ids.discard(job_id)
        if is_large:  # its memory may be granted to another worker next
            release_freed_memory()
        try:
            self._outbox.send(messages.Finished(job_id, future.result()))
        except _GrantExceededError as error:
            self._outbox.send(messages.GrantExceeded(job_id, *error.args))
            error.__traceback__ = None
        except Exception as error:
            if not isinstance(error, ClpdError | CancelledError):
                self._liveness.start_probe()
            self._outbox.send(messages.Failed(job_id, _make_picklable(error)))
            error.__traceback__ = None  # a reference cycle through `future` would hold the image

    def _exit_on_fault(self) -> NoReturn:
        """Exit so that the dispatcher starts a new process, which also clears a GPU fault."""
        while not self._liveness.get_fault():
            time.sleep(_LIVENESS_INTERVAL)
        os._exit(1)


def _make_picklable(error: Exception) -> Exception:
    """Return a copy of `error` that survives pickling. A bug's copy has the stack as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"The task raised {type(error).__name__}, which cannot be pickled.")
    if not isinstance(copy, ClpdError):
        stack = "".join(traceback.format_tb(error.__traceback__))
        copy.add_note(messages.WORKER_STACK_HEADING + stack)
    return copy


def _load_configured_model(config: messages.WorkerConfig) -> Model:
    model = load_model(config.model_directory, config.device, config.runtime)
    if model.manifest != config.manifest:
        raise ModelError(f"The model in {config.model_directory} has changed since it was loaded.")
    return model


def run_worker() -> NoReturn:
    """Run jobs from standard input until it is closed."""
    # A terminal and systemd signal every process, but the main one must finish its requests first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    inbox, outbox = os.fdopen(0, "rb"), _Outbox(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # so that a library's output cannot corrupt a message
    with suppress(EOFError, pickle.UnpicklingError):  # at or inside the last message
        config = pickle.load(inbox)
        try:
            worker = _Worker(config, _load_configured_model(config), outbox)
        except Exception as error:
            outbox.send(messages.StartFailed(_make_picklable(error)))
        else:
            gc.freeze()  # a full collection would otherwise traverse every imported object
            outbox.send(messages.Started(worker.scheduler.capacity))
            while True:
                worker.handle_message(pickle.load(inbox))
    os._exit(0)  # nothing can receive the results of running jobs
