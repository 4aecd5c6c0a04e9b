"""Text rendering to uint8 masks, with whichever of the listed fonts are installed."""

import unicodedata
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from clpd.common.arrays import Array, Pixels
from clpd.synthetic.strokes import StrokeFont

Colour = tuple[int, int, int]  # blue, green, red
Box = tuple[float, float, float, float]

_FONT_SIZE = 48
GLYPH_HEIGHT = 36
# docs/training.md names the Debian packages. Pillow's built-in font is always available.
FONT_FILES = {
    "plate": "OSP-DIN.ttf RG2014B.ttf RG2014C.ttf RG2014D.ttf RG2014E.ttf BebasNeue-Regular.otf "
    "BebasNeue-Bold.otf RobotoCondensed-Regular.ttf RobotoCondensed-Medium.ttf "
    "RobotoCondensed-Bold.ttf B612Mono-Bold.otf B612Mono-Regular.otf DejaVuSansMono-Bold.ttf "
    "LiberationSans-Bold.ttf DejaVuSansCondensed.ttf osifont.ttf routed-gothic.ttf "
    "routed-gothic-narrow.ttf OCRB.otf allerta_medium.otf NationalPark-Heavy.otf "
    "LiberationSerif-Bold.ttf",
    "sign": "LiberationSans-Regular.ttf LiberationSans-Bold.ttf LiberationSerif-Bold.ttf "
    "LiberationMono-Bold.ttf LiberationSans-BoldItalic.ttf DejaVuSans.ttf DejaVuSansMono.ttf "
    "DejaVuSerif-Bold.ttf Roboto-Black.ttf Roboto-Medium.ttf lobster.otf LeagueSpartan-Bold.otf "
    "RG2014D.ttf RG2014E.ttf BebasNeue-Bold.otf OSP-DIN.ttf RobotoCondensed-Bold.ttf",
    "accented": "RobotoCondensed-Medium.ttf DejaVuSansCondensed.ttf LiberationSans-Bold.ttf",
    "cyrillic": "RobotoCondensed-Medium.ttf RobotoCondensed-Bold.ttf osifont.ttf "
    "LiberationSans-Bold.ttf",
    "arabic": "NotoSansArabic-Bold.ttf NotoNaskhArabic-Bold.ttf DejaVuSans-Bold.ttf titr.ttf",
    "bengali": "NotoSansBengali-Bold.ttf",
    "thai": "Garuda-Bold.ttf NotoSansThai-Bold.ttf",
    "cjk": "wqy-microhei.ttc wqy-zenhei.ttc NotoSansCJK-Regular.ttc NotoSansCJK-Bold.ttc",
    "hangul": "NanumGothicBold.ttf NanumBarunGothicBold.ttf NanumSquareB.ttf NanumSquareRoundB.ttf "
    "wqy-microhei.ttc NotoSansCJK-Bold.ttc",
}
# Each script's first code point.
_SCRIPTS = {
    0xC0: "accented", 0x400: "cyrillic", 0x600: "arabic", 0x980: "bengali", 0xE00: "thai",
    0x2E00: "cjk", 0xAC00: "hangul",
}  # fmt: skip
_STROKE_FONT_COUNT, _STROKE_FONT_PROBABILITY = 400, 0.55
_DIAERESIS = "\u0308"
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@cache
def load_installed_fonts(family: str) -> list[Font]:
    """Return the installed fonts of `family`, a key of FONT_FILES."""
    fonts: list[Font] = []
    for name in FONT_FILES[family].split():
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC))
    return fonts


@cache
def load_builtin_font() -> Font:
    return ImageFont.load_default(_FONT_SIZE)


def sample_font(rng: Generator, family: str) -> Font:
    fonts = [*load_installed_fonts(family), load_builtin_font()]
    return fonts[rng.integers(len(fonts))]


def sample_characters(rng: Generator, characters: str, count: int = 1) -> str:
    """Return `count` of `characters`, sampled with replacement."""
    return "".join(characters[index] for index in rng.integers(len(characters), size=count))


@cache
def _render_glyph(character: str, font: Font) -> Array:
    canvas = Image.new("L", (max(round(font.getlength(character)), 1), _FONT_SIZE * 2))
    ImageDraw.Draw(canvas).text((0, _FONT_SIZE * 1.4), character, 255, font, anchor="ls")
    return np.asarray(canvas)


def _get_script_fonts(character: str) -> list[Font]:
    scripts = [name for start, name in _SCRIPTS.items() if ord(character) >= start]
    return load_installed_fonts(scripts[-1]) if scripts else []


def _is_plain_latin(character: str) -> bool:
    return unicodedata.normalize("NFD", character).rstrip(_DIAERESIS).isascii()


def can_draw(character: str) -> bool:
    """Return whether an installed font covers the script of `character`."""
    return _is_plain_latin(character) or bool(_get_script_fonts(character))


def _select_font(character: str, latin: Font, font_index: int = 0) -> Font:
    """Return a font for the script of `character`, or `latin` if it needs none."""
    fonts = _get_script_fonts(character)
    return fonts[font_index % len(fonts)] if fonts else latin


