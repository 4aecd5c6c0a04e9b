"""Procedural stroke fonts in the style of embossed plates, which few installed fonts resemble."""

from dataclasses import dataclass

import cv2
import numpy as np

from clpd.common.arrays import Array

# A character's shapes are separated by "|", and a shape's strokes by ",". A point is its x (0 to 6)
# and y (0 to c) in hexadecimal; "r" rounds the corner there.
_SKELETONS = {
    "A": "0c 30 6c,18 58|0c 00r 60r 6c,07 67|0c 20 40 6c,19 59",
    "B": "00 0c,00 50r 56r 06,06 66r 6cr 0c|10 1c,00 60r 66r 16,16 66r 6cr 0c"
    "|00 0c,00 60r 66r 06,06 66r 6cr 0c",
    "C": "63 60r 00r 0cr 6cr 69|60 00r 0cr 6c|62 60r 00r 0cr 6cr 6a",
    "D": "00 0c,00 60r 6cr 0c|10 1c,00 60r 6cr 0c",
    "E": "60 00 0c 6c,06 56|60 00 0c 6c,06 46",
    "F": "60 00 0c,06 56|60 00 0c,06 46",
    "G": "63 60r 00r 0cr 6cr 66 36|60 00r 0cr 6c 66 36|62 60r 00r 0cr 6cr 67 47",
    "H": "00 0c,60 6c,06 66",
    "I": "30 3c|30 3c,10 50,1c 5c",
    "J": "60 6cr 0cr 09|20 60 6cr 0cr 0a|50 5cr 1c",
    "K": "00 0c,60 08,25 6c|00 0c,60 16 6c,06 16|00 0c,06 26,60 26 6c",
    "L": "00 0c 6c",
    "M": "0c 00 38 60 6c|0c 00 35 60 6c|0c 00 3b 60 6c|0c 00 37 60 6c|0c 10 39 50 6c",
    "N": "0c 00 6c 60|00 0c,60 6c,01 6b",
    "O": "06 00r 60r 6cr 0cr 06|06 00r 60r 6cr 0cr 06|07 10r 50r 67 6cr 0cr 07",
    "P": "0c 00 60r 67r 07|0c 00 60r 66r 06",
    "Q": "06 00r 60r 6cr 0cr 06,38 6c|06 00r 60r 6cr 0cr 06,39 6d|06 00r 60r 6br 0br 06,39 4d",
    "R": "0c 00 60r 66r 06,36 6c|0c 00 60r 66r 06,06 66r 6c|0c 00 60r 67r 07,27 6c",
    "S": "63 60r 00r 05r 67r 6cr 0cr 09|60 00r 06r 66r 6cr 0c|62 60r 00r 06r 66r 6cr 0cr 0a",
    "T": "00 60,30 3c",
    "U": "00 0cr 6cr 60",
    "V": "00 3c 60|00 06 3c 66 60",
    "W": "00 1c 34 5c 60|00 0c 36 6c 60|00 1c 31 5c 60|00 0c 38 6c 60",
    "X": "00 6c,60 0c",
    "Y": "00 36 60,36 3c|00 37 60,37 3c|00 35 60,35 3c|00 37 60,37 3c,1c 5c"
    "|00 38 60,38 3c|00 02 38 62 60,38 3c",
    "Z": "00 60 0c 6c|00 60 62 0a 0c 6c",
    "0": "06 00r 60r 6cr 0cr 06|06 00r 60r 6cr 0cr 06|06 00r 60r 6cr 0cr 06"
    "|40 00r 0cr 6cr 64|06 00r 60r 6cr 0cr 06,53 19",
    "1": "30 3c|13 40 4c|03 30 3c,0c 6c|22 30 3c,1c 5c|20 40 4c",
    "2": "03 00r 60r 65r 0b 0c 6c|03 00r 60r 65r 07r 0c 6c|02 00r 60r 64r 0c 6c",
    "3": "02 00r 60r 66r 26,26 66r 6cr 0cr 0a|00 60 25 65r 6cr 0cr 0a|00 60r 66r 26,26 66r 6cr 0c",
    "4": "5c 50 09 69|30 09 69,56 5c|4c 40 08 68|10 08 68,53 5c",
    "5": "60 00 05 65r 6cr 0cr 0a|60 10 06 24 64r 6cr 0cr 09|60 00 05 65r 6cr 0c",
    "6": "62 60r 00r 0cr 6cr 65r 05|40 06r 0cr 6cr 65r 15|50 00r 0cr 6cr 65r 05",
    "7": "00 60 2c|02 00 60 2c|00 60 35r 2c",
    "8": "36 06r 00r 60r 66r 36 06r 0cr 6cr 66r 36|35 15r 10r 50r 55r 35 05r 0cr 6cr 65r 35",
    "9": "0a 0cr 6cr 60r 00r 07r 67|2c 66r 60r 00r 07r 57|1c 6cr 60r 00r 07r 67",
}
_CURVE_PARAMETERS = np.linspace(0, 1, 7)[:, None]
_SUBPIXEL_BITS = 3


@dataclass(frozen=True)
class StrokeFont:
    """A font for A-Z and 0-9 whose weight, proportions and shapes derive from `seed`."""

    seed: int

    def render_glyph(self, character: str, height: int) -> Array:
        """Return the mask of `character`, `height` pixels high."""
        rng = np.random.default_rng(self.seed)
        weight, width, radius = rng.uniform((0.075, 0.3, 1.2), (0.19, 0.5, 4.2))
        letter_o_stretch = rng.choice([1, 1.2])
        waist = rng.uniform(5.2, 7)
        shapes = _SKELETONS[character].split("|")
        shape = shapes[np.random.default_rng([self.seed, ord(character)]).integers(len(shapes))]
        stretch = {"M": 1.2, "W": 1.3, "O": letter_o_stretch}.get(character, 1)
        stroke_width = weight * height
        scale = np.array([width * stretch * height / 6, (height - stroke_width) / 12])
        mask = np.zeros((height, round(6 * scale[0] + 2 * stroke_width)), np.uint8)
        for stroke in shape.split(","):
            path = _build_path(stroke.split(), radius)
            path[:, 1] += (waist - 6) * (1 - np.abs(path[:, 1] - 6) / 6)
            points = (path * scale + (stroke_width, stroke_width / 2)) * 2**_SUBPIXEL_BITS
            line = [points.astype(np.int32)]
            cv2.polylines(
                mask, line, False, 255, round(stroke_width) - 1, cv2.LINE_AA, _SUBPIXEL_BITS
            )
        return mask


def _build_path(tokens: list[str], radius: float) -> Array:
    points = np.array([[int(token[0], 16), int(token[1], 16)] for token in tokens], float)
    path = []
    for index, (token, corner) in enumerate(zip(tokens, points, strict=True)):
        if not token.endswith("r"):
            path.append(corner[None])
            continue
        ends = []
        for other in index - 1, index + 1:
            edge = points[other] - corner
            # Two adjacent rounded corners each get half of the edge.
            max_fraction = 0.5 if tokens[other].endswith("r") else 1
            ends.append(corner + edge * min(max_fraction, radius / np.hypot(*edge)))
        path.append(
            (1 - _CURVE_PARAMETERS) ** 2 * ends[0]
            + 2 * _CURVE_PARAMETERS * (1 - _CURVE_PARAMETERS) * corner
        )
        path[-1] += _CURVE_PARAMETERS**2 * ends[1]
    return np.concatenate(path)
