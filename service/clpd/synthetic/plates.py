"""Synthetic plates in the layouts and colours of many countries."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels, Quads
from clpd.geometry.quads import box_to_corners
from clpd.synthetic.emblems import (
    EMBLEM_RENDERERS,
    draw_arms_and_code,
    draw_emblem,
    draw_side_band,
    sample_blob_mask,
)
from clpd.synthetic.layouts import (
    BLACK,
    CHARACTER_CLASSES,
    LAYOUTS,
    US_STATE_COLOURS,
    WHITE,
    Layout,
)
from clpd.synthetic.lettering import (
    Box,
    Colour,
    can_draw,
    draw_mask,
    fill_box,
    render_text,
    sample_characters,
    sample_colour,
    sample_font,
    sample_typeface,
)
from clpd.synthetic.registrations import Row, draw_row
from clpd.synthetic.sampling import choose_weighted
from clpd.synthetic.signs import sample_word
from clpd.text.alphabet import DIGITS, LATIN

# Limit of the horizontal stretch. A shorter registration leaves the plate's ends empty.
_MAX_STRETCH = 1.25
# Limit of each row's additional stretch on two-row plates, whose characters are often wide.
_MAX_ROW_STRETCH = 1.9


@dataclass(frozen=True)
class SyntheticPlate:
    """A rendered plate and its labels, in the pixel coordinates of `pixels`."""

    pixels: Pixels  # BGRA, with a margin that may contain a holder
    corners: Quads  # (4, 2)
    lines: Quads  # (rows, 4, 2), one per row of the registration
    rows: list[str]  # with a space between groups
    centres: list[Array]  # per row, the character centres as fractions of the line's width


@cache
def get_drawable_layout_weights() -> dict[str, float]:
    """Return the weights of the layouts whose fonts are installed; others would render boxes."""
    return {
        name: layout.weight
        for name, layout in LAYOUTS.items()
        if all(
            can_draw(CHARACTER_CLASSES[symbol][0])
            for symbol in layout.patterns
            if symbol in CHARACTER_CLASSES
        )
    }


def draw_plate(rng: Generator, layout_name: str | None = None, width: int = 200) -> SyntheticPlate:
    """Render a plate `width` pixels wide. Without `layout_name`, the layout is sampled."""
    layout = LAYOUTS[layout_name or choose_weighted(rng, get_drawable_layout_weights())]
    height = round(width / layout.aspect * rng.uniform(0.93, 1.07))
    background, foreground = layout.colours[rng.integers(len(layout.colours))]
    has_background_art = layout.colours is US_STATE_COLOURS and rng.random() < 0.6
    tints = (
        rng.normal(0, 30, (3, rng.integers(1, 5), 3)) if has_background_art else np.zeros((1, 1, 3))
    )
    tints += background + rng.normal(0, 8, 3)
    face = cv2.resize(tints.clip(0, 255).astype(np.uint8), (width, height))
    if has_background_art and rng.random() < 0.3:
        art_colour = tuple(np.add(background, rng.normal(0, 45, 3)).clip(0, 255).tolist())
        draw_mask(
            face,
            sample_blob_mask(rng, 0.5),
            (rng.uniform(0.2, 0.4), 0.2, rng.uniform(0.6, 0.8), 0.9),
            art_colour,
        )
    left, right = rng.uniform(0.03, 0.09), rng.uniform(0.91, 0.97)
    if rng.random() < layout.side_band_probability:
        has_arms = layout.arms_probability and rng.random() < layout.arms_probability
        left = (draw_arms_and_code if has_arms else draw_side_band)(rng, face)
        left += rng.uniform(0.01, 0.05)
        if rng.random() < 0.15:  # a region's strip, as in France and Italy
            right = 1 - draw_side_band(rng, face, at_right=True) - rng.uniform(0.01, 0.04)
    elif layout.colours is US_STATE_COLOURS and rng.random() < 0.25:
        left = draw_emblem(rng, face) + rng.uniform(0.01, 0.04)
    _draw_captions(rng, face, layout, foreground)
    if rng.random() < 0.6:
        _draw_border(rng, face, background, foreground)
    if rng.random() < 0.15 * len(layout.rows) ** 2:
        _draw_bolts(rng, face, 0.2 if len(layout.rows) > 1 else 0.1)
    rows, boxes = _draw_registration(rng, face, layout, (left, right), foreground)
    if rng.random() < 0.6:
        screw_x, y = rng.uniform(0.03, 0.33), rng.choice([0.1, 0.1, 0.1, 0.5])
        radius, colour = max(int(min(width / 70, height / 16)), 1), sample_colour(rng)
        for x in screw_x, 1 - screw_x:
            cv2.circle(face, (int(x * width), int(y * height)), radius, colour, -1)
    if layout.slot_probability and rng.random() < layout.slot_probability:
        _draw_slots(rng, face, layout.rows[0][0])
    pixels, margin = _add_lighting_and_holder(
        rng, face, has_frame_text=layout.colours is US_STATE_COLOURS
    )
    lines = box_to_corners(np.array(boxes)) * (width, height) + margin
    corners = box_to_corners((0, 0, width, height)) + margin
    return SyntheticPlate(
        pixels, corners, lines, [row.text for row in rows], [row.centres for row in rows]
    )


def _draw_registration(
    rng: Generator, face: Pixels, layout: Layout, span: tuple[float, float], foreground: Colour
) -> tuple[list[Row], list[Box]]:
    typeface, choices = sample_typeface(rng), layout.patterns.split("|")
    patterns = choices[rng.integers(len(choices))].split("/")
    rows = [draw_row(rng, pattern, typeface) for pattern in patterns]
    available_width = (span[1] - span[0]) * rng.uniform(0.9, 1)
    # Each row's unstretched width, as a fraction of the plate's width.
    widths = [
        row.mask.shape[1] / len(row.mask) * (bottom - top) * len(face) / face.shape[1]
        for row, (top, bottom) in zip(rows, layout.rows, strict=True)
    ]
    stretch = min(available_width / max(widths), _MAX_STRETCH)
    emboss = rng.uniform(-0.006, 0.006), rng.uniform(0.005, 0.025)
    rim = sample_colour(rng, 90, 150) if rng.random() < 0.3 else None
    boxes: list[Box] = []
    for row, width, (top, bottom) in zip(rows, widths, layout.rows, strict=True):
        width *= stretch
        if len(rows) > 1:
            width = min(width * rng.uniform(1, _MAX_ROW_STRETCH), available_width)
        left, shift = (sum(span) - width) / 2, rng.uniform(-0.035, 0.035, 2)
        box = left, top + shift[0], left + width, bottom + shift[1]
        if rim:
            draw_mask(face, row.mask, tuple(np.add(box, emboss * 2)), rim)
        draw_mask(face, row.mask, box, foreground)
        for kind, start, end in row.emblems:
            emblem_box = left + start * width, box[1], left + end * width, box[3]
            EMBLEM_RENDERERS[kind](rng, face, emblem_box)
        boxes.append(box)
    if layout.unread_rows:
        fill_box(face, (0, 0.49, 1, 0.51), foreground)
    return rows[layout.unread_rows :], boxes[layout.unread_rows :]


def _draw_border(rng: Generator, face: Pixels, background: Colour, foreground: Colour) -> None:
    """Draw a border at the edge, or inset, where its vertical side resembles a 1."""
    inset, thickness, colour = rng.integers(1, 4, 1).repeat(2), int(rng.integers(1, 3)), foreground
    if rng.random() < 0.25:
        inset[0], thickness = rng.integers(2, 8), int(rng.integers(1, 5))
        colour = tuple(
            np.add(foreground, np.subtract(background, foreground) * rng.uniform(0, 0.7)).tolist()
        )
    bottom_right = np.subtract(face.shape[1::-1], inset + 1)
    cv2.rectangle(face, inset.tolist(), bottom_right.tolist(), colour, thickness)


def _draw_bolts(rng: Generator, face: Pixels, y: float) -> None:
    """Draw two bolts with washers, up to half the height of an upper row."""
    height, width = face.shape[:2]
    inset, colour = rng.uniform(0.1, 0.26), (int(rng.integers(60, 250)),) * 3
    radius = round(rng.uniform(0.2, 0.42) * y * height)
    for x in inset, 1 - inset:
        centre = int(x * width), int(y * height)
        cv2.circle(face, centre, radius, colour, -1, cv2.LINE_AA)
        cv2.circle(face, centre, radius // 2, (int(rng.integers(200)),) * 3, -1, cv2.LINE_AA)


def _draw_slots(rng: Generator, face: Pixels, top_of_row: float) -> None:
    inset, half = rng.uniform(0.2, 0.3), rng.uniform(0.03, 0.07)
    y, grey = top_of_row - rng.uniform(0.06, 0.13), (int(rng.integers(120)),) * 3
    for x in inset, 1 - inset:
        fill_box(face, (x - half, y, x + half, y + 0.06), grey)
        if rng.random() < 0.5:
            fill_box(face, (x - half, 0.9, x + half, 0.95), grey)


def _draw_captions(rng: Generator, face: Pixels, layout: Layout, foreground: Colour) -> None:
    for top, bottom in (0.06, layout.rows[0][0] - 0.06), (layout.rows[-1][1] + 0.06, 0.95):
        if rng.random() < layout.caption_probability and bottom - top > 0.06:
            colour = foreground if rng.random() < 0.5 else sample_colour(rng, 0, 180)
            if rng.random() < 0.25:
                band = (0, 0, 1, bottom + 0.02) if top < 0.5 else (0, top - 0.02, 1, 1)
                fill_box(face, band, colour)
                colour = WHITE
            middle, half = 0.5, rng.uniform(0.15, 0.35)
            caption = sample_word(rng) + (
                f" {rng.integers(99):02}" if rng.random() < 0.2 else sample_word(rng)
            )
            if rng.random() < 0.2:  # an expiry date
                caption, half = f"{rng.integers(1, 13):02}-{rng.integers(40):02}", half / 1.7
                middle = rng.uniform(0.5, 0.75)
            mask = render_text(caption, sample_font(rng, "sign"))
            draw_mask(face, mask, (middle - half, top, middle + half, bottom), colour)
    for left in 0.04, 0.85:
        if layout.rows[0][0] > 0.24 and rng.random() < layout.caption_probability / 2:
            fill_box(face, (left, 0.07, left + 0.11, 0.22), sample_colour(rng))


def _add_lighting_and_holder(
    rng: Generator, face: Pixels, has_frame_text: bool
) -> tuple[Pixels, int]:
    """Return the unevenly lit BGRA plate, with or without a holder, and its margin in pixels."""
    height, width = face.shape[:2]
    light: Array = cv2.resize(rng.uniform(0.8, 1.08, (3, 3)).astype(np.float32), (width, height))
    if rng.random() < 0.25:  # dirt
        light *= cv2.resize(rng.uniform(0.6, 1.1, (7, 20)).astype(np.float32), (width, height))
    if rng.random() < 0.25:
        light[: int(height * rng.uniform(0.1, 0.5))] *= rng.uniform(0.45, 0.8)
    margin = width // 14
    pixels = np.zeros((height + 2 * margin, width + 2 * margin, 4), np.uint8)
    grey = int(rng.integers(10, 60) if rng.random() < 0.75 else rng.integers(120, 230))
    pixels[..., :3] = grey
    rim, footer_height = 0, 0
    if rng.random() < 0.6:
        rim = int(rng.integers(1, margin // 2 + 1))
        footer_height = int(rng.integers(margin - rim))
    pixels[
        margin - rim : margin + height + rim + footer_height, margin - rim : margin + width + rim, 3
    ] = 255
    inside = pixels[margin : margin + height, margin : margin + width, :3]
    inside[:] = cv2.multiply(face, cv2.merge([light] * 3), dtype=cv2.CV_8U)
    if has_frame_text and rim and rng.random() < 0.6:
        fill_box(inside, (0, 0.87, 1, 1), (grey,) * 3)
        fill_box(inside, (0, 0, 1, rng.uniform(0.03, 0.1)), (grey,) * 3)
        dealer_mask = render_text(
            f"{sample_word(rng)} {sample_word(rng)}".upper(), sample_font(rng, "sign")
        )
        draw_mask(inside, dealer_mask, (0.15, 0.89, 0.85, 0.99), (255 - grey,) * 3)
    elif rim and footer_height > margin / 2:
        dealer_mask = render_text(
            f"{sample_word(rng)} {sample_word(rng)}".upper(), sample_font(rng, "sign")
        )
        below = pixels[margin + height : margin + height + rim + footer_height, margin:-margin]
        draw_mask(below, dealer_mask, (0.15, 0.2, 0.85, 0.85), (255 - grey,) * 3)
    if rng.random() < 0.1:
        for margin_pixels in pixels[:, : margin - rim], pixels[:, margin + width + rim :]:
            if rng.random() < 0.7:
                _draw_neighbour(rng, margin_pixels)
    return pixels, margin


def _draw_neighbour(rng: Generator, margin_pixels: Pixels) -> None:
    """Draw a character that belongs to an adjacent sticker, vehicle lettering or plate."""
    background, foreground = (
        (WHITE, BLACK) if rng.random() < 0.6 else (sample_colour(rng), sample_colour(rng))
    )
    top, height = rng.uniform((0.2, 0.3), (0.4, 0.5))
    fill_box(margin_pixels, (0, top - 0.1, 1, top + height + 0.08), background)
    mask = render_text(sample_characters(rng, LATIN + DIGITS), sample_font(rng, "plate"))
    draw_mask(
        margin_pixels,
        mask,
        (rng.uniform(0, 0.2), top, rng.uniform(0.8, 1), top + height),
        foreground,
    )
