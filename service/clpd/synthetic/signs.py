"""Synthetic hard negatives as BGRA patches: signs, labels, badges, grilles and camera overlays."""

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array, Pixels
from clpd.synthetic.lettering import (
    Colour,
    draw_mask,
    render_text,
    sample_characters,
    sample_colour,
    sample_font,
)
from clpd.synthetic.sampling import choose_weighted
from clpd.synthetic.vehicle_lettering import draw_phone_number, draw_sticker

_WORDS = (
    "exit stop parking police taxi hotel open sale road street avenue bus only entrance "
    "danger office market cafe bank way one no private service centre north station slow "
    "caution push pull welcome fire turbo hybrid sport limited motors express toilet info"
)
_CAMERA_NAMES = (
    "CAM Camera CH IPC Gate Front Door Garage Driveway Entrance Lot Yard Channel Lobby DVR"
)
_WEEKDAYS = "Mon Tue Wed Thu Fri Sat Sun"
_LIT_WORDS = "TAXI TAXI Taxi 出租 出租车 空车 TAXI出租 FREE BUS POLICE VACANT"
_BACKLIGHT_COLOURS = (
    (255, 255, 255),
    (150, 240, 255),
    (60, 200, 255),
    (200, 255, 190),
    (255, 240, 200),
)
_BOARD_COLOURS = [
    (235, 235, 235),
    (150, 70, 20),
    (60, 120, 20),
    (30, 30, 190),
    (40, 200, 240),
    (25,) * 3,
]


def sample_word(rng: Generator) -> str:
    if rng.random() < 0.4:
        text = str(rng.choice(_WORDS.split()))
    else:
        count = rng.integers(2, 5)
        text = "".join(
            sample_characters(rng, "bcdfghklmnprstvw") + sample_characters(rng, "aeiou")
            for _ in range(count)
        )
    return (text.upper(), text.title(), text)[rng.choice(3, p=[0.55, 0.35, 0.1])]


def _sample_ideographs(rng: Generator, min_count: int, count_limit: int) -> str:
    return "".join(map(chr, rng.integers(0x4E00, 0x6000, rng.integers(min_count, count_limit))))


def _sample_phrase(rng: Generator) -> str:
    kind = rng.random()
    if kind < 0.15:
        return _sample_ideographs(rng, 2, 7)
    if kind < 0.22:
        return "-".join(sample_characters(rng, "0123456789", count) for count in (3, 3, 4))
    if kind < 0.28:
        return str(rng.integers(1, 400))
    if kind < 0.31:
        return f"{rng.integers(5, 12)}:{sample_characters(rng, '03')}0-{rng.integers(12, 24)}:00"
    return " ".join(sample_word(rng) for _ in range(rng.integers(1, 3)))


def _sample_overlay_text(rng: Generator) -> str:
    year, month, day, hour, minute, second = rng.integers(
        [2005, 1, 1, 0, 0, 0], [2035, 13, 29, 24, 60, 60]
    )
    separator = sample_characters(rng, "--//.")
    parts = [str(year), f"{month:02}", f"{day:02}"]
    date = separator.join(parts if rng.random() < 0.5 else parts[::-1])
    time = f"{hour:02}:{minute:02}:{second:02}"
    camera_name = str(rng.choice(_CAMERA_NAMES.split()))
    camera_name = camera_name.upper() if rng.random() < 0.5 else camera_name
    name = (
        f"{camera_name}{sample_characters(rng, '  -_')}{rng.integers(1, 33):0{rng.integers(1, 3)}}"
    )
    choices = [
        f"{date} {time}",
        f"{date} {rng.choice(_WEEKDAYS.split())} {time}",
        date,
        time,
        f"{time} {sample_characters(rng, 'AP')}M",
        name,
        name,
        f"{name} {sample_word(rng)}",
        f"{rng.integers(130)} KM/H",
    ]
    return choices[rng.integers(len(choices))]


def _render_panel(
    mask: Array, foreground: Colour, board: Colour | None, pad_xy: tuple[int, int]
) -> Pixels:
    padded = np.pad(mask, [(pad_xy[1],) * 2, (pad_xy[0],) * 2])
    pixels = np.empty((*padded.shape, 4), np.uint8)
    pixels[:] = (*board, 255) if board else (*foreground, 0)
    draw_mask(pixels, padded, (0, 0, 1, 1), foreground)
    return pixels