def _trim_mask(mask: Array) -> Array:
    x, y, width, height = cv2.boundingRect(mask)
    return mask[y : y + height, x : x + width] if width else mask


def render_text(text: str, font: Font, spacing: int = 0, dilation: int = 0) -> Array:
    """Return the trimmed mask of one line. `spacing` and `dilation` are in pixels."""
    gap = np.zeros((_FONT_SIZE * 2, spacing + dilation + 1), np.uint8)
    parts = [gap]
    for character in text:
        parts += [_render_glyph(character, _select_font(character, font)), gap]
    mask: Array = np.hstack(parts)
    if dilation:
        mask = cv2.dilate(mask, np.ones((dilation + 1, dilation + 1), np.uint8))
    return _trim_mask(mask)


class Typeface(NamedTuple):
    """The font and metrics, in pixels, that all characters of one plate share."""

    font: Font | StrokeFont
    script_font_index: int  # selects the font of a non-Latin script
    pitch: int | None  # the character width, or None for proportional widths
    spacing: int


def sample_typeface(rng: Generator) -> Typeface:
    is_stroked = rng.random() < _STROKE_FONT_PROBABILITY
    font = (
        StrokeFont(int(rng.integers(_STROKE_FONT_COUNT)))
        if is_stroked
        else sample_font(rng, "plate")
    )
    pitch = round(0.55 * GLYPH_HEIGHT) if rng.random() < 0.6 else None
    return Typeface(font, int(rng.integers(1, 21)), pitch, int(rng.integers(2, 8)))


def render_plate_glyph(character: str, typeface: Typeface) -> Array:
    """Return the mask of `character`, GLYPH_HEIGHT pixels high."""
    font, font_index = typeface.font, 0
    if not _is_plain_latin(character):
        font, font_index = load_builtin_font(), typeface.script_font_index
    mask = _render_normalized_glyph(character, font, font_index)
    if typeface.pitch is None or font_index:
        return mask
    if (
        padding := typeface.pitch - mask.shape[1]
    ) > 0.35 * typeface.pitch:  # pad a 1; do not widen it
        return cv2.copyMakeBorder(
            mask, 0, 0, padding // 2, padding - padding // 2, cv2.BORDER_CONSTANT
        )
    return cv2.resize(mask, (typeface.pitch, GLYPH_HEIGHT))


@cache
def _render_normalized_glyph(character: str, font: Font | StrokeFont, font_index: int) -> Array:
    base, *diacritics = list(unicodedata.normalize("NFD", character))
    if diacritics == [_DIAERESIS]:  # plates shorten the letter to fit the dots
        letter = _render_normalized_glyph(base, font, font_index)
        mask = np.pad(cv2.resize(letter, (letter.shape[1], GLYPH_HEIGHT - 8)), [(8, 0), (0, 0)])
        for x_fraction in 0.22, 0.78:
            cv2.circle(mask, (int(x_fraction * mask.shape[1]), 2), 3, 255, -1)
        return mask
    if isinstance(font, StrokeFont):
        mask = _trim_mask(font.render_glyph(character, 2 * GLYPH_HEIGHT))
    else:
        mask = _trim_mask(_render_glyph(character, _select_font(character, font, font_index)))
    if unicodedata.bidirectional(character) in ("AL", "AN") or "\u06f0" <= character <= "\u06f9":
        padding = max(round(0.6 * _FONT_SIZE) - len(mask), 0)  # height distinguishes these glyphs
        mask = np.pad(mask, [(padding - padding // 2, padding // 2), (1, 1)])
    width = np.clip(round(mask.shape[1] * GLYPH_HEIGHT / len(mask)), 3, round(0.8 * GLYPH_HEIGHT))
    if unicodedata.east_asian_width(character) == "W":  # narrowing thins the strokes
        kernel = np.ones((1 + font_index % 3 // 2, 1 + font_index % 5 // 2), np.uint8)
        mask, width = cv2.dilate(mask, kernel), 19 + font_index // 3
    return cv2.resize(mask, (int(width), GLYPH_HEIGHT), interpolation=cv2.INTER_AREA)


def draw_mask(canvas: Pixels, mask: Array, box: Box, colour: Colour) -> None:
    """Blend `colour` into `canvas` through `mask`, resized to `box` (xyxy, as size fractions)."""
    height, width = canvas.shape[:2]
    left, top = max(round(box[0] * width), 0), max(round(box[1] * height), 0)
    area = canvas[top : round(box[3] * height), left : round(box[2] * width)]
    if area.size:
        resized = cv2.resize(mask, area.shape[1::-1], interpolation=cv2.INTER_AREA)
        alpha = resized * np.float32(1 / 255)
        colour_layer = cv2.add(np.zeros_like(area), (*colour, 255))
        area[:] = cv2.blendLinear(colour_layer, area, alpha, 1 - alpha)


def fill_box(canvas: Pixels, box: Box, colour: Colour) -> None:
    draw_mask(canvas, np.full((1, 1), 255, np.uint8), box, colour)


def sample_colour(rng: Generator, low: int = 0, high: int = 256) -> Colour:
    """Return a colour whose channels are uniform in [`low`, `high`)."""
    blue, green, red = map(int, rng.integers(low, high, 3))
    return blue, green, red
