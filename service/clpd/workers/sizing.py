"""Default number of worker processes, and their default memory budget."""

import math
import os
from contextlib import suppress
from pathlib import Path

from clpd.models.model import Model
from clpd.scheduling.scheduler import DEFAULT_MEMORY

_MEGABYTE = 2**20
# Resident memory of a process that has a model but no image. The CUDA value is an estimate.
_PROCESS_BYTES = {
    ("cpu", "onnx"): 160 * _MEGABYTE,
    ("cpu", "torch"): 500 * _MEGABYTE,
    ("cuda", "torch"): 1500 * _MEGABYTE,
}
_WORK_BYTES_PER_WORKER = 96 * _MEGABYTE  # one running image of up to 1080p, and the next one
# Each process holds its own context and activations in GPU memory.
_MAX_DEFAULT_WORKERS = {"cpu": math.inf, "cuda": 4}
_CGROUP_LIMIT_FILES = "memory.max", "memory/memory.limit_in_bytes"  # cgroup v2 and v1


def get_memory_limit(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """Return the lower of physical memory and the container's limit, in bytes."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in _CGROUP_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such cgroup, or the limit "max"
            limits.append(int((cgroup / name).read_text()))
    return min(limits)


def get_default_work_bytes(model: Model, worker_count: int) -> int:
    """Return the memory budget for decoded images, for all workers together."""
    return max(DEFAULT_MEMORY[model.device], worker_count * _WORK_BYTES_PER_WORKER)


def choose_worker_count(
    model: Model, thread_count: int, available_bytes: float, work_bytes: int | None = None
) -> int:
    """Return one worker per thread, or as many as fit in memory, and at least one.

    Args:
        model: The model that each worker will load.
        thread_count: Inference threads of all workers together.
        available_bytes: Memory for the main process, the workers and their decoded images.
        work_bytes: The budget for decoded images. None selects `get_default_work_bytes`.
    """
    process_bytes = _PROCESS_BYTES[model.device, model.runtime]
    for count in range(int(min(thread_count, _MAX_DEFAULT_WORKERS[model.device])), 1, -1):
        image_bytes = work_bytes or get_default_work_bytes(model, count)
        if (count + 1) * process_bytes + image_bytes <= available_bytes:
            return count
    return 1
