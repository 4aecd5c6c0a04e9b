"""The occlusion network's training task: plates with and without a covered character."""

import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clpd.common.arrays import Array
from clpd.geometry.quads import (
    UNIT_SQUARE,
    compute_homography,
    transform_points,
)
from clpd.models.patches import compute_patch_transform
from clpd.networks.classifier import PatchClassifier
from clpd.networks.refiner import REFINER_CONFIG
from clpd.synthetic.sampling import choose_weighted
from clpd.training.augmentation import degradations, effects
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.jitter import add_refiner_error
from clpd.training.augmentation.occluders import add_harmless_occluder, occlude_character
from clpd.training.augmentation.scene import Scene
from clpd.training.tasks.base import Batch, ModelConfig

_OCCLUDED_FRACTION = 0.42
# Some real plates are occluded already, and some occluders miss the characters.
_LABEL_SMOOTHING = 0.002
# Applied to both classes, so that an object's presence alone does not predict the label.
_HARMLESS_OCCLUDER_PROBABILITY = 0.22
# Lower than the refiner's, since only legible plates reach this network.
_DEGRADED_PROBABILITY = 0.6
_EFFECTS = {
    effects.apply_nothing: 0.61,
    effects.tint_surroundings: 0.05,
    effects.add_shadow: 0.13,
    effects.add_specks: 0.07,
    effects.add_glare: 0.04,
    effects.crop_tightly: 0.1,
}


def build(model_config: ModelConfig) -> PatchClassifier:
    config = REFINER_CONFIG._replace(head=(32, 128))
    return PatchClassifier(config, model_config.patches["occlusion"].size_wh)


def make_batch(
    model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
) -> Batch:
    patch = model_config.patches["occlusion"]
    pixels = np.empty((size, *patch.size_wh[::-1], 3), np.uint8)
    is_occluded = np.arange(size) < size * _OCCLUDED_FRACTION
    for index in range(size):
        scene = choose_weighted(rng, _PLATES)(composer, rng)
        positions = _get_character_positions(scene)
        choose_weighted(rng, _EFFECTS)(rng, scene)
        if rng.random() < _HARMLESS_OCCLUDER_PROBABILITY:
            add_harmless_occluder(composer, rng, scene)
        outline = scene.subject
        if is_occluded[index]:
            outline = occlude_character(composer, rng, scene, positions)
        to_image = compute_patch_transform(patch, add_refiner_error(rng, outline))
        pixels[index] = scene.render(rng, to_image, patch.size_wh)
        if rng.random() < _DEGRADED_PROBABILITY:
            pixels[index] = degradations.degrade_close_up(rng, pixels[index])
    return {"pixels": pixels, "is_occluded": is_occluded}


def compute_loss(outputs: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    targets = batch["is_occluded"] * (1 - 2 * _LABEL_SMOOTHING) + _LABEL_SMOOTHING
    return {"occlusion": functional.binary_cross_entropy_with_logits(outputs[:, 0], targets)}


def _sample_legible_plate(composer: SceneComposer, rng: Generator) -> Scene:
    return composer.sample_plate_from(
        rng, composer.dataset.with_text or composer.dataset.with_plates
    )


def _get_character_positions(scene: Scene) -> Array | None:
    """Return the characters' centres along the plate, from -0.5 to 0.5, if they are known."""
    if scene.pasted_patch and (patch := scene.pasted_patch[0]).centres:
        line = transform_points(patch.lines[-1], compute_homography(patch.corners, UNIT_SQUARE))
        centres: Array = line[0, 0] + patch.centres[-1] * (line[1, 0] - line[0, 0])
        return np.unique(centres)
    transcript = scene.sample.transcripts.get(scene.plate_index or 0)
    if scene.pasted_patch or not transcript or not transcript.character_centres:
        return None
    return np.subtract(transcript.character_centres, 0.5)


_PLATES = {
    _sample_legible_plate: 0.45,
    SceneComposer.sample_real_plate: 0.25,
    SceneComposer.sample_synthetic_plate: 0.3,
}
