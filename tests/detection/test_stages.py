"""Each stage, and the configurations that other packages use."""

from dataclasses import replace

import numpy as np
import pytest

from clpd.detection.config import CropConfig, PipelineConfig
from clpd.detection.detections import NOT_A_SEED, Detections
from clpd.detection.loading import load_image
from clpd.detection.options import Options, RedactOptions, SearchOptions
from clpd.detection.pipeline import configure_detection, run_pipeline
from clpd.detection.stages.refine import refine
from clpd.detection.stages.score import score
from clpd.detection.stages.suppress import suppress
from clpd.errors import ImageTooLargeError
from clpd.geometry.quads import box_to_corners, compute_bounding_boxes
from clpd.imaging.crops import encode_image
from clpd.imaging.pyramid import Pyramid
from clpd.models.config import Calibration, Scoring, SeedCalibration
from clpd.scheduling.batching import run_task_sync
from clpd.synthetic.scenes import Car, draw_street
from clpd.text.alphabet import Legibility
from tests.support import Gate, wrap_network

STREET = draw_street(1, (640, 480), [Car((320, 300), 170)])
LEFT, TOP, RIGHT, BOTTOM = compute_bounding_boxes(STREET.corners[0])
WITH_READER = Calibration(finder=1, refiner=0.1, legible=2, no_plate=-2)
SEARCH = (SearchOptions(),)


def run_config(model, pixels=STREET.pixels, **config):
    task = run_pipeline(Pyramid(pixels), PipelineConfig(**config), model.manifest)
    return run_task_sync(model, task)


def update_manifest(model, **sections):
    return replace(model, manifest=model.manifest.model_copy(update=sections))


def compute_confidence(model, calibration, finder_score):
    manifest = model.manifest.model_copy(update={"calibration": calibration})
    pyramid, scores = Pyramid(STREET.pixels), np.full((1, 4), finder_score)
    detections = Detections.from_corners(STREET.corners, corner_confidences=scores)
    detections = run_task_sync(model, refine(pyramid, detections, manifest))
    return run_task_sync(model, score(pyramid, detections, manifest)).confidence[0]


def classify_as_no_plate(reader, batch):
    outputs = reader(batch)
    outputs[:, Legibility.NO_PLATE] = 100
    return outputs


def test_rows_are_selected_and_concatenated_in_every_column():
    table = Detections.from_corners(np.arange(24.0).reshape(3, 4, 2), seed_index=np.arange(3))
    table = table.with_columns(confidence=np.array([0.1, 0.9, 0.5]))
    joined = Detections.concatenate([table[table.confidence > 0.3], table[:1]])
    assert (joined.seed_index.tolist(), joined.corners[:, 0, 0].tolist()) == ([1, 2, 0], [8, 16, 0])
    assert {len(column) for column in vars(joined).values()} == {3}
    assert not Detections.concatenate([])


def test_seed_is_scored_by_the_seed_calibration_alone(detector):
    model = update_manifest(detector.model, seed_calibration=SeedCalibration(refiner=0, bias=-2))
    found = run_config(model, seeds=STREET.corners + 4, searches=SEARCH, suppress=False)
    assert found.seed_index[:2].tolist() == [0, NOT_A_SEED]
    assert found.has_finder_score[:2].tolist() == [False, True]
    assert found.confidence[0] == pytest.approx(1 / (1 + np.exp(2)))
    assert found.confidence[1] > 0.9
    assert np.abs(found.corners[0] - STREET.corners[0]).max() < 3


def test_seeded_plate_reports_its_confidence_at_each_corner(detector):
    [plate] = run_config(detector.model, seeds=STREET.corners, crop=CropConfig()).plates
    assert plate.corner_confidences.tolist() == [plate.confidence] * 4


def test_empty_configuration_runs_no_network(detector):
    model = replace(detector.model, networks={})
    assert not run_config(model, seeds=np.empty((0, 4, 2)), read=True, crop=CropConfig())


def test_excluded_plates_are_dropped(detector, street):
    config = {"searches": SEARCH, "selection": SEARCH[0], "seeds": street.corners}
    [kept] = run_config(detector.model, street.pixels, exclude=street.corners[:1], **config).corners
    assert np.abs(kept - street.corners[1]).max() < 4


def test_candidate_limit_raises_only_when_all_are_required(detector, street):
    config = {"searches": SEARCH, "max_candidates": 1}
    assert len(run_config(detector.model, street.pixels, **config)) == 1
    with pytest.raises(ImageTooLargeError, match="candidates"):
        run_config(detector.model, street.pixels, require_all_candidates=True, **config)


def test_reader_raises_or_lowers_an_uncertain_confidence(detector):
    without = compute_confidence(detector.model, Calibration(finder=1, refiner=0.1), 0.1)
    rejecting = wrap_network(detector.model, "reader", classify_as_no_plate)
    lowered = compute_confidence(rejecting, WITH_READER, 0.1)
    assert lowered < without < compute_confidence(detector.model, WITH_READER, 0.1)


