"""Running `clpd serve` on a loopback port, for benchmarks and tests."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

_MEMORY_CAP_BYTES = 2**31
_SAMPLING_INTERVAL = 0.01
_SAMPLES_PER_PROCESS_LIST = 50  # listing the processes costs more than a sample


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Popen
    log: Path
    start_seconds: float

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    @property
    def processes(self) -> list[psutil.Process]:
        """The main process, then its workers."""
        return [self.process, *self.process.children()]

    @property
    def cpu_seconds(self) -> float:
        """CPU time of all processes."""
        return sum(map(get_cpu_seconds, self.processes))

    @property
    def megabytes(self) -> float:
        """Resident memory of all processes. Shared libraries count once per process."""
        return sum(int(process.memory_info().rss) for process in self.processes) / 2**20

    @property
    def peak_megabytes(self) -> float:
        """Sum of each process's peak resident memory, an upper bound of their joint peak."""
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in self.processes]
        return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in statuses) / 1024


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of the process's current threads, to the nanosecond. Needs Linux."""
    paths = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    nanoseconds = 0
    for path in paths:
        with suppress(OSError):  # the thread has ended
            nanoseconds += int(path.read_text().split()[0])
    return nanoseconds / 1e9


@contextmanager
def pin_to_cores(cores: list[int]) -> Iterator[None]:
    """Restrict this thread to `cores`, for example to keep a client off the server's core."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


@contextmanager
def run_server(*flags: str, cores: list[int] | None = None) -> Iterator[Server]:
    """Start `clpd serve` with `flags` and no `CLPD_` variable, and wait until it is healthy."""
    taskset = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    command = [*taskset, sys.executable, "-m", "clpd", "serve", "--port", "0", *flags]
    environment = {name: text for name, text in os.environ.items() if not name.startswith("CLPD_")}
    with TemporaryDirectory() as directory, (log := Path(directory, "log")).open("w") as output:
        # So that no test or benchmark opens the user's own event database.
        environment["CLPD_DATA_DIRECTORY"] = str(Path(directory, "data"))
        started_at = time.perf_counter()
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
        try:
            while not (text := log.read_text()).endswith("\n") or '"listening"' not in text:
                if process.poll() is not None or time.perf_counter() - started_at > 120:
                    raise RuntimeError(f"clpd serve did not start: {log.read_text()}")
                time.sleep(0.02)
            url = next(json.loads(line)["url"] for line in text.splitlines() if "listening" in line)
            httpx.get(f"{url}/health", timeout=60, trust_env=False).raise_for_status()
            yield Server(url, process, log, time.perf_counter() - started_at)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait(90)


@contextmanager
def run_capped_server(
    *flags: str, worker_count: int = 2, cores: list[int] | None = None
) -> Iterator[Server]:
    """Run a server, kill it if its processes' resident memory exceeds 2 GB, and print the peak.

    A resource limit would apply to each process separately, so their sum is sampled instead. The
    service cannot see this cap, so `worker_count` replaces its own sizing.
    """
    with run_server("--workers", str(worker_count), *flags, cores=cores) as server:
        stop, peak_bytes = threading.Event(), 0

        def enforce_cap() -> None:
            nonlocal peak_bytes
            while not stop.wait(_SAMPLING_INTERVAL):
                with suppress(psutil.NoSuchProcess):  # a worker is being replaced
                    processes = server.processes
                    for _ in range(_SAMPLES_PER_PROCESS_LIST):
                        total_bytes = sum(each.memory_info().rss for each in processes)
                        peak_bytes = max(peak_bytes, total_bytes)
                        if total_bytes > _MEMORY_CAP_BYTES:
                            server.process.kill()
                        stop.wait(_SAMPLING_INTERVAL)

        threading.Thread(target=enforce_cap, daemon=True).start()
        try:
            yield server
        finally:
            stop.set()
            suffix = ", killed by the cap" if peak_bytes > _MEMORY_CAP_BYTES else ""
            print(f"  peak {peak_bytes / 2**20:.0f} MB{suffix}", flush=True)
