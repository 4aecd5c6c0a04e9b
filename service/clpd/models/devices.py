"""Choosing between the CPU and CUDA, and naming the cause when a GPU cannot be used."""

import ctypes
import logging
import sys
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

from clpd.errors import ModelError

DeviceChoice = Literal["auto", "cpu", "cuda"]
RuntimeChoice = Literal["auto", "torch", "onnx"]

INSTALL_TORCH = "install it with: pip install 'clpd-service[torch]'"
_NO_GPU = "there is no GPU with an NVIDIA driver"
# The oldest NVIDIA driver for each major version of CUDA.
_MIN_DRIVERS = {12: 525, 13: 580}
_logger = logging.getLogger("clpd")


def select_device(device: DeviceChoice, runtime: RuntimeChoice) -> Literal["cpu", "cuda"]:
    """Resolve `device`. If auto cannot use a GPU that is present, the cause is logged.

    Raises:
        ModelError: `device` is cuda, and CUDA cannot be used.
    """
    if device == "cuda" and runtime == "onnx":
        raise ModelError("The onnx runtime is for the CPU. Leave the runtime on auto for CUDA.")
    if device == "cpu" or runtime == "onnx":
        return "cpu"
    if not (cause := _diagnose_cuda()):
        return "cuda"
    if device == "cuda":
        raise ModelError(f"CUDA was requested, but {cause}. Or use the device cpu or auto.")
    if cause != _NO_GPU:
        _logger.warning("Running on the CPU, because %s.", cause)
    return "cpu"


def get_torch_version() -> str | None:
    """Return torch's version without importing it, which takes a second and 180 MB."""
    try:
        return version("torch")
    except PackageNotFoundError:
        return None


def get_driver_cuda_version() -> int | None:
    """Return the newest major version of CUDA that the NVIDIA driver supports, if there is one."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    driver.cuDriverGetVersion(ctypes.byref(encoded := ctypes.c_int()))
    return encoded.value // 1000 or None


def _diagnose_cuda() -> str | None:
    """Return why CUDA cannot be used, or None if it can."""
    build, driver_cuda = get_torch_version(), get_driver_cuda_version()
    if not driver_cuda and "+rocm" not in (build or ""):  # ROCm builds call AMD's GPUs cuda too
        return _NO_GPU
    if not build:
        return f"the GPU needs torch, which is not installed; {INSTALL_TORCH}"
    if build.endswith("+cpu"):
        return f"the GPU needs a CUDA build of torch, and the installed one is {build}"
    import torch

    if not torch.cuda.is_available():
        torch_cuda = int((torch.version.cuda or "0").partition(".")[0])
        if driver_cuda and driver_cuda < torch_cuda:
            required = _MIN_DRIVERS.get(torch_cuda)
            return (
                f"the NVIDIA driver supports only CUDA {driver_cuda}, and torch {build} needs CUDA "
                f"{torch_cuda}; upgrade the driver{f' to {required} or later' if required else ''}"
            )
        return "torch finds no GPU"
    try:  # a GPU that is too old for this build of torch is reported as available too
        torch.ones(1, device="cuda").add(1).item()
    except Exception as error:
        return f"torch {build} cannot run on the GPU: {str(error).strip().splitlines()[0]}"
    return None
