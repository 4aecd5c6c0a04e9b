"""`draw_plates`, and the conversions against the real pandas and supervision."""

import cv2
import numpy as np
import pandas
import pytest
import supervision
from PIL import ExifTags, Image

from clpd import draw_plates, to_pandas, to_rows, to_supervision
from clpd.imaging.drawing import GREEN, draw_outline
from clpd.schemas.plates import build_plate_response
from tests.support import encode_with_pillow, to_pillow_image


@pytest.fixture(scope="module", params=["Plate", "PlateResponse"])
def plates(request, detector, jpeg):
    plates = detector.detect(jpeg, read=True)
    assert [bool(plate.text) for plate in plates] == [True, True]
    return plates if request.param == "Plate" else [build_plate_response(plate) for plate in plates]


def test_rows_hold_each_coordinate_under_its_name(plates):
    for row, plate in zip(to_rows(plates), plates, strict=True):
        assert row[:4] == (plate.confidence, plate.text, plate.text_confidence, plate.truncated)
        assert (row.x1, row.y1, row.x2, row.y2) == tuple(plate.box)
        assert (row.top_right_x, row.top_right_y) == tuple(plate.corners[1])
        assert (row.bottom_left_x, row.bottom_left_y) == tuple(plate.corners[3])
    assert list(pandas.DataFrame(to_rows(plates))["text"]) == [plate.text for plate in plates]


def test_data_frames_share_dtypes_with_and_without_plates_or_text(plates, detector, jpeg):
    frames = [to_pandas(plates), to_pandas([]), to_pandas(detector.detect(jpeg))]
    table = pandas.concat(frames)
    assert all(frame.dtypes.equals(table.dtypes) for frame in frames)
    assert list(table["text"].isna()) == [False, False, True, True]
    assert to_pandas([]).query("text_confidence > 0.9")["text"].str.len().empty


def test_supervision_detections_hold_boxes_corners_and_text(plates):
    detections = to_supervision(iter(plates))
    np.testing.assert_allclose(detections.xyxy, [plate.box for plate in plates], rtol=1e-6)
    corners = detections[supervision.config.ORIENTED_BOX_COORDINATES]
    np.testing.assert_allclose(corners, [plate.corners for plate in plates], rtol=1e-6)
    assert list(detections[1:]["text"]) == [plates[1].text]


@pytest.mark.parametrize("annotator", ["BoxAnnotator", "OrientedBoxAnnotator", "LabelAnnotator"])
def test_supervision_annotates_with_and_without_plates(plates, street, annotator):
    annotate = getattr(supervision, annotator)().annotate
    assert (annotate(street.pixels.copy(), to_supervision(plates)) != street.pixels).any()
    assert (annotate(street.pixels.copy(), to_supervision([])) == street.pixels).all()


def test_supervision_merges_and_filters_with_and_without_plates_or_text(plates, detector, jpeg):
    parts = [
        to_supervision(plates),
        empty := to_supervision([]),
        to_supervision(detector.detect(jpeg)),
    ]
    merged = supervision.Detections.merge(parts)
    assert list(merged[merged["text_confidence"] > 0]["text"]) == [plate.text for plate in plates]
    assert len(merged.with_nms()) == 2
    assert len(empty[empty["text_confidence"] > 0].with_nms()) == 0


def test_draw_plates_marks_first_corners_on_a_copy(plates, street):
    pixels = street.pixels.copy()
    drawn = draw_plates(pixels, plates)
    assert (pixels == street.pixels).all()
    for plate in plates:
        x, y = map(int, plate.corners[0])
        assert tuple(drawn[y, x]) == GREEN
    assert (draw_plates(pixels[..., ::-1], plates, rgb=True) == drawn[..., ::-1]).all()


def test_draw_plates_without_plates_returns_upright_image(street):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    rotated = to_pillow_image(street.pixels).rotate(90, expand=True)
    assert (draw_plates(encode_with_pillow(rotated, "PNG", exif=exif), []) == street.pixels).all()


def test_persian_caption_is_drawn_left_to_right():
    def draw_caption(caption):
        pixels = np.zeros((60, 200, 3), np.uint8)
        draw_outline(pixels, np.array([[5, 40], [90, 40], [90, 55], [5, 55]]), caption)
        return cv2.extractChannel(pixels[:37], 1) > 128

    first_character = draw_caption("۷")
    assert first_character.any()
    assert draw_caption("۷۱ب۱۱")[first_character].all()
