"""Emblems, seals and side bands: plate graphics that a reader could confuse with characters."""

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels
from clpd.synthetic.layouts import BLACK, BLUE, GREEN, RED, WHITE, YELLOW
from clpd.synthetic.lettering import (
    Box,
    draw_mask,
    fill_box,
    render_text,
    sample_characters,
    sample_colour,
    sample_font,
)
from clpd.text.alphabet import DIGITS, LATIN

_ARMS_COLOURS = RED, RED, RED, WHITE, WHITE, BLUE, GREEN, YELLOW, BLACK
_SHIELD_POLYGON = np.array([(0, 0), (23, 0), (23, 17), (20, 24), (12, 31), (3, 24), (0, 17)])
# Boxes as fractions of the shield's size: a cross, a double cross, two halves and a bar.
_SHIELD_PATTERNS = (
    ((0.4, 0.18, 0.6, 0.72), (0.17, 0.37, 0.83, 0.53)),
    ((0.44, 0.12, 0.56, 0.8), (0.28, 0.24, 0.72, 0.33), (0.2, 0.44, 0.8, 0.53)),
    ((0, 0, 1, 0.45),),
    ((0, 0, 0.5, 1),),
    ((0, 0.3, 1, 0.6),),
)


def _draw_seals(rng: Generator, face: Pixels, box: Box) -> None:
    """Draw an inspection sticker above a state seal. Together they resemble an 8."""
    height, width = face.shape[:2]
    x, pitch = int((box[0] + box[2]) / 2 * width), (box[3] - box[1]) * height / 2
    for offset, radius_fraction in (0.45, 0.4), (1.5, 0.5):
        if offset > 1 or rng.random() < 0.65:
            centre = x, int(box[1] * height + offset * pitch)
            radius = round(min(radius_fraction * pitch, (box[2] - box[0]) * width * 0.55))
            cv2.circle(face, centre, radius, sample_colour(rng, 90), -1, cv2.LINE_AA)
            cv2.circle(face, centre, radius, sample_colour(rng, 40, 220), 1, cv2.LINE_AA)
            cv2.circle(face, centre, radius // 2, sample_colour(rng, 0, 200), -1, cv2.LINE_AA)


def _draw_small_emblem(rng: Generator, face: Pixels, box: Box) -> None:
    top, bottom = box[1] + (box[3] - box[1]) * rng.uniform((0.05, 0.65), (0.35, 0.95))
    _draw_graphic(rng, face, (box[0], top, box[2], bottom))


def draw_side_band(rng: Generator, face: Pixels, at_right: bool = False) -> float:
    """Draw a country code on a blue strip or under an emblem. Return the band's width fraction."""
    edge, has_strip = rng.uniform(0.06, 0.11), rng.random() < 0.75
    height, width = face.shape[:2]
    band = face[:, -int(edge * width) :] if at_right else face[:, : int(edge * width)]
    if has_strip:
        fill_box(band, (0, 0, 1, 1), BLUE)
        centre, radius = (band.shape[1] // 2, int(height * 0.3)), int(edge * width / 3.5)
        band[:] = cv2.circle(band.copy(), centre, radius, YELLOW)
    else:
        _draw_graphic(rng, band, (0.2, rng.uniform(0.1, 0.25), 1, rng.uniform(0.45, 0.6)))
    code = (
        sample_characters(rng, DIGITS, 2)
        if at_right
        else sample_characters(rng, LATIN, int(rng.integers(1, 4)))
    )
    side = 0.3 if len(code) == 1 else 0.12
    mask = render_text(code, sample_font(rng, "plate"))
    draw_mask(band, mask, (side, 0.64, 1 - side, 0.86), WHITE if has_strip else BLACK)
    return edge


def draw_emblem(rng: Generator, face: Pixels) -> float:
    """Draw a graphic left of the registration. Return its right edge as a width fraction."""
    edge = rng.uniform(0.12, 0.27)
    _draw_graphic(rng, face, (0.04, rng.uniform(0.2, 0.4), edge, rng.uniform(0.62, 0.85)))
    return edge


def _draw_graphic(rng: Generator, face: Pixels, box: Box) -> None:
    for threshold in rng.uniform(0.1, 0.6, rng.integers(1, 4)):
        draw_mask(face, sample_blob_mask(rng, threshold), box, sample_colour(rng, 20, 230))


def sample_blob_mask(rng: Generator, threshold: float) -> Array:
    """Return a (20, 16) mask of smooth noise above `threshold`, which is between 0 and 1."""
    noise = cv2.resize(rng.random((5, 4)), (16, 20), interpolation=cv2.INTER_CUBIC)
    mask: Array = (noise > threshold) * np.uint8(255)
    return mask


def draw_arms_and_code(rng: Generator, face: Pixels) -> float:
    """Draw a coat of arms above a country code. Return their right edge as a width fraction.

    The code is black on the plate's background, so it resembles stacked registration letters.
    """
    left, edge = rng.uniform((0.015, 0.075), (0.035, 0.11))
    _draw_arms(rng, face, (left, rng.uniform(0.08, 0.2), edge, rng.uniform(0.5, 0.6)))
    code = render_text(sample_characters(rng, LATIN, 2), sample_font(rng, "plate"))
    draw_mask(face, code, (left, rng.uniform(0.62, 0.7), edge, rng.uniform(0.82, 0.9)), BLACK)
    return float(edge)


def _draw_arms(rng: Generator, face: Pixels, box: Box) -> None:
    field_colour, pattern_colour = (
        _ARMS_COLOURS[index] for index in rng.integers(len(_ARMS_COLOURS), size=2)
    )
    shield = cv2.fillConvexPoly(np.zeros((32, 24), np.uint8), _SHIELD_POLYGON, 255)
    pattern_mask = np.zeros_like(shield)
    if rng.random() < 0.6:
        boxes = np.multiply(_SHIELD_PATTERNS[rng.integers(len(_SHIELD_PATTERNS))], (24, 32) * 2)
        for left, top, right, bottom in boxes.astype(int):
            pattern_mask[top:bottom, left:right] = 255
    else:  # an irregular heraldic figure
        pattern_mask[4:24, 4:20] = sample_blob_mask(rng, 0.5)
    outline = cv2.polylines(
        np.zeros_like(shield), [_SHIELD_POLYGON], True, 255, int(rng.integers(1, 4))
    )
    draw_mask(face, shield, box, field_colour)
    draw_mask(
        face,
        cv2.bitwise_and(pattern_mask, shield),
        box,
        WHITE if pattern_colour == field_colour else pattern_colour,
    )
    if field_colour == WHITE or rng.random() < 0.4:
        draw_mask(face, outline, box, BLACK)


def _draw_arms_in_row(rng: Generator, face: Pixels, box: Box) -> None:
    top, bottom = box[1] + (box[3] - box[1]) * rng.uniform((0, 0.7), (0.3, 1))
    _draw_arms(rng, face, (box[0], top, box[2], bottom))


EMBLEM_RENDERERS = {"*": _draw_small_emblem, "♦": _draw_arms_in_row, "§": _draw_seals}
