"""Scene augmentations: shadows, glare, truncation by the image's edge, and flat occluders."""

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Quads
from clpd.geometry.quads import (
    UNIT_SQUARE,
    box_to_corners,
    compute_bounding_boxes,
    compute_side_lengths,
    create_centred_rectangle,
    create_rotation,
    create_scaling,
    fit_affine_frame,
    map_unit_points,
    transform_points,
)
from clpd.synthetic.lettering import sample_colour
from clpd.training.augmentation.scene import Overlay, Scene
from clpd.training.data.samples import Sample

_ASKEW_PROBABILITY = 0.5
_ENDS_AT_OBSTACLE_PROBABILITY = 0.5  # the refiner's usual outline of an occluded plate
_POLE_PROBABILITY = 0.7
_OUTSIDE_DISTANCE = 6  # in plate sizes: outside every patch


def apply_nothing(rng: Generator, scene: Scene) -> None:
    """Leave the scene unchanged."""


def add_shadow(rng: Generator, scene: Scene) -> None:
    """Add a hard shadow, often from above, as a bumper casts it."""
    degrees = rng.normal(0, 6) if rng.random() < 0.3 else rng.uniform(0, 360)
    shift = create_scaling(1, 1, rng.uniform(-0.3, 0.3, 2))
    # Rotated in image units. In plate units, nearly every edge would be parallel to the plate.
    width, height = compute_side_lengths(scene.subject).clip(1)
    frame = (
        fit_affine_frame(scene.subject)
        @ shift
        @ create_scaling(1, width / height)
        @ create_rotation(degrees)
    )
    shade = transform_points(
        box_to_corners((-_OUTSIDE_DISTANCE, -_OUTSIDE_DISTANCE, _OUTSIDE_DISTANCE, 0)), frame
    )
    scene.overlays.append(Overlay(shade, rng.uniform(0.14, 0.5), (int(rng.integers(12)), 0, 0)))


def darken_surroundings(rng: Generator, scene: Scene) -> None:
    """Leave only the pasted patch bright, like a retroreflector in a camera's flash."""
    if scene.pasted_patch:
        around = transform_points(
            2 * _OUTSIDE_DISTANCE * UNIT_SQUARE, fit_affine_frame(scene.subject)
        )
        scene.underlays.append(Overlay(around, rng.uniform(0.02, 0.3)))


def tint_surroundings(rng: Generator, scene: Scene) -> None:
    """Recolour the area around the subject, since most vehicles in the training data are grey."""
    hsv = np.array([[rng.integers((0, 150, 50), (180, 256, 200))]], np.uint8)
    colour = tuple(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].tolist())
    to_image, gain = fit_affine_frame(scene.subject), rng.uniform(0.15, 0.5)
    inner, outer = (
        transform_points(create_centred_rectangle(*size), to_image)
        for size in (rng.uniform(1.03, (1.15, 1.3)), rng.uniform((2, 3), (7, 12)))
    )
    for index in range(4):
        side = np.array([inner[index - 1], inner[index], outer[index], outer[index - 1]])
        scene.underlays.append(Overlay(side, gain, colour))


def add_glare(rng: Generator, scene: Scene) -> None:
    centre, radii = rng.uniform(-0.5, 0.5, 2), rng.uniform((0.15, 0.4), (0.5, 1.2))
    for scale in 1, 0.75, 0.5:
        scene.overlays.append(
            Overlay(_create_oval(scene, centre, radii * scale), 0.85, (45, 45, 45))
        )


def add_specks(rng: Generator, scene: Scene) -> None:
    """Add screws and dirt, too small to occlude a character."""
    width, height = compute_side_lengths(scene.subject).clip(1)
    for _ in range(rng.integers(1, 5)):
        radii = rng.uniform(0.008, 0.02) * np.array([1, min(width / height, 4)])
        spot = _create_oval(scene, rng.uniform(-0.45, 0.45, 2), radii)
        scene.overlays.append(Overlay(spot, 0.2, (int(rng.integers(200)),) * 3))


def crop_tightly(rng: Generator, scene: Scene) -> None:
    """Crop as another detector's box would: possibly skewed, and possibly inside the rim."""
    rotation = create_rotation(rng.normal(0, 8) if rng.random() < _ASKEW_PROBABILITY else 0)
    box = compute_bounding_boxes(transform_points(scene.subject, rotation))
    margins = (
        rng.uniform(-0.06, rng.choice([0.08, 0.3]), 4) * compute_side_lengths(scene.subject)[1]
    )
    scene.window = transform_points(box_to_corners(box + margins * [-1, -1, 1, 1]), rotation.T)
    _isolate_subject(scene, scene.subject, is_changed=False)


