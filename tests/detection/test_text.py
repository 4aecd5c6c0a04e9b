from functools import cache

import cv2
import numpy as np
import pytest

from clpd.detection.options import Options
from clpd.detection.pipeline import detect
from clpd.geometry.quads import compute_bounding_boxes
from clpd.scheduling.batching import run_task_sync
from clpd.synthetic.scenes import Car, draw_street
from clpd.text.alphabet import normalize_text
from tests.support import mark_known_failure, wrap_network

SEEDS = range(12)
LAYOUTS = "europe", "germany", "north-america", "motorcycle", "long", "short"
LAYOUTS += "stacked", "central-europe", "switzerland", "switzerland-two-row"


def draw_one_car(seed, layout, width=170, roll=0):
    return draw_street(seed, (640, 480), [Car((320, 300), width, layout, roll)])


@pytest.fixture(scope="module")
def read_streets(detector):
    @cache
    def read_layout(layout):
        streets = [draw_one_car(seed, layout, roll=8) for seed in SEEDS]
        plates = [found[0] for found in detector.detect([s.pixels for s in streets], read=True)]
        return list(zip(streets, plates, strict=True))

    return read_layout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_text_is_split_into_rows_and_groups(read_streets, layout):
    is_correct = [
        [normalize_text(line.text or "") for line in plate.lines]
        == list(map(normalize_text, street.rows[0]))
        and list(map(len, plate.groups)) == list(map(len, " ".join(street.rows[0]).split()))
        for street, plate in read_streets(layout)
    ]
    assert sum(is_correct) >= 10


@pytest.mark.parametrize("layout", LAYOUTS)
def test_confident_text_is_correct_and_its_fields_agree(read_streets, layout):
    for street, plate in read_streets(layout):
        assert plate.text_confidence < 0.9 or normalize_text(plate.text) == normalize_text(
            "".join(street.rows[0])
        )
        assert (
            (plate.text or "")
            == "".join(line.text or "" for line in plate.lines)
            == "".join(plate.groups or ())
        )
        assert plate.candidates[0].confidence == plate.text_confidence
        for line in plate.lines:
            assert line.crop.shape[0] == 64
            assert (
                cv2.pointPolygonTest(plate.corners.astype(np.float32), line.corners.mean(0), False)
                > 0
            )


def test_read_plate_has_a_line_when_no_row_is_found(detector):
    model = wrap_network(detector.model, "lines", lambda lines, batch: lines(batch) - 100)
    task = detect(draw_one_car(1, "europe").pixels, Options(read=True), model.manifest)
    [plate] = run_task_sync(model, task)
    [line] = plate.lines
    assert plate.text
    assert (line.text, line.corners.tolist()) == (plate.text, plate.corners.tolist())


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="a stacked letter is often missed")
@pytest.mark.slow
def test_nine_in_ten_plates_with_stacked_letters_are_read(detector):
    streets = [draw_one_car(seed, "stacked") for seed in range(60)]
    results = detector.detect([street.pixels for street in streets], read=True)
    is_correct = [
        normalize_text(street.rows[0][0].replace(" ", ""))
        in [normalize_text(p.text or "") for p in found]
        for street, found in zip(streets, results, strict=True)
    ]
    assert np.mean(is_correct) >= 0.9


def test_lines_and_text_are_computed_only_on_request(detector, jpeg):
    assert detector.detect(jpeg)[0].lines is None
    plate = detector.detect(jpeg, lines=True, crop="none")[0]
    assert (len(plate.lines), plate.lines[0].crop, plate.text_confidence) == (1, None, None)
    assert plate.groups is plate.candidates is None


def test_blurred_plate_has_no_text(api):
    street = draw_street(8, (400, 300), [Car((200, 180), 60)])
    image = cv2.imencode(".png", cv2.GaussianBlur(street.pixels, (0, 0), 2.6))[1].tobytes()
    plate = api.post("/detect?read=true&min_confidence=0.01", content=image).json()["plates"][0]
    assert plate["text"] is plate["groups"] is None
    assert plate["text_confidence"] < 0.3


@pytest.mark.parametrize("side", ["left", "right"])
def test_truncated_plate_is_marked_and_never_confident(detector, side):
    plate_count = 0
    for seed in SEEDS:
        street = draw_one_car(seed, "europe")
        cut_width = round(170 * (0.15 + 0.025 * seed))
        pixels = (
            street.pixels[:, 235 + cut_width :]
            if side == "left"
            else street.pixels[:, : 405 - cut_width]
        )
        for unread, plate in zip(
            detector.detect(pixels), detector.detect(pixels, read=True), strict=True
        ):
            plate_count += 1
            assert unread.truncated
            assert plate.truncated
            assert (
                max(plate.text_confidence, *(line.text_confidence for line in plate.lines), 0)
                <= 0.5
            )
    assert plate_count >= 10


def test_tight_crop_is_not_truncated(detector):
    street = draw_one_car(1, "europe")
    left, top, right, bottom = compute_bounding_boxes(street.corners[0]).round().astype(int)
    [plate] = detector.detect(street.pixels[top:bottom, left:right], read=True)
    assert not plate.truncated
    assert plate.text_confidence >= 0.9


@pytest.mark.parametrize(
    "seed",
    [*SEEDS[:11], mark_known_failure(11, "a pole between two characters looks like the end")],
)
def test_occluded_plate_is_never_confident(detector, seed):
    pixels, left = draw_one_car(seed, "europe").pixels, 262 + 9 * seed
    pixels[:, left : left + 36] = 20 * seed
    plates = detector.detect(pixels, read=True, min_confidence=0.01)
    assert max(plate.text_confidence for plate in plates) < 0.9


def test_upside_down_plate_is_never_confident(detector):
    images = [draw_one_car(seed, "europe").pixels[::-1, ::-1] for seed in SEEDS]
    plates = [plate for found in detector.detect(images, read=True) for plate in found]
    assert plates
    assert max(plate.text_confidence for plate in plates) < 0.9


def test_real_truncated_and_shadowed_plates_are_read(shared, detector):
    [cut] = detector.detect(shared / "failures/cut-by-the-frame.jpg", read=True)
    assert (cut.truncated, cut.text_confidence <= 0.5) == (True, True)
    assert detector.detect(shared / "failures/hard-shadow.jpg", read=True)[0].text == "BTZ7148"


def test_real_stacked_letters_are_read(shared, detector):
    assert detector.detect(shared / "failures/stacked-letters.jpg", read=True)[0].text == "4WC6399"


@pytest.mark.parametrize(
    ("name", "expected"), [("russian.jpg", "C976PA799"), ("russian-sure.jpg", "E681EX799")]
)
def test_real_russian_plate_is_confident_and_in_one_script(shared, detector, name, expected):
    plate = detector.detect(shared / "failures" / name, read=True)[0]
    assert (plate.text, plate.text_confidence >= 0.9) == (expected, True)


def test_formats_do_not_make_a_real_misreading_confident(shared, detector):
    path = shared / "plates/dev/openalpr/0054.jpg"
    assert detector.detect(path, read=True, formats="AAA999")[0].text_confidence < 0.9
