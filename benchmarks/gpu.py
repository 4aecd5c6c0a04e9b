"""Verifies and times the CUDA path, on synthetic images and without the web stack."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier
from typing import cast

import numpy as np
import torch

from benchmarks.stages import measure_stages
from clpd import Detector, Plate
from clpd.common.process import tune_process
from clpd.geometry.quads import box_to_corners, compute_bounding_boxes, compute_quad_iou
from clpd.imaging.crops import encode_image
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import DEFAULT_MODEL
from clpd.models.model import DeviceChoice
from clpd.models.registry import NETWORKS
from clpd.synthetic.scenes import Car, Street, draw_street
from clpd.text.alphabet import ALPHABET
from clpd.text.recognition import HIGH_CONFIDENCE
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.config import TrainingConfig
from clpd.training.data.dataset import TrainingDataset
from clpd.training.data.loader import BatchLoader
from clpd.training.data.samples import Sample
from clpd.training.loop import Job, fit
from clpd.training.tasks.base import ModelConfig, get_task

_FRAMES = {"720x1160": (720, 1160), "1080p": (1920, 1080), "4K": (3840, 2160)}
_LAYOUTS = "europe", "north-america", "motorcycle", "germany"
_START_TIMEOUT_SECONDS = 120  # for the slowest process to start
_SAME_PLATE_IOU, _SAME_LINE_IOU, _SAME_CONFIDENCE = 0.97, 0.92, 0.05


def draw_streets(size_wh: tuple[int, int], count: int) -> list[Street]:
    centre = size_wh[0] / 2, size_wh[1] * 0.6
    cars = (Car(centre, 130 + 7 * n, _LAYOUTS[n % len(_LAYOUTS)], n % 7 - 3) for n in range(count))
    return [draw_street(seed, size_wh, [car]) for seed, car in enumerate(cars)]


def find_disagreements(detector: Detector, reference: Detector, count: int = 24) -> Iterator[str]:
    images = [street.pixels for street in draw_streets((640, 480), count)]
    results = (each.detect(images, read=True) for each in (detector, reference))
    for number, (found, expected) in enumerate(zip(*results, strict=True)):
        if not expected or len(found) != len(expected):
            yield f"image {number}: {len(found)} plates, and the reference has {len(expected)}"
        for plate, reference in zip(found, expected, strict=False):
            yield from (
                f"image {number}: {what} differs" for what in _list_differences(plate, reference)
            )


def _list_differences(plate: Plate, reference: Plate) -> list[str]:
    lines, expected_lines = plate.lines or [], reference.lines or []
    overlaps = [
        compute_quad_iou(a.corners, b.corners) for a, b in zip(lines, expected_lines, strict=False)
    ]
    confidence, expected_confidence = plate.text_confidence or 0, reference.text_confidence or 0
    is_same = {
        "the outline": compute_quad_iou(plate.corners, reference.corners) >= _SAME_PLATE_IOU,
        "the confidence": abs(plate.confidence - reference.confidence) <= _SAME_CONFIDENCE,
        "a line": len(lines) == len(expected_lines) and min(overlaps, default=0) >= _SAME_LINE_IOU,
        # Rounding may change a text of low confidence.
        "the text": plate.text == reference.text
        or max(confidence, expected_confidence) < HIGH_CONFIDENCE,
        "the text's confidence": abs(confidence - expected_confidence) <= 2 * _SAME_CONFIDENCE,
    }
    return [what for what, same in is_same.items() if not same]


def create_synthetic_composer() -> SceneComposer:
    def create_sample(street: Street, number: int) -> Sample:
        boxes = box_to_corners(compute_bounding_boxes(street.corners))
        return Sample(Path(f"synthetic/{number}"), street.corners, boxes, np.ones(1, bool))

    streets = enumerate(draw_streets((480, 360), 8))
    return SceneComposer(
        TrainingDataset((create_sample(s, n), Pyramid(s.pixels)) for n, s in streets), 0
    )


def measure_training_rates(steps: int, batch_size: int, workers: int) -> dict[str, float]:
    """Return training steps per second, on CUDA where there is one."""
    patches = {name: kind.patch for name, kind in NETWORKS.items() if kind.patch}
    model_config, composer, rates = (
        ModelConfig("nano", ALPHABET, patches),
        create_synthetic_composer(),
        {},
    )
    for name, kind in NETWORKS.items():
        task = get_task(name)
        batches = partial(
            task.make_batch, model_config, composer, size=batch_size * kind.batch_factor
        )
        network, started = task.build(model_config), time.perf_counter()
        with TemporaryDirectory() as directory:
            loader, checkpoint = BatchLoader(batches, 0, workers), Path(directory, "checkpoint")
            fit(network, Job(name, loader, task.compute_loss, steps, 1e-3, checkpoint))
        if not all(torch.isfinite(weight).all() for weight in network.parameters()):
            sys.exit(f"Training left the {name} with weights that are not finite.")
        rates[name] = steps / (time.perf_counter() - started)
    return rates


def measure_throughput(
    detector: Detector, images: list[bytes], seconds: float, read: bool
) -> float:
    started = time.perf_counter()

    def repeat_images() -> Iterator[bytes]:
        while time.perf_counter() < started + seconds:
            yield from images

    count = sum(bool(each.result) for each in detector.detect_each(repeat_images(), read=read))
    return count / (time.perf_counter() - started)


def _measure_process(
    model: str, device: str, seconds: float, cores: list[int], barrier: Barrier
) -> dict[tuple[str, bool], float]:
    os.sched_setaffinity(0, cores)
    tune_process()
    detector, rates = Detector(model, cast(DeviceChoice, device), "torch"), {}
    for name, size_wh in _FRAMES.items():
        images = [encode_image(street.pixels, "jpeg") for street in draw_streets(size_wh, 4)]
        for read in False, True:
            measure_throughput(detector, images, seconds / 2, read)  # warms up every input shape
            barrier.wait(_START_TIMEOUT_SECONDS)
            rates[name, read] = measure_throughput(detector, images, seconds / 2, read)
    return rates


def measure_processes(
    model: str, device: str, seconds: float, processes: int
) -> dict[tuple[str, bool], float]:
    """Return the images per second of all `processes` together, by frame size and `read`."""
    cores, context = sorted(os.sched_getaffinity(0)), get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        measure = partial(
            _measure_process, model, device, seconds, barrier=manager.Barrier(processes)
        )
        core_groups = np.array_split(np.resize(cores, max(len(cores), processes)), processes)
        rates = list(pool.map(measure, (group.tolist() for group in core_groups)))
    return {key: sum(each[key] for each in rates) for key in rates[0]}


def _format_values(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in values.items())


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[DEFAULT_MODEL])
    parser.add_argument("--device", default="cuda", help="cpu tests the benchmark itself.")
    parser.add_argument("--seconds", type=float, default=10, help="For each measurement.")
    parser.add_argument("--processes", type=int, nargs="*", default=[1, 8], help="On one GPU.")
    parser.add_argument("--repeats", type=int, default=32, help="Of 4 images, for the stages.")
    parser.add_argument("--steps", type=int, default=100, help="Of training, for each network.")
    parser.add_argument("--batch-size", type=int, default=TrainingConfig().batch_size)
    parser.add_argument("--workers", type=int, default=8, help="For loading training batches.")
    arguments, failures = parser.parse_args(argv), []
    for model in arguments.models:
        detector = Detector(model, arguments.device, "torch")
        failures += (own := list(find_disagreements(detector, Detector(model, "cpu", "torch"))))
        print(f"{model} on {arguments.device}:", "; ".join(own) or "agrees with the CPU")
        for processes in arguments.processes:
            rates = measure_processes(model, arguments.device, arguments.seconds, processes)
            for name in _FRAMES:
                plain, read = rates[name, False], rates[name, True]
                print(f"  {name}, {processes} processes: {plain:.0f} images/s, {read:.0f} read")
        for name, size_wh in _FRAMES.items():
            files = [encode_image(street.pixels, "jpeg") for street in draw_streets(size_wh, 4)]
            stages = [measure_stages(detector, files * arguments.repeats) for _ in range(2)]
            print(f"  {name}, ms: {_format_values(stages[-1])}")
    step_rates = measure_training_rates(arguments.steps, arguments.batch_size, arguments.workers)
    print("Training steps per second:", _format_values(step_rates))
    return bool(failures)


if __name__ == "__main__":
    tune_process()
    sys.exit(main())
