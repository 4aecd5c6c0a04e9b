"""Objects in front of or beside a plate: posts, patches and vehicles, of any colour or texture."""

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.quads import (
    box_to_corners,
    compute_homography,
    compute_side_lengths,
    create_centred_rectangle,
    create_rotation,
    create_scaling,
    fit_affine_frame,
    map_unit_points,
    transform_points,
)
from clpd.imaging.pyramid import Pyramid
from clpd.synthetic.sampling import choose_weighted
from clpd.training.augmentation.composer import SceneComposer
from clpd.training.augmentation.scene import Occluder, Scene

# Boxes in this module are x1, y1, x2, y2 in plate units: the plate spans -0.5 to 0.5 on both axes.
# The transparent border keeps the blank colour out of the interpolated edge.
_TEXTURE_SIDE, _BORDER = 72, 4
_TEXTURE_CORNERS = create_centred_rectangle(*[_TEXTURE_SIDE - 2 * _BORDER] * 2) + _TEXTURE_SIDE / 2
_SHAPES = {"post": 0.25, "rectangle": 0.14, "sticker": 0.42, "oval": 0.13, "vehicle": 0.06}
_TEXTURES = {"grey": 0.25, "colour": 0.22, "plate": 0.13, "fragment": 0.4}
_END_CHARACTER_PROBABILITY = 0.62
# Without known character positions, the registration is assumed to have these.
_DEFAULT_POSITIONS = np.linspace(-0.35, 0.36, 7)


def occlude_character(
    composer: SceneComposer, rng: Generator, scene: Scene, positions: Array | None = None
) -> Quads:
    """Cover at least one character of `scene.subject`, and return a plausible detected outline.

    `positions` are the characters' centres along the plate, in plate units, if known. The outline
    may end at an occluder that covers one end, or extend over it, as the refiner's does.
    """
    centres = _DEFAULT_POSITIONS if positions is None or len(positions) < 3 else positions
    pitch = float(np.median(np.diff(centres)))
    is_end = rng.random() < _END_CHARACTER_PROBABILITY
    index = rng.choice([0, -1]) if is_end else rng.integers(len(centres))
    side, shape = 1 if centres[index] > 0 else -1, choose_weighted(rng, _SHAPES)
    inner, outer = abs(centres[index]) + pitch * rng.uniform(0.35, 0.9, 2) * (-1, 1)
    if shape == "vehicle":
        outer = 1.0
    elif shape == "sticker":  # hardly larger than the character
        inner, outer = abs(centres[index]) + pitch * rng.uniform(0.35, 0.65, 2) * (-1, 1)
    elif is_end and rng.random() < 0.55:
        outer += rng.uniform(0, 0.45)
    elif rng.random() < 0.2:
        inner -= rng.uniform(0, 0.2)
    top, bottom = rng.uniform(0.27, 0.7, 2) * (-1, 1)
    if shape in ("post", "vehicle"):
        top, bottom = -1.6 if rng.random() < 0.85 else top, 1.6
    elif shape == "sticker":
        top, bottom = rng.uniform(0.17, 0.42) * np.array([-1, 1]) + rng.uniform(-0.05, 0.07)
    elif shape == "oval":
        top, bottom, inner, outer = 1.15 * top, 1.15 * bottom, inner - 0.01, outer + 0.01
    left, right = sorted((side * inner, side * outer))
    _add_occluder(composer, rng, scene, np.array([left, top, right, bottom]), shape == "oval")
    extent = 0.5
    is_at_edge = outer > 0.42 or (is_end and shape != "sticker")
    if is_at_edge and inner > 0.05 and rng.random() < 0.6:
        extent = (
            inner + abs(rng.normal(0, 0.015)) if rng.random() < 0.7 else rng.uniform(inner, 0.5)
        )
    left, right = sorted((-side * 0.5, side * extent))
    return map_unit_points(box_to_corners((left, -0.5, right, 0.5)), scene.subject)


def add_harmless_occluder(composer: SceneComposer, rng: Generator, scene: Scene) -> None:
    """Add an object that covers at most the rim of `scene.subject`, and so no character."""
    side, is_oval = rng.choice([-1, 1]), rng.random() < 0.2
    if rng.random() < 0.6:
        inner = rng.uniform(0.495, 0.64)
        left, right = sorted((side * inner, side * (inner + rng.uniform(0.08, 0.5))))
        top, bottom = (-1.6, 1.6) if rng.random() < 0.6 else rng.uniform(0.3, 0.8, 2) * (-1, 1)
    else:
        inner = rng.uniform(0.42, 0.65)
        top, bottom = sorted((side * inner, side * (inner + rng.uniform(0.3, 1))))
        left, right = rng.uniform(-0.5, 0.5) + rng.uniform(0.05, 0.5, 2) * (-1, 1)
    _add_occluder(composer, rng, scene, np.array([left, top, right, bottom]), is_oval, 0)


def _add_occluder(
    composer: SceneComposer,
    rng: Generator,
    scene: Scene,
    box: Array,
    is_oval: bool,
    tilt_std: float = 5,
) -> None:
    """`tilt_std` is in degrees. Half of the occluders are aligned with the plate."""
    texture = cv2.cvtColor(_create_texture(composer, rng, scene), cv2.COLOR_BGR2BGRA)
    alpha = np.zeros(texture.shape[:2], np.uint8)
    if is_oval:
        centre = _TEXTURE_SIDE // 2
        cv2.circle(alpha, (centre, centre), centre - _BORDER, 255, -1, cv2.LINE_AA)
    else:
        alpha[_BORDER:-_BORDER, _BORDER:-_BORDER] = 255
    texture[..., 3] = cv2.GaussianBlur(alpha, (7, 7), rng.uniform(0.1, 1.2))
    frame = fit_affine_frame(scene.subject)
    pivot = transform_points(np.array([(box[0] + box[2]) / 2, 0]), frame)
    tilt = create_rotation(rng.normal(0, tilt_std) * (rng.random() < 0.5))
    matrix = create_scaling(1, 1, pivot) @ tilt @ create_scaling(1, 1, -pivot) @ frame
    quad = transform_points(box_to_corners(box), matrix)
    scene.occluders.append(Occluder(Pyramid(texture), _TEXTURE_CORNERS, quad))


def _create_texture(composer: SceneComposer, rng: Generator, scene: Scene) -> Pixels:
    kind, size_wh = choose_weighted(rng, _TEXTURES), (_TEXTURE_SIDE, _TEXTURE_SIDE)
    if kind == "fragment":
        source = (
            composer.sample_street_background if rng.random() < 0.6 else composer.sample_background
        )(rng)
        side = compute_side_lengths(source.subject)[0] * rng.uniform(0.1, 1)
        step = side / _TEXTURE_SIDE
        return source.pyramid.warp(create_scaling(step, step, source.subject[0]), size_wh)
    colour = rng.uniform(10, 245, 3 if kind == "colour" else 1) + rng.normal(0, 4, 3)
    if kind == "plate":
        # Close to the plate's own background, but distinguishable: the hardest case.
        sample_wh = 12, 6
        to_image = compute_homography(box_to_corners((0, 0, *sample_wh)), scene.subject)
        background = np.median(scene.render(rng, to_image, sample_wh), (0, 1))
        colour = background + rng.choice([-1, 1]) * rng.uniform(12, 45) + rng.normal(0, 5, 3)
    shading = rng.normal(1, rng.choice([0, 0.06, 0.2]), (rng.integers(1, 4), rng.integers(1, 6), 1))
    return cv2.resize((colour * shading).clip(0, 255).astype(np.uint8), size_wh)
