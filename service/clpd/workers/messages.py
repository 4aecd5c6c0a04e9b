"""The pickled messages between the main process and a worker process.

The main process writes one `WorkerConfig` to the worker's standard input, and then `Run` and
`Cancel` messages. The worker answers on its standard output with `Started` or `StartFailed`. It
ends each job with exactly one of `Finished`, `Failed` and `GrantExceeded`, also after a `Cancel`.

From `StartCameras` until it answers `StopCameras` with `CamerasStopped`, a worker also sends its
cameras' events, statuses and log lines.
"""

import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from clpd.models.manifest import Manifest
from clpd.scheduling.tasks import MemoryRequest, Task

if TYPE_CHECKING:  # a worker without cameras never imports the video packages
    from clpd.cameras.config import CameraConfig
    from clpd.video.camera import CameraState
    from clpd.video.events import PlateEvent

# Precedes each message from a worker, because the event loop cannot block in `pickle.load`.
LENGTH_PREFIX = struct.Struct("<Q")
# Starts the note that carries the stack of an unexpected exception.
WORKER_STACK_HEADING = "In a worker process:\n"
# The attributes of `Camera` that count since its start.
CAMERA_COUNTERS = "frames", "dropped_frames", "damaged_packets", "connections", "passes"

# A module-level generator function. Its first parameter is the model's `Manifest`.
type TaskFunction[Result] = Callable[..., Task[Result]]


class WorkerConfig(NamedTuple):
    model_directory: Path
    manifest: Manifest  # which the model in `model_directory` must still have
    device: Any
    runtime: Any
    thread_count: int
    work_timeout: float


class Run(NamedTuple):
    job_id: int
    function: TaskFunction[Any]
    arguments: tuple[Any, ...]
    granted_bytes: int
    is_large: bool
    start_deadline: float  # in `time.monotonic()`, which all processes share
    reports_progress: bool


class Cancel(NamedTuple):
    job_id: int


class Started(NamedTuple):
    capacity: int  # number of jobs that keeps the worker's batches full


class StartFailed(NamedTuple):
    error: BaseException


class Progress(NamedTuple):
    job_id: int
    amount: int


class Finished(NamedTuple):
    job_id: int
    result: Any


class Failed(NamedTuple):
    job_id: int
    error: BaseException


class GrantExceeded(NamedTuple):
    """The job stopped because it needs more memory than it was granted, or is a large job."""

    job_id: int
    request: MemoryRequest


class StartCameras(NamedTuple):
    configs: Mapping[str, CameraConfig]  # by name


class StopCameras(NamedTuple):
    deadline: float  # for publishing the open tracks, in `time.monotonic()`


class CameraEvent(NamedTuple):
    event: PlateEvent  # without its frame
    frame: tuple[int, int, bytes] | None  # width, height and JPEG, with save_frames


class CameraStatus(NamedTuple):
    name: str
    state: CameraState
    problem: str | None
    counters: Mapping[str, int]  # by the names in `CAMERA_COUNTERS`


class CameraStatuses(NamedTuple):
    statuses: list[CameraStatus]


class CamerasStopped(NamedTuple):
    pass


class LogLine(NamedTuple):
    logger_name: str
    level: int
    text: str
    fields: dict[str, Any]


# Not `type` statements, so that `isinstance` accepts them.
JobMessage = Progress | Finished | Failed | GrantExceeded
CameraMessage = CameraEvent | CameraStatuses | CamerasStopped | LogLine
type WorkerMessage = Started | StartFailed | JobMessage | CameraMessage
type MainMessage = Run | Cancel | StartCameras | StopCameras
