"""The coarse scan with its windows, the screener, and the number of refiner passes."""

import numpy as np
import pytest

from clpd.detection.options import SearchOptions
from clpd.detection.windows import WINDOW_WH, select_windows
from clpd.geometry.quads import create_centred_rectangle, transform_points
from clpd.models.config import Cascade, Refinement, Screening
from clpd.synthetic.scenes import Car, draw_street
from tests.detection.test_stages import SEARCH, STREET, run_config, update_manifest
from tests.support import Gate, wrap_network

COARSE = Cascade(scan_scale=0.8)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("seed", range(3))
def test_every_quad_lies_inside_a_window(seed, rotation):
    rng = np.random.default_rng(seed)
    quads = create_centred_rectangle(20, 20) + rng.uniform(0, 600, (80, 1, 2))
    scores = rng.uniform(0.1, 1, 80)
    to_image = select_windows(quads, scores, 2.0, rotation, 80)
    in_windows = np.array([transform_points(quads, np.linalg.inv(each)) for each in to_image])
    assert ((in_windows > 0) & (in_windows < WINDOW_WH)).all((2, 3)).any(0).all()
    assert len(to_image) < 50
    assert select_windows(quads, scores, 2.0, rotation, len(to_image) - 1) is None


def record_finder_inputs(model):
    shapes = []

    def run_finder(finder, batch):
        shapes.extend(image.shape[1::-1] for image in batch)
        return finder(batch)

    return wrap_network(model, "finder", run_finder), shapes


@pytest.mark.parametrize("rotate", [0, 90, 180, 270])
def test_small_plate_is_found_in_a_window_for_less_area(detector, rotate):
    street = draw_street(2, (1920, 1080), [Car((1400, 700), 50)])
    pixels = np.ascontiguousarray(np.rot90(street.pixels, rotate // 90))
    search, areas = SearchOptions(rotate=rotate), {}
    for cascade in False, True:
        model, shapes = record_finder_inputs(update_manifest(detector.model, cascade=COARSE))
        found = run_config(model, pixels, searches=[search], selection=search, cascade=cascade)
        assert len(found) == 1
        assert (WINDOW_WH in shapes) == cascade
        areas[cascade] = np.prod(shapes, 1).sum()
    assert areas[True] < 0.9 * areas[False]


def test_windows_find_plates_that_are_too_small_for_the_scan(detector):
    streets = [draw_street(seed, (1280, 720), [Car((700, 400), 19)]) for seed in range(12)]
    config = {"searches": SEARCH, "selection": SEARCH[0]}
    without, with_windows = (
        sum(len(run_config(detector.model, s.pixels, cascade=cascade, **config)) for s in streets)
        for cascade in (False, True)
    )
    assert with_windows > without


def test_image_full_of_small_plates_loses_none_to_the_window_limit(detector):
    pixels = np.tile(draw_street(2, (160, 120), [Car((80, 70), 50)]).pixels, (9, 12, 1))
    model, shapes = record_finder_inputs(update_manifest(detector.model, cascade=COARSE))
    expected, found = (
        run_config(model, pixels, searches=SEARCH, selection=SEARCH[0], cascade=cascade)
        for cascade in (False, True)
    )
    assert WINDOW_WH not in shapes
    assert len(found) == len(expected) > 50


def reject_everything(screener, batch):
    outputs = screener(batch)
    outputs[:, 0] = -100
    return outputs


@pytest.mark.parametrize(
    ("max_score", "config", "plate_count"),
    [
        (1, {"screen": True}, 0),
        (0.6, {"screen": True}, 1),
        (1, {"screen": False}, 1),
        (1, {"screen": True, "seeds": STREET.corners}, 1),
    ],
)
def test_screener_rejects_only_uncertain_finder_candidates(
    detector, max_score, config, plate_count
):
    model = update_manifest(detector.model, screening=Screening(max_score=max_score))
    model = wrap_network(model, "screener", reject_everything)
    assert len(run_config(model, searches=SEARCH, selection=SEARCH[0], **config)) == plate_count


@pytest.mark.parametrize(
    ("shift", "first_tolerance", "pass_count"), [(0, 0.15, 1), (12, 0.15, 2), (0, 0, 2)]
)
def test_second_pass_follows_only_a_large_correction(detector, shift, first_tolerance, pass_count):
    model = update_manifest(detector.model, refinement=Refinement(first_tolerance=first_tolerance))
    model = wrap_network(model, "refiner", gate := Gate())
    found = run_config(model, seeds=STREET.corners + np.array([shift, 0]))
    assert gate.batch_sizes == [1] * pass_count
    assert np.abs(found.corners - STREET.corners).max() < 4
