"""The job runner: its rate on one core, on all and on Ray, and its memory by file count."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from benchmarks.cluster import HEAD_IP, RAY_ADDRESS, WORKER_IP, open_isolated_network
from benchmarks.serving import pin_to_cores
from clpd.imaging.files import list_images

type ProcessStarter = Callable[..., Any]


def start_locally(*command: object, **options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(list(map(str, command)), **options)


def run_command(start: ProcessStarter, *arguments: object) -> tuple[float, float]:
    """Run `clpd`, and return its seconds and the peak megabytes of its largest process."""
    started_at = time.perf_counter()
    process = start(sys.executable, "-m", "clpd", *arguments, stderr=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"clpd {arguments} ended with status {process.returncode}.")
    return time.perf_counter() - started_at, usage.ru_maxrss / 1024


def measure_rates(
    images: Path, directory: Path, command: str, file_count: int, executors: list[str]
) -> None:
    """Time the whole command, including its start, on links to `images`."""
    (inputs := directory / command).mkdir()
    for index, path in enumerate(islice(cycle(list_images(images)), file_count)):
        (inputs / f"{index}{path.suffix}").symlink_to(path.resolve())

    def measure_rate(name: str, start: ProcessStarter, *flags: object) -> None:
        output = directory / f"{command}-{name}.jsonl"
        flags += ("--read",) if command == "detect" else ("--out", output.with_suffix(""))
        seconds, _ = run_command(start, command, inputs, "--output", output, *flags)
        rows = output.read_text().splitlines()
        if len(rows) != file_count or any('"error"' in row for row in rows):
            raise SystemExit(f"Not every file in {images} gave a result.")
        print(
            f"{command}, {name}: {seconds:.1f} s, {file_count / seconds:.1f} images/s", flush=True
        )

    cores = sorted(os.sched_getaffinity(0))
    if "one-core" in executors:
        with pin_to_cores(cores[:1]):
            measure_rate("one-core", start_locally)
    if "independent" in executors:  # the most that this machine's cores can give together

        def measure_on_core(core: int) -> None:
            with pin_to_cores([core]):
                measure_rate(f"independent-{core}", start_locally)

        with ThreadPoolExecutor(len(cores)) as threads:
            list(threads.map(measure_on_core, cores))
    if "all-cores" in executors:
        measure_rate("all-cores", start_locally)
    if "ray" in executors:
        with open_isolated_network() as network:
            network.start_ray_node(HEAD_IP, len(cores) // 2)
            network.start_ray_node(WORKER_IP, len(cores) - len(cores) // 2)
            measure_rate("ray", network.start, "--ray", RAY_ADDRESS)


def measure_memory(directory: Path, file_count: int) -> None:
    """The listed files do not exist: each gives an error row, without the cost of inference."""
    path_list, output = directory / "list.txt", directory / f"{file_count}.jsonl"
    with path_list.open("w") as file:
        file.writelines(f"{directory}/missing/{index}.jpg\n" for index in range(file_count))
    seconds, megabytes = run_command(
        start_locally, "detect", "--files-from", path_list, "--output", output, "--workers", 1
    )
    print(f"{file_count:,} files: {megabytes:.0f} MB, {seconds:.0f} s", flush=True)


def main() -> None:
    executors = ["one-core", "all-cores", "independent", "ray"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="A directory of images, which are repeated.")
    parser.add_argument("--detect", type=int, default=0, help="The number of files to detect in.")
    parser.add_argument("--redact", type=int, default=0, help="The number of files to redact.")
    parser.add_argument(
        "--on",
        nargs="+",
        choices=executors,
        default=executors[:2],
        help="independent runs one whole job on each core at once. "
        "ray is two nodes that share this machine's cores, and needs root.",
    )
    parser.add_argument("--memory", type=int, nargs="+", default=[], help="Numbers of files.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for command in "detect", "redact":
            if file_count := vars(arguments)[command]:
                measure_rates(arguments.images, Path(directory), command, file_count, arguments.on)
        for file_count in arguments.memory:
            measure_memory(Path(directory), file_count)


if __name__ == "__main__":
    main()
