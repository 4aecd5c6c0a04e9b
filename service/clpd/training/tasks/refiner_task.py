"""The refiner's training task: jittered plate candidates, and non-plates."""

import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clpd.common.arrays import Quads
from clpd.geometry.quads import (
    compute_overlap_areas,
    compute_side_lengths,
    create_centred_rectangle,
    create_scaling,
    fit_affine_frame,
    transform_points,
)
from clpd.models.patches import compute_patch_transform
from clpd.models.registry import Patch
from clpd.networks.refiner import REFINER_CONFIG, WIDE_REFINER_CONFIG, Refiner
from clpd.synthetic.sampling import choose_weighted
from clpd.training.augmentation import degradations, effects
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.jitter import add_finder_error
from clpd.training.augmentation.scene import Scene, transform_to_patch
from clpd.training.tasks.base import Batch, ModelConfig
from clpd.training.tasks.corner_loss import compute_corner_distance, compute_corner_loss

_PLATE_FRACTION = 0.64
_MIRRORED_PROBABILITY = 0.25
_OBJECTNESS_WEIGHT, _CORNER_WEIGHT = 2.0, 0.9
_DISTILLED_OBJECTNESS_WEIGHT, _DISTILLED_CORNER_WEIGHT = 6.0, 0.3
_DISTILLATION_TEMPERATURE = 2.0  # keeps saturated teacher logits informative
# A few labels are wrong, and the network would otherwise overfit to them.
_LABEL_SMOOTHING = 0.001
_PLATES = {
    SceneComposer.sample_real_plate: 0.27,
    SceneComposer.sample_plate_with_corners: 0.47,
    SceneComposer.sample_synthetic_plate: 0.17,
    SceneComposer.sample_crop: 0.05,
    SceneComposer.sample_pasted_crop: 0.04,
}
_EFFECTS = {
    effects.apply_nothing: 0.35,
    effects.tint_surroundings: 0.08,
    effects.darken_surroundings: 0.16,
    effects.add_shadow: 0.16,
    effects.crop_tightly: 0.11,
    effects.truncate: 0.03,
    effects.occlude_middle: 0.09,
    effects.add_glare: 0.02,
}
# A plate serves as a negative when the candidate covers only a small part of it.
_NON_PLATES = {
    SceneComposer.sample_mined_negative: 0.6,
    SceneComposer.sample_synthetic_negative: 0.26,
    SceneComposer.sample_background: 0.04,
    SceneComposer.sample_whole_background: 0.03,
    SceneComposer.sample_real_plate: 0.045,
    SceneComposer.sample_synthetic_plate: 0.025,
}
# Negatives get effects too, so that no effect predicts the label.
_NON_PLATE_EFFECTS = {
    effects.apply_nothing: 0.42,
    effects.tint_surroundings: 0.08,
    effects.occlude_middle: 0.06,
    effects.darken_surroundings: 0.18,
    effects.add_shadow: 0.14,
    effects.crop_tightly: 0.08,
    effects.truncate: 0.02,
    effects.add_glare: 0.02,
}
_JITTER_STDS = {0.02: 0.4, 0.05: 0.3, 0.09: 0.2, 0.13: 0.1}
_NON_PLATE_JITTER_STD = 0.06
# Where the finder sees nothing in a crop, the whole of it is the candidate.
_WHOLE_CROP_PROBABILITY, _MIN_CROP_FILL = 0.3, 0.35
_MAX_PLATE_ASPECT = 4.5
_MAX_NEGATIVE_ATTEMPTS = 20


def build(model_config: ModelConfig) -> Refiner:
    config = WIDE_REFINER_CONFIG if model_config.is_wide else REFINER_CONFIG
    return Refiner(model_config.patches["refiner"].size_wh, config)


def make_batch(
    model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
) -> Batch:
    patch = model_config.patches["refiner"]
    return render_candidates(patch, composer, rng, size, _PLATE_FRACTION, _JITTER_STDS)


