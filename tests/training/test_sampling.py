from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from clpd.datasets.jsonl import read_jsonl
from clpd.geometry.overlaps import find_overlapping
from clpd.geometry.quads import box_to_corners, compute_homography
from clpd.imaging.decode import read_pixels
from clpd.imaging.pyramid import Pyramid
from clpd.models.registry import NETWORKS
from clpd.text.alphabet import normalize_text
from clpd.training.augmentation import effects
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.scene import Scene
from clpd.training.data.dataset import TrainingDataset
from clpd.training.data.samples import Sample, Transcript
from clpd.training.pseudo_labels.plates import pseudo_label_plates
from clpd.training.pseudo_labels.text import pseudo_label_text
from clpd.training.tasks import refiner_task
from clpd.training.tasks.base import ModelConfig
from tests.support import assert_corners_match, write_labelled_directory

PLATE = box_to_corners((100, 100, 300, 140))[None]
PYRAMID = Pyramid(np.full((240, 400, 3), 200, np.uint8))


def create_sample(name="0", **fields):
    return Sample(Path("gate", name), PLATE, PLATE, np.ones(1, bool), **fields)


def test_only_large_confident_unlabelled_plates_are_promoted():
    confident, unconfident, tiny = box_to_corners(
        [(0, 0, 40, 10), (50, 0, 90, 10), (0, 50, 10, 53)]
    )
    promoted = create_sample(
        unlabelled=np.array([confident, unconfident, tiny]),
        unlabelled_confidences=np.array([0.99, 0.7, 0.99]),
    ).promote_pseudo_labels()
    assert promoted.corners.tolist() == [PLATE[0].tolist(), confident.tolist()]
    assert promoted.exact.tolist() == [True, False]
    assert promoted.unlabelled.tolist() == [unconfident.tolist(), tiny.tolist()]


def test_plate_with_rare_character_is_oversampled():
    texts = ["浙A12"] + ["皖A12"] * 199
    samples = [
        create_sample(str(n), transcripts={0: Transcript(text)}) for n, text in enumerate(texts)
    ]
    dataset, rng = TrainingDataset((each, PYRAMID) for each in samples), np.random.default_rng(0)
    rare_count = sum(dataset.with_text.draw(rng) is samples[0] for _ in range(20_000))
    assert 180 < rare_count < 280  # uniform sampling gives 100


def test_shadows_cross_a_thin_plate_as_well_as_run_along_it():
    rng, crossings = np.random.default_rng(0), []
    for _ in range(300):
        effects.add_shadow(rng, scene := Scene(create_sample(), PYRAMID, PLATE[0]))
        is_dark = scene.render(rng, np.eye(3), (400, 240))[100:140, 100:300, 1] < 150
        crossings.append(is_dark.all(0).any() and not is_dark.any(0).all())
    assert 0.5 < np.mean(crossings) < 0.8


@pytest.fixture
def samples(tmp_path):
    return list(map(Sample.from_image, read_jsonl(write_labelled_directory(tmp_path / "gate", 8))))


def create_composer(samples, **keywords):
    dataset = TrainingDataset((each, Pyramid(read_pixels(each.path))) for each in samples)
    return SceneComposer(dataset, 0, **keywords)


def test_teacher_adds_corners_to_a_box_label(detector, samples):
    labelled = samples[7]
    box_only = replace(labelled, corners=labelled.boxes, exact=np.zeros(1, bool))
    result = pseudo_label_plates(detector.model, Pyramid(read_pixels(labelled.path)), box_only)
    assert_corners_match(result.corners, labelled.corners, 0.03)
    assert not len(result.unlabelled)


def test_unlabelled_plate_is_not_mined_as_a_negative(detector, samples):
    labelled, elsewhere = samples[7], box_to_corners(np.array([[2, 2, 30, 12]]))
    incomplete = replace(labelled, corners=elsewhere, boxes=elsewhere)
    result = pseudo_label_plates(detector.model, Pyramid(read_pixels(labelled.path)), incomplete)
    assert_corners_match(result.unlabelled, labelled.corners)
    assert not find_overlapping(result.hard_negatives, labelled.corners, 0.4).any()


def test_blanked_plate_is_flat_and_has_no_label(samples):
    composer, rng = create_composer(samples), np.random.default_rng(0)
    for _ in range(5):
        scene = composer.sample_blanked_plate(rng)
        [plate] = next(each.corners for each in samples if each.path == scene.sample.path)
        to_image = compute_homography(box_to_corners((0, 0, 60, 20)), plate)
        pixels = scene.render(rng, to_image, (60, 20))
        assert not len(scene.sample.corners)
        assert not np.ptp(pixels[1:-1, 1:-1], (0, 1)).any()


def test_patch_cache_respects_its_limit_and_does_not_change_batches(samples):
    model_config = ModelConfig("nano", "", {"refiner": NETWORKS["refiner"].patch})
    composers = [create_composer(samples, cache_bytes=size) for size in (300_000, 2**30)]
    first, second = (
        refiner_task.make_batch(model_config, each, np.random.default_rng(0), 64)["pixels"]
        for each in composers
    )
    assert (first == second).all()
    small_size, large_size = (
        sum(patch.pyramid.max_bytes for patch in each._patch_cache.values()) for each in composers
    )
    assert 0 < small_size <= 300_000 < large_size


@pytest.mark.slow
def test_ocr_pseudo_labels_the_text_of_a_clear_plate(detector, street):
    corners = street.corners[:1]
    sample = Sample(Path("gate/0"), corners, corners, np.ones(1, bool))
    transcript = pseudo_label_text(detector.model, Pyramid(street.pixels), sample).transcripts[0]
    assert transcript.model_labelled
    assert normalize_text(transcript.text) == normalize_text(street.rows[0][0])
