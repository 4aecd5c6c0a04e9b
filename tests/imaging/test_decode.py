import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from clpd.errors import ImageError, ImageTooLargeError
from clpd.imaging.decode import EncodedImage
from tests.support import assert_corners_match, encode_with_pillow, to_pillow_image

HEIC_DIRECTORY = Path(__file__).parent / "heic"
# The transposition of an upright image that each EXIF orientation undoes.
STORED_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
ENCODERS = {
    "progressive": lambda image: encode_with_pillow(image, "JPEG", progressive=True, quality=92),
    "grey": lambda image: encode_with_pillow(image.convert("L"), "JPEG", quality=92),
    "cmyk": lambda image: encode_with_pillow(image.convert("CMYK"), "JPEG", quality=92),
    "mpo": lambda image: encode_with_pillow(
        image, "MPO", save_all=True, append_images=[image.rotate(90)]
    ),
    "trailing data": lambda image: (
        encode_with_pillow(image, "JPEG", quality=92) + b"ftypmp42" * 999
    ),
    "broken exif": lambda image: encode_with_pillow(
        image, "JPEG", quality=92, exif=b"Exif\0\0nonsense"
    ),
    "alpha": lambda image: encode_with_pillow(image.convert("RGBA"), "PNG"),
    "palette": lambda image: encode_with_pillow(image.quantize(), "PNG"),
    "16-bit grey": lambda image: encode_with_pillow(
        Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257), "PNG"
    ),
    "16-bit colour": lambda image: cv2.imencode(
        ".png", np.asarray(image)[..., ::-1].astype(np.uint16) * 257
    )[1].tobytes(),
    "no end marker": lambda image: encode_with_pillow(image, "JPEG", quality=92)[:-2],
    "progressive, no end marker": lambda image: encode_with_pillow(
        image, "JPEG", quality=92, progressive=True
    )[:-2],
    "12 bits in 16": lambda image: encode_16_bit(".png", image.convert("L"), 12),
    "10 bits in 16": lambda image: encode_16_bit(".tiff", image.convert("L"), 10),
    "12 bits in 16, colour": lambda image: encode_16_bit(".png", image, 12),
    "10 bits in 16, colour": lambda image: encode_16_bit(".tiff", image, 10),
    "planar 16-bit": lambda image: encode_planar_tiff(np.asarray(image).astype(np.uint16) * 257),
    "webp": lambda image: encode_with_pillow(image, "WEBP", quality=92),
    "avif": lambda image: encode_with_pillow(image, "AVIF", quality=90, speed=10),
    "tiff": lambda image: encode_with_pillow(image, "TIFF", compression="tiff_lzw"),
    "bmp": lambda image: encode_with_pillow(image, "BMP"),
    "heic": lambda image: encode_with_pillow(
        image, "HEIF", quality=70, enc_params={"preset": "ultrafast"}
    ),
    "gif": lambda image: encode_with_pillow(image, "GIF"),
}


def encode_16_bit(suffix, image, bits):
    samples = np.atleast_3d(image)[..., ::-1].astype(np.uint16) << bits - 8
    return cv2.imencode(suffix, samples)[1].tobytes()


def encode_planar_tiff(samples):
    height, width = samples.shape[:2]
    tags, plane = TiffImagePlugin.ImageFileDirectory_v2(), 2 * height * width
    # Pillow adds the directory's own length to the strips' offsets.
    tags.update(
        {256: width, 257: height, 258: (16,) * 3, 259: 1, 262: 2, 277: 3, 278: height, 284: 2}
    )
    tags.update({273: (0, plane, 2 * plane), 279: (plane,) * 3})
    tags.save(file := io.BytesIO())
    return file.getvalue() + samples.transpose(2, 0, 1).astype("<u2").tobytes()


def create_quadrants():
    colours = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 255)]], np.uint8)
    return colours.repeat(32, 0).repeat(48, 1)


def assert_decodes_to_quadrants(content):
    assert EncodedImage(content).get_upright_size() == (96, 64)
    assert np.abs(EncodedImage(content).decode().astype(int) - create_quadrants()).mean() < 8


