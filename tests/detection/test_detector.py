import gc
import platform
import subprocess
import sys
import threading

import numpy as np
import pytest

from clpd import ClpdError, Detector
from clpd.geometry.quads import compute_bounding_boxes
from clpd.synthetic.scenes import Car, draw_street
from tests.support import assert_corners_match, wait_until


def test_path_bytes_array_and_list_are_accepted(detector, street, jpeg, tmp_path):
    (path := tmp_path / "straße.jpg").write_bytes(jpeg)
    images = [path, str(path), jpeg, street.pixels, street.pixels[..., 1]]
    for image, together in zip(images, detector.detect(images), strict=True):
        alone = detector.detect(image)
        assert_corners_match(alone, street.corners)
        assert_corners_match(together, [plate.corners for plate in alone], 1e-4)
        assert alone[0].confidence >= alone[1].confidence


@pytest.mark.parametrize("size_wh", [(640, 480), (1, 1), (20_000, 1), (2, 9000), (33, 31)])
def test_empty_image_of_any_shape_has_no_plates(detector, size_wh):
    assert detector.detect(draw_street(0, size_wh, []).pixels) == []


@pytest.mark.parametrize("layout", ["europe", "north-america", "oceania", "motorcycle"])
@pytest.mark.parametrize("plate_width", [55, 110, 330, 420, 900])
def test_plate_of_any_size_is_detected_once(detector, layout, plate_width):
    street = draw_street(2, (1600, 1200), [Car((800, 600), plate_width, layout)])
    assert_corners_match(detector.detect(street.pixels), street.corners)


@pytest.mark.parametrize("roll", [-35, 30])
def test_corners_of_a_rotated_plate_start_at_its_top_left(detector, roll):
    street = draw_street(3, (640, 480), [Car((320, 260), 110, roll=roll)])
    assert_corners_match(detector.detect(street.pixels), street.corners)


def test_tight_crop_is_detected(detector, street):
    left, top, right, bottom = compute_bounding_boxes(street.corners[0]).astype(int) + np.array(
        [-3, -3, 4, 4]
    )
    assert_corners_match(
        detector.detect(street.pixels[top:bottom, left:right]), street.corners[:1] - (left, top)
    )


@pytest.mark.parametrize("width", [3840, 7680], ids=["4K", "across a tile boundary"])
@pytest.mark.slow
def test_small_plates_in_a_large_frame_are_detected(detector, width):
    centres = [(width / 2 + x, 200 + 230 * row) for row, x in enumerate(range(-300, 380, 85))]
    street = draw_street(4, (width, 2160), [Car(centre, 60) for centre in centres])
    assert_corners_match(detector.detect(street.pixels), street.corners)


def test_thirty_plates_are_neither_capped_nor_merged(detector):
    cars = [Car((160 + 320 * x, 140 + 216 * y), 70) for y in range(5) for x in range(6)]
    street = draw_street(5, (1920, 1080), cars)
    assert_corners_match(detector.detect(street.pixels), street.corners)
    assert len(detector.detect(street.pixels, max_plates=7)) == 7


def test_min_plate_width_selects_the_search_scale(detector):
    street = draw_street(6, (1920, 1080), [Car((900, 700), 22)])
    assert_corners_match(detector.detect(street.pixels, min_plate_width=16), street.corners, 0.1)
    assert detector.detect(street.pixels, min_plate_width=200) == []


def test_min_confidence_only_filters(detector, jpeg):
    best, second = detector.detect(jpeg, min_confidence=0)[:2]
    [kept] = detector.detect(jpeg, min_confidence=(best.confidence + second.confidence) / 2)
    assert (kept.corners == best.corners).all()


def test_region_and_ignore_keep_image_coordinates(detector, street):
    right = (431, 101, 5000, 599)
    assert_corners_match(detector.detect(street.pixels, region=right), street.corners[1:])
    assert_corners_match(detector.detect(street.pixels, ignore=[right]), street.corners[:1])


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotate_detects_plates_in_a_rotated_image(detector, street, quarter_turns):
    pixels, corners = street.pixels, street.corners
    for _ in range(quarter_turns):
        corners = np.stack([corners[..., 1], pixels.shape[1] - corners[..., 0]], -1)
        pixels = np.rot90(pixels)
    plates = detector.detect(pixels, rotate=90 * quarter_turns)
    assert_corners_match(plates, corners)
    assert all(plate.crop.shape[1] > plate.crop.shape[0] for plate in plates)


