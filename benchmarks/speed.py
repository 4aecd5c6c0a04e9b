"""Times every interface, interleaved with the peers. Needs Linux, two cores and an idle machine."""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import cv2

from benchmarks.peers import Peer, load_hyperlpr, load_xlpnet
from benchmarks.serving import Server, pin_to_cores, run_server
from benchmarks.stages import measure_stages
from benchmarks.traffic import Connection, encode_multipart
from benchmarks.workloads import Workload, load_workloads
from clpd import Client, Detector
from clpd.common.process import tune_process

_CORES = sorted(os.sched_getaffinity(0))
_ROUND_COUNT = 5
# Timers alternate after this many images, so that drift in the machine's speed affects all alike.
_CHUNK_SIZE = 10
_IMAGE_FIELD_BY_ROUTE = {
    "/detect": "image",
    "/detect?lines=true": "image",
    "/detect?read=true": "image",
    "/detect/batch": "images",
    "/detect/batch?read=true": "images",
    "/v1/vision/detection": "image",
    "/v1/vision/alpr": "upload",
    "/v1/plate-reader": "upload",
    "/redact": "image",
}

type Timer = Callable[[list[bytes]], float]  # returns the seconds that the images took


def time_function(
    function: Callable[[bytes], object],
    images: list[bytes],
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    start = clock()
    for image in images:
        function(image)
    return clock() - start


def time_route(
    server: Server, route: str, images: list[bytes], min_plate_width: int | None = None
) -> float:
    """Return the server's CPU seconds."""
    groups = [images] if "batch" in route else [[image] for image in images]
    forms = [encode_multipart(_IMAGE_FIELD_BY_ROUTE[route], group) for group in groups]
    if min_plate_width:
        route += f"{'&' if '?' in route else '?'}min_plate_width={min_plate_width}"
    connection = Connection(server.port)
    connection.send("/health")
    start = server.cpu_seconds
    with pin_to_cores(_CORES[1:]):
        for form in forms:
            connection.post(route, form)
    return server.cpu_seconds - start


def time_command(images: list[bytes]) -> float:
    with TemporaryDirectory() as directory:
        for index, image in enumerate(images):
            Path(directory, f"{index}.jpg").write_bytes(image)
        command = [sys.executable, "-m", "clpd", "detect", directory]
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def time_list(cores: list[int], images: list[bytes]) -> float:
    """Time one call of `Detector.detect`, including the start of any worker processes."""
    with pin_to_cores(cores):
        detector = get_detector(*cores)
        start = time.perf_counter()
        detector.detect(images)
        return time.perf_counter() - start


def time_hyperlpr(peer_directory: Path, images: list[bytes]) -> float:
    """Return CPU seconds, as for the server."""
    cv2.setNumThreads(1)
    return time_function(load_hyperlpr(peer_directory), images, time.process_time)


@cache
def get_detector(*cores: int) -> Detector:
    """Return one detector for each set of cores, because workers inherit their affinity."""
    return Detector(device="cpu")


def run_interleaved(timers: Mapping[str, Timer], images: list[bytes]) -> dict[str, float]:
    """Return each timer's milliseconds per image: the median of the rounds after a warm-up."""
    rounds = []
    for _ in range(1 + _ROUND_COUNT):
        seconds = defaultdict[str, float](float)
        for start in range(0, len(images), _CHUNK_SIZE):
            for name, timer in timers.items():
                seconds[name] += timer(images[start : start + _CHUNK_SIZE])
        rounds.append(seconds)
    return {
        name: 1000 * median(seconds[name] for seconds in rounds[1:]) / len(images)
        for name in timers
    }


def print_row(title: str, metrics: Mapping[str, float]) -> None:
    cells = (f"{name} {value:.2f}" for name, value in metrics.items())
    print(f"{title:20}", "  ".join(cells), flush=True)


def compare_with_peer(server: Server, peer_directory: Path, workloads: dict[str, Workload]) -> None:
    """The peer has its own process, tuned like the server's. `Detector`'s process is not tuned."""
    print("Milliseconds per image on one core; CPU time for the peer and for HTTP")
    peer = load_hyperlpr(peer_directory)
    with ProcessPoolExecutor(1, get_context("spawn"), tune_process) as peer_process:
        for name, (images, min_plate_width) in workloads.items():
            detect = partial(get_detector(_CORES[0]).detect, min_plate_width=min_plate_width)
            timers: dict[str, Timer] = {
                "HyperLPR3": lambda chunk: peer_process.submit(
                    time_hyperlpr, peer_directory, chunk
                ).result(),
                "Detector": partial(time_function, detect),
            }
            for route in "/detect", "/detect?read=true":
                timers[route] = partial(time_route, server, route, min_plate_width=min_plate_width)
            # The counts show whether a time is low because plates were missed.
            plate_counts = {
                "| plates per image: HyperLPR3": mean(len(peer(image)) for image in images),
                "clpd": mean(len(detect(image)) for image in images),
            }
            print_row(name, run_interleaved(timers, images) | plate_counts)


def compare_interfaces(server: Server, xlpnet: Peer, images: list[bytes]) -> None:
    detector = get_detector(_CORES[0])
    functions: dict[str, Callable[[bytes], object]] = {
        "XLPNet": xlpnet,
        "Detector": detector.detect,
        "torch": Detector(device="cpu", runtime="torch").detect,
        "lines": partial(detector.detect, lines=True),
        "read": partial(detector.detect, read=True),
        "redact": detector.redact,
        "Client, with its service": Client(server.url).detect,
    }
    timers = {name: partial(time_function, function) for name, function in functions.items()}
    print_row("in Python", run_interleaved(timers, images))
    timers = {route: partial(time_route, server, route) for route in _IMAGE_FIELD_BY_ROUTE}
    print_row("routes", run_interleaved(timers, images))


def measure_commands_and_lists(workloads: dict[str, Workload]) -> None:
    for name in "ccpd-green", "1080p", "12 MP":
        images = workloads[name].images * 10
        first_seconds, total_seconds = time_command(images[:1]), time_command(images)
        further_milliseconds = 1000 * (total_seconds - first_seconds) / (len(images) - 1)
        print_row(
            f"command, {name}",
            {"first image, s": first_seconds, "each further, ms": further_milliseconds},
        )
    images = workloads["ccpd-green"].images * 50
    milliseconds = {
        f"{count} core(s)": 1000 * time_list(_CORES[:count], images) / len(images)
        for count in (1, 2)
    }
    print_row(f"list of {len(images)}, ms each", milliseconds)


def measure_memory(workloads: dict[str, Workload]) -> None:
    for name in "1080p", "4K", "12 MP":
        with run_server("--device", "cpu", cores=_CORES[:1]) as server:
            idle_megabytes = server.megabytes
            time_route(server, "/detect", workloads[name].images)
            metrics = {"idle MB": idle_megabytes, "peak MB": server.peak_megabytes}
            print_row(f"memory, {name}", metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dev", type=Path, help="The directory of evaluation sets.")
    parser.add_argument("peers", type=Path, help="Holds b320_*_h.mnn and effLite_25_3d.onnx.")
    parser.add_argument("--peer-only", action="store_true", help="Print only the first table.")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    workloads = load_workloads(arguments.dev)
    os.sched_setaffinity(0, _CORES[:1])
    with run_server("--device", "cpu", cores=_CORES[:1]) as server:
        compare_with_peer(server, arguments.peers, workloads)
        if arguments.peer_only:
            return
        images = workloads["ccpd-green"].images[:10]
        compare_interfaces(server, load_xlpnet(arguments.peers), images)
    for name, (images, min_plate_width) in workloads.items():
        if min_plate_width is None:
            print_row(f"stages, {name}", measure_stages(get_detector(_CORES[0]), images * 2))
    measure_commands_and_lists(workloads)
    measure_memory(workloads)


if __name__ == "__main__":
    main()