def render_candidates(
    patch: Patch,
    composer: SceneComposer,
    rng: Generator,
    size: int,
    plate_fraction: float,
    jitter_stds: dict[float, float],
) -> Batch:
    """Return a batch of `size` candidates. `jitter_stds` maps each corner error to its weight."""
    pixels = np.empty((size, *patch.size_wh[::-1], 3), np.uint8)
    corners, boxes = np.zeros((2, size, 4, 2))
    is_plate, exact = np.zeros((2, size), bool)
    for index in range(size):
        is_plate[index] = index < size * plate_fraction
        if is_plate[index]:
            scene, candidate = _sample_plate(composer, rng, choose_weighted(rng, jitter_stds))
        else:
            scene, candidate = _sample_non_plate(composer, rng)
        to_image = compute_patch_transform(patch, candidate)
        if rng.random() < _MIRRORED_PROBABILITY:
            to_image = to_image @ create_scaling(-1, 1, (patch.size_wh[0], 0))
        pixels[index] = degradations.degrade_close_up(
            rng, scene.render(rng, to_image, patch.size_wh)
        )
        if is_plate[index]:
            to_patch = np.linalg.inv(to_image)
            corners[index] = transform_to_patch(scene.subject, to_patch)
            boxes[index] = transform_to_patch(scene.sample.boxes[scene.plate_index], to_patch)
            exact[index] = scene.sample.exact[scene.plate_index]
    return {
        "pixels": pixels,
        "is_plate": is_plate,
        "corners": corners,
        "boxes": boxes,
        "exact": exact,
    }


def compute_loss(outputs: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    is_plate = batch["is_plate"]
    labels = (batch[name] for name in ("corners", "boxes", "exact"))
    # Weighted rather than selected, since selection would force a GPU sync.
    plate_weights, corners = is_plate / is_plate.sum(), outputs[:, 1:].view(-1, 4, 2)
    targets = is_plate * (1 - 2 * _LABEL_SMOOTHING) + _LABEL_SMOOTHING
    objectness = functional.binary_cross_entropy_with_logits(outputs[:, 0], targets)
    losses = {
        "objectness": _OBJECTNESS_WEIGHT * objectness,
        "corners": _CORNER_WEIGHT * compute_corner_loss(corners, *labels) @ plate_weights,
    }
    if "teacher_outputs" in batch:
        teacher_outputs = batch["teacher_outputs"].float()
        student, target = (
            each[:, 0] / _DISTILLATION_TEMPERATURE for each in (outputs, teacher_outputs)
        )
        objectness = functional.binary_cross_entropy_with_logits(student, target.sigmoid())
        error = (
            compute_corner_distance(corners, teacher_outputs[:, 1:].view(-1, 4, 2)) @ plate_weights
        )
        losses["distillation"] = (
            _DISTILLED_OBJECTNESS_WEIGHT * objectness + _DISTILLED_CORNER_WEIGHT * error
        )
    return losses


def _sample_plate(
    composer: SceneComposer, rng: Generator, jitter_std: float
) -> tuple[Scene, Quads]:
    scene = choose_weighted(rng, _PLATES)(composer, rng)
    choose_weighted(rng, _EFFECTS)(rng, scene)
    if scene.window is not None and rng.random() < _WHOLE_CROP_PROBABILITY:
        _, plate_area, crop_area = compute_overlap_areas(scene.subject, scene.window)
        if plate_area > _MIN_CROP_FILL * crop_area:
            return scene, scene.window
    outline_to_jitter = scene.subject
    if scene.visible_part is not None:  # a plate that ends at a pole would be read as a whole one
        outline_to_jitter = outline_to_jitter + np.clip(rng.uniform(-0.3, 1.3), 0, 1) * (
            scene.visible_part - outline_to_jitter
        )
    return scene, add_finder_error(rng, outline_to_jitter, jitter_std)


def _sample_non_plate(composer: SceneComposer, rng: Generator) -> tuple[Scene, Quads]:
    for _ in range(_MAX_NEGATIVE_ATTEMPTS):
        scene = choose_weighted(rng, _NON_PLATES)(composer, rng)
        if scene.plate_index is not None:
            return scene, _sample_part(rng, scene.subject, rng.uniform(0.15, 0.38))
        plates = (*scene.sample.corners, *scene.sample.unlabelled)
        if not any(compute_overlap_areas(scene.subject, plate)[0] for plate in plates):
            break
    choose_weighted(rng, _NON_PLATE_EFFECTS)(rng, scene)
    subject, (width, height) = scene.subject, compute_side_lengths(scene.subject)
    if scene.pasted_patch and width > _MAX_PLATE_ASPECT * height:
        # A finder proposes a plate-sized part of a long text line.
        subject = _sample_part(rng, subject, rng.uniform(2.5, _MAX_PLATE_ASPECT) * height / width)
    return scene, add_finder_error(rng, subject, _NON_PLATE_JITTER_STD)


def _sample_part(rng: Generator, quad: Quads, fraction: float) -> Quads:
    shift = rng.uniform(-0.5, 0.5) * (1 - fraction)
    return transform_points(
        create_centred_rectangle(fraction, rng.uniform(0.7, 1.1)) + np.array([shift, 0]),
        fit_affine_frame(quad),
    )
