"""The executor that runs a job on a Ray cluster, with Ray Data. It needs the `ray` extra."""

import logging
import os
import pickle
import socket
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import batched, chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from clpd import __version__
from clpd.common.locations import Location
from clpd.common.process import tune_process
from clpd.errors import ClpdError, ClusterError
from clpd.jobs.executors import Executor, Job, Workload, open_thread_executor
from clpd.jobs.inputs import InputFile, Row, create_error_row
from clpd.models.model import load_model
from clpd.models.settings import ModelSettings

# Ray collects usage statistics unless this is set before it loads.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Its core otherwise prints an error about the arguments of Ray Data's own actors, in every job.
os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")

import ray
import ray.data

# A block is the unit of scheduling and of retries. This many detections take a core a second.
_BLOCK_COST, _GPU_BLOCK_FACTOR = 64, 16
# A small job gets smaller blocks, so that its actors finish together.
_MIN_BLOCKS_PER_ACTOR = 8
# The driver holds one dataset's files in memory. Each dataset restarts the actors.
_DATASET_BLOCKS_PER_ACTOR, _MIN_DATASET_BLOCKS, _MAX_DATASET_BLOCKS = 256, 1024, 16_384
_CONNECT_SECONDS = 10

type _Block = tuple[InputFile, ...]


class ActorResources(NamedTuple):
    """What each actor reserves, and how many such actors the cluster has capacity for."""

    core_count: int
    gpu_count: int
    actor_count: int


