"""Drawing of detection results."""

from collections.abc import Iterable

import numpy as np

from clpd.common.arrays import Pixels
from clpd.detection.results import Plate
from clpd.imaging.decode import EncodedImage
from clpd.imaging.drawing import AMBER, draw_outline
from clpd.imaging.inputs import ImageInput, read_image_input
from clpd.schemas.responses import PlateResponse


def draw_plates(
    image: ImageInput, plates: Iterable[Plate | PlateResponse], *, rgb: bool = False
) -> Pixels:
    """Return a copy of `image` with each plate's outline, text lines and caption drawn on it.

    The caption is the text and its confidence, or the plate's confidence if it has no text.

    Args:
        image: The image in which the plates were detected.
        plates: The result of `Detector.detect`, or the `plates` of a client's response.
        rgb: Whether an input array and the result are RGB instead of BGR.

    Returns:
        Height x width x 3, uint8, with the EXIF orientation applied.
    """
    source = read_image_input(image, rgb)
    pixels = EncodedImage(source).decode() if isinstance(source, bytes) else source.copy()
    for plate in plates:
        for line in plate.lines or ():
            draw_outline(pixels, np.asarray(line.corners), colour=AMBER)
        caption = (
            f"{plate.text} {plate.text_confidence:.2f}" if plate.text else f"{plate.confidence:.2f}"
        )
        draw_outline(pixels, np.asarray(plate.corners), caption)
    return pixels[..., ::-1].copy() if rgb else pixels
