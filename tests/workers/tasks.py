"""Task functions for the tests. A worker imports this module, so it imports no fixtures."""

import os
import time

from clpd.errors import ImageError
from clpd.scheduling.tasks import MemoryRequest


def echo(manifest, value):
    yield None
    return value


def run_until_released(manifest, path, size=1, is_large=False):
    """Write the worker's PID to `path`, and keep running until the test deletes that file."""
    yield MemoryRequest(size, is_large)
    path.with_suffix(".tmp").write_text(str(os.getpid()))
    path.with_suffix(".tmp").rename(path)
    try:
        while path.exists():
            time.sleep(0.005)
            yield None
    finally:
        path.unlink(missing_ok=True)
    return os.getpid()


def raise_error(manifest, is_expected):
    yield None
    raise ImageError("bad image") if is_expected else KeyError("AB123CD")


def return_unpicklable(manifest):
    yield None
    return lambda: None


def report_forever(manifest, report_progress):
    while True:
        report_progress(10)
        time.sleep(0.005)
        yield None