@pytest.mark.parametrize("variant", ENCODERS)
def test_file_variant_gives_same_corners_as_baseline_jpeg(detector, street, jpeg, variant):
    clean = [plate.corners for plate in detector.detect(jpeg)]
    assert_corners_match(
        detector.detect(ENCODERS[variant](to_pillow_image(street.pixels))), clean, 0.015
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_exif_orientation_is_applied_once(image_format, orientation):
    image, exif = to_pillow_image(create_quadrants()), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = image.transpose(STORED_TRANSPOSITIONS[orientation]) if orientation > 1 else image
    assert_decodes_to_quadrants(encode_with_pillow(stored, image_format, exif=exif))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_orientation_is_applied_once(orientation):
    """The files hold `create_quadrants()`, transposed by `STORED_TRANSPOSITIONS`."""
    assert_decodes_to_quadrants((HEIC_DIRECTORY / f"{orientation}.heic").read_bytes())


@pytest.mark.parametrize("reduction", [1, 2, 4, 8])
def test_reduced_jpeg_is_upright_and_scaled(reduction):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    stored = to_pillow_image(create_quadrants()).transpose(STORED_TRANSPOSITIONS[6])
    pixels = EncodedImage(encode_with_pillow(stored, "JPEG", exif=exif)).decode(reduction=reduction)
    assert cv2.absdiff(pixels, create_quadrants()[::reduction, ::reduction]).mean() < 8


@pytest.mark.parametrize("size_wh", [(1, 1), (3, 2), (7, 9), (801, 3)])
def test_jpeg_of_any_size_is_not_scaled_by_default(size_wh):
    content = encode_with_pillow(Image.new("RGB", size_wh), "JPEG")
    assert EncodedImage(content).decode().shape[1::-1] == size_wh


def test_transparent_pixels_decode_to_white():
    content = encode_with_pillow(Image.new("RGBA", (4, 4), (10, 20, 30, 0)), "PNG")
    assert (EncodedImage(content).decode() == 255).all()


@pytest.mark.parametrize("variant", sorted(ENCODERS.keys() - {"trailing data", "mpo"}))
def test_truncated_file_is_rejected(street, variant):
    content = ENCODERS[variant](to_pillow_image(street.pixels))
    with pytest.raises(ImageError, match=r"truncated|corrupt"):
        EncodedImage(content[: len(content) * 2 // 3]).decode()


@pytest.mark.parametrize("padding", [b"", bytes(2)])
def test_truncated_jpeg_with_end_marker_is_rejected(jpeg, padding):
    jpeg = jpeg.replace(b"\xff\xdb", padding + b"\xff\xdb", 1)
    with pytest.raises(ImageError, match="truncated"):
        EncodedImage(jpeg[: len(jpeg) // 2] + b"\xff\xd9").decode()


def test_padding_before_end_marker_is_ignored(jpeg):
    padded = jpeg[:-2] + bytes(40) + jpeg[-2:]
    assert cv2.absdiff(EncodedImage(padded).decode(), EncodedImage(jpeg).decode()).mean() < 1


def test_grey_bottom_rows_are_not_treated_as_truncation(street):
    pixels = street.pixels.copy()
    pixels[-40:] = 128
    content = encode_with_pillow(to_pillow_image(pixels), "JPEG")
    assert (EncodedImage(content[:-2] + bytes(40) + content[-2:]).decode()[-1] == 128).all()


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_truncated_at_any_offset_is_rejected(street, settings):
    content = encode_with_pillow(
        to_pillow_image(street.pixels[300:460, 100:360]), "JPEG", **settings
    )
    for length in np.random.default_rng(0).integers(700, len(content) - 40, 40):
        with pytest.raises(ImageError):
            EncodedImage(content[:length]).decode()


def test_header_padding_is_accepted_up_to_max_read_count(detector, jpeg):
    assert len(detector.detect(jpeg[:2] + b"\xff" * 900_000 + jpeg[2:])) == 2
    with pytest.raises(ImageTooLargeError, match="padding"):
        EncodedImage(jpeg[:2] + b"\xff" * 9000 + jpeg[2:], max_read_count=1000)


@pytest.mark.parametrize("channels", [1, 3])
def test_float_tiff_error_names_supported_bit_depths(channels):
    content = cv2.imencode(
        ".tiff", np.ones((8, 8, channels), np.float32), [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    )[1]
    with pytest.raises(ImageError, match="8 or 16 bits"):
        EncodedImage(content.tobytes()).decode()


@pytest.mark.parametrize(
    "name",
    [
        *("12-bits-in-16.png", "10-bits-in-16.tiff", "planar-16-bit.tiff"),
        *("no-end-marker.jpg", "grey-foot-and-padding.jpg"),
    ],
)
def test_regression_files_give_one_plate(shared, detector, name):
    assert len(detector.detect(shared / "failures" / name)) == 1


@pytest.mark.parametrize("side", [9000, 10_000, 20_000])
def test_pixel_limit_is_checked_on_header(side):
    with pytest.raises(ImageTooLargeError, match="70,000,000"):
        EncodedImage(encode_with_pillow(Image.new("1", (side, side)), "PNG")[:200])


def test_format_outside_allow_list_is_rejected():
    with pytest.raises(ImageError, match="not an image"):
        EncodedImage(encode_with_pillow(Image.new("RGB", (8, 8)), "EPS"))


def test_corrupted_file_gives_pixels_or_image_error():
    rng, image, outcomes = np.random.default_rng(0), to_pillow_image(create_quadrants()), set()
    for content in [encode(image) for encode in ENCODERS.values()] + [
        (HEIC_DIRECTORY / "6.heic").read_bytes()
    ]:
        for _ in range(25):
            corrupted = np.frombuffer(content, np.uint8).copy()
            corrupted[rng.integers(min(len(corrupted), 700), size=3)] = rng.integers(256, size=3)
            try:
                outcomes.add(EncodedImage(corrupted.tobytes(), 10**6).decode().shape[2])
            except ImageError:
                outcomes.add("rejected")
    assert outcomes == {3, "rejected"}


def test_all_of_pngsuite_is_accepted(shared, detector):
    paths = sorted((shared / "formats/pngsuite").rglob("*.png"))
    assert len(paths) == 161
    assert detector.detect(paths) == [[]] * 161
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
        if not image.has_transparency_data:
            expected = cv2.imread(str(path)).astype(int)
            assert np.abs(EncodedImage(path.read_bytes()).decode() - expected).max() <= 1, path
