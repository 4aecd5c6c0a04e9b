"""Drawing primitives, which modify BGR pixels in place."""

import cv2
import numpy as np

from clpd.common.arrays import Pixels, Quads

GREEN, AMBER, RED = (80, 230, 40), (0, 196, 255), (60, 60, 255)
_SHADOW_COLOUR = 0, 0, 0


def draw_outline(
    pixels: Pixels, corners: Quads, caption: str = "", colour: tuple[int, ...] = GREEN
) -> None:
    """Draw a quadrilateral, with a dot on its first corner and `caption` above it.

    Args:
        pixels: Height x width x 3. Line thickness and font size scale with its longer side.
        corners: 4 x 2, in pixels.
        caption: Drawn from left to right. OpenCV's font has no Chinese or Korean glyphs.
        colour: Blue, green and red, from 0 to 255.
    """
    thickness = max(round(max(pixels.shape[:2]) / 600), 1)
    points = np.floor(corners).astype(np.int32)
    cv2.polylines(pixels, [points], True, colour, thickness, cv2.LINE_AA)
    cv2.circle(pixels, points[0].tolist(), 2 * thickness, colour, -1, cv2.LINE_AA)
    font, font_scale = cv2.FONT_HERSHEY_SIMPLEX, 0.45 * thickness
    widths = [
        cv2.getTextSize(character, font, font_scale, thickness)[0][0] for character in caption
    ]
    left, top = points.min(0).tolist()
    x = max(min(left, pixels.shape[1] - sum(widths)), 0)
    y = max(top - 5 * thickness, 14 * thickness)
    # OpenCV would reverse a whole string that contains Arabic script, including its digits.
    for character, width in zip(caption, widths, strict=True):
        for offset, text_colour in (1, _SHADOW_COLOUR), (0, colour):
            origin = x + offset, y + offset
            cv2.putText(pixels, character, origin, font, font_scale, text_colour, thickness)
        x += width


def composite_layer(pixels: Pixels, layer: Pixels, gain: float = 1, bias: float = 0) -> None:
    """Alpha-composite `layer` onto `pixels`.

    Args:
        pixels: Height x width x 3.
        layer: Height x width x 4, BGRA.
        gain: Factor applied to the layer's colours.
        bias: Offset added to the layer's colours after `gain`, in 8-bit levels.
    """
    colours = cv2.convertScaleAbs(cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR), None, gain, bias)
    alpha = layer[..., 3] * np.float32(1 / 255)
    pixels[:] = cv2.blendLinear(colours, pixels, alpha, 1 - alpha)
