"""How `clpd serve` scales from one core to two, its serial fraction, and the cost of HTTP.

Needs Linux and an idle machine. The compared configurations alternate, and medians are printed.
"""

import argparse
import os
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.serving import Server, get_cpu_seconds, pin_to_cores, run_server
from benchmarks.traffic import Connection, encode_multipart, encode_request, saturate
from clpd import Detector
from clpd.common.arrays import Array
from clpd.common.process import tune_process
from clpd.imaging.files import list_images

_CLIENTS_PER_CORE = 12
_PROJECTED_CORE_COUNTS = 16, 64


def measure_throughput(servers: list[Server], requests: list[bytes], seconds: float) -> float:
    """Return the requests per second that `servers` answer together, with every core saturated."""
    client_count = _CLIENTS_PER_CORE * len(servers[0].process.cpu_affinity())
    started_at = time.perf_counter()
    response_count = saturate([each.port for each in servers], requests, client_count, seconds)
    return response_count / (time.perf_counter() - started_at)


def measure_scaling(
    replicas: list[Server], two_core_server: Server, requests: list[bytes], seconds: float
) -> dict[str, float]:
    """The client needs CPU time too, and a two-core machine has no third core to give it."""
    with pin_to_cores(replicas[1].process.cpu_affinity()):
        unshared_rate = measure_throughput(replicas[:1], requests, seconds)
    with pin_to_cores(replicas[0].process.cpu_affinity()):
        one_core_rate = measure_throughput(replicas[:1], requests, seconds)

    def get_times() -> Array:
        """Return the CPU seconds of the main process, the service and the client; and the clock."""
        service_seconds = get_cpu_seconds(two_core_server.process), two_core_server.cpu_seconds
        return np.array([*service_seconds, time.thread_time(), time.perf_counter()])

    initial_times = get_times()
    two_core_rate = measure_throughput([two_core_server], requests, seconds)
    main_seconds, service_seconds, client_seconds, elapsed = get_times() - initial_times
    # Two independent services show what the machine allows.
    replica_rate = measure_throughput(replicas, requests, seconds)
    return {
        "requests/s, one core": one_core_rate,
        "requests/s, two cores": two_core_rate,
        "two cores over one": two_core_rate / one_core_rate,
        "two cores over one, if only the one core is free of the client": two_core_rate
        / unshared_rate,
        "two one-core replicas over one": replica_rate / one_core_rate,
        "client's fraction of the two cores": client_seconds / (2 * elapsed),
        "unused fraction of the two cores": 1 - (service_seconds + client_seconds) / (2 * elapsed),
        "serial fraction": main_seconds / service_seconds,
    }


def measure_http_cost(
    server: Server, client_cores: list[int], detector: Detector, images: list[bytes], read: bool
) -> dict[str, float]:
    """Compare the CPU time of a one-core server, with one client, to that of `Detector.detect`."""
    http_seconds = library_seconds = 0.0
    for start in range(0, len(images), 10):
        group = images[start : start + 10]
        with pin_to_cores(server.process.cpu_affinity()):
            library_seconds -= time.process_time()
            for image in group:
                detector.detect(image, read=read)
            library_seconds += time.process_time()
        with pin_to_cores(client_cores):
            http_seconds -= server.cpu_seconds
            connection = Connection(server.port)
            for image in group:
                connection.post(f"/detect?read={read}", encode_multipart("image", [image]))
            http_seconds += server.cpu_seconds
    return {
        "CPU ms, Detector.detect": 1000 * library_seconds / len(images),
        "CPU ms, POST /detect": 1000 * http_seconds / len(images),
        "HTTP over Detector.detect": http_seconds / library_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="A directory of images.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.5, help="Per throughput measurement.")
    arguments = parser.parse_args()
    tune_process()  # the server's allocator settings
    images = [path.read_bytes() for path in list_images(arguments.directory)[:100]]
    cores = sorted(os.sched_getaffinity(0))[:2]
    with pin_to_cores(cores[:1]):
        detector = Detector(device="cpu")
    with ExitStack() as stack:
        replicas = [stack.enter_context(run_server(cores=[core])) for core in cores]
        two_core_server = stack.enter_context(run_server(cores=cores))
        for read in False, True:
            forms = (encode_multipart("image", [image]) for image in images)
            requests = [encode_request(f"/detect?read={read}", form) for form in forms]
            measure_scaling(replicas, two_core_server, requests, arguments.seconds / 5)  # warm-up
            samples = defaultdict(list)
            for _ in range(arguments.rounds):
                results = measure_scaling(replicas, two_core_server, requests, arguments.seconds)
                results |= measure_http_cost(replicas[0], cores[1:], detector, images, read)
                for name, value in results.items():
                    samples[name].append(value)
            print(f"read={read}")
            for name, values in samples.items():
                print(f"  {name}: {median(values):.4g} ({min(values):.4g} to {max(values):.4g})")
            # The main process runs beside the workers, so it caps throughput once it fills a core.
            efficiency = min(median(samples["two cores over one"]) / 2, 1)
            for core_count in _PROJECTED_CORE_COUNTS:
                speedup = efficiency * min(core_count, 1 / median(samples["serial fraction"]))
                print(f"  projection, {core_count} cores over one: {speedup:.1f}", flush=True)


if __name__ == "__main__":
    main()
