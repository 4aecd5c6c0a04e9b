"""The service under load, on loopback, with every loop bounded. Needs Linux and an idle machine."""

import argparse
import json
import os
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import limits
from benchmarks.serving import pin_to_cores, run_capped_server
from benchmarks.streams import find_free_port
from benchmarks.traffic import TimedResponse, encode_multipart, post_all, run_with_probes, summarize
from clpd.common.arrays import Array
from clpd.imaging.crops import encode_image
from clpd.imaging.files import list_images
from clpd.synthetic.scenes import Car, draw_street

_LATENCY_ROUNDS = 5


def load_ccpd_forms(dev_directory: Path) -> list[bytes]:
    paths = list_images(dev_directory / "ccpd-green")
    return [encode_multipart("image", [path.read_bytes()]) for path in paths]


def measure_latency(dev_directory: Path) -> None:
    """One core, saturated by one client, and at 70% of that rate."""
    forms, generator = load_ccpd_forms(dev_directory), np.random.default_rng(0)
    cores = sorted(os.sched_getaffinity(0))
    with (
        pin_to_cores(cores[1:] or cores),
        run_capped_server(worker_count=1, cores=cores[:1]) as server,
    ):
        print(f"  healthy after {server.start_seconds:.1f} s")
        responses: dict[str, list[TimedResponse]] = defaultdict(list)
        utilizations = defaultdict(list)

        def post_forms(name: str, intervals: Array | None = None) -> float:
            """Return the seconds per request."""
            started_at, cpu_seconds = time.perf_counter(), server.cpu_seconds
            if intervals is None:
                responses[name] += post_all(server.port, forms, 1)
            else:
                responses[name] += post_all(server.port, forms, 32, intervals.cumsum().tolist())
            seconds = time.perf_counter() - started_at
            utilizations[name].append(round(100 * (server.cpu_seconds - cpu_seconds) / seconds))
            return seconds / len(forms)

        post_all(server.port, forms, 1)  # warm-up
        # A shared host's speed drifts. If it falls by 30% after the rate is set, the service is
        # overloaded, and its latency is that of a growing queue. So each round sets its own rate.
        for _ in range(_LATENCY_ROUNDS):
            interval = post_forms("one client") / 0.7
            post_forms("70%, evenly spaced", np.full(len(forms), interval))
            post_forms("70%, Poisson", generator.exponential(interval, len(forms)))
        for name, own_responses in responses.items():
            print(f"  {name}: {summarize(own_responses)}; CPU % by round {utilizations[name]}")


def measure_overload(dev_directory: Path) -> None:
    """Every core, with 16 clients, and with more clients than max_queue."""
    forms = load_ccpd_forms(dev_directory) * 10
    with run_capped_server() as server:
        print(f"  healthy after {server.start_seconds:.1f} s; idle {server.megabytes:.0f} MB")
        run_with_probes(server.port, lambda: post_all(server.port, forms, 16))
        run_with_probes(server.port, lambda: post_all(server.port, forms * 3, 300))


def measure_worker_crash(dev_directory: Path) -> None:
    """One worker is killed under the load of eight clients."""
    forms = load_ccpd_forms(dev_directory) * 10
    with run_capped_server() as server, ThreadPoolExecutor(1) as pool:
        load = pool.submit(run_with_probes, server.port, lambda: post_all(server.port, forms, 8))
        time.sleep(1)
        server.processes[-1].kill()
        load.result()


def measure_soak(_: Path) -> None:
    """20,000 requests of 500 sizes. Each response must equal that of its image sent alone."""
    rng = np.random.default_rng(0)
    sizes = [(int(w), int(h)) for w, h in rng.integers((160, 120), (640, 480), (495, 2))]
    sizes += [(1280, 720), (1920, 1080), (1080, 1920), (2560, 1440), (3840, 2160)]
    streets = (draw_street(n, (w, h), [Car((w / 2, h / 2), 90)]) for n, (w, h) in enumerate(sizes))
    forms = [encode_multipart("image", [encode_image(each.pixels, "jpeg")]) for each in streets]
    with run_capped_server() as server:
        expected = [json.loads(response.body) for response in post_all(server.port, forms, 1)]
        for request_count in range(2000, 20_001, 2000):
            indices = rng.integers(len(forms), size=2000)
            responses = post_all(server.port, [forms[index] for index in indices], 16)
            bodies = [json.loads(response.body) for response in responses]
            mismatch_count = sum(
                any(body.get(key) != expected[index][key] for key in ("image", "plates"))
                for index, body in zip(indices, bodies, strict=True)
            )
            print(f"  {request_count}: {server.megabytes:.0f} MB, {mismatch_count} mismatches")


def measure_replica_restart(dev_directory: Path) -> None:
    """Two replicas behind docker/nginx.conf, one of which is restarted under load."""
    config = (Path(__file__).parent.parent / "docker/nginx.conf").read_text()
    run_replica = partial(run_capped_server, "--threads", "1", worker_count=1)
    with ExitStack() as stack:
        first, second = (stack.enter_context(run_replica()) for _ in range(2))
        port = find_free_port()
        for documented_port, actual_port in (8000, port), (8001, first.port), (8002, second.port):
            config = config.replace(f"127.0.0.1:{documented_port}", f"127.0.0.1:{actual_port}")
        directory = Path(stack.enter_context(TemporaryDirectory()))
        config = config.replace("/var/log/nginx", str(directory))
        uses = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        config += "".join(f"{use}_temp_path {directory};" for use in uses)
        (directory / "conf").write_text(f"daemon off; pid pid; events {{}} http {{ {config} }}")
        command = ["nginx", "-p", str(directory), "-c", "conf", "-e", "log"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        time.sleep(1)
        load = stack.enter_context(ThreadPoolExecutor(1)).submit(
            post_all, port, load_ccpd_forms(dev_directory) * 20, 8
        )
        time.sleep(2)
        first.process.terminate()
        first.process.wait(60)
        restarted = stack.enter_context(run_replica("--port", str(first.port)))
        print(f"  {summarize(load.result())}")
        print(f"  the restarted replica served {restarted.log.read_text().count('/detect')}")


def main() -> None:
    functions = (
        *(measure_latency, measure_overload, measure_worker_crash),
        *limits.TRIALS,
        *(measure_replica_restart, measure_soak),
    )
    trials = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dev_directory", type=Path, help="The directory of evaluation sets.")
    parser.add_argument("--only", choices=trials, action="append", help="Run only this trial.")
    arguments = parser.parse_args()
    for name in arguments.only or trials:
        print(f"{name}: {trials[name].__doc__}", flush=True)
        trials[name](arguments.dev_directory)


if __name__ == "__main__":
    main()