def draw_overlay(rng: Generator) -> Pixels:
    """Render a camera's timestamp or name: plain, outlined, or on a bar."""
    mask = render_text(
        _sample_overlay_text(rng), sample_font(rng, "sign"), dilation=int(rng.integers(3))
    )
    foreground = [(255,) * 3, (255,) * 3, (255,) * 3, (0, 230, 255), (0,) * 3][rng.integers(5)]
    contrast = (0, 0, 0) if any(foreground) else (255, 255, 255)
    pad = int(rng.integers(5, 20))
    pixels = _render_panel(mask, foreground, contrast, (pad, pad))
    style = rng.random()
    if style < 0.3:
        pixels = _render_panel(mask, foreground, None, (pad, pad))
    elif style < 0.6:
        pixels[..., 3] = cv2.dilate(np.pad(mask, pad), np.ones((7, 7), np.uint8))
    return pixels


def draw_sign(rng: Generator) -> Pixels:
    """Render one to three lines of text on a board, or without one, as on a badge or a van."""
    font = sample_font(rng, "sign")
    count = rng.choice([1, 2, 3], p=[0.6, 0.3, 0.1])
    masks = [render_text(_sample_phrase(rng), font, int(rng.integers(6))) for _ in range(count)]
    width = max(mask.shape[1] for mask in masks)
    gaps = [width - mask.shape[1] for mask in masks]
    padded = [np.pad(m, [(5, 5), (g // 2, g - g // 2)]) for m, g in zip(masks, gaps, strict=True)]
    board = (
        _BOARD_COLOURS[rng.integers(len(_BOARD_COLOURS))]
        if rng.random() < 0.7
        else sample_colour(rng)
    )
    foreground = sample_colour(rng, 0, 70) if sum(board) > 400 else sample_colour(rng, 200)
    pad = int(rng.integers(4, 40)), int(rng.integers(2, 28))
    if rng.random() < 0.35:
        return _render_panel(np.vstack(padded), foreground, None, pad)
    pixels = _render_panel(np.vstack(padded), foreground, board, pad)
    if rng.random() < 0.5:
        cv2.rectangle(
            pixels, (3, 3), (pixels.shape[1] - 4, pixels.shape[0] - 4), (*foreground, 255), 2
        )
    return pixels


def draw_grille(rng: Generator) -> Pixels:
    """Render periodic bars: a grille, a vent, a fence or a row of windows."""
    period = int(rng.integers(8, 30))
    bars = np.arange(period * rng.integers(5, 12)) % period < period * rng.uniform(0.3, 0.7)
    mask = np.tile(bars * np.uint8(255), (int(len(bars) / rng.uniform(1.5, 5)), 1))
    if rng.random() < 0.4:
        mask[np.arange(len(mask)) % period < period / 3] = 0
    dark, light = sample_colour(rng, 10, 60), sample_colour(rng, 170, 240)
    return _render_panel(mask, *((dark, light) if rng.random() < 0.6 else (light, dark)), (6, 6))


def draw_lit_sign(rng: Generator) -> Pixels:
    """Render a backlit sign, as on a taxi's roof or over a bus's windscreen."""
    text = str(rng.choice(_LIT_WORDS.split())) if rng.random() < 0.6 else _sample_phrase(rng)
    mask = render_text(text, sample_font(rng, "sign"), int(rng.integers(8)), int(rng.integers(3)))
    backlight = _BACKLIGHT_COLOURS[rng.integers(len(_BACKLIGHT_COLOURS))]
    dark = sample_colour(rng, 0, 130)
    pad = int(rng.integers(8, 50)), int(rng.integers(5, 20))
    pixels = _render_panel(
        mask, *((dark, backlight) if rng.random() < 0.7 else (backlight, dark)), pad
    )
    height, width = pixels.shape[:2]
    slope = int(rng.uniform(0, 0.5) * pad[0])
    shape = np.zeros((height, width), np.uint8)
    outline = np.array([(slope, 0), (width - slope, 0), (width, height), (0, height)])
    pixels[..., 3] = cv2.fillConvexPoly(shape, outline, 255)
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 3)))


def draw_two_tone_sign(rng: Generator) -> Pixels:
    """Render two adjacent fields, as on a taxi's roof. They resemble a plate with a side band."""
    font, fields = sample_font(rng, "sign"), []
    is_bilingual = rng.random() < 0.6
    light = _BACKLIGHT_COLOURS[0] if rng.random() < 0.6 else sample_colour(rng, 190)
    dark = _BOARD_COLOURS[rng.integers(1, 4)] if rng.random() < 0.7 else sample_colour(rng, 0, 150)
    texts = [
        str(rng.choice(_LIT_WORDS.split())) if rng.random() < 0.6 else sample_word(rng)[:6],
        _sample_ideographs(rng, 2, 4) if is_bilingual else _sample_phrase(rng)[:6],
    ]
    for text, board in zip(rng.permutation(texts), (light, dark), strict=True):
        foreground = sample_colour(rng, 200)
        if board is light:
            foreground = (
                _BOARD_COLOURS[rng.integers(1, 4)]
                if rng.random() < 0.6
                else sample_colour(rng, 0, 170)
            )
        mask = render_text(text, font, int(rng.integers(2, 12)), int(rng.integers(3)))
        if rng.random() < 0.4:
            caption = render_text(_sample_phrase(rng) + _sample_phrase(rng), font)
            mask = np.vstack(
                [np.pad(mask, [(0, 5), (0, 0)]), cv2.resize(caption, (mask.shape[1], 9))]
            )
        field = _render_panel(
            mask, foreground, board, (int(rng.integers(4, 20)), int(rng.integers(4, 20)))
        )
        fields.append(cv2.resize(field, (int(rng.integers(60, 140)), 64)))
    left, right = fields[:: rng.choice([1, -1])]
    pixels, seam = np.hstack([left, right]), left.shape[1]
    wedge = np.array([(seam, 0), (seam, 64), (seam + rng.integers(20), rng.choice([0, 64]))])
    cv2.fillConvexPoly(pixels, wedge, left[0, 0].tolist())
    return pixels


def draw_goods_label(rng: Generator) -> Pixels:
    """Render a bar code and lines of text, as on a parcel, a shelf or a windscreen."""
    width, font = int(rng.integers(200, 400)), sample_font(rng, "sign")
    runs = rng.integers(1, 5, rng.integers(24, 70))
    bars = np.repeat(np.arange(len(runs)) % 2 * 255, runs).astype(np.uint8)
    rows: list[Array] = [np.tile(bars, (max(2, int(len(bars) * rng.uniform(0.08, 0.4))), 1))]
    for _ in range(rng.integers(4)):
        text = sample_characters(rng, "0123456789", int(rng.integers(8, 15)))
        text = text if rng.random() < 0.5 else f"{_sample_phrase(rng)} {_sample_phrase(rng)}"
        rows.insert(rng.integers(len(rows) + 1), render_text(text, font))
    for index, row in enumerate(rows):
        scale = rng.uniform(0.55, 1) * min(width / row.shape[1], 0.3 * width / len(row))
        row = cv2.resize(row, None, None, scale, scale, cv2.INTER_AREA)
        gap = width + 1 - row.shape[1]
        left = int(rng.integers(gap))
        rows[index] = np.pad(row, [(3, 3), (left, gap - left)])
    background = _BOARD_COLOURS[4] if rng.random() < 0.15 else sample_colour(rng, 200)
    pad = int(rng.integers(4, 30)), int(rng.integers(2, 16))
    return _render_panel(np.vstack(rows), sample_colour(rng, 0, 60), background, pad)


_HARD_NEGATIVE_WEIGHTS = {
    draw_sign: 0.38,
    draw_overlay: 0.26,
    draw_lit_sign: 0.09,
    draw_two_tone_sign: 0.15,
    draw_goods_label: 0.07,
    draw_grille: 0.05,
    draw_phone_number: 0.12,
    draw_sticker: 0.06,
}


def draw_hard_negative(rng: Generator) -> Pixels:
    """Render a hard negative of a random kind."""
    return choose_weighted(rng, _HARD_NEGATIVE_WEIGHTS)(rng)
