"""`clpd export`: a model as ONNX files with standard operators, for other runtimes."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from clpd.common.arrays import Array, Pixels
from clpd.datasets.labels import LabelledImage, LabelledPlate
from clpd.detection.options import Options
from clpd.detection.pipeline import detect
from clpd.detection.results import Plate
from clpd.errors import ModelError, OptionError
from clpd.evaluation.metrics import Predictions, compute_metrics
from clpd.imaging.decode import read_pixels
from clpd.models.model import Model, Network, load_model
from clpd.models.onnx import OnnxNetwork
from clpd.scheduling.batching import run_task_sync
from clpd.synthetic.plates import get_drawable_layout_weights
from clpd.synthetic.sampling import choose_weighted
from clpd.synthetic.scenes import Car, draw_street
from clpd.text.recognition import HIGH_CONFIDENCE
from clpd.training.export.networks import export_float_onnx, load_stored_network
from clpd.training.export.quantization import quantize_to_qdq

_SYNTHETIC_IMAGE_COUNT, _MAX_IMAGE_COUNT = 48, 200
_MAX_FLOAT_ERROR = 0.01  # in any output: logits or pixels
# The QDQ files must reproduce this percentage of the model's plates and confident texts.
_MIN_AGREEMENT = 90
_AGREEMENT_METRICS = "recall", "precision", "right"


def export_portable(
    model_name: str, output_directory: Path, image_paths: Sequence[Path] = ()
) -> dict[str, Any]:
    """Write NETWORK.float.onnx, NETWORK.qdq.onnx and metadata.json, and return the check results.

    Half of the images, which are synthetic ones plus up to 200 of `image_paths`, calibrate the
    quantization. The other half compare the files with the model's TorchScript.

    Raises:
        OptionError: `output_directory` is not empty.
        ModelError: Files fail their check. Those are not written.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        raise OptionError(f"{output_directory} is not empty. Choose another --out.")
    model = load_model(model_name, "cpu", "torch")
    output_directory.mkdir(parents=True, exist_ok=True)
    calibration_inputs, _ = _record_inputs(model, _iter_images(image_paths, 0))
    check_inputs, expected = _record_inputs(model, _iter_images(image_paths, 1))
    with TemporaryDirectory() as temporary_directory:
        float_files, qdq_files, float_errors = {}, {}, {}
        for name in model.networks:
            if not calibration_inputs[name] or not check_inputs[name]:
                raise ModelError(
                    f"The {name} network received no input, because the model detected no plate. "
                    "Give images in which it does."
                )
            path, batches = Path(temporary_directory, name), calibration_inputs[name]
            has_fixed_size = model.manifest.networks[name].patch is not None
            export_float_onnx(load_stored_network(model, name), batches[0], path, has_fixed_size)
            float_files[name] = _read_standard_onnx(path)
            float_errors[name] = _check_float(model, name, float_files[name], check_inputs[name])
            quantize_to_qdq(path, batches)
            qdq_files[name] = _read_standard_onnx(path)

    for name, content in float_files.items():
        (output_directory / f"{name}.float.onnx").write_bytes(content)
    _write_metadata(model, output_directory / "metadata.json")
    quantized = replace(model, networks={n: OnnxNetwork(file) for n, file in qdq_files.items()})
    results = [_detect_plates(quantized, pixels) for pixels in _iter_images(image_paths, 1)]
    agreement = _measure_agreement(expected, results)
    if failed := [n for n in _AGREEMENT_METRICS if agreement.get(n, 100) < _MIN_AGREEMENT]:
        raise ModelError(
            f"Only the float files were written: against the model's own results, the QDQ files' "
            f"{failed[0]} is {agreement[failed[0]]}%, and {_MIN_AGREEMENT}% is required."
        )
    for name, content in qdq_files.items():
        (output_directory / f"{name}.qdq.onnx").write_bytes(content)
    return {
        "model": model.manifest.label,
        "checked_plates": sum(map(len, expected)),
        "float_max_error": float_errors,
        "qdq_agreement": agreement,
    }


