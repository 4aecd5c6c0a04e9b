"""Rendering of one registration row from its pattern."""

import re
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from clpd.common.arrays import Array
from clpd.synthetic.layouts import (
    CHARACTER_CLASSES,
    EMBLEM_SYMBOLS,
    KOREAN_REGION,
    SEPARATOR_SYMBOLS,
)
from clpd.synthetic.lettering import GLYPH_HEIGHT, Typeface, render_plate_glyph, sample_characters
from clpd.text.alphabet import GAP, KOREAN_REGIONS

_PATTERN_TOKEN = re.compile(r"\[.*?]|\(.*?\)|.")
_SMALL_GLYPH_SCALE = 0.76
# Widths, in row heights.
_SEPARATOR_WIDTHS = {" ": 0.3, "-": 0.26, "·": 0.16, ".": 0.14, "!": 0.3}
_SEPARATOR_WIDTHS |= dict.fromkeys(EMBLEM_SYMBOLS, 0.5)


class Row(NamedTuple):
    text: str  # with a GAP between groups
    mask: Array
    centres: Array  # of the characters, as fractions of the width
    emblems: list[tuple[str, float, float]]  # (symbol, left, right), as fractions of the width


def draw_row(rng: Generator, pattern: str, typeface: Typeface) -> Row:
    """Sample a text for `pattern` (see Layout.patterns) and render it, GLYPH_HEIGHT high."""
    spacing = np.zeros((GLYPH_HEIGHT, typeface.spacing), np.uint8)
    gap_stretch = rng.uniform(0.7, 1.6)
    text, masks, emblems, cursor_x = "", [], [], 0
    centres: list[float] = []
    for part in _PATTERN_TOKEN.findall(pattern):
        if part in _SEPARATOR_WIDTHS:
            width = round(
                GLYPH_HEIGHT * _SEPARATOR_WIDTHS[part] * (gap_stretch if part == GAP else 1)
            )
            mask = _render_separator(part, width)
            text += GAP if part in SEPARATOR_SYMBOLS + GAP else ""
            if part in EMBLEM_SYMBOLS:
                emblems.append((part, cursor_x, cursor_x + width))
        else:
            characters = "".join(_sample_symbol(rng, symbol) for symbol in part.strip("[]()"))
            glyphs = [render_plate_glyph(character, typeface) for character in characters]
            mask = _stack_glyphs(rng, glyphs) if part[0] == "[" else _join_masks(glyphs, spacing)
            mask = _shrink_glyphs(mask) if part[0] == "(" else mask
            text += characters
            fractions = (np.arange(len(characters)) + 0.5) / len(characters)
            centres += [
                cursor_x + (0.5 if part[0] == "[" else x) * mask.shape[1] for x in fractions
            ]
        masks.append(mask)
        cursor_x += mask.shape[1] + typeface.spacing
    mask = _join_masks(masks, spacing)
    emblem_spans = [
        (kind, left / mask.shape[1], right / mask.shape[1]) for kind, left, right in emblems
    ]
    return Row(GAP.join(text.split()), mask, np.divide(centres, mask.shape[1]), emblem_spans)


def _sample_symbol(rng: Generator, symbol: str) -> str:
    if symbol == KOREAN_REGION:
        return str(rng.choice(KOREAN_REGIONS.split()))
    return sample_characters(rng, CHARACTER_CLASSES[symbol])


def _join_masks(masks: list[Array], spacing: Array) -> Array:
    return np.hstack([part for mask in masks for part in (spacing, mask)][1:])


def _stack_glyphs(rng: Generator, glyphs: list[Array]) -> Array:
    width, pitch = round(rng.uniform(0.28, 0.5) * GLYPH_HEIGHT), (GLYPH_HEIGHT + 3) // len(glyphs)
    kernel = np.ones(rng.integers(1, (4, 3)), np.uint8)
    mask = np.zeros((GLYPH_HEIGHT, width), np.uint8)
    for index, glyph in enumerate(glyphs):
        dilated = cv2.dilate(glyph, kernel)
        small = cv2.resize(dilated, (width, pitch - 3), interpolation=cv2.INTER_AREA)
        mask[index * pitch : (index + 1) * pitch - 3] = small
    return mask


def _shrink_glyphs(mask: Array) -> Array:
    small = cv2.resize(mask, None, None, 0.9, _SMALL_GLYPH_SCALE, cv2.INTER_AREA)
    return np.pad(small, [(GLYPH_HEIGHT - len(small), 0), (0, 0)])


def _render_separator(kind: str, width: int) -> Array:
    mask, middle = np.zeros((GLYPH_HEIGHT, width), np.uint8), GLYPH_HEIGHT // 2
    if kind in "-·":
        mask[middle - 2 : middle + 3, 1:-1] = 255
    elif kind == ".":
        mask[-5:, 1:] = 255
    elif kind == "!":
        mask[:, width // 2 : width // 2 + 2] = 255
    return mask
