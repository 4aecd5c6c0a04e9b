from pathlib import Path

import numpy as np
import pytest

from clpd.geometry.quads import box_to_corners, compute_homography
from clpd.imaging.pyramid import Pyramid
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.occluders import add_harmless_occluder, occlude_character
from clpd.training.data.dataset import TrainingDataset
from clpd.training.data.samples import Sample

PLATE = box_to_corners((100, 120, 300, 170))
CHARACTER_CENTRES = np.linspace(-0.36, 0.36, 7)


@pytest.fixture(scope="module")
def composer():
    pixels = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
    sample = Sample(Path("noise/0"), PLATE[None], PLATE[None], np.ones(1, bool))
    return SceneComposer(TrainingDataset([(sample, Pyramid(pixels))]), 0)


def measure_character_coverage(composer, rng, scene, rows):
    """Return the fraction of each character's middle that the scene's occluders change."""
    to_image = compute_homography(box_to_corners((0, 0, 200, 50)), PLATE)
    original = composer.sample_real_plate(rng).render(rng, to_image, (200, 50))
    is_changed = (scene.render(rng, to_image, (200, 50)) != original).any(2)
    columns = (200 * (CHARACTER_CENTRES + 0.5)).astype(int)
    return np.array([is_changed[rows, x - 6 : x + 6].mean() for x in columns])


def test_occlude_character_covers_a_character(composer):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        scene = composer.sample_real_plate(rng)
        occlude_character(composer, rng, scene, CHARACTER_CENTRES)
        assert measure_character_coverage(composer, rng, scene, slice(20, 30)).max() > 0.8, seed


def test_harmless_occluder_covers_no_character(composer):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        scene = composer.sample_real_plate(rng)
        add_harmless_occluder(composer, rng, scene)
        assert scene.occluders
        assert not measure_character_coverage(composer, rng, scene, slice(8, 42)).any(), seed
