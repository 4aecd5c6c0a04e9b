"""Synthetic lettering on vehicles that is not a plate: phone numbers and stickers, as BGRA."""

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Pixels
from clpd.synthetic.layouts import BLACK, BLUE, RED, WHITE, YELLOW
from clpd.synthetic.lettering import (
    draw_mask,
    render_text,
    sample_characters,
    sample_colour,
    sample_font,
)
from clpd.synthetic.sampling import choose_weighted
from clpd.text.alphabet import DIGITS

# "#" is a random digit.
_PHONE_PATTERNS = {
    "###-####": 4, "###-###-####": 2, "(###) ###-####": 1, "1-800-###-####": 1, "###.###.####": 1,
    "0#### ######": 1, "0800 ### ###": 1, "06 ## ## ## ##": 1, "+## ### ### ###": 1,
    "TEL ###-####": 1, "Tel. 0### ######": 1, "CALL ###-####": 1, "9#########": 1,
}  # fmt: skip
_STICKER_TEXTS = (
    "BABY ON BOARD|KEEP DISTANCE|LONG VEHICLE|HORN OK PLEASE|STUDENT DRIVER|FOR SALE|WIDE LOAD|"
    "AIR BRAKE|4x4|24/7|24 HOURS|V8 TURBO|2.0 TDI|MAX #0 km/h|UNIT ###|No. ##|##.# FM|EURO 6|"
    "SINCE 19##|VOTE 20##|www.example.com|USDOT #######|GVW ##000 KG"
)
_PANEL_COLOURS = (YELLOW, BLACK), (WHITE, BLACK), (WHITE, RED), (BLUE, WHITE), (BLACK, WHITE)


def draw_phone_number(rng: Generator) -> Pixels:
    """Render a phone number, on a panel or directly on the bodywork."""
    return _draw_lettering(rng, choose_weighted(rng, _PHONE_PATTERNS))


def draw_sticker(rng: Generator) -> Pixels:
    """Render a bumper sticker, a fleet number or a model badge."""
    return _draw_lettering(rng, str(rng.choice(_STICKER_TEXTS.split("|"))))


def _draw_lettering(rng: Generator, pattern: str) -> Pixels:
    text = "".join(sample_characters(rng, DIGITS) if each == "#" else each for each in pattern)
    mask = render_text(text, sample_font(rng, "sign"), int(rng.integers(4)), int(rng.integers(3)))
    pad_x, pad_y = rng.integers((5, 5), (24, 18)).tolist()
    mask = np.pad(mask, [(pad_y, pad_y), (pad_x, pad_x)])
    background, foreground = _PANEL_COLOURS[rng.integers(len(_PANEL_COLOURS))]
    if rng.random() < 0.25:
        background, foreground = sample_colour(rng, 150), sample_colour(rng, 0, 110)
    has_panel = rng.random() < 0.75
    pixels = np.empty((*mask.shape, 4), np.uint8)
    pixels[:] = (*background, 255) if has_panel else (*foreground, 0)
    draw_mask(pixels, mask, (0, 0, 1, 1), foreground)
    if has_panel and rng.random() < 0.5:
        bottom_right = mask.shape[1] - 2, mask.shape[0] - 2
        cv2.rectangle(pixels, (1, 1), bottom_right, (*foreground, 255), int(rng.integers(1, 4)))
    return pixels
