"""The line network's training task: synthetic plates, and real ones with model-labelled lines."""

import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Quads
from clpd.geometry.quads import compute_homography, transform_points
from clpd.models.patches import compute_patch_transform
from clpd.networks.lines import LineFinder
from clpd.synthetic.sampling import choose_weighted
from clpd.training.augmentation import degradations, effects
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.jitter import add_refiner_error
from clpd.training.augmentation.scene import Scene
from clpd.training.tasks.base import Batch, ModelConfig
from clpd.training.tasks.binarization import (
    LineLabels,
    build_line_labels,
    compute_binarization_loss,
)

_REAL_PROBABILITY = 0.3
_EFFECTS = {effects.apply_nothing: 0.85, effects.add_shadow: 0.08, effects.crop_tightly: 0.07}
compute_loss = compute_binarization_loss


def build(model_config: ModelConfig) -> LineFinder:
    return LineFinder()


def make_batch(
    model_config: ModelConfig, composer: SceneComposer, rng: Generator, size: int
) -> Batch:
    patch, pixels, labels = model_config.patches["lines"], [], []
    for _ in range(size):
        scene, lines = _sample_plate(composer, rng)
        choose_weighted(rng, _EFFECTS)(rng, scene)
        to_image = compute_patch_transform(patch, add_refiner_error(rng, scene.subject))
        pixels.append(
            degradations.degrade_close_up(rng, scene.render(rng, to_image, patch.size_wh))
        )
        labels.append(
            build_line_labels(transform_points(lines, np.linalg.inv(to_image)), patch.size_wh[::-1])
        )
    maps = map(np.stack, zip(*labels, strict=True))
    counts = np.array([each.shrunk.sum() for each in labels])
    return {
        "pixels": np.stack(pixels),
        "counts": counts,
        **dict(zip(LineLabels._fields, maps, strict=True)),
    }


def _sample_plate(composer: SceneComposer, rng: Generator) -> tuple[Scene, Quads]:
    if composer.dataset.with_lines and rng.random() < _REAL_PROBABILITY:
        sample = composer.dataset.with_lines.draw(rng)
        index = int(rng.choice(list(sample.lines)))
        scene = Scene(sample, composer.dataset.pyramids[sample.path], sample.corners[index], index)
        return scene, sample.lines[index]
    scene = composer.sample_synthetic_plate(rng)
    assert scene.pasted_patch
    pasted_patch, quad = scene.pasted_patch
    return scene, transform_points(
        pasted_patch.lines, compute_homography(pasted_patch.corners, quad)
    )
