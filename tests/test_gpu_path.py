"""The parts of the CUDA path that can be tested without a GPU."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import gpu
from clpd import Detector
from clpd.models.registry import NETWORKS
from clpd.models.torchscript import TorchNetwork
from clpd.scheduling.batching import run_task_sync
from clpd.scheduling.tasks import InferenceRequest
from clpd.text.alphabet import ALPHABET
from clpd.training.data.loader import move_to_device
from clpd.training.tasks.base import ModelConfig, get_task
from tests.support import ROOT, wrap_network

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch_detector():
    return Detector(device="cpu", runtime="torch")


def test_half_precision_keeps_the_plates_lines_and_text(torch_detector):
    half_precision = Detector(device="cpu")
    for name, stored in half_precision.model.manifest.networks.items():
        content = stored.torchscript.read(half_precision.model.directories[name])
        half_precision.model.networks[name] = TorchNetwork(content, "cpu", half=True)
    assert list(gpu.find_disagreements(half_precision, torch_detector, 4)) == []


@pytest.mark.parametrize(
    ("network", "corrupt", "expected"),
    [
        ("refiner", lambda outputs: outputs + 2, "the outline"),
        ("lines", lambda outputs: np.roll(outputs, 3, 1), "a line"),
        ("reader", lambda outputs: np.roll(outputs, 1, 1), "the text"),
    ],
)
def test_comparison_detects_a_fault_in_each_network(detector, network, corrupt, expected):
    corrupted = Detector(device="cpu")
    corrupted.model = wrap_network(corrupted.model, network, lambda run, batch: corrupt(run(batch)))
    assert f"image 0: {expected} differs" in gpu.find_disagreements(corrupted, detector, 1)


def test_the_benchmark_runs_without_a_web_stack():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'starlette', 'uvicorn']));"
        "from benchmarks.gpu import main; sys.exit(main(sys.argv[1:]))"
    )
    flags = "--device cpu --seconds 0.01 --processes 2 --repeats 1 --steps 2 --batch-size 1"
    flags += " --workers 0"
    output = subprocess.check_output([sys.executable, "-c", script, *flags.split()], cwd=ROOT)
    assert all(part in output for part in (b"agrees with the CPU", b"4K, 2 processes:", b"reader"))


def test_only_cells_above_min_logit_leave_the_device(detector, torch_detector, street):
    batch = np.stack([part := street.pixels[256:512, :384], part[:, ::-1]])
    for finder in detector.model.networks["finder"], torch_detector.model.networks["finder"]:
        grid, cells = finder(batch), finder(batch, -1.0)
        assert set(cells[:, 0]) == {0, 1}
        np.testing.assert_array_equal(cells[:, :3], np.argwhere(grid[..., 0] > -1))
        np.testing.assert_array_equal(cells[:, 3:], grid[grid[..., 0] > -1])


def test_gpu_batch_sizes_are_powers_of_two(detector):
    sizes = []

    def request_patches(count):
        return (yield InferenceRequest("refiner", [np.zeros((64, 112, 3), np.uint8)] * count))

    model = wrap_network(
        replace(detector.model, device="cuda"),
        "refiner",
        lambda run, batch: sizes.append(len(batch)) or run(batch),
    )
    assert [len(run_task_sync(model, request_patches(count))) for count in (1, 3, 8, 9)] == [
        1,
        3,
        8,
        9,
    ]
    assert sizes == [1, 4, 8, 16]


class SynchronizationRecorder(TorchDispatchMode):
    """Records each operation whose result's size or value the host must learn from the device."""

    def __init__(self, counts):
        super().__init__()
        self.found, self._on_host = [], [counts]

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result, name = operation(*arguments, **keywords or {}), operation.__name__.split(".")[0]
        if arguments and any(arguments[0] is each for each in self._on_host):
            self._on_host.append(result)
        elif name in ("_local_scalar_dense", "nonzero", "masked_select") or (
            name.startswith("index")
            and isinstance(arguments[1], list)
            and any(each is not None and each.dtype == torch.bool for each in arguments[1])
        ):
            self.found.append(name)
        return result


@pytest.mark.parametrize("name", NETWORKS)
def test_no_loss_synchronizes_with_its_device(name):
    patches = {name: kind.patch for name, kind in NETWORKS.items() if kind.patch}
    task, model_config = get_task(name), ModelConfig("nano", ALPHABET, patches)
    arrays = task.make_batch(
        model_config, gpu.create_synthetic_composer(), np.random.default_rng(0), 4
    )
    batch = {key: torch.from_numpy(values) for key, values in arrays.items()}
    batch = {key: t.float() if t.is_floating_point() else t for key, t in batch.items()}
    moved = move_to_device(batch, torch.device("meta"))
    assert {key for key, values in moved.items() if not values.is_meta} <= {"counts"}
    outputs = task.build(model_config)(batch["pixels"])
    with SynchronizationRecorder(batch.get("counts")) as recorder:
        task.compute_loss(outputs, batch)
        assert recorder.found == []
        outputs[outputs > 0].sum().item()
    assert recorder.found == ["index", "_local_scalar_dense"]
