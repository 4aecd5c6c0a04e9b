"""The JPEG images that the benchmarks time."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.conditions import Sources, create_thirty_plates, paste_car
from clpd.common.arrays import Pixels
from clpd.imaging.decode import read_pixels
from clpd.imaging.files import list_images


class Workload(NamedTuple):
    images: list[bytes]
    min_plate_width: int | None = None  # None is clpd's default


def create_frames(
    sources: Sources, size_wh: tuple[int, int], count: int, plate_width: int = 110
) -> list[bytes]:
    """Return frames of one car, whose plate is `plate_width` px wide, amid signs and clutter."""
    rng, frames = np.random.default_rng(0), []
    for _ in range(count):
        canvas = sources.create_clutter(rng, *size_wh)
        area = np.array([0, 0, min(size_wh[0], 1280), min(size_wh[1], 720)])
        paste_car(canvas, sources.sample_car(rng), plate_width, area)
        frames.append(_encode_jpeg(canvas))
    return frames


def load_workloads(dev_directory: Path) -> dict[str, Workload]:
    """Build the rows of the speed table from the evaluation sets."""
    sources, rng = Sources(dev_directory), np.random.default_rng(0)

    def create_large_plate_workload(size_wh: tuple[int, int], count: int) -> Workload:
        """Search from a twentieth of the width, which is 16 px at the peer's input size.

        The plate is wider than that limit, so that it is still detected and read.
        """
        width = size_wh[0]
        return Workload(create_frames(sources, size_wh, count, width // 16), width // 20)

    # At quality 50 these have about the file size, and so the decoding cost, of a CCPD image.
    negatives = [
        _encode_jpeg(cv2.resize(read_pixels(image.path), (720, 1160)), 50)
        for image in sources.empty[:40]
    ]
    crowded = [create_thirty_plates(rng, sources, sources.sample_car(rng))[0] for _ in range(6)]
    ccpd_paths = list_images(dev_directory / "ccpd-green")[:40]
    return {
        "ccpd-green": Workload([path.read_bytes() for path in ccpd_paths]),
        "720x1160, no plate": Workload(negatives),
        "640x480": Workload(create_frames(sources, (640, 480), 30)),
        "1080p": Workload(create_frames(sources, (1920, 1080), 20)),
        "1080p, from 96 px": create_large_plate_workload((1920, 1080), 20),
        "1080p, 30 plates": Workload(list(map(_encode_jpeg, crowded))),
        "4K": Workload(create_frames(sources, (3840, 2160), 6)),
        "4K, from 192 px": create_large_plate_workload((3840, 2160), 6),
        "12 MP": Workload(create_frames(sources, (4000, 3000), 6)),
    }


def _encode_jpeg(pixels: Pixels, quality: int = 80) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