def truncate(rng: Generator, scene: Scene) -> None:
    """Put the image's edge through the registration. The subject becomes the visible part."""
    kept, side = _sample_visible_box(rng)
    view = np.array(
        [-_OUTSIDE_DISTANCE, -_OUTSIDE_DISTANCE, _OUTSIDE_DISTANCE, _OUTSIDE_DISTANCE], float
    )
    view[side] = kept[side]
    scene.window = transform_points(box_to_corners(view), fit_affine_frame(scene.subject))
    _isolate_subject(scene, _map_box(scene, kept), is_changed=True)


def occlude_end(rng: Generator, scene: Scene) -> None:
    """Cover one side, as a vehicle would. The outline spans the visible part or more."""
    kept, side = _sample_visible_box(rng)
    cover = np.array(
        [-_OUTSIDE_DISTANCE, -_OUTSIDE_DISTANCE, _OUTSIDE_DISTANCE, _OUTSIDE_DISTANCE], float
    )
    cover[(side + 2) % 4] = kept[side]
    lean = create_rotation(rng.normal(0, 5))
    _add_opaque_overlay(
        rng, scene, transform_points(box_to_corners(cover), fit_affine_frame(scene.subject) @ lean)
    )
    if rng.random() > _ENDS_AT_OBSTACLE_PROBABILITY:
        low, high = sorted((kept[side], np.sign(side - 1.5) * 0.55))
        kept[side] = rng.uniform(low, high)
    _isolate_subject(scene, _map_box(scene, kept), is_changed=True)


def occlude_middle(rng: Generator, scene: Scene) -> None:
    """Cover the middle, as a pole, a tow ball or a bicycle would."""
    x, half = rng.uniform(-0.33, 0.33), rng.uniform(0.07, 0.16)
    if rng.random() < _POLE_PROBABILITY:
        _add_opaque_overlay(rng, scene, _map_box(scene, np.array([x - half, -1.5, x + half, 1.5])))
        left, right = (-0.5, x - half) if x > 0 else (x + half, 0.5)
        scene.visible_part = _map_box(scene, np.array([left, -0.5, right, 0.5]))
    else:
        _add_opaque_overlay(
            rng,
            scene,
            _create_oval(scene, np.array([x, rng.uniform(0, 0.3)]), np.array([half, 0.65])),
        )


def _add_opaque_overlay(rng: Generator, scene: Scene, outline: Array) -> None:
    colour = sample_colour(rng) if rng.random() < 0.4 else (int(rng.integers(10, 245)),) * 3
    scene.overlays.append(Overlay(outline, 0, colour))


def _sample_visible_box(rng: Generator) -> tuple[Array, int]:
    """Return the visible box of the unit square, and the index of the coordinate that moved."""
    side = int(rng.choice(4, p=[0.38, 0.09, 0.38, 0.15]))
    lost = rng.uniform(0.36, 0.55) if side % 2 else rng.uniform(0.14, 0.55)
    kept = np.array([-0.5, -0.5, 0.5, 0.5])
    kept[side] -= np.sign(kept[side]) * lost
    return kept, side


def _map_box(scene: Scene, box: Array) -> Quads:
    return map_unit_points(box_to_corners(box), scene.subject)


def _create_oval(scene: Scene, centre: Array, radii: Array) -> Array:
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    return transform_points(
        centre + radii * np.c_[np.cos(angles), np.sin(angles)], fit_affine_frame(scene.subject)
    )


def _isolate_subject(scene: Scene, subject: Quads, is_changed: bool) -> None:
    """Make `subject` the only label. Other plates may now be invisible, so they are ignored."""
    scene.subject = subject
    if scene.plate_index is None:
        return
    sample, only = scene.sample, np.arange(len(scene.sample.corners)) == scene.plate_index
    boxes = subject[None] if is_changed else sample.boxes[only]
    scene.sample = Sample(sample.path, subject[None], boxes, sample.exact[only])
    scene.sample.unlabelled = np.concatenate([sample.corners[~only], sample.unlabelled])
    scene.plate_index = 0
