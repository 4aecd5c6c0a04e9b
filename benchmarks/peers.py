"""Other detectors, run from model files that the user supplies."""

from collections.abc import Callable, Sized
from functools import cache
from pathlib import Path

import cv2
import MNN
import numpy as np

from clpd.common.arrays import Array
from clpd.models.onnx import onnxruntime  # type: ignore[attr-defined]

type Peer = Callable[[bytes], Sized]


def _decode_and_letterbox(content: bytes, side: int) -> Array:
    pixels = np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR))
    scale = side / max(pixels.shape[:2])
    resized = cv2.resize(pixels, None, fx=scale, fy=scale)
    square = cv2.copyMakeBorder(resized, 0, side - len(resized), 0, side - resized.shape[1], 0)
    return cv2.dnn.blobFromImage(square, 1 / 255, swapRB=True)


@cache
def load_hyperlpr(directory: Path) -> Peer:
    """Return HyperLPR3's detector at 320 px: decoding, inference and NMS."""
    backbone, head = (
        MNN.Interpreter(str(directory / f"b320_{n}_h.mnn")) for n in ("backbone", "header")
    )
    backbone_session, head_session = (
        part.createSession({"numThread": 1}) for part in (backbone, head)
    )

    def create_host_tensor(array: Array) -> MNN.Tensor:
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    outputs = backbone.getSessionOutputAll(backbone_session)
    levels = {
        name: create_host_tensor(np.zeros(t.getShape(), np.float32)) for name, t in outputs.items()
    }
    result = create_host_tensor(np.zeros((1, 6300, 15), np.float32))

    def detect(content: bytes) -> Array:
        blob = _decode_and_letterbox(content, 320)
        backbone.getSessionInput(backbone_session).copyFrom(create_host_tensor(blob))
        backbone.runSession(backbone_session)
        for name, level in levels.items():
            outputs[name].copyToHostTensor(level)
            head.getSessionInput(head_session, name).copyFrom(level)
        head.runSession(head_session)
        head.getSessionOutput(head_session).copyToHostTensor(result)
        rows: Array = result.getNumpyData()[0]
        rows = rows[rows[:, 4] > 0.25]
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
        return rows[list(cv2.dnn.NMSBoxes(boxes.tolist(), rows[:, 4].tolist(), 0.25, 0.3))]

    return detect


def load_xlpnet(directory: Path) -> Peer:
    """Return XLPNet at 416 px, without postprocessing, so that its time is a lower bound."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(directory / "effLite_25_3d.onnx", options)
    name = session.get_inputs()[0].name
    return lambda content: session.run(None, {name: _decode_and_letterbox(content, 416)})
