"""8-bit static quantization of a network's ONNX file, which halves its time on a CPU."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import clpd.models.onnx  # noqa: F401  (turns telemetry off before the runtime loads)
from clpd.common.arrays import Array, Pixels
from clpd.imaging.pyramid import BLANK
from clpd.networks.blocks import INPUT_SCALE

# isort: split
from onnxruntime import quantization

_PIXELS_PER_GROUP = 4


class _CalibrationReader:
    def __init__(self, batches: Iterable[Pixels]) -> None:
        self._feeds = ({"pixels": batch} for batch in batches)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def quantize_for_serving(path: Path, pixels: Pixels) -> None:
    """Quantize the file at `path` in place, with operators specific to ONNX Runtime.

    `pixels`, (n, height, width, 3) with n at least 8, determine each activation's range.
    """
    _quantize_static(path, np.array_split(pixels, 8), quantization.QuantFormat.QOperator)
    model = onnx.load(path)
    _feed_pixels_to_stem(model.graph)
    onnx.save(onnx.utils.Extractor(model).extract_model(["pixels"], ["outputs"]), path)


def quantize_to_qdq(path: Path, batches: Iterable[Pixels]) -> None:
    """Quantize the file at `path` in place, with standard QuantizeLinear and DequantizeLinear."""
    _quantize_static(path, batches, quantization.QuantFormat.QDQ)


def _quantize_static(path: Path, batches: Iterable[Pixels], quant_format: object) -> None:
    logging.disable(logging.WARNING)  # the quantizer's warnings do not apply to these networks
    try:
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        quantization.quantize_static(
            path,
            path,
            _CalibrationReader(batches),
            quant_format=quant_format,
            op_types_to_quantize=["Conv", "Relu", "Add", "Concat"],
            nodes_to_exclude=_list_output_nodes(onnx.load(path).graph),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            reduce_range=True,  # without VNNI, full 8-bit weights overflow x86's 16-bit sums
        )
    finally:
        logging.disable(logging.NOTSET)


def _list_output_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the last convolutions and all later nodes: corners need more than 256 levels."""
    feeds_a_convolution: set[str] = set()
    names = []
    for node in reversed(graph.node):
        is_inner = not feeds_a_convolution.isdisjoint(node.output)
        if is_inner or node.op_type == "Conv":
            feeds_a_convolution.update(node.input)
        if not is_inner:
            names.append(node.name)
    return names


def _feed_pixels_to_stem(graph: onnx.GraphProto) -> None:
    """Skip normalising, and give the stem 12 channels in place of 3.

    Pixels already are the stem's quantised input. ONNX Runtime's fast kernel needs channels in
    fours, and a group of four neighbouring pixels is 12 adjacent bytes. So the stem slides over
    groups, and computes all of a group's output columns at once, as extra channels.
    """
    position, stem = next(n for n in enumerate(graph.node) if n[1].op_type == "QLinearConv")
    initializers = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    _, old_scale, _, weights, scales, zeros, _, _, bias = map(initializers.get, stem.input)
    settings = {attribute.name: attribute.ints for attribute in stem.attribute}
    stride, pad = settings["strides"][0], settings["pads"][0]
    grouped = _build_grouped_kernel(np.asarray(weights), stride, pad)
    columns = _PIXELS_PER_GROUP // stride
    constants = {
        "groups": np.array([0, 0, -1, 3 * _PIXELS_PER_GROUP]),
        "columns": np.array([0, 0, -1, len(grouped) // columns]),
        "scale": np.array(INPUT_SCALE, np.float32),
        "zero": np.array(BLANK, np.uint8),
        "weights": grouped,
        "scales": np.tile(np.asarray(scales), columns),
        "zeros": np.tile(np.asarray(zeros), columns),
        "bias": np.tile(np.round(np.asarray(bias) / INPUT_SCALE * old_scale), columns).astype(
            np.int32
        ),
    }
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants.items())
    stem.input[:6] = "stem_input", "scale", "zero", "weights", "scales", "zeros"
    stem.input[8] = "bias"
    settings["kernel_shape"][1], settings["strides"][1] = grouped.shape[3], 1
    features, stem.output[0] = stem.output[0], "stem_output"
    # The runtime works channels-last, and cancels these transpositions against its own.
    before = [
        helper.make_node("Reshape", ["pixels", "groups"], ["in_groups"]),
        helper.make_node("Transpose", ["in_groups"], ["stem_input"], perm=[0, 3, 1, 2]),
    ]
    after = [
        helper.make_node("Transpose", ["stem_output"], ["out_groups"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["out_groups", "columns"], ["out_columns"]),
        helper.make_node("Transpose", ["out_columns"], [features], perm=[0, 3, 1, 2]),
    ]
    for index, nodes in (position + 1, after), (position, before):
        for node in reversed(nodes):
            graph.node.insert(index, node)


def _build_grouped_kernel(weights: Array, stride: int, pad: int) -> Array:
    """Return the stem's weights for grouped input. With padding, they span the adjacent groups."""
    outputs, _, height, width = weights.shape
    groups = 1 + 2 * pad
    kernels = np.zeros(
        (_PIXELS_PER_GROUP // stride, outputs, height, groups * _PIXELS_PER_GROUP, 3), weights.dtype
    )
    for column, kernel in enumerate(kernels):
        start = pad * _PIXELS_PER_GROUP + column * stride - pad
        kernel[:, :, start : start + width] = weights.transpose(0, 2, 3, 1)
    return kernels.reshape(-1, height, groups, 3 * _PIXELS_PER_GROUP).transpose(0, 3, 1, 2)
