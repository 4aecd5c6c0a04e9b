"""Running the stored TorchScript, on the CPU or on CUDA."""

import io
import threading
import warnings
from contextlib import AbstractContextManager, nullcontext

import torch

from clpd.common.arrays import Array, Pixels

# torch.jit is deprecated, and works in every version that pyproject.toml admits.
warnings.filterwarnings("ignore", message=r".*torch\.jit\..*", category=FutureWarning)
_thread_state = threading.local()


def _use_thread_stream() -> AbstractContextManager[object]:
    """On the default stream, each worker would wait for the other's copies and passes."""
    if not hasattr(_thread_state, "stream"):
        _thread_state.stream = torch.cuda.Stream()
    return torch.cuda.stream(_thread_state.stream)


def load_torchscript(content: bytes) -> torch.jit.ScriptModule:
    """Return the module in `content`, on the CPU and in evaluation mode."""
    module: torch.jit.ScriptModule = torch.jit.load(io.BytesIO(content), "cpu")
    return module.eval()


class TorchNetwork:
    """A `Network` from the bytes of a TorchScript file, on `device`, in float16 if `half`."""

    def __init__(self, content: bytes, device: str, half: bool = False) -> None:
        self._device = device
        precision = torch.float16 if half else torch.float32
        module = load_torchscript(content).to(device, precision)
        self._module = torch.jit.freeze(module.to(memory_format=torch.channels_last))
        # Images run in parallel instead, which scales better than threads within a layer.
        torch.set_num_threads(1)
        if device == "cuda":
            torch.cuda.synchronize()  # other streams would not wait for the weights

    def __call__(self, batch: Pixels, min_logit: float | None = None) -> Array:
        pixels, is_cuda = torch.from_numpy(batch), self._device == "cuda"
        with (
            _use_thread_stream() if is_cuda else nullcontext(),
            torch.inference_mode(),
            # The optimising executor would compile again for each shape, and keep every result.
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
        ):
            if is_cuda:
                pixels = pixels.pin_memory().to(self._device, non_blocking=True)
            outputs = self._module(pixels).float()
            if min_logit is not None:
                cells = (outputs[..., 0] > min_logit).nonzero()
                outputs = torch.cat([cells.float(), outputs[cells.unbind(1)]], 1)
            on_host: Array = outputs.cpu().numpy()
        return on_host