def select_resources(nodes: Sequence[dict[str, float]], settings: ModelSettings) -> ActorResources:
    """Give an actor one core, or one GPU and the cores per GPU of the smallest GPU node.

    Args:
        nodes: The resources of each live node, by Ray's names.
    """
    gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1]
    can_use_gpu = settings.device != "cpu" and settings.runtime != "onnx"
    if settings.device == "cuda" or (can_use_gpu and gpu_nodes):
        core_count = min((node.get("CPU", 0) // node["GPU"] for node in gpu_nodes), default=1)
        return ActorResources(int(core_count), 1, sum(int(node["GPU"]) for node in gpu_nodes))
    return ActorResources(1, 0, sum(int(node.get("CPU", 0)) for node in nodes))


@dataclass(frozen=True)
class _ActorConfig:
    """Sent to each actor.

    Attributes:
        versions: Those of clpd and of the model on the driver.
        markers: Files that the driver created in the local output directories.
    """

    job: Job
    settings: ModelSettings
    versions: str
    working_directory: Path
    markers: list[Path]
    core_count: int
    uses_object_storage: bool


def _describe_versions(model_label: str) -> str:
    return f"clpd {__version__} with the model {model_label}"


class _Actor:
    """Loads one model, and maps each pickled block to its pickled rows, or to a ClpdError.

    Ray repeats a crashed actor's block without limit, so a file that crashes its decoder would
    stall the job. A restarted actor therefore returns None for its first block.
    """

    def __init__(self, config: _ActorConfig) -> None:
        self._config, self._stack = config, ExitStack()
        self._execute: Executor | None = None
        self._is_restarted = ray.get_runtime_context().was_current_actor_reconstructed

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        results = map(self._process_block, map(pickle.loads, batch["files"]))
        return {"index": batch["index"], "result": [pickle.dumps(each) for each in results]}

    def _process_block(self, block: _Block) -> list[Row] | ClpdError | None:
        if self._is_restarted:
            self._is_restarted = False
            return None
        try:
            self._execute = self._execute or self._open_executor()
        except ClpdError as error:
            return ClusterError(f"On the Ray node {ray.util.get_node_ip_address()}: {error}")
        return [row for _, row in self._execute(block)]

    def _open_executor(self) -> Executor:
        config, settings = self._config, self._config.settings
        tune_process()
        for marker in config.markers:
            if not marker.exists():
                raise ClusterError(
                    f"{marker.parent} is not shared with the driver, so outputs would be lost. "
                    "Use s3://, or mount it at the same path on every node."
                )
        with suppress(OSError):  # a job in object storage needs none
            os.chdir(config.working_directory)
        model = load_model(settings.model, settings.device, settings.runtime)
        if (versions := _describe_versions(model.manifest.label)) != config.versions:
            raise ClusterError(f"It has {versions}, but the driver has {config.versions}.")
        return self._stack.enter_context(
            open_thread_executor(model, config.job, config.core_count, config.uses_object_storage)
        )


class _RayExecutor:
    """An `Executor` that yields the rows in the order of their completion."""

    def __init__(
        self,
        config: _ActorConfig,
        resources: ActorResources,
        max_actor_count: int | None,
        file_count: int,
    ) -> None:
        self._config, self._resources, self._max_actor_count = config, resources, max_actor_count
        # An autoscaling cluster may have no worker yet.
        self._actor_count = max(min(resources.actor_count, max_actor_count or file_count), 1)
        cost = _BLOCK_COST * (_GPU_BLOCK_FACTOR if resources.gpu_count else 1)
        balanced_size = file_count // (_MIN_BLOCKS_PER_ACTOR * self._actor_count)
        self._block_size = max(min(cost // config.job.cost_per_image, balanced_size), 1)

    def __call__(self, files: Iterable[InputFile]) -> Iterator[tuple[InputFile, Row]]:
        block_count = max(_DATASET_BLOCKS_PER_ACTOR * self._actor_count, _MIN_DATASET_BLOCKS)
        file_count = self._block_size * min(block_count, _MAX_DATASET_BLOCKS)
        remaining = iter(files)
        for first_file in remaining:
            unprocessed = []
            for file in chain([first_file], islice(remaining, file_count - 1)):
                if file.row:
                    yield file, file.row
                else:
                    unprocessed.append(file)
            failed = yield from self._run_dataset(self._split_into_blocks(unprocessed), 2)
            # A crash fails a whole block, so its files are tried again one by one.
            for file in (yield from self._run_dataset([(file,) for file in failed], 1)):
                yield file, create_error_row(file.path, "Its Ray actor crashed twice.")

    def _split_into_blocks(self, files: list[InputFile]) -> list[_Block]:
        """Each video is a block of its own. Videos come first, because they take longest."""
        by_kind = groupby(sorted(files, key=lambda f: f.kind != "video"), lambda file: file.kind)
        return [
            block
            for kind, group in by_kind
            for block in batched(group, 1 if kind == "video" else self._block_size, strict=False)
        ]

    def _run_dataset(
        self, blocks: list[_Block], blocks_in_flight: int
    ) -> Generator[tuple[InputFile, Row], None, list[InputFile]]:
        """Yield the files of `blocks` with their rows, and return those of the crashed blocks.

        Args:
            blocks_in_flight: For each actor. With 1, a crash affects no other block.
        """
        if not blocks:
            return []
        pending = dict(enumerate(blocks))
        items = [{"index": index, "files": pickle.dumps(block)} for index, block in pending.items()]
        max_size = min(self._max_actor_count or len(blocks), len(blocks))
        dataset = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
            _Actor,
            fn_constructor_args=[self._config],
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(
                min_size=1,
                initial_size=min(self._actor_count, max_size),
                max_size=max_size,
                max_tasks_in_flight_per_actor=blocks_in_flight,
            ),
            num_cpus=self._resources.core_count,
            num_gpus=self._resources.gpu_count,
        )
        # With prefetching, a finished block would wait for the next one.
        for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
            for index, result in zip(batch["index"], batch["result"], strict=True):
                if isinstance(rows := pickle.loads(result), ClpdError):
                    raise rows
                if rows:
                    yield from zip(pending.pop(index), rows, strict=True)
        return [file for block in pending.values() for file in block]


@contextmanager
def open_ray_executor(
    address: str,
    settings: ModelSettings,
    model_label: str,
    job: Job,
    output_directories: Sequence[Location],
    workload: Workload,
) -> Generator[Executor]:
    """Connect to the running cluster at `address`, and yield an executor on its actors.

    Args:
        settings: Select the model that each actor loads, and its device.
        model_label: That of the driver's model, which the actors' must equal.
        output_directories: Where the actors write. Each local one must be shared by all nodes.

    Raises:
        ClusterError: The cluster is unreachable, or a node cannot run the job.
    """
    with ExitStack() as stack:
        try:
            if address != "auto":  # Ray itself would retry a wrong address for minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:  # Ray has no common error type for this
            raise ClusterError(f"Cannot connect to Ray at {address}: {error}") from error
        stack.callback(ray.shutdown)
        _configure_ray_data()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resources = select_resources(nodes, settings)
        markers = [
            stack.enter_context(tempfile.NamedTemporaryFile(dir=path, prefix=".clpd-")).name
            for path in output_directories
            if isinstance(path, Path)
        ]
        config = _ActorConfig(
            job,
            settings.model_copy(update={"device": "cuda" if resources.gpu_count else "cpu"}),
            _describe_versions(model_label),
            Path.cwd(),
            [Path(marker) for marker in markers],
            max(resources.core_count, 1),
            workload.uses_object_storage,
        )
        try:
            yield _RayExecutor(config, resources, workload.worker_count, workload.file_count)
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise ClusterError(f"Ray failed: {cause} Repeat the command to resume.") from error


def _configure_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # one long video can take hours
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
