from pathlib import Path

import numpy as np
import pytest

from clpd.imaging.pyramid import Pyramid
from clpd.models.registry import NETWORKS
from clpd.networks.reader import Reader
from clpd.synthetic.scenes import Car, draw_street
from clpd.text.alphabet import (
    ALPHABET,
    BLANK_CLASS,
    ROW_BREAK_CLASS,
    extract_characters,
    normalize_text,
)
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.splicing import locate_characters, splice
from clpd.training.data.dataset import TrainingDataset
from clpd.training.data.samples import Sample, Transcript
from clpd.training.pseudo_labels.teacher import read_plates
from clpd.training.tasks import reader_task
from clpd.training.tasks.base import ModelConfig


def create_labelled_image(seed, text=None):
    street = draw_street(seed, (320, 200), [Car((160, 110), 180, "netherlands")])
    transcripts = {0: Transcript(text or extract_characters(street.rows[0][0]))}
    corners, exact = street.corners, np.ones(1, bool)
    sample = Sample(Path(f"gate/{seed}"), corners, corners, exact, transcripts=transcripts)
    return sample, Pyramid(street.pixels)


@pytest.fixture(scope="module")
def dataset(detector):
    return TrainingDataset(
        (locate_characters(detector.model, pyramid, sample), pyramid)
        for sample, pyramid in map(create_labelled_image, range(24))
    )


def test_a_plate_that_does_not_read_as_its_label_gets_no_character_centres(detector):
    sample, pyramid = create_labelled_image(0, "XX99XX")
    assert locate_characters(detector.model, pyramid, sample).transcripts[0].character_centres == ()


@pytest.mark.slow
def test_a_spliced_plate_shows_its_new_text(detector, dataset):
    rng, composer = np.random.default_rng(0), SceneComposer(dataset, 0)
    known, is_right = {sample.transcripts[0].text for sample in dataset.samples}, []
    for _ in range(60):
        scene = composer.sample_real_plate(rng)
        scene, transcript = splice(rng, dataset, scene, scene.sample.transcripts[0])
        if transcript.text not in known:
            [recognition] = read_plates(detector.model, scene.pyramid, scene.subject[None])
            is_right.append(
                normalize_text(recognition.text or "") == normalize_text(transcript.text)
            )
    assert len(is_right) >= 30
    assert np.mean(is_right) >= 0.85


def test_one_row_belongs_in_the_lower_half_and_two_rows_in_both(dataset):
    model_config = ModelConfig("nano", ALPHABET, {"reader": NETWORKS["reader"].patch})
    batch = reader_task.make_batch(
        model_config, SceneComposer(dataset, 0), np.random.default_rng(0), 160
    )
    upper = batch["step_classes"][:, : Reader.STEPS // 2]
    has_two_rows = (batch["labels"] == ROW_BREAK_CLASS).any(1)
    has_one_row = batch["has_text"] & ~has_two_rows
    assert (has_one_row & ~batch["is_synthetic"]).any()
    assert (upper[has_one_row] == BLANK_CLASS).all()
    assert has_two_rows.any()
    assert (upper[has_two_rows] > ROW_BREAK_CLASS).any(1).all()


def test_stacked_letters_get_steps_of_their_own_with_a_blank_between(dataset, monkeypatch):
    monkeypatch.setattr("clpd.synthetic.plates.get_drawable_layout_weights", lambda: {"stacked": 1})
    model_config = ModelConfig("nano", ALPHABET, {"reader": NETWORKS["reader"].patch})
    batch = reader_task.make_batch(
        model_config, SceneComposer(dataset, 0), np.random.default_rng(0), 80
    )
    is_stacked = batch["is_synthetic"] & batch["has_text"]
    assert is_stacked.sum() > 20
    for step_classes, labels in zip(
        batch["step_classes"][is_stacked], batch["labels"][is_stacked], strict=True
    ):
        steps = np.flatnonzero(step_classes > ROW_BREAK_CLASS)
        assert step_classes[steps].tolist() == labels[labels > ROW_BREAK_CLASS].tolist()
        assert np.diff(steps).min() >= 2
