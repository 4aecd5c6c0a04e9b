"""Ablation of the vote's rules, on simulated approaches of the validation split's plates."""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np

from benchmarks.conditions import load_car
from clpd.common.process import tune_process
from clpd.datasets.discovery import read_datasets
from clpd.datasets.labels import LabelledImage
from clpd.detection.config import PipelineConfig
from clpd.detection.pipeline import run_pipeline
from clpd.geometry.quads import create_scaling
from clpd.imaging.pyramid import Pyramid
from clpd.models.model import Model, load_model
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import normalize_text
from clpd.text.recognition import HIGH_CONFIDENCE
from clpd.training.data.samples import is_held_out
from clpd.video.observations import SHARP_WIDTH, Observation
from clpd.video.voting import TextVoter

_FRAME_WH, _FRAME_COUNT, _PLATES_PER_SET = (256, 192), 12, 20


def observe_approach(
    image: LabelledImage, model: Model, rng: np.random.Generator
) -> Iterator[Observation]:
    """The plate grows from 35 px to between 50 and 140, with blur, noise and compression."""
    pixels, corners = load_car(image)
    source = Pyramid(pixels)
    for width in np.geomspace(35, rng.uniform(50, 140), _FRAME_COUNT):
        step = np.ptp(corners[:, 0]) / width
        origin = corners.mean(0) - step * (np.divide(_FRAME_WH, 2) + rng.random(2))
        frame = source.warp(create_scaling(step, step, origin), _FRAME_WH)
        noisy = cv2.GaussianBlur(frame, (0, 0), rng.uniform(0.3, 1)) + rng.normal(0, 3, frame.shape)
        quality = cv2.IMWRITE_JPEG_QUALITY, 50
        encoded = cv2.imencode(".jpg", noisy.clip(0, 255).astype(np.uint8), quality)[1]
        decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)
        config = PipelineConfig(seeds=(corners[None] - origin) / step, read=True)
        found = run_task_sync(model, run_pipeline(Pyramid(decoded), config, model.manifest))
        yield Observation(0, found.corners[0], found.confidence[0], found.recognitions[0])


def list_variants() -> dict[str, AbstractContextManager[Any]]:
    def weigh(confidence_power: int, width_power: int) -> AbstractContextManager[Any]:
        def compute_quality(each: Observation) -> float:
            sharpness = min(each.width / SHARP_WIDTH, 1)
            return each.recognition.confidence**confidence_power * sharpness**width_power

        return patch.object(Observation, "quality", property(compute_quality))

    return {
        "as shipped": nullcontext(),
        **{f"weight c^{c} w^{w}": weigh(c, w) for c, w in [(1, 2), (3, 0), (1, 0), (0, 0)]},
        "every frame votes": patch("clpd.video.voting._MAX_READINGS", _FRAME_COUNT),
        "no discount of small plates": patch("clpd.video.voting._discount_small", lambda c, _: c),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="The directory of training sets with texts.")
    tune_process()
    model, rng, approaches = load_model("clpd-nano", "cpu"), np.random.default_rng(0), []
    for images in read_datasets([parser.parse_args().sets]).values():
        usable = [i for i in images if len(i.plates) == 1 and i.plates[0].text and is_held_out(i)]
        for image in usable[:_PLATES_PER_SET]:
            text = normalize_text(image.plates[0].text or "")
            approaches.append((text, list(observe_approach(image, model, rng))))
    print(f"{len(approaches)} plates")
    for variant, context in list_variants().items():
        counts = Counter[str]()
        with context:
            for expected, observations in approaches:
                voter = TextVoter()
                for observation in observations:
                    voter.add(observation)
                for text, confidence in voter.candidates[:1]:
                    outcome = "correct" if normalize_text(text) == expected else "wrong"
                    counts[outcome] += 1
                    counts[f"confident and {outcome}"] += confidence >= HIGH_CONFIDENCE
        print(f"{variant}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
