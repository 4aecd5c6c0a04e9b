"""Process-wide tuning of the allocator and thread pools.

Only the command calls `tune_process`: the library changes no setting of its host process.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MAX_MMAP_THRESHOLD = 32 * 2**20  # glibc's upper limit, in bytes


def raise_mmap_threshold() -> None:
    """Make glibc reuse frame-sized buffers instead of unmapping them.

    The page faults of a newly mapped buffer can take longer than decoding into it. glibc raises
    its dynamic mmap threshold to the size of the largest block that has been freed.
    """
    bytes(_MAX_MMAP_THRESHOLD - 2**16)  # its pages are never touched


def release_freed_memory() -> None:
    """Return free heap pages to the kernel. Fragmentation can otherwise retain gigabytes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def tune_process() -> None:
    """Configure a process that clpd owns. Call this before importing NumPy or OpenCV."""
    # Images are processed in parallel, so thread pools within one image would only contend.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        mallopt(_M_ARENA_MAX, 1)
