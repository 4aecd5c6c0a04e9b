"""SeaweedFS and Ray in a network namespace that has only loopback, for benchmarks and tests.

Ray's head and S3 clients can contact usage and cloud metadata endpoints. The settings here turn
that off, and the namespace leaves no route to them. Creating it needs root on Linux.
"""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

# Ray replaces 127.0.0.1 with the address of the default route.
HEAD_IP, WORKER_IP = "127.0.0.2", "127.0.0.3"
RAY_ADDRESS = f"{HEAD_IP}:6379"
_S3_PORT = 8333
_START_TIMEOUT_SECONDS = 180
_ENVIRONMENT = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{_S3_PORT}",
    "AWS_ACCESS_KEY_ID": "test-key",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_AUTH_MODE": "disabled",
    "RAY_worker_niceness": "0",  # at the default of 15, any other load starves the actors
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # a head otherwise reports that reporting is off
}


def _enter_namespace(environment: dict[str, str]) -> None:
    os.unshare(os.CLONE_NEWNET)
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise RuntimeError(f"The network namespace has the interfaces {interfaces}.")
    os.environ.clear()
    os.environ.update(environment)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _create_bucket(name: str) -> bool:
    from s3fs import S3FileSystem

    try:
        socket.create_connection(("127.0.0.1", _S3_PORT)).close()
        S3FileSystem().makedirs(name, exist_ok=True)
    except OSError:
        return False
    return True


def kill_process_tree(process: psutil.Process) -> None:
    """Send SIGKILL to `process` and to all of its descendants, as a power failure would."""
    with suppress(psutil.NoSuchProcess):
        for member in process, *process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


class IsolatedNetwork:
    """Runs functions and programs in the namespace. Use `open_isolated_network`."""

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self._directory, self._stack = directory, stack
        # Without this file, a head asks the metadata endpoints which cloud it runs in.
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        self._environment = _ENVIRONMENT | {
            "HOME": str(directory),
            "RAY_TMPDIR": str(directory),
            "PATH": f"{os.environ['PATH']}{os.pathsep}/usr/sbin",
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        context = multiprocessing.get_context("spawn")
        self._executor = stack.enter_context(
            ProcessPoolExecutor(1, context, _enter_namespace, (self._environment,))
        )
        self._namespace = f"/proc/{self.call(os.getpid)}/ns/net"

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)`, run in a long-lived process. Both must be picklable."""
        return self._executor.submit(function, *arguments).result()

    def start(self, *command: object, **options: Any) -> psutil.Popen:
        """Start a program, which is killed with its descendants when the namespace closes.

        Args:
            options: Those of `subprocess.Popen`. `env` adds to the namespace's environment.
        """
        options["env"] = self._environment | options.get("env", {})
        arguments = ["nsenter", f"--net={self._namespace}", *map(str, command)]
        process = psutil.Popen(arguments, **options)
        self._stack.callback(kill_process_tree, process)
        return process

    def start_s3(self, bucket: str) -> None:
        """Start SeaweedFS, with access keys required, and create `bucket`."""
        (data := self._directory / "s3").mkdir()
        keys = {
            "accessKey": _ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            "secretKey": _ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
        (config := self._directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._start_server(
            "s3",
            lambda log: self.call(_create_bucket, bucket),
            *("weed", "server", "-s3", f"-s3.config={config}", f"-s3.port={_S3_PORT}"),
            *(f"-dir={data}", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
            *("-volume.max=64", "-master.volumeSizeLimitMB=512"),
        )

    def start_ray_node(self, ip: str, core_count: int) -> psutil.Popen:
        """Start the head if `ip` is `HEAD_IP`, and otherwise a worker node."""
        head_flags = "--head", "--include-dashboard=false", "--disable-usage-stats"
        return self._start_server(
            ip,
            lambda log: "Ray runtime started" in log,
            *(sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block"),
            *(head_flags if ip == HEAD_IP else [f"--address={RAY_ADDRESS}"]),
            *(f"--node-ip-address={ip}", f"--num-cpus={core_count}", "--num-gpus=0"),
            "--object-store-memory=300000000",
        )

    def _start_server(
        self, name: str, is_ready: Callable[[str], bool], *command: object
    ) -> psutil.Popen:
        with (log_path := self._directory / f"{name}.log").open("w") as log:
            process = self.start(*command, stdout=log, stderr=log, cwd=self._directory)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not is_ready(log_path.read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start: {log_path.read_text()[-2000:]}")
            time.sleep(0.2)
        return process


@contextmanager
def open_isolated_network() -> Generator[IsolatedNetwork]:
    """Create the namespace. At the end, everything that was started in it is killed."""
    # A short directory, because the paths of Ray's Unix sockets are limited to 107 bytes.
    with TemporaryDirectory(dir="/tmp") as directory, ExitStack() as stack:
        yield IsolatedNetwork(Path(directory), stack)
