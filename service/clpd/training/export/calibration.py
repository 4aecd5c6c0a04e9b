"""Fitting the detection and text confidences to probabilities, on validation images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from clpd.common.arrays import Array
from clpd.datasets.labels import LabelledImage
from clpd.detection.config import CropConfig, PipelineConfig
from clpd.detection.detections import Detections
from clpd.detection.inference import run_on_patches
from clpd.detection.options import Options, SearchOptions
from clpd.detection.pipeline import configure_detection
from clpd.detection.stages.recognize import needs_rereading, reframe_quads
from clpd.evaluation.matching import SAME_PLATE_IOU, list_outcomes, match_detections
from clpd.geometry.overlaps import find_overlapping
from clpd.imaging.decode import read_pixels
from clpd.imaging.pyramid import Pyramid
from clpd.models.manifest import Manifest, Text
from clpd.models.model import Model
from clpd.scheduling.batching import run_task_sync
from clpd.text.alphabet import normalize_text
from clpd.text.outputs import decode_outputs
from clpd.training.data.samples import Sample
from clpd.training.export.negatives import paste_negatives
from clpd.training.pseudo_labels.plates import find_distant
from clpd.training.pseudo_labels.teacher import run_teacher

# With fewer true or fewer false detections in real images, the previous calibration is kept.
_MIN_EXAMPLES_PER_CLASS = 30
_MIN_TEXT_COUNT = 200
# The `Detections` column that each calibration weight multiplies.
_FEATURE_COLUMNS = {
    "finder": "finder_logit",
    "refiner": "objectness",
    "legible": "legible",
    "no_plate": "no_plate",
}
# Synthetic negatives are far denser than signs in real images, and some look exactly like plates.
# At full weight they cost 5 points of recall; at this weight, half a point.
_SYNTHETIC_WEIGHT = 0.01
# An L2 penalty towards the previous weights.
_PRIOR_STRENGTH = 1.0
# Initial logits that a true plate has no label: one of the labelled plates' size, a distant one.
_UNLABELLED_PRIOR = -3.0, 0.0
# No temperature is below 1: it would suit the validation plates, and make misreadings of
# unfamiliar plates confident.
_TEMPERATURES, _POWERS = (1.0, 1.1, 1.2, 1.35, 1.5), (1.0, 1.25, 1.5, 2.0)
_LABEL_ERROR_RATE = 0.02


class Examples(NamedTuple):
    """n detections and their ground truth.

    Attributes:
        detections: With their calibration features.
        is_labelled: (n,), whether a labelled plate matches the detection.
        may_be_unlabelled: (n, 2), whether it could be a plate that the dataset omits: a near one,
            or a distant one. Both are false in a plate-free image and for a synthetic negative.
        weights: (n,), its weight in the loss.
    """

    detections: Detections
    is_labelled: Array
    may_be_unlabelled: Array
    weights: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """Return the rows of all `parts`, of which there must be at least one."""
        detections, *columns = zip(*parts, strict=True)
        return cls(Detections.concatenate(detections), *map(np.concatenate, columns))


def calibrate_detection(model: Model, images: Sequence[LabelledImage]) -> Manifest:
    """Return the model's manifest with `calibration` and `seed_calibration` fitted to `images`.

    It is unchanged if the images give too few true or false detections.
    """
    scoring = model.manifest.scoring.model_copy(update={"use_reader": True})
    manifest = model.manifest.model_copy(update={"scoring": scoring})
    rng, whole_images = np.random.default_rng(0), [image for image in images if not image.is_crop]
    pairs = [
        collect_examples(replace(model, manifest=manifest), image, rng)
        for image in tqdm(whole_images, "calibrating", leave=False, disable=None)
    ]
    is_labelled = [value for real, _ in pairs for value in real.is_labelled]
    if min(sum(is_labelled), len(is_labelled) - sum(is_labelled)) < _MIN_EXAMPLES_PER_CLASS:
        return model.manifest
    examples = Examples.concatenate([part for pair in pairs for part in pair])
    for key in "calibration", "seed_calibration":
        section = getattr(manifest, key)
        # The fit has no confidence cap: the synthetic negatives take its place.
        values = fit_weights(examples, dict(section)) | {"veto": 0.0}
        setattr(manifest, key, section.model_copy(update=values))
    return manifest


def collect_examples(
    model: Model, image: LabelledImage, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """Return the detections in `image`, and those of synthetic negatives pasted onto it."""
    manifest, labelled = model.manifest, Sample.from_image(image).corners
    config = PipelineConfig(
        [SearchOptions()],
        cascade=True,
        candidate_threshold=min(manifest.thresholds.candidate, manifest.redaction.candidate),
        crop=CropConfig(height=None),
    )
    pixels = read_pixels(image.path)
    real = run_teacher(model, Pyramid(pixels, manifest.search.sampling_step), config)
    matches = match_detections([image], [real.plates.tolist()], SAME_PLATE_IOU)
    matched = {match.detection for match in matches if match.label}
    is_labelled = np.array([plate in matched for plate in real.plates], bool)
    is_distant = find_distant(real.corners, labelled)
    may_be_unlabelled = np.stack([~is_distant, is_distant], 1) & bool(image.plates)

    pixels = pixels.copy()
    # Confident detections may be unlabelled plates, which must not end up among the negatives.
    occupied = np.concatenate([labelled, real.corners[~is_labelled & (real.confidence > 0.5)]])
    negatives = paste_negatives(rng, pixels, occupied)
    pasted = run_teacher(model, Pyramid(pixels, manifest.search.sampling_step), config)
    pasted = pasted[find_overlapping(pasted.corners, negatives, 0.5)]
    count = len(pasted)
    return (
        Examples(real, is_labelled, may_be_unlabelled, np.ones(len(real))),
        Examples(
            pasted,
            np.zeros(count, bool),
            np.zeros((count, 2), bool),
            np.full(count, _SYNTHETIC_WEIGHT),
        ),
    )


def fit_weights(examples: Examples, previous: dict[str, float]) -> dict[str, float]:
    """Fit a logistic regression in which a true plate may lack its label.

    `previous` is a calibration section's values. Returns its bias and feature weights, refitted.
    """
    names = [name for name in _FEATURE_COLUMNS if name in previous]
    columns = [getattr(examples.detections, _FEATURE_COLUMNS[name]) for name in names]
    features = torch.tensor(np.stack([*columns, np.ones(len(examples.detections))], 1))
    names.append("bias")
    targets = torch.tensor(examples.is_labelled, dtype=torch.float64)
    may_be_unlabelled = torch.tensor(examples.may_be_unlabelled, dtype=torch.float64)
    example_weights = torch.tensor(examples.weights)
    prior = torch.tensor([*map(previous.get, names), *_UNLABELLED_PRIOR], dtype=torch.float64)
    parameters = prior.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([parameters], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimiser.zero_grad()
        weights, unlabelled_logits = parameters.split([len(names), len(_UNLABELLED_PRIOR)])
        is_plate = (features @ weights).sigmoid()
        has_label = is_plate * (1 - may_be_unlabelled @ unlabelled_logits.sigmoid())
        loss = torch.nn.functional.binary_cross_entropy(
            has_label, targets, example_weights, reduction="sum"
        )
        loss = loss + _PRIOR_STRENGTH * (parameters - prior).square().sum()
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    values = parameters[: len(names)].tolist()
    return {name: round(value, 4) for name, value in zip(names, values, strict=True)}


def calibrate_text(model: Model, images: Sequence[LabelledImage]) -> Text:
    """Return the reader's settings with the most likely temperature and power on `images`.

    They are unchanged if fewer than 200 plates with a text label are detected.
    """
    manifest, labels, outputs = model.manifest, list[str](), list[Array]()
    config = configure_detection(Options(crop="none"))
    for image in (image for image in images if any(plate.text for plate in image.plates)):
        pyramid = Pyramid(read_pixels(image.path), manifest.search.sampling_step)
        plates = run_teacher(model, pyramid, config).plates.tolist()
        for _, label, plate in list_outcomes(image, plates):
            if label.text and plate:
                quads = plate.corners[None]
                quads = np.concatenate([quads, reframe_quads(quads, manifest.rereading)])
                task = run_on_patches(pyramid, quads, manifest, "reader", lambda batch, _: batch)
                outputs.append(np.array(run_task_sync(model, task)))
                labels.append(normalize_text(label.text))
    if len(labels) < _MIN_TEXT_COUNT:
        return manifest.text

    def compute_negative_log_likelihood(setting: tuple[float, float]) -> float:
        total = 0.0
        for label, both_passes in zip(labels, outputs, strict=True):
            result, second = decode_outputs(both_passes, manifest.text.alphabet, *setting)
            if needs_rereading(result, manifest.rereading):
                result = result.average_with(second)
            probability = max(result.confidence, 0.01) * (1 - _LABEL_ERROR_RATE)
            is_correct = any(normalize_text(text) == label for text, _ in result.candidates[:1])
            total -= math.log(probability if is_correct else 1 - probability)
        return total

    temperature, power = min(product(_TEMPERATURES, _POWERS), key=compute_negative_log_likelihood)
    return manifest.text.model_copy(update={"temperature": temperature, "power": power})
