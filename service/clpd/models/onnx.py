"""Running a network's ONNX copy on the CPU."""

import os

import numpy as np

from clpd.common.arrays import Array, Pixels

# ONNX Runtime's builds send telemetry unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()


class OnnxNetwork:
    """A `Network` from the bytes of an ONNX file."""

    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # images run in parallel instead
        options.enable_mem_pattern = False  # it would cache a plan for every input shape
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, batch: Pixels, min_logit: float | None = None) -> Array:
        outputs: Array = self._session.run(["outputs"], {"pixels": batch})[0]
        if min_logit is None:
            return outputs
        cells = (outputs[..., 0] > min_logit).nonzero()
        return np.concatenate([np.array(cells, np.float32).T, outputs[cells]], 1)
