import io

import numpy as np
import pytest
from PIL import Image, ImageCms, JpegImagePlugin

from benchmarks.redaction import compute_painted_mask
from clpd.errors import ImageTooLargeError
from clpd.geometry.quads import box_to_corners, compute_bounding_boxes
from clpd.imaging.decode import read_pixels
from clpd.redaction.fills import fill_outline, paint_outlines
from clpd.synthetic.scenes import Car, draw_street
from tests.support import assert_problem, encode_with_pillow, to_pillow_image


def assert_covered(pixels, quads):
    for left, top, right, bottom in compute_bounding_boxes(np.array(quads)).astype(int):
        assert np.ptp(pixels[top + 1 : bottom, left + 1 : right]) == 0


@pytest.mark.parametrize("rotation_count", range(4))
def test_only_plates_are_redacted_in_every_rotation(detector, street, rotation_count):
    rotated = np.rot90(street.pixels, rotation_count).copy()
    before = rotated.copy()
    redacted = detector.redact(rotated)
    assert_covered(np.rot90(redacted, -rotation_count), street.corners)
    assert (redacted != before).any(2).mean() < 0.04
    assert (rotated == before).all()


@pytest.mark.parametrize("seam_offset", [12, 60, 105])
def test_plate_across_panorama_seam_is_redacted(detector, seam_offset):
    street = draw_street(1, (1200, 600), [Car((600, 400), 120)])
    shift = 540 + seam_offset
    redacted = detector.redact(np.roll(street.pixels, shift, 1))
    assert_covered(np.roll(redacted, -shift, 1), street.corners)


def test_default_detections_are_redacted_despite_min_plate_width(detector, street):
    assert_covered(detector.redact(street.pixels, min_plate_width=5000), street.corners)


@pytest.mark.parametrize("name", ["0007.jpg", "0009.jpg"])
def test_large_sign_with_digits_is_not_redacted(shared, detector, name):
    pixels = read_pixels(shared / "plates/dev/no-plates" / name)
    assert compute_painted_mask(detector, pixels).mean() < 0.1


@pytest.mark.parametrize("rotation_count", range(4))
def test_large_plate_is_redacted(detector, rotation_count):
    street = draw_street(0, (400, 240), [Car((200, 120), 280)])
    redacted = detector.redact(np.rot90(street.pixels, rotation_count).copy())
    assert_covered(np.rot90(redacted, -rotation_count), street.corners)


def test_ignored_area_is_unchanged(detector, street):
    redacted = detector.redact(street.pixels, ignore=[(400, 0, 800, 600)])
    assert (redacted[:, 450:] == street.pixels[:, 450:]).all()
    assert_covered(redacted, street.corners[:1])


def test_too_many_candidates_is_an_error(detector, api, jpeg, monkeypatch):
    monkeypatch.setattr("clpd.redaction.regions.MAX_CANDIDATES", 2)
    assert_problem(api.post("/redact", content=jpeg), 413, "in parts")
    with pytest.raises(ImageTooLargeError):
        detector.redact(jpeg)


@pytest.mark.parametrize(("quality", "subsampling"), [(60, 2), (97, 0), (85, 1)])
def test_jpeg_keeps_its_profile_quality_and_subsampling(api, street, quality, subsampling):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    settings = {"quality": quality, "subsampling": subsampling, "icc_profile": profile}
    content = encode_with_pillow(to_pillow_image(street.pixels), "JPEG", **settings, xmp=b"Secret")
    output = api.post("/redact", content=content).content
    before, after = (Image.open(io.BytesIO(each)) for each in (content, output))
    assert after.quantization == before.quantization
    assert JpegImagePlugin.get_sampling(after) == subsampling
    assert after.info["icc_profile"] == profile
    assert b"Secret" not in output
    assert np.abs(np.asarray(after)[:150].astype(int) - np.asarray(before)[:150]).mean() < 0.5


@pytest.mark.parametrize(
    ("mode", "image_format"), [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGB", "WEBP")]
)
def test_other_modes_keep_their_appearance(api, detector, street, mode, image_format):
    image = to_pillow_image(street.pixels).convert(mode)
    output = api.post("/redact", content=encode_with_pillow(image, image_format)).content
    difference = np.asarray(Image.open(io.BytesIO(output)).convert("RGB")).astype(
        int
    ) - image.convert("RGB")
    assert np.abs(difference[:150]).mean() < 3
    assert detector.detect(output) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["failures/sideways.jpg", "failures/panorama-seam.jpg", "plates/dev/europe/0043.jpg"]
)
def test_real_rotated_and_panoramic_images_are_redacted(shared, detector, name):
    before = read_pixels(shared / name)
    after = detector.redact(shared / name)
    originals = [
        np.rot90(np.roll(before, shift, 1), rotation_count)
        for shift in (0, 500)
        for rotation_count in range(4)
    ]
    copies = [
        np.rot90(np.roll(after, shift, 1), rotation_count)
        for shift in (0, 500)
        for rotation_count in range(4)
    ]
    selected = slice(4, 5) if "seam" in name else slice(4)
    assert any(detector.detect(originals[selected]))
    for found, pixels in zip(detector.detect(originals[selected]), copies[selected], strict=True):
        for plate in found:
            interior = plate.corners.mean(0) + 0.7 * (plate.corners - plate.corners.mean(0))
            assert [pixels[y, x].tolist() for x, y in interior.astype(int)] == [[96] * 3] * 4


def test_small_legible_plate_with_low_confidence_is_redacted(shared, detector):
    redacted = detector.redact(shared / "failures/redact-small-XJPP88.png")
    assert_covered(redacted, [box_to_corners((224, 174, 257, 187))])


@pytest.mark.parametrize("style", ["flat", "soft"])
@pytest.mark.parametrize("seed", range(10))
def test_fill_is_independent_of_the_covered_pixels(style, seed):
    rng = np.random.default_rng(seed)
    outlines = rng.uniform(-50, 250, (4, 1, 2)) + rng.uniform(-70, 70, (4, 4, 2))
    mask = np.zeros((200, 200), np.uint8)
    for outline in outlines:
        fill_outline(mask, outline, 1)
    original = rng.integers(0, 256, (200, 200, 3), np.uint8)
    first, second = original.copy(), np.where(mask[..., None], ~original, original)
    for pixels in first, second:
        paint_outlines(pixels, outlines, style)
    assert mask.any()
    assert (first == second).all()
    assert (first[mask == 0] == original[mask == 0]).all()


def test_soft_fill_takes_the_surrounding_colour():
    pixels = np.full((100, 200, 3), (20, 40, 200), np.uint8)
    pixels[40:60, 50:150] = 255
    paint_outlines(pixels, [box_to_corners((50, 40, 150, 60))], "soft")
    assert (pixels == (20, 40, 200)).all()


def test_soft_style_leaves_no_plate(detector, street):
    redacted = detector.redact(street.pixels, style="soft")
    assert (redacted != detector.redact(street.pixels)).any()
    assert not any(plate.text for plate in detector.detect(redacted, read=True))
