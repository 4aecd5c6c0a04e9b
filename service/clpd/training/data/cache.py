"""A disk cache of decoded, pseudo-labelled training images, which all processes memory-map."""

import hashlib
import mmap
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from clpd.common.arrays import Pixels
from clpd.geometry.quads import compute_side_lengths
from clpd.imaging.decode import read_pixels
from clpd.imaging.pyramid import Pyramid
from clpd.training.data.samples import Sample

Annotate = Callable[[Pyramid, Sample], Sample]
# No network input shows a plate much longer than this, in pixels, so each image is downscaled
# until its smallest plate has this length.
_PLATE_LENGTH = 112
_MIN_LONG_SIDE, _LONG_SIDE_WITHOUT_PLATES = 384, 800
_IMAGES_PER_SHARD = 500


def compute_fingerprint(samples: list[Sample]) -> str:
    """Return a SHA-256 of the samples' file names and labels."""
    checksum = hashlib.sha256()
    for sample in samples:
        checksum.update(os.fsencode(sample.path.name) + repr(sample.transcripts).encode())
        checksum.update(sample.corners.tobytes() + sample.boxes.tobytes())
    return checksum.hexdigest()


def prepare_samples(
    samples: list[Sample], annotate: Annotate, cache_directory: Path
) -> Iterator[tuple[Sample, Pyramid]]:
    """Yield each annotated sample, in the coordinates of its cached image, and that image.

    `annotate` runs once per image, at full resolution. Concurrent processes divide the missing
    shards between them. The operating system's page cache decides what stays in memory.
    """
    cache_directory.mkdir(parents=True, exist_ok=True)
    shards: dict[Path, list[Sample]] = {}
    for _, group in groupby(samples, lambda sample: sample.path.parent):
        for shard in map(list, batched(group, _IMAGES_PER_SHARD, strict=False)):
            shards[cache_directory / f"{len(shards)}-{compute_fingerprint(shard)[:16]}"] = shard
    for blocking in False, True:
        for stem, shard in shards.items():
            with suppress(Timeout), FileLock(stem.with_suffix(".lock"), blocking=blocking):
                if not stem.with_suffix(".labels").exists():
                    _write_shard(shard, annotate, stem)
    for stem in shards:
        yield from _read_shard(stem)


def _write_shard(shard: list[Sample], annotate: Annotate, stem: Path) -> None:
    index = []
    with stem.with_suffix(".pixels").open("wb") as file:
        for sample in tqdm(shard, f"preparing {shard[0].path.parent.name}", mininterval=2):
            pixels = read_pixels(sample.path)
            sample, pixels = _downscale_sample(annotate(Pyramid(pixels), sample), pixels)
            level_locations = []
            for level in Pyramid(pixels).build_all_levels():
                level_locations.append((file.tell(), level.shape))
                file.write(level.tobytes())
            index.append((sample, level_locations))
    temporary_path = stem.with_suffix(".part")
    temporary_path.write_bytes(pickle.dumps(index))
    temporary_path.replace(stem.with_suffix(".labels"))


def _downscale_sample(sample: Sample, pixels: Pixels) -> tuple[Sample, Pixels]:
    size_wh = np.array(pixels.shape[1::-1])
    scale = _LONG_SIDE_WITHOUT_PLATES / size_wh.max()
    if len(sample.corners):
        min_plate_length = compute_side_lengths(sample.corners).max(1).min()
        scale = max(_PLATE_LENGTH / min_plate_length, _MIN_LONG_SIDE / size_wh.max())
    if scale >= 1:
        return sample, pixels
    scaled_wh = (size_wh * scale).round().clip(1).astype(int)
    pixels = cv2.resize(pixels, scaled_wh.tolist(), interpolation=cv2.INTER_AREA)
    return sample.scale_labels(scaled_wh / size_wh), pixels


def _read_shard(stem: Path) -> Iterator[tuple[Sample, Pyramid]]:
    with stem.with_suffix(".pixels").open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for sample, level_locations in pickle.loads(stem.with_suffix(".labels").read_bytes()):
        levels = [np.ndarray(shape, np.uint8, content, offset) for offset, shape in level_locations]
        yield sample, Pyramid(levels[0], reduced_levels=levels[1:])
