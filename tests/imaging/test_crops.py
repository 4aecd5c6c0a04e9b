import cv2
import numpy as np
import pytest

from clpd.geometry.quads import box_to_corners, compute_homography, create_scaling
from clpd.imaging.crops import rectify_quad
from clpd.imaging.pyramid import Pyramid


@pytest.mark.parametrize(("box", "width"), [((10, 10, 110, 110), 64), ((0, 0, 188, 40), 301)])
def test_crop_keeps_the_plates_aspect_ratio(box, width):
    pyramid = Pyramid(np.zeros((200, 200, 3), np.uint8))
    assert rectify_quad(pyramid, box_to_corners(box), 64).shape == (64, width, 3)


def test_crop_at_the_plates_size_equals_its_pixels():
    pixels = np.random.default_rng(0).integers(256, size=(100, 200, 3), dtype=np.uint8)
    pyramid, corners = Pyramid(pixels), box_to_corners((30, 20, 150, 60))
    assert (rectify_quad(pyramid, corners, 40) == pixels[20:60, 30:150]).all()
    assert (rectify_quad(pyramid, corners, 60, margin=0.25) == pixels[10:70, 20:160]).all()


def test_perspective_is_undone():
    face = np.zeros((100, 300, 3), np.uint8)
    face[:50, :150] = 255
    corners = np.array([[100, 80], [400, 150], [390, 230], [90, 220.0]])
    image = cv2.warpPerspective(
        face, compute_homography(box_to_corners((0, 0, 300, 100)), corners), (500, 300)
    )
    crop = rectify_quad(Pyramid(image), corners, 50)
    assert np.abs(crop.astype(int) - cv2.resize(face, crop.shape[1::-1])).mean() < 4


def test_downsampling_does_not_alias():
    stripes = np.zeros((801, 803, 3), np.uint8)
    stripes[:, ::2] = 200
    assert (
        np.abs(Pyramid(stripes).warp(create_scaling(7.3, 7.3, (20, 20)), (90, 90)) - 100.0).max()
        <= 1
    )


def test_crop_does_not_alias_at_a_step_that_the_networks_tolerate():
    stripes = np.zeros((400, 800, 3), np.uint8)
    stripes[:, ::2] = 200
    crop = rectify_quad(Pyramid(stripes), box_to_corners((20, 20, 620, 212)), 64)
    assert np.abs(crop - 100.0).max() <= 1


def test_partial_level_gives_the_same_crop_as_the_full_level():
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(1001, 1503, 3), dtype=np.uint8)
    (whole := Pyramid(pixels)).build_all_levels()
    for _ in range(50):
        corners = box_to_corners((0, 0, *rng.uniform((60, 30), (500, 200)))) + rng.uniform(
            -99, (1450, 990)
        )
        corners += rng.normal(0, 4, (4, 2))
        assert (
            cv2.absdiff(
                rectify_quad(Pyramid(pixels), corners, 16), rectify_quad(whole, corners, 16)
            ).max()
            <= 8
        )