def test_corners_are_clipped_to_the_image(detector, street):
    right = int(street.corners[0, :, 0].max()) - 5
    [plate] = detector.detect(street.pixels[:, :right])
    assert right - 8 < plate.box[2] <= right


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        ("missing.jpg", {}, "missing.jpg"),
        (np.zeros((9, 9, 3)), {}, "uint8"),
        (None, {}, "NoneType"),
        (np.zeros((9, 9, 3), np.uint8), {"region": (20, 20, 30, 30)}, "outside the 9 x 9"),
        (b"", {"confidence": 1}, "min_confidence"),
    ],
)
def test_invalid_input_error_names_the_cause(detector, image, options, cause):
    with pytest.raises(ClpdError, match=cause):
        detector.detect(image, **options)


@pytest.mark.slow
def test_torch_agrees_with_onnx(detector, jpeg):
    expected = detector.detect(jpeg, lines=True)
    found = Detector(device="cpu", runtime="torch").detect(jpeg, lines=True)
    assert_corners_match(found, [plate.corners for plate in expected], 0.01)
    assert_corners_match([p.lines[0] for p in found], [p.lines[0].corners for p in expected], 0.02)
    assert found[0].confidence == pytest.approx(expected[0].confidence, abs=0.02)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc's allocator")
@pytest.mark.slow
def test_repeated_frames_cause_few_page_faults():
    script = (
        "import resource, clpd, cv2, numpy as np;"
        "image = cv2.imencode('.jpg', np.zeros((1080, 1920, 3), np.uint8))[1].tobytes();"
        "detector, faults = clpd.Detector(), lambda: resource.getrusage(0).ru_minflt;"
        "detector.detect([image] * 40); before = faults(); detector.detect([image] * 40);"
        "print((faults() - before) / 40)"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 150


@pytest.mark.slow
def test_no_worker_is_left_running_when_python_ends():
    script = (
        "import atexit, threading; atexit.register(lambda: print(threading.active_count()));"
        "import clpd, numpy as np; images = [np.zeros((900, 900, 3), np.uint8)] * 9;"
        "results = (detector := clpd.Detector()).detect_each(images); next(results)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"1"


def test_workers_live_as_long_as_their_detector(jpeg):
    before, detector = set(threading.enumerate()), Detector(device="cpu")
    detector.detect([jpeg] * 2)
    workers = set(threading.enumerate()) - before
    detector.detect([jpeg] * 2)
    assert set(threading.enumerate()) - before == workers != set()
    del detector
    gc.collect()
    wait_until(lambda: not any(worker.is_alive() for worker in workers))


def test_crop_limit_is_checked_before_cropping(detector, jpeg, monkeypatch):
    monkeypatch.setattr("clpd.detection.stages.crop.MAX_CROP_PIXELS", 512 * 1000)
    assert len(detector.detect(jpeg)) == 2
    monkeypatch.setattr("clpd.detection.stages.crop.rectify_quad", None)
    with pytest.raises(ClpdError, match="Lower crop_height"):
        detector.detect(jpeg, crop_height=512)


@pytest.mark.slow
def test_serving_imports_no_training_and_leaves_no_telemetry(tmp_path):
    script = (
        "import sys, clpd.server.run, clpd.synthetic.scenes as s;"
        "street = s.draw_street(1, (400, 300), [s.Car((200, 200), 99)]);"
        "assert clpd.Detector().detect(street.pixels, read=True);"
        "forbidden = 'clpd.training', 'clpd.networks', 'rapidocr';"
        "assert not [m for m in sys.modules if m.startswith(forbidden)]"
    )
    subprocess.run([sys.executable, "-c", script], check=True, env={"HOME": str(tmp_path)})
    assert list(tmp_path.iterdir()) == []