@pytest.mark.parametrize(
    ("use_reader", "finder_score", "batch_sizes"),
    [(True, 0.1, [1]), (True, 0.999, []), (False, 0.1, [])],
)
def test_reader_scores_only_uncertain_plates(detector, use_reader, finder_score, batch_sizes):
    model = update_manifest(detector.model, scoring=Scoring(use_reader=use_reader))
    compute_confidence(wrap_network(model, "reader", gate := Gate()), WITH_READER, finder_score)
    assert gate.batch_sizes == batch_sizes


def test_one_reader_pass_serves_scoring_and_text(detector):
    model = update_manifest(detector.model, scoring=Scoring(skip_reader_logit=1000))
    model = wrap_network(model, "reader", gate := Gate())
    [recognition] = run_config(model, seeds=STREET.corners, read=True).recognitions
    assert recognition.text
    assert gate.batch_sizes == [1]


def test_no_plate_probability_caps_the_confidence(detector):
    calibration = WITH_READER.model_copy(update={"bias": 20})
    model = update_manifest(detector.model, scoring=Scoring(skip_reader_logit=1000))
    assert compute_confidence(model, calibration, 0.1) > 0.99
    model = wrap_network(model, "reader", classify_as_no_plate)
    assert compute_confidence(model, calibration, 0.1) == pytest.approx(1 - calibration.veto)


def suppress_spans(model, pixels, confidences):
    """`confidences` has each outline's confidence, by its left and right edges."""
    corners = np.array([box_to_corners((left, TOP, right, BOTTOM)) for left, right in confidences])
    found = Detections.from_corners(corners, confidence=np.array(list(confidences.values())))
    task = suppress(Pyramid(pixels), found, PipelineConfig(), model.manifest)
    return [tuple(quad[:2, 0]) for quad in run_task_sync(model, task).corners]


@pytest.mark.parametrize("other_end", [{}, {(366, RIGHT): 0.9}])
def test_part_beside_a_pole_is_replaced_by_the_full_plate(detector, other_end):
    pixels = STREET.pixels.copy()
    pixels[:, 330:366] = 60
    confidences = {(LEFT, 330): 0.99, (LEFT, RIGHT): 0.6} | other_end
    assert suppress_spans(detector.model, pixels, confidences) == [(LEFT, RIGHT)]


@pytest.mark.parametrize("longer", [(LEFT, RIGHT + 50), (LEFT - 30, RIGHT + 30)])
def test_outline_over_the_bumper_does_not_replace_a_plate(detector, longer):
    confidences = {(LEFT, RIGHT): 0.99, longer: 0.9}
    assert suppress_spans(detector.model, STREET.pixels, confidences) == [(LEFT, RIGHT)]


@pytest.mark.parametrize(
    ("logit", "threshold", "is_occluded"), [(1, 0.5, True), (-1, 0.5, False), (1, 0.9, False)]
)
def test_occlusion_network_limits_the_text_confidence(detector, logit, threshold, is_occluded):
    networks = detector.model.manifest.networks
    stored = networks["occlusion"].model_copy(update={"threshold": threshold})
    model = update_manifest(detector.model, networks=networks | {"occlusion": stored})
    classifier = {"occlusion": lambda batch, _: np.full((len(batch), 1), logit, float)}
    model = replace(model, networks=model.networks | classifier)
    config = configure_detection(Options(read=True, formats="X" * 7 + ",XXXXXX"))
    found = run_task_sync(model, run_pipeline(Pyramid(STREET.pixels), config, model.manifest))
    [plate], [recognition] = found.plates, found.recognitions
    assert plate.text
    assert not plate.truncated
    assert (plate.text_confidence <= 0.5) == is_occluded
    assert (recognition.legibility.argmax() == Legibility.PARTIAL) == is_occluded


@pytest.mark.parametrize(
    ("options", "image_format", "width", "decoded_width"),
    [
        (Options(), "jpeg", 1600, 1600),
        (Options(min_plate_width=191), "jpeg", 1600, 1600),
        (Options(min_plate_width=192), "jpeg", 1600, 800),
        (Options(min_plate_width=400), "jpeg", 1600, 400),
        (Options(min_plate_width=400), "jpeg", 1602, 801),
        (Options(min_plate_width=400, crop_height=200), "jpeg", 1600, 1600),
        (Options(min_plate_width=400), "png", 1600, 1600),
        (RedactOptions(min_plate_width=400), "jpeg", 1600, 1600),
    ],
)
def test_jpeg_is_reduced_only_for_large_plates(
    detector, options, image_format, width, decoded_width
):
    content = encode_image(np.zeros((64, width, 3), np.uint8), image_format)
    task = load_image(content, options, detector.model.manifest, 10**6)
    pyramid = run_task_sync(detector.model, task).pyramid
    assert (pyramid.width, pyramid.height, pyramid.pixels.shape[1]) == (width, 64, decoded_width)


def test_reduced_decoding_keeps_coordinates_and_text(detector):
    street = draw_street(1, (1600, 800), [Car((1000, 500), 420)])
    [expected] = detector.detect(street.pixels, min_plate_width=400, read=True)
    [plate] = detector.detect(encode_image(street.pixels, "jpeg"), min_plate_width=400, read=True)
    assert np.abs(plate.corners - expected.corners).max() < 3
    assert plate.text == expected.text is not None