def _iter_images(paths: Sequence[Path], half: int) -> Iterator[Pixels]:
    """Yield the even (`half` = 0) or odd (1) images. They are decoded lazily, to bound memory."""
    for seed in range(half, _SYNTHETIC_IMAGE_COUNT, 2):
        rng = np.random.default_rng(seed)
        layouts = [choose_weighted(rng, get_drawable_layout_weights()) for _ in range(2)]
        cars = [
            Car((x, rng.uniform(200, 400)), rng.uniform(60, 130), layout, rng.normal(0, 5))
            for x, layout in zip((240, 720), layouts, strict=True)
        ]
        yield draw_street(seed, (960, 540), cars).pixels
    order = np.random.default_rng(0).permutation(len(paths))[:_MAX_IMAGE_COUNT]
    for index in order[half::2].tolist():
        yield read_pixels(paths[index])


def _detect_plates(model: Model, pixels: Pixels) -> list[Plate]:
    """Every candidate is screened, since clean images may have no weak one to give it input."""
    screening = model.manifest.screening.model_copy(update={"max_score": 1})
    manifest = model.manifest.model_copy(update={"screening": screening})
    return run_task_sync(model, detect(pixels, Options(read=True, crop="none"), manifest))


def _record_inputs(
    model: Model, images: Iterator[Pixels]
) -> tuple[dict[str, list[Pixels]], list[list[Plate]]]:
    """Return the batches that each network receives during detection, and each image's plates."""
    inputs: dict[str, list[Pixels]] = defaultdict(list)

    def wrap_network(name: str) -> Network:
        def run(batch: Pixels, *arguments: Any, **keywords: Any) -> Array:
            inputs[name].append(batch.copy())
            return model.networks[name](batch, *arguments, **keywords)

        return run

    recording = replace(model, networks={name: wrap_network(name) for name in model.networks})
    return inputs, [_detect_plates(recording, pixels) for pixels in images]


def _read_standard_onnx(path: Path) -> bytes:
    """The quantizer declares ONNX Runtime's operator sets, which other runtimes would reject."""
    graph_model = onnx.load(path)
    [standard] = [opset for opset in graph_model.opset_import if not opset.domain]
    del graph_model.opset_import[:]
    graph_model.opset_import.append(standard)
    onnx.checker.check_model(graph_model, full_check=True)  # fails on any other operator
    content: bytes = graph_model.SerializeToString()
    return content


def _check_float(model: Model, name: str, content: bytes, batches: list[Pixels]) -> float:
    exported, original = OnnxNetwork(content), model.networks[name]
    error = float(np.max([np.abs(exported(batch) - original(batch)).max() for batch in batches]))
    if not error <= _MAX_FLOAT_ERROR:
        raise ModelError(
            f"The exported {name} differs from the model by {error:.3g}, and at most "
            f"{_MAX_FLOAT_ERROR} is allowed."
        )
    return round(error, 6)


def _measure_agreement(expected: list[list[Plate]], results: list[list[Plate]]) -> dict[str, float]:
    """Score `results` with `expected` as the labels. Only confident texts become labels."""

    def convert_to_label(plate: Plate) -> LabelledPlate:
        is_confident = (plate.text_confidence or 0) >= HIGH_CONFIDENCE
        return LabelledPlate(plate.box, plate.corners, plate.text if is_confident else None)

    images = [LabelledImage(Path(), list(map(convert_to_label, plates))) for plates in expected]
    metrics = compute_metrics(Predictions(images, results, 0))
    return {
        name: metrics[name] for name in (*_AGREEMENT_METRICS, "corner_error") if name in metrics
    }


def _write_metadata(model: Model, path: Path) -> None:
    """Write the manifest without the file entries, which describe the model directory."""
    file_keys = {"weights", "torchscript", "onnx"}
    exclude: dict[str, Any] = {"format_version": True, "networks": {"__all__": file_keys}}
    metadata = model.manifest.model_dump(mode="json", exclude=exclude, exclude_none=True)
    path.write_text(json.dumps(metadata, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
