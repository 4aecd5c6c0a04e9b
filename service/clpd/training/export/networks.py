"""Conversion between networks and the files of a model directory."""

import io
import warnings
import zipfile
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from clpd.common.arrays import Pixels
from clpd.models.manifest import StoredFile, StoredNetwork
from clpd.models.model import Model
from clpd.models.registry import Patch
from clpd.models.torchscript import load_torchscript
from clpd.networks.backbones import Backbone
from clpd.networks.lines import LineFinder
from clpd.training.export.quantization import quantize_for_serving

ONNX_OPSET = 17


def export_network(
    network: nn.Module, pixels: Pixels, stem: Path, patch: Patch | None = None
) -> StoredNetwork:
    """Write `stem` with the suffixes .safetensors, .pt (TorchScript) and .onnx.

    `pixels` is a typical input batch of at least 8 items, which calibrates the quantization.
    Without `patch`, the input's height and width are dynamic.
    """
    weights_path, torchscript_path, onnx_path = map(
        stem.with_suffix, (".safetensors", ".pt", ".onnx")
    )
    if isinstance(network, LineFinder):
        network.drop_threshold_branch()
    network.eval()
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    weights_path.write_bytes(safetensors.torch.save(weights))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = torch.jit.trace(network, torch.from_numpy(pixels[:2]))
        _save_without_debug_records(traced, torchscript_path)
    export_float_onnx(network, pixels[:2], onnx_path, has_fixed_size=patch is not None)
    if any(part.config.is_quantized for part in network.children() if isinstance(part, Backbone)):
        quantize_for_serving(onnx_path, pixels)
    return StoredNetwork(
        weights=StoredFile.from_path(weights_path),
        torchscript=StoredFile.from_path(torchscript_path),
        onnx=StoredFile.from_path(onnx_path),
        patch=patch,
    )


def export_float_onnx(network: nn.Module, pixels: Pixels, path: Path, has_fixed_size: bool) -> None:
    """Write `network` as float32 ONNX with a dynamic batch size, traced on `pixels`."""
    axes = {0: "count"} if has_fixed_size else {0: "count", 1: "height", 2: "width"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network,
            (torch.from_numpy(pixels),),
            path,
            input_names=["pixels"],
            output_names=["outputs"],
            dynamic_axes={"pixels": axes},
            opset_version=ONNX_OPSET,
            dynamo=False,
        )


def load_stored_network(model: Model, name: str) -> nn.Module:
    """Return the network `name` from its TorchScript, in the architecture that it was saved in."""
    file = model.manifest.networks[name].torchscript
    return load_torchscript(file.read(model.directories[name]))


def _save_without_debug_records(module: torch.jit.ScriptModule, path: Path) -> None:
    """Debug records would contain the source paths of the machine that trained the model."""
    archive = io.BytesIO()
    torch.jit.save(module, archive)
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(path, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                target.writestr(entry, source.read(entry))
