"""Renders street.jpg, the sample image of the manual and the web page, and example.jpg."""

from pathlib import Path

import cv2

from clpd import Detector, draw_plates
from clpd.synthetic.scenes import Car, draw_street

docs_directory = Path(__file__).parent
cars = [
    Car((830, 190), 62, "north-america", -4),
    Car((545, 215), 58, "two-row", 2),
    Car((215, 250), 112, "europe", 7),
]
pixels = draw_street(12, (1000, 400), cars).pixels
for path in (
    docs_directory / "street.jpg",
    docs_directory.parent / "service/clpd/server/page/sample.jpg",
):
    cv2.imwrite(str(path), pixels)

plates = Detector().detect(docs_directory / "street.jpg", read=True)
figure = cv2.copyMakeBorder(
    draw_plates(pixels, plates), 0, 84, 0, 0, cv2.BORDER_CONSTANT, value=(40, 40, 40)
)
for plate in plates:
    height, width = plate.crop.shape[:2]
    left = int(plate.corners[:, 0].mean() - width / 2)
    figure[410 : 410 + height, left : left + width] = plate.crop
cv2.imwrite(str(docs_directory / "example.jpg"), figure)
