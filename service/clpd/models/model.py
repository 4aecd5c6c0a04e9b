"""A stored model, verified and loaded onto a device."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from clpd.common.arrays import Array, Pixels
from clpd.errors import ModelError
from clpd.models.conventions import ALIGNMENT
from clpd.models.devices import INSTALL_TORCH, get_torch_version, select_device
from clpd.models.devices import DeviceChoice as DeviceChoice
from clpd.models.devices import RuntimeChoice as RuntimeChoice
from clpd.models.manifest import (
    DEFAULT_MODEL,
    Manifest,
    StoredNetwork,
    read_manifest,
    resolve_model_directory,
)
from clpd.models.registry import NETWORKS

if TYPE_CHECKING:
    from torch import Tensor

_WARM_UP_WH = 8 * ALIGNMENT, 8 * ALIGNMENT


class Network(Protocol):
    """A network in some runtime."""

    def __call__(self, batch: Pixels, min_logit: float | None = None) -> Array:
        """Run on an (n, height, width, 3) uint8 BGR `batch`.

        With `min_logit`, only the cells of an output grid whose first value exceeds it leave the
        device. Each becomes a row of its image's index, its row, its column, and its values.
        """


@dataclass(frozen=True)
class Model:
    """A model that is ready for inference.

    Attributes:
        manifest: Includes the networks that were borrowed from the bundled model.
        networks: By name.
        directories: Where each network's files are.
        device: cpu or cuda.
        runtime: onnx or torch.
    """

    manifest: Manifest
    networks: dict[str, Network]
    directories: dict[str, Path]
    device: str
    runtime: str

    def warm_up(self) -> None:
        """Run every network once, which allocates buffers. Raises ModelError if one fails."""
        for name, network in self.networks.items():
            patch = self.manifest.networks[name].patch
            width, height = patch.size_wh if patch else _WARM_UP_WH
            try:
                if not np.isfinite(network(np.zeros((1, height, width, 3), np.uint8))).all():
                    raise ValueError("its outputs are not finite")
            except Exception as error:
                cause = str(error).strip().rpartition("\n")[2].strip() or type(error).__name__
                raise ModelError(
                    f"The {name} network does not run on {self.device}: {cause}"
                ) from error

    def read_weights(self, network: str) -> dict[str, Tensor]:
        """Return the state dictionary of `network`, for training. Requires torch."""
        stored, directory = self.manifest.networks[network], self.directories[network]
        if stored.weights:
            from safetensors.torch import load

            return load(stored.weights.read(directory))
        from clpd.models.torchscript import load_torchscript

        return dict(load_torchscript(stored.torchscript.read(directory)).state_dict())


def load_model(
    model: str | Path, device: DeviceChoice = "auto", runtime: RuntimeChoice = "auto"
) -> Model:
    """Load a model directory, or a bundled model by name. Only the runtime's files are read.

    A model that lacks a text network borrows the bundled model's.

    Raises:
        ModelError: The model is damaged, or cannot run on `device` with `runtime`.
    """
    directory = resolve_model_directory(model)
    manifest = read_manifest(directory)
    directories = dict.fromkeys(manifest.networks, directory)
    if missing := [n for n, kind in NETWORKS.items() if kind.is_borrowed and n not in directories]:
        bundled = resolve_model_directory(DEFAULT_MODEL)
        available = read_manifest(bundled).networks
        manifest.networks |= {name: available[name] for name in missing}
        directories |= dict.fromkeys(missing, bundled)
    device = select_device(device, runtime)
    if runtime == "auto":
        runtime = "torch" if device == "cuda" else "onnx"
    if runtime == "torch" and not get_torch_version():
        raise ModelError(f"The torch runtime needs torch, which is not installed; {INSTALL_TORCH}")
    networks = {
        name: _load_network(directories[name], stored, device, runtime)
        for name, stored in manifest.networks.items()
    }
    loaded = Model(manifest, networks, directories, device, runtime)
    loaded.warm_up()
    return loaded


def _load_network(directory: Path, stored: StoredNetwork, device: str, runtime: str) -> Network:
    content = (stored.onnx if runtime == "onnx" else stored.torchscript).read(directory)
    try:
        if runtime == "onnx":
            from clpd.models.onnx import OnnxNetwork

            return OnnxNetwork(content)
        from clpd.models.torchscript import TorchNetwork

        return TorchNetwork(content, device, half=device == "cuda")
    except Exception as error:  # the runtimes have no common error type
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot load the model in {directory} with {runtime}: {cause}") from error
